//! The way into a leader's log. Batches queue at their partition while the shard runs its other
//! ready tasks, and each queue is then appended with one write. So batching grows with load, and an
//! idle shard adds no delay.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ringlog_common::clock::now_ms;
use ringlog_protocol::batch::{Batch, ProducerStamp};
use ringlog_protocol::{LeaderEpoch, Offset};
use ringlog_replica::{Millis, ReplicaError};
use ringlog_runtime::sync::Notify;
use ringlog_runtime::yield_now;
use ringlog_storage::{AppendError, Appended, Error, FromOrigin, Log, Origin};

use super::delayed_produce::{Acks, AppendInfo, AppendResult, DelayedProduce};
use super::pending::{Pending, UnsyncedWrite};
use super::{Answer, Partition, PartitionError, PartitionKey, Reply, Shard};

/// Queues are written at once when they hold this much, while it is still in the core's cache.
const QUEUED_MAX_BYTES: usize = 512 * 1024;

/// A partition keeps room for this many queued batches between writes.
const KEPT_QUEUE_LENGTH: usize = 128;

/// After writing for this long, the shard's other tasks get a turn. A few bytes of a compressed
/// batch can take far longer than that to check.
const TURN: Duration = Duration::from_millis(1);

impl Pending {
    /// Refuses the queued batches that the replica may not take as things stand.
    #[inline]
    fn reject_unwritable(&mut self, partition: &Partition, now_ms: i64) {
        let replica = partition.replica();
        let Err(error) = replica.check_replicable() else { return };
        let queued = std::mem::take(&mut self.batches).into_iter();
        for (batch, status) in queued.zip(std::mem::take(&mut self.statuses)) {
            if replica.is_writable() && matches!(status.acks(), Acks::Leader) {
                self.batches.push(batch);
                self.statuses.push(status);
            } else {
                if let (true, Ok(mut log)) = (replica.is_leader(), partition.log()) {
                    expect_again(&mut log, &batch, now_ms);
                }
                status.set_result(Err(error.into()));
            }
        }
    }
}

/// The producer will send the batch again, and its next must not be taken for its first meanwhile.
#[cold]
fn expect_again(log: &mut Log, refused: &FromOrigin<Bytes>, now_ms: i64) {
    if let Ok(batch) = Batch::parse(&refused.bytes)
        && let header = batch.header()
        && refused.origin == Origin::Producer
        && header.producer_id() >= 0
        && batch.verify_checksum().is_ok()
    {
        let (id, epoch) = (header.producer_id(), header.producer_epoch());
        let next = ProducerStamp { id, epoch, base_sequence: header.base_sequence() };
        log.expect_batch(next, now_ms);
    }
}

/// A shard's partitions that have batches queued.
#[derive(Default)]
pub(super) struct Appends {
    partitions: RefCell<VecDeque<Rc<Partition>>>,
    queued_bytes: Cell<usize>,
    queued: Notify,
    results: RefCell<Vec<Result<Appended, AppendError>>>,
}

/// When a turn of writing began, by each of the clocks.
#[derive(Clone, Copy)]
struct Turn {
    began: Instant,
    steady_ms: Millis,
    wall_ms: i64,
}

impl Turn {
    fn has_time(&self) -> bool {
        self.began.elapsed() < TURN
    }
}

/// See [`Shard::pause_appends`].
pub struct Pause<'a>(&'a Shard, &'a Rc<Partition>);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        let Self(shard, partition) = *self;
        partition.pending.borrow_mut().is_paused = false;
        shard.appends.partitions.borrow_mut().push_back(partition.clone());
        shard.appends.queued.notify();
    }
}

impl Shard {
    /// Leaves the partition's batches in its queue until the result is dropped.
    pub fn pause_appends<'a>(&'a self, partition: &'a Rc<Partition>) -> Pause<'a> {
        partition.pending.borrow_mut().is_paused = true;
        Pause(self, partition)
    }

    /// Queues batches for partitions that this shard leads, behind all that were queued before, and
    /// replies with one result for each once it may be acknowledged.
    pub fn append(
        self: &Rc<Self>,
        batches: Vec<(PartitionKey, Bytes)>,
        acks: Acks,
        reply: Reply<Vec<AppendResult>>,
    ) {
        let batches = batches.into_iter().map(|(key, bytes)| (key, bytes, Origin::Producer));
        self.enqueue(batches, acks, reply);
    }

    /// [`append`](Self::append), for batches that the broker has made.
    pub fn append_own(
        self: &Rc<Self>,
        batches: impl IntoIterator<Item = (PartitionKey, Bytes, Origin), IntoIter: ExactSizeIterator>,
        acks: Acks,
    ) -> Answer<Vec<AppendResult>> {
        self.remote(|reply| self.enqueue(batches.into_iter(), acks, reply))
    }

