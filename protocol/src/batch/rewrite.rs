//! The cases in which a broker re-encodes a batch: a topic that insists on a codec, a narrow zstd
//! window, and compaction. All keep the batch's offsets, leader epoch and producer stamp.

use super::record::NewRecord;
use super::scratch::{decompress, write_batch};
use super::{Batch, BatchError, HEADER_BYTES, NO_TIMESTAMP, Record, RecordIter, Scratch};
use crate::Offset;
use crate::compression::Strictness::Lenient;
use crate::compression::{Compression, widen_windows};

/// Appends `batch` to `output` with its records in another codec.
pub fn recompress(
    batch: Batch<'_>,
    compression: Compression,
    scratch: &mut Scratch,
    output: &mut Vec<u8>,
) -> Result<(), BatchError> {
    let records = decompress(&mut scratch.decompressor, batch.header(), batch.payload(), Lenient)?;
    write_batch(&mut scratch.compressor, *batch.header(), compression, records, output);
    scratch.decompressor.trim();
    Ok(())
}

/// Appends `batch`, which is in zstd, to `output` with a window of at least `window_bytes`. Nothing is decompressed.
pub fn widen_window(batch: Batch<'_>, window_bytes: usize, output: &mut Vec<u8>) {
    let (start, mut header) = (output.len(), *batch.header());
    output.extend_from_slice(header.as_bytes());
    widen_windows(batch.payload(), window_bytes, output);
    let (header_bytes, payload) = output[start..].split_at_mut(HEADER_BYTES);
    header.seal(payload);
    header_bytes.copy_from_slice(header.as_bytes());
}

/// What [`retain`] kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retained {
    pub record_count: i32,
    /// The highest timestamp kept; the batch's old one if no record is.
    pub max_timestamp: i64,
    /// The first offset kept that has it; the batch's last if no record is.
    pub max_timestamp_offset: i64,
    pub has_tombstones: bool,
}

/// Appends `batch` to `output` with only the records that `keep` accepts; it sees each once, in
/// order. If it accepts none, a bare header is appended, which the caller may cut off again.
///
/// A marker, or a batch that keeps a tombstone, gets `delete_horizon_ms` unless it has a horizon.
/// A batch that does not change is copied as it is. After an error, `output` is untouched.
pub fn retain(
    batch: Batch<'_>,
    delete_horizon_ms: Option<i64>,
    scratch: &mut Scratch,
    output: &mut Vec<u8>,
    mut keep: impl FnMut(&Record<'_>) -> bool,
) -> Result<Retained, BatchError> {
    let mut header = *batch.header();
    let records = decompress(&mut scratch.decompressor, &header, batch.payload(), Lenient)?;
    let mut kept = Vec::new();
    let mut retained = Retained {
        record_count: 0,
        max_timestamp: header.max_timestamp(),
        max_timestamp_offset: header.last_offset().0,
        has_tombstones: false,
    };
    let mut iterator = RecordIter::new(&header, records);
    let mut before = iterator.remainder();
    while let Some(record) = iterator.next().transpose()? {
        let after = iterator.remainder();
        if keep(&record) {
            retained.add(&record);
            kept.extend_from_slice(&before[..before.len() - after.len()]);
        }
        before = after;
    }

    let can_expire = retained.has_tombstones || header.is_control();
    let needs_horizon = can_expire && header.delete_horizon_ms().is_none();
    let new_horizon_ms = delete_horizon_ms.filter(|_| needs_horizon);
    if retained.record_count == header.record_count() && new_horizon_ms.is_none() {
        output.extend_from_slice(batch.as_bytes());
        return Ok(retained);
    }
    header.set_contents(retained.record_count, retained.max_timestamp);
    if let Some(horizon_ms) = new_horizon_ms {
        kept = rebase(RecordIter::new(&header, &kept), header.base_offset(), horizon_ms)?;
        header.set_delete_horizon(horizon_ms);
    }
    write_batch(&mut scratch.compressor, header, header.compression()?, &kept, output);
    Ok(retained)
}

impl Retained {
    fn add(&mut self, record: &Record<'_>) {
        if self.record_count == 0 || record.timestamp > self.max_timestamp {
            self.max_timestamp = record.timestamp.max(NO_TIMESTAMP);
            self.max_timestamp_offset = record.offset.0;
        }
        self.record_count += 1;
        self.has_tombstones |= record.value.is_none();
    }
}

/// The same records, with their timestamps relative to `base_timestamp`.
fn rebase(
    records: RecordIter<'_>,
    base_offset: Offset,
    base_timestamp: i64,
) -> Result<Vec<u8>, BatchError> {
    let mut rebased = Vec::with_capacity(records.remainder().len());
    for record in records {
        let Record { offset, timestamp, key, value, headers } = record?;
        let timestamp_delta = timestamp.wrapping_sub(base_timestamp);
        let offset_delta = offset.0.wrapping_sub(base_offset.0) as i32;
        NewRecord { timestamp_delta, offset_delta, key, value, headers: headers.iter() }
            .write(&mut rebased);
    }
    Ok(rebased)
}
