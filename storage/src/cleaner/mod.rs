//! The blocking half of compaction. A pass first notes the newest offset of each key in the part of
//! the log that is not yet compacted, or of as many keys as its memory holds. It then rewrites the
//! closed segments from the oldest on, merging neighbours that now fit into one. A segment that would
//! not change is only read, unless it is small and can be merged. Each run of the job yields one new
//! segment, so a pass needs no more spare disk than that.
//!
//! The order is what makes a crash harmless: a tombstone is given its deadline only after the
//! values before it are durably gone, and is dropped only by a later pass. Likewise a
//! transaction's marker, once none of its batches is left. Aborted records go at once.

mod aborted;
mod key_map;
mod output;

use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use foldhash::HashSet;
use ringlog_protocol::Offset;
use ringlog_protocol::batch::{self, Batch, BatchError, Record, Scratch};

use self::aborted::Aborted;
use self::key_map::KeyMap;
use self::output::Output;
use crate::batch_info::BatchInfo;
use crate::checkpoint::Compacted;
use crate::config::LogConfig;
use crate::disk::{Dir, DiskFile, Name};
use crate::error::{Error, Result};
use crate::gaps;
use crate::segment::scan::{Scanner, damage};
use crate::segment::{MAX_RELATIVE_OFFSET, Segment};
use crate::transactions::Transactions;

/// A segment below this size, and below half of `segment.bytes`, is worth rewriting only to merge it.
const SMALL_MAX_BYTES: u64 = 16 << 20;

/// Told of the bytes that a job has just read. It may sleep to slow the job down, or cancel it.
pub type Pace<'a> = &'a mut dyn FnMut(usize) -> ControlFlow<()>;

/// See [`Log::begin_compaction`](crate::Log::begin_compaction). Its outcome must be handed back.
#[must_use]
pub struct CompactionJob {
    pub(crate) dir: Dir,
    /// Closed segments that are yet to be rewritten, oldest first.
    inputs: VecDeque<Input>,
    /// Whether the first input is the log's first segment, which stays even if it is emptied.
    at_log_start: bool,
    filter: RecordFilter,
    /// Set once the keys have been noted.
    mapped: bool,
    pub(crate) replaced: Option<Replaced>,
}

/// For [`Log::finish_compaction`](crate::Log::finish_compaction).
#[must_use]
pub struct CompactionOutcome {
    pub(crate) job: CompactionJob,
    pub(crate) step: Result<CleanedSegment>,
}

pub(crate) enum CleanedSegment {
    /// The segments that start in `base_offsets` give way to one, or to none if nothing is left.
    Replace {
        base_offsets: Range<Offset>,
        segment: Option<Box<Segment>>,
    },
    Finished(Compacted),
}

/// What the last replacement left to clear away.
pub(crate) struct Replaced {
    pub(crate) base_offsets: Vec<Offset>,
    pub(crate) merge_mark: Name,
    /// Closing the last descriptor of a replaced file frees its blocks, which is slow.
    pub(crate) _overwritten: Option<DiskFile>,
}

struct Input {
    offsets: Range<Offset>,
    size_bytes: u64,
    first_append_ms: i64,
    last_append_ms: i64,
    /// The transactions at its end, once it is known that the pass would not change it.
    unchanged: Option<Transactions>,
}

/// Decides what stays.
struct RecordFilter {
    config: Arc<LogConfig>,
    now_ms: i64,
    keys: KeyMap,
    /// The offsets whose keys are in `keys`. Records beyond are left as they are.
    mapped_offsets: Range<Offset>,
    /// Base offsets. These stay, if only as bare headers, so that producers can be rebuilt.
    last_producer_batches: HashSet<Offset>,
    aborted: Aborted,
    /// As the batches that stay make them out to be.
    transactions: Transactions,
    tombstones_due_ms: i64,
    scratch: Scratch,
}

