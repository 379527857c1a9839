//! Records on their way to the log, gathered into as few batches as possible. A batch is stored
//! whole or not at all, so one is cut only where the log could end without tearing a change.

use std::mem;

use bytes::Bytes;
use ringlog_protocol::Compression;
use ringlog_protocol::batch::{BatchBuilder, ProducerStamp, Scratch};

use super::Change;

/// A batch is cut at the first chance after it has reached this size, or a quarter of a segment.
const BATCH_TARGET_BYTES: usize = 256 << 10;

pub struct Journal {
    target_bytes: usize,
    closed: Vec<Bytes>,
    open: BatchBuilder,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Journal {
    pub fn new(segment_bytes: usize) -> Self {
        let (closed, open, key, value) = Default::default();
        Self { target_bytes: BATCH_TARGET_BYTES.min(segment_bytes / 4), closed, open, key, value }
    }

    pub fn append(&mut self, group_id: &str, change: &Change, timestamp_ms: i64) {
        change.encode(group_id, &mut self.key, &mut self.value);
        let value = (!change.is_deletion()).then_some(&*self.value);
        self.open.push(timestamp_ms, Some(&self.key), value, []);
        self.key.clear();
        self.value.clear();
        self.value.shrink_to(BATCH_TARGET_BYTES);
    }

    /// Says that what has been appended makes sense without what follows.
    pub fn allow_cut(&mut self) {
        if self.open.size_bytes() >= self.target_bytes {
            self.cut();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.closed.is_empty()
    }

    pub fn take(&mut self) -> Vec<Bytes> {
        if !self.open.is_empty() {
            self.cut();
        }
        mem::take(&mut self.closed)
    }

    fn cut(&mut self) {
        // The next batch is likely to be much like this one.
        let next = BatchBuilder::with_capacity(self.open.size_bytes().min(BATCH_TARGET_BYTES));
        let batch = mem::replace(&mut self.open, next);
        self.closed
            .push(batch.finish(Compression::None, ProducerStamp::NONE, &mut Scratch::new()).into());
    }
}
