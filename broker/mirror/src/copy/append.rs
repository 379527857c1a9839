//! Appends the records that the source returned for one partition. An exact copy is cheap enough to
//! make on the shard. Merging decompresses, so it runs on another thread.

use bytes::Bytes;
use ringlog_common::clock::now_ms;
use ringlog_metadata::{MergePosition, Notice, NoticeKind};
use ringlog_protocol::Offset;
use ringlog_protocol::batch::{BatchError, LOG_OVERHEAD_BYTES, MAGIC, Scratch};
use ringlog_protocol::messages::fetch::{AbortedTransaction, PartitionData};
use ringlog_runtime::spawn;
use ringlog_shard::PartitionError;
use ringlog_storage::Error;

use super::context::LinkContext;
use super::endpoint::LeaderEndpoint;
use super::exact::{BatchRewriter, Cause, RejectedBatch};
use super::merge::Merger;
use super::open_transactions::OpenTransactions;
use super::partition::{MergeState, MirrorPartition};
use super::{gaps, tombstones};

/// The buffer is freed if an unusually large batch has grown it beyond this size.
const KEPT_BUFFER_BYTES: usize = 8 << 20;

/// The position of the magic byte, both in record batches and in the older message formats.
const MAGIC_AT: usize = 16;

pub(super) struct Appender<'a> {
    context: &'a LinkContext,
    buffer: Vec<u8>,
    scratch: Scratch,
}

impl<'a> Appender<'a> {
    pub(super) fn new(context: &'a LinkContext) -> Self {
        Self { context, buffer: Vec::new(), scratch: Scratch::new() }
    }

    pub(super) async fn take(
        &mut self,
        endpoint: LeaderEndpoint<'_>,
        mirror: &MirrorPartition,
        data: PartitionData,
    ) -> Result<(), Notice> {
        mirror.check(data.error_code)?;
        mirror.state().lag.set_source_end(Offset(data.high_watermark));
        let (records, asked_offset) = (data.records.into_bytes(), mirror.state().fetch_offset);
        if records.is_empty() {
            return Ok(());
        }
        tombstones::report_missed(&self.context.shard, mirror, &records).await?;
        if !self.context.is_active(mirror) {
            return Ok(());
        }
        let rejected = match &mirror.merge {
            Some(merge) => {
                let aborted = data.aborted_transactions.unwrap_or_default();
                self.merge(mirror, merge, records.clone(), aborted).await?
            }
            None => self.copy(endpoint, mirror, &records, Offset(data.log_start_offset)).await?,
        };
        let fetch_offset = mirror.state().fetch_offset;
        // Otherwise a source that returns the same unusable bytes each time would be fetched from
        // in a busy loop.
        let is_stuck = fetch_offset == asked_offset && self.context.is_active(mirror);
        match rejected.or(is_stuck
            .then_some(RejectedBatch { byte_offset: 0, cause: BatchError::Truncated.into() }))
        {
            Some(RejectedBatch { cause: Cause::Undecided(undecided), .. }) => {
                Err(gaps::explain(self.context, mirror, &undecided).await)
            }
            Some(rejected) => Err(explain(mirror, fetch_offset, &records, rejected)),
            None => Ok(()),
        }
    }

    /// Advances the position over offsets that the source has deleted.
    pub(super) async fn skip_to(
        &mut self,
        endpoint: LeaderEndpoint<'_>,
        mirror: &MirrorPartition,
        offset: Offset,
    ) -> Result<(), Notice> {
        let Some(merge) = &mirror.merge else {
            let transactions =
                gaps::open_transactions(self.context, endpoint, mirror, offset).await?;
            if self.context.is_active(mirror)
                && let Err(undecided) =
                    self.rewrite(mirror, transactions, |it| it.fill_to(offset))?
            {
                return Err(gaps::explain(self.context, mirror, &undecided).await);
            }
            return Ok(());
        };
        let position = merge.positions.get(merge.label.source_id);
        self.set_position(mirror, merge, MergePosition { next_offset: offset, ..position })
    }

    /// `start_offset` is the source's log start offset in the response that held `records`.
    async fn copy(
        &mut self,
        endpoint: LeaderEndpoint<'_>,
        mirror: &MirrorPartition,
        records: &[u8],
        start_offset: Offset,
    ) -> Result<Option<RejectedBatch>, Notice> {
        let mut transactions = OpenTransactions::default();
        if gaps::may_hide_marker(mirror, records)? {
            transactions =
                gaps::open_transactions(self.context, endpoint, mirror, start_offset).await?;
            if !self.context.is_active(mirror) {
                return Ok(None);
            }
        }
        let (fetch_offset, end_offset) = (mirror.state().fetch_offset, mirror.end_offset()?);
        mirror.state().outcomes.observe(records, end_offset);
        self.rewrite(mirror, transactions, |rewriter| rewriter.take(records, fetch_offset).err())
    }