impl CompactionJob {
    /// A pass over those of a log's `segments` that start before the end of `dirty`, the offsets
    /// that are not yet compacted.
    pub(crate) fn new(
        dir: Dir,
        segments: &[Segment],
        dirty: Range<Offset>,
        last_producer_batches: HashSet<Offset>,
        config: Arc<LogConfig>,
        max_memory_bytes: usize,
        now_ms: i64,
    ) -> Self {
        let count = segments.partition_point(|segment| segment.base_offset < dirty.end);
        let inputs = segments[..count].iter().map(|segment| Input {
            offsets: segment.base_offset..segment.next_offset,
            size_bytes: segment.size_bytes,
            first_append_ms: segment.first_append_ms,
            last_append_ms: segment.last_append_ms,
            unchanged: None,
        });
        let filter = RecordFilter {
            config,
            now_ms,
            keys: KeyMap::new(max_memory_bytes),
            aborted: Aborted::new(segments, dirty.end),
            transactions: Transactions::default(),
            mapped_offsets: dirty,
            last_producer_batches,
            tombstones_due_ms: i64::MAX,
            scratch: Scratch::new(),
        };
        let inputs = inputs.collect();
        Self { dir, inputs, at_log_start: true, filter, mapped: false, replaced: None }
    }

    /// The memory in which a pass over the `dirty` offsets notes all their keys.
    pub(crate) fn memory_bytes(dirty: Range<Offset>) -> usize {
        KeyMap::bytes_for(usize::try_from(dirty.end - dirty.start).unwrap_or(usize::MAX))
    }

    /// Blocks until there is a new segment for the log to take, or the pass is over.
    pub fn run(mut self, pace: Pace<'_>) -> CompactionOutcome {
        let step = self.step(pace);
        CompactionOutcome { job: self, step }
    }

    fn step(&mut self, pace: Pace<'_>) -> Result<CleanedSegment> {
        if let Some(replaced) = self.replaced.take() {
            // Segments that linger on disk but not in the log could outlive the tombstones that
            // cancel them, so after a failure nothing more may change until a restart.
            self.clear_away(replaced).inspect_err(|_| self.dir.poison())?;
        }
        if !std::mem::replace(&mut self.mapped, true) {
            self.prune_gap_marks()?;
            self.filter.aborted.load(&self.dir)?;
            self.map_keys(pace)?;
        }
        while let Some(first) = self.inputs.front() {
            let base_offset = first.offsets.start;
            if !self.begins_with_merge()
                && self.next_is_unchanged(pace)?
                && let Some(Input { unchanged: Some(transactions), .. }) = self.inputs.pop_front()
            {
                (self.filter.transactions, self.at_log_start) = (transactions, false);
                continue;
            }
            match self.rewrite_group(base_offset, pace) {
                Ok(Some(step)) => return Ok(step),
                other => other.and(output::discard(&self.dir, base_offset))?,
            }
        }
        let RecordFilter { ref mapped_offsets, tombstones_due_ms, .. } = self.filter;
        Ok(CleanedSegment::Finished(Compacted {
            first_dirty_offset: mapped_offsets.end,
            tombstones_due_ms,
        }))
    }

    fn clear_away(&self, replaced: Replaced) -> Result<()> {
        self.dir.sync()?;
        if replaced.base_offsets.is_empty() {
            return Ok(());
        }
        replaced.base_offsets.iter().try_for_each(|&base| self.dir.remove_segment(base))?;
        self.dir.sync()?;
        self.dir.remove(replaced.merge_mark)
    }

    /// Earlier passes have merged some gaps into segments, and retention has passed others.
    fn prune_gap_marks(&self) -> Result<()> {
        gaps::prune(&self.dir, |gap| {
            let begun = self.inputs.partition_point(|input| input.offsets.start <= gap.start);
            match begun.checked_sub(1) {
                Some(number) => gap.end <= self.inputs[number].offsets.end,
                None => self.inputs.front().is_some_and(|first| gap.end <= first.offsets.start),
            }
        })
    }

    fn map_keys(&mut self, pace: Pace<'_>) -> Result<()> {
        let first_dirty_offset = self.filter.mapped_offsets.start;
        for input in self.inputs.iter().filter(|input| input.offsets.end > first_dirty_offset) {
            let mut reader = Reader::open(&self.dir, input)?;
            while reader.next(pace, |batch| self.filter.map(batch))? == Some(true) {}
            if input.offsets.end > self.filter.mapped_offsets.end {
                break;
            }
        }
        self.inputs.retain(|input| input.offsets.start < self.filter.mapped_offsets.end);
        Ok(())
    }

    fn is_small(&self, input: &Input) -> bool {
        input.size_bytes < SMALL_MAX_BYTES.min(self.filter.config.segment_limit_bytes() / 2)
    }

