//! The way into a follower's log: where to fetch from, and what to do with the leader's response. Records are stored as
//! they came, and a log that turns out to differ is truncated.

use ringlog_common::log_limited;
use ringlog_protocol::messages::fetch::{EpochEndOffset, PartitionData};
use ringlog_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset};
use ringlog_replica::{FetchPosition, Millis, ReplicaError, Truncation};
use ringlog_storage::{EpochEnd, Error, Log, Redo, Workspace};

use super::{Effect, Effects, PartitionError, PartitionMachine, log_view};

/// A replica whose log has failed may be level with the leader, so it could rejoin the in-sync set
/// without writing anything, hold up the next write, and even be given the lead, for ever. After this
/// long the clients have written more, and it has to copy that to get back.
const REJOIN_DELAY_AFTER_FAILED_WRITE_MS: Millis = 10_000;

/// A truncation reads one segment, and looks nothing up.
const FILES_PER_TRUNCATION: usize = 1;

/// Whether a follower may fetch now.
pub enum NextFetch {
    From(FetchPosition),
    /// It has to stay away for so long.
    After(Millis),
    /// The log has to be synced, and [`synced_for_joining`](PartitionMachine::synced_for_joining) called.
    AfterSync,
    /// The log has failed a sync.
    Poisoned,
    /// The log is not there, or its last records are not safe enough to report. They may soon be, while it
    /// [is storing](PartitionMachine::is_storing).
    Unavailable,
}

/// What has come of a leader's response.
pub enum FetchResult {
    Stored,
    /// The log has to be truncated. If the response has records, [`copy`](PartitionMachine::copy) them after that.
    Diverged(PlannedTruncation),
    /// The log is being truncated, or the partition has retired.
    NoLog,
    /// The leader or the log has changed since the request.
    Outdated,
    Rejected(ErrorCode),
    Failed(PartitionError),
}

/// For [`begin_truncation`](PartitionMachine::begin_truncation).
#[derive(Clone, Copy, Debug)]
pub struct PlannedTruncation {
    /// Where the log ended when this was decided.
    position: FetchPosition,
    truncation: Truncation,
    /// How far the leader has this log's epochs, or `Offset::NONE`.
    reached_offset: Offset,
}

/// It has the partition's log, so its outcome must be handed back.
#[must_use]
pub struct TruncationJob(Log, Truncation);

/// For [`finish_truncation`](PartitionMachine::finish_truncation).
#[must_use]
pub struct TruncationOutcome(Log, Result<(), Error>);

impl TruncationJob {
    /// Waits for the disk.
    pub fn run(self) -> TruncationOutcome {
        let (Self(mut log, truncation), workspace) =
            (self, &mut Workspace::new(FILES_PER_TRUNCATION));
        let result = match truncation {
            Truncation::Truncate(offset) => log.truncate(workspace, offset),
            Truncation::Restart(offset) => log.restart_at(workspace, offset),
        };
        TruncationOutcome(log, result)
    }
}

impl<T> PartitionMachine<T> {
    #[inline]
    pub fn next_fetch(&self, now: Millis) -> NextFetch {
        // A replica that is in sync is waited for, and must not stay away.
        if let Some(failed_at) = self.failed_at.filter(|_| !self.replica.is_in_sync())
            && let delay_ms @ 1.. = failed_at + REJOIN_DELAY_AFTER_FAILED_WRITE_MS - now
        {
            return NextFetch::After(delay_ms);
        }
        let Some(log) = &self.log else { return NextFetch::Unavailable };
        if log.is_poisoned() || self.unsynced.has_failed() {
            NextFetch::Poisoned
        } else if log.committable_offset() < log.end_offset() {
            NextFetch::Unavailable
        } else if self.replica.must_sync(log_view(log), now) {
            NextFetch::AfterSync
        } else {
            NextFetch::From(self.replica.position(log_view(log)))
        }
    }

    /// The sync that [`NextFetch::AfterSync`] asked for in `leader_epoch` has succeeded.
    pub fn synced_for_joining(&mut self, leader_epoch: LeaderEpoch, now: Millis) {
        if self.replica.leader_epoch() == leader_epoch {
            self.replica.synced(now);
        }
    }

    /// Takes in the leader's response to a fetch from `sent`.
    pub fn handle_fetch_response(
        &mut self,
        workspace: &mut Workspace,
        sent: FetchPosition,
        data: &PartitionData,
        wall_ms: i64,
        effects: &mut Effects<T>,
    ) -> FetchResult {
        let Ok(log) = self.log_view() else { return FetchResult::NoLog };
        if !self.replica.awaits_answer_to(sent, log) {
            return FetchResult::Outdated;
        }
        let EpochEndOffset { epoch, end_offset } = data.diverging_epoch;
        // No record can be of a later epoch than the leader's. One that says so is damaged.
        let leader_end = match sent.last_epoch > sent.leader_epoch {
            true => EpochEnd { epoch: sent.leader_epoch, end_offset: sent.end_offset },
            false => EpochEnd { epoch: LeaderEpoch(epoch), end_offset: Offset(end_offset) },
        };
        let diverged =
            leader_end.end_offset.is_known().then(|| self.replica.diverged(leader_end, log));
        let truncation = match (data.error_code, diverged) {
            (ErrorCode::NONE | ErrorCode::UNKNOWN_LEADER_EPOCH, Some(truncation)) => truncation,
            (ErrorCode::NONE, None) => match self.copy(workspace, data, wall_ms, effects) {
                Ok(()) => return FetchResult::Stored,
                Err(PartitionError::Storage(error)) => match *error {
                    // After DeleteRecords a log may start in the middle of a batch, which comes whole.
                    Error::Overlap { base_offset, .. } if sent.start_offset == sent.end_offset => {
                        Truncation::Restart(base_offset)
                    }
                    _ => return FetchResult::Failed(PartitionError::Storage(error)),
                },
                Err(error) => return FetchResult::Failed(error),
            },
            (ErrorCode::OFFSET_OUT_OF_RANGE, _) => {
                Truncation::Restart(Offset(data.log_start_offset))
            }
            (code, _) => return FetchResult::Rejected(code),
        };
        let reached_offset = Offset(end_offset);
        FetchResult::Diverged(PlannedTruncation { position: sent, truncation, reached_offset })
    }

