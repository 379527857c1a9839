//! The 61 bytes that begin every batch, read and patched in place. The header is `Copy`, so a
//! batch in a shared buffer can be written out as a patched header and the untouched payload.

use std::mem::offset_of;

use zerocopy::big_endian::{I16, I32, I64, U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::BatchError;
use crate::{Compression, LeaderEpoch, Offset, ProducerEpoch};

pub const HEADER_BYTES: usize = size_of::<BatchHeader>();
/// The base offset and the length, which the length does not count.
pub const LOG_OVERHEAD_BYTES: usize = offset_of!(BatchHeader, partition_leader_epoch);
/// The only record format that is read or written.
pub const MAGIC: i8 = 2;
/// The timestamp of a record that has none.
pub const NO_TIMESTAMP: i64 = -1;

/// The checksum covers the batch from here on.
pub(super) const CHECKSUMMED_FROM: usize = offset_of!(BatchHeader, attributes);

const COMPRESSION_BITS: u16 = 0b111;
const LOG_APPEND_TIME: u16 = 1 << 3;
const TRANSACTIONAL: u16 = 1 << 4;
const CONTROL: u16 = 1 << 5;
const HAS_DELETE_HORIZON: u16 = 1 << 6;

/// The CRC-32C of `parts`, one after the other.
#[inline]
pub fn checksum(parts: &[&[u8]]) -> u32 {
    parts.iter().fold(0, |crc, part| crc32c::crc32c_append(crc, part))
}

/// Whose clock a batch's timestamps come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimestampType {
    /// The producer's, for each record.
    #[default]
    CreateTime,
    /// The broker's: the batch's max timestamp stands for all its records.
    LogAppendTime,
}

/// What lets a broker recognise a batch that an idempotent producer sends twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerStamp {
    pub id: i64,
    pub epoch: ProducerEpoch,
    pub base_sequence: i32,
}

impl ProducerStamp {
    /// The stamp of a producer that is not idempotent.
    pub const NONE: Self = Self { id: -1, epoch: ProducerEpoch::NONE, base_sequence: -1 };
}

/// The header of a batch. Offsets wrap rather than panic, since the bytes may be anything.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned,
)]
#[repr(C)]
pub struct BatchHeader {
    base_offset: I64,
    length: I32,
    partition_leader_epoch: I32,
    magic: i8,
    crc: U32,
    attributes: U16,
    last_offset_delta: I32,
    base_timestamp: I64,
    max_timestamp: I64,
    producer_id: I64,
    producer_epoch: I16,
    base_sequence: I32,
    record_count: I32,
}

macro_rules! getters {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $field(&self) -> $type {
            self.$field.get()
        }
    )*};
}

