//! The accumulator's part in transactions: holding a partition's batches back until the coordinator
//! knows of it, dropping those of an aborted transaction, and numbering afresh in a new epoch.

use ringlog_protocol::batch::ProducerStamp;

use super::{Accumulator, Finished};
use crate::TopicPartition;
use crate::error::Error;
use crate::producer::broker_queue::Slot;
use crate::producer::queue::TransactionMembership;

impl Accumulator {
    /// Makes each partition's first batch in a transaction wait for [`mark_added`](Self::mark_added).
    pub fn require_adding_partitions(&mut self) {
        self.new_partitions = Some(Vec::new());
    }

    pub(super) fn note_new_batch(&mut self, slot: Slot) {
        let in_transaction = &mut self.topics.partition(slot).queue.in_transaction;
        if let Some(new_partitions) = self
            .new_partitions
            .as_mut()
            .filter(|_| *in_transaction == TransactionMembership::NotAdded)
        {
            *in_transaction = TransactionMembership::Pending;
            new_partitions.push(slot);
            self.add_partitions.request();
        }
    }

    /// The partitions that have begun to wait since the last call, by topic.
    pub fn take_new_partitions(&mut self) -> (Vec<Slot>, Vec<TopicPartition>) {
        let mut slots = self.new_partitions.as_mut().map(std::mem::take).unwrap_or_default();
        slots.sort_unstable();
        let names = slots.iter().map(|&slot| self.topics.partition(slot).name.clone()).collect();
        (slots, names)
    }

    pub fn mark_added(&mut self, slots: &[Slot]) {
        for &slot in slots {
            self.topics.partition(slot).queue.in_transaction = TransactionMembership::Added;
            self.schedule(slot);
        }
    }

    /// Fails the batches that have never left. They have no sequence numbers, so no gap results.
    pub fn discard_unsent(&mut self, cause: &Error) -> Vec<Finished> {
        self.take_new_partitions();
        let mut discarded = Vec::new();
        for slot in self.topics.slots() {
            let batches = &mut self.topics.partition(slot).queue.batches;
            for batch in batches.split_off(batches.partition_point(|batch| batch.attempts > 0)) {
                discarded.push(self.finish(slot, batch, Err(cause.clone())));
            }
        }
        discarded
    }

    /// There must be no batches. `producer` is the first stamp of the next transaction's epoch.
    pub fn end_transaction(&mut self, producer: ProducerStamp) {
        let is_new_epoch = self.producer.replace(producer) != Some(producer);
        for partition in self.topics.partitions_mut() {
            partition.queue.end_transaction(is_new_epoch);
        }
    }
}
