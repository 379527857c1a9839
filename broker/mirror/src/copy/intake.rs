//! What a fetcher does with the source's answer for one partition: it has the batches made fit for the log here, and
//! appends them. An exact copy is quick enough to make on the shard; merging decompresses, so it is done elsewhere.

use bytes::Bytes;
use ringlog_common::clock::now_ms;
use ringlog_metadata::{MergePosition, Notice, NoticeKind};
use ringlog_protocol::Offset;
use ringlog_protocol::batch::{BatchError, LOG_OVERHEAD_BYTES, MAGIC, Scratch};
use ringlog_protocol::messages::fetch::{AbortedTransaction, PartitionData};
use ringlog_runtime::spawn;
use ringlog_shard::PartitionError;
use ringlog_storage::Error;

use super::exact::{Cause, Flaw, Restamper};
use super::merge::Merger;
use super::orphans::Orphans;
use super::probe::Probe;
use super::puller::Puller;
use super::tap::{Merging, Tap};
use super::{gaps, tombstones};

/// The buffer is given up after a batch that made it larger than any ordinary response does.
const KEPT_BUFFER_BYTES: usize = 8 << 20;

/// Where the format is, in batches and in the messages that came before them.
const MAGIC_AT: usize = 16;

pub(super) struct Intake<'a> {
    puller: &'a Puller,
    probe: Probe<'a>,
    buffer: Vec<u8>,
    scratch: Scratch,
}

impl<'a> Intake<'a> {
    pub(super) fn new(puller: &'a Puller, probe: Probe<'a>) -> Self {
        Self { puller, probe, buffer: Vec::new(), scratch: Scratch::new() }
    }

    pub(super) async fn take(&mut self, tap: &Tap, data: PartitionData) -> Result<(), Notice> {
        tap.check(data.error_code)?;
        tap.state().gauge.hear(Offset(data.high_watermark));
        let (records, asked_offset) = (data.records.into_bytes(), tap.state().fetch_offset);
        if records.is_empty() {
            return Ok(());
        }
        tombstones::report_missed(&self.puller.shard, tap, &records).await?;
        if !self.puller.holds(tap) {
            return Ok(());
        }
        let flaw = match &tap.merging {
            Some(merging) => {
                let aborted = data.aborted_transactions.unwrap_or_default();
                self.merge(tap, merging, records.clone(), aborted).await?
            }
            None => self.copy(tap, &records, Offset(data.log_start_offset)).await?,
        };
        let fetch_offset = tap.state().fetch_offset;
        // Without this, a source that sends the same useless bytes each time would be asked at full speed for ever.
        let is_stuck = fetch_offset == asked_offset && self.puller.holds(tap);
        match flaw.or(is_stuck.then_some(Flaw { position: 0, cause: BatchError::Truncated.into() }))
        {
            Some(Flaw { cause: Cause::Undecided(undecided), .. }) => {
                Err(gaps::explain(self.puller, tap, &undecided).await)
            }
            Some(flaw) => Err(explain(tap, fetch_offset, &records, flaw)),
            None => Ok(()),
        }
    }

    /// Moves the position over offsets at which the source has nothing any more.
    pub(super) async fn skip_to(&mut self, tap: &Tap, offset: Offset) -> Result<(), Notice> {
        let Some(merging) = &tap.merging else {
            let orphans = gaps::orphans(self.puller, self.probe, tap, offset).await?;
            if self.puller.holds(tap)
                && let Err(undecided) = self.restamp(tap, orphans, |it| it.fill_to(offset))?
            {
                return Err(gaps::explain(self.puller, tap, &undecided).await);
            }
            return Ok(());
        };
        let place = merging.ledger.place(merging.label.source_id);
        self.move_place(tap, merging, MergePosition { next_offset: offset, ..place })
    }

    /// `start_offset` is where the source began when it sent `records`.
    async fn copy(
        &mut self,
        tap: &Tap,
        records: &[u8],
        start_offset: Offset,
    ) -> Result<Option<Flaw>, Notice> {
        let mut orphans = Orphans::default();
        if gaps::may_hide_marker(tap, records)? {
            orphans = gaps::orphans(self.puller, self.probe, tap, start_offset).await?;
            if !self.puller.holds(tap) {
                return Ok(None);
            }
        }
        let (fetch_offset, end_offset) = (tap.state().fetch_offset, tap.end_offset()?);
        tap.state().outcomes.note(records, end_offset);
        self.restamp(tap, orphans, |restamper| restamper.take(records, fetch_offset).err())
    }

