//! Finds the partitions of topics, and asks their leaders for offsets.

use std::collections::{BTreeMap, BTreeSet};

use ringlog_client::{Position, TopicPartition};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::metadata::MetadataResponseTopic;

use super::Failure;
use super::client::Client;
use super::errors::{check, wire_code};
use super::waiting::RETRY_BACKOFF;

pub(super) type Offsets = BTreeMap<TopicPartition, i64>;

/// Enough to outlast a change of leader, and few enough that a report on a sick cluster is prompt.
const ATTEMPTS_FOR_A_REPORT: usize = 4;

/// Each of `names`, or else all topics, in order and with their partitions in order.
pub(super) async fn topics(
    client: &Client,
    names: Option<&[String]>,
) -> Result<BTreeMap<String, MetadataResponseTopic>, Failure> {
    let mut topics = BTreeMap::new();
    for mut topic in client.metadata(names).await?.topics {
        let name = topic.name.take().unwrap_or_default();
        if topic.partitions.is_empty() {
            check(topic.error_code, None, &format!("find topic {name:?}"))?;
        }
        topic.partitions.sort_unstable_by_key(|partition| partition.partition_index);
        topics.insert(name, topic);
    }
    Ok(topics)
}

/// The partitions of `topic` that have the `chosen` numbers, or all if none is chosen.
pub(super) fn choose(
    name: &str,
    topic: &MetadataResponseTopic,
    chosen: &[i32],
) -> Result<Vec<TopicPartition>, Failure> {
    let count = topic.partitions.len().try_into()?;
    chosen.iter().try_for_each(|&index| check_exists(name, index, count))?;
    let indexes: BTreeSet<_> =
        if chosen.is_empty() { (0..count).collect() } else { chosen.iter().copied().collect() };
    Ok(indexes.into_iter().map(|index| TopicPartition::new(name, index)).collect())
}

pub(super) fn check_exists(topic: &str, index: i32, count: i32) -> Result<(), Failure> {
    if (0..count).contains(&index) {
        return Ok(());
    }
    let existing = if count == 1 { "only 0".to_owned() } else { format!("0 to {}", count - 1) };
    Err(format!("topic {topic:?} has no partition {index}; it has {existing}").into())
}

/// The offsets of `position` for a report, which leaves out the partitions that cannot answer.
pub(super) async fn known_offsets(
    client: &Client,
    partitions: &[TopicPartition],
    position: Position,
) -> Result<Offsets, Failure> {
    let (mut found, mut wanted) = (Offsets::new(), partitions.to_vec());
    for _ in 0..ATTEMPTS_FOR_A_REPORT {
        let mut is_leader_moving = false;
        for (partition, answer) in client.admin.try_offsets(&wanted, position).await? {
            match answer.map_err(|error| wire_code(&error)) {
                Ok(offset) => drop(found.insert(partition, offset)),
                Err(Some(ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::OFFSET_NOT_AVAILABLE)) => {
                    is_leader_moving = true;
                }
                Err(_) => {}
            }
        }
        if !is_leader_moving {
            break;
        }
        wanted.retain(|partition| !found.contains_key(partition));
        ringlog_runtime::sleep(RETRY_BACKOFF).await;
    }
    Ok(found)
}
