//! The way into a leader's log. Batches are queued, and the whole queue is then appended with one write.

use std::mem;
use std::ops::Range;

use ringlog_protocol::batch::{Batch, ProducerStamp};
use ringlog_protocol::{LeaderEpoch, Offset};
use ringlog_replica::{Millis, ReplicaError};
use ringlog_storage::{AppendError, Error, Log, Origin, ValidatedBatch, Workspace};

use super::purgatory::{KEPT_QUEUE_LENGTH, Stored};
use super::{Acks, AppendInfo, Effect, Effects, Now, PartitionError, PartitionMachine};

/// The batches that have yet to be written.
pub(super) struct Queue<T> {
    batches: Vec<ValidatedBatch>,
    /// One for each batch.
    tickets: Vec<(T, Acks)>,
    is_paused: bool,
}

impl<T> Queue<T> {
    pub(super) fn new() -> Self {
        Self { batches: Vec::new(), tickets: Vec::new(), is_paused: false }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.batches.is_empty() && !self.is_paused
    }

    pub(super) fn fail(&mut self, effects: &mut Effects<T>) {
        self.batches.clear();
        for (ticket, _) in self.tickets.drain(..) {
            effects.answer(ticket, Err(ReplicaError::NotLeader.into()));
        }
    }
}

impl<T> PartitionMachine<T> {
    /// Queues a batch behind all that were queued before.
    #[inline]
    pub fn enqueue(
        &mut self,
        batch: ValidatedBatch,
        acks: Acks,
        ticket: T,
        effects: &mut Effects<T>,
    ) {
        if self.is_read_only {
            return effects.answer(ticket, Err(PartitionError::ReadOnly));
        }
        if self.queue.batches.is_empty() {
            effects.push(Effect::NeedsWrite);
        }
        self.queue.batches.push(batch);
        self.queue.tickets.push((ticket, acks));
    }

    /// Leaves batches in the queue until [`resume`](Self::resume).
    pub fn pause(&mut self) {
        self.queue.is_paused = true;
    }

    pub fn resume(&mut self, effects: &mut Effects<T>) {
        self.queue.is_paused = false;
        effects.push(Effect::NeedsWrite);
    }

    /// Those of the batches that the next [`write`](Self::write) takes.
    pub fn tickets_to_write(&self) -> impl Iterator<Item = &T> {
        let tickets = if self.queue.is_paused { &[] } else { &self.queue.tickets[..] };
        tickets.iter().map(|(ticket, _)| ticket)
    }

    /// Appends the queued batches.
    #[inline]
    pub fn write(&mut self, workspace: &mut Workspace, now: Now, effects: &mut Effects<T>) {
        if self.queue.is_paused {
            return;
        }
        if let Err(error) = self.replica.check_replicable() {
            self.reject_unwritable(error, now.wall_ms, effects);
        }
        if !self.queue.batches.is_empty() {
            self.write_queue(workspace, now, effects);
        }
        self.queue.batches.shrink_to(KEPT_QUEUE_LENGTH);
        self.queue.tickets.shrink_to(KEPT_QUEUE_LENGTH);
    }

    /// Refuses the queued batches that the replica may not take as things stand.
    #[cold]
    fn reject_unwritable(&mut self, error: ReplicaError, wall_ms: i64, effects: &mut Effects<T>) {
        let Queue { batches, tickets, .. } = &mut self.queue;
        for (batch, (ticket, acks)) in mem::take(batches).into_iter().zip(mem::take(tickets)) {
            if self.replica.is_writable() && matches!(acks, Acks::Leader) {
                batches.push(batch);
                tickets.push((ticket, acks));
            } else {
                if let (true, Some(log)) = (self.replica.is_leader(), &mut self.log) {
                    expect_again(log, &batch, wall_ms);
                }
                effects.answer(ticket, Err(error.into()));
            }
        }
    }

