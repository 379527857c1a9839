//! Syncs that an answer waits for. Where `flush.messages` asks for it, the results of a write are held until a sync has
//! covered them. A partition has one such sync under way at a time, and all that arrives meanwhile shares the next.

use std::collections::VecDeque;
use std::ops::Range;

use ringlog_common::error_counters::ErrorCounter;
use ringlog_common::log_limited;
use ringlog_protocol::Offset;
use ringlog_replica::{Millis, ReplicaError};
use ringlog_storage::{Log, SyncOutcome};

use super::purgatory::{KEPT_QUEUE_LENGTH, Stored};
use super::{Effect, Effects, PartitionError, PartitionMachine};

pub(super) struct Unsynced<T> {
    /// The offsets of each write.
    writes: VecDeque<Range<Offset>>,
    batches: VecDeque<Stored<T>>,
    is_syncing: bool,
}

impl<T> Unsynced<T> {
    pub(super) fn new() -> Self {
        Self { writes: VecDeque::new(), batches: VecDeque::new(), is_syncing: false }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.writes.is_empty() && self.batches.is_empty() && !self.is_syncing
    }

    /// Its write must [await a sync](PartitionMachine::await_sync).
    pub(super) fn hold(&mut self, batch: Stored<T>) {
        self.batches.push_back(batch);
    }

    pub(super) fn fail(&mut self, error: &PartitionError, effects: &mut Effects<T>) {
        self.writes.clear();
        self.batches.drain(..).for_each(|batch| effects.answer(batch.ticket, Err(error.clone())));
    }
}

impl<T> PartitionMachine<T> {
    /// Keeps the high watermark below a write until it is synced.
    pub(super) fn await_sync(&mut self, offsets: Range<Offset>, effects: &mut Effects<T>) {
        if self.unsynced.writes.is_empty() {
            self.replica.await_sync_from(Some(offsets.start), offsets.start);
        }
        self.unsynced.writes.push_back(offsets);
        self.begin_awaited_sync(effects);
    }

    fn begin_awaited_sync(&mut self, effects: &mut Effects<T>) {
        if !self.unsynced.is_syncing
            && let Some(job) = self.log.as_mut().and_then(Log::begin_sync)
        {
            self.unsynced.is_syncing = true;
            effects.push(Effect::Sync(Box::new(job)));
        }
    }

    /// Takes in the outcome of an [`Effect::Sync`].
    pub fn finish_awaited_sync(
        &mut self,
        outcome: SyncOutcome,
        now: Millis,
        effects: &mut Effects<T>,
    ) {
        self.unsynced.is_syncing = false;
        if let Err(error) = self.finish_sync(outcome)
            && !self.unsynced.writes.is_empty()
        {
            self.unsynced.fail(&error, effects);
            self.resign(now);
        }
        let Some(log) = &self.log else { return };
        let (Unsynced { writes, batches, .. }, synced) = (&mut self.unsynced, log.synced_offset());
        writes.drain(..writes.partition_point(|offsets| offsets.end <= synced));
        self.replica.await_sync_from(writes.front().map(|it| it.start), log.end_offset());
        for batch in batches.drain(..batches.partition_point(|batch| batch.end_offset <= synced)) {
            self.purgatory.add(batch, &self.replica, now, effects);
        }
        if writes.is_empty() {
            batches.shrink_to(KEPT_QUEUE_LENGTH);
        } else {
            self.begin_awaited_sync(effects);
        }
        self.follow_up(effects);
    }

    /// Takes in the outcome of a job from [`Log::begin_sync`], and reports a failure.
    pub fn finish_sync(&mut self, outcome: SyncOutcome) -> Result<(), PartitionError> {
        Ok(self.log_mut()?.finish_sync(outcome).inspect_err(|error| {
            ErrorCounter::StorageError.increment();
            log_limited!(error, "cannot sync {}: {error}", self.name);
        })?)
    }

    /// For a replica that does not lead, and may have to cut off what it wrote when it did.
    pub(super) fn fail_unstored(&mut self, effects: &mut Effects<T>) {
        self.unsynced.fail(&ReplicaError::NotLeader.into(), effects);
        self.queue.fail(effects);
    }
}
