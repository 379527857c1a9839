//! The check of what a producer sends for one partition. It is at least as strict as Kafka's, and
//! whatever passes can be read by every consumer and yields consecutive offsets.

use std::ops::RangeInclusive;

use super::record::RawRecord;
use super::scratch::decompress;
use super::{Batch, BatchError, BatchHeader, NO_TIMESTAMP, Scratch, TimestampType};
use crate::compression::{Compression, Strictness, narrow_windows};
use crate::{Offset, ProducerEpoch};

/// What the topic and the request allow. The default allows everything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    /// The topic's `max.message.bytes`.
    pub max_batch_bytes: usize,
    /// Whether the topic is compacted.
    pub require_keys: bool,
    /// The allowed timestamps; all of them for a topic with LogAppendTime. A record without a
    /// timestamp always passes.
    pub timestamps: RangeInclusive<i64>,
}

impl Default for Rules {
    #[inline]
    fn default() -> Self {
        Self { max_batch_bytes: usize::MAX, require_keys: false, timestamps: i64::MIN..=i64::MAX }
    }
}

/// What validation learned from the records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub record_count: i32,
    pub compression: Compression,
    /// The highest timestamp of any record, and at least [`NO_TIMESTAMP`].
    pub max_timestamp: i64,
    /// The offset delta of the first record that has it.
    pub max_timestamp_offset_delta: i32,
    /// Some clients leave the header's max timestamp unset. Kafka corrects it rather than refuse
    /// the batch, since lookups by time rely on it: see [`BatchHeader::restamp`].
    pub max_timestamp_needs_correction: bool,
    /// The size of the records, if they are in zstd and larger than the window that it declares. Every client can
    /// read the batch once it has been through [`widen_window`](super::widen_window).
    pub needed_window_bytes: Option<usize>,
}

/// Checks that `bytes` are exactly one batch that a client may append under `rules`.
pub fn validate(bytes: &[u8], rules: &Rules, scratch: &mut Scratch) -> Result<Summary, BatchError> {
    let batch = Batch::parse(bytes)?;
    if batch.as_bytes().len() != bytes.len() {
        return Err(BatchError::NotOneBatch);
    }
    if bytes.len() > rules.max_batch_bytes {
        let max_bytes = rules.max_batch_bytes;
        return Err(BatchError::TooLarge { size_bytes: bytes.len(), max_bytes });
    }
    // Before any field that it covers is believed: damage must be reported as damage.
    batch.verify_checksum()?;
    let header = batch.header();
    let compression = header.compression()?;
    check_header(header)?;
    let payload = batch.payload();
    let checked = decompress(&mut scratch.decompressor, header, payload, Strictness::Portable)
        .and_then(|records| Ok((records.len(), check_records(header, records, rules)?)));
    scratch.decompressor.trim();
    let (records_bytes, (max_timestamp, max_timestamp_offset_delta)) = checked?;
    let has_narrow_window =
        compression == Compression::Zstd && narrow_windows(payload, records_bytes).next().is_some();
    Ok(Summary {
        record_count: header.record_count(),
        compression,
        max_timestamp,
        max_timestamp_offset_delta,
        max_timestamp_needs_correction: header.max_timestamp() != max_timestamp,
        needed_window_bytes: has_narrow_window.then_some(records_bytes),
    })
}

#[inline]
fn check_header(header: &BatchHeader) -> Result<(), BatchError> {
    let (count, last_offset_delta) = (header.record_count(), header.last_offset_delta());
    if header.base_offset() != Offset(0) {
        Err(BatchError::BaseOffsetNotZero(header.base_offset()))
    } else if count < 1 || last_offset_delta != count - 1 {
        Err(BatchError::InconsistentCount { count, last_offset_delta })
    } else if header.is_control() || header.delete_horizon_ms().is_some() {
        Err(BatchError::BrokerOnlyAttribute)
    } else if header.timestamp_type() == TimestampType::LogAppendTime {
        Err(BatchError::ClaimsLogAppendTime)
    } else if header.has_producer_id()
        && (header.producer_epoch() < ProducerEpoch(0) || header.base_sequence() < 0)
    {
        Err(BatchError::InvalidProducerStamp)
    } else if header.is_transactional() && !header.has_producer_id() {
        Err(BatchError::TransactionWithoutProducer)
    } else {
        Ok(())
    }
}

/// Returns the highest timestamp and the index of the first record that has it.
#[inline]
fn check_records(
    header: &BatchHeader,
    mut records: &[u8],
    rules: &Rules,
) -> Result<(i64, i32), BatchError> {
    let (count, base_timestamp) = (header.record_count(), header.base_timestamp());
    let (earliest_allowed, latest_allowed) = (*rules.timestamps.start(), *rules.timestamps.end());
    let (mut latest, mut oddity) = ((NO_TIMESTAMP, 0), None);
    for index in 0..count {
        if records.is_empty() {
            return Err(BatchError::WrongCount(count));
        }
        let record = RawRecord::read_noting::<true>(&mut records, &mut oddity)
            .ok_or(BatchError::MalformedRecord { index })?;
        if record.offset_delta != index {
            return Err(BatchError::WrongOffsetDelta { index, delta: record.offset_delta });
        }
        if rules.require_keys && record.key.is_none() {
            return Err(BatchError::MissingKey { index });
        }
        let timestamp = base_timestamp.wrapping_add(record.timestamp_delta);
        if (timestamp < earliest_allowed || timestamp > latest_allowed) && timestamp != NO_TIMESTAMP
        {
            return Err(BatchError::TimestampOutOfRange { index, timestamp });
        }
        if timestamp > latest.0 {
            latest = (timestamp, index);
        }
    }
    if let Some(oddity) = oddity {
        return Err(BatchError::Unportable(oddity));
    }
    if records.is_empty() { Ok(latest) } else { Err(BatchError::WrongCount(count)) }
}
