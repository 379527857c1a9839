//! What clients see of a log: [records](Shard::read) and [offsets](Shard::list_offset). Only this
//! file knows where they come from. A read resolves to a range of a file, which is pinned for the
//! connection's shard to send with `sendfile`; only ranges too small to be worth that are copied.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use ringlog_protocol::{LeaderEpoch, Offset};
use ringlog_storage::{AbortedTransaction, Log, TimedOffset};

use super::check::Checks;
use super::payload::{Payload, PinnedRange};
use super::{DelayedFetch, Partition, PartitionError, PartitionKey, Reply, Shard, page_cache};

/// Up to this size, copying into the response is cheaper than a `sendfile` of its own.
const COPIED_MAX_BYTES: usize = 4096;

/// The most that one shard copies for one request, which bounds the memory of a response.
const COPIED_PER_REQUEST_MAX_BYTES: usize = 1024 * 1024;

/// The most cold indexes that one request has loaded for it; each takes a descriptor meanwhile.
const COLD_INDEXES_MAX: usize = 16;

/// How far a consumer reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// To the high watermark.
    Uncommitted,
    /// To the last stable offset, where the oldest undecided transaction begins.
    Committed,
}

impl Isolation {
    /// From the `isolation_level` of a request.
    pub fn of_level(level: i8) -> Self {
        if level == 1 { Self::Committed } else { Self::Uncommitted }
    }

    #[inline]
    pub fn end_offset(self, log: &Log) -> Offset {
        match self {
            Self::Uncommitted => log.high_watermark(),
            Self::Committed => log.last_stable_offset(log.high_watermark()),
        }
    }
}

/// What a fetch wants of one partition.
pub struct ReadRequest {
    pub key: PartitionKey,
    pub offset: Offset,
    pub max_bytes: usize,
    pub isolation: Isolation,
}

pub struct ReadResult {
    pub high_watermark: Offset,
    pub last_stable_offset: Offset,
    pub log_start_offset: Offset,
    pub payload: Payload,
    /// The transactions in the payload whose records a reader of committed ones has to drop.
    pub aborted: Vec<AbortedTransaction>,
    /// What counts toward the fetch's minimum. It exceeds the payload where that was cut short by
    /// the end of a segment or of a batch, since waiting would not make it longer.
    pub available_bytes: usize,
    /// How many offsets the payload takes its reader past; 0 while metrics are off.
    pub offset_count: u64,
}

/// Which offset of a partition a client asks for.
#[derive(Clone, Copy)]
pub enum OffsetSpec {
    Earliest,
    /// The first that is on this node's disks.
    EarliestLocal,
    Latest,
    MaxTimestamp,
    /// The last that is in tiered storage.
    LatestTiered,
    /// The first that has yet to go to tiered storage.
    EarliestPendingUpload,
    /// The lowest whose timestamp is at or after this.
    Timestamp(i64),
}

pub struct ListedOffset {
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    /// That of its record, if it was found by time.
    pub timestamp: Option<i64>,
}

/// What one request may still take from this shard.
pub(super) struct ReadLimits {
    bytes: usize,
    copied_bytes: usize,
    /// Until something has been found, a batch is returned even if it is too large.
    is_untouched: bool,
    pub(super) checks: Checks,
}

impl Shard {
    /// Replies with a result for each read, within `max_bytes` together. If they leave `delayed`
    /// short of its minimum, it is woken when appends make up the rest.
    pub fn read(
        self: &Rc<Self>,
        reads: Vec<ReadRequest>,
        max_bytes: usize,
        delayed: Option<Arc<DelayedFetch>>,
        reply: Reply<Vec<Result<ReadResult, PartitionError>>>,
    ) {
        let cold = self.cold_indexes(reads.iter().map(|read| (read.key, read.offset)));
        self.after_checking(cold, move |shard, _| {
            let mut limits = ReadLimits::new(max_bytes);
            let mut results = shard.read_now(&reads, &mut limits, delayed);
            shard.after_checking(limits.checks, move |_, failures| {
                failures.void(reads.iter().map(|read| read.key), &mut results);
                reply.send(results);
            });
        });
    }

