//! The way into a log. Batches queue at their partition while the shard runs its other ready tasks,
//! and each queue is then appended with one write. So batching grows with load, and an idle shard
//! adds no delay.
//!
//! Where `flush.messages` asks for it, the results are held until a sync has covered them. A
//! partition has one such sync under way at a time, and all that arrives meanwhile shares the next.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use ringlog_runtime::spawn;
use ringlog_runtime::sync::Notify;
use ringlog_storage::{AppendError, Appended};

use super::{Partition, PartitionError, PartitionKey, Reply, Shard, now_ms};

/// Queues are written at once when they hold this much, while it is still in the core's cache.
const QUEUED_MAX_BYTES: usize = 512 * 1024;

/// A partition keeps room for this many queued batches between writes.
const KEPT_QUEUE_LENGTH: usize = 128;

/// Where a batch was stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stored {
    pub(crate) base_offset: i64,
    /// -1 unless the topic stamps records with the broker's time.
    pub(crate) log_append_time_ms: i64,
    pub(crate) log_start_offset: i64,
}

pub(crate) type AppendResult = Result<Stored, PartitionError>;

/// The results of one call of [`Shard::append`], sent when the last [`Claim`] on them is dropped.
struct Ticket {
    results: RefCell<Vec<AppendResult>>,
    reply: Option<Reply<Vec<AppendResult>>>,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(reply) = self.reply.take() {
            reply.send(self.results.take());
        }
    }
}

/// One batch's place in a ticket.
struct Claim(Rc<Ticket>, usize);

impl Claim {
    fn settle(&self, result: AppendResult) {
        self.0.results.borrow_mut()[self.1] = result;
    }
}

/// One write whose results wait for a sync.
struct Held {
    offsets: std::ops::Range<i64>,
    size_bytes: u64,
    claims: Vec<Claim>,
}

/// A partition's appends that have not been answered.
#[derive(Default)]
pub(super) struct Pending {
    batches: Vec<Bytes>,
    claims: Vec<Claim>,
    held: VecDeque<Held>,
    is_paused: bool,
}

impl Pending {
    pub(super) fn first_held_offset(&self) -> Option<i64> {
        self.held.front().map(|held| held.offsets.start)
    }
}

/// A shard's partitions that have batches queued.
#[derive(Default)]
pub(super) struct Appends {
    partitions: RefCell<Vec<Rc<Partition>>>,
    queued_bytes: Cell<usize>,
    queued: Notify,
    verdicts: RefCell<Vec<Result<Appended, AppendError>>>,
}

/// See [`Shard::pause_appends`].
pub(crate) struct Pause<'a>(&'a Shard, &'a Rc<Partition>);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        let Self(shard, partition) = *self;
        partition.pending.borrow_mut().is_paused = false;
        shard.appends.partitions.borrow_mut().push(partition.clone());
        shard.appends.queued.notify();
    }
}

impl Shard {
    /// Leaves the partition's batches in its queue until the result is dropped.
    pub(crate) fn pause_appends<'a>(&'a self, partition: &'a Rc<Partition>) -> Pause<'a> {
        partition.pending.borrow_mut().is_paused = true;
        Pause(self, partition)
    }

    /// Queues batches for this shard's partitions, behind all that were queued before, and replies
    /// with one result for each once it may be acknowledged.
    pub(crate) fn append(
        self: &Rc<Self>,
        batches: Vec<(PartitionKey, Bytes)>,
        reply: Reply<Vec<AppendResult>>,
    ) {
        let results = RefCell::new(vec![Err(PartitionError::Unknown); batches.len()]);
        let ticket = Rc::new(Ticket { results, reply: Some(reply) });
        let mut queued_bytes = self.appends.queued_bytes.get();
        for (place, (key, batch)) in batches.into_iter().enumerate() {
            let claim = Claim(ticket.clone(), place);
            let partition = match self.partition(key) {
                Ok(partition) => partition,
                Err(error) => {
                    claim.settle(Err(error));
                    continue;
                }
            };
            let mut pending = partition.pending.borrow_mut();
            if pending.batches.is_empty() {
                self.appends.partitions.borrow_mut().push(partition.clone());
            }
            queued_bytes += batch.len();
            pending.batches.push(batch);
            pending.claims.push(claim);
        }
        self.appends.queued_bytes.set(queued_bytes);
        if queued_bytes >= QUEUED_MAX_BYTES {
            self.write_queues();
        } else {
            self.appends.queued.notify();
        }
    }