    /// Stores the leader's records, and moves both ends of what may be read after the leader's.
    pub fn copy(
        &mut self,
        workspace: &mut Workspace,
        data: &PartitionData,
        wall_ms: i64,
        effects: &mut Effects<T>,
    ) -> Result<(), PartitionError> {
        let (records, epoch) = (data.records.as_slice(), self.replica.leader_epoch());
        if !records.is_empty() {
            let appended = self.log_mut()?.append_copies(workspace, records, epoch, wall_ms);
            if let Some(error) = appended.as_ref().err().filter(|error| error.is_disk_failure()) {
                self.report_failed_append(error);
            }
            self.await_disk(effects);
            self.checked(appended, effects)?;
            effects.push(Effect::Copied { bytes: records.len() as u64 });
        }
        self.replica.copied(Offset(data.high_watermark), self.log()?.end_offset());
        self.follow_up(effects);

        let start_offset = Offset(data.log_start_offset).min(self.replica.high_watermark());
        let log = self.log_mut()?;
        if start_offset > log.start_offset() {
            let job = log.delete_records_before(workspace, start_offset)?;
            effects.push(Effect::Delete(Box::new(job)));
        }
        Ok(())
    }

    /// Notes that `node`, which leads in `leader_epoch` if that is one, has nothing for the log's holes. The log may
    /// have to be cut for that.
    pub fn lacked_by(
        &mut self,
        node: NodeId,
        leader_epoch: LeaderEpoch,
    ) -> Result<Option<PlannedTruncation>, PartitionError> {
        let log = log_view(self.log.as_ref().ok_or(PartitionError::Unknown)?);
        let (position, reached_offset) = (self.replica.position(log), Offset::NONE);
        let truncation = self.replica.lacked_by(node, leader_epoch, log);
        Ok(truncation.map(|truncation| PlannedTruncation { position, truncation, reached_offset }))
    }

    /// Hands the log to a job, or returns `None` while it is busy. It fails if the plan is outdated, or would drop
    /// committed records, of which the controller is then told.
    pub fn begin_truncation(
        &mut self,
        workspace: &mut Workspace,
        PlannedTruncation { position, truncation, reached_offset }: PlannedTruncation,
        effects: &mut Effects<T>,
    ) -> Result<Option<TruncationJob>, PartitionError> {
        let (log, name) = (self.log.as_mut().ok_or(PartitionError::Unknown)?, &self.name);
        if log.is_busy() {
            return Ok(None);
        }
        if !self.replica.awaits_answer_to(position, log_view(log)) {
            return Err(ReplicaError::FencedEpoch.into());
        }
        let is_compacted = log.config().cleanup_policy.compact;
        let reached_offset = if is_compacted { reached_offset } else { Offset::NONE };
        if !self.replica.allows(truncation, reached_offset, log_view(log)) {
            let high_watermark = self.replica.high_watermark();
            log_limited!(
                error,
                "{name} has committed records up to offset {high_watermark} that its leader lacks, and does not yet {truncation}"
            );
            self.follow_up(effects);
            return Err(ReplicaError::FencedEpoch.into());
        }
        let end_offset = position.end_offset;
        tracing::info!(
            "{name} ends at offset {end_offset}, unlike its leader, and will {truncation}"
        );
        log.close_files(workspace);
        (self.is_truncating, self.redo) = (true, log.redo());
        Ok(self.log.take().map(|log| TruncationJob(log, truncation)))
    }

    /// Whether a [`TruncationJob`] has the log. The role must stay as it is meanwhile.
    pub fn is_truncating(&self) -> bool {
        self.is_truncating
    }

    /// For a job whose outcome will never come, since its disk hangs. The log has to be opened again.
    pub fn abandon_truncation(&mut self, cause: Error, effects: &mut Effects<T>) -> PartitionError {
        let cause = std::sync::Arc::new(cause);
        self.is_truncating = false;
        self.reopen(cause.clone(), effects);
        PartitionError::Storage(cause)
    }

    pub fn finish_truncation(
        &mut self,
        TruncationOutcome(log, result): TruncationOutcome,
        effects: &mut Effects<T>,
    ) -> Result<(), PartitionError> {
        self.replica.repaired(log_view(&log));
        (self.log, self.is_truncating, self.redo) = (Some(log), false, Redo::default());
        self.await_disk(effects);
        self.follow_up(effects);
        self.checked(result, effects)
    }
}