    /// Whether the next input is to go into one segment with the one after it, or is empty, and is to go away.
    fn begins_with_merge(&self) -> bool {
        let first = &self.inputs[0];
        let joins = |second: &Input| {
            self.is_small(second) && self.fits(first.offsets.start, first.size_bytes, second)
        };
        first.size_bytes == 0 || self.is_small(first) && self.inputs.get(1).is_some_and(joins)
    }

    /// Whether a segment that starts at `base_offset` and has `size_bytes` can take all of `input`.
    fn fits(&self, base_offset: Offset, size_bytes: u64, input: &Input) -> bool {
        size_bytes + input.size_bytes <= self.filter.config.segment_limit_bytes()
            && input.offsets.end - 1 - base_offset <= MAX_RELATIVE_OFFSET
    }

    /// Without the last batch, a reader could not tell that it has reached the end.
    fn final_offset(&self) -> Option<Offset> {
        (self.inputs.len() == 1).then(|| self.inputs[0].offsets.end)
    }

    /// Reads the next input up to the first batch that the pass would change.
    fn next_is_unchanged(&mut self, pace: Pace<'_>) -> Result<bool> {
        let (final_offset, input) = (self.final_offset(), &mut self.inputs[0]);
        if input.unchanged.is_none() {
            input.unchanged = self.filter.try_keeping(&self.dir, input, final_offset, pace)?;
        }
        Ok(input.unchanged.is_some())
    }

    /// Rewrites as many inputs as fit into one segment. `None` if that changed nothing.
    fn rewrite_group(
        &mut self,
        base_offset: Offset,
        pace: Pace<'_>,
    ) -> Result<Option<CleanedSegment>> {
        let mut output = Output::create(&self.dir, base_offset, &self.filter.transactions)?;
        let (mut last_base_offset, mut end_offset, mut changed) = (base_offset, base_offset, false);
        while let Some(input) = self.inputs.front() {
            if input.offsets.start != base_offset
                && (!self.fits(base_offset, output.segment.size_bytes, input)
                    || !self.is_small(input) && self.next_is_unchanged(pace)?)
            {
                break;
            }
            let (input, final_offset) = (&self.inputs[0], self.final_offset());
            (last_base_offset, end_offset) = (input.offsets.start, input.offsets.end);
            changed |= self.filter.rewrite(&self.dir, input, final_offset, &mut output, pace)?;
            self.inputs.pop_front();
        }
        let is_needed = std::mem::take(&mut self.at_log_start) || !output.segment.is_empty();
        let base_offsets = base_offset..last_base_offset + 1;
        gaps::mark(&self.dir, output.segment.next_offset..end_offset)?;
        if !is_needed {
            output::discard(&self.dir, base_offset)?;
            self.dir.sync()?;
            return Ok(Some(CleanedSegment::Replace { base_offsets, segment: None }));
        }
        let is_merge = last_base_offset != base_offset;
        if !changed && !is_merge {
            return Ok(None);
        }
        let segment = Some(Box::new(output.finish(&self.dir)?));
        if is_merge {
            self.dir.create(Name::Merging(base_offsets.end))?;
        }
        self.dir.sync()?;
        Ok(Some(CleanedSegment::Replace { base_offsets, segment }))
    }
}