    fn write_queue(&mut self, workspace: &mut Workspace, now: Now, effects: &mut Effects<T>) {
        let Some(log) = &mut self.log else { return self.queue.fail(effects) };
        let mut verdicts = mem::take(&mut effects.verdicts);
        let (first_offset, size_before) = (log.end_offset(), log.size_bytes());
        let (batches, epoch) = (&mut self.queue.batches, self.replica.leader_epoch());
        log.append(workspace, batches, epoch, now.wall_ms, &mut verdicts);
        batches.clear();

        let (log_start_offset, end_offset) = (log.start_offset(), log.end_offset());
        let bytes = log.size_bytes() - size_before;
        let (leader_needs_sync, all_need_sync) =
            (log.acknowledgement_needs_sync(), log.needs_sync());
        for verdict in &verdicts {
            if let Err(AppendError::Storage(error)) = verdict {
                self.report_failed_append(error);
                self.resign(now.steady_ms);
                self.check_for_damage(error, effects);
            }
        }
        self.note_write(first_offset..end_offset, bytes, now.steady_ms, effects);

        let tickets = self.queue.tickets.drain(..);
        for ((ticket, acks), verdict) in tickets.zip(verdicts.drain(..)) {
            let info = match verdict {
                Ok(appended) => AppendInfo {
                    base_offset: appended.base_offset,
                    log_append_time_ms: appended.log_append_time_ms,
                    log_start_offset,
                },
                Err(error) => {
                    effects.answer(ticket, Err(error.into()));
                    continue;
                }
            };
            let needs_sync = leader_needs_sync || all_need_sync && matches!(acks, Acks::All { .. });
            self.unsynced.hold(Stored { ticket, acks, info, end_offset }, needs_sync);
        }
        effects.verdicts = verdicts;
        self.settle(now.steady_ms, effects);
    }

    /// Appends what a link has copied, at once, if this node still leads the partition in `leader_epoch`. The batches
    /// have that epoch and their offsets already. After an error the log holds some of the first ones, perhaps none.
    pub fn append_mirrored(
        &mut self,
        workspace: &mut Workspace,
        leader_epoch: LeaderEpoch,
        batches: &[u8],
        now: Now,
        effects: &mut Effects<T>,
    ) -> Result<(), PartitionError> {
        let log = self.log.as_mut().ok_or(PartitionError::Unknown)?;
        self.replica.check_replicable()?;
        if self.replica.leader_epoch() != leader_epoch || !self.is_read_only {
            return Err(ReplicaError::FencedEpoch.into());
        }
        if self.queue.is_paused {
            return Err(Error::Busy.into());
        }
        let (first_offset, size_before) = (log.end_offset(), log.size_bytes());
        let appended = log.append_copies(workspace, batches, leader_epoch, now.wall_ms);
        let (offsets, bytes) = (first_offset..log.end_offset(), log.size_bytes() - size_before);
        if let Some(error) = appended.as_ref().err().filter(|error| error.is_disk_failure()) {
            self.report_failed_append(error);
            self.resign(now.steady_ms);
        }
        if !offsets.is_empty() {
            self.note_write(offsets, bytes, now.steady_ms, effects);
        }
        self.settle(now.steady_ms, effects);
        Ok(appended?)
    }

    /// `offsets` is empty if every batch was refused or repeated an earlier one.
    #[inline]
    fn note_write(
        &mut self,
        offsets: Range<Offset>,
        bytes: u64,
        now: Millis,
        effects: &mut Effects<T>,
    ) {
        if !offsets.is_empty() {
            let records = offsets.end.0.abs_diff(offsets.start.0);
            effects.push(Effect::Appended { bytes, records });
        }
        self.replica.appended(offsets, now);
    }
}

/// The producer will send the batch again, and its next must not be taken for its first meanwhile.
fn expect_again(log: &mut Log, refused: &ValidatedBatch, wall_ms: i64) {
    if let Ok(batch) = Batch::parse(refused.bytes())
        && let header = batch.header()
        && refused.origin() == Origin::Producer
        && header.producer_id() >= 0
        && batch.verify_checksum().is_ok()
    {
        let (id, epoch) = (header.producer_id(), header.producer_epoch());
        let next = ProducerStamp { id, epoch, base_sequence: header.base_sequence() };
        log.expect_batch(next, wall_ms);
    }
}
