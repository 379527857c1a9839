//! Checking records before they are served. Whatever may have come from the disk is checked, and so is whatever is
//! copied anyway. Bytes that have stayed in memory since they were written or checked are checked again as far as a small
//! budget goes, so that only a shard under heavy load leaves any out.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use ringlog_protocol::Offset;
use ringlog_replica::Millis;
use ringlog_runtime::spawn;
use ringlog_storage::{Check, Error, FileRange, Log};

use super::{Partition, PartitionError, PartitionKey, Shard, page_cache};

/// How much a shard checks in a second that it need not, which takes about half a percent of its time.
const BUDGET_BYTES: usize = 32 << 20;

/// How much of what is in the page cache a shard checks for one request, in about 50 microseconds. Another thread
/// checks the rest.
const INLINE_MAX_BYTES: usize = 256 << 10;

/// How far a check runs ahead of a reader that goes through a log, and how far those of one request do together.
const AHEAD_MAX_BYTES: usize = 4 << 20;
const AHEAD_PER_REQUEST_MAX_BYTES: usize = 16 << 20;

/// The second, and how much of its budget is spent.
#[derive(Default)]
pub(super) struct Budget(Cell<(Millis, usize)>);

impl Budget {
    fn spend(&self, bytes: usize, now: Millis) -> bool {
        let (second, spent_bytes) = self.0.get();
        let spent_bytes = if second == now / 1000 { spent_bytes + bytes } else { bytes };
        self.0.set((now / 1000, spent_bytes));
        spent_bytes <= BUDGET_BYTES
    }
}

/// The checks that the answer to one request waits for.
#[derive(Default)]
pub(super) struct Checks {
    pending: Vec<(Rc<Partition>, Check)>,
    inline_bytes: usize,
    ahead_bytes: usize,
}

impl Checks {
    pub(super) fn push(&mut self, partition: Rc<Partition>, check: Check) {
        self.pending.push((partition, check));
    }
}

/// The partitions whose checks have failed.
pub(super) struct Failures(Vec<(PartitionKey, PartitionError)>);

impl Failures {
    /// Puts each failure in the place of what was found of its partition.
    pub(super) fn void<T>(
        &self,
        keys: impl Iterator<Item = PartitionKey>,
        results: &mut [Result<T, PartitionError>],
    ) {
        for (key, result) in keys.zip(results).take_while(|_| !self.0.is_empty()) {
            if let Some((_, error)) = self.0.iter().find(|(failed, _)| *failed == key) {
                *result = Err(error.clone());
            }
        }
    }
}

impl Shard {
    /// Checks a `range` that was found at `offset` and is to be pinned, or adds it to `checks`, unless it needs none.
    #[inline]
    pub(super) fn check_pinned(
        &self,
        (partition, log): (&Rc<Partition>, &mut Log),
        (offset, range): (Offset, &FileRange),
        is_known_cold: bool,
        checks: &mut Checks,
    ) -> Result<(), Error> {
        let (trusted, untrusted) = range.split_at(log.trusted_bytes(offset, range));
        let cold = [trusted, untrusted]
            .into_iter()
            .find(|part| is_known_cold || !page_cache::is_cached(part));
        cold.iter().for_each(|cold| log.distrust_range(offset, cold));
        let check = if log.trusted_bytes(offset, range) < range.length {
            let ahead_bytes = AHEAD_PER_REQUEST_MAX_BYTES.saturating_sub(checks.ahead_bytes);
            let ahead_bytes = ahead_bytes.min(AHEAD_MAX_BYTES);
            log.begin_check_ahead(&mut self.workspace(), offset, range, ahead_bytes)?
        } else if self.check_budget.spend(range.length, self.steady_ms()) {
            log.begin_check(&mut self.workspace(), offset, range)?
        } else {
            return Ok(());
        };
        let size_bytes = check.size_bytes() as usize;
        checks.ahead_bytes += size_bytes.saturating_sub(range.length);
        let is_probed = check.end_position() == Some(range.position + range.length as u64);
        if cold.is_some() || !is_probed || checks.inline_bytes + size_bytes > INLINE_MAX_BYTES {
            checks.push(partition.clone(), check);
            return Ok(());
        }
        checks.inline_bytes += size_bytes;
        log.finish_check(&check, check.run())
    }

