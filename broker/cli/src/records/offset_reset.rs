//! Where `ringlog consume` goes on in a partition for which it has no valid offset. Only a group that is new to a topic
//! starts at its end. Anywhere else that would pass over records that nobody has seen.

use std::collections::BTreeSet;

use ringlog_client::{Position, TopicPartition};

use crate::output::eprint_line;
use crate::partitions::Offsets;

pub(super) struct OffsetReset {
    /// Where a group begins in the topics that were new to it at the start, unless that is at their beginning.
    first_offsets: Offsets,
}

impl OffsetReset {
    pub(super) fn at_beginning() -> Self {
        Self { first_offsets: Offsets::new() }
    }

    /// `ends` are those of the partitions at the start, and `committed` is what the group had then.
    pub(super) fn at_ends(ends: &Offsets, committed: &Offsets) -> Self {
        let known: BTreeSet<_> = committed.keys().map(TopicPartition::topic).collect();
        let mut first_offsets = ends.clone();
        first_offsets.retain(|partition, _| !known.contains(partition.topic()));
        Self { first_offsets }
    }

    /// `lost` is the offset that the partition turned out not to have, if the consumer had one.
    pub(super) fn position(&self, partition: &TopicPartition, lost: Option<i64>) -> Position {
        match (lost, self.first_offsets.get(partition)) {
            (Some(offset), _) => {
                eprint_line(format!(
                    "warning: {partition} has no offset {offset} any more, so records may have been \
                     deleted unread. Going on from the earliest."
                ));
                Position::Beginning
            }
            (None, Some(&end)) => Position::Offset(end),
            (None, None) => Position::Beginning,
        }
    }
}
