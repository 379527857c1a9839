//! What comes before a tap copies, at first and after every setback: making sure that the source's log is still the one
//! that was copied, and accounting for what it has deleted meanwhile. A log that is another one, or may be, is never
//! copied from, and records are never passed over before the controller has stored a notice of them.

use std::ops::Range;
use std::time::{Duration, Instant};

use ringlog_common::clock::now_ms;
use ringlog_metadata::{Notice, NoticeKind, SourceTopic};
use ringlog_protocol::batch::Batch;
use ringlog_protocol::messages::link::Finding;
use ringlog_protocol::{ErrorCode, Offset};
use ringlog_shard::Shard;

use super::intake::Intake;
use super::orphans::Orphans;
use super::probe::{ONE_BATCH, Probe};
use super::puller::Puller;
use super::tap::{Merging, Tap};
use super::witness::{Testimony, Witness};

/// A leader that has been deposed and does not know it yet also seems to have lost records. It is found out within the
/// source's session timeout, so copying is ended for good only if a shorter log persists for longer than that.
const TRUNCATION_PATIENCE_MS: i64 = 30_000;

/// For how long a partition that cannot recognise its topic waits for the others to, before that is a problem.
const SIBLINGS_PATIENCE: Duration = Duration::from_secs(4);

/// How old the word of another partition may be, for one that has seen no interruption. It renews that twice a second.
const SIBLINGS_WORD_AGE: Duration = Duration::from_secs(2);

/// A partition that a batch holds up, or that retention overtakes, joins again within this time, and has not lost touch with the source then.
const RETRY_SILENCE_MAX: Duration = Duration::from_secs(3);

/// For how long an operator's word counts that a topic is the same. It says nothing of a later interruption.
const OPERATORS_WORD_MS: i64 = 600_000;

/// How many of the source's batches are tried for a record that the copy has too.
const WITNESSES_MAX: usize = 64;

pub(super) struct Join<'a> {
    puller: &'a Puller,
    shard: &'a Shard,
    probe: Probe<'a>,
    tap: &'a Tap,
    /// The offsets that the source has.
    source: Range<Offset>,
}

/// For a link that is paused: takes note of the source's extent, and shows what has expired.
pub(super) fn observe(tap: &Tap, source: &Range<Offset>) -> Result<(), Notice> {
    let position = tap.position()?;
    tap.show(expiry(tap, position, source.start));
    let gauge = &mut tap.state().gauge;
    gauge.hear(source.end);
    gauge.confirm(position.max(tap.first_offset.unwrap_or(Offset(0))), now_ms());
    Ok(())
}

/// What was gone before the link was added was never the link's to copy.
fn expiry(tap: &Tap, position: Offset, start_offset: Offset) -> Option<Notice> {
    let first_offset =
        if position == Offset(0) { tap.first_offset.unwrap_or(Offset(0)) } else { position };
    let detail = match (position, tap.first_offset) {
        (Offset(0), None) => {
            "the source deleted these records before they were copied, or before the link was added"
        }
        _ => "the source deleted these records before they were copied",
    };
    (first_offset < start_offset)
        .then(|| tap.notice_of(NoticeKind::Expired, first_offset..start_offset, detail))
}

impl<'a> Join<'a> {
    pub(super) fn new(
        puller: &'a Puller,
        probe: Probe<'a>,
        tap: &'a Tap,
        source: Range<Offset>,
    ) -> Self {
        Self { puller, shard: &puller.shard, probe, tap, source }
    }

    pub(super) async fn run(self) -> Result<(), Notice> {
        let Self { tap, ref source, .. } = self;
        self.check_held()?;
        let (position, began_at) = (tap.position()?, Instant::now());
        tap.state().gauge.hear(source.end);
        self.verify(position).await?;
        if let Some(expired) = expiry(tap, position, source.start) {
            self.check_held()?;
            tap.file(self.shard, vec![expired], false).await?;
        }

        self.check_held()?;
        let open = tap.with_log(Orphans::open_in)?;
        {
            let state = &mut *tap.state();
            state.fetch_offset = position.max(source.start);
            (state.has_joined, state.is_astray, state.verified_at) = (true, false, Some(began_at));
            (state.doubted_since_ms, state.unverifiable_since) = (None, None);
            state.outcomes.watch(&open);
            if position == Offset(0) {
                state.gauge.note_empty(now_ms());
            }
        }
        if position < source.start && (source.is_empty() || tap.merging.is_some()) {
            Intake::new(self.puller, self.probe).skip_to(tap, source.start).await?;
            // What was open has ended in the gap, so the next marker is another transaction's.
            let open = tap.with_log(Orphans::open_in)?;
            tap.state().outcomes.watch(&open);
        }
        Ok(())
    }

