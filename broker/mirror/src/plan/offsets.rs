//! Translates the offsets that groups have committed at the source into offsets for the mirror
//! topics.

use foldhash::HashMap;
use ringlog_protocol::Offset;

use crate::wire::{GroupOffset, GroupOffsets, MirrorPartitionStatus};

/// What one group has committed at the source.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SourceGroup {
    pub id: String,
    pub commits: Vec<SourceCommit>,
    /// This is checked only during a promotion.
    pub has_members: bool,
}

/// The leader epoch is left out. It means nothing here, and a consumer would take it for a sign of
/// truncation.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SourceCommit {
    pub topic: String,
    pub partition: i32,
    pub offset: Offset,
    pub metadata: String,
}

/// An offset beyond the copy's end is capped at that end, so that a consumer that moves now skips
/// nothing. Offsets for an unverified partition are held back, since they may belong to a recreated
/// topic, or the partition may report too low an end.
pub(crate) fn translate(
    groups: Vec<SourceGroup>,
    statuses: &[MirrorPartitionStatus],
) -> Vec<GroupOffsets> {
    let copies: HashMap<_, _> = (statuses.iter())
        .filter(|status| status.is_verified && !status.is_halted)
        .map(|status| ((&*status.source_topic, status.partition), status))
        .collect();
    let translate = |SourceCommit { topic, partition, offset, metadata }| {
        let copy = copies.get(&(&*topic, partition)).filter(|_| offset.is_known())?;
        let offset = offset.min(copy.copied_offset);
        Some(GroupOffset { topic_id: copy.topic_id, partition, offset, metadata })
    };
    let groups = groups.into_iter().map(|SourceGroup { id, commits, .. }| GroupOffsets {
        group_id: id,
        offsets: commits.into_iter().filter_map(translate).collect(),
    });
    groups.filter(|group| !group.offsets.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_follows_only_into_a_copy_that_is_verified_and_not_halted() {
        let followed = |is_verified, is_halted| {
            let (topic, metadata) = ("orders".to_owned(), String::new());
            let (source_topic, copied_offset) = (topic.clone(), 5);
            let copy = MirrorPartitionStatus {
                source_topic,
                copied_offset: Offset(copied_offset),
                is_verified,
                is_halted,
                ..Default::default()
            };
            let commits = vec![SourceCommit { topic, partition: 0, offset: Offset(9), metadata }];
            let group = SourceGroup { id: "g".into(), commits, has_members: false };
            translate(vec![group], &[copy]).first().map(|group| group.offsets[0].offset)
        };
        assert_eq!(followed(true, false), Some(Offset(5)));
        assert_eq!([followed(false, false), followed(true, true)], [None, None]);
    }
}
