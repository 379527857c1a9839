//! Records on their way to the log, gathered into as few batches as possible. A batch is stored
//! whole or not at all, so one is cut only where the log could end without tearing a change.

use std::mem;

use bytes::Bytes;
use ringlog_protocol::batch::{BatchBuilder, Marker, ProducerStamp, Scratch};
use ringlog_protocol::{Compression, ProducerEpoch};

/// A batch is cut at the first chance after it has reached this size, or a quarter of a segment.
const BATCH_TARGET_BYTES: usize = 256 << 10;

pub struct RecordBuffer {
    target_bytes: usize,
    closed: Vec<Bytes>,
    open: BatchBuilder,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl RecordBuffer {
    pub fn new(segment_bytes: usize) -> Self {
        let (closed, open, key, value) = Default::default();
        Self { target_bytes: BATCH_TARGET_BYTES.min(segment_bytes / 4), closed, open, key, value }
    }

    /// Appends the record whose key and value `encode` writes. Without a value it is a deletion.
    pub fn append(&mut self, timestamp_ms: i64, encode: impl FnOnce(&mut Vec<u8>, &mut Vec<u8>)) {
        encode(&mut self.key, &mut self.value);
        let value = (!self.value.is_empty()).then_some(&*self.value);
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

    /// Has the next record begin a batch.
    pub fn cut(&mut self) {
        self.close(ProducerStamp::NONE);
    }

    /// Makes what was appended since the last [`cut`](Self::cut) part of a producer's transaction.
    pub fn cut_as_transaction(&mut self, id: i64, epoch: ProducerEpoch) {
        if !self.open.is_empty() {
            self.open.set_transactional();
            self.close(ProducerStamp { id, epoch, base_sequence: 0 });
        }
    }

    pub fn append_marker(&mut self, marker: Marker, timestamp_ms: i64) {
        self.cut();
        self.closed.push(marker.to_batch(timestamp_ms).into());
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.closed.is_empty()
    }

    pub fn take(&mut self) -> Vec<Bytes> {
        self.cut();
        mem::take(&mut self.closed)
    }

    fn close(&mut self, producer: ProducerStamp) {
        if self.open.is_empty() {
            return;
        }
        // The next batch is likely to be much like this one.
        let next = BatchBuilder::with_capacity(self.open.size_bytes().min(BATCH_TARGET_BYTES));
        let batch = mem::replace(&mut self.open, next);
        self.closed.push(batch.finish(Compression::None, producer, &mut Scratch::new()).into());
    }
}