    fn enqueue(
        self: &Rc<Self>,
        batches: impl ExactSizeIterator<Item = (PartitionKey, Bytes, Origin)>,
        acks: Acks,
        reply: Reply<Vec<AppendResult>>,
    ) {
        let produce = DelayedProduce::new(batches.len(), acks, reply);
        let mut queued_bytes = self.appends.queued_bytes.get();
        for (position, (key, bytes, origin)) in batches.enumerate() {
            let status = produce.status(position);
            let partition = match self.partition(key) {
                Ok(partition) if !partition.is_read_only.get() => partition,
                refused => {
                    status.set_result(Err(refused.err().unwrap_or(PartitionError::ReadOnly)));
                    continue;
                }
            };
            let mut pending = partition.pending.borrow_mut();
            if pending.batches.is_empty() {
                self.appends.partitions.borrow_mut().push_back(partition.clone());
            }
            queued_bytes += bytes.len();
            pending.batches.push(FromOrigin { bytes, origin });
            pending.statuses.push(status);
        }
        self.appends.queued_bytes.set(queued_bytes);
        if queued_bytes < QUEUED_MAX_BYTES || !self.write_queues() {
            self.appends.queued.notify();
        }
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
    fn write_queues(self: &Rc<Self>) -> bool {
        let began = Instant::now();
        let turn = Turn { began, steady_ms: self.steady_ms_at(began), wall_ms: now_ms() };
        self.appends.queued_bytes.set(0);
        let partitions = &mut *self.appends.partitions.borrow_mut();
        while let Some(partition) = partitions.pop_front() {
            let pending = &mut *partition.pending.borrow_mut();
            if pending.is_paused {
                continue;
            }
            pending.reject_unwritable(&partition, turn.wall_ms);
            if let (false, Ok(mut log)) = (pending.batches.is_empty(), partition.log()) {
                self.write_queue(&partition, &mut log, pending, turn);
            }
            if pending.batches.is_empty() {
                pending.batches.shrink_to(KEPT_QUEUE_LENGTH);
                pending.statuses.shrink_to(KEPT_QUEUE_LENGTH);
            } else {
                partitions.push_back(partition.clone());
            }
            if !partitions.is_empty() && !turn.has_time() {
                return false;
            }
        }
        true
    }

    fn write_queue(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        log: &mut Log,
        pending: &mut Pending,
        turn: Turn,
    ) {
        let replica = &mut *partition.replica.borrow_mut();
        let results = &mut *self.appends.results.borrow_mut();
        let (first_offset, epoch) = (log.end_offset(), replica.leader_epoch());
        let Pending { batches, statuses, unsynced, .. } = pending;
        let (size_before, has_time) = (log.size_bytes(), || turn.has_time());
        log.append_while(&mut self.workspace(), batches, epoch, turn.wall_ms, results, has_time);
        let (count, offsets) = (results.len(), first_offset..log.end_offset());
        batches.drain(..count);
        self.count_appended(partition, log.size_bytes() - size_before, &offsets);

        let needs_sync = results.iter().any(Result::is_ok) && log.acknowledgement_needs_sync();
        for (status, result) in statuses.iter().zip(results.drain(..)) {
            if let Err(AppendError::Storage(error)) = &result {
                partition.report_failed_append(error);
                partition.resign(replica);
                self.handle_log_error(partition, error);
            }
            status.set_result(result.map_err(PartitionError::from).map(|appended| AppendInfo {
                base_offset: appended.base_offset,
                log_append_time_ms: appended.log_append_time_ms,
                log_start_offset: log.start_offset(),
            }));
        }
        if needs_sync && unsynced.is_empty() {
            self.start_syncing(partition, replica, first_offset);
        }
        replica.appended(offsets.clone(), turn.steady_ms);
        if !offsets.is_empty() {
            partition.followers.borrow_mut().wake(partition.key);
        }
        let statuses = statuses.drain(..count);
        if needs_sync {
            unsynced.push_back(UnsyncedWrite { offsets, statuses: statuses.collect() });
        } else {
            partition.purgatory.borrow_mut().add(statuses, offsets.end, replica, turn.steady_ms);
        }
        self.follow_up(partition, replica, log);
    }

    #[inline]
    pub(super) fn count_appended(
        &self,
        partition: &Partition,
        bytes: u64,
        offsets: &Range<Offset>,
    ) {
        self.metrics.count(|counts| {
            let appended = &mut counts.topic(partition.key.topic_id).appended;
            appended.add(bytes, offsets.end.0.abs_diff(offsets.start.0));
        });
    }

    /// Appends what a link has copied, at once, if this node still leads the partition in
    /// `leader_epoch`. The batches have that epoch and their offsets already. After an error the log
    /// holds some of the first ones, perhaps none.
    pub fn append_mirrored(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        leader_epoch: LeaderEpoch,
        batches: &[u8],
    ) -> Result<(), PartitionError> {
        let (log, replica) = (&mut *partition.log()?, &mut *partition.replica.borrow_mut());
        let Pending { unsynced, is_paused, .. } = &mut *partition.pending.borrow_mut();
        replica.check_replicable()?;
        if replica.leader_epoch() != leader_epoch || !partition.is_read_only.get() {
            return Err(ReplicaError::FencedEpoch.into());
        }
        if *is_paused {
            return Err(Error::Busy.into());
        }
        let (first_offset, size_before) = (log.end_offset(), log.size_bytes());
        let appended = log.append_copies(&mut self.workspace(), batches, leader_epoch, now_ms());
        if let Some(error) = appended.as_ref().err().filter(|error| error.is_disk_failure()) {
            partition.report_failed_append(error);
            partition.resign(replica);
        }
        let offsets = first_offset..log.end_offset();
        if !offsets.is_empty() {
            self.count_appended(partition, log.size_bytes() - size_before, &offsets);
            if log.acknowledgement_needs_sync() {
                if unsynced.is_empty() {
                    self.start_syncing(partition, replica, first_offset);
                }
                unsynced
                    .push_back(UnsyncedWrite { offsets: offsets.clone(), statuses: Vec::new() });
            }
            replica.appended(offsets, self.steady_ms());
            partition.followers.borrow_mut().wake(partition.key);
        }
        self.follow_up(partition, replica, log);
        Ok(appended?)
    }
}
