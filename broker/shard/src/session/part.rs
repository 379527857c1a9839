//! A session's part on one shard: what is wanted of that shard's partitions, which of them have
//! changed, and what was last read of them.
//!
//! The connection's shard and the owner share it under a lock, for which nobody else competes. With
//! messages instead, every fetch would have to wake the owner to say that it is back at the end, and
//! a fetch could overtake the news of a write that has already been acknowledged.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use foldhash::HashMap;
use ringlog_metadata::PartitionKey;
use ringlog_partition::PartitionError;
use ringlog_runtime::sync::Lock;

use super::signal::{Progress, Signal};

/// What a kind of session wants of a partition, such as a consumer's or a follower's.
pub trait Wanted: Copy + Send + 'static {
    type Found: Send + 'static;

    /// Whether to read for a fetch that has yet to come, which must then have no other effect.
    const READS_AHEAD: bool;

    fn key(&self) -> PartitionKey;

    /// Partitions are read in this order, for as long as the limit on bytes allows.
    fn rank(&self) -> u64;

    /// Whether the reader will want something else once it has been given this.
    fn moves_reader(found: &Self::Found) -> bool;
}

pub type Found<W> = Result<<W as Wanted>::Found, PartitionError>;

/// Only appends up to this size are read ahead. Beside a larger one, a wake costs little.
const READ_AHEAD_APPEND_MAX_BYTES: u64 = 16 * 1024;

/// The most that a part reads ahead between two fetches.
const READ_AHEAD_MAX_BYTES: u64 = 64 * 1024;

struct Entry<W: Wanted> {
    wanted: W,
    /// Counts the changes of `wanted`, so that a read that was under way is known to be outdated.
    version: u32,
    found: Option<Found<W>>,
    /// Whether it has to be read before it is reported again. Otherwise it is subscribed.
    is_due: bool,
    /// Whether `wanted` will still hold at the next fetch.
    is_current: bool,
}

struct State<W: Wanted> {
    entries: HashMap<PartitionKey, Entry<W>>,
    /// These lists may name an entry twice, or one that no longer belongs there.
    due: Vec<PartitionKey>,
    /// Those that are due, and that the owner reads without being asked.
    pushed: Vec<PartitionKey>,
    found: Vec<PartitionKey>,
    /// The latest fetch's limit.
    max_bytes: usize,
    read_ahead_bytes: u64,
    /// Whether the connection is on the owning shard, where asking costs nothing.
    is_local: bool,
    /// Whether the owner is reading, or is about to.
    is_scheduled: bool,
    /// Whether a fetch waits for all that is due to be read.
    is_awaited: bool,
    /// From then until it has taken the results, which are kept meanwhile even if they are outdated.
    is_collecting: bool,
    /// Whether the owner is to wake the fetch, once it has read what completes it.
    owes_wake: bool,
}

pub struct Part<W: Wanted> {
    state: Lock<State<W>>,
    /// Whether anything is due, being read or found. A fetch passes over a part without news.
    has_news: AtomicBool,
    is_closed: AtomicBool,
    signal: Arc<Signal>,
}

/// What the owner has set out to read.
pub(crate) struct Reading<W> {
    pub(crate) wanted: Vec<W>,
    pub(crate) max_bytes: usize,
    versions: Vec<u32>,
    is_awaited: bool,
}

/// What a partition does after telling a part of a change.
pub(crate) struct Marked {
    pub(crate) stays_subscribed: bool,
    pub(crate) needs_reading: bool,
}

/// What a fetch does about a part.
#[derive(PartialEq, Eq)]
pub(crate) enum Asked {
    Nothing,
    Awaits,
    /// It has to tell the owner, too.
    Schedules,
}

/// The connection's side.
impl<W: Wanted> Part<W> {
    pub(crate) fn new(signal: Arc<Signal>) -> Self {
        let state = State {
            entries: HashMap::default(),
            due: Vec::new(),
            pushed: Vec::new(),
            found: Vec::new(),
            max_bytes: 0,
            read_ahead_bytes: 0,
            is_local: false,
            is_scheduled: false,
            is_awaited: false,
            is_collecting: false,
            owes_wake: false,
        };
        let (has_news, is_closed) = Default::default();
        Self { state: Lock::new(state), has_news, is_closed, signal }
    }

    /// `is_at_end` says that the last read, if nothing has changed since, leaves nothing to find.
    pub(crate) fn set(&self, wanted: W, is_at_end: bool) {
        let state = &mut *self.state.lock();
        let mut is_new = false;
        let entry = state.entries.entry(wanted.key()).or_insert_with(|| {
            is_new = true;
            Entry { wanted, version: 0, found: None, is_due: false, is_current: true }
        });
        let is_outdated = entry.found.take().is_some() || is_new || !is_at_end;
        (entry.wanted, entry.is_current) = (wanted, true);
        entry.version = entry.version.wrapping_add(1);
        if is_outdated && !mem::replace(&mut entry.is_due, true) {
            state.due.push(wanted.key());
            self.has_news.store(true, SeqCst);
        }
    }

    pub(crate) fn remove(&self, key: PartitionKey) {
        self.state.lock().entries.remove(&key);
    }

