//! What a reader of committed records needs from a log: how far it may read, and which of the
//! records that it gets were aborted. The reader drops those itself, so the bytes are never touched.

use std::ops::Range;

use ringlog_protocol::{Offset, ProducerEpoch};

use super::Log;
use crate::batch_info::BatchInfo;
use crate::disk::Dir;
use crate::error::Result;
use crate::files::OpenFiles;
use crate::segment::Segment;
use crate::segment::scan::{Cursor, Scanner};
use crate::transactions::Transactions;
use crate::workspace::Workspace;

/// The transactional batches of this producer between these offsets were aborted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AbortedTransaction {
    pub producer_id: i64,
    pub first_offset: Offset,
    /// Where its marker is.
    pub last_offset: Offset,
}

impl Log {
    /// The offset below which every transaction has its marker below `high_watermark`.
    #[inline]
    pub fn last_stable_offset(&self, high_watermark: Offset) -> Offset {
        let undecided = self.transactions.first_undecided(high_watermark);
        undecided.map_or(high_watermark, |first| first.max(self.start_offset).min(high_watermark))
    }

    /// Whether the producer has written transactional batches, the last in `epoch`, since its last
    /// marker.
    #[inline]
    pub fn has_open_transaction(&self, producer_id: i64, epoch: ProducerEpoch) -> bool {
        self.transactions.of(producer_id).is_some_and(|open| open.epoch == epoch.0)
    }

    /// The aborted transactions that overlap the `length` bytes which a read at `offset` has found. That read must not have
    /// gone beyond the [last stable offset](Self::last_stable_offset).
    pub fn aborted_among(
        &self,
        workspace: &mut Workspace,
        offset: Offset,
        length: usize,
    ) -> Result<Vec<AbortedTransaction>> {
        let end_offset = self.offset_after(workspace, offset, length)?;
        // A transaction whose marker lay in a gap before the segment is over, though the reader will never see that.
        self.aborted_transactions(workspace, offset.max(self.segment_of(offset))..end_offset)
    }

    /// The aborted transactions that overlap `offsets`, in the order of their markers. The search
    /// ends where the last transaction that was open within `offsets` does.
    pub fn aborted_transactions(
        &self,
        workspace: &mut Workspace,
        offsets: Range<Offset>,
    ) -> Result<Vec<AbortedTransaction>> {
        let mut found = Vec::new();
        let later = self.segments[self.segments.number_of(offsets.start)..].iter();
        for segment in later.take_while(|segment| segment.stable_offset < offsets.end) {
            for entry in
                segment.aborts_from(&mut workspace.shared.files, &self.dir, offsets.start)?
            {
                if entry.first_offset < offsets.end.0 {
                    found.push(AbortedTransaction {
                        producer_id: entry.producer_id.get(),
                        first_offset: Offset(entry.first_offset.get()),
                        last_offset: Offset(entry.marker_offset.get()),
                    });
                }
                if entry.stable_offset >= offsets.end.0 {
                    return Ok(found);
                }
            }
        }
        Ok(found)
    }

    /// Neither a change of leader nor a power cut can take a marker below this offset.
    #[inline]
    fn irrevocable_offset(&self) -> Offset {
        self.synced_offset().min(self.high_watermark.unwrap_or(Offset::MAX))
    }

    #[inline]
    pub(super) fn settle_transactions(&mut self) {
        self.transactions.settle(self.irrevocable_offset());
    }

    /// Whether the fate of all the segment's records is known for good.
    pub(super) fn is_decided(&self, segment: &Segment) -> bool {
        let undecided = self.transactions.first_undecided(self.irrevocable_offset());
        undecided.is_none_or(|first_offset| segment.next_offset <= first_offset)
    }
}

/// Shows `transactions` the batches of `segments` within `offsets`. This may block on the disk.
pub(super) fn replay(
    dir: &Dir,
    segments: &[Segment],
    offsets: Range<Offset>,
    transactions: &mut Transactions,
) -> Result<()> {
    if offsets.is_empty() {
        return Ok(());
    }
    let mut files = OpenFiles::new(1, 2);
    let later = &segments[segments.partition_point(|it| it.next_offset <= offsets.start)..];
    let overlapping = later.iter().take_while(|segment| segment.base_offset < offsets.end);
    for segment in overlapping.filter(|segment| !segment.is_empty()) {
        let view = segment.view(&mut files, dir, offsets.start)?;
        let start =
            Cursor { position: view.position_of(offsets.start), offset: segment.base_offset };
        let end_position = view.position_of(offsets.end);
        let mut scanner =
            Scanner::new(view.log.clone(), segment.base_offset, end_position).starting_at(start);
        while let Some(batch) = scanner.next()? {
            transactions.observe(&BatchInfo::of_batch(batch));
        }
    }
    Ok(())
}