    /// Runs `then` once the checks are over, which without any is at once.
    #[inline]
    pub(super) fn after_checking(
        self: &Rc<Self>,
        checks: Checks,
        then: impl FnOnce(&Rc<Shard>, Failures) + 'static,
    ) {
        if checks.pending.is_empty() {
            return then(self, Failures(Vec::new()));
        }
        let (shard, mut pending, mut jobs) = (self.clone(), checks.pending, Vec::new());
        while let Some((first, _)) = pending.first() {
            let disk = self.disk_of(first.key);
            let is_there =
                |(it, _): &mut (Rc<Partition>, _)| Arc::ptr_eq(self.disk_of(it.key), disk);
            let (partitions, checks): (Vec<_>, Vec<Check>) =
                pending.extract_if(.., is_there).unzip();
            let run_all = move || checks.into_iter().map(|it| (it.run(), it)).collect::<Vec<_>>();
            jobs.push((partitions, disk.read(run_all)));
        }
        spawn(async move {
            let mut failures = Vec::new();
            for (partitions, job) in jobs {
                match job.await.map_err(PartitionError::from) {
                    Ok(outcomes) => {
                        for (partition, (outcome, check)) in partitions.iter().zip(outcomes) {
                            let failure = shard.finish_check(partition, &check, outcome).err();
                            failures.extend(failure.map(|error| (partition.key, error)));
                        }
                    }
                    Err(hung) => {
                        failures.extend(partitions.iter().map(|it| (it.key, hung.clone())))
                    }
                }
            }
            then(&shard, Failures(failures));
        });
    }

    /// Takes in what a check has found. Bytes that have failed it are not to be used, even if the log has moved on.
    pub(crate) fn finish_check(
        &self,
        partition: &Partition,
        check: &Check,
        outcome: Result<(), Error>,
    ) -> Result<(), PartitionError> {
        let is_sound = outcome.is_ok();
        // A hand-over changes no bytes, and a reader that had to start over after each might never get any.
        if is_sound && partition.has_moved.get() {
            return Ok(());
        }
        let finished = partition.log()?.finish_check(check, outcome);
        self.check_for_damage(partition, finished.map_err(PartitionError::from))?;
        if is_sound { Ok(()) } else { Err(Error::Cancelled.into()) }
    }

    /// Shows `look`, on another thread, the checked batches from the one that holds `offset`: as many as fit in
    /// `max_bytes`, and at least one, that end below `limit_offset`, replicated or not. `None` if there are none.
    pub async fn read_verified_below<T: Send + 'static>(
        &self,
        partition: &Partition,
        (offset, limit_offset): (Offset, Offset),
        max_bytes: usize,
        look: impl FnOnce(Vec<u8>) -> T + Send + 'static,
    ) -> Result<Option<T>, PartitionError> {
        let begin = || {
            let (mut log, workspace) = (partition.log()?, &mut *self.workspace());
            let Some(range) = log.read(workspace, offset, limit_offset, max_bytes, true)? else {
                return Ok(None);
            };
            Ok(Some(log.begin_check(workspace, offset, &range)?))
        };
        let Some(check) = self.check_for_damage(partition, begin())? else { return Ok(None) };
        let read = move || (check.read().map(look), check);
        let (seen, check) = self.disk_of(partition.key).read(read).await?;
        match seen {
            Ok(seen) => Ok(Some(seen)),
            Err(error) => self.finish_check(partition, &check, Err(error)).map(|()| None),
        }
    }

    /// [`read_verified_below`](Self::read_verified_below) the end, for an offset that may be outside the log.
    pub async fn read_verified<T: Send + 'static>(
        &self,
        partition: &Partition,
        offset: Offset,
        max_bytes: usize,
        look: impl FnOnce(&[u8]) -> T + Send + 'static,
    ) -> Result<Option<T>, PartitionError> {
        match self
            .read_verified_below(partition, (offset, Offset::MAX), max_bytes, |bytes| look(&bytes))
            .await
        {
            Err(PartitionError::Storage(error)) if matches!(*error, Error::OutOfRange { .. }) => {
                Ok(None)
            }
            examined => examined,
        }
    }
}
