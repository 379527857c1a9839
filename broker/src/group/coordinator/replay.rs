//! Rebuilding a coordinator's groups from its log, through the function that changes them live.

use std::sync::Arc;

use foldhash::HashMap;
use ringlog_protocol::DecodeError;
use ringlog_protocol::batch::{BatchError, Scratch, batches};

use super::Slot;
use crate::group::record::Change;

/// The groups that a log holds. It is built on any thread, and then becomes a coordinator.
#[derive(Default)]
pub struct Replay {
    pub(super) groups: HashMap<Arc<str>, Slot>,
    next_offset: i64,
}

/// Why a log cannot be replayed.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("the batch at offset {0} is damaged: {1}")]
    Batch(i64, BatchError),
    #[error("the record at offset {0} cannot be read: {1}")]
    Record(i64, DecodeError),
}

impl Replay {
    /// The offset after the last batch that was applied.
    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// Applies the log's next batches.
    pub fn apply_batches(&mut self, bytes: &[u8]) -> Result<(), ReplayError> {
        let mut scratch = Scratch::new();
        for batch in batches(bytes) {
            let offset = self.next_offset;
            let damaged = |error| ReplayError::Batch(offset, error);
            let batch = batch.map_err(damaged)?;
            batch.verify_checksum().map_err(damaged)?;
            for record in batch.records(&mut scratch).map_err(damaged)? {
                let record = record.map_err(damaged)?;
                let applied = self.apply(record.key.unwrap_or_default(), record.value);
                applied.map_err(|error| ReplayError::Record(record.offset, error))?;
            }
            self.next_offset = batch.header().next_offset();
        }
        Ok(())
    }

    pub fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), DecodeError> {
        let Some((group_id, change)) = Change::decode(key, value)? else { return Ok(()) };
        let slot = match self.groups.get_mut(group_id) {
            Some(slot) => slot,
            None => self.groups.entry(group_id.into()).or_insert_with(Slot::vacant),
        };
        slot.group.apply(change);
        if slot.group.is_vacant() {
            self.groups.remove(group_id);
        }
        Ok(())
    }
}
