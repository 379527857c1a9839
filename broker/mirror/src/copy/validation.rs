//! Validates a partition's position before it is fetched, at first and after every failure. It
//! checks that the source's log is still the one that was copied, and accounts for records that the
//! source has deleted meanwhile. Nothing is copied from a log that is or may be another one, and no
//! records are skipped before the controller has stored a notice of them.

use std::ops::Range;
use std::time::{Duration, Instant};

use ringlog_common::clock::now_ms;
use ringlog_metadata::{Notice, NoticeKind, SourceTopic};
use ringlog_protocol::batch::Batch;
use ringlog_protocol::messages::link::Finding;
use ringlog_protocol::{ErrorCode, Offset};
use ringlog_shard::Shard;

use super::append::Appender;
use super::context::LinkContext;
use super::endpoint::{LeaderEndpoint, ONE_BATCH};
use super::fingerprint::{Comparison, Fingerprint};
use super::open_transactions::OpenTransactions;
use super::partition::{MergeState, MirrorPartition};

/// A deposed leader that does not know it yet also seems to have lost records. That ends within the
/// source's session timeout, so copying is halted only if the log stays shorter for longer than
/// that.
const TRUNCATION_GRACE_MS: i64 = 30_000;

/// How long a partition that cannot verify its topic waits for another one to, before it reports a
/// problem.
const OTHER_PARTITIONS_TIMEOUT: Duration = Duration::from_secs(4);

/// How old another partition's verification may be, for a partition that has had no interruption. A
/// verification is renewed with every fetch, twice a second.
const OTHER_VERIFICATION_AGE_MAX: Duration = Duration::from_secs(2);

/// A partition that a bad batch blocks, or that retention overtakes, is retried within this time,
/// which does not count as an interruption.
const RETRY_SILENCE_MAX: Duration = Duration::from_secs(3);

/// How long an operator's `--same-topic` is valid. It must not cover a later interruption.
const RESOLUTION_VALID_MS: i64 = 600_000;

/// How many of the source's batches are tried for a record that the copy has too.
const COMPARISONS_MAX: usize = 64;

pub(super) struct Validation<'a> {
    context: &'a LinkContext,
    shard: &'a Shard,
    endpoint: LeaderEndpoint<'a>,
    mirror: &'a MirrorPartition,
    /// The offsets that the source has.
    source: Range<Offset>,
}

/// Updates the lag of a paused link's partition, and reports records that the source has deleted.
pub(super) fn observe(mirror: &MirrorPartition, source: &Range<Offset>) -> Result<(), Notice> {
    let position = mirror.position()?;
    mirror.set_problem(expiry(mirror, position, source.start));
    let lag = &mut mirror.state().lag;
    lag.set_source_end(source.end);
    lag.confirm(position.max(mirror.first_offset.unwrap_or(Offset(0))), now_ms());
    Ok(())
}

/// The notice for records that the source deleted before they were copied. Those that were deleted
/// before the link was added do not count.
fn expiry(mirror: &MirrorPartition, position: Offset, start_offset: Offset) -> Option<Notice> {
    let first_offset =
        if position == Offset(0) { mirror.first_offset.unwrap_or(Offset(0)) } else { position };
    let detail = match (position, mirror.first_offset) {
        (Offset(0), None) => {
            "the source deleted these records before they were copied, or before the link was added"
        }
        _ => "the source deleted these records before they were copied",
    };
    (first_offset < start_offset)
        .then(|| mirror.notice_for_offsets(NoticeKind::Expired, first_offset..start_offset, detail))
}

impl<'a> Validation<'a> {
    pub(super) fn new(
        context: &'a LinkContext,
        endpoint: LeaderEndpoint<'a>,
        mirror: &'a MirrorPartition,
        source: Range<Offset>,
    ) -> Self {
        Self { context, shard: &context.shard, endpoint, mirror, source }
    }