impl RecordFilter {
    /// Notes a batch's keys, and says whether there is room for more.
    fn map(&mut self, batch: Batch<'_>) -> Result<bool, BatchError> {
        let header = batch.header();
        if header.next_offset() <= self.mapped_offsets.start
            || header.is_control()
            || self.aborted.contains(header)
        {
            return Ok(true);
        }
        for record in batch.records(&mut self.scratch)? {
            let Record { offset, key, .. } = record?;
            if offset >= self.mapped_offsets.start
                && key.is_some_and(|key| !self.keys.insert(key, offset))
            {
                self.mapped_offsets.end = offset;
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The transactions at the end of `input`, if all of it stays as it is.
    fn try_keeping(
        &mut self,
        dir: &Dir,
        input: &Input,
        final_offset: Option<Offset>,
        pace: Pace<'_>,
    ) -> Result<Option<Transactions>> {
        let (mut reader, before) = (Reader::open(dir, input)?, self.transactions.clone());
        let mut kept = Vec::new();
        let is_unchanged = loop {
            let stays = reader.next(pace, |batch| {
                self.sift(batch, final_offset, &mut kept)?;
                self.transactions.observe(&BatchInfo::of_batch(batch));
                Ok(kept == batch.as_bytes())
            })?;
            if stays != Some(true) {
                break stays.is_none();
            }
        };
        let after = std::mem::replace(&mut self.transactions, before);
        Ok(is_unchanged.then_some(after))
    }

    /// Adds what stays of `input` to `output`, and says whether that is less than all of it.
    fn rewrite(
        &mut self,
        dir: &Dir,
        input: &Input,
        final_offset: Option<Offset>,
        output: &mut Output,
        pace: Pace<'_>,
    ) -> Result<bool> {
        let mut reader = Reader::open(dir, input)?;
        let (mut kept, mut changed) = (Vec::new(), false);
        let mut appended_ms = input.first_append_ms;
        while let Some(differs) = reader.next(pace, |batch| {
            self.sift(batch, final_offset, &mut kept).map(|()| kept != batch.as_bytes())
        })? {
            changed |= differs;
            if !kept.is_empty() {
                output.push(&kept, &mut self.transactions, appended_ms)?;
                output.segment.last_append_ms = input.last_append_ms;
                appended_ms = input.last_append_ms;
            }
        }
        Ok(changed)
    }

    /// Puts what stays of `batch`, if anything, in `kept`.
    fn sift(
        &mut self,
        batch: Batch<'_>,
        final_offset: Option<Offset>,
        kept: &mut Vec<u8>,
    ) -> Result<(), BatchError> {
        let (header, end_offset) = (batch.header(), self.mapped_offsets.end);
        let new_horizon_ms = (header.next_offset() <= end_offset)
            .then(|| self.now_ms.saturating_add(self.config.delete_retention_ms));
        let tombstones_expired = header.delete_horizon_ms().is_some_and(|ms| ms <= self.now_ms);
        let is_needed = final_offset == Some(header.next_offset())
            || self.last_producer_batches.contains(&header.base_offset());
        kept.clear();
        if header.is_control() {
            // A reader that has seen a batch of the transaction, even an empty one, needs its end.
            let is_spent = self.transactions.of(header.producer_id()).is_none();
            if !is_spent || is_needed && tombstones_expired {
                kept.extend_from_slice(batch.as_bytes());
            } else if !tombstones_expired {
                batch::retain(batch, new_horizon_ms, &mut self.scratch, kept, |_| true)?;
                self.note_horizon(header.delete_horizon_ms().or(new_horizon_ms));
            }
            return Ok(());
        }
        let is_aborted = self.aborted.contains(header);
        let stays = |record: &Record<'_>| {
            // As in Kafka, records without a key, from before the topic was compacted, go.
            let is_newest = |key| !self.keys.has_newer(key, record.offset);
            let is_current = || {
                record.key.is_some_and(is_newest) && (record.value.is_some() || !tombstones_expired)
            };
            !is_aborted && (record.offset >= end_offset || is_current())
        };
        let retained = batch::retain(batch, new_horizon_ms, &mut self.scratch, kept, stays)?;
        if retained.has_tombstones && new_horizon_ms.is_some() {
            self.note_horizon(header.delete_horizon_ms().or(new_horizon_ms));
        }
        if retained.record_count == 0 && !is_needed {
            kept.clear();
        }
        Ok(())
    }

    fn note_horizon(&mut self, due_ms: Option<i64>) {
        self.tombstones_due_ms = self.tombstones_due_ms.min(due_ms.unwrap_or(i64::MAX));
    }
}

/// Reads an input at the caller's pace.
struct Reader {
    file: DiskFile,
    scanner: Scanner,
}

impl Reader {
    fn open(dir: &Dir, input: &Input) -> Result<Self> {
        let file = dir.open(Name::Log(input.offsets.start))?;
        let scanner = Scanner::new(file.clone(), input.offsets.start, input.size_bytes);
        Ok(Self { file, scanner: scanner.ending_before(input.offsets.end) })
    }

    /// Shows the next batch, if there is one, to `visit`.
    fn next<T>(
        &mut self,
        pace: Pace<'_>,
        visit: impl FnOnce(Batch<'_>) -> Result<T, BatchError>,
    ) -> Result<Option<T>> {
        let cursor = self.scanner.cursor();
        let Some(batch) = self.scanner.next()? else { return Ok(None) };
        if pace(batch.as_bytes().len()).is_break() {
            return Err(Error::Cancelled);
        }
        visit(batch).map(Some).map_err(|error| damage(&self.file, cursor, error))
    }
}
