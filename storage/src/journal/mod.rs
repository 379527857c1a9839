//! A write-ahead journal, which all the logs that one thread has on one disk share. Their small appends reach the kernel
//! with one write and the disk with one sync, and their segments later.
//!
//! An entry holds bytes for a position in a segment, and names its log by a *journal id*. Those bytes never change while
//! the log has that id, so entries can be [replayed](replay) in any order and any number of times. No log depends on the
//! journal having room: without it, the log writes and syncs its own segment.

mod block;
mod file;
mod leftovers;
pub(crate) mod mark;
pub(crate) mod replay;
mod wanted;

use std::io::IoSlice;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ringlog_protocol::Offset;

use self::block::Draft;
use self::file::{DIRECTORY, JournalFile, Work};
use crate::disk::proxy::is_below;

pub(crate) use self::block::Place;
pub(crate) use self::file::Lap;
pub use self::file::{JournalJob, JournalOutcome, JournalSync};
pub use self::leftovers::{Leftovers, remove_journals};
pub use self::replay::Redo;
pub use self::wanted::is_any_journal_file_wanted;

/// A block of this size is written at once, while it is still in the core's cache.
const BLOCK_MAX_BYTES: u64 = 512 << 10;

/// After this many ticks without an entry, spare files are removed.
const IDLE_TICKS_MAX: u32 = 60;

/// After a file has failed or could not be created, no other is tried for this many ticks.
const RETRY_TICKS: u32 = 5;

/// The sizes that decide where an append goes. Tests use small ones.
#[derive(Clone, Copy, Debug)]
pub struct JournalSizes {
    /// The first file's. Each further one doubles the journal.
    pub file_min_bytes: u64,
    pub file_max_bytes: u64,
    /// Logs are asked to sync their segments when half of this is in use.
    pub total_max_bytes: u64,
    /// A larger write is not worth writing twice, and has a sync of its segment.
    pub entry_max_bytes: u64,
    /// A larger write is not worth gathering in a log's tail, and goes to its segment at once.
    pub gathered_max_bytes: u64,
    /// A tail is written when it reaches a multiple of this, or of less if there are many.
    pub chunk_max_bytes: u64,
}

impl Default for JournalSizes {
    fn default() -> Self {
        Self {
            file_min_bytes: 512 << 10,
            file_max_bytes: 16 << 20,
            total_max_bytes: 128 << 20,
            entry_max_bytes: 256 << 10,
            gathered_max_bytes: 32 << 10,
            chunk_max_bytes: 256 << 10,
        }
    }
}

#[cfg(any(test, feature = "simulated-disk"))]
impl JournalSizes {
    /// For seeded tests. A few small batches fill a file, and appends take every route.
    pub fn tiny(random: &mut fastrand::Rng) -> Self {
        let file_min_bytes = 512 << random.u8(..3);
        Self {
            file_min_bytes,
            file_max_bytes: file_min_bytes << random.u8(..2),
            total_max_bytes: file_min_bytes << random.u8(1..4),
            entry_max_bytes: random.u64(200..900),
            gathered_max_bytes: random.u64(80..500),
            chunk_max_bytes: 256 << random.u8(..5),
        }
    }
}

/// Its owner calls [`write`](Self::write) after each round of appends, runs its syncs and jobs, and then lets the logs that
/// wait [look](crate::Log::poll_journal) at it.
pub struct Journal {
    data_dir: PathBuf,
    pub(crate) sizes: JournalSizes,
    random: fastrand::Rng,
    /// The next block of `current`.
    draft: Draft,
    current: Option<Arc<Lap>>,
    /// Those that are full or have failed.
    sealed: Vec<Arc<Lap>>,
    spare: Vec<JournalFile>,
    has_job: bool,
    /// Since the last append was offered.
    idle_ticks: u32,
    retry_ticks: u32,
    has_new_failure: bool,
    wants_files_back: bool,
}

impl Journal {
    /// A journal for the logs in `data_dir`. It has no file until one is needed. No `seed` may be used twice.
    pub fn new(data_dir: &Path, sizes: JournalSizes, seed: u64) -> Self {
        Self {
            data_dir: data_dir.to_owned(),
            sizes,
            random: fastrand::Rng::with_seed(seed),
            draft: Draft::new(),
            current: None,
            sealed: Vec::new(),
            spare: Vec::new(),
            has_job: false,
            idle_ticks: IDLE_TICKS_MAX,
            retry_ticks: 0,
            has_new_failure: false,
            wants_files_back: false,
        }
    }

    #[inline]
    pub(crate) fn serves(&self, log_dir: &Path) -> bool {
        is_below(log_dir, &self.data_dir)
    }

    pub(crate) fn new_id(&mut self) -> u64 {
        self.random.u64(..)
    }

    /// Whether an entry of this size can be [added](Self::add) now.
    #[inline]
    pub(crate) fn make_room(&mut self, size_bytes: u64) -> bool {
        self.idle_ticks = 0;
        if self.draft.size_bytes() >= BLOCK_MAX_BYTES {
            self.write_block();
        }
        let needed_bytes = size_bytes + Draft::ENTRY_OVERHEAD_BYTES;
        if self.room_bytes() < needed_bytes {
            self.turn_over();
        }
        self.room_bytes() >= needed_bytes
    }

    #[inline]
    fn room_bytes(&self) -> u64 {
        let current = self.current.as_ref().filter(|lap| !lap.has_failed());
        let left_bytes = current.map_or(0, |lap| lap.file.size_bytes - lap.written());
        left_bytes.saturating_sub(self.draft.size_bytes())
    }