    /// The offset that `spec` stands for in a partition that this shard leads, if there is one.
    pub async fn list_offset(
        &self,
        key: PartitionKey,
        spec: OffsetSpec,
        isolation: Isolation,
    ) -> Result<Option<ListedOffset>, PartitionError> {
        let partition = self.led_partition(key)?;
        self.check_for_damage(&partition, self.find_offset(&partition, spec, isolation).await)
    }

    async fn find_offset(
        &self,
        partition: &Partition,
        spec: OffsetSpec,
        isolation: Isolation,
    ) -> Result<Option<ListedOffset>, PartitionError> {
        let latest_offset = partition.replica().latest_offset();
        let (search, end_offset) = {
            let (log, workspace) = (partition.log()?, &mut *self.workspace());
            let end_offset = isolation.end_offset(&log);
            let at = |offset| {
                Some(ListedOffset {
                    offset,
                    leader_epoch: log.epochs().at(offset),
                    timestamp: None,
                })
            };
            let search = match spec {
                OffsetSpec::Earliest | OffsetSpec::EarliestLocal => {
                    return Ok(at(log.start_offset()));
                }
                OffsetSpec::Latest => return Ok(at(end_offset.min(latest_offset?))),
                OffsetSpec::LatestTiered | OffsetSpec::EarliestPendingUpload => return Ok(None),
                OffsetSpec::MaxTimestamp => log.find_max_timestamp(workspace)?,
                OffsetSpec::Timestamp(timestamp) => log.find_by_time(workspace, timestamp)?,
            };
            (search, end_offset)
        };
        let found = if search.is_empty() { None } else { self.blocking(|| search.run()).await? };
        Ok(match found.filter(|found| found.offset < end_offset) {
            Some(TimedOffset { offset, leader_epoch, timestamp, .. }) => {
                Some(ListedOffset { offset, leader_epoch, timestamp: Some(timestamp) })
            }
            // An earlier leader may have found something.
            None => latest_offset.map(|_| None)?,
        })
    }

    /// Checks of the indexes that reads at these offsets would have to wait for the disk for.
    pub(super) fn cold_indexes(
        &self,
        reads: impl Iterator<Item = (PartitionKey, Offset)>,
    ) -> Checks {
        let mut checks = Checks::default();
        let cold_index = |(key, offset)| {
            let partition = self.partition(key).ok()?;
            let mut log = partition.log().ok()?;
            log.idle_index(&self.workspace(), offset)
                .filter(|index| !page_cache::is_cached(index))?;
            log.distrust(offset);
            // If an index cannot be opened, the lookup in it says so.
            let check = log.begin_index_check(offset).ok()?;
            Some((partition.clone(), check))
        };
        for (partition, check) in reads.filter_map(cold_index).take(COLD_INDEXES_MAX) {
            checks.push(partition, check);
        }
        checks
    }

    fn read_now(
        &self,
        reads: &[ReadRequest],
        limits: &mut ReadLimits,
        delayed: Option<Arc<DelayedFetch>>,
    ) -> Vec<Result<ReadResult, PartitionError>> {
        let read_one = |read: &ReadRequest| {
            let partition = self.led_partition(read.key)?;
            self.check_for_damage(&partition, self.read_one(&partition, read, limits))
        };
        let results: Vec<_> = reads.iter().map(read_one).collect();
        let available = results.iter().flatten().map(|found| found.available_bytes as u64);
        if let Some(delayed) = delayed
            && delayed.count(available.sum())
        {
            for read in reads {
                let Ok(partition) = self.partition(read.key) else { continue };
                match read.isolation {
                    Isolation::Uncommitted => partition.watchers.borrow_mut().add(&delayed),
                    Isolation::Committed => partition.stable_watchers.borrow_mut().add(&delayed),
                }
            }
        }
        results
    }

