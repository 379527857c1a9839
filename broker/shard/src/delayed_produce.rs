//! The calls of [`Shard::append`](super::Shard::append) that wait for results. Each of their batches has a [`Ticket`],
//! and the results are sent when the last is answered.

use ringlog_partition::{AppendInfo, AppendResult, PartitionError};

use super::reply::Reply;
use super::sharded_request::{Gather, in_order};
use super::stages::{AppendTimes, Milestones, Nanos};

/// Names a batch to the shard that has issued it.
#[derive(Clone, Copy)]
pub struct Ticket {
    slot: u32,
    position: u32,
    /// Whether its call's milestones know that it has stopped waiting for the disk.
    is_stored: bool,
}

/// What comes of appending some batches.
pub struct Appended<E = PartitionError> {
    /// One for each batch, in order.
    pub results: Vec<Result<AppendInfo, E>>,
    /// `None` unless stages are timed, and there was a batch.
    pub times: Option<AppendTimes>,
}

impl<E> Default for Appended<E> {
    fn default() -> Self {
        Self { results: Vec::new(), times: None }
    }
}

impl<E> Appended<E> {
    /// Adds what has come of the batches that follow.
    pub fn extend(&mut self, later: Self) {
        self.results.extend(later.results);
        self.times = AppendTimes::later(self.times, later.times);
    }
}

impl<E> Gather for Appended<E> {
    fn gather(shares: impl Iterator<Item = Self>, order: &[usize]) -> Self {
        let mut times = None;
        let shares = shares.map(|share| {
            times = AppendTimes::later(times, share.times);
            share.results
        });
        Self { results: in_order(shares, order), times }
    }
}

struct DelayedProduce {
    results: Vec<AppendResult>,
    missing: usize,
    milestones: Option<Milestones>,
    reply: Reply<Appended>,
}

/// A shard's waiting calls. Slots are used again, so that a call allocates only its results.
#[derive(Default)]
pub(super) struct DelayedProduces {
    slots: Vec<Option<DelayedProduce>>,
    free: Vec<u32>,
    /// The slots of the timed calls that the current round of appends has taken batches of.
    in_round: Vec<u32>,
}

impl DelayedProduces {
    /// Returns the tickets of `count` batches.
    #[inline]
    pub(super) fn add(
        &mut self,
        count: usize,
        milestones: Option<Milestones>,
        reply: Reply<Appended>,
    ) -> impl Iterator<Item = Ticket> + use<> {
        let mut slot = 0;
        if count == 0 {
            reply.send(Appended::default());
        } else {
            slot = self.free.pop().unwrap_or_else(|| {
                self.slots.push(None);
                self.slots.len() as u32 - 1
            });
            let results = vec![Err(PartitionError::Unknown); count];
            self.slots[slot as usize] =
                Some(DelayedProduce { results, missing: count, milestones, reply });
        }
        (0..count as u32).map(move |position| Ticket { slot, position, is_stored: false })
    }

    #[inline]
    pub(super) fn answer(&mut self, ticket: Ticket, result: AppendResult, now: Nanos) {
        let entry = &mut self.slots[ticket.slot as usize];
        let produce = entry.as_mut().expect("a ticket is answered once");
        produce.results[ticket.position as usize] = result;
        produce.missing -= 1;
        if let Some(milestones) = produce.milestones.as_mut().filter(|_| !ticket.is_stored) {
            milestones.stored(now);
        }
        if let Some(produce) = entry.take_if(|produce| produce.missing == 0) {
            self.free.push(ticket.slot);
            let times = produce.milestones.map(|milestones| milestones.end(now));
            produce.reply.send(Appended { results: produce.results, times });
        }
    }

    /// Notes that the current round of appends takes these batches.
    pub(super) fn note_taken<'a>(
        &mut self,
        tickets: impl Iterator<Item = &'a Ticket>,
        began_at: Nanos,
    ) {
        for &Ticket { slot, .. } in tickets {
            if self.milestones(slot).is_some_and(|it| it.taken_by_round(began_at)) {
                self.in_round.push(slot);
            }
        }
    }

    /// Ends the round. The clock is read only if it has taken a timed batch.
    #[inline]
    pub(super) fn note_written(&mut self, read_clock: impl FnOnce() -> Nanos) {
        if self.in_round.is_empty() {
            return;
        }
        let now = read_clock();
        while let Some(slot) = self.in_round.pop() {
            self.milestones(slot).into_iter().for_each(|it| it.written(now));
        }
    }

    /// Notes that these batches, the newest first, have stopped waiting for the disk, unless that is known.
    pub(super) fn note_stored<'a>(
        &mut self,
        tickets: impl Iterator<Item = &'a mut Ticket>,
        now: Nanos,
    ) {
        for ticket in tickets.take_while(|ticket| !ticket.is_stored) {
            ticket.is_stored = true;
            self.milestones(ticket.slot).into_iter().for_each(|it| it.stored(now));
        }
    }

    fn milestones(&mut self, slot: u32) -> Option<&mut Milestones> {
        self.slots[slot as usize].as_mut()?.milestones.as_mut()
    }
}
