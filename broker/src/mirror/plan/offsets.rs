//! Turns the offsets that groups have committed at the source into those that they may have here.

use foldhash::HashMap;

use crate::mirror::wire::{GroupOffset, GroupOffsets, Standing};

/// What one group has committed at the source.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SourceGroup {
    pub id: String,
    pub commits: Vec<SourceCommit>,
}

/// Without its leader epoch, which means nothing here: a consumer would take it for a sign of truncation.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SourceCommit {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub metadata: String,
}

/// An offset beyond the copy becomes the copy's end, so that a consumer that moves now skips nothing. Offsets for
/// a copy that is not verified wait: they may count the records of another topic, or its end may be shown too low.
pub(crate) fn translate(groups: Vec<SourceGroup>, standings: &[Standing]) -> Vec<GroupOffsets> {
    let copies: HashMap<_, _> = (standings.iter())
        .filter(|standing| standing.is_verified && !standing.is_halted)
        .map(|standing| ((&*standing.source_topic, standing.partition), standing))
        .collect();
    let translate = |SourceCommit { topic, partition, offset, metadata }| {
        let copy = copies.get(&(&*topic, partition)).filter(|_| offset >= 0)?;
        let offset = offset.min(copy.copied_offset);
        Some(GroupOffset { topic_id: copy.topic_id, partition, offset, metadata })
    };
    let groups = groups.into_iter().map(|SourceGroup { id, commits }| GroupOffsets {
        group_id: id,
        offsets: commits.into_iter().filter_map(translate).collect(),
    });
    groups.filter(|group| !group.offsets.is_empty()).collect()
}
