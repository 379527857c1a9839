//! The summary of a log that a replica reports, and the comparisons that show whether the log continues the committed
//! history.
//!
//! Two logs that have a record of the same epoch at the same offset agree on everything before it. Take a replica that
//! once held every committed record and then lost its tail: it either still holds them all, or holds only committed
//! records. In both cases, a log that diverges from it has no committed record of its own, however late its epoch, and
//! a log that extends it lacks none of its records. The same is true of the part of any log below its high watermark.

use std::ops::Range;

use ringlog_metadata::{EPOCH_RUNS_MAX, EpochRun, IsrProposal, OffsetRange, RANGES_MAX};
use ringlog_protocol::{LeaderEpoch, Offset};

/// A position in a log. Within one history, later positions compare greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LogPosition {
    /// The epoch of the record before `offset`.
    pub(super) epoch: LeaderEpoch,
    pub(super) offset: Offset,
}

impl LogPosition {
    pub(super) fn has_epoch(self) -> bool {
        self.epoch != LeaderEpoch::NONE
    }
}

/// What a replica has reported about its log.
pub(super) struct LogSummary {
    pub(super) end: LogPosition,
    high_watermark: Offset,
    /// The latest first.
    runs: Vec<EpochRun>,
    holes: Vec<Range<Offset>>,
}

impl LogSummary {
    /// `None` if the log is out of service.
    pub(super) fn of(proposal: &IsrProposal) -> Option<Self> {
        proposal.log_end_offset.is_known().then(|| Self {
            end: LogPosition { epoch: proposal.log_epoch, offset: proposal.log_end_offset },
            high_watermark: proposal.high_watermark.min(proposal.log_end_offset),
            runs: proposal.log_epochs.iter().take(EPOCH_RUNS_MAX).cloned().collect(),
            holes: proposal.holes.iter().take(RANGES_MAX).map(OffsetRange::offsets).collect(),
        })
    }

    /// The offsets that it has lost before its end.
    pub(super) fn inner_holes(&self) -> impl Iterator<Item = Range<Offset>> {
        let clipped = self.holes.iter().map(|hole| hole.start..hole.end.min(self.end.offset));
        clipped.filter(|hole| !hole.is_empty())
    }

    /// The highest end offset that the log is known to have had before it lost records.
    pub(super) fn former_end_offset(&self) -> Offset {
        self.holes.iter().map(|hole| hole.end).max().unwrap_or(Offset(0))
    }

    /// How far the log is known to be committed.
    pub(super) fn committed(&self) -> LogPosition {
        LogPosition { epoch: self.epoch_before(self.high_watermark), offset: self.high_watermark }
    }

    /// Whether the log is known to pass through `position`, which is on the committed history or after all of it.
    pub(super) fn reaches(&self, position: LogPosition) -> bool {
        let shares_epoch = position.epoch == self.end.epoch
            || position.has_epoch() && position.epoch == self.epoch_before(position.offset);
        position <= self.end && (shares_epoch || position.offset <= self.high_watermark)
    }

    /// Like [`reaches`](Self::reaches), but goes by the offsets alone if either log does not know its epoch. A log that
    /// has lost or deleted all its committed records may not.
    pub(super) fn may_reach(&self, position: LogPosition) -> bool {
        let lacks_epoch = !position.has_epoch() || !self.end.has_epoch();
        self.reaches(position) || lacks_epoch && position.offset <= self.end.offset
    }

    fn epoch_before(&self, offset: Offset) -> LeaderEpoch {
        self.runs
            .iter()
            .find(|run| run.start_offset < offset)
            .map_or(LeaderEpoch::NONE, |run| run.epoch)
    }
}
