//! The state of copying one source partition into a partition that this shard leads, for one leader
//! epoch. It keeps nothing that the next leader would need: its position is the log end offset, or
//! in merge mode comes from the partition's [`MergePositions`].

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::time::Instant;

use ringlog_common::clock::now_ms;
use ringlog_common::log_limited;
use ringlog_controller::AddNotices;
use ringlog_metadata::{Link, Notice, NoticeKind, SourceTopic};
use ringlog_protocol::messages::link::Resolution;
use ringlog_protocol::{ErrorCode, LeaderEpoch, Offset};
use ringlog_shard::{Partition, PartitionError, Shard};
use uuid::Uuid;

use super::fingerprint::Fingerprint;
use super::lag::{LagTracker, MirrorProgress};
use super::merge::OriginLabel;
use super::open_transactions::OpenTransactions;
use super::outcomes::OutcomeTracker;
use super::positions::MergePositions;

/// Most failures only mean that a leader has moved, so they are reported only after this many in a
/// row.
const FAILURES_BEFORE_REPORT: u32 = 4;

pub(super) struct MirrorPartition {
    pub(super) link_id: Uuid,
    pub(super) partition: Rc<Partition>,
    pub(super) leader_epoch: LeaderEpoch,
    /// The topic's name at the source.
    pub(super) topic: String,
    /// The source's log start offset when the link found the topic, if that is known.
    pub(super) first_offset: Option<Offset>,
    pub(super) merge: Option<MergeState>,
    /// The generation of the link context that it was last added to.
    pub(super) generation: Cell<Option<u64>>,
    phase: Cell<Phase>,
    state: RefCell<State>,
}

pub(super) struct MergeState {
    pub(super) positions: Rc<MergePositions>,
    pub(super) label: OriginLabel,
}

/// The phase only ever moves down this list.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Phase {
    Copying,
    Halted,
    Sealing,
    Sealed,
    Closed,
}

#[derive(Default)]
pub(super) struct State {
    /// The next offset to fetch. It is beyond the position if the source has deleted what lies
    /// between.
    pub(super) fetch_offset: Offset,
    pub(super) outcomes: OutcomeTracker,
    pub(super) lag: LagTracker,
    pub(super) is_loaded: bool,
    pub(super) was_validated: bool,
    /// When the source was last known to be the log that was copied. An interruption that could
    /// hide a change clears it.
    pub(super) verified_at: Option<Instant>,
    /// The value of `verified_at` when the source last returned OFFSET_OUT_OF_RANGE, which cannot
    /// hide a change.
    pub(super) out_of_range_at: Option<Instant>,
    /// Since when there has been no record by which to recognise the source.
    pub(super) unverifiable_since: Option<Instant>,
    /// Whether the source names another leader than the broker that it is fetched from.
    pub(super) has_new_leader: bool,
    /// See [`SourceTopic::delete_retention_ms`].
    pub(super) delete_retention_ms: Option<i64>,
    /// A notice already says that tombstones may be missing below this offset.
    pub(super) warned_offset: Offset,
    /// Where the copied records end, in a log to which sealing may have added markers.
    pub(super) sealed_offset: Option<Offset>,
    /// Since when the source has seemed not to be the log that was copied, by the shard's steady
    /// clock.
    pub(super) diverged_since_ms: Option<i64>,
    failures: u32,
    problem: Option<Notice>,
}

impl MirrorPartition {
    /// `positions` is given in merge mode only.
    pub(super) fn new(
        link: &Link,
        origin: &SourceTopic,
        partition: Rc<Partition>,
        positions: Option<Rc<MergePositions>>,
    ) -> Self {
        let index = partition.key.index;
        let label = || OriginLabel::new(&link.source_cluster_id, &origin.topic, index);
        Self {
            link_id: link.id,
            leader_epoch: partition.leader_epoch(),
            topic: origin.topic.clone(),
            first_offset: origin
                .start_offsets
                .get(index as usize)
                .copied()
                .filter(|&it| it.is_known()),
            merge: positions.map(|positions| MergeState { positions, label: label() }),
            generation: Cell::new(None),
            phase: Cell::new(Phase::Copying),
            state: RefCell::new(State { lag: LagTracker::new(now_ms()), ..State::default() }),
            partition,
        }
    }

    pub(super) fn index(&self) -> i32 {
        self.partition.key.index
    }

    pub(super) fn positions(&self) -> Option<&Rc<MergePositions>> {
        self.merge.as_ref().map(|merge| &merge.positions)
    }