    pub(super) async fn run(self) -> Result<(), Notice> {
        let Self { mirror, ref source, .. } = self;
        self.check_active()?;
        let (position, began_at) = (mirror.position()?, Instant::now());
        mirror.state().lag.set_source_end(source.end);
        self.verify(position).await?;
        if let Some(expired) = expiry(mirror, position, source.start) {
            self.check_active()?;
            mirror.store_notices(self.shard, vec![expired], false).await?;
        }

        self.check_active()?;
        let open = mirror.with_log(OpenTransactions::open_in)?;
        {
            let state = &mut *mirror.state();
            state.fetch_offset = position.max(source.start);
            (state.was_validated, state.has_new_leader, state.verified_at) =
                (true, false, Some(began_at));
            (state.diverged_since_ms, state.unverifiable_since) = (None, None);
            state.outcomes.watch(&open);
            if position == Offset(0) {
                state.lag.note_empty(now_ms());
            }
        }
        if position < source.start && (source.is_empty() || mirror.merge.is_some()) {
            Appender::new(self.context).skip_to(self.endpoint, mirror, source.start).await?;
            // The open transactions ended in the gap, so the next markers belong to other
            // transactions.
            let open = mirror.with_log(OpenTransactions::open_in)?;
            mirror.state().outcomes.watch(&open);
        }
        Ok(())
    }

    fn check_active(&self) -> Result<(), Notice> {
        if self.context.is_active(self.mirror) { Ok(()) } else { Err(Notice::default()) }
    }

    async fn verify(&self, position: Offset) -> Result<(), Notice> {
        let Self { mirror, ref source, .. } = *self;
        if position == Offset(0) {
            return self.verify_without_record(position).await;
        }
        if source.end < position {
            let code = self.endpoint.fetch(mirror, position, ONE_BATCH).await?.error_code;
            if code != ErrorCode::OFFSET_OUT_OF_RANGE {
                mirror.check(code)?;
                return Err(
                    mirror.unreachable("the source's leader does not show all its records yet")
                );
            }
            let evidence = format!("it ends at offset {}, and the copy at {position}", source.end);
            return self.diverge(source.end..position, &evidence, true).await;
        }

        let last = match &mirror.merge {
            Some(MergeState { positions, label }) => {
                Fingerprint::of_position(&positions.get(label.source_id))
            }
            None => self.fingerprint_at(position - 1).await?,
        };
        let seemed_diverged = mirror.state().diverged_since_ms.is_some();
        let evidence = match self.compare(last).await? {
            Comparison::Same => return Ok(()),
            Comparison::Different => {
                "it has another record in the place of the last that was copied"
            }
            Comparison::Absent if seemed_diverged => "it was shorter than the copy for a while",
            Comparison::Absent => match self.compare_earliest().await? {
                Comparison::Different => "it has other records than those that were copied",
                Comparison::Same => return Ok(()),
                Comparison::Absent => return self.verify_without_record(position).await,
            },
        };
        self.diverge(position..position, evidence, false).await
    }

    /// Verifies a partition that has no record in common with the source. A topic is recreated as a
    /// whole, so it is enough that another partition has verified it. A topic with no records at
    /// all needs no verifying, since there is nothing to mix with another topic's records.
    async fn verify_without_record(&self, position: Offset) -> Result<(), Notice> {
        let Self { mirror, ref source, .. } = *self;
        let is_resolved = (mirror.resolutions(&self.context.link, position)).any(|it| {
            it.finding == Finding::SameTopic && now_ms() - it.time_ms < RESOLUTION_VALID_MS
        });
        let is_recently_verified =
            mirror.last_verified_at().is_some_and(|then| then.elapsed() < RETRY_SILENCE_MAX);
        if self.has_topic_id() || is_resolved || is_recently_verified {
            return Ok(());
        }
        let is_empty = !mirror.has_records() && position <= source.start;
        let other_count = self.origin(|origin| origin.partitions - 1).unwrap_or(0) as usize;
        let since = *mirror.state().unverifiable_since.get_or_insert_with(Instant::now);
        if other_count > 0 {
            let (others, key) = (self.context.other_partitions().await, mirror.partition.key);
            let is_interrupted = mirror.state().was_validated;
            let period = since.elapsed().max(if is_interrupted {
                Duration::ZERO
            } else {
                OTHER_VERIFICATION_AGE_MAX
            });
            if others.have_verified(key, period) || is_empty && others.are_empty(key, other_count) {
                return Ok(());
            }
            if is_empty || since.elapsed() < OTHER_PARTITIONS_TIMEOUT {
                return Err(
                    mirror.unreachable("it is not known yet that the topic is still the same")
                );
            }
        } else if is_empty {
            return Ok(());
        }
        let detail = "the source's topic may have been recreated: it has no id, and none of the records that were \
                      copied is left to compare. The partition waits. If it is the same topic, say so with \
                      `ringlog mirror resolve --same-topic`";
        Err(mirror.notice_for_offsets(NoticeKind::Recreated, position..position, detail))
    }