    fn read_one(
        &self,
        partition: &Rc<Partition>,
        read: &ReadRequest,
        limits: &mut ReadLimits,
    ) -> Result<ReadResult, PartitionError> {
        let mut log = partition.sound_log()?;
        let end_offset = read.isolation.end_offset(&log);
        let (offsets, mut aborted) = (read.offset..end_offset, Vec::new());
        let listing = (read.isolation == Isolation::Committed).then_some(&mut aborted);
        let payload =
            self.take_records((partition, &mut log), offsets, read.max_bytes, limits, listing)?;

        let mut available_bytes = 0;
        if read.offset < end_offset {
            let unread = |offset| log.bytes_from(&mut self.workspace(), offset);
            let unread_bytes = unread(read.offset)?.saturating_sub(unread(end_offset)?);
            available_bytes = payload.len().max(unread_bytes.min(read.max_bytes as u64) as usize);
        }
        let mut offset_count = 0;
        if self.metrics.is_on() && payload.len() > 0 {
            let next_offset =
                log.offset_after(&mut self.workspace(), read.offset, payload.len())?;
            offset_count = next_offset.0.abs_diff(read.offset.0);
        }
        Ok(ReadResult {
            high_watermark: log.high_watermark(),
            last_stable_offset: Isolation::Committed.end_offset(&log),
            log_start_offset: log.start_offset(),
            payload,
            aborted,
            available_bytes,
            offset_count,
        })
    }

    /// The first batches within `offsets`. The aborted transactions among them go into `aborted`.
    #[inline]
    pub(super) fn take_records(
        &self,
        (partition, log): (&Rc<Partition>, &mut Log),
        offsets: Range<Offset>,
        max_bytes: usize,
        limits: &mut ReadLimits,
        aborted: Option<&mut Vec<AbortedTransaction>>,
    ) -> Result<Payload, PartitionError> {
        let descriptor = self.pinned_ranges.take(1);
        let mut max_bytes = max_bytes.min(limits.bytes);
        if descriptor.is_none() {
            max_bytes = max_bytes.min(limits.copied_bytes);
        }
        let (Range { start, end }, at_least_one) = (offsets, limits.is_untouched);
        let range = match aborted {
            None => log.read(&mut self.workspace(), start, end, max_bytes, at_least_one)?,
            Some(aborted) => {
                let found =
                    log.read_committed(&mut self.workspace(), start, end, max_bytes, at_least_one)?;
                found.map(|(range, listed)| {
                    *aborted = listed;
                    range
                })
            }
        };
        let Some(range) = range else { return Ok(Payload::Nothing) };

        let is_small = range.length <= COPIED_MAX_BYTES.min(limits.copied_bytes);
        let payload = if (is_small || descriptor.is_none())
            && let Some(bytes) = page_cache::copy_if_cached(&range)
        {
            log.check_copy(&mut self.workspace(), start, &range, &bytes)?;
            limits.copied_bytes = limits.copied_bytes.saturating_sub(bytes.len());
            Payload::Copied(bytes)
        } else if descriptor.is_some() || at_least_one {
            // A request's first range is pinned even beyond the count, so that every reader advances.
            let is_cold = is_small || !page_cache::is_cached(&range);
            self.check_pinned((partition, log), (start, &range), is_cold, &mut limits.checks)?;
            Payload::Pinned(PinnedRange::new(range, descriptor))
        } else {
            return Ok(Payload::Nothing);
        };
        limits.bytes = limits.bytes.saturating_sub(payload.len());
        limits.is_untouched = false;
        Ok(payload)
    }
}

impl ReadLimits {
    pub(super) fn new(bytes: usize) -> Self {
        let (copied_bytes, checks) = (COPIED_PER_REQUEST_MAX_BYTES, Checks::default());
        Self { bytes, copied_bytes, is_untouched: true, checks }
    }
}