    /// A woken task goes to the back of the executor's queue, which is what gathers the batches.
    pub(super) async fn write_appends(self: Rc<Self>) {
        loop {
            self.write_queues();
            self.appends.queued.notified().await;
        }
    }

    fn write_queues(self: &Rc<Self>) {
        let now_ms = now_ms();
        self.appends.queued_bytes.set(0);
        for partition in self.appends.partitions.borrow_mut().drain(..) {
            let pending = &mut *partition.pending.borrow_mut();
            if pending.is_paused {
                continue;
            }
            self.write_queue(&partition, pending, now_ms);
            pending.batches.clear();
            pending.batches.shrink_to(KEPT_QUEUE_LENGTH);
            pending.claims.clear();
            pending.claims.shrink_to(KEPT_QUEUE_LENGTH);
        }
    }

    fn write_queue(self: &Rc<Self>, partition: &Rc<Partition>, pending: &mut Pending, now_ms: i64) {
        let Ok(mut log) = partition.log() else { return };
        let (first_offset, size_before_bytes) = (log.end_offset(), log.size_bytes());
        let verdicts = &mut *self.appends.verdicts.borrow_mut();
        let epoch = partition.leader_epoch();
        log.append(&mut self.workspace(), &pending.batches, epoch, now_ms, verdicts);
        let acknowledges_any = verdicts.iter().any(Result::is_ok);
        for (claim, verdict) in pending.claims.iter().zip(verdicts.drain(..)) {
            claim.settle(verdict.map_err(PartitionError::from).map(|appended| Stored {
                base_offset: appended.base_offset,
                log_append_time_ms: appended.log_append_time_ms,
                log_start_offset: log.start_offset(),
            }));
        }
        let size_bytes = log.size_bytes() - size_before_bytes;

        if acknowledges_any && log.acknowledgement_needs_sync() {
            if pending.held.is_empty() {
                spawn(self.clone().sync_held(partition.clone()));
            }
            let claims = std::mem::take(&mut pending.claims);
            let offsets = first_offset..log.end_offset();
            pending.held.push_back(Held { offsets, size_bytes, claims });
        } else if let Some(held) = pending.held.back_mut() {
            // Consumers will see this write together with the one that it is behind.
            held.size_bytes += size_bytes;
        } else {
            partition.watchers.borrow_mut().grown_by(size_bytes);
        }
    }

    /// Runs for as long as the partition has held results.
    async fn sync_held(self: Rc<Self>, partition: Rc<Partition>) {
        loop {
            let synced = self.sync(&partition).await;
            let held = &mut partition.pending.borrow_mut().held;
            let covered = |held: &Held| synced.as_ref().is_ok_and(|&end| held.offsets.end <= end);
            let count = if synced.is_ok() { held.partition_point(covered) } else { held.len() };
            for Held { size_bytes, claims, .. } in held.drain(..count) {
                if let Err(error) = &synced {
                    claims.iter().for_each(|claim| claim.settle(Err(error.clone())));
                }
                partition.watchers.borrow_mut().grown_by(size_bytes);
            }
            if held.is_empty() {
                return;
            }
        }
    }

    /// Makes all that the partition has written durable, and returns the offset up to which it is.
    pub(crate) async fn sync(&self, partition: &Partition) -> Result<i64, PartitionError> {
        let job = partition.log()?.begin_sync();
        if let Some(job) = job {
            let outcome = self.blocking(|| job.run()).await;
            let finished = partition.log()?.finish_sync(outcome);
            finished.inspect_err(|error| tracing::error!("cannot sync {partition}: {error}"))?;
        }
        Ok(partition.log()?.synced_offset())
    }
}