    /// Appends what `work` makes, for an exact copy.
    fn restamp<T>(
        &mut self,
        tap: &Tap,
        mut orphans: Orphans,
        work: impl FnOnce(&mut Restamper) -> T,
    ) -> Result<T, Notice> {
        let held = tap.with_log(|log| log.start_offset()..log.end_offset())?;
        let (state, now_ms) = (&mut *tap.state(), now_ms());
        let mut restamper =
            Restamper::new(&mut self.buffer, held.end, tap.leader_epoch, &mut orphans, now_ms);
        let outcome = work(&mut restamper);
        let (end_offset, newest_ms) = (restamper.end_offset, restamper.newest_ms);
        let appended = self.append(tap, &self.buffer);
        if self.buffer.capacity() > KEPT_BUFFER_BYTES {
            self.buffer = Vec::new();
        }
        if held.is_empty() && state.fetch_offset > held.start && appended.is_ok() {
            self.move_start(tap, state.fetch_offset);
        }
        appended?;
        state.fetch_offset = state.fetch_offset.max(end_offset);
        state.gauge.took(newest_ms, now_ms);
        Ok(outcome)
    }

    /// Makes a log that had no records begin where the source does, once its followers have got that far.
    fn move_start(&self, tap: &Tap, offset: Offset) {
        let (shard, partition) = (self.puller.shard.clone(), tap.partition.clone());
        spawn(async move {
            // If this fails the log begins with a gap, which readers pass over.
            if shard.await_replication(&partition).await.is_ok() {
                let _ =
                    ringlog_maintenance::delete_records(&shard, partition.key, Some(offset)).await;
            }
        });
    }

    async fn merge(
        &mut self,
        tap: &Tap,
        merging: &Merging,
        records: Bytes,
        aborted: Vec<AbortedTransaction>,
    ) -> Result<Option<Flaw>, Notice> {
        let place = merging.ledger.place(merging.label.source_id);
        let max_batch_bytes = tap.with_log(|log| log.config().max_message_bytes)?;
        let merger = Merger::new(merging.label.clone(), place, max_batch_bytes);
        let mut scratch = std::mem::take(&mut self.scratch);
        let job = move || (merger.run(&records, aborted, &mut scratch), scratch);
        let (mut merged, scratch) = self.puller.shard.blocking(job).await;
        self.scratch = scratch;
        if !self.puller.holds(tap) {
            return Ok(None);
        }

        let first_offset = tap.end_offset()?;
        merged.stamp(first_offset, tap.leader_epoch);
        let appended = self.append(tap, &merged.batches);
        // A failed append may have stored the first batches.
        let stored = tap.end_offset()? - first_offset;
        if let Some(place) = merged.place_after(stored) {
            self.move_place(tap, merging, place)?;
        }
        appended?;
        tap.state().gauge.took(merged.newest_ms, now_ms());
        Ok(merged.flaw)
    }

    fn move_place(&self, tap: &Tap, merging: &Merging, place: MergePosition) -> Result<(), Notice> {
        let (end_offset, state) = (tap.end_offset()?, &mut *tap.state());
        state.fetch_offset = place.next_offset;
        state.gauge.replicated_position(tap.partition.replica().high_watermark());
        state.gauge.await_replication(end_offset, place.next_offset);
        merging.ledger.set(place);
        Ok(())
    }

    fn append(&self, tap: &Tap, batches: &[u8]) -> Result<(), Notice> {
        let appended = self.puller.shard.append_mirrored(&tap.partition, tap.leader_epoch, batches);
        appended.map_err(|error| match &error {
            PartitionError::Storage(cause) => match &**cause {
                Error::BadCopy { offset, reason } => corruption(tap, *offset, reason),
                _ => tap.refusal_here(error),
            },
            _ => tap.refusal_here(error),
        })
    }
}

/// `offset` is the first that could not be taken because of `flaw`.
fn explain(tap: &Tap, offset: Offset, records: &[u8], flaw: Flaw) -> Notice {
    let Some(format) = flaw.old_format() else { return corruption(tap, offset, flaw.cause) };
    let offsets = offset..old_messages_end(&records[flaw.position..]).unwrap_or(offset);
    let detail = format!(
        "these records, and perhaps later ones, are in message format v{format}, from before Kafka 0.11, which \
         cannot be copied. Copying goes on when the source has deleted them"
    );
    tap.notice_of(NoticeKind::OldFormat, offsets, detail)
}

fn corruption(tap: &Tap, offset: Offset, cause: impl std::fmt::Display) -> Notice {
    let detail = format!("the source sends a batch that cannot be copied: {cause}");
    tap.notice_of(NoticeKind::Corrupt, offset..offset, detail)
}

/// The offset after the messages in old formats that `bytes` begin with. Each starts with its last offset and its size.
fn old_messages_end(mut bytes: &[u8]) -> Option<Offset> {
    let mut end_offset = None;
    while bytes.get(MAGIC_AT).is_some_and(|&magic| (0..MAGIC).contains(&magic.cast_signed())) {
        let (offset, rest) = bytes.split_first_chunk()?;
        end_offset = Some(i64::from_be_bytes(*offset).saturating_add(1));
        let size_bytes = u32::from_be_bytes(*rest.first_chunk()?) as usize;
        bytes = bytes.get(LOG_OVERHEAD_BYTES + size_bytes..).unwrap_or_default();
    }
    end_offset.map(Offset)
}
