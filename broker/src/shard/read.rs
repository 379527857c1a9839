//! The way out of a log. A read resolves to a range of a file, which is lent to the connection's
//! shard for `sendfile`; only ranges too small to be worth that are copied.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use ringlog_protocol::Records;
use ringlog_runtime::spawn;
use ringlog_storage::{AbortedTransaction, Error, FileRange, Log};

use super::{Partition, PartitionError, PartitionKey, Reply, Shard, Watch, page_cache};
use crate::rationed::rationed;
use crate::semaphore::Permit;

/// Up to this size, copying into the response is cheaper than a `sendfile` of its own.
const COPIED_MAX_BYTES: usize = 4096;

/// The most that one shard copies for one request, which bounds the memory of a response.
const COPIED_PER_REQUEST_MAX_BYTES: usize = 1024 * 1024;

/// The most cold indexes that one request has loaded for it; each takes a descriptor meanwhile.
const COLD_INDEXES_MAX: usize = 16;

/// How far a consumer reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isolation {
    /// To the high watermark.
    Uncommitted,
    /// To the last stable offset, where the oldest undecided transaction begins.
    Committed,
}

impl Isolation {
    /// From the `isolation_level` of a request.
    pub(crate) fn of_level(level: i8) -> Self {
        if level == 1 { Self::Committed } else { Self::Uncommitted }
    }

    #[inline]
    pub(crate) fn end_offset(self, log: &Log) -> i64 {
        match self {
            Self::Uncommitted => log.high_watermark(),
            Self::Committed => log.last_stable_offset(log.high_watermark()),
        }
    }
}

/// What a fetch wants of one partition.
pub(crate) struct Read {
    pub(crate) key: PartitionKey,
    pub(crate) offset: i64,
    pub(crate) max_bytes: usize,
    pub(crate) isolation: Isolation,
}

pub(crate) struct Found {
    pub(crate) high_watermark: i64,
    pub(crate) last_stable_offset: i64,
    pub(crate) log_start_offset: i64,
    pub(crate) payload: Payload,
    /// The transactions in the payload whose records a reader of committed ones has to drop.
    pub(crate) aborted: Vec<AbortedTransaction>,
    /// What counts toward the fetch's minimum. It exceeds the payload where that was cut short by
    /// the end of a segment or of a batch, since waiting would not make it longer.
    pub(crate) available_bytes: usize,
    /// How many offsets the payload takes its reader past; 0 while the meter is off.
    pub(crate) metered_offsets: u64,
}

pub(crate) enum Payload {
    Nothing,
    Copied(Vec<u8>),
    Lent(Loan),
}

impl Payload {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Nothing => 0,
            Self::Copied(bytes) => bytes.len(),
            Self::Lent(loan) => loan.range.length,
        }
    }

    /// Its place in a response. A loan, which is to fill that place, goes onto `loans`.
    pub(crate) fn into_records(self, loans: &mut Vec<Loan>) -> Records {
        match self {
            Self::Nothing => Records::default(),
            Self::Copied(bytes) => bytes.into(),
            Self::Lent(loan) => {
                let records = Records::Spliced(loan.range.length);
                loans.push(loan);
                records
            }
        }
    }
}

/// A range that stays readable, whatever happens to its segment, until the loan is dropped.
pub(crate) struct Loan {
    pub(crate) range: FileRange,
    is_cold: bool,
    /// A loan can keep a file open after the cache has let go of it, so loans are counted.
    _descriptor: Option<Permit>,
}

/// What one request may still take from this shard.
pub(super) struct Allowance {
    bytes: usize,
    copied_bytes: usize,
    /// Until something has been found, a batch is returned even if it is too large.
    is_untouched: bool,
}

impl Shard {
    /// Replies with a result for each read, within `max_bytes` together. If they leave `watch`
    /// short of its minimum, it is woken when appends make up the rest.
    pub(crate) fn read(
        self: &Rc<Self>,
        reads: Vec<Read>,
        max_bytes: usize,
        watch: Option<Arc<Watch>>,
        reply: Reply<Vec<Result<Found, PartitionError>>>,
    ) {
        let cold = self.cold_indexes(reads.iter().map(|read| (read.key, read.offset)));
        self.after_loading(cold, move |shard| reply.send(shard.read_now(&reads, max_bytes, watch)));
    }

    /// The indexes that reads at these offsets would have to wait for the disk for.
    pub(super) fn cold_indexes(
        &self,
        reads: impl Iterator<Item = (PartitionKey, i64)>,
    ) -> Vec<FileRange> {
        let cold_index = |(key, offset)| {
            let index = self.partition(key).ok()?.log().ok()?.idle_index(&self.workspace(), offset);
            index.filter(|index| !page_cache::is_cached(index))
        };
        reads.filter_map(cold_index).take(COLD_INDEXES_MAX).collect()
    }

    /// Runs `read` once the `cold` indexes are in memory, which without any is at once.
    pub(super) fn after_loading(
        self: &Rc<Self>,
        cold: Vec<FileRange>,
        read: impl FnOnce(&Shard) + 'static,
    ) {
        if cold.is_empty() {
            return read(self);
        }
        let shard = self.clone();
        spawn(async move {
            // If an index cannot be read, the lookup in it says so.
            let _ = shard.blocking(move || cold.iter().try_for_each(page_cache::load)).await;
            read(&shard);
        });
    }

