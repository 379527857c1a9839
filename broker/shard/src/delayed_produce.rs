//! The calls of [`Shard::append`](super::Shard::append) that wait for results. Each of their batches has a [`Ticket`],
//! and the results are sent when the last is answered.

use ringlog_partition::{AppendResult, PartitionError};

use super::reply::Reply;

/// Names a batch to the shard that has issued it.
#[derive(Clone, Copy)]
pub struct Ticket {
    slot: u32,
    position: u32,
}

struct DelayedProduce {
    results: Vec<AppendResult>,
    missing: usize,
    reply: Reply<Vec<AppendResult>>,
}

/// A shard's waiting calls. Slots are used again, so that a call allocates only its results.
#[derive(Default)]
pub(super) struct DelayedProduces {
    slots: Vec<Option<DelayedProduce>>,
    free: Vec<u32>,
}

impl DelayedProduces {
    /// Returns the tickets of `count` batches.
    #[inline]
    pub(super) fn add(
        &mut self,
        count: usize,
        reply: Reply<Vec<AppendResult>>,
    ) -> impl Iterator<Item = Ticket> + use<> {
        let mut slot = 0;
        if count == 0 {
            reply.send(Vec::new());
        } else {
            slot = self.free.pop().unwrap_or_else(|| {
                self.slots.push(None);
                self.slots.len() as u32 - 1
            });
            let results = vec![Err(PartitionError::Unknown); count];
            self.slots[slot as usize] = Some(DelayedProduce { results, missing: count, reply });
        }
        (0..count as u32).map(move |position| Ticket { slot, position })
    }

    #[inline]
    pub(super) fn answer(&mut self, Ticket { slot, position }: Ticket, result: AppendResult) {
        let entry = &mut self.slots[slot as usize];
        let produce = entry.as_mut().expect("a ticket is answered once");
        produce.results[position as usize] = result;
        produce.missing -= 1;
        if let Some(produce) = entry.take_if(|produce| produce.missing == 0) {
            self.free.push(slot);
            produce.reply.send(produce.results);
        }
    }
}
