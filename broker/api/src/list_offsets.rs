//! ListOffsets, versions 1 to 11.
//!
//! - A time gives the lowest offset whose timestamp is at or after it, or -1 if there is none.
//! - Negative times stand for the ends of the log and for its highest timestamp, each from the
//!   version that introduced it. Nothing is ever in tiered storage.
//! - With `read_committed` the log ends at the last stable offset.
//! - A new leader gives `OFFSET_NOT_AVAILABLE` rather than an end that may be below its
//!   predecessor's, or `LEADER_NOT_AVAILABLE` before version 5.
//! - A partition that is named twice gets `INVALID_REQUEST`.

use std::rc::Rc;

use foldhash::HashMap;
use ringlog_protocol::messages::list_offsets::{
    EARLIEST_LOCAL_TIMESTAMP, EARLIEST_PENDING_UPLOAD_TIMESTAMP, EARLIEST_TIMESTAMP,
    LATEST_TIERED_TIMESTAMP, LATEST_TIMESTAMP, ListOffsetsPartitionResponse, ListOffsetsRequest,
    ListOffsetsResponse, ListOffsetsTopicResponse, MAX_TIMESTAMP,
};
use ringlog_protocol::{ErrorCode, LeaderEpoch};
use ringlog_replica::ReplicaError;
use ringlog_runtime::spawn;
use ringlog_shard::{Isolation, Partition, PartitionError, Scatter, Shard};

use super::{Context, target};

const FIRST_WITH_OFFSET_NOT_AVAILABLE: i16 = 5;

#[derive(Clone, Copy)]
enum Query {
    Earliest,
    Latest,
    HighestTimestamp,
    Tiered,
    Time(i64),
}

pub(super) async fn handle(context: Context, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let mut mentions: HashMap<(&str, i32), u32> = HashMap::default();
    for topic in &request.topics {
        for partition in &topic.partitions {
            *mentions.entry((&topic.name, partition.partition_index)).or_default() += 1;
        }
    }

    let image = context.shard.image();
    let mut queries = Scatter::with_capacity(mentions.len());
    let mut response = ListOffsetsResponse::default();
    for topic in &request.topics {
        let admission = context.require_sight_of_offsets(&topic.name);
        let partitions = topic.partitions.iter().map(|asked| {
            let partition_index = asked.partition_index;
            let mut route = || {
                admission?;
                if mentions[&(topic.name.as_str(), partition_index)] > 1 {
                    return Err(ErrorCode::INVALID_REQUEST);
                }
                let query = Query::parse(asked.timestamp, context.version)?;
                let epoch = asked.current_leader_epoch;
                let (owner, key) = (image.topic(&topic.name).ok_or(PartitionError::Unknown))
                    .and_then(|topic| {
                        target::partition(&context, topic, partition_index, LeaderEpoch(epoch))
                    })
                    .map_err(|error| error.code())?;
                queries.push(owner, (key, query));
                Ok(())
            };
            let error_code = route().err().unwrap_or(ErrorCode::NONE);
            ListOffsetsPartitionResponse { partition_index, error_code, ..Default::default() }
        });
        let (name, partitions) = (topic.name.clone(), partitions.collect());
        response.topics.push(ListOffsetsTopicResponse { name, partitions });
    }

    let isolation = Isolation::of_level(request.isolation_level);
    let answers = queries.gather(&context.shard, move |shard, queries, reply| {
        let shard = shard.clone();
        spawn(async move {
            let mut answers = Vec::with_capacity(queries.len());
            for (key, query) in queries {
                let answer = async {
                    let partition = shard.led_partition(key)?;
                    shard.heed(&partition, look_up(&shard, &partition, query, isolation).await)
                };
                answers.push(answer.await);
            }
            reply.send(answers);
        });
    });
    let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    let routed = partitions.filter(|partition| partition.error_code == ErrorCode::NONE);
    for (partition, answer) in routed.zip(answers.await) {
        match answer {
            Ok(answer) => *partition = answer,
            Err(PartitionError::Replica(ReplicaError::OffsetNotAvailable))
                if context.version < FIRST_WITH_OFFSET_NOT_AVAILABLE =>
            {
                partition.error_code = ErrorCode::LEADER_NOT_AVAILABLE;
            }
            Err(error) => partition.error_code = error.code(),
        }
    }
    response
}

impl Query {
    fn parse(timestamp: i64, version: i16) -> Result<Self, ErrorCode> {
        match (timestamp, version) {
            (0.., _) => Ok(Self::Time(timestamp)),
            (LATEST_TIMESTAMP, _) => Ok(Self::Latest),
            (EARLIEST_TIMESTAMP, _) | (EARLIEST_LOCAL_TIMESTAMP, 8..) => Ok(Self::Earliest),
            (MAX_TIMESTAMP, 7..) => Ok(Self::HighestTimestamp),
            (LATEST_TIERED_TIMESTAMP, 9..) | (EARLIEST_PENDING_UPLOAD_TIMESTAMP, 11..) => {
                Ok(Self::Tiered)
            }
            _ => Err(ErrorCode::UNSUPPORTED_VERSION),
        }
    }
}

async fn look_up(
    shard: &Rc<Shard>,
    partition: &Partition,
    query: Query,
    isolation: Isolation,
) -> Result<ListOffsetsPartitionResponse, PartitionError> {
    let nothing =
        ListOffsetsPartitionResponse { partition_index: partition.key.index, ..Default::default() };
    let latest_offset = partition.replica().latest_offset();
    let (search, end_offset) = {
        let (log, workspace) = (partition.log()?, &mut *shard.workspace());
        let end_offset = isolation.end_offset(&log);
        let at = |offset| {
            let leader_epoch = log.epochs().at(offset);
            ListOffsetsPartitionResponse {
                offset: offset.0,
                leader_epoch: leader_epoch.0,
                ..nothing.clone()
            }
        };
        let search = match query {
            Query::Earliest => return Ok(at(log.start_offset())),
            Query::Latest => return Ok(at(end_offset.min(latest_offset?))),
            Query::Tiered => return Ok(nothing),
            Query::HighestTimestamp => log.find_max_timestamp(workspace)?,
            Query::Time(timestamp) => log.find_by_time(workspace, timestamp)?,
        };
        (search, end_offset)
    };
    let found = if search.is_empty() { None } else { shard.blocking(|| search.run()).await? };
    Ok(match found.filter(|found| found.offset < end_offset) {
        Some(found) => ListOffsetsPartitionResponse {
            offset: found.offset.0,
            timestamp: found.timestamp,
            leader_epoch: found.leader_epoch.0,
            ..nothing
        },
        // An earlier leader may have found something.
        None => latest_offset.map(|_| nothing)?,
    })
}