    /// Never hold it across a wait.
    pub(super) fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    /// Whether it was made for this replica, in the leader epoch that the replica is in.
    pub(super) fn leads(&self, partition: &Rc<Partition>) -> bool {
        Rc::ptr_eq(&self.partition, partition) && self.leader_epoch == partition.leader_epoch()
    }

    pub(super) fn phase(&self) -> Phase {
        self.phase.get()
    }

    /// Returns false if it had already reached that phase or a later one.
    pub(super) fn enter(&self, phase: Phase) -> bool {
        let is_later = self.phase.get() < phase;
        if is_later {
            self.phase.set(phase);
            self.clear_problem();
        }
        is_later
    }

    pub(super) fn halt(&self) {
        self.enter(Phase::Halted);
    }

    pub(super) fn close(&self) {
        self.enter(Phase::Closed);
    }

    /// Reads from the local log what must be known before the first fetch.
    pub(super) async fn load(&self, shard: &Shard) -> Result<(), Notice> {
        if self.state().is_loaded {
            return Ok(());
        }
        if let Some(positions) = self.positions() {
            positions.load(shard).await.map_err(|cause| self.local_error(cause))?;
        }
        let (position, end_offset) = (self.position()?, self.end_offset()?);
        let last = Fingerprint::in_log(shard, &self.partition, end_offset - 1).await;
        let state = &mut *self.state();
        // The link may have changed during the wait, and its new fetcher may be copying by now.
        if state.is_loaded {
            return Ok(());
        }
        if let (Ok(Some((_, timestamp_ms))), Offset(1..)) = (last, position) {
            state.lag.resume_from(timestamp_ms);
        }
        if self.merge.is_some() {
            state.lag.await_replication(end_offset, position);
        }
        (state.is_loaded, state.fetch_offset) = (true, position);
        Ok(())
    }

    /// The source offset after the last one that the local log holds.
    pub(super) fn position(&self) -> Result<Offset, Notice> {
        match &self.merge {
            Some(MergeState { positions, label }) => Ok(positions.get(label.source_id).next_offset),
            None => self.end_offset(),
        }
    }

    pub(super) fn end_offset(&self) -> Result<Offset, Notice> {
        self.with_log(|log| log.end_offset())
    }

    pub(super) fn with_log<T>(
        &self,
        read: impl FnOnce(&ringlog_storage::Log) -> T,
    ) -> Result<T, Notice> {
        self.partition.log().map(|log| read(&log)).map_err(|cause| self.local_error(cause))
    }

    /// Whether it is so far behind that the source may have removed tombstones and markers that it
    /// needs.
    pub(super) fn is_behind_tombstones(&self) -> bool {
        let State { delete_retention_ms, lag, .. } = &*self.state();
        delete_retention_ms.is_some_and(|kept_ms| lag.backlog_age_ms(now_ms()) > kept_ms)
    }

    /// Whether the log here has records of this source, as far as is known.
    pub(super) fn has_records(&self) -> bool {
        let is_empty = self.with_log(|log| log.start_offset() == log.end_offset()) == Ok(true);
        let is_loaded = self.state().is_loaded;
        !is_empty && (!is_loaded || self.position() != Ok(Offset(0)))
    }

