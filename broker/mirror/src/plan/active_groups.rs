//! Finds the groups that still consume from the source during a promotion. They do not delay it,
//! since they cause no loss of records. But their offsets are no longer copied afterwards, so
//! whatever they go on to read is read again here.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use ringlog_config::Quoted;
use ringlog_metadata::{Notice, NoticeKind};
use ringlog_protocol::Offset;

use super::offsets::SourceGroup;
use crate::wire::MirrorPartitionStatus;

/// A group counts as active for this long after a commit. It is twice the interval of Kafka's
/// automatic commits.
const COMMIT_MEMORY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct ActiveGroups {
    /// The committed offset and when it was seen to change, by group, topic and partition.
    commits: HashMap<(String, String, i32), (Offset, Option<Instant>)>,
    /// Whether some round has seen all groups, so that an unknown offset must be a new commit.
    knows_all: bool,
}

impl ActiveGroups {
    /// Takes one round's `groups`, and reports those that are active on a topic of `statuses`.
    pub(crate) fn observe(
        &mut self,
        now: Instant,
        groups: &[SourceGroup],
        is_complete: bool,
        statuses: &[MirrorPartitionStatus],
    ) -> Vec<Notice> {
        let topics: HashSet<_> = statuses.iter().map(|status| &status.source_topic).collect();
        let mut notices = Vec::new();
        for SourceGroup { id, commits, has_members } in groups {
            let (mut reads_a_copy, mut has_moved) = (false, false);
            for commit in commits {
                let key = (id.clone(), commit.topic.clone(), commit.partition);
                let first_seen = (commit.offset, self.knows_all.then_some(now));
                let (offset, moved_at) = self.commits.entry(key).or_insert(first_seen);
                if *offset != commit.offset {
                    (*offset, *moved_at) = (commit.offset, Some(now));
                }
                if topics.contains(&commit.topic) {
                    reads_a_copy = true;
                    has_moved |= moved_at.is_some_and(|then| now - then < COMMIT_MEMORY);
                }
            }
            if has_moved || reads_a_copy && *has_members {
                let sign = if has_moved { "commits" } else { "has members" };
                let detail = format!(
                    "group {} still {sign} at the source. Stop its consumers: what they read there after \
                     the promotion is read again here",
                    Quoted(id)
                );
                notices.push(Notice::new(NoticeKind::Group, "", detail));
            }
        }
        self.knows_all |= is_complete;
        notices
    }
}

#[cfg(test)]
mod tests {
    use super::super::offsets::SourceCommit;
    use super::*;

    /// Each round is a time in seconds, and the offset of one group in `topic`, if it has one.
    fn findings(topic: &str, has_members: bool, rounds: &[(u64, Option<i64>)]) -> Vec<usize> {
        let (mut active_groups, start) = (ActiveGroups::default(), Instant::now());
        let statuses = [MirrorPartitionStatus {
            source_topic: "orders".into(),
            ..MirrorPartitionStatus::default()
        }];
        let commit = |offset| SourceCommit {
            topic: topic.into(),
            partition: 0,
            offset,
            metadata: String::new(),
        };
        let observe = |&(second, offset): &(u64, Option<i64>)| {
            let commits = Vec::from_iter(offset.map(Offset).map(commit));
            let groups = [SourceGroup { id: "g".into(), commits, has_members }];
            active_groups
                .observe(start + Duration::from_secs(second), &groups, true, &statuses)
                .len()
        };
        rounds.iter().map(observe).collect()
    }

    #[test]
    fn a_group_counts_as_reading_for_a_while_after_its_offset_moves_or_appears() {
        let rounds = [(0, Some(5)), (1, Some(5)), (2, Some(6)), (11, Some(6)), (12, Some(6))];
        assert_eq!(findings("orders", false, &rounds), [0, 0, 1, 1, 0]);
        assert_eq!(findings("orders", false, &[(0, None), (1, Some(5))]), [0, 1]);
    }

    #[test]
    fn members_count_without_a_commit_and_other_topics_never_do() {
        assert_eq!(findings("orders", true, &[(0, Some(5))]), [1]);
        assert_eq!(findings("other", true, &[(0, Some(5)), (1, Some(6))]), [0, 0]);
    }
}
