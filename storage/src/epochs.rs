//! Where each leader epoch of a log begins. Two replicas that have a record of the same epoch at the
//! same offset agree on everything before it, which is how a follower finds where its log parts from
//! the leader's. Every batch carries its epoch, so the list can be rebuilt from the log.

use zerocopy::little_endian::{I32, I64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// What stands for an epoch where there is none.
pub const NO_EPOCH: i32 = -1;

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
    pub epoch: i32,
    pub end_offset: i64,
}

/// Epochs and their first offsets, both ascending. Only the last epoch may be without records.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Epochs(pub(crate) Vec<EpochStart>);

impl Epochs {
    /// Notes that what is at `offset`, the end of the log, and after it belongs to `epoch`.
    #[inline]
    pub fn begin(&mut self, epoch: i32, offset: i64) {
        if self.0.last().is_none_or(|last| last.epoch != epoch) {
            self.truncate(offset);
            if self.0.last().is_none_or(|last| last.epoch < epoch) {
                self.0.push(EpochStart { epoch: epoch.into(), offset: offset.into() });
            }
        }
    }

    /// Forgets the epochs that begin at or after `end_offset`.
    pub fn truncate(&mut self, end_offset: i64) {
        self.0.truncate(self.0.partition_point(|start| start.offset < end_offset));
    }

    /// Forgets the epochs that ended before `start_offset`.
    pub fn forget_before(&mut self, start_offset: i64) {
        let begun = self.0.partition_point(|start| start.offset < start_offset);
        self.0.drain(..begun.saturating_sub(1));
    }

    /// The epoch that `offset` belongs to, or [`NO_EPOCH`].
    #[inline]
    pub fn at(&self, offset: i64) -> i32 {
        let begun = self.0.partition_point(|start| start.offset <= offset);
        self.0[..begun].last().map_or(NO_EPOCH, |start| start.epoch.get())
    }

    /// The end of `epoch`, or if the log never had it, of the last one before. `None` if it is later
    /// than all that the log knows.
    #[inline]
    pub fn end_of(&self, epoch: i32, log_end_offset: i64) -> Option<EpochEnd> {
        let (begun, later) = self.0.split_at(self.0.partition_point(|start| start.epoch <= epoch));
        let found = begun.last().map(|start| start.epoch.get());
        match later.first() {
            _ if epoch < 0 => None,
            Some(next) => {
                Some(EpochEnd { epoch: found.unwrap_or(epoch), end_offset: next.offset.get() })
            }
            None => (found? == epoch).then_some(EpochEnd { epoch, end_offset: log_end_offset }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn epochs(starts: &[(i32, i64)]) -> Epochs {
        let mut epochs = Epochs::default();
        starts.iter().for_each(|&(epoch, offset)| epochs.begin(epoch, offset));
        epochs
    }

    #[test]
    fn an_epoch_that_the_log_never_had_ends_with_the_one_before() {
        let epochs = epochs(&[(2, 5), (4, 10), (7, 20)]);
        let end = |epoch| epochs.end_of(epoch, 30).map(|end| (end.epoch, end.end_offset));
        let expected = [None, Some((1, 5)), Some((2, 10)), Some((4, 20)), Some((7, 30)), None];
        assert_eq!([-1, 1, 3, 4, 7, 8].map(end), expected);
        assert_eq!([4, 5, 19, 20].map(|offset| epochs.at(offset)), [NO_EPOCH, 2, 4, 7]);
    }

    #[test]
    fn an_epoch_without_records_gives_way_to_any_other() {
        assert_eq!(epochs(&[(1, 0), (3, 8), (4, 8)]), epochs(&[(1, 0), (4, 8)]));
        assert_eq!(epochs(&[(1, 0), (3, 8), (1, 8)]), epochs(&[(1, 0)]));
    }
}