    fn read_now(
        &self,
        reads: &[Read],
        bytes: usize,
        watch: Option<Arc<Watch>>,
    ) -> Vec<Result<Found, PartitionError>> {
        let mut allowance = Allowance::new(bytes);
        let results: Vec<_> =
            reads.iter().map(|read| self.read_one(read, &mut allowance)).collect();
        let available = results.iter().flatten().map(|found| found.available_bytes as u64);
        if let Some(watch) = watch
            && watch.count(available.sum())
        {
            for read in reads {
                let Ok(partition) = self.partition(read.key) else { continue };
                match read.isolation {
                    Isolation::Uncommitted => partition.watchers.borrow_mut().add(&watch),
                    Isolation::Committed => partition.stable_watchers.borrow_mut().add(&watch),
                }
            }
        }
        results
    }

    fn read_one(&self, read: &Read, allowance: &mut Allowance) -> Result<Found, PartitionError> {
        let partition = self.led_partition(read.key)?;
        let log = partition.log()?;
        let end_offset = read.isolation.end_offset(&log);
        let (offsets, mut aborted) = (read.offset..end_offset, Vec::new());
        let listing = (read.isolation == Isolation::Committed).then_some(&mut aborted);
        let payload = self.take_records(&log, offsets, read.max_bytes, allowance, listing)?;

        let mut available_bytes = 0;
        if read.offset < end_offset {
            let unread = |offset| log.bytes_from(&mut self.workspace(), offset);
            let unread_bytes = unread(read.offset)? - unread(end_offset)?;
            available_bytes = payload.len().max(unread_bytes.min(read.max_bytes as u64) as usize);
        }
        let mut metered_offsets = 0;
        if self.meter.is_on() && payload.len() > 0 {
            let next_offset =
                log.offset_after(&mut self.workspace(), read.offset, payload.len())?;
            metered_offsets = next_offset.abs_diff(read.offset);
        }
        Ok(Found {
            high_watermark: log.high_watermark(),
            last_stable_offset: Isolation::Committed.end_offset(&log),
            log_start_offset: log.start_offset(),
            payload,
            aborted,
            available_bytes,
            metered_offsets,
        })
    }

    /// The first batches within `offsets`. The aborted transactions among them go into `aborted`.
    #[inline]
    pub(super) fn take_records(
        &self,
        log: &Log,
        offsets: Range<i64>,
        max_bytes: usize,
        allowance: &mut Allowance,
        aborted: Option<&mut Vec<AbortedTransaction>>,
    ) -> Result<Payload, PartitionError> {
        let descriptor = self.loans.take(1);
        let mut max_bytes = max_bytes.min(allowance.bytes);
        if descriptor.is_none() {
            max_bytes = max_bytes.min(allowance.copied_bytes);
        }
        let (workspace, at_least_one) = (&mut *self.workspace(), allowance.is_untouched);
        let Range { start, end } = offsets;
        let range = match aborted {
            None => log.read(workspace, start, end, max_bytes, at_least_one)?,
            Some(aborted) => {
                let found = log.read_committed(workspace, start, end, max_bytes, at_least_one)?;
                found.map(|(range, listed)| {
                    *aborted = listed;
                    range
                })
            }
        };
        Ok(range.map_or(Payload::Nothing, |range| allowance.take(range, descriptor)))
    }

    /// Shows `look`, on another thread, the batches from the one that holds `offset`: as many as fit
    /// in `max_bytes`, and at least one, replicated or not. `None` if the log has none there.
    pub(crate) async fn examine<T: Send + 'static>(
        &self,
        partition: &Partition,
        offset: i64,
        max_bytes: usize,
        look: impl FnOnce(&[u8]) -> T + Send + 'static,
    ) -> Result<Option<T>, PartitionError> {
        let found = partition.log()?.read(&mut self.workspace(), offset, i64::MAX, max_bytes, true);
        let range = match found {
            Ok(None) | Err(Error::OutOfRange { .. }) => return Ok(None),
            Ok(Some(range)) => range,
            Err(error) => return Err(error.into()),
        };
        let seen = self.blocking(move || range.to_vec().map(|bytes| Some(look(&bytes)))).await;
        let path = || partition.to_string().into();
        Ok(seen.map_err(|source| Error::Io { action: "read", path: path(), source })?)
    }

    /// Has the cold ones among `loans` read off the shard, so that sending them will not block it.
    pub(crate) async fn warm(&self, loans: &[Loan]) {
        let cold: Vec<_> =
            loans.iter().filter(|loan| loan.is_cold).map(|loan| loan.range.clone()).collect();
        if !cold.is_empty()
            && let Err(error) =
                self.blocking(move || cold.iter().try_for_each(page_cache::load)).await
        {
            // Sending will fail in the same way, and close the connection.
            rationed!(error, "cannot read a segment: {error}");
        }
    }
}

impl Allowance {
    pub(super) fn new(bytes: usize) -> Self {
        Self { bytes, copied_bytes: COPIED_PER_REQUEST_MAX_BYTES, is_untouched: true }
    }

    fn take(&mut self, range: FileRange, descriptor: Option<Permit>) -> Payload {
        let is_small = range.length <= COPIED_MAX_BYTES.min(self.copied_bytes);
        let payload = if (is_small || descriptor.is_none())
            && let Some(bytes) = page_cache::copy_if_cached(&range)
        {
            self.copied_bytes = self.copied_bytes.saturating_sub(bytes.len());
            Payload::Copied(bytes)
        } else if descriptor.is_some() || self.is_untouched {
            // A request's first range is lent even beyond the count, so that every reader advances.
            let is_cold = is_small || !page_cache::is_cached(&range);
            Payload::Lent(Loan { range, is_cold, _descriptor: descriptor })
        } else {
            return Payload::Nothing;
        };
        self.bytes = self.bytes.saturating_sub(payload.len());
        self.is_untouched = false;
        payload
    }
}
