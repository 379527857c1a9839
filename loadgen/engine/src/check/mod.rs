//! Checks every record for loss, duplication, order and corruption. Each producer numbers what it
//! sends to each partition; a [`PartitionCheck`] follows those numbers for one subscription, and at
//! the end holds them against what the producers were told is stored. It does no I/O, and its
//! memory follows the number of streams and faults, never the number of records.

mod ranges;
mod transactions;

use ringlog_loadgen_model::result::Findings;

use crate::records::{Stamp, StampCheck};
use ranges::RangeSet;
pub use transactions::{IrregularTransactions, TransactionCheck, TransactionOutcome};

/// Holes remembered in one stream. Older ones are written off as lost; should such a record come
/// after all it counts as a duplicate, so the run fails either way.
const MAX_OPEN_GAPS: usize = 4_096;

/// What one producer sent to one partition.
#[derive(Clone, Debug, Default)]
pub struct SentStream {
    /// The sequence number of the next record.
    pub next_sequence: u64,
    /// Records from here on have had no answer yet.
    answered: u64,
    /// A failed record may be in the log or not.
    failed: RangeSet,
}

impl SentStream {
    /// Notes the outcome of the oldest record that had none.
    pub fn answer(&mut self, is_acknowledged: bool) {
        self.answer_alike(1, is_acknowledged);
    }

    /// The same for so many records.
    pub fn answer_alike(&mut self, records: u64, is_acknowledged: bool) {
        if !is_acknowledged && records > 0 {
            self.failed.insert(self.answered..self.answered + records);
        }
        self.answered += records;
    }

    pub fn fail_unanswered(&mut self) {
        self.answer_alike(self.next_sequence - self.answered, false);
    }

    pub fn acknowledged_in(&self, range: std::ops::Range<u64>) -> u64 {
        let range = range.start.min(self.answered)..range.end.min(self.answered);
        range.end - range.start - self.failed.overlap(range)
    }
}

#[derive(Clone, Debug, Default)]
struct SeenStream {
    next_sequence: u64,
    /// Skipped so far: lost, unless they come late or their send failed.
    gaps: RangeSet,
    written_off: u64,
    last_offset: i64,
}

/// The offsets that a partition holds, as its broker reports them.
#[derive(Clone, Copy, Debug)]
pub struct LogBounds {
    pub start_offset: i64,
    pub end_offset: i64,
}

/// How far one consumer has read a partition since it was last given it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    next_offset: i64,
}

/// One subscription's view of one partition, shared by the consumers that own it in turn.
#[derive(Debug)]
pub struct PartitionCheck {
    /// Where the partition ended before the run.
    first_offset: i64,
    /// One past the highest offset that any consumer has read.
    next_offset: i64,
    /// Offsets that were jumped over, and where the last jump landed.
    skipped_offsets: u64,
    last_skip_end: i64,
    /// Markers and aborted records make jumps the rule. `last_skip_end` is then the earliest place
    /// for the records that last went missing.
    has_markers: bool,
    streams: Vec<SeenStream>,
    findings: Findings,
}

impl PartitionCheck {
    pub fn new(producers: u32, first_offset: i64) -> Self {
        Self {
            first_offset,
            next_offset: first_offset,
            skipped_offsets: 0,
            last_skip_end: first_offset,
            has_markers: false,
            streams: vec![SeenStream::default(); producers as usize],
            findings: Findings::default(),
        }
    }

    pub fn with_markers(self, has_markers: bool) -> Self {
        Self { has_markers, ..self }
    }

    /// Notes that a consumer has got to `position`, past markers and aborted records.
    pub fn pass(&mut self, position: i64) {
        self.skipped_offsets += position.saturating_sub(self.next_offset).max(0) as u64;
        self.next_offset = self.next_offset.max(position);
    }

    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// Where the run's records begin, for as long as none has been read.
    pub fn unread_start(&self) -> Option<i64> {
        Some(self.first_offset).filter(|offset| *offset == self.next_offset)
    }