    #[cold]
    fn turn_over(&mut self) {
        self.require_receipts();
        self.write_block();
        self.sealed.extend(self.current.take());
        self.current = self.spare.pop().map(Lap::new);
    }

    /// Returns the lap, and the position in it that has to be written and synced for this entry.
    #[inline]
    pub(crate) fn add(
        &mut self,
        (journal_id, place): (u64, Place),
        slices: &[IoSlice<'_>],
        needs_sync: bool,
    ) -> (&Arc<Lap>, u64) {
        self.draft.push_entry(journal_id, place, slices);
        let lap = self.current.as_ref().expect("room has been made");
        let position = lap.written() + self.draft.size_bytes();
        if needs_sync {
            lap.required.store(position, Relaxed);
        }
        (lap, position)
    }

    /// Notes that a log counts on its entries below `synced_offset`, so that a start can tell if they are gone.
    #[inline]
    pub(crate) fn add_receipt(&mut self, journal_id: u64, synced_offset: Offset) {
        if self.make_room(0) {
            self.draft.push_receipt(journal_id, synced_offset);
        }
    }

    /// Hands the entries to the kernel. Returns false if any write has failed since the last call.
    #[inline]
    pub fn write(&mut self) -> bool {
        if self.draft.has_entries() {
            self.write_block();
        }
        !std::mem::take(&mut self.has_new_failure)
    }

    fn write_block(&mut self) {
        if let Some(lap) = &self.current
            && (self.draft.has_entries() || self.draft.has_receipts())
        {
            if !lap.has_failed() {
                lap.write(&mut self.draft);
            }
            self.has_new_failure |= lap.has_failed();
        }
        self.draft.clear();
    }

    /// Has the draft's receipts written and synced, for when no later entry will see to that.
    fn require_receipts(&mut self) {
        if self.draft.has_receipts() {
            self.write_block();
            self.current.iter().for_each(|lap| lap.required.store(lap.written(), Relaxed));
        }
    }

    /// A sync that entries wait for. A file has one at a time, and all that is written meanwhile shares the next.
    #[inline]
    pub fn begin_sync(&self) -> Option<JournalSync> {
        self.sealed.iter().chain(&self.current).find_map(Lap::begin_sync)
    }

    /// To be called about once a second. It has the receipts that no entry has followed written and synced.
    pub fn tick(&mut self) {
        self.require_receipts();
        self.idle_ticks = self.idle_ticks.saturating_add(1);
        self.retry_ticks = self.retry_ticks.saturating_sub(1);
        if self.idle_ticks == IDLE_TICKS_MAX {
            self.draft.shrink();
        }
    }

    /// Whether logs have been asked, since the last call, to [release](crate::Log::release_journal) its files.
    pub fn take_shortage(&mut self) -> bool {
        std::mem::take(&mut self.wants_files_back)
    }

    /// The size of its files.
    pub fn size_bytes(&self) -> u64 {
        let laps = self.sealed.iter().chain(&self.current).map(|lap| &lap.file);
        laps.chain(&self.spare).map(|file| file.size_bytes).sum()
    }

    /// The next thing to do to its files, unless the last is still under way.
    pub fn begin_job(&mut self) -> Option<JournalJob> {
        let work = if self.has_job { None } else { self.next_work() };
        self.has_job |= work.is_some();
        self.ask_for_files();
        work.map(|work| JournalJob { dir: self.data_dir.join(DIRECTORY), work })
    }

    fn next_work(&mut self) -> Option<Work> {
        if let Some(released) = self.sealed.iter().position(|lap| Arc::strong_count(lap) == 1) {
            let lap = Arc::into_inner(self.sealed.remove(released))?;
            if lap.has_failed() {
                self.retry_ticks = RETRY_TICKS;
                return Some(Work::Remove(lap.file));
            }
            return Some(Work::Clear { was_synced: lap.synced() > 0, file: lap.file });
        }
        if self.idle_ticks >= IDLE_TICKS_MAX {
            return (self.spare.len() > 1).then(|| Work::Remove(self.spare.remove(0)));
        }
        let JournalSizes { file_min_bytes, file_max_bytes, total_max_bytes, .. } = self.sizes;
        let total_bytes = self.size_bytes();
        let size_bytes = total_bytes.next_power_of_two().clamp(file_min_bytes, file_max_bytes);
        let may_grow = self.retry_ticks == 0 && total_bytes + size_bytes <= total_max_bytes;
        (may_grow && self.is_short()).then(|| Work::Create { id: self.new_id(), size_bytes })
    }

    fn is_short(&self) -> bool {
        let spare_bytes: u64 = self.spare.iter().map(|file| file.size_bytes).sum();
        4 * (spare_bytes + self.room_bytes()) <= self.size_bytes()
    }

    /// That costs a sync of each log in them, so it is put off until half the journal is full, or it cannot grow.
    fn ask_for_files(&mut self) {
        let held = || self.sealed.iter().filter(|lap| !lap.is_wanted());
        let held_bytes: u64 = held().map(|lap| lap.file.size_bytes).sum();
        if 2 * held_bytes >= self.sizes.total_max_bytes
            || held_bytes > 0 && !self.has_job && self.is_short()
        {
            held().for_each(|lap| lap.wanted.set());
            self.wants_files_back = true;
        }
    }

    /// `None` for a job that has been given up.
    pub fn finish_job(&mut self, outcome: Option<JournalOutcome>) {
        self.has_job = false;
        match outcome {
            Some(JournalOutcome(Ok(file))) => self.spare.extend(file),
            Some(JournalOutcome(Err(error))) => {
                tracing::debug!("The journal does without a file: {error}");
                self.retry_ticks = RETRY_TICKS;
            }
            None => self.retry_ticks = RETRY_TICKS,
        }
    }
}
