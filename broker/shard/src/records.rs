//! Where the records of a read come from. A read resolves to a range of a file, which is pinned for
//! the connection's shard to send with `sendfile`; only ranges too small to be worth that are copied.

use std::ops::Range;
use std::rc::Rc;

use ringlog_protocol::Offset;
use ringlog_storage::{AbortedTransaction, Log};

use super::check::Checks;
use super::payload::{Payload, PinnedRange};
use super::{Partition, PartitionError, PartitionKey, Shard, page_cache};

/// Up to this size, copying into the response is cheaper than a `sendfile` of its own.
const COPIED_MAX_BYTES: usize = 4096;

/// The most that one shard copies for one request, which bounds the memory of a response.
const COPIED_PER_REQUEST_MAX_BYTES: usize = 1024 * 1024;

/// The most cold indexes that one request has loaded for it; each takes a descriptor meanwhile.
const COLD_INDEXES_MAX: usize = 16;

/// What one request may still take from this shard.
pub struct ReadLimits {
    bytes: usize,
    copied_bytes: usize,
    /// Until something has been found, a batch is returned even if it is too large.
    is_untouched: bool,
    pub(super) checks: Checks,
}

impl Shard {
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
            self.check_pinned((partition, log), (start, &range), is_small, &mut limits.checks)?;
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
