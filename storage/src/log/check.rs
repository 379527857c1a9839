//! Checking bytes that come from the disk, before they are served and for the scrubber. A batch's checksum does not
//! cover its offset or its leader epoch, so those are compared with what the log knows.

use std::cell::Cell;
use std::ops::Range;

use ringlog_protocol::batch::{self, BatchHeader};
use ringlog_protocol::{LeaderEpoch, Offset};

use super::{FileRange, Log};
use crate::checkpoint::Checkpoint;
use crate::disk::{DiskFile, Name};
use crate::epochs::Epochs;
use crate::error::Result;
use crate::identity;
use crate::segment::scan::{Cursor, Scanner, damage};
use crate::segment::{Segment, Trust};
use crate::workspace::Workspace;

/// More than the kernel reads ahead of a reader.
const READ_AHEAD_MAX_BYTES: u64 = 32 << 20;

/// A thread keeps its buffer from one check to the next, unless an unusually large batch has grown it beyond this.
const KEPT_BUFFER_MAX_BYTES: usize = 2 << 20;

thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Reads a part of one segment's files, and fails unless that is as it should be. Its outcome goes to
/// [`Log::finish_check`].
#[must_use]
pub struct Check {
    base_offset: Offset,
    segment_id: u64,
    subject: Subject,
}

enum Subject {
    Records {
        file: DiskFile,
        span: Span,
        epochs: Epochs,
    },
    /// Each with its length and checksum.
    Indexes(Vec<(DiskFile, u64, u32)>),
}

/// Whole batches, as the index describes them.
#[derive(Clone, Copy)]
struct Span {
    start: Cursor,
    /// The offset after the first batch.
    second_offset: Offset,
    end: Cursor,
}

impl Span {
    /// Checks a copy of its bytes.
    #[inline]
    fn verify(&self, file: &DiskFile, bytes: &[u8], epochs: &Epochs) -> Result<()> {
        let mut at = self.start;
        for batch in batch::batches(bytes) {
            let batch = batch.and_then(|batch| batch.verify_checksum().map(|()| batch));
            let header = batch.map_err(|error| damage(file, at, error))?.header();
            at = self.step(at, header, epochs).map_err(|reason| damage(file, at, reason))?;
        }
        if at == self.end { Ok(()) } else { Err(damage(file, at, "the batch is cut short")) }
    }

    /// Where the batch after this one begins, or why this one cannot be the batch `at` that place.
    #[inline]
    fn step(
        &self,
        at: Cursor,
        header: &BatchHeader,
        epochs: &Epochs,
    ) -> Result<Cursor, &'static str> {
        let position = at.position + header.size_bytes() as u64;
        let next = Cursor { position, offset: header.next_offset() };
        if header.base_offset() < at.offset
            || at == self.start && next.offset != self.second_offset
            || position == self.end.position && next != self.end
        {
            Err("the batch's offsets are not those in the index")
        } else if ![LeaderEpoch::NONE, header.partition_leader_epoch()]
            .contains(&epochs.at(header.base_offset()))
        {
            Err("the batch's leader epoch is not that of its offsets")
        } else {
            Ok(next)
        }
    }
}

impl Log {
    /// How many of the first bytes of `range`, which a [`read`](Self::read) at `offset` has found, this process has
    /// written or checked. They can be served as they are if they are still in the page cache.
    #[inline]
    pub fn trusted_bytes(&self, offset: Offset, range: &FileRange) -> usize {
        let end = self.segments.holding(offset).trust.end_from(range.position);
        (end - range.position).min(range.length as u64) as usize
    }

    /// Notes that `range`, of the segment that holds `offset`, is not all in the page cache. The kernel reads ahead, so
    /// what follows it may come from the disk too.
    pub fn distrust_range(&mut self, offset: Offset, range: &FileRange) {
        self.distrust_bytes(offset, range.bytes());
    }

    fn distrust_bytes(&mut self, offset: Offset, bytes: Range<u64>) {
        let number = self.segments.number_of(self.segment_of(offset));
        let segment = &mut self.segments[number];
        let end = (bytes.end + READ_AHEAD_MAX_BYTES).min(segment.size_bytes);
        segment.trust.remove(bytes.start..end);
    }

