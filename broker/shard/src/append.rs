//! The way into a leader's log. Batches queue at their partition while the shard runs its other
//! ready tasks, and all the queues are then appended with one write to the journal. So batching grows with load, and an
//! idle shard adds no delay.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ringlog_partition::{Acks, AppendResult, PartitionError};
use ringlog_protocol::LeaderEpoch;
use ringlog_runtime::sync::Notify;
use ringlog_runtime::yield_now;
use ringlog_storage::{Origin, ValidatedBatch};

use super::delayed_produce::{Appended, DelayedProduces, Ticket};
use super::stages::{Milestones, Nanos};
use super::{Answer, Partition, PartitionKey, Reply, Shard};

/// Queues are written at once when they hold this much, while it is still in the core's cache.
const QUEUED_MAX_BYTES: usize = 512 * 1024;

/// After writing for this long, the shard's other tasks get a turn.
const TURN: Duration = Duration::from_millis(1);

/// A shard's partitions that have batches queued, and the calls that wait for results.
#[derive(Default)]
pub(super) struct Appends {
    partitions: RefCell<VecDeque<Rc<Partition>>>,
    queued_bytes: Cell<usize>,
    queued: Notify,
    pub(super) produces: RefCell<DelayedProduces>,
}

impl Appends {
    #[inline]
    pub(super) fn schedule(&self, partition: Rc<Partition>) {
        self.partitions.borrow_mut().push_back(partition);
    }

    /// Has another round of appends follow, even if nothing is queued.
    #[inline]
    pub(super) fn wake(&self) {
        self.queued.notify();
    }

    fn next(&self) -> Option<Rc<Partition>> {
        self.partitions.borrow_mut().pop_front()
    }
}

/// See [`Shard::pause_appends`].
pub struct Pause<'a>(&'a Shard, &'a Partition);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        let Self(shard, partition) = *self;
        shard.step(partition, |machine, effects| machine.resume(effects));
        shard.appends.queued.notify();
    }
}

impl Shard {
    /// Leaves the partition's batches in its queue until the result is dropped.
    pub fn pause_appends<'a>(&'a self, partition: &'a Partition) -> Pause<'a> {
        self.step(partition, |machine, _| machine.pause());
        Pause(self, partition)
    }

    /// Queues batches for partitions that this shard leads, behind all that were queued before, and
    /// replies with one result for each once it may be acknowledged. `hop` is what [`hop_from`](Self::hop_from) said
    /// when they arrived.
    pub fn append(
        self: &Rc<Self>,
        batches: Vec<(PartitionKey, ValidatedBatch)>,
        acks: Acks,
        hop: Option<Nanos>,
        reply: Reply<Appended>,
    ) {
        self.enqueue(batches.into_iter(), acks, hop.map(Milestones::new), reply);
    }

    /// [`append`](Self::append), for batches that the broker has made.
    pub fn append_own(
        self: &Rc<Self>,
        batches: impl IntoIterator<Item = (PartitionKey, Bytes, Origin), IntoIter: ExactSizeIterator>,
        acks: Acks,
    ) -> Answer<Appended> {
        let own = |(key, bytes, origin)| (key, ValidatedBatch::from_broker(bytes, origin));
        self.remote(|reply| self.enqueue(batches.into_iter().map(own), acks, None, reply))
    }

    fn enqueue(
        &self,
        batches: impl ExactSizeIterator<Item = (PartitionKey, ValidatedBatch)>,
        acks: Acks,
        milestones: Option<Milestones>,
        reply: Reply<Appended>,
    ) {
        let tickets = self.appends.produces.borrow_mut().add(batches.len(), milestones, reply);
        let mut queued_bytes = self.appends.queued_bytes.get();
        for (ticket, (key, batch)) in tickets.zip(batches) {
            match self.partition(key) {
                Ok(partition) => {
                    queued_bytes += batch.bytes().len();
                    self.step(&partition, |it, effects| it.enqueue(batch, acks, ticket, effects));
                }
                Err(error) => self.answer(ticket, Err(error)),
            }
        }
        self.appends.queued_bytes.set(queued_bytes);
        if queued_bytes < QUEUED_MAX_BYTES || !self.write_queues() {
            self.appends.queued.notify();
        }
    }

    #[inline]
    pub(super) fn answer(&self, ticket: Ticket, result: AppendResult) {
        self.appends.produces.borrow_mut().answer(ticket, result, self.stage_clock.latest.get());
    }

    /// A woken task goes to the back of the executor's queue, which is what gathers the batches.
    pub(super) async fn write_appends(self: Rc<Self>) {
        loop {
            match self.write_queues() {
                true => self.appends.queued.notified().await,
                false => yield_now().await,
            }
        }
    }

    /// Writes for one turn, and says whether that was enough.
    fn write_queues(&self) -> bool {
        let began = Instant::now();
        let now = self.now_at(began);
        let (is_timed, began_at) = (self.stage_clock.is_on, self.stage_clock.latest.get());
        self.appends.queued_bytes.set(0);
        while let Some(partition) = self.appends.next() {
            let is_turn_over = self.step(&partition, |machine, effects| {
                if is_timed {
                    let tickets = machine.tickets_to_write();
                    self.appends.produces.borrow_mut().note_taken(tickets, began_at);
                }
                machine.write(&mut self.workspace(), now, effects);
                // A batch that bypasses the journal is answered by this step, and goes by this reading.
                (is_timed || !self.appends.partitions.borrow().is_empty())
                    && self.read_clock() - began_at >= TURN.as_nanos() as Nanos
            });
            if is_turn_over {
                break;
            }
        }
        self.write_journals();
        self.appends.partitions.borrow().is_empty()
    }

    /// See [`PartitionMachine::append_mirrored`](ringlog_partition::PartitionMachine::append_mirrored).
    pub fn append_mirrored(
        &self,
        partition: &Partition,
        leader_epoch: LeaderEpoch,
        batches: &[u8],
    ) -> Result<(), PartitionError> {
        let now = self.now_at(Instant::now());
        self.step(partition, |machine, effects| {
            machine.append_mirrored(&mut self.workspace(), leader_epoch, batches, now, effects)
        })
    }
}
