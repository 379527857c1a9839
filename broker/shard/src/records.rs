//! Where the records of a read come from. A read resolves to a range of a file, which is pinned for
//! the connection's shard to send with `sendfile`; only ranges too small to be worth that are copied.

use std::ops::Range;
use std::rc::Rc;

use ringlog_protocol::Offset;
use ringlog_storage::{AbortedTransaction, FileRange, Found, Log};

use super::check::Checks;
use super::payload::{Payload, PinnedRange};
use super::pinned_files::Pin;
use super::{Partition, PartitionError, PartitionKey, Shard, page_cache};

/// Up to this size, copying into the response is cheaper than a `sendfile` of its own.
const COPIED_MAX_BYTES: usize = 4096;

/// The same for records in a log's tail, which would first have to be written.
const RECENT_MAX_BYTES: usize = 32 << 10;

/// The most that one shard copies each time that a request reads. That bounds the memory of a response, since a fetch
/// that has to wait and read again keeps little meanwhile.
const COPIED_PER_REQUEST_MAX_BYTES: usize = 1024 * 1024;

/// The most cold indexes that one request has loaded for it; each takes a descriptor meanwhile.
const COLD_INDEXES_MAX: usize = 16;

/// What one request may still take from this shard.
pub struct ReadLimits {
    bytes: usize,
    copied_bytes: usize,
    /// Until something has been found, a batch is returned even if it is too large.
    is_untouched: bool,
    /// Whether the pinned files have been searched for those that are no longer in use.
    has_swept: bool,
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
        let max_bytes = max_bytes.min(limits.bytes);
        let (start, at_least_one) = (offsets.start, limits.is_untouched);
        let sizes = (max_bytes, RECENT_MAX_BYTES.min(limits.copied_bytes));
        let found = log.fetch(&mut self.workspace(), offsets, sizes, at_least_one)?;
        let payload = match found {
            None => Payload::Nothing,
            Some(Found::Recent(bytes)) => Payload::Copied(bytes),
            Some(Found::InFile(range)) => {
                self.take_range((partition, log), start, range, limits)?
            }
        };
        match &payload {
            Payload::Nothing => return Ok(payload),
            Payload::Copied(bytes) => {
                limits.copied_bytes = limits.copied_bytes.saturating_sub(bytes.len());
            }
            Payload::Pinned(_) => {}
        }
        if let Some(aborted) = aborted {
            *aborted = log.aborted_among(&mut self.workspace(), start, payload.len())?;
        }
        limits.bytes = limits.bytes.saturating_sub(payload.len());
        limits.is_untouched = false;
        self.load.note_traffic(partition, payload.len() as u64);
        Ok(payload)
    }

    /// Copies or pins the `range` that a read at `offset` has found.
    #[inline]
    fn take_range(
        &self,
        (partition, log): (&Rc<Partition>, &mut Log),
        offset: Offset,
        range: FileRange,
        limits: &mut ReadLimits,
    ) -> Result<Payload, PartitionError> {
        let is_small = range.length <= COPIED_MAX_BYTES.min(limits.copied_bytes);
        if is_small && let Some(bytes) = page_cache::copy_if_cached(&range) {
            log.check_copy(&mut self.workspace(), offset, &range, &bytes)?;
            return Ok(Payload::Copied(bytes));
        }
        let Some(pin) = self.pin(&range, limits) else { return Ok(Payload::Nothing) };
        self.check_pinned((partition, log), (offset, &range), is_small, &mut limits.checks)?;
        Ok(Payload::Pinned(PinnedRange::new(range, pin)))
    }

    #[inline]
    fn pin(&self, range: &FileRange, limits: &mut ReadLimits) -> Option<Pin> {
        let files = &mut *self.pinned_files.borrow_mut();
        files.try_pin(&range.file).or_else(|| {
            if !std::mem::replace(&mut limits.has_swept, true) {
                files.forget_unused();
            }
            // A request's first range is pinned even beyond the limit, so that every reader advances.
            files
                .try_pin(&range.file)
                .or_else(|| limits.is_untouched.then(|| files.pin(&range.file)))
        })
    }
}

impl ReadLimits {
    pub(super) fn new(bytes: usize) -> Self {
        let (copied_bytes, checks) = (COPIED_PER_REQUEST_MAX_BYTES, Checks::default());
        Self { bytes, copied_bytes, is_untouched: true, has_swept: false, checks }
    }
}