    /// What an operator has resolved for `offset` of this partition, the oldest first.
    pub(super) fn resolutions<'a>(
        &self,
        link: &'a Link,
        offset: Offset,
    ) -> impl DoubleEndedIterator<Item = &'a Resolution> + use<'a> {
        let own = (self.partition.key.topic_id, self.index(), offset);
        link.resolutions.iter().filter(move |it| (it.topic_id, it.partition, it.offset) == own)
    }

    pub(super) fn progress(&self) -> MirrorProgress {
        let open_transactions =
            self.with_log(|log| OpenTransactions::open_in(log).iter().len() as i32);
        let has_records = self.has_records();
        let high_watermark = self.partition.replica().high_watermark();
        let State { lag, problem, failures, verified_at, sealed_offset, outcomes, .. } =
            &mut *self.state();
        let copied_offset = match &self.merge {
            Some(MergeState { positions, label }) => lag
                .replicated_position(high_watermark)
                .unwrap_or_else(|| positions.saved(label.source_id).next_offset),
            None => high_watermark.min(sealed_offset.unwrap_or(Offset::MAX)),
        };
        let problem = problem.clone().filter(|problem| is_reported(problem, *failures));
        let wanted_from = copied_offset.max(self.first_offset.unwrap_or(Offset(0)));
        let (lag_records, lag_ms) = lag.measure(wanted_from, problem.is_some(), now_ms());
        MirrorProgress {
            link_id: self.link_id,
            key: self.partition.key,
            copied_offset,
            source_end_offset: lag.source_end_offset(),
            lag_records,
            lag_ms,
            is_verified: verified_at.is_some() && self.partition.replica().latest_offset().is_ok(),
            is_sealed: self.phase() == Phase::Sealed,
            problem,
            open_transactions: open_transactions.unwrap_or(-1),
            has_records,
            verified_age_ms: verified_at.map_or(-1, |then| then.elapsed().as_millis() as i64),
            outcomes: outcomes.ended.clone(),
        }
    }

    /// Returns the number of consecutive failures.
    pub(super) fn record_failure(&self, failure: Notice) -> u32 {
        let state = &mut *self.state();
        state.failures = state.failures.saturating_add(1);
        if state.failures == FAILURES_BEFORE_REPORT {
            log_limited!(warn, "mirroring is held up: {failure}");
        }
        if !matches!(
            failure.kind,
            NoticeKind::OldFormat | NoticeKind::Corrupt | NoticeKind::Undecided
        ) {
            state.verified_at = None;
        }
        // A problem that is reported is not replaced by one that is not.
        if is_reported(&failure, state.failures) || state.problem.is_none() {
            state.problem = Some(failure);
        }
        state.failures
    }

    /// Treats the source as unverified, since it may change unnoticed from now on.
    pub(super) fn forget_verification(&self) {
        let state = &mut *self.state();
        (state.verified_at, state.out_of_range_at, state.unverifiable_since) = (None, None, None);
    }

    /// When the source was last verified, if only bad or deleted records have blocked the partition
    /// since.
    pub(super) fn last_verified_at(&self) -> Option<Instant> {
        let state = self.state();
        state.verified_at.or(state.out_of_range_at)
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.state().failures >= FAILURES_BEFORE_REPORT
    }

    /// Reports `problem` without counting it as a failure.
    pub(super) fn set_problem(&self, problem: Option<Notice>) {
        let state = &mut *self.state();
        (state.failures, state.problem) = (0, problem);
    }

    pub(super) fn clear_problem(&self) {
        self.set_problem(None);
    }

    pub(super) fn notice(&self, kind: NoticeKind, detail: impl Into<String>) -> Notice {
        let notice = Notice::new(kind, &self.partition.topic_name, detail);
        Notice { partition: self.index(), time_ms: now_ms(), ..notice }
    }

    /// A notice about these offsets of the source.
    pub(super) fn notice_for_offsets(
        &self,
        kind: NoticeKind,
        offsets: std::ops::Range<Offset>,
        detail: impl Into<String>,
    ) -> Notice {
        Notice { first_offset: offsets.start, end_offset: offsets.end, ..self.notice(kind, detail) }
    }

    pub(super) fn unreachable(&self, cause: impl ToString) -> Notice {
        self.notice(NoticeKind::Unreachable, cause.to_string())
    }

    pub(super) fn local_error(&self, cause: PartitionError) -> Notice {
        self.notice(NoticeKind::Refused, format!("the copy cannot be written: {cause}"))
    }

    /// Turns the source's error code for this partition into a result.
    pub(super) fn check(&self, code: ErrorCode) -> Result<(), Notice> {
        let kind = match code {
            ErrorCode::NONE => return Ok(()),
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => NoticeKind::Gone,
            _ if code.is_retriable() || code == ErrorCode::OFFSET_OUT_OF_RANGE => {
                NoticeKind::Unreachable
            }
            _ => NoticeKind::Refused,
        };
        let state = &mut *self.state();
        state.out_of_range_at =
            state.verified_at.filter(|_| code == ErrorCode::OFFSET_OUT_OF_RANGE);
        Err(self.notice(kind, format!("the source answers {code} for {}", self.topic)))
    }

    /// Has the controller store the notices. With `halts`, it also stops copying the whole topic
    /// permanently.
    pub(super) async fn store_notices(
        &self,
        shard: &Shard,
        notices: Vec<Notice>,
        halts: bool,
    ) -> Result<(), Notice> {
        let halts = halts.then_some(self.partition.key.topic_id);
        let command = AddNotices { link_id: self.link_id, notices, halts };
        match shard.command(&command, 0).await {
            Ok(result) if result.error_code == ErrorCode::NONE => Ok(()),
            // The notice is reported as a problem until it is stored.
            _ => Err(command.notices.into_iter().next().unwrap_or_default()),
        }
    }
}

/// A brief outage or a change of leader at the source is not worth reporting.
fn is_reported(problem: &Notice, failures: u32) -> bool {
    failures >= FAILURES_BEFORE_REPORT
        || !matches!(problem.kind, NoticeKind::Unreachable | NoticeKind::Gone)
}
