//! Turns positions into offsets by asking the partitions' leaders.

use std::collections::BTreeMap;

use ringlog_protocol::messages::list_offsets::{
    EARLIEST_TIMESTAMP, LATEST_TIMESTAMP, ListOffsetsPartition, ListOffsetsRequest,
    ListOffsetsTopic,
};

use super::{Address, Cluster};
use crate::config::Isolation;
use crate::error::{Error, Result, check};
use crate::types::by_topic;
use crate::{Position, TopicPartition};

type Answers = BTreeMap<TopicPartition, Result<i64>>;

/// One attempt for each partition, given with its leader.
pub async fn look_up_offsets(
    cluster: &Cluster,
    isolation: Isolation,
    wanted: impl IntoIterator<Item = (Address, TopicPartition, Position)>,
) -> Answers {
    let mut answers = Answers::new();
    let mut by_leader: BTreeMap<Address, BTreeMap<TopicPartition, i64>> = BTreeMap::new();
    for (leader, partition, position) in wanted {
        let time = match position {
            Position::Beginning => EARLIEST_TIMESTAMP,
            Position::End => LATEST_TIMESTAMP,
            Position::Timestamp(timestamp_ms) => timestamp_ms.max(0),
            Position::Offset(offset) => {
                answers.insert(partition, Ok(offset));
                continue;
            }
        };
        by_leader.entry(leader).or_default().insert(partition, time);
    }
    for (leader, times) in by_leader {
        // A time after every record means the end. That is asked first, so that a record which
        // arrives between the two questions is not skipped.
        let timed = times.iter().filter(|(_, time)| **time >= 0);
        let ends = timed.map(|(partition, _)| (partition.clone(), LATEST_TIMESTAMP)).collect();
        let mut ends = ask(cluster, &leader, isolation, &ends).await;
        for (partition, answer) in ask(cluster, &leader, isolation, &times).await {
            let answer = match (answer, ends.remove(&partition)) {
                (Ok(..0), Some(end)) => end,
                (answer, _) => answer,
            };
            answers.insert(partition, answer);
        }
    }
    answers
}

async fn ask(
    cluster: &Cluster,
    leader: &Address,
    isolation: Isolation,
    times: &BTreeMap<TopicPartition, i64>,
) -> Answers {
    if times.is_empty() {
        return Answers::new();
    }
    let partitions = times.iter().map(|(partition, &timestamp)| {
        let partition_index = partition.partition();
        (partition, ListOffsetsPartition { partition_index, timestamp, ..Default::default() })
    });
    let topics =
        by_topic(partitions).map(|(name, partitions)| ListOffsetsTopic { name, partitions });
    let request = ListOffsetsRequest {
        replica_id: -1,
        isolation_level: isolation as i8,
        topics: topics.collect(),
        ..Default::default()
    };
    let response = async { cluster.connection(leader).await?.send(&request).await }.await;

    let fallback = match &response {
        Ok(_) => Error::Protocol("a ListOffsets response left out a partition".to_owned()),
        Err(failure) => failure.clone(),
    };
    let mut answers: Answers =
        times.keys().map(|key| (key.clone(), Err(fallback.clone()))).collect();
    for topic in response.into_iter().flat_map(|response| response.topics) {
        for found in topic.partitions {
            let partition = TopicPartition::new(&topic.name, found.partition_index);
            if let Some(answer) = answers.get_mut(&partition) {
                let action = format_args!("look up an offset of {partition}");
                *answer = check(found.error_code, action).map(|()| found.offset);
            }
        }
    }
    answers
}
