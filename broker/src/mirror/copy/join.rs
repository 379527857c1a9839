//! What comes before a tap copies, at first and after every setback: making sure that the source's log is still the one
//! that was copied, and accounting for what it has deleted meanwhile. A log that is another one is never copied from,
//! and records are never passed over before the controller has stored a notice of them.

use std::ops::Range;

use ringlog_protocol::ErrorCode;
use ringlog_protocol::batch;

use super::exact::Orphans;
use super::intake::Intake;
use super::probe::{ONE_BATCH, Probe};
use super::puller::Puller;
use super::tap::{Merging, Tap};
use super::witness::{Testimony, Witness};
use crate::metadata::{Notice, Trouble};
use crate::shard::{Shard, now_ms};

/// A leader that has been deposed and does not know it yet also seems to have lost records. It is found out within the
/// source's session timeout, so copying is ended for good only if a shorter log persists for longer than that.
const TRUNCATION_PATIENCE_MS: i64 = 30_000;

/// A partition of which nothing has been copied cannot tell whether its topic is still the same, unless there are topic
/// ids. After an interruption it gives the others this long to find out.
const SIBLINGS_PATIENCE_MS: i64 = 4000;

/// How much is fetched at a time to look for the batches of open transactions.
const SEARCH_BYTES: i32 = 256 << 10;

pub(super) struct Join<'a> {
    puller: &'a Puller,
    shard: &'a Shard,
    probe: Probe<'a>,
    tap: &'a Tap,
    /// The offsets that the source has.
    source: Range<i64>,
}

/// For a link that is paused: takes note of the source's extent, and shows what has expired.
pub(super) fn observe(tap: &Tap, source: &Range<i64>) -> Result<(), Notice> {
    let position = tap.position()?;
    tap.show(expiry(tap, position, source.start));
    let gauge = &mut tap.state().gauge;
    gauge.hear(source.end);
    gauge.confirm(position.max(tap.first_offset.unwrap_or(0)), now_ms());
    Ok(())
}

/// What was gone before the link found the partition was never the link's to copy.
fn expiry(tap: &Tap, position: i64, start_offset: i64) -> Option<Notice> {
    let first_offset = if position == 0 { tap.first_offset? } else { position };
    let detail = "the source deleted these records before they were copied";
    (first_offset < start_offset)
        .then(|| tap.notice_of(Trouble::Expired, first_offset..start_offset, detail))
}

impl<'a> Join<'a> {
    pub(super) fn new(
        puller: &'a Puller,
        probe: Probe<'a>,
        tap: &'a Tap,
        source: Range<i64>,
    ) -> Self {
        Self { puller, shard: &puller.shard, probe, tap, source }
    }

    pub(super) async fn run(self) -> Result<(), Notice> {
        let Self { tap, ref source, .. } = self;
        self.check_held()?;
        let position = tap.position()?;
        tap.state().gauge.hear(source.end);
        self.verify(position).await?;
        let orphans = self.account_for_losses(position).await?;

        self.check_held()?;
        {
            let state = &mut *tap.state();
            (state.fetch_offset, state.orphans) = (position.max(source.start), orphans);
            (state.has_joined, state.is_verified, state.doubted_since_ms) = (true, true, None);
            state.is_astray = false;
            if position == 0 {
                state.gauge.note_empty(now_ms());
            }
        }
        if position < source.start && (source.is_empty() || tap.merging.is_some()) {
            Intake::new(self.puller).skip_to(tap, source.start)?;
        }
        Ok(())
    }

    fn check_held(&self) -> Result<(), Notice> {
        if self.puller.holds(self.tap) { Ok(()) } else { Err(Notice::default()) }
    }

    async fn verify(&self, position: i64) -> Result<(), Notice> {
        let Self { tap, ref source, .. } = *self;
        if position == 0 {
            return self.defer_to_siblings();
        }
        if source.end < position {
            let code = self.probe.fetch(tap, position, ONE_BATCH).await?.error_code;
            if code != ErrorCode::OFFSET_OUT_OF_RANGE {
                tap.check(code)?;
                return Err(
                    tap.unreachable("the source's leader does not show all its records yet")
                );
            }
            let sign = format!("it ends at offset {}, and the copy at {position}", source.end);
            return self.diverge(source.end..position, &sign, true).await;
        }

        let last = match &tap.merging {
            Some(Merging { ledger, label }) => Witness::of_place(&ledger.place(label.source_id)),
            None => self.witness_at(position - 1).await?,
        };
        let is_doubted = tap.state().doubted_since_ms.is_some();
        let sign = match self.hear(last).await? {
            Testimony::Same => return Ok(()),
            Testimony::Different => {
                "it has another record in the place of the last that was copied"
            }
            Testimony::Absent if is_doubted => "it was shorter than the copy for a while",
            Testimony::Absent => match self.hear_earliest().await? {
                Testimony::Different => "it has other records than those that were copied",
                Testimony::Same | Testimony::Absent => return Ok(()),
            },
        };
        self.diverge(position..position, sign, false).await
    }

    fn defer_to_siblings(&self) -> Result<(), Notice> {
        let image = self.shard.image();
        let topic = image.topic_by_id(self.tap.partition.key.topic_id);
        let has_siblings = topic.is_some_and(|topic| topic.partitions.len() > 1);
        let (state, now_ms) = (&mut *self.tap.state(), self.shard.steady_ms());
        if state.has_joined
            && has_siblings
            && self.source.end > 0
            && !self.has_topic_id()
            && now_ms - *state.doubted_since_ms.get_or_insert(now_ms) < SIBLINGS_PATIENCE_MS
        {
            return Err(self
                .tap
                .unreachable("it is not known yet that the topic is still the same"));
        }
        Ok(())
    }

