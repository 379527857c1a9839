//! Where the time of a produce request goes. The owner of its partitions notes when it passes each [milestone](Milestones),
//! and the [times](AppendTimes) travel back with the results. See `docs/reference/metrics.md` for the stages.
//!
//! A milestone takes the shard's latest reading of the clock. Each event that moves batches on, such as a round of
//! appends, a sync or a follower's fetch, reads it once for all of them.

use std::cell::Cell;

/// A time since the origin that all shards share, or a duration.
pub type Nanos = u64;

/// Stands for a milestone that has not been reached.
const NOT_YET: Nanos = Nanos::MAX;

pub(super) struct StageClock {
    /// Only the metrics endpoint shows stages, so without one they are not timed.
    pub(super) is_on: bool,
    pub(super) latest: Cell<Nanos>,
    /// How long the messages that the shard is running were under way.
    pub(super) hop: Cell<Nanos>,
}

/// What a request has spent on the way to one owner and there. It has queued for the rest of its time until then.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AppendTimes {
    pub hop: Nanos,
    pub append: Nanos,
    pub sync: Nanos,
    pub replication: Nanos,
    /// When its last batch had a result.
    pub ended_at: Nanos,
}

/// How far the batches of one call have come.
pub(super) struct Milestones {
    hop: Nanos,
    /// When the first round began that took any.
    began_at: Nanos,
    /// When the last such round had written its journals.
    written_at: Nanos,
    /// When the last stopped waiting for the disk.
    stored_at: Nanos,
}

impl StageClock {
    pub(super) fn new(is_on: bool) -> Self {
        Self { is_on, latest: Cell::new(0), hop: Cell::new(0) }
    }
}

impl AppendTimes {
    /// A request is as slow as the share of it that ends last.
    #[inline]
    pub fn later(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.into_iter().chain(other).max_by_key(|times| times.ended_at)
    }
}

impl Milestones {
    #[inline]
    pub(super) fn new(hop: Nanos) -> Self {
        Self { hop, began_at: NOT_YET, written_at: NOT_YET, stored_at: NOT_YET }
    }

    /// Says whether the call is new to this round, so that it has to be told when that is [written](Self::written).
    #[inline]
    pub(super) fn taken_by_round(&mut self, began_at: Nanos) -> bool {
        let is_new = self.began_at == NOT_YET || self.written_at != NOT_YET;
        (self.began_at, self.written_at) = (self.began_at.min(began_at), NOT_YET);
        is_new
    }

    #[inline]
    pub(super) fn written(&mut self, now: Nanos) {
        self.written_at = now;
    }

    #[inline]
    pub(super) fn stored(&mut self, now: Nanos) {
        self.stored_at = now;
    }

    /// A call that ends early has spent nothing in the stages that it has not reached.
    #[inline]
    pub(super) fn end(&self, ended_at: Nanos) -> AppendTimes {
        let stored_at = self.stored_at.min(ended_at);
        let written_at = self.written_at.min(stored_at);
        AppendTimes {
            hop: self.hop,
            append: written_at.saturating_sub(self.began_at),
            sync: stored_at - written_at,
            replication: ended_at - stored_at,
            ended_at,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stages(milestones: &Milestones, ended_at: Nanos) -> [Nanos; 3] {
        let times = milestones.end(ended_at);
        [times.append, times.sync, times.replication]
    }

    #[test]
    fn a_call_that_spans_rounds_appends_from_the_first_to_the_last() {
        let mut call = Milestones::new(0);
        assert_eq!([call.taken_by_round(10), call.taken_by_round(10)], [true, false]);
        call.written(12);
        assert!(call.taken_by_round(20));
        call.written(23);
        call.stored(30);
        assert_eq!(stages(&call, 70), [13, 7, 40]);
    }

    #[test]
    fn a_call_that_ends_early_has_no_later_stages() {
        let mut call = Milestones::new(0);
        assert_eq!(stages(&call, 5), [0, 0, 0]);
        call.taken_by_round(10);
        call.stored(14);
        assert_eq!(stages(&call, 14), [4, 0, 0]);
    }
}
