//! Waiting for the disk. After a write, its results and the high watermark are held until the log has stored it, or has
//! synced it where the settings ask for that. Mostly a journal does both for many partitions at once. Otherwise a partition
//! has one sync of its own under way at a time, and all that arrives meanwhile shares the next.

use std::collections::VecDeque;
use std::mem;

use ringlog_common::error_counters::ErrorCounter;
use ringlog_common::log_limited;
use ringlog_protocol::Offset;
use ringlog_replica::{Millis, ReplicaError};
use ringlog_storage::{Log, SyncOutcome, Workspace};

use super::purgatory::{KEPT_QUEUE_LENGTH, Stored};
use super::{Effect, Effects, JournalEvent, PartitionError, PartitionMachine};

pub(super) struct Unsynced<T> {
    /// The batches that wait for the log to store them.
    unstored: VecDeque<Stored<T>>,
    /// Those that wait for it to sync them.
    unsynced: VecDeque<Stored<T>>,
    /// The end of the last write whose answer needs no sync.
    answered_offset: Offset,
    /// By [`JournalEvent`]: whether the driver has been asked to tell of the next.
    awaits_journal: [bool; 2],
    is_syncing: bool,
    /// Whether the last sync has failed. The next waits for a write or a visit.
    has_failed: bool,
}

impl<T> Unsynced<T> {
    pub(super) fn new() -> Self {
        let (unstored, unsynced, awaits_journal, is_syncing, has_failed) = Default::default();
        Self {
            unstored,
            unsynced,
            answered_offset: Offset(0),
            awaits_journal,
            is_syncing,
            has_failed,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.unstored.is_empty() && self.unsynced.is_empty() && !self.is_under_way()
    }

    fn is_under_way(&self) -> bool {
        self.is_syncing || self.awaits_journal.contains(&true)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// [`settle`](PartitionMachine::settle) must follow.
    #[inline]
    pub(super) fn hold(&mut self, batch: Stored<T>, needs_sync: bool) {
        if needs_sync {
            self.unsynced.push_back(batch);
        } else {
            self.answered_offset = batch.end_offset;
            self.unstored.push_back(batch);
        }
    }

    pub(super) fn fail(&mut self, error: &PartitionError, effects: &mut Effects<T>) {
        for batch in self.unstored.drain(..).chain(self.unsynced.drain(..)) {
            effects.answer(batch.ticket, Err(error.clone()));
        }
    }
}

impl<T> PartitionMachine<T> {
    /// Must follow each change to how far the log reaches or is safe. It lets the high watermark and the held batches go
    /// that far, and asks for what takes them further.
    #[inline]
    pub(super) fn settle(&mut self, now: Millis, effects: &mut Effects<T>) {
        let Some(log) = &self.log else { return };
        self.replica.limit_to(log.committable_offset(), log.end_offset());
        let Unsynced { unstored, unsynced, .. } = &mut self.unsynced;
        let (stored_offset, synced_offset) = (log.stored_offset(), log.synced_offset());
        let waiting_before = self.purgatory.len();
        for (batches, offset) in
            [(unstored, stored_offset.max(synced_offset)), (unsynced, synced_offset)]
        {
            while batches.front().is_some_and(|first| first.end_offset <= offset)
                && let Some(batch) = batches.pop_front()
            {
                self.purgatory.add(batch, &self.replica, now, effects);
            }
            if batches.is_empty() {
                batches.shrink_to(KEPT_QUEUE_LENGTH);
            }
        }
        if self.purgatory.len() > waiting_before {
            effects.push(Effect::AwaitsReplicas);
        }
        self.await_disk(effects);
        self.follow_up(effects);
    }

    /// Asks for the writes and syncs that the log needs, also after one has failed.
    #[inline]
    pub(super) fn await_disk(&mut self, effects: &mut Effects<T>) {
        let (Some(log), unsynced) = (&mut self.log, &mut self.unsynced) else { return };
        // The settings may have changed since those batches came.
        let needs_sync = log.needs_sync() || !unsynced.unsynced.is_empty();
        let needs_write = log.stored_offset() < log.end_offset()
            && !(needs_sync && unsynced.unstored.is_empty() && log.awaits_journal_sync());
        let needs =
            [(JournalEvent::Write, needs_write), (JournalEvent::Sync, log.awaits_journal_sync())];
        for (event, is_needed) in needs {
            if is_needed && !mem::replace(&mut unsynced.awaits_journal[event as usize], true) {
                effects.push(Effect::AwaitsJournal(event));
            }
        }
        unsynced.has_failed = false;
        if needs_sync
            && !unsynced.is_syncing
            && !log.is_synced_by_journal()
            && let Some(job) = log.begin_sync()
        {
            unsynced.is_syncing = true;
            effects.push(Effect::Sync(Box::new(job)));
        }
    }

    /// Whether a write or a sync is under way that its last records wait for.
    #[inline]
    pub fn is_storing(&self) -> bool {
        self.is_storing_below(Offset::MAX)
    }

    /// The same, for the records below `offset`.
    #[inline]
    pub fn is_storing_below(&self, offset: Offset) -> bool {
        let lags = |log: &Log| log.committable_offset() < log.end_offset().min(offset);
        self.unsynced.is_under_way() && self.log.as_ref().is_some_and(lags)
    }

    /// Records below this offset may have been acknowledged before their sync, as `acks=1` allows.
    pub fn answered_offset(&self) -> Offset {
        self.unsynced.answered_offset
    }

    /// The answer to [`Effect::AwaitsJournal`]. It may come early.
    #[inline]
    pub fn poll_journal(
        &mut self,
        event: JournalEvent,
        workspace: &mut Workspace,
        now: Millis,
        effects: &mut Effects<T>,
    ) {
        self.unsynced.awaits_journal[event as usize] = false;
        match self.log.as_mut().map_or(Ok(()), |log| log.poll_journal(workspace)) {
            Ok(()) => self.settle(now, effects),
            Err(error) => {
                self.report_failed_append(&error);
                self.fail_held(&error.into(), now, effects);
            }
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
        match self.finish_sync(outcome) {
            Ok(()) => self.settle(now, effects),
            Err(error) => self.fail_held(&error, now, effects),
        }
    }

    #[cold]
    fn fail_held(&mut self, error: &PartitionError, now: Millis, effects: &mut Effects<T>) {
        self.unsynced.fail(error, effects);
        self.unsynced.has_failed = self.log.as_ref().is_some_and(|log| !log.is_poisoned());
        if self.replica.is_leader() {
            self.resign(now);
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
