//! The way out of a log. A read resolves to a range of a file, which is lent to the connection's
//! shard for `sendfile`; only ranges too small to be worth that are copied.

use std::rc::Rc;
use std::sync::Arc;

use ringlog_runtime::spawn;
use ringlog_storage::FileRange;

use super::{PartitionError, PartitionKey, Reply, Shard, Watch, page_cache};
use crate::quota::Permit;

/// Up to this size, copying into the response is cheaper than a `sendfile` of its own.
const COPIED_MAX_BYTES: usize = 4096;

/// The most that one shard copies for one request, which bounds the memory of a response.
const COPIED_PER_REQUEST_MAX_BYTES: usize = 1024 * 1024;

/// The most cold indexes that one request has loaded for it; each takes a descriptor meanwhile.
const COLD_INDEXES_MAX: usize = 16;

/// What a fetch wants of one partition.
pub(crate) struct Read {
    pub(crate) key: PartitionKey,
    pub(crate) offset: i64,
    pub(crate) max_bytes: usize,
}

pub(crate) struct Found {
    pub(crate) high_watermark: i64,
    pub(crate) log_start_offset: i64,
    pub(crate) payload: Payload,
    /// What counts toward the fetch's minimum. It exceeds the payload where that was cut short by
    /// the end of a segment or of a batch, since waiting would not make it longer.
    pub(crate) available_bytes: usize,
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
}

/// A range that stays readable, whatever happens to its segment, until the loan is dropped.
pub(crate) struct Loan {
    pub(crate) range: FileRange,
    is_cold: bool,
    /// A loan can keep a file open after the cache has let go of it, so loans are counted.
    _descriptor: Option<Permit>,
}

/// What one request may still take from this shard.
struct Allowance {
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
        let cold_indexes = reads.iter().filter_map(|read| self.cold_index(read));
        let cold_indexes: Vec<_> = cold_indexes.take(COLD_INDEXES_MAX).collect();
        if cold_indexes.is_empty() {
            return reply.send(self.read_now(&reads, max_bytes, watch));
        }
        let shard = self.clone();
        spawn(async move {
            // If an index cannot be read, the lookup in it says so.
            let _ =
                shard.blocking(move || cold_indexes.iter().try_for_each(page_cache::load)).await;
            reply.send(shard.read_now(&reads, max_bytes, watch));
        });
    }

    fn cold_index(&self, read: &Read) -> Option<FileRange> {
        let index =
            self.partition(read.key).ok()?.log().ok()?.idle_index(&self.workspace(), read.offset);
        index.filter(|index| !page_cache::is_cached(index))
    }

    fn read_now(
        &self,
        reads: &[Read],
        bytes: usize,
        watch: Option<Arc<Watch>>,
    ) -> Vec<Result<Found, PartitionError>> {
        let copied_bytes = COPIED_PER_REQUEST_MAX_BYTES;
        let mut allowance = Allowance { bytes, copied_bytes, is_untouched: true };
        let results: Vec<_> =
            reads.iter().map(|read| self.read_one(read, &mut allowance)).collect();
        let available = results.iter().flatten().map(|found| found.available_bytes as u64);
        if let Some(watch) = watch
            && watch.count(available.sum())
        {
            for partition in reads.iter().filter_map(|read| self.partition(read.key).ok()) {
                partition.watchers.borrow_mut().add(&watch);
            }
        }
        results
    }

    fn read_one(&self, read: &Read, allowance: &mut Allowance) -> Result<Found, PartitionError> {
        let partition = self.partition(read.key)?;
        let (log, workspace) = (partition.log()?, &mut *self.workspace());
        let (high_watermark, log_start_offset) =
            (partition.high_watermark(&log), log.start_offset());

        let descriptor = self.loans.take(1);
        let mut max_bytes = read.max_bytes.min(allowance.bytes);
        if descriptor.is_none() {
            max_bytes = max_bytes.min(allowance.copied_bytes);
        }
        let at_least_one = allowance.is_untouched;
        let range = log.read(workspace, read.offset, high_watermark, max_bytes, at_least_one)?;
        let payload = range.map_or(Payload::Nothing, |range| allowance.take(range, descriptor));

        let mut available_bytes = 0;
        if read.offset < high_watermark {
            let unread_bytes = log.bytes_from(workspace, read.offset)?;
            available_bytes = payload.len().max(unread_bytes.min(read.max_bytes as u64) as usize);
        }
        Ok(Found { high_watermark, log_start_offset, payload, available_bytes })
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
            tracing::error!("cannot read a segment: {error}");
        }
    }
}

impl Allowance {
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
