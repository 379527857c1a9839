//! The write path. All the batches that wait for a partition are numbered and staged, and
//! then [stored](super::store) together. Only after that does the log change, except for its
//! producers, whose changes are undone if the write fails.

use std::sync::Arc;

use ringlog_protocol::batch::{Batch, BatchHeader, Marker, NO_TIMESTAMP, TimestampType};
use ringlog_protocol::{LeaderEpoch, Offset};

use super::Log;
use super::store::Write;
use crate::batch_info::BatchInfo;
use crate::disk::Name;
use crate::error::{AppendError, Error, Result};
use crate::origin::Origin;
use crate::segment::MAX_RELATIVE_OFFSET;
use crate::staging::Staging;
use crate::validated::{ValidatedBatch, Validity};
use crate::workspace::Workspace;

/// Where a batch is stored. For a repeated batch, where it was stored the first time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    pub base_offset: Offset,
    /// The offset after the batch's last.
    pub next_offset: Offset,
    /// -1 unless the topic stamps records with the broker's time.
    pub log_append_time_ms: i64,
}

type Verdict = Result<Appended, AppendError>;

impl Log {
    /// Appends the payloads in order, and pushes one result for each onto `results`. A batch that is
    /// refused does not affect the others.
    pub fn append(
        &mut self,
        workspace: &mut Workspace,
        payloads: &[ValidatedBatch],
        leader_epoch: LeaderEpoch,
        now_ms: i64,
        results: &mut Vec<Result<Appended, AppendError>>,
    ) {
        if let Err(error) = self.check_writable() {
            results.extend(std::iter::repeat_n(Err(storage_error(error)), payloads.len()));
            return;
        }
        self.begin_epoch(leader_epoch);
        // Epochs never go back within a log, not even under metadata that is older than it.
        let leader_epoch = self.epochs.at(self.end_offset());
        let mut unsettled = results.len();
        for (number, payload) in payloads.iter().enumerate() {
            let batch = match self.prepare(payload, now_ms) {
                Ok(batch) => batch,
                Err(error) => {
                    results.push(Err(error));
                    continue;
                }
            };
            if workspace.staging.is_full() || !self.has_room(&workspace.staging, &batch.header) {
                self.commit(workspace, payloads, now_ms, &mut results[unsettled..]);
                unsettled = results.len();
            }
            results.push(self.stage(&mut workspace.staging, batch, number, leader_epoch, now_ms));
        }
        self.commit(workspace, payloads, now_ms, &mut results[unsettled..]);
    }

