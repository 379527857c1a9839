//! ListOffsets, versions 1 to 11.
//!
//! - A time gives the lowest offset whose timestamp is at or after it, or -1 if there is none.
//! - Negative times stand for the ends of the log and for its highest timestamp, each from the
//!   version that introduced it. Nothing is ever in tiered storage.
//! - With `read_committed` the log ends at the last stable offset.
//! - A new leader gives `OFFSET_NOT_AVAILABLE` rather than an end that may be below its
//!   predecessor's, or `LEADER_NOT_AVAILABLE` before version 5.
//! - A partition that is named twice gets `INVALID_REQUEST`.

use foldhash::HashMap;
use ringlog_protocol::messages::list_offsets::{
    EARLIEST_LOCAL_TIMESTAMP, EARLIEST_PENDING_UPLOAD_TIMESTAMP, EARLIEST_TIMESTAMP,
    LATEST_TIERED_TIMESTAMP, LATEST_TIMESTAMP, ListOffsetsPartitionResponse, ListOffsetsRequest,
    ListOffsetsResponse, ListOffsetsTopicResponse, MAX_TIMESTAMP,
};
use ringlog_protocol::{ErrorCode, LeaderEpoch};
use ringlog_replica::ReplicaError;
use ringlog_runtime::spawn;
use ringlog_shard::{Isolation, ListedOffset, OffsetSpec, PartitionError, ShardedRequest};

use super::{Context, target};

const FIRST_WITH_OFFSET_NOT_AVAILABLE: i16 = 5;

pub(super) async fn handle(context: Context, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let mut mentions: HashMap<(&str, i32), u32> = HashMap::default();
    for topic in &request.topics {
        for partition in &topic.partitions {
            *mentions.entry((&topic.name, partition.partition_index)).or_default() += 1;
        }
    }

    context.shard.await_placement(|name, index| mentions.contains_key(&(name, index))).await;
    let image = context.shard.image();
    let mut queries = ShardedRequest::with_capacity(mentions.len());
    let mut response = ListOffsetsResponse::default();
    for topic in &request.topics {
        let admission = context.require_describe_offsets(&topic.name);
        let partitions = topic.partitions.iter().map(|asked| {
            let partition_index = asked.partition_index;
            let mut route = || {
                admission?;
                if mentions[&(topic.name.as_str(), partition_index)] > 1 {
                    return Err(ErrorCode::INVALID_REQUEST);
                }
                let spec = parse(asked.timestamp, context.version)?;
                let epoch = asked.current_leader_epoch;
                let (owner, key) = (image.topic(&topic.name).ok_or(PartitionError::Unknown))
                    .and_then(|topic| {
                        target::partition(&context, topic, partition_index, LeaderEpoch(epoch))
                    })
                    .map_err(|error| error.code())?;
                queries.push(owner, (key, spec));
                Ok(())
            };
            let error_code = route().err().unwrap_or(ErrorCode::NONE);
            ListOffsetsPartitionResponse { partition_index, error_code, ..Default::default() }
        });
        let (name, partitions) = (topic.name.clone(), partitions.collect());
        response.topics.push(ListOffsetsTopicResponse { name, partitions });
    }

    let isolation = Isolation::of_level(request.isolation_level);
    let answers = queries.invoke(&context.shard, move |shard, queries, reply| {
        let (shard, anchors) = (shard.clone(), shard.anchor(queries.iter().map(|(key, _)| *key)));
        spawn(async move {
            let _anchors = anchors;
            shard.await_answered(queries.iter().map(|(key, _)| *key)).await;
            let mut answers = Vec::with_capacity(queries.len());
            for (key, spec) in queries {
                answers.push(shard.list_offset(key, spec, isolation).await);
            }
            reply.send(answers);
        });
    });
    let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    let routed = partitions.filter(|partition| partition.error_code == ErrorCode::NONE);
    for (partition, answer) in routed.zip(answers.await) {
        match answer {
            Ok(Some(ListedOffset { offset, leader_epoch, timestamp })) => {
                (partition.offset, partition.leader_epoch) = (offset.0, leader_epoch.0);
                partition.timestamp = timestamp.unwrap_or(-1);
            }
            Ok(None) => {}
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

fn parse(timestamp: i64, version: i16) -> Result<OffsetSpec, ErrorCode> {
    match (timestamp, version) {
        (0.., _) => Ok(OffsetSpec::Timestamp(timestamp)),
        (LATEST_TIMESTAMP, _) => Ok(OffsetSpec::Latest),
        (EARLIEST_TIMESTAMP, _) => Ok(OffsetSpec::Earliest),
        (MAX_TIMESTAMP, 7..) => Ok(OffsetSpec::MaxTimestamp),
        (EARLIEST_LOCAL_TIMESTAMP, 8..) => Ok(OffsetSpec::EarliestLocal),
        (LATEST_TIERED_TIMESTAMP, 9..) => Ok(OffsetSpec::LatestTiered),
        (EARLIEST_PENDING_UPLOAD_TIMESTAMP, 11..) => Ok(OffsetSpec::EarliestPendingUpload),
        _ => Err(ErrorCode::UNSUPPORTED_VERSION),
    }
}
