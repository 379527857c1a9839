//! Where each leader epoch of a log begins. Two replicas that have a record of the same epoch at the
//! same offset agree on everything before it, which is how a follower finds where its log parts from
//! the leader's. Every batch carries its epoch, so the list can be rebuilt from the log.

use ringlog_protocol::{LeaderEpoch, Offset};
use zerocopy::little_endian::{I32, I64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Laid out as the checkpoint stores it.
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct EpochStart {
    epoch: I32,
    offset: I64,
}

/// The offset after the last record of an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochEnd {
    pub epoch: LeaderEpoch,
    pub end_offset: Offset,
}

/// Epochs and their first offsets, both ascending. Only the last epoch may be without records.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Epochs(pub(crate) Vec<EpochStart>);

impl Epochs {
    /// Notes that what is at `offset`, the end of the log, and after it belongs to `epoch`.
    #[inline]
    pub fn begin(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if self.0.last().is_none_or(|last| last.epoch != epoch.0) {
            self.truncate(offset);
            if self.0.last().is_none_or(|last| last.epoch < epoch.0) {
                self.0.push(EpochStart { epoch: epoch.0.into(), offset: offset.0.into() });
            }
        }
    }

    /// Forgets the epochs that begin at or after `end_offset`.
    pub fn truncate(&mut self, end_offset: Offset) {
        self.0.truncate(self.0.partition_point(|start| start.offset < end_offset.0));
    }

    /// Forgets the epochs that ended before `start_offset`.
    pub fn forget_before(&mut self, start_offset: Offset) {
        let begun = self.0.partition_point(|start| start.offset < start_offset.0);
        self.0.drain(..begun.saturating_sub(1));
    }

    /// The epoch that `offset` belongs to, or [`LeaderEpoch::NONE`].
    #[inline]
    pub fn at(&self, offset: Offset) -> LeaderEpoch {
        let begun = self.0.partition_point(|start| start.offset <= offset.0);
        self.0[..begun].last().map_or(LeaderEpoch::NONE, |start| LeaderEpoch(start.epoch.get()))
    }

    /// The end of `epoch`, or if the log never had it, of the last one before. `None` if it is later
    /// than all that the log knows.
    #[inline]
    pub fn end_of(&self, epoch: LeaderEpoch, log_end_offset: Offset) -> Option<EpochEnd> {
        let (begun, later) =
            self.0.split_at(self.0.partition_point(|start| start.epoch <= epoch.0));
        let found = begun.last().map(|start| LeaderEpoch(start.epoch.get()));
        match later.first() {
            _ if !epoch.is_known() => None,
            Some(next) => Some(EpochEnd {
                epoch: found.unwrap_or(epoch),
                end_offset: Offset(next.offset.get()),
            }),
            None => (found? == epoch).then_some(EpochEnd { epoch, end_offset: log_end_offset }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn epochs(starts: &[(i32, i64)]) -> Epochs {
        let mut epochs = Epochs::default();
        starts.iter().for_each(|&(epoch, offset)| epochs.begin(LeaderEpoch(epoch), Offset(offset)));
        epochs
    }

    #[test]
    fn an_epoch_that_the_log_never_had_ends_with_the_one_before() {
        let epochs = epochs(&[(2, 5), (4, 10), (7, 20)]);
        let end =
            |epoch| epochs.end_of(epoch, Offset(30)).map(|end| (end.epoch.0, end.end_offset.0));
        let expected = [None, Some((1, 5)), Some((2, 10)), Some((4, 20)), Some((7, 30)), None];
        assert_eq!([-1, 1, 3, 4, 7, 8].map(LeaderEpoch).map(end), expected);
        assert_eq!([4, 5, 19, 20].map(|offset| epochs.at(Offset(offset)).0), [-1, 2, 4, 7]);
    }

    #[test]
    fn an_epoch_without_records_gives_way_to_any_other() {
        assert_eq!(epochs(&[(1, 0), (3, 8), (4, 8)]), epochs(&[(1, 0), (4, 8)]));
        assert_eq!(epochs(&[(1, 0), (3, 8), (1, 8)]), epochs(&[(1, 0)]));
    }
}
