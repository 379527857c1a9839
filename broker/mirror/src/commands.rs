//! The commands that a planner, or the node that adds a link, sends to the controller.

use ringlog_common::clock::now_ms;
use ringlog_controller::{Command, FollowSource, LinkCommandResult};
use ringlog_metadata::{Link, Notice, NoticeKind, OFFSETS_TOPIC, SourceTopic};
use ringlog_protocol::Offset;
use ringlog_protocol::messages::list_offsets::EARLIEST_TIMESTAMP;
use ringlog_shard::Shard;

use super::plan::discovery::TopicChanges;
use super::source::{SourceAdmin, SourceMetadata};

/// The controller handles no heartbeats while it creates topics, so each command is kept small.
const TOPICS_PER_COMMAND: usize = 50;

/// Has the controller create, grow and configure mirror topics, and returns the problems of those
/// that it could not. A topic that `is_late` appeared after the link did, so the link must account
/// for its records from offset 0. Any other begins at the source's log start offset.
pub(super) async fn sync_topics(
    shard: &Shard,
    link: &Link,
    source: &SourceAdmin,
    metadata: &SourceMetadata,
    changes: &mut TopicChanges,
    is_late: impl Fn(&str) -> bool,
) -> Result<Vec<Notice>, Notice> {
    let names = changes.new.iter().map(|origin| &*origin.topic).filter(|name| !is_late(name));
    let starts = source.offsets(metadata, names, EARLIEST_TIMESTAMP).await;
    for SourceTopic { topic, partitions, start_offsets, .. } in &mut changes.new {
        let otherwise = if is_late(topic) { Offset(0) } else { Offset::NONE };
        let start = |index| starts.get(&(topic.clone(), index)).copied().unwrap_or(otherwise);
        *start_offsets = (0..*partitions).map(start).collect();
    }
    let lacks_basics = !link.has_first_topics
        || (link.follows_groups() && shard.image().topic(OFFSETS_TOPIC).is_none());
    let topics: Vec<_> = changes.new.drain(..).chain(changes.changed.drain(..)).collect();
    let nothing = (lacks_basics && topics.is_empty()).then_some(&[][..]);
    let mut problems = Vec::new();
    let mut chunks = topics.chunks(TOPICS_PER_COMMAND).chain(nothing).peekable();
    while let Some(topics) = chunks.next() {
        let is_last = chunks.peek().is_none();
        let (cluster_id, topics) = (metadata.cluster_id.clone(), topics.to_vec());
        problems.extend(
            submit(shard, &FollowSource { link_id: link.id, cluster_id, topics, is_last }).await?,
        );
    }
    Ok(problems)
}

pub(super) async fn submit(
    shard: &Shard,
    command: &impl Command<Outcome = LinkCommandResult>,
) -> Result<Vec<Notice>, Notice> {
    let result = shard.command(command, 0).await.unwrap_or_else(LinkCommandResult::from);
    match result.error_message {
        None => Ok(result.problems),
        Some(reason) => Err(Notice::new(NoticeKind::Refused, "", reason)),
    }
}

pub(super) fn with_time(mut notices: Vec<Notice>) -> Vec<Notice> {
    let time_ms = now_ms();
    notices.iter_mut().for_each(|notice| notice.time_ms = time_ms);
    notices
}
