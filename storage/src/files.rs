//! A bounded cache of open segments. Each segment holds a [`CacheKey`] that remembers its slot, so a
//! hit costs one comparison; a miss evicts by the clock algorithm. Mappings have a bound of their
//! own, since the kernel allows far fewer of them than descriptors, and appends need none.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use ringlog_protocol::Offset;

use crate::disk::{Dir, DiskFile, Mapping, Name};
use crate::error::Result;

/// A segment's identity, unique in the process so that a log can move between workspaces.
pub(crate) struct CacheKey {
    id: u64,
    slot: Cell<usize>,
}

impl CacheKey {
    pub(crate) fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), slot: Cell::new(0) }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }
}

/// An index up to this size is checked whenever it is mapped, in about ten microseconds. A larger one is checked when
/// it has to be loaded from the disk.
const CHECKED_INDEX_MAX_BYTES: usize = 64 << 10;

/// Asked whether a cache may hold so many in all, and told when it holds fewer, so that several caches can share a limit.
/// A cache holds one whatever the answer.
pub type Allowance = Box<dyn FnMut(usize) -> bool + Send>;

/// One descriptor, and at most two memory mappings.
pub(crate) struct OpenSegment {
    pub(crate) log: DiskFile,
    pub(crate) index: Option<Mapping>,
    aborts: Option<Mapping>,
    /// Since the last call of `release_idle`.
    index_used: bool,
    used: bool,
    cache_key_id: u64,
}

impl OpenSegment {
    fn log_and_mapping(&mut self, name: Name) -> (&DiskFile, &mut Option<Mapping>) {
        let Self { log, index, aborts, .. } = self;
        (log, if matches!(name, Name::AbortIndex(_)) { aborts } else { index })
    }
}

pub(crate) struct OpenFiles {
    slots: Vec<Option<OpenSegment>>,
    free_slots: Vec<usize>,
    allows_files: Allowance,
    clock_hand: usize,
    /// The slot of each of the latest mappings, the oldest first. Some may be gone, but no other is left.
    mapped_slots: VecDeque<usize>,
    allows_mappings: Allowance,
}

impl OpenFiles {
    pub(crate) fn new(max_files: usize, max_mappings: usize) -> Self {
        let up_to = |max| Box::new(move |count| count <= max);
        Self::within(up_to(max_files), up_to(max_mappings))
    }

    pub(crate) fn within(allows_files: Allowance, allows_mappings: Allowance) -> Self {
        Self {
            slots: Vec::new(),
            free_slots: Vec::new(),
            allows_files,
            clock_hand: 0,
            mapped_slots: VecDeque::new(),
            allows_mappings,
        }
    }

    pub(crate) fn peek(&self, cache_key: &CacheKey) -> Option<&OpenSegment> {
        self.slots
            .get(cache_key.slot.get())?
            .as_ref()
            .filter(|open| open.cache_key_id == cache_key.id)
    }

    #[inline]
    pub(crate) fn get(
        &mut self,
        cache_key: &CacheKey,
        dir: &Dir,
        base_offset: Offset,
    ) -> Result<&mut OpenSegment> {
        if self.peek(cache_key).is_none() {
            self.open(cache_key, dir, base_offset)?;
        }
        let open = self.slots[cache_key.slot.get()].as_mut().expect("the slot was just checked");
        open.used = true;
        Ok(open)
    }

    /// The segment's log, and the first `length` bytes of `name`, its offset index or its abort index, which have
    /// `checksum`.
    #[inline]
    pub(crate) fn get_mapped(
        &mut self,
        cache_key: &CacheKey,
        dir: &Dir,
        base_offset: Offset,
        (name, length, checksum): (Name, u64, u32),
    ) -> Result<(&DiskFile, &[u8])> {
        // Any page of a mapping may have to come from the disk.
        dir.check_stall()?;
        let length = length as usize;
        let (_, mapping) = self.get(cache_key, dir, base_offset)?.log_and_mapping(name);
        let is_mapped = mapping.as_mut().is_some_and(|mapping| mapping.grow(length));
        if !is_mapped {
            self.admit_mapping(cache_key.slot.get());
        }
        let open = self.slots[cache_key.slot.get()].as_mut().expect("the segment was just opened");
        open.index_used = true;
        let (log, mapping) = open.log_and_mapping(name);
        if !is_mapped {
            let index = dir.open(name)?;
            if length <= CHECKED_INDEX_MAX_BYTES {
                index.verify(length as u64, checksum, base_offset)?;
            }
            *mapping = Some(index.map(length)?);
        }
        Ok((log, mapping.as_ref().expect("the index was just mapped").bytes()))
    }

    /// Makes room for one more mapping in `slot`, at the cost of the oldest.
    #[cold]
    fn admit_mapping(&mut self, slot: usize) {
        if !(self.allows_mappings)(self.mapped_slots.len() + 1)
            && let Some(oldest) = self.mapped_slots.pop_front()
            && let Some(open) = &mut self.slots[oldest]
        {
            (open.index, open.aborts) = (None, None);
        }
        self.mapped_slots.push_back(slot);
    }

    #[cold]
    fn open(&mut self, cache_key: &CacheKey, dir: &Dir, base_offset: Offset) -> Result<()> {
        let log = dir.open_writable(Name::Log(base_offset))?;
        let slot = self.vacate();
        let cache_key_id = cache_key.id;
        self.slots[slot] = Some(OpenSegment {
            log,
            index: None,
            aborts: None,
            index_used: false,
            used: true,
            cache_key_id,
        });
        cache_key.slot.set(slot);
        Ok(())
    }

    fn open_count(&self) -> usize {
        self.slots.len() - self.free_slots.len()
    }

    fn vacate(&mut self) -> usize {
        let count = self.open_count();
        if (self.allows_files)(count + 1) || count == 0 {
            return self.free_slots.pop().unwrap_or_else(|| {
                self.slots.push(None);
                self.slots.len() - 1
            });
        }
        loop {
            self.clock_hand = (self.clock_hand + 1) % self.slots.len();
            if let Some(open) = &mut self.slots[self.clock_hand]
                && !std::mem::take(&mut open.used)
            {
                return self.clock_hand;
            }
        }
    }

    pub(crate) fn close(&mut self, cache_key: &CacheKey) {
        if self.peek(cache_key).is_some() {
            self.slots[cache_key.slot.get()] = None;
            self.free_slots.push(cache_key.slot.get());
        }
    }

    /// Closes what has not been used since the last call.
    pub(crate) fn release_idle(&mut self) {
        self.mapped_slots.clear();
        for (number, slot) in self.slots.iter_mut().enumerate() {
            let Some(open) = slot else { continue };
            if !std::mem::take(&mut open.index_used) {
                (open.index, open.aborts) = (None, None);
            }
            if std::mem::take(&mut open.used) {
                self.mapped_slots.extend(open.index.iter().chain(&open.aborts).map(|_| number));
            } else {
                *slot = None;
                self.free_slots.push(number);
            }
        }
        let count = self.open_count();
        (self.allows_files)(count);
        (self.allows_mappings)(self.mapped_slots.len());
    }
}