    /// Takes in a fetched record, and returns its stamp if this is its first delivery.
    pub fn observe(
        &mut self,
        cursor: &mut Cursor,
        offset: i64,
        stamp_check: StampCheck,
    ) -> Option<Stamp> {
        if offset < self.first_offset && stamp_check == StampCheck::Foreign {
            return None;
        }
        if offset < cursor.next_offset {
            self.findings.duplicated += 1;
            return None;
        }
        cursor.next_offset = offset.saturating_add(1);
        if offset < self.next_offset {
            self.findings.redelivered += 1;
            return None;
        }
        if offset > self.next_offset {
            self.skipped_offsets += offset.abs_diff(self.next_offset);
            if !self.has_markers {
                self.last_skip_end = offset;
            }
        }
        self.next_offset = cursor.next_offset;
        match stamp_check {
            StampCheck::Intact(stamp) => return self.observe_sequence(stamp, offset),
            StampCheck::DeliberatelyAborted => self.findings.aborted += 1,
            StampCheck::Corrupt => self.findings.corrupt += 1,
            StampCheck::Foreign => self.findings.foreign += 1,
        }
        None
    }

    /// Takes in the offsets of a fetched batch whose records are not looked at, and returns how many are new.
    pub fn observe_batch(&mut self, offsets: std::ops::Range<i64>) -> u64 {
        if offsets.start > self.next_offset {
            self.pass(offsets.start);
            self.last_skip_end = offsets.start;
        }
        let new = offsets.end.saturating_sub(self.next_offset).max(0);
        self.next_offset += new;
        self.findings.verified += new as u64;
        new as u64
    }

    /// Holds the offsets of such batches against those of the log.
    pub fn conclude_batches(&mut self, log: LogBounds) -> Findings {
        self.observe_batch(log.start_offset..log.start_offset);
        let mut findings = self.findings;
        findings.unread = log.end_offset.saturating_sub(self.next_offset).max(0) as u64;
        if log.start_offset >= self.last_skip_end {
            findings.expired = self.skipped_offsets;
        } else if !self.has_markers {
            findings.lost = self.skipped_offsets;
        }
        findings
    }

    fn observe_sequence(&mut self, stamp: Stamp, offset: i64) -> Option<Stamp> {
        let Some(stream) = self.streams.get_mut(stamp.producer as usize) else {
            self.findings.corrupt += 1;
            return None;
        };
        if stamp.sequence >= stream.next_sequence {
            if stamp.sequence > stream.next_sequence {
                stream.gaps.insert(stream.next_sequence..stamp.sequence);
                if self.has_markers {
                    let earliest = stream.last_offset.max(self.first_offset).saturating_add(1);
                    self.last_skip_end = self.last_skip_end.max(earliest);
                }
            }
            stream.last_offset = offset;
            stream.next_sequence = stamp.sequence.saturating_add(1);
        } else if stream.gaps.remove(stamp.sequence) {
            self.findings.reordered += 1;
        } else {
            self.findings.duplicated += 1;
            return None;
        }
        if stream.gaps.range_count() > MAX_OPEN_GAPS {
            stream.written_off += stream.gaps.pop_first().map_or(0, |gap| gap.end - gap.start);
        }
        self.findings.verified += 1;
        Some(stamp)
    }

    /// Holds what was read against what each producer sent. Without `bounds`, records after the
    /// last one read are given the benefit of the doubt.
    pub fn conclude<'a>(
        &mut self,
        sent: impl Iterator<Item = &'a SentStream>,
        bounds: Option<LogBounds>,
    ) -> Findings {
        let (mut skipped, mut not_reached) = (0, 0);
        for (seen, sent) in self.streams.iter_mut().zip(sent) {
            let first_open = seen.gaps.pop_first();
            let written_off_end = first_open.as_ref().map_or(0, |gap| gap.start);
            skipped += seen.written_off.saturating_sub(sent.failed.overlap(0..written_off_end));
            let gaps = first_open.into_iter().chain(std::iter::from_fn(|| seen.gaps.pop_first()));
            skipped += gaps.map(|gap| sent.acknowledged_in(gap)).sum::<u64>();
            not_reached += sent.acknowledged_in(seen.next_sequence..u64::MAX);
        }
        let mut findings = self.findings;
        findings.unread = not_reached;
        if let Some(LogBounds { start_offset, end_offset }) = bounds {
            let offsets_between = |from: i64, to: i64| to.saturating_sub(from).max(0) as u64;
            findings.expired = not_reached.min(offsets_between(self.next_offset, start_offset));
            let offsets_left = offsets_between(self.next_offset.max(start_offset), end_offset);
            findings.unread = offsets_left.min(not_reached - findings.expired);
            if start_offset >= self.last_skip_end {
                findings.expired += skipped.min(self.skipped_offsets);
            }
        }
        let missing = skipped + not_reached - findings.unread - findings.expired;
        // A corrupt record cannot be told by its number, so it has also left a hole.
        findings.lost = missing.saturating_sub(findings.corrupt);
        findings
    }
}

#[cfg(test)]
mod tests;
