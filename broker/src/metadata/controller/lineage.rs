//! Which of the replicas' logs can be shown to continue the committed history.
//!
//! Two logs that have a record of the same epoch at the same offset agree on all before it. A replica that once held
//! every committed record and then lost its tail either still holds them all, or holds nothing else. Either way, a log
//! that parts from that one has no committed record of its own, however late its epoch, and a log that goes on from it
//! lacks none that it has. The same is true of the part of any log that lies below its high watermark.

use ringlog_storage::NO_EPOCH;

use super::{EPOCH_RUNS_MAX, EpochRun, IsrProposal};

/// A place in a log. Along one history, later places compare greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mark {
    /// Of the record before `offset`.
    pub(super) epoch: i32,
    offset: i64,
}

/// What a replica has said of its log.
pub(super) struct Lineage {
    pub(super) end: Mark,
    high_watermark: i64,
    /// The latest first.
    runs: Vec<EpochRun>,
}

impl Lineage {
    /// `None` if the log is out of service.
    pub(super) fn of(proposal: &IsrProposal) -> Option<Self> {
        (proposal.log_end_offset >= 0).then(|| Self {
            end: Mark { epoch: proposal.log_epoch, offset: proposal.log_end_offset },
            high_watermark: proposal.high_watermark.min(proposal.log_end_offset),
            runs: proposal.log_epochs.iter().take(EPOCH_RUNS_MAX).cloned().collect(),
        })
    }

    /// How far the log is known to be committed.
    pub(super) fn committed(&self) -> Mark {
        Mark { epoch: self.epoch_before(self.high_watermark), offset: self.high_watermark }
    }

    /// Whether it is known to pass through `mark`, which lies on the committed history or has all of that before it.
    pub(super) fn reaches(&self, mark: Mark) -> bool {
        let shares_epoch = mark.epoch == self.end.epoch
            || mark.epoch != NO_EPOCH && mark.epoch == self.epoch_before(mark.offset);
        mark <= self.end && (shares_epoch || mark.offset <= self.high_watermark)
    }

    fn epoch_before(&self, offset: i64) -> i32 {
        self.runs.iter().find(|run| run.start_offset < offset).map_or(NO_EPOCH, |run| run.epoch)
    }
}
