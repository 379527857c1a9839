//! Rebuilding a coordinator's state from the batches of its log.

use ringlog_protocol::batch::{BatchError, BatchHeader, Marker, Scratch, batches};
use ringlog_protocol::{DecodeError, Offset};

/// Why a log cannot be replayed.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("the batch at offset {0} is damaged: {1}")]
    Batch(Offset, BatchError),
    #[error("the record at offset {0} cannot be read: {1}")]
    Record(Offset, DecodeError),
}

/// What a log holds. It is built on any thread, and then becomes a coordinator.
pub trait Replay: Default + Send + 'static {
    fn apply_record(
        &mut self,
        batch: &BatchHeader,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), DecodeError>;

    /// Only a log that takes part in transactions has markers.
    fn apply_marker(&mut self, _marker: Marker, _timestamp_ms: i64) {}

    /// Applies the batches that were read at `offset`, and returns the offset after them.
    fn apply_batches(&mut self, mut offset: Offset, bytes: &[u8]) -> Result<Offset, ReplayError> {
        let mut scratch = Scratch::new();
        for batch in batches(bytes) {
            let damaged = move |error| ReplayError::Batch(offset, error);
            let batch = batch.map_err(damaged)?;
            batch.verify_checksum().map_err(damaged)?;
            let header = batch.header();
            if let Some(marker) = Marker::parse(&batch) {
                self.apply_marker(marker, header.max_timestamp());
            } else if !header.is_control() {
                for record in batch.records(&mut scratch).map_err(damaged)? {
                    let record = record.map_err(damaged)?;
                    self.apply_record(header, record.key.unwrap_or_default(), record.value)
                        .map_err(|error| ReplayError::Record(record.offset, error))?;
                }
            }
            offset = header.next_offset();
        }
        Ok(offset)
    }
}