    /// Notes that any of the segment that holds `offset` may have left the page cache.
    pub fn distrust(&mut self, offset: Offset) {
        let number = self.segments.number_of(self.segment_of(offset));
        let segment = &mut self.segments[number];
        segment.trust = Trust::after(segment.size_bytes);
    }

    /// Checks `bytes`, a copy of the `range` that a read at `offset` has just found.
    #[inline]
    pub fn check_copy(
        &self,
        workspace: &mut Workspace,
        offset: Offset,
        range: &FileRange,
        bytes: &[u8],
    ) -> Result<()> {
        let (file, span) = self.span(workspace, offset, range)?;
        span.verify(file, bytes, &self.epochs)
    }

    /// A check of the `range` that a read at `offset` has just found. It brings the range into the page cache.
    pub fn begin_check(
        &self,
        workspace: &mut Workspace,
        offset: Offset,
        range: &FileRange,
    ) -> Result<Check> {
        let (file, span) = self.span(workspace, offset, range)?;
        let subject = Subject::Records { file: file.clone(), span, epochs: self.epochs.clone() };
        Ok(Check::of(self.segments.holding(offset), subject))
    }

    /// Like [`begin_check`](Self::begin_check), of the part of `range` that is not [trusted](Self::trusted_bytes). It
    /// goes on for as much again as has been checked in a row before, up to `max_ahead_bytes`. So a reader that goes
    /// through the log needs few checks, and one that jumps about has nothing read in vain.
    ///
    /// The kernel reads ahead of such a reader, who then finds everything cached. So what follows is distrusted as well.
    pub fn begin_check_ahead(
        &mut self,
        workspace: &mut Workspace,
        offset: Offset,
        range: &FileRange,
        max_ahead_bytes: usize,
    ) -> Result<Check> {
        let segment = self.segments.holding(offset);
        let run = segment.trust.run_at(range.position);
        let ahead_bytes = (run.end - run.start).min(max_ahead_bytes as u64);
        let view = segment.view(&mut workspace.shared.files, &self.dir, offset)?;
        let from = if run.end > range.position { view.offset_at(offset, run.end) } else { offset };
        let max_bytes = (range.bytes().end.saturating_sub(run.end) + ahead_bytes) as usize;
        let found = match from < segment.next_offset {
            true => self.read(workspace, from, Offset::MAX, max_bytes, true)?,
            false => None,
        };
        // A damaged index can lead anywhere.
        let longer =
            found.filter(|it| it.position == run.end && it.bytes().end >= range.bytes().end);
        let (from, range) = longer.as_ref().map_or((offset, range), |longer| (from, longer));
        if !run.is_empty() {
            self.distrust_bytes(offset, run.end..range.bytes().end);
        }
        self.begin_check(workspace, from, range)
    }

    /// A check of what the disk itself holds from `offset` on, about `max_bytes` of it, which leaves the page cache as
    /// it is. `None` at the end of what is flushed.
    pub fn begin_scrub(
        &self,
        workspace: &mut Workspace,
        offset: Offset,
        max_bytes: usize,
    ) -> Result<Option<Check>> {
        let Some(range) = self.locate(workspace, offset..self.flushed_offset(), max_bytes, true)?
        else {
            return Ok(None);
        };
        let (segment, (_, span)) =
            (self.segments.holding(offset), self.span(workspace, offset, &range)?);
        let file = self.dir.open_uncached(Name::Log(segment.base_offset))?;
        Ok(Some(Check::of(segment, Subject::Records { file, span, epochs: self.epochs.clone() })))
    }

    /// The base offset of the segment that a read at `offset` would use.
    pub fn segment_of(&self, offset: Offset) -> Offset {
        self.segments.holding(offset).base_offset
    }

    /// A check of the indexes that a read at `offset` would consult. It brings them into the page cache.
    pub fn begin_index_check(&self, offset: Offset) -> Result<Check> {
        let segment = self.segments.holding(offset);
        let written = segment.written_indexes().into_iter().filter(|&(_, length, _)| length > 0);
        let open = |(name, length, checksum)| Ok((self.dir.open(name)?, length, checksum));
        Ok(Check::of(segment, Subject::Indexes(written.map(open).collect::<Result<_>>()?)))
    }

