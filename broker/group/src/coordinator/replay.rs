//! Rebuilding a coordinator's groups from its log, through the functions that change them live.

use std::sync::Arc;

use foldhash::HashMap;
use ringlog_protocol::DecodeError;
use ringlog_protocol::batch::{BatchHeader, Marker};

use super::{Producers, Slot};
use crate::record::Change;
use crate::state::Group;

/// The groups that a log holds.
#[derive(Default)]
pub struct Replay {
    pub(super) groups: HashMap<Arc<str>, Slot>,
    pub(super) producers: Producers,
}

impl Replay {
    /// Applies a record that is in no transaction.
    pub fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), DecodeError> {
        if let Some((group_id, change)) = Change::decode(key, value)? {
            self.change(group_id, |group| group.apply(change));
        }
        Ok(())
    }

    fn change(&mut self, group_id: &str, change: impl FnOnce(&mut Group)) {
        let slot = match self.groups.get_mut(group_id) {
            Some(slot) => slot,
            None => self.groups.entry(group_id.into()).or_insert_with(Slot::vacant),
        };
        change(&mut slot.group);
        if slot.group.is_vacant() {
            self.groups.remove(group_id);
        }
    }
}

impl ringlog_coordinator::Replay for Replay {
    fn apply_record(
        &mut self,
        batch: &BatchHeader,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), DecodeError> {
        if !batch.is_transactional() {
            return self.apply(key, value);
        }
        if let Some((group_id, Change::Offset { topic, partition, value: Some(value) })) =
            Change::decode(key, value)?
        {
            let (id, epoch) = (batch.producer_id(), batch.producer_epoch());
            self.change(group_id, |group| group.offsets.pending.push(topic, partition, id, value));
            self.producers.wrote(id, epoch, (group_id.to_owned(), topic.to_owned(), partition));
        }
        Ok(())
    }

    fn apply_marker(&mut self, marker: Marker, timestamp_ms: i64) {
        for (group_id, topic, partition) in self.producers.ended(marker, timestamp_ms) {
            self.change(&group_id, |group| group.settle(&topic, partition, marker));
        }
    }
}
