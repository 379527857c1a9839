//! The end of an active segment, in memory. It gathers small appends into large aligned writes, and serves the readers
//! that follow the log, who then need no system call and no check.

use std::io::IoSlice;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::disk::{DiskFile, PAGE_BYTES};
use crate::error::Result;

/// What the tails of one workspace may take together. Beyond it, logs write to their segments at once.
const BUDGET_BYTES: usize = 32 << 20;

const CAPACITY_MIN_BYTES: usize = 512;

/// What those tails have taken.
#[derive(Default)]
pub(crate) struct TailMemory {
    bytes: AtomicUsize,
    count: AtomicUsize,
}

impl TailMemory {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// A power of two at whose multiples tails are written, so that all of them fit.
    #[inline]
    pub(crate) fn chunk_bytes(&self, max_bytes: u64) -> u64 {
        let share_bytes = BUDGET_BYTES / 2 / self.count.load(Relaxed).next_power_of_two();
        (share_bytes.max(PAGE_BYTES) as u64).min(max_bytes)
    }
}

/// It starts where an append did, and ends where the segment does.
pub(crate) struct Tail {
    bytes: Vec<u8>,
    start: u64,
    /// The file has all before this position.
    written: u64,
    /// Where it ended at the last write, which may have stopped inside a batch.
    begun: u64,
    /// Where it ended when it last [aged](Self::age).
    aged: u64,
    /// Whether the last write has failed.
    is_stuck: bool,
    memory: Arc<TailMemory>,
}

impl Tail {
    pub(crate) fn new(position: u64, memory: Arc<TailMemory>) -> Self {
        memory.count.fetch_add(1, Relaxed);
        let [start, written, begun, aged] = [position; 4];
        Self { bytes: Vec::new(), start, written, begun, aged, is_stuck: false, memory }
    }

    #[inline]
    pub(crate) fn positions(&self) -> Range<u64> {
        self.start..self.start + self.bytes.len() as u64
    }

    #[inline]
    pub(crate) fn written(&self) -> u64 {
        self.written
    }

    /// The start of the first batch of which the file has nothing.
    pub(crate) fn begun(&self) -> u64 {
        self.begun
    }

    #[inline]
    pub(crate) fn is_written(&self) -> bool {
        self.written == self.positions().end
    }

    /// The segment's bytes at `positions`, which must not end after it, unless they start before it.
    #[inline]
    pub(crate) fn get(&self, positions: Range<u64>) -> Option<&[u8]> {
        let from = positions.start.checked_sub(self.start)? as usize;
        self.bytes.get(from..(positions.end - self.start) as usize)
    }

    /// Adds `size_bytes` in `slices`, unless there is no memory for them or the file refuses writes.
    #[inline]
    pub(crate) fn push(
        &mut self,
        slices: &[IoSlice<'_>],
        size_bytes: u64,
        chunk_bytes: u64,
    ) -> bool {
        let needed_bytes = self.bytes.len() + size_bytes as usize;
        if self.is_stuck
            || needed_bytes > self.bytes.capacity() && !self.grow(needed_bytes, chunk_bytes)
        {
            return false;
        }
        slices.iter().for_each(|slice| self.bytes.extend_from_slice(slice));
        true
    }

    #[cold]
    fn grow(&mut self, needed_bytes: usize, chunk_bytes: u64) -> bool {
        // It passes a chunk only by the appends at either end.
        let capacity = match needed_bytes as u64 > chunk_bytes {
            true => needed_bytes + needed_bytes / 16,
            false => needed_bytes.next_power_of_two().max(CAPACITY_MIN_BYTES),
        };
        let fits = self.memory.bytes() + capacity - self.bytes.capacity() <= BUDGET_BYTES;
        if fits {
            self.resize(|bytes| bytes.reserve_exact(capacity - bytes.len()));
        }
        fits
    }

    fn resize(&mut self, change: impl FnOnce(&mut Vec<u8>)) {
        self.memory.bytes.fetch_sub(self.bytes.capacity(), Relaxed);
        change(&mut self.bytes);
        self.memory.bytes.fetch_add(self.bytes.capacity(), Relaxed);
    }

    /// Writes what the file lacks before `end`. What a failed write has left there is right, so nothing is cut off.
    pub(crate) fn write(&mut self, file: Result<DiskFile>, end: u64) -> Result<()> {
        let bytes = self.get(self.written..end).expect("what is unwritten is kept");
        let outcome = file.and_then(|file| file.write_at(bytes, self.written));
        self.is_stuck = outcome.is_err();
        outcome.map(|()| (self.written, self.begun) = (end, self.positions().end))
    }

    /// Forgets what lies before `position`, where an append began, if that is written.
    pub(crate) fn forget_before(&mut self, position: u64, kept_bytes: usize) {
        if (self.start..=self.written).contains(&position) {
            self.bytes.drain(..(position - self.start) as usize);
            self.start = position;
            if self.bytes.capacity() > 2 * kept_bytes {
                self.resize(|bytes| bytes.shrink_to(kept_bytes));
            }
        }
    }

    /// Forgets what was here at the last call, and says whether anything is left.
    pub(crate) fn age(&mut self) -> bool {
        let end = self.positions().end;
        let aged = std::mem::replace(&mut self.aged, end);
        self.forget_before(aged, 2 * (end - aged) as usize);
        !self.bytes.is_empty()
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        self.memory.bytes.fetch_sub(self.bytes.capacity(), Relaxed);
        self.memory.count.fetch_sub(1, Relaxed);
    }
}