    /// If so, the puller has seen that it is unchanged.
    fn has_topic_id(&self) -> bool {
        let image = self.shard.image();
        let topic = image.topic_by_id(self.tap.partition.key.topic_id);
        topic.and_then(|it| it.origin(self.tap.link_id)).is_some_and(|it| !it.topic_id.is_nil())
    }

    async fn witness_at(&self, offset: i64) -> Result<Option<Witness>, Notice> {
        let found = Witness::in_log(self.shard, &self.tap.partition, offset).await;
        Ok(found.map_err(|cause| self.tap.refusal_here(cause))?.map(|(witness, _)| witness))
    }

    async fn hear(&self, witness: Option<Witness>) -> Result<Testimony, Notice> {
        let Some(witness) = witness.filter(|it| self.source.contains(&it.offset)) else {
            return Ok(Testimony::Absent);
        };
        let records = self.probe.read(self.tap, witness.offset, ONE_BATCH).await?;
        Ok(witness.confront(self.shard, records).await)
    }

    /// About the oldest batch that both sides should have. A merged log does not know where that is.
    async fn hear_earliest(&self) -> Result<Testimony, Notice> {
        if self.tap.merging.is_some() {
            return Ok(Testimony::Absent);
        }
        let offset = self.tap.with_log(|log| log.start_offset().max(self.source.start))?;
        self.hear(self.witness_at(offset).await?).await
    }

    /// Reports that the source is not the log that was copied, as `sign` shows, and ends the copying of its topic.
    async fn diverge(&self, offsets: Range<i64>, sign: &str, may_pass: bool) -> Result<(), Notice> {
        let is_same_topic = self.has_topic_id() || self.hear_earliest().await? == Testimony::Same;
        let (kind, event) = match is_same_topic {
            true => (Trouble::Truncated, "the source has lost records that were copied"),
            false => {
                (Trouble::Recreated, "the source's topic was recreated, or has lost its records")
            }
        };
        let detail = format!("{event}: {sign}. The copy is left as it is");
        let notice = self.tap.notice_of(kind, offsets, detail);
        self.check_held()?;
        let now_ms = self.shard.steady_ms();
        let doubted_ms = now_ms - *self.tap.state().doubted_since_ms.get_or_insert(now_ms);
        if !(may_pass && is_same_topic && doubted_ms < TRUNCATION_PATIENCE_MS) {
            self.tap.file(self.shard, vec![notice.clone()], true).await?;
        }
        Err(notice)
    }

    /// Reports what has expired from `position` on, and returns the transactions whose markers may be gone.
    async fn account_for_losses(&self, position: i64) -> Result<Orphans, Notice> {
        let tap = self.tap;
        let mut orphans = Orphans::default();
        if tap.merging.is_none() {
            orphans = tap.with_log(Orphans::open_in)?;
        }
        let expired = expiry(tap, position, self.source.start);
        let mut gap_count = 0;
        if expired.is_some() && orphans.first_offset().is_some() {
            gap_count = self.first_batch_offset().await?.saturating_sub(position);
        }
        if gap_count <= 0 {
            self.keep_orphans(&mut orphans, position).await?;
        }
        let passage = orphans.check_gap(gap_count);
        if let Some(expired) = expired {
            let reason = "the source may have ended them among the expired records";
            let aborted = orphans.notice(tap, reason).filter(|_| gap_count > 0 && passage.is_ok());
            self.check_held()?;
            tap.file(self.shard, [expired].into_iter().chain(aborted).collect(), false).await?;
        }
        passage.map(|()| orphans).map_err(|cause| {
            tap.notice_of(Trouble::Undecided, position..position, cause.to_string())
        })
    }

    /// It is below the source's start if that batch is partly deleted, and beyond it after a compaction.
    async fn first_batch_offset(&self) -> Result<i64, Notice> {
        if self.source.is_empty() {
            return Ok(self.source.start);
        }
        let records = self.probe.read(self.tap, self.source.start, ONE_BATCH).await?;
        let first = batch::batches(&records).next().and_then(Result::ok);
        Ok(first.map_or(self.source.start, |batch| batch.header().base_offset()))
    }

    /// Of the transactions that are open here, keeps those whose markers the source may have compacted away. It removes
    /// a marker only after all of the transaction's batches, so those of which it has one are not among them.
    async fn keep_orphans(&self, open: &mut Orphans, position: i64) -> Result<(), Notice> {
        let is_compacted = self.tap.state().delete_retention_ms.is_some();
        // Batches below the source's start have expired. Their marker can then go too, but only after a while.
        let is_overdue = self.tap.is_overdue();
        open.retain(|first_offset| is_overdue || is_compacted && first_offset >= self.source.start);
        open.markers_are_kept = !is_overdue;
        let mut offset = self.source.start;
        while let Some(first_offset) = open.first_offset()
            && offset < position
        {
            offset = offset.max(first_offset);
            let records = self.probe.read(self.tap, offset, SEARCH_BYTES).await?;
            self.check_held()?;
            offset += 1;
            for batch in batch::batches(&records).map_while(Result::ok) {
                offset = offset.max(batch.header().next_offset());
                if batch.header().base_offset() < position {
                    open.forget_if_part_of(batch.header());
                }
            }
        }
        Ok(())
    }
}