    /// Takes in what a check found. A failure counts for nothing if its segment has been replaced or deleted meanwhile.
    pub fn finish_check(&mut self, check: &Check, outcome: Result<()>) -> Result<()> {
        let number = self.segments.number_of(check.base_offset);
        let segment = &mut self.segments[number];
        if segment.cache_key.id() != check.segment_id {
            return Ok(());
        }
        if let (Ok(()), Subject::Records { file, span, .. }) = (&outcome, &check.subject)
            && !file.is_uncached()
        {
            segment.trust.add(span.start.position..span.end.position);
        }
        outcome
    }

    /// A job that says whether the checkpoint and `partition.metadata` are intact. If not, call
    /// [`rewrite_side_files`](Self::rewrite_side_files).
    pub fn begin_side_file_check(&self) -> impl FnOnce() -> bool + Send + use<> {
        let (dir, topic_id, is_new) =
            (self.dir.clone(), self.topic_id, self.end_offset() == Offset(0));
        move || {
            Checkpoint::read(&dir).is_ok_and(|found| found.is_some() || is_new)
                && identity::read(&dir).is_ok_and(|found| found == Some(topic_id))
        }
    }

    /// Has the next checkpoint write them again.
    pub fn rewrite_side_files(&mut self) {
        self.durability.outdate_side_files();
    }

    #[inline]
    fn span<'a>(
        &'a self,
        workspace: &'a mut Workspace,
        offset: Offset,
        range: &FileRange,
    ) -> Result<(&'a DiskFile, Span)> {
        let (segment, bytes) = (self.segments.holding(offset), range.bytes());
        let view = segment.view(&mut workspace.shared.files, &self.dir, offset)?;
        let first = view.offsets_of_batch(offset);
        let span = Span {
            start: Cursor { position: bytes.start, offset: first.start },
            second_offset: first.end,
            end: Cursor { position: bytes.end, offset: view.offset_at(offset, bytes.end) },
        };
        Ok((view.log, span))
    }
}

impl Check {
    fn of(segment: &Segment, subject: Subject) -> Self {
        Self { base_offset: segment.base_offset, segment_id: segment.cache_key.id(), subject }
    }

    /// The offset after the records that it covers, if it is of records.
    pub fn end_offset(&self) -> Option<Offset> {
        match &self.subject {
            Subject::Records { span, .. } => Some(span.end.offset),
            Subject::Indexes(_) => None,
        }
    }

    /// The position after the records that it covers, if it is of records.
    pub fn end_position(&self) -> Option<u64> {
        match &self.subject {
            Subject::Records { span, .. } => Some(span.end.position),
            Subject::Indexes(_) => None,
        }
    }

    pub fn size_bytes(&self) -> u64 {
        match &self.subject {
            Subject::Records { span, .. } => span.end.position - span.start.position,
            Subject::Indexes(files) => files.iter().map(|(_, length, _)| length).sum(),
        }
    }

    /// Like [`run`](Self::run), for a check of records whose bytes are wanted.
    pub fn read(&self) -> Result<Vec<u8>> {
        let Subject::Records { file, span, epochs } = &self.subject else {
            return self.run().map(|()| Vec::new());
        };
        let mut bytes = vec![0; self.size_bytes() as usize];
        file.read_at(&mut bytes, span.start.position)?;
        span.verify(file, &bytes, epochs).map(|()| bytes)
    }

    /// Blocks on the disk, unless the bytes are in the page cache.
    pub fn run(&self) -> Result<()> {
        match &self.subject {
            Subject::Records { file, span, epochs } => {
                let scanner = Scanner::new(file.clone(), self.base_offset, span.end.position);
                let (mut scanner, mut at) =
                    (scanner.starting_at(span.start).reusing(BUFFER.take()), span.start);
                while let Some(batch) = scanner.next()? {
                    let next = span.step(at, batch.header(), epochs);
                    at = next.map_err(|reason| damage(file, at, reason))?;
                }
                let buffer = scanner.into_buffer();
                if buffer.capacity() <= KEPT_BUFFER_MAX_BYTES {
                    BUFFER.set(buffer);
                }
                Ok(())
            }
            Subject::Indexes(files) => files.iter().try_for_each(|(file, length, checksum)| {
                file.verify(*length, *checksum, self.base_offset)
            }),
        }
    }
}
