//! Finds the partitions of topics, and asks their leaders for offsets.

use std::collections::{BTreeMap, BTreeSet};

use ringlog_client::TopicPartition;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::list_offsets::{
    EARLIEST_TIMESTAMP, LATEST_TIMESTAMP, ListOffsetsPartition, ListOffsetsRequest,
    ListOffsetsTopic,
};
use ringlog_protocol::messages::metadata::MetadataResponseTopic;

use super::Failure;
use super::remote::{Remote, address_of, check};
use super::waiting::Patience;

pub(super) type Offsets = BTreeMap<TopicPartition, i64>;

/// Enough to outlast a change of leader, and few enough that a report on a sick cluster is prompt.
const ATTEMPTS_FOR_A_REPORT: usize = 4;

/// Which offset of a partition is wanted.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Start,
    End,
    /// The end as a `read_committed` consumer sees it.
    CommittedEnd,
    /// The first record stamped at or after this many milliseconds; -1 if there is none.
    Time(i64),
}

/// Each of `names`, or else all topics, in order and with their partitions in order.
pub(super) async fn topics(
    remote: &mut Remote,
    names: Option<&[String]>,
) -> Result<BTreeMap<String, MetadataResponseTopic>, Failure> {
    let mut topics = BTreeMap::new();
    for mut topic in remote.metadata(names).await?.topics {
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

/// The offset of `place` in every one of `partitions`, waiting for leaders if need be.
pub(super) async fn offsets(
    remote: &mut Remote,
    partitions: &[TopicPartition],
    place: Place,
) -> Result<Offsets, Failure> {
    let (mut found, mut patience) = (Offsets::new(), Patience::new());
    loop {
        let failures = ask_leaders(remote, partitions, place, &mut found).await?;
        let Some((partition, &code)) = failures.iter().min_by_key(|(_, it)| it.is_retriable())
        else {
            return Ok(found);
        };
        match check(code, None, &format!("look up an offset of {partition}")) {
            Err(failure) if code.is_retriable() => patience.pause(failure).await?,
            outcome => outcome?,
        }
    }
}

/// Like [`offsets`], for a report, which leaves out the partitions that cannot answer.
pub(super) async fn known_offsets(
    remote: &mut Remote,
    partitions: &[TopicPartition],
    place: Place,
) -> Result<Offsets, Failure> {
    let (mut found, mut patience) = (Offsets::new(), Patience::new());
    for _ in 0..ATTEMPTS_FOR_A_REPORT {
        let failures = ask_leaders(remote, partitions, place, &mut found).await?;
        let is_moving = |code: &ErrorCode| {
            matches!(*code, ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::OFFSET_NOT_AVAILABLE)
        };
        if !failures.values().any(is_moving) {
            break;
        }
        patience.pause("the partitions' leaders keep changing".into()).await?;
    }
    Ok(found)
}

/// Adds to `found`, and says why each of the others is still missing.
async fn ask_leaders(
    remote: &mut Remote,
    partitions: &[TopicPartition],
    place: Place,
    found: &mut Offsets,
) -> Result<BTreeMap<TopicPartition, ErrorCode>, Failure> {
    let wanted = partitions.iter().filter(|partition| !found.contains_key(partition));
    let mut failures: BTreeMap<_, _> =
        wanted.map(|it| (it.clone(), ErrorCode::LEADER_NOT_AVAILABLE)).collect();
    let names: BTreeSet<_> = failures.keys().map(|it| it.topic().to_owned()).collect();
    let cluster = remote.metadata(Some(&Vec::from_iter(names))).await?;

    let mut by_leader: BTreeMap<i32, Vec<TopicPartition>> = BTreeMap::new();
    for topic in &cluster.topics {
        for it in &topic.partitions {
            let name = topic.name.as_deref().unwrap_or_default();
            let partition = TopicPartition::new(name, it.partition_index);
            if failures.contains_key(&partition) {
                by_leader.entry(it.leader_id).or_default().push(partition);
            }
        }
    }
    for (leader, partitions) in by_leader {
        let Some(address) = address_of(&cluster, leader) else { continue };
        let Ok(response) = remote.ask_node(&address, &request(&partitions, place)).await else {
            continue;
        };
        for topic in response.topics {
            for answer in topic.partitions {
                let partition = TopicPartition::new(&topic.name, answer.partition_index);
                if answer.error_code.is_error() {
                    failures.entry(partition).and_modify(|code| *code = answer.error_code);
                } else if failures.remove(&partition).is_some() {
                    found.insert(partition, answer.offset);
                }
            }
        }
    }
    Ok(failures)
}

fn request(partitions: &[TopicPartition], place: Place) -> ListOffsetsRequest {
    let timestamp = match place {
        Place::Start => EARLIEST_TIMESTAMP,
        Place::End | Place::CommittedEnd => LATEST_TIMESTAMP,
        Place::Time(time_ms) => time_ms,
    };
    let topics = by_topic(partitions, |it| ListOffsetsPartition {
        partition_index: it.partition(),
        timestamp,
        ..Default::default()
    });
    ListOffsetsRequest {
        replica_id: -1,
        isolation_level: matches!(place, Place::CommittedEnd).into(),
        topics: topics.map(|(name, partitions)| ListOffsetsTopic { name, partitions }).collect(),
        ..Default::default()
    }
}

/// Nests an item for each partition under its topic, as requests want them.
pub(super) fn by_topic<T>(
    partitions: &[TopicPartition],
    item: impl Fn(&TopicPartition) -> T,
) -> impl Iterator<Item = (String, Vec<T>)> {
    (partitions.chunk_by(|first, second| first.topic() == second.topic()))
        .map(move |chunk| (chunk[0].topic().to_owned(), chunk.iter().map(&item).collect()))
}
