//! The follower's side of replication. A follower never truncates on a guess. It sends its end offset and last epoch,
//! and truncates only what the leader's response proves to have diverged (KIP-595).

use std::fmt;

use ringlog_common::safeguard::Safeguard;
use ringlog_protocol::Offset;
use ringlog_storage::EpochEnd;

use super::{FetchPosition, LogView, Millis, Replica};

/// How long a sync counts for a replica that is about to join the ISR. What it copies meanwhile was written
/// meanwhile, and is no more exposed there than on any replica between two rounds of background syncs.
const JOINING_SYNC_LASTS_MS: Millis = 5000;

/// What must be done to a follower's log before it can go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Truncation {
    /// Drop the records from this offset on.
    Truncate(Offset),
    /// Drop all records, and go on at this offset.
    Restart(Offset),
}

impl Truncation {
    pub(super) fn cut_at(offset: Offset, log: LogView<'_>) -> Self {
        if offset <= log.start_offset { Self::Restart(offset) } else { Self::Truncate(offset) }
    }
}

impl fmt::Display for Truncation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncate(offset) => write!(formatter, "drop its records from offset {offset} on"),
            Self::Restart(offset) => write!(formatter, "start afresh at offset {offset}"),
        }
    }
}

impl Replica {
    /// The position to send in the next fetch.
    #[inline]
    pub fn position(&self, log: LogView<'_>) -> FetchPosition {
        let LogView { start_offset, end_offset, epochs, .. } = log;
        let last_epoch = epochs.at(end_offset - 1);
        FetchPosition { leader_epoch: self.leader_epoch, start_offset, end_offset, last_epoch }
    }

    /// Whether the response to a fetch from `sent` may be used. It may not if the leader epoch has changed, or if the
    /// log has, even if it has grown back to the same length.
    #[inline]
    pub fn awaits_answer_to(&self, sent: FetchPosition, log: LogView<'_>) -> bool {
        let now = self.position(log);
        self.followed().is_some()
            && (sent.end_offset, sent.last_epoch) == (now.end_offset, now.last_epoch)
            && (sent.leader_epoch == self.leader_epoch || !Safeguard::FenceFetches.is_enabled())
    }

    /// The leader's records have been appended, if it sent any, and the log ends at `end_offset`.
    #[inline]
    pub fn copied(&mut self, leader_high_watermark: Offset, end_offset: Offset) {
        if leader_high_watermark > end_offset && self.leader_high_watermark == Offset(0) {
            // It synced before it knew how far behind it was.
            self.synced_until = Millis::MIN;
        }
        self.leader_high_watermark = leader_high_watermark;
        self.high_watermark = self.high_watermark.max(leader_high_watermark.min(end_offset));
    }

    /// The leader's log has the epoch up to `theirs`. This log may have left that epoch even earlier, and may still
    /// differ after the truncation. The next fetch then finds that out.
    pub fn diverged(&self, theirs: EpochEnd, log: LogView<'_>) -> Truncation {
        let ours = log.epochs.end_of(theirs.epoch, log.end_offset);
        let shared = theirs.end_offset.min(ours.map_or(log.end_offset, |ours| ours.end_offset));
        let offset =
            if Safeguard::TruncateByEpoch.is_enabled() { shared } else { self.high_watermark };
        Truncation::cut_at(offset, log)
    }

    /// Whether `truncation` may be carried out. If it drops committed records, the leader has lost them. The replica
    /// then reports that to the controller, and waits until the records are recorded as lost.
    ///
    /// The leader of a compacted topic has this log's epochs, or earlier ones, up to `reached_offset`. If that is past
    /// all that is committed, it has lost nothing: its log was copied from one in which compaction had removed a whole
    /// epoch.
    pub fn allows(
        &mut self,
        truncation: Truncation,
        reached_offset: Offset,
        log: LogView<'_>,
    ) -> bool {
        let (Truncation::Truncate(offset) | Truncation::Restart(offset)) = truncation;
        let mut start = offset.max(log.start_offset);
        if let Some(hole) = log.holes.iter().find(|hole| hole.contains(&start)) {
            start = hole.end;
        }
        let dropped = start..self.high_watermark;
        let is_confirmed_lost = self
            .confirmed_lost
            .as_ref()
            .is_some_and(|it| it.start <= start && dropped.end <= it.end);
        let is_allowed = dropped.is_empty()
            || reached_offset >= dropped.end
                && log.epochs.at(dropped.end - 1) >= self.unclean_epoch
            || is_confirmed_lost
            || !Safeguard::KeepCommittedRecords.is_enabled();
        self.disputed = Some(dropped).filter(|_| !is_allowed);
        is_allowed
    }

    /// Whether the log must be synced before the next fetch. That fetch may add the replica to the ISR, and so complete
    /// a reassignment that removes the old replicas.
    #[inline]
    pub fn must_sync(&self, log: LogView<'_>, now: Millis) -> bool {
        !self.is_in_sync
            && log.synced_offset < log.end_offset
            && log.end_offset >= self.leader_high_watermark
            && now >= self.synced_until
            && Safeguard::SyncBeforeJoining.is_enabled()
    }

    /// A sync that [`must_sync`](Self::must_sync) asked for is over.
    pub fn synced(&mut self, now: Millis) {
        self.synced_until = now + JOINING_SYNC_LASTS_MS;
    }

    /// Notes that a truncation has left the log as `log`.
    pub fn repaired(&mut self, log: LogView<'_>) {
        self.high_watermark = self.high_watermark.max(log.start_offset).min(log.end_offset);
    }
}