    /// Applies the size of the topic's segments to a payload, and its timestamp type to a producer's.
    #[inline]
    fn prepare<'a>(
        &self,
        payload: &'a ValidatedBatch,
        now_ms: i64,
    ) -> Result<Prepared<'a>, AppendError> {
        if let Validity::Refused(error) = payload.validity() {
            return Err((**error).into());
        }
        self.check_size(payload.bytes().len())?;
        let (batch, origin) = (Batch::parse(payload.bytes())?, payload.origin());
        let (mut header, records, mut marker) = (*batch.header(), batch.payload(), None);
        if origin != Origin::Producer {
            marker = Marker::parse(&batch);
        } else if self.config.timestamp_type == TimestampType::LogAppendTime {
            header.restamp(TimestampType::LogAppendTime, now_ms, records);
        } else if let &Validity::WrongMaxTimestamp(max_timestamp) = payload.validity() {
            header.restamp(TimestampType::CreateTime, max_timestamp, records);
        }
        Ok(Prepared { header, records, origin, marker })
    }

    #[inline]
    fn check_size(&self, size: usize) -> Result<(), AppendError> {
        let limit = self.config.segment_limit_bytes();
        if size as u64 > limit {
            Err(AppendError::LargerThanSegment { size, limit })
        } else {
            Ok(())
        }
    }

    #[inline]
    fn staged_end_offset(&self, staging: &Staging) -> Offset {
        staging.batches.last().map_or(self.end_offset(), |batch| batch.last_offset() + 1)
    }

    /// Whether the active segment can take this batch after the staged ones.
    #[inline]
    fn has_room(&self, staging: &Staging, header: &BatchHeader) -> bool {
        let active = self.segments.active();
        let size_bytes = active.size_bytes + staging.size_bytes() + header.size_bytes() as u64;
        let last_offset = self.staged_end_offset(staging) + i64::from(header.last_offset_delta());
        size_bytes <= self.config.segment_limit_bytes()
            && last_offset - active.base_offset <= MAX_RELATIVE_OFFSET
    }

    #[inline]
    fn stage(
        &mut self,
        staging: &mut Staging,
        batch: Prepared<'_>,
        payload: usize,
        leader_epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Verdict {
        let Prepared { mut header, records, origin, marker } = batch;
        header.set_base_offset(self.staged_end_offset(staging));
        header.set_partition_leader_epoch(leader_epoch);
        let batch_info = BatchInfo::of(&header, marker);
        let appended = |base_offset: Offset, max_timestamp: i64| Appended {
            base_offset,
            next_offset: base_offset + i64::from(header.last_offset_delta()) + 1,
            log_append_time_ms: match header.timestamp_type() {
                TimestampType::LogAppendTime => max_timestamp,
                TimestampType::CreateTime => NO_TIMESTAMP,
            },
        };
        self.transactions.check(&batch_info, origin)?;
        if let Some(first) = self.producers.admit(&batch_info, origin, now_ms, &mut staging.undo)? {
            return Ok(appended(Offset(first.base_offset.get()), first.max_timestamp.get()));
        }
        if staging.batches.is_empty()
            && (!self.has_room(staging, &header) || self.active_is_old(now_ms))
            && let Err(error) = self.roll()
        {
            self.producers.undo(&mut staging.undo);
            return Err(storage_error(error));
        }
        staging.push(batch_info, &header, records, payload);
        Ok(appended(batch_info.base_offset, batch_info.max_timestamp))
    }

    /// Writes the staged batches. If that fails, so do the results that counted on it.
    #[inline]
    fn commit(
        &mut self,
        Workspace { shared, staging }: &mut Workspace,
        payloads: &[ValidatedBatch],
        now_ms: i64,
        results: &mut [Verdict],
    ) {
        if staging.batches.is_empty() {
            return;
        }
        let (size_bytes, end_offset) = (staging.size_bytes(), self.staged_end_offset(staging));
        let is_transactional = staging.batches.iter().any(BatchInfo::is_transactional);
        let stored = staging.with_slices(payloads, |slices| {
            self.store(shared, &Write { slices, size_bytes, end_offset, is_transactional })
        });
        match stored {
            Ok(()) => self.index(staging, now_ms),
            Err(error) => {
                self.producers.undo(&mut staging.undo);
                let (error, end_offset) = (storage_error(error), self.end_offset());
                for result in results {
                    if result.as_ref().is_ok_and(|appended| appended.base_offset >= end_offset) {
                        *result = Err(error.clone());
                    }
                }
            }
        }
        staging.clear();
        self.producers.keep_within(self.config.max_producers, &self.transactions);
    }

    #[inline]
    fn index(&mut self, staging: &Staging, now_ms: i64) {
        self.durability.appended(self.end_offset(), staging.size_bytes(), now_ms);
        let active = self.segments.active_mut();
        for batch in &staging.batches {
            active.push(batch, &mut self.transactions, now_ms);
        }
        self.write_index_page();
    }

    #[inline]
    pub(super) fn write_index_page(&mut self) {
        let active = self.segments.active_mut();
        if active.has_index_page_to_write() {
            // The records are stored either way. After a failure the entries stay in memory, and
            // the next checkpoint reports it.
            let file = self.dir.open_or_create(Name::Index(active.base_offset));
            let _ = file.and_then(|file| active.write_offset_index(&file));
        }
    }
}

/// A batch that the topic accepts, with a header of its own to patch.
struct Prepared<'a> {
    header: BatchHeader,
    records: &'a [u8],
    origin: Origin,
    marker: Option<Marker>,
}

#[cold]
fn storage_error(error: Error) -> AppendError {
    AppendError::Storage(Arc::new(error))
}