    fn check_held(&self) -> Result<(), Notice> {
        if self.puller.holds(self.tap) { Ok(()) } else { Err(Notice::default()) }
    }

    async fn verify(&self, position: Offset) -> Result<(), Notice> {
        let Self { tap, ref source, .. } = *self;
        if position == Offset(0) {
            return self.verify_without_record(position).await;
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
                Testimony::Same => return Ok(()),
                Testimony::Absent => return self.verify_without_record(position).await,
            },
        };
        self.diverge(position..position, sign, false).await
    }

    /// For a partition that has no record in common with the source. A topic is recreated as a whole, so it is enough that
    /// another partition recognises it. One that has no records at all has none that could be spliced.
    async fn verify_without_record(&self, position: Offset) -> Result<(), Notice> {
        let Self { tap, ref source, .. } = *self;
        let is_resolved = (tap.resolutions(&self.puller.link, position)).any(|it| {
            it.finding == Finding::SameTopic && now_ms() - it.time_ms < OPERATORS_WORD_MS
        });
        let is_in_touch = tap.in_touch_at().is_some_and(|then| then.elapsed() < RETRY_SILENCE_MAX);
        if self.has_topic_id() || is_resolved || is_in_touch {
            return Ok(());
        }
        let is_empty = !tap.has_records() && position <= source.start;
        let sibling_count = self.origin(|origin| origin.partitions - 1).unwrap_or(0) as usize;
        let since = *tap.state().unverifiable_since.get_or_insert_with(Instant::now);
        if sibling_count > 0 {
            let (siblings, key) = (self.puller.siblings().await, tap.partition.key);
            let is_interrupted = tap.state().has_joined;
            let period = since.elapsed().max(if is_interrupted {
                Duration::ZERO
            } else {
                SIBLINGS_WORD_AGE
            });
            if siblings.have_verified(key, period)
                || is_empty && siblings.are_empty(key, sibling_count)
            {
                return Ok(());
            }
            if is_empty || since.elapsed() < SIBLINGS_PATIENCE {
                return Err(tap.unreachable("it is not known yet that the topic is still the same"));
            }
        } else if is_empty {
            return Ok(());
        }
        let detail = "the source's topic may have been recreated: it has no id, and none of the records that were \
                      copied is left to compare. The partition waits. If it is the same topic, say so with \
                      `ringlog mirror resolve --same-topic`";
        Err(tap.notice_of(NoticeKind::Recreated, position..position, detail))
    }

    /// If so, the puller has seen that it is unchanged.
    fn has_topic_id(&self) -> bool {
        self.origin(|origin| !origin.topic_id.is_nil()).unwrap_or(false)
    }

    fn origin<T>(&self, look: impl FnOnce(&SourceTopic) -> T) -> Option<T> {
        let image = self.shard.image();
        image.topic_by_id(self.tap.partition.key.topic_id)?.origin(self.tap.link_id).map(look)
    }

    async fn witness_at(&self, offset: Offset) -> Result<Option<Witness>, Notice> {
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

    /// About the oldest record that both sides have. A merged log does not know where that is.
    async fn hear_earliest(&self) -> Result<Testimony, Notice> {
        let Self { tap, shard, ref source, .. } = *self;
        let held = tap.with_log(|log| log.start_offset()..log.end_offset())?;
        let mut offset = held.start.max(source.start);
        for _ in (0..WITNESSES_MAX).take_while(|_| tap.merging.is_none()) {
            if offset >= held.end.min(source.end) {
                break;
            }
            let records = self.probe.read(tap, offset, ONE_BATCH).await?;
            let Ok(batch) = Batch::parse(&records) else { break };
            offset = batch.header().next_offset().max(offset + 1);
            if let Some((witness, _)) = shard.blocking(move || Witness::last_in(&records)).await {
                match witness.confront_log(shard, &tap.partition).await {
                    Ok(Testimony::Absent) => {}
                    heard => return heard.map_err(|cause| tap.refusal_here(cause)),
                }
            }
        }
        Ok(Testimony::Absent)
    }

    /// Reports that the source is not the log that was copied, as `sign` shows, and ends the copying of its topic.
    async fn diverge(
        &self,
        offsets: Range<Offset>,
        sign: &str,
        may_pass: bool,
    ) -> Result<(), Notice> {
        let is_same_topic = self.has_topic_id() || self.hear_earliest().await? == Testimony::Same;
        let (kind, event) = match is_same_topic {
            true => (NoticeKind::Truncated, "the source has lost records that were copied"),
            false => {
                (NoticeKind::Recreated, "the source's topic was recreated, or has lost its records")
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
}