impl BatchHeader {
    /// The header that `bytes` begin with, checked for its format and a possible length. The rest
    /// of the batch need not be there.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<&Self, BatchError> {
        // Messages of the older formats have their magic byte in the same place, and may be
        // shorter than this header.
        match bytes.get(offset_of!(Self, magic)).map(|&magic| magic as i8) {
            Some(MAGIC) | None => {}
            Some(old @ 0..MAGIC) => return Err(BatchError::OldFormat(old)),
            Some(unknown) => return Err(BatchError::UnknownFormat(unknown)),
        }
        let (header, _) = Self::ref_from_prefix(bytes).map_err(|_| BatchError::Truncated)?;
        match header.length.get() {
            length if length >= (HEADER_BYTES - LOG_OVERHEAD_BYTES) as i32 => Ok(header),
            length => Err(BatchError::ImpossibleLength(length)),
        }
    }

    /// Splits `batch` into its header and what follows, unchecked; `None` if it is too short.
    #[inline]
    pub fn split_mut(batch: &mut [u8]) -> Option<(&mut Self, &mut [u8])> {
        Self::mut_from_prefix(batch).ok()
    }

    /// The header of a batch at offset 0 that is yet to be [sealed](Self::seal).
    pub(super) fn unsealed(record_count: i32, base_timestamp: i64, max_timestamp: i64) -> Self {
        Self {
            partition_leader_epoch: (-1).into(),
            magic: MAGIC,
            last_offset_delta: (record_count - 1).into(),
            base_timestamp: base_timestamp.into(),
            max_timestamp: max_timestamp.into(),
            record_count: record_count.into(),
            ..zerocopy::FromZeros::new_zeroed()
        }
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        IntoBytes::as_bytes(self)
    }

    #[inline]
    pub fn base_offset(&self) -> Offset {
        Offset(self.base_offset.get())
    }

    #[inline]
    pub fn partition_leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(self.partition_leader_epoch.get())
    }

    #[inline]
    pub fn producer_epoch(&self) -> ProducerEpoch {
        ProducerEpoch(self.producer_epoch.get())
    }

    getters! {
        crc: u32,
        /// Compaction keeps this, even when it removes the last record.
        last_offset_delta: i32,
        /// What the records' timestamps are relative to; not always the first record's.
        base_timestamp: i64,
        max_timestamp: i64,
        producer_id: i64,
        base_sequence: i32,
        record_count: i32,
    }

    /// The size of the whole batch, this header included.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        LOG_OVERHEAD_BYTES + self.length.get().max(0) as usize
    }

    #[inline]
    pub fn last_offset(&self) -> Offset {
        Offset(self.base_offset.get().wrapping_add(self.last_offset_delta().into()))
    }

    #[inline]
    pub fn next_offset(&self) -> Offset {
        Offset(self.last_offset().0.wrapping_add(1))
    }

    #[inline]
    pub fn has_producer_id(&self) -> bool {
        self.producer_id() >= 0
    }

    /// The sequence number of the last offset, or -1 if there is none. After `i32::MAX` comes 0.
    #[inline]
    pub fn last_sequence(&self) -> i32 {
        match self.base_sequence() {
            ..0 => -1,
            base => base.wrapping_add(self.last_offset_delta()) & i32::MAX,
        }
    }

    #[inline]
    pub fn compression(&self) -> Result<Compression, BatchError> {
        let id = (self.attributes.get() & COMPRESSION_BITS) as u8;
        Compression::ALL.get(usize::from(id)).copied().ok_or(BatchError::UnknownCompression(id))
    }

    #[inline]
    pub fn timestamp_type(&self) -> TimestampType {
        if self.has(LOG_APPEND_TIME) {
            TimestampType::LogAppendTime
        } else {
            TimestampType::CreateTime
        }
    }

    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.has(TRANSACTIONAL)
    }

    /// Whether the batch holds a transaction marker, which consumers skip.
    #[inline]
    pub fn is_control(&self) -> bool {
        self.has(CONTROL)
    }

    /// The time after which compaction may drop this batch's tombstones, once it has set one.
    #[inline]
    pub fn delete_horizon_ms(&self) -> Option<i64> {
        self.has(HAS_DELETE_HORIZON).then(|| self.base_timestamp())
    }

    #[inline]
    fn has(&self, attribute: u16) -> bool {
        self.attributes.get() & attribute != 0
    }

    /// The checksum does not cover this field.
    #[inline]
    pub fn set_base_offset(&mut self, offset: Offset) {
        self.base_offset.set(offset.0);
    }

    /// The checksum does not cover this field.
    #[inline]
    pub fn set_partition_leader_epoch(&mut self, epoch: LeaderEpoch) {
        self.partition_leader_epoch.set(epoch.0);
    }

    /// Stamps the batch with the broker's time, or corrects a producer's max timestamp, and renews
    /// the checksum. `payload` is the rest of the batch.
    pub fn restamp(&mut self, timestamp_type: TimestampType, max_timestamp: i64, payload: &[u8]) {
        let attribute = match timestamp_type {
            TimestampType::CreateTime => 0,
            TimestampType::LogAppendTime => LOG_APPEND_TIME,
        };
        self.attributes.set(self.attributes.get() & !LOG_APPEND_TIME | attribute);
        self.max_timestamp.set(max_timestamp);
        self.seal(payload);
    }

    /// Gives a finished batch another producer stamp, and renews the checksum.
    pub fn restamp_producer(&mut self, producer: ProducerStamp, payload: &[u8]) {
        self.set_producer(producer);
        self.seal(payload);
    }

    pub(super) fn set_producer(&mut self, producer: ProducerStamp) {
        self.producer_id.set(producer.id);
        self.producer_epoch.set(producer.epoch.0);
        self.base_sequence.set(producer.base_sequence);
    }

    pub(super) fn set_transactional(&mut self) {
        self.attributes.set(self.attributes.get() | TRANSACTIONAL);
    }

    pub(super) fn set_control(&mut self) {
        self.attributes.set(self.attributes.get() | CONTROL | TRANSACTIONAL);
    }

    pub(super) fn set_compression(&mut self, compression: Compression) {
        self.attributes.set(self.attributes.get() & !COMPRESSION_BITS | compression as u16);
    }

    /// The horizon takes the base timestamp's place, so the records' deltas must be redone.
    pub(super) fn set_delete_horizon(&mut self, horizon_ms: i64) {
        self.attributes.set(self.attributes.get() | HAS_DELETE_HORIZON);
        self.base_timestamp.set(horizon_ms);
    }

    pub(super) fn set_contents(&mut self, record_count: i32, max_timestamp: i64) {
        self.record_count.set(record_count);
        self.max_timestamp.set(max_timestamp);
    }

    /// Makes the length and the checksum fit `payload`.
    pub(super) fn seal(&mut self, payload: &[u8]) {
        let length = HEADER_BYTES - LOG_OVERHEAD_BYTES + payload.len();
        self.length.set(i32::try_from(length).unwrap_or(i32::MAX));
        self.crc.set(checksum(&[&self.as_bytes()[CHECKSUMMED_FROM..], payload]));
    }
}
