//! What a group may see and do while it handles one input.

use foldhash::HashSet;
use ringlog_authorizer::Requester;
use ringlog_config::GroupConfig;
use ringlog_coordinator::{Moment, Now, RecordBuffer, RequestToken};
use ringlog_protocol::messages::join_group::JoinGroupResponse;
use ringlog_protocol::messages::sync_group::SyncGroupResponse;
use uuid::Uuid;

use super::limits::MAX_LABEL_BYTES;
use super::record::Change;
use super::topics::Topics;

/// Who sent a request, and in which version of its API.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    pub client_id: &'a str,
    pub client_host: &'a str,
    pub version: i16,
    /// Absent without an authorizer.
    pub requester: Option<Requester<'a>>,
}

/// A name that a client gave itself, cut to the length that a group keeps.
pub(super) fn label(name: &str) -> &str {
    let end = (0..=name.len().min(MAX_LABEL_BYTES)).rfind(|&end| name.is_char_boundary(end));
    &name[..end.unwrap_or(0)]
}

/// The answer to a token.
#[derive(Clone, Debug)]
pub enum Reply {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
}

pub(super) struct GroupContext<'a> {
    pub group_id: &'a str,
    pub now: Now,
    pub config: &'a GroupConfig,
    pub topics: &'a dyn Topics,
    /// Differs whenever `topics` does, so that a group can tell cheaply that it has to look again.
    pub topics_version: u64,
    /// Every topic that some group has, or had, an offset for.
    pub topics_with_offsets: &'a mut HashSet<Uuid>,
    pub random: &'a mut fastrand::Rng,
    pub buffer: &'a mut RecordBuffer,
    pub replies: &'a mut Vec<(RequestToken, Reply)>,
    /// When the group's timer has to fire at the latest.
    pub wake_at: Moment,
    /// Whether anything but a commit was recorded.
    pub reshaped: bool,
}

impl GroupContext<'_> {
    /// The moment `delay_ms` from now, at which the group will be woken.
    pub fn deadline(&mut self, delay_ms: impl Into<i64>) -> Moment {
        let deadline = self.now.steady.after(delay_ms);
        self.wake_by(deadline);
        deadline
    }

    pub fn wake_by(&mut self, moment: Moment) {
        self.wake_at = self.wake_at.min(moment);
    }

    /// Whether `deadline` has passed. If not, the group will be woken for it.
    pub fn is_due(&mut self, deadline: Moment) -> bool {
        let due = deadline <= self.now.steady;
        if !due {
            self.wake_by(deadline);
        }
        due
    }

    pub fn reply(&mut self, token: RequestToken, reply: Reply) {
        self.replies.push((token, reply));
    }

    /// Queues a change for the log, and hands it back to be applied.
    #[must_use]
    pub fn record<'c>(&mut self, change: Change<'c>) -> Change<'c> {
        self.reshaped |= !matches!(change, Change::Offset { value: Some(_), .. });
        self.buffer.append(self.now.wall_ms, |key, value| change.encode(self.group_id, key, value));
        change
    }

    pub fn random_id(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random.u128(..).to_be_bytes()).into_uuid()
    }
}
