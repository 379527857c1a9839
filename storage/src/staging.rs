//! Batches on their way into one write. Headers, which the log patches, and small batches are
//! copied into a buffer; a large batch's records are written from where they were received.

use std::io::IoSlice;

use ringlog_protocol::batch::{BatchHeader, HEADER_BYTES};

use crate::batch_info::BatchInfo;
use crate::producers::Producer;
use crate::validated::ValidatedBatch;

/// Up to this size, a copy is cheaper than two more slices for the kernel to walk.
const MAX_COPIED_BYTES: usize = 2048;

/// Slices live on the stack. Each uncopied batch takes two, and the end of the buffer one.
const MAX_UNCOPIED_BATCHES: usize = 32;

/// A write this large has long since paid for its system call; a larger buffer would only push
/// other things out of the processor's cache.
const MAX_BUFFER_BYTES: usize = 512 << 10;

#[derive(Default)]
pub(crate) struct Staging {
    pub(crate) batches: Vec<BatchInfo>,
    /// The producers of those batches, as they were before.
    pub(crate) undo: Vec<Producer>,
    size_bytes: u64,
    buffer: Vec<u8>,
    uncopied: Vec<Uncopied>,
}

/// The records of payload number `payload` go after the first `buffer_end` bytes of the buffer.
struct Uncopied {
    buffer_end: usize,
    payload: usize,
}

impl Staging {
    pub(crate) fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    pub(crate) fn is_full(&self) -> bool {
        self.uncopied.len() == MAX_UNCOPIED_BATCHES || self.buffer.len() >= MAX_BUFFER_BYTES
    }

    /// `payload` is the number of the payload that `records` lie in.
    #[inline]
    pub(crate) fn push(
        &mut self,
        batch_info: BatchInfo,
        header: &BatchHeader,
        records: &[u8],
        payload: usize,
    ) {
        self.buffer.extend_from_slice(header.as_bytes());
        if records.len() > MAX_COPIED_BYTES {
            self.uncopied.push(Uncopied { buffer_end: self.buffer.len(), payload });
        } else {
            self.buffer.extend_from_slice(records);
        }
        self.size_bytes += u64::from(batch_info.size_bytes);
        self.batches.push(batch_info);
    }

    /// Shows `write` all that is staged.
    #[inline]
    pub(crate) fn with_slices<T>(
        &self,
        payloads: &[ValidatedBatch],
        write: impl FnOnce(&[IoSlice<'_>]) -> T,
    ) -> T {
        if self.uncopied.is_empty() {
            return write(&[IoSlice::new(&self.buffer)]);
        }
        let mut slices = [IoSlice::new(&[]); 2 * MAX_UNCOPIED_BATCHES + 1];
        let mut buffer_start = 0;
        for (pair, uncopied) in slices.chunks_exact_mut(2).zip(&self.uncopied) {
            pair[0] = IoSlice::new(&self.buffer[buffer_start..uncopied.buffer_end]);
            pair[1] = IoSlice::new(&payloads[uncopied.payload].bytes()[HEADER_BYTES..]);
            buffer_start = uncopied.buffer_end;
        }
        let last = 2 * self.uncopied.len();
        slices[last] = IoSlice::new(&self.buffer[buffer_start..]);
        write(&slices[..=last])
    }

    pub(crate) fn clear(&mut self) {
        self.batches.clear();
        self.undo.clear();
        self.buffer.clear();
        self.uncopied.clear();
        self.size_bytes = 0;
    }

    pub(crate) fn shrink(&mut self) {
        self.buffer.shrink_to(2 * MAX_BUFFER_BYTES);
    }
}
