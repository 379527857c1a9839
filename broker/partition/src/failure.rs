//! What a partition does when its log fails. A leader whose disk refuses a write resigns. A log that is damaged is
//! opened again, since opening is what finds out what it still has.

use std::sync::Arc;

use ringlog_common::error_counters::ErrorCounter;
use ringlog_common::log_limited;
use ringlog_metadata::{Image, NO_LEADER};
use ringlog_protocol::NodeId;
use ringlog_replica::{Millis, proposal_without_log};
use ringlog_storage::{Error, Expectations};

use super::{Effect, Effects, OfflineLog, PartitionError, PartitionMachine};

impl<T> PartitionMachine<T> {
    /// Fails if the log is about to be opened again.
    #[inline]
    pub fn check_sound(&self) -> Result<(), PartitionError> {
        self.reopen_for.as_ref().map_or(Ok(()), |error| Err(PartitionError::Storage(error.clone())))
    }

    /// Asks for the log to be opened again if `error` shows it to be damaged.
    #[cold]
    pub fn check_for_damage(&mut self, error: &Arc<Error>, effects: &mut Effects<T>) {
        if error.damaged_file().is_some() && self.reopen_for.is_none() {
            ErrorCounter::Damage.increment();
            log_limited!(error, "{} is taken out of service to be checked: {error}", self.name);
            self.reopen(error.clone(), effects);
        }
    }

    /// [`check_for_damage`](Self::check_for_damage), for a result that is passed on.
    #[inline]
    pub(super) fn checked(
        &mut self,
        result: Result<(), Error>,
        effects: &mut Effects<T>,
    ) -> Result<(), PartitionError> {
        let result = result.map_err(Arc::new);
        result.inspect_err(|it| self.check_for_damage(it, effects)).map_err(PartitionError::Storage)
    }

    /// Asks for the log to be opened again. Until then, reads fail with `cause`.
    pub fn reopen(&mut self, cause: Arc<Error>, effects: &mut Effects<T>) {
        self.reopen_for.get_or_insert(cause);
        effects.push(Effect::NeedsReopen);
    }

    /// Why the log is to be opened again, if it is, and what should be found then.
    pub fn reopening(&self) -> Option<OfflineLog> {
        let cause = self.reopen_for.clone()?;
        // A truncation that was abandoned may have got anywhere.
        let Some(log) = &self.log else {
            let expected = Expectations { redo: self.redo.clone(), ..Default::default() };
            return Some(OfflineLog::closed_for(cause, expected));
        };
        let expected = Expectations {
            end_offset: log.end_offset(),
            damaged_file: cause.damaged_file().map(Into::into),
            is_poisoned: log.is_poisoned(),
            redo: log.redo(),
        };
        Some(OfflineLog::closed_for(cause, expected))
    }

    /// Asks that the leader stop waiting for this follower, whose log cannot be written.
    pub fn leave_isr(
        &mut self,
        node_id: NodeId,
        image: &Image,
        now: Millis,
        effects: &mut Effects<T>,
    ) {
        self.failed_at = Some(now);
        if let Some(state) = image.partition(self.name.key)
            && ![NO_LEADER, node_id].contains(&state.leader)
            && let Some(proposal) = proposal_without_log(self.name.key, node_id, state)
        {
            effects.push(Effect::Propose(Box::new(proposal)));
        }
    }

    /// The log has failed a write or a sync, so another in-sync replica should lead.
    #[cold]
    pub(super) fn resign(&mut self, now: Millis) {
        self.failed_at = Some(now);
        self.replica.resign();
    }

    /// Counts and logs a write that the disk has refused.
    #[cold]
    pub(super) fn report_failed_append(&self, error: &Error) {
        ErrorCounter::StorageError.increment();
        log_limited!(error, "cannot append to {}: {error}", self.name);
    }
}
