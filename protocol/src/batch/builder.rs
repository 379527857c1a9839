//! Building a batch record by record, as a producer does.

use super::record::NewRecord;
use super::{BatchHeader, HEADER_BYTES, Header, NO_TIMESTAMP, ProducerStamp, Scratch, scratch};
use crate::{Compression, LeaderEpoch, Offset};

/// A batch at offset 0 that is still open. Records are kept plain until it is finished.
///
/// ```
/// use ringlog_protocol::Compression;
/// use ringlog_protocol::batch::{Batch, BatchBuilder, ProducerStamp, Scratch};
///
/// let mut scratch = Scratch::new();
/// let mut builder = BatchBuilder::new();
/// builder.push(1_700_000_000_000, Some(b"key"), Some(b"value"), []);
/// let bytes = builder.finish(Compression::Lz4, ProducerStamp::NONE, &mut scratch);
///
/// let record = Batch::parse(&bytes)?.records(&mut scratch)?.next().unwrap()?;
/// assert_eq!(record.value, Some(&b"value"[..]));
/// # Ok::<(), ringlog_protocol::batch::BatchError>(())
/// ```
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    /// Room for the header, then the records.
    bytes: Vec<u8>,
    record_count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
    transactional: bool,
}

impl BatchBuilder {
    pub fn new() -> Self {
        Self::with_buffer(Vec::new())
    }

    /// A builder that holds `size_bytes`, header included, without growing.
    pub fn with_capacity(size_bytes: usize) -> Self {
        Self::with_buffer(Vec::with_capacity(size_bytes))
    }

    /// A builder that reuses the allocation of `bytes`.
    fn with_buffer(mut bytes: Vec<u8>) -> Self {
        bytes.clear();
        bytes.resize(HEADER_BYTES, 0);
        Self {
            bytes,
            record_count: 0,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            transactional: false,
        }
    }

    /// Makes the batch part of its producer's open transaction.
    pub fn set_transactional(&mut self) {
        self.transactional = true;
    }

    #[inline]
    pub fn record_count(&self) -> usize {
        self.record_count as usize
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.record_count == 0
    }

    /// The size of the batch before compression, header included.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// By how much [`push`](Self::push) with the same arguments would grow the batch.
    #[inline]
    pub fn record_size_bytes<'h>(
        &self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = Header<'h>, IntoIter: Clone>,
    ) -> usize {
        self.next_record(timestamp, key, value, headers.into_iter()).size_bytes()
    }

    /// Adds a record. The caller keeps the batch within a size that a broker accepts.
    #[inline]
    pub fn push<'h>(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = Header<'h>, IntoIter: Clone>,
    ) {
        self.next_record(timestamp, key, value, headers.into_iter()).write(&mut self.bytes);
        if self.is_empty() {
            self.base_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.record_count += 1;
    }

    #[inline]
    fn next_record<'a, H>(
        &self,
        timestamp: i64,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
        headers: H,
    ) -> NewRecord<'a, H> {
        let timestamp_delta =
            if self.is_empty() { 0 } else { timestamp.wrapping_sub(self.base_timestamp) };
        NewRecord { timestamp_delta, offset_delta: self.record_count, key, value, headers }
    }

    /// The finished batch. Without compression it is the builder's own buffer, not a copy.
    pub fn finish(
        self,
        compression: Compression,
        producer: ProducerStamp,
        scratch: &mut Scratch,
    ) -> Vec<u8> {
        let header = self.header(producer);
        if compression == Compression::None {
            return self.seal(header);
        }
        let (records, mut batch) = (&self.bytes[HEADER_BYTES..], Vec::new());
        scratch::write_batch(&mut scratch.compressor, header, compression, records, &mut batch);
        batch
    }

    pub(super) fn finish_control(self, producer: ProducerStamp) -> Vec<u8> {
        let mut header = self.header(producer);
        header.set_control();
        self.seal(header)
    }

    fn header(&self, producer: ProducerStamp) -> BatchHeader {
        let mut header =
            BatchHeader::unsealed(self.record_count, self.base_timestamp, self.max_timestamp);
        header.set_producer(producer);
        if self.transactional {
            header.set_transactional();
        }
        header
    }

    fn seal(mut self, mut header: BatchHeader) -> Vec<u8> {
        let (header_bytes, records) = self.bytes.split_at_mut(HEADER_BYTES);
        header.seal(records);
        header_bytes.copy_from_slice(header.as_bytes());
        self.bytes
    }
}

/// A batch without records that takes `offset`, as one does that compaction has emptied.
pub fn placeholder(offset: Offset, leader_epoch: LeaderEpoch) -> Vec<u8> {
    let mut header = BatchHeader::unsealed(1, NO_TIMESTAMP, NO_TIMESTAMP);
    header.set_contents(0, NO_TIMESTAMP);
    header.set_producer(ProducerStamp::NONE);
    header.set_base_offset(offset);
    header.set_partition_leader_epoch(leader_epoch);
    BatchBuilder::new().seal(header)
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new()
    }
}
