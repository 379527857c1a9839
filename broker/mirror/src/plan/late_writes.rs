//! Finds the records that were written to a link's source after the promotion. A producer that was
//! overlooked keeps writing there, where nobody reads them.

use foldhash::HashMap;
use ringlog_metadata::{Image, Link, Notice, NoticeKind};
use ringlog_protocol::Offset;
use ringlog_protocol::messages::link::PromotedTopic;
use uuid::Uuid;

use super::promotion;
use crate::wire::MirrorPartitionStatus;

/// The offsets at which the sealed partitions end. `statuses` must be sorted by topic and
/// partition.
pub(crate) fn promoted_topics(
    image: &Image,
    link: &Link,
    statuses: &[MirrorPartitionStatus],
) -> Vec<PromotedTopic> {
    let topics = statuses.chunk_by(|a, b| a.topic_id == b.topic_id).filter_map(|partitions| {
        let origin = image.topic_by_id(partitions[0].topic_id)?.origin(link.id)?;
        Some(PromotedTopic {
            source_topic: origin.topic.clone(),
            source_topic_id: origin.topic_id,
            copied_offsets: partitions.iter().map(|it| it.copied_offset.max(Offset(0))).collect(),
            is_halted: origin.halt.is_some(),
        })
    });
    topics.collect()
}

/// `ends` are the end offsets of the source's matching topics, and `id_of` gives their ids. Nothing
/// has been copied from a topic or partition that is new there.
pub(crate) fn notices(
    link: &Link,
    ends: HashMap<(String, i32), Offset>,
    id_of: impl Fn(&str) -> Uuid,
) -> Vec<Notice> {
    let promoted = link.promoted_topics.iter().flatten();
    let promoted: HashMap<_, _> = promoted.map(|topic| (&*topic.source_topic, topic)).collect();
    let mut ends = Vec::from_iter(ends);
    ends.sort_unstable();
    let notices = ends.into_iter().filter_map(|((name, partition), end_offset)| {
        let is_same = |it: &&&PromotedTopic| [Uuid::nil(), id_of(&name)].contains(&it.source_topic_id);
        let first_offset = match promoted.get(&*name) {
            Some(topic) if topic.is_halted => return None,
            topic => topic.filter(is_same).and_then(|it| it.copied_offsets.get(partition as usize)),
        };
        let first_offset = first_offset.copied().unwrap_or(Offset(0));
        let detail = "they are at the source, and the link was promoted without them. Stop what still writes there";
        let notice = Notice::new(NoticeKind::Missing, &link.destination_name(&name), detail);
        (first_offset < end_offset).then_some(Notice { partition, first_offset, end_offset, ..notice })
    });
    promotion::bounded(notices.collect())
}