    /// Gives `each` what has been found, unless something has to be read first.
    #[inline]
    pub(crate) fn ask(
        &self,
        (max_bytes, is_local): (usize, bool),
        each: impl FnMut(W, Found<W>),
    ) -> Asked {
        if !self.has_news.load(SeqCst) {
            return Asked::Nothing;
        }
        let state = &mut *self.state.lock();
        (state.max_bytes, state.is_local) = (max_bytes, is_local);
        let State { due, entries, .. } = state;
        due.retain(|key| entries.get(key).is_some_and(|entry| entry.is_due));
        if state.due.is_empty() && !state.is_scheduled {
            self.take_from(state, each);
            return Asked::Nothing;
        }
        (state.is_awaited, state.is_collecting) = (true, true);
        self.signal.await_part();
        if mem::replace(&mut state.is_scheduled, true) { Asked::Awaits } else { Asked::Schedules }
    }

    /// Gives `each` what has been found, once the owner has read what was [asked](Self::ask) for.
    pub(crate) fn take(&self, each: impl FnMut(W, Found<W>)) {
        self.take_from(&mut self.state.lock(), each);
    }

    fn take_from(&self, state: &mut State<W>, mut each: impl FnMut(W, Found<W>)) {
        for key in state.found.drain(..) {
            if let Some(entry) = state.entries.get_mut(&key)
                && let Some(found) = entry.found.take()
            {
                each(entry.wanted, found);
            }
        }
        (state.is_collecting, state.read_ahead_bytes) = (false, 0);
        self.has_news.store(state.is_scheduled || !state.due.is_empty(), SeqCst);
    }

    /// Partitions may keep the part for some time after its session has ended, but not what is in it.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        let state = &mut *self.state.lock();
        (state.entries, state.due, state.pushed, state.found) = Default::default();
    }
}

/// The owner's side.
impl<W: Wanted> Part<W> {
    pub(crate) fn wants(&self, key: PartitionKey) -> bool {
        !self.is_closed.load(SeqCst) && self.state.lock().entries.contains_key(&key)
    }

    /// The partition has changed, and its reader could read so many more bytes.
    pub(crate) fn mark(&self, key: PartitionKey, grown_bytes: impl FnOnce(&W) -> u64) -> Marked {
        let mut marked = Marked { stays_subscribed: false, needs_reading: false };
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let Some(entry) = state.entries.get_mut(&key) else { return marked };
        // A reader that has stalled must not keep a deleted file open.
        if !state.is_collecting {
            entry.found = None;
        }
        if !mem::replace(&mut entry.is_due, true) {
            state.due.push(key);
        }
        self.has_news.store(true, SeqCst);

        let bytes = grown_bytes(&entry.wanted);
        let progress = self.signal.count(bytes);
        let is_pushed = match progress {
            _ if state.is_local || !entry.is_current => false,
            Progress::Completed => true,
            Progress::StillMissing => false,
            Progress::Unexpected => {
                W::READS_AHEAD
                    && (1..=READ_AHEAD_APPEND_MAX_BYTES).contains(&bytes)
                    && state.read_ahead_bytes + bytes <= READ_AHEAD_MAX_BYTES
            }
        };
        marked.stays_subscribed = progress == Progress::StillMissing;
        if is_pushed {
            state.pushed.push(key);
            state.read_ahead_bytes =
                state.read_ahead_bytes.saturating_add(bytes).min(READ_AHEAD_MAX_BYTES);
            state.owes_wake |= progress == Progress::Completed;
            marked.needs_reading = !mem::replace(&mut state.is_scheduled, true);
        } else if progress == Progress::Completed {
            drop(guard);
            self.signal.wake();
        }
        marked
    }

    /// For a part that is scheduled.
    pub(crate) fn begin_reading(&self) -> Reading<W> {
        let state = &mut *self.state.lock();
        let is_awaited = mem::take(&mut state.is_awaited);
        let State { entries, due, pushed, .. } = state;
        let mut read = Vec::new();
        for key in pushed.drain(..).chain(due.drain(..if is_awaited { due.len() } else { 0 })) {
            if let Some(entry) = entries.get_mut(&key)
                && mem::take(&mut entry.is_due)
            {
                read.push((entry.wanted, entry.version));
            }
        }
        read.sort_unstable_by_key(|(wanted, _)| wanted.rank());
        let (wanted, versions) = read.into_iter().unzip();
        Reading { wanted, versions, is_awaited, max_bytes: state.max_bytes }
    }

    /// Stores a result for each partition that was read. Returns whether the part is still scheduled.
    pub(crate) fn finish_reading(&self, reading: Reading<W>, results: Vec<Found<W>>) -> bool {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        for ((read, version), found) in reading.wanted.iter().zip(reading.versions).zip(results) {
            let Some(entry) = state.entries.get_mut(&read.key()) else { continue };
            if entry.version != version {
                if !mem::replace(&mut entry.is_due, true) {
                    state.due.push(read.key());
                }
            } else if state.is_collecting || !entry.is_due {
                entry.is_current = found.as_ref().is_ok_and(|found| !W::moves_reader(found));
                entry.found = Some(found);
                state.found.push(read.key());
            }
        }
        state.is_scheduled = state.is_awaited || !state.pushed.is_empty();
        let is_scheduled = state.is_scheduled;
        let wakes = mem::take(&mut state.owes_wake);
        drop(guard);
        if reading.is_awaited {
            self.signal.part_is_read();
        }
        if wakes {
            self.signal.wake();
        }
        is_scheduled
    }
}
