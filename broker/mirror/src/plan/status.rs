//! Builds the status of each of a link's partitions from the reports of its leader and of the
//! link's planner.

use foldhash::HashMap;
use ringlog_metadata::Image;
use ringlog_protocol::Offset;
use uuid::Uuid;

use crate::wire::{MirrorPartitionReport, MirrorPartitionStatus, SourceEnd};

/// The status of every partition that the link copies into, sorted by topic and partition.
pub(crate) fn statuses(
    image: &Image,
    link_id: Uuid,
    copies: &[MirrorPartitionReport],
    source_ends: &[SourceEnd],
) -> Vec<MirrorPartitionStatus> {
    let copies = copies.iter().filter(|copy| copy.link_id == link_id);
    let copies: HashMap<_, _> = copies.map(|it| ((it.topic_id, it.partition), it)).collect();
    let ends: HashMap<_, _> =
        source_ends.iter().map(|end| ((end.topic_id, end.partition), end.offset)).collect();
    let mut topics: Vec<_> = image.mirrored_by(link_id).collect();
    topics.sort_unstable_by_key(|(topic, _)| &topic.name);

    let mut statuses = Vec::new();
    for (topic, origin) in topics {
        statuses.extend((0..origin.partitions).map(|partition| {
            let copy = copies.get(&(topic.id, partition));
            let ends = [ends.get(&(topic.id, partition)), copy.map(|it| &it.source_end_offset)];
            MirrorPartitionStatus {
                topic: topic.name.to_string(),
                topic_id: topic.id,
                source_topic: origin.topic.clone(),
                partition,
                source_end_offset: ends
                    .into_iter()
                    .flatten()
                    .copied()
                    .max()
                    .unwrap_or(Offset::NONE),
                copied_offset: copy.map_or(Offset::NONE, |copy| copy.copied_offset),
                lag_ms: copy.map_or(-1, |copy| copy.lag_ms),
                has_problem: copy.is_some_and(|copy| copy.problem.is_some()),
                is_verified: copy.is_some_and(|copy| copy.is_verified),
                is_halted: origin.halt.is_some(),
                is_sealed: copy.is_some_and(|copy| copy.is_sealed),
                open_transactions: copy.map_or(-1, |copy| copy.open_transactions),
            }
        }));
    }
    statuses
}