    /// If the topic has an id, the leader lookup has already checked that it is unchanged.
    fn has_topic_id(&self) -> bool {
        self.origin(|origin| !origin.topic_id.is_nil()).unwrap_or(false)
    }

    fn origin<T>(&self, read: impl FnOnce(&SourceTopic) -> T) -> Option<T> {
        let image = self.shard.image();
        image.topic_by_id(self.mirror.partition.key.topic_id)?.origin(self.mirror.link_id).map(read)
    }

    async fn fingerprint_at(&self, offset: Offset) -> Result<Option<Fingerprint>, Notice> {
        let found = Fingerprint::in_log(self.shard, &self.mirror.partition, offset).await;
        Ok(found
            .map_err(|cause| self.mirror.local_error(cause))?
            .map(|(fingerprint, _)| fingerprint))
    }

    async fn compare(&self, fingerprint: Option<Fingerprint>) -> Result<Comparison, Notice> {
        let Some(fingerprint) = fingerprint.filter(|it| self.source.contains(&it.offset)) else {
            return Ok(Comparison::Absent);
        };
        let records = self.endpoint.read(self.mirror, fingerprint.offset, ONE_BATCH).await?;
        Ok(fingerprint.compare_with_fetched(self.shard, records).await)
    }

    /// Compares the oldest record that both logs have. A merged log cannot find that record.
    async fn compare_earliest(&self) -> Result<Comparison, Notice> {
        let Self { mirror, shard, ref source, .. } = *self;
        let held = mirror.with_log(|log| log.start_offset()..log.end_offset())?;
        let mut offset = held.start.max(source.start);
        for _ in (0..COMPARISONS_MAX).take_while(|_| mirror.merge.is_none()) {
            if offset >= held.end.min(source.end) {
                break;
            }
            let records = self.endpoint.read(mirror, offset, ONE_BATCH).await?;
            let Ok(batch) = Batch::parse(&records) else { break };
            offset = batch.header().next_offset().max(offset + 1);
            if let Some((fingerprint, _)) =
                shard.blocking(move || Fingerprint::last_in(&records)).await
            {
                match fingerprint.compare_with_log(shard, &mirror.partition).await {
                    Ok(Comparison::Absent) => {}
                    comparison => return comparison.map_err(|cause| mirror.local_error(cause)),
                }
            }
        }
        Ok(Comparison::Absent)
    }

    /// Reports that the source is not the log that was copied, as `evidence` shows, and halts its
    /// topic.
    async fn diverge(
        &self,
        offsets: Range<Offset>,
        evidence: &str,
        may_be_transient: bool,
    ) -> Result<(), Notice> {
        let is_same_topic =
            self.has_topic_id() || self.compare_earliest().await? == Comparison::Same;
        let (kind, event) = match is_same_topic {
            true => (NoticeKind::Truncated, "the source has lost records that were copied"),
            false => {
                (NoticeKind::Recreated, "the source's topic was recreated, or has lost its records")
            }
        };
        let detail = format!("{event}: {evidence}. The copy is left as it is");
        let notice = self.mirror.notice_for_offsets(kind, offsets, detail);
        self.check_active()?;
        let now_ms = self.shard.steady_ms();
        let diverged_ms = now_ms - *self.mirror.state().diverged_since_ms.get_or_insert(now_ms);
        if !(may_be_transient && is_same_topic && diverged_ms < TRUNCATION_GRACE_MS) {
            self.mirror.store_notices(self.shard, vec![notice.clone()], true).await?;
        }
        Err(notice)
    }
}