    /// Appends to an exact copy the batches that `work` produces.
    fn rewrite<T>(
        &mut self,
        mirror: &MirrorPartition,
        mut transactions: OpenTransactions,
        work: impl FnOnce(&mut BatchRewriter) -> T,
    ) -> Result<T, Notice> {
        let held = mirror.with_log(|log| log.start_offset()..log.end_offset())?;
        let (state, now_ms) = (&mut *mirror.state(), now_ms());
        let mut rewriter = BatchRewriter::new(
            &mut self.buffer,
            held.end,
            mirror.leader_epoch,
            &mut transactions,
            now_ms,
        );
        let outcome = work(&mut rewriter);
        let (end_offset, newest_ms) = (rewriter.end_offset, rewriter.newest_ms);
        let appended = self.append(mirror, &self.buffer);
        if self.buffer.capacity() > KEPT_BUFFER_BYTES {
            self.buffer = Vec::new();
        }
        if held.is_empty() && state.fetch_offset > held.start && appended.is_ok() {
            self.move_start(mirror, state.fetch_offset);
        }
        appended?;
        state.fetch_offset = state.fetch_offset.max(end_offset);
        state.lag.record_append(newest_ms, now_ms);
        Ok(outcome)
    }

    /// Moves the start of a log that was empty to the source's start, once the followers have got
    /// that far.
    fn move_start(&self, mirror: &MirrorPartition, offset: Offset) {
        let (shard, partition) = (self.context.shard.clone(), mirror.partition.clone());
        spawn(async move {
            // If this fails, the log begins with a gap, which consumers skip.
            if shard.await_replication(&partition).await.is_ok() {
                let _ =
                    ringlog_maintenance::delete_records(&shard, partition.key, Some(offset)).await;
            }
        });
    }

    async fn merge(
        &mut self,
        mirror: &MirrorPartition,
        merge: &MergeState,
        records: Bytes,
        aborted: Vec<AbortedTransaction>,
    ) -> Result<Option<RejectedBatch>, Notice> {
        let position = merge.positions.get(merge.label.source_id);
        let max_batch_bytes = mirror.with_log(|log| log.config().max_message_bytes)?;
        let merger = Merger::new(merge.label.clone(), position, max_batch_bytes);
        let mut scratch = std::mem::take(&mut self.scratch);
        let job = move || (merger.run(&records, aborted, &mut scratch), scratch);
        let (mut merged, scratch) = self.context.shard.blocking(job).await;
        self.scratch = scratch;
        if !self.context.is_active(mirror) {
            return Ok(None);
        }

        let first_offset = mirror.end_offset()?;
        merged.stamp(first_offset, mirror.leader_epoch);
        let appended = self.append(mirror, &merged.batches);
        // A failed append may have stored the first batches.
        let stored = mirror.end_offset()? - first_offset;
        if let Some(position) = merged.position_after(stored) {
            self.set_position(mirror, merge, position)?;
        }
        appended?;
        mirror.state().lag.record_append(merged.newest_ms, now_ms());
        Ok(merged.rejected)
    }

    fn set_position(
        &self,
        mirror: &MirrorPartition,
        merge: &MergeState,
        position: MergePosition,
    ) -> Result<(), Notice> {
        let (end_offset, state) = (mirror.end_offset()?, &mut *mirror.state());
        state.fetch_offset = position.next_offset;
        state.lag.replicated_position(mirror.partition.replica().high_watermark());
        state.lag.await_replication(end_offset, position.next_offset);
        merge.positions.set(position);
        Ok(())
    }

    fn append(&self, mirror: &MirrorPartition, batches: &[u8]) -> Result<(), Notice> {
        let appended =
            self.context.shard.append_mirrored(&mirror.partition, mirror.leader_epoch, batches);
        appended.map_err(|error| match &error {
            PartitionError::Storage(cause) => match &**cause {
                Error::BadCopy { offset, reason } => corruption(mirror, *offset, reason),
                _ => mirror.local_error(error),
            },
            _ => mirror.local_error(error),
        })
    }
}

/// Makes the notice for a rejected batch. `offset` is the first offset that could not be copied.
fn explain(
    mirror: &MirrorPartition,
    offset: Offset,
    records: &[u8],
    rejected: RejectedBatch,
) -> Notice {
    let Some(format) = rejected.old_format() else {
        return corruption(mirror, offset, rejected.cause);
    };
    let offsets = offset..old_messages_end(&records[rejected.byte_offset..]).unwrap_or(offset);
    let detail = format!(
        "these records, and perhaps later ones, are in message format v{format}, from before Kafka 0.11, which \
         cannot be copied. Copying goes on when the source has deleted them"
    );
    mirror.notice_for_offsets(NoticeKind::OldFormat, offsets, detail)
}

fn corruption(mirror: &MirrorPartition, offset: Offset, cause: impl std::fmt::Display) -> Notice {
    let detail = format!("the source sends a batch that cannot be copied: {cause}");
    mirror.notice_for_offsets(NoticeKind::Corrupt, offset..offset, detail)
}

/// The offset after the old-format messages at the start of `bytes`. Each message begins with its
/// last offset and its size.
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
