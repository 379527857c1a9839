//! The two ends of a [session](crate::session): the connection's, which asks and waits, and the
//! owner's, which reads.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use ringlog_protocol::Offset;
use ringlog_runtime::sync::Notify;

use super::records::ReadLimits;
use super::session::part::{Asked, Found, Part, Wanted};
use super::session::signal::Signal;
use super::{Partition, PartitionError, PartitionKey, Shard, Sharded};

/// How the owner reads one kind of session.
pub trait Readable: Wanted {
    /// Where the read begins.
    fn offset(&self) -> Offset;

    /// Reads, and subscribes `part` to the partition's next change unless that fails.
    fn read(
        &self,
        shard: &Shard,
        partition: &Rc<Partition>,
        part: &Arc<Part<Self>>,
        limits: &mut ReadLimits,
    ) -> Found<Self>;
}

/// The partitions that one connection is reading. It can move with the connection.
pub struct Session<W: Readable> {
    signal: Arc<Signal>,
    /// By the index of their shards.
    parts: Vec<Option<Arc<Part<W>>>>,
    owners: HashMap<PartitionKey, usize>,
    awaited: Vec<usize>,
}

impl<W: Readable> Default for Session<W> {
    fn default() -> Self {
        let (signal, parts, owners, awaited) = Default::default();
        Self { signal, parts, owners, awaited }
    }
}

impl<W: Readable> Session<W> {
    /// Says what is wanted of a partition. It is read at the next [`collect`](Self::collect), unless
    /// it `is_at_end` of what was last collected and has not changed since.
    pub fn set(&mut self, owner: usize, wanted: W, is_at_end: bool) {
        let key = wanted.key();
        if let Some(before) = self.owners.insert(key, owner).filter(|&before| before != owner) {
            self.parts[before].iter().for_each(|part| part.remove(key));
        }
        if self.parts.len() <= owner {
            self.parts.resize(owner + 1, None);
        }
        let new = || Arc::new(Part::new(self.signal.clone()));
        self.parts[owner].get_or_insert_with(new).set(wanted, is_at_end);
    }

    pub fn remove(&mut self, key: PartitionKey) {
        if let Some(owner) = self.owners.remove(&key) {
            self.parts[owner].iter().for_each(|part| part.remove(key));
        }
    }

    /// Counts appends from now on, for [`wait`](Self::wait). With 0 the fetch is over.
    pub fn expect(&self, min_bytes: usize) {
        self.signal.expect(min_bytes);
    }

    /// Gives `each` a result for every partition that was set or has changed before this call. Each
    /// shard keeps to `max_bytes` by itself. The session must not be used again if this is dropped.
    ///
    /// A partition that has moved is read where it is now. Others may then get a second, newer result.
    pub async fn collect(
        &mut self,
        shard: &Rc<Shard>,
        max_bytes: usize,
        mut each: impl FnMut(W, Found<W>),
    ) {
        loop {
            let mut moved = Vec::new();
            let sort = |wanted, found| match found {
                Err(PartitionError::Moved) => moved.push(wanted),
                found => each(wanted, found),
            };
            self.collect_from_parts(shard, max_bytes, sort).await;
            if moved.is_empty() {
                return;
            }
            for wanted in moved {
                let owner = shard.find_moved(wanted.key(), self.owners[&wanted.key()]).await;
                self.set(owner, wanted, false);
            }
        }
    }

    async fn collect_from_parts(
        &mut self,
        shard: &Rc<Shard>,
        max_bytes: usize,
        mut each: impl FnMut(W, Found<W>),
    ) {
        for (owner, part) in self.parts.iter().enumerate() {
            let (Some(part), is_local) = (part, owner == shard.index()) else { continue };
            match part.ask((max_bytes, is_local), &mut each) {
                Asked::Nothing => continue,
                Asked::Awaits => {}
                Asked::Schedules if is_local => part.clone().read(shard),
                Asked::Schedules => {
                    let part = part.clone();
                    shard.post(owner, |shard| part.read(shard));
                }
            }
            self.awaited.push(owner);
        }
        self.signal.parts_are_read().await;
        for owner in self.awaited.drain(..) {
            self.parts[owner].iter().for_each(|part| part.take(&mut each));
        }
    }

    /// Waits until appends, with the `found_bytes` that there are already, make up what is
    /// [expected](Self::expect), or a partition has something else to report.
    pub async fn wait(&self, found_bytes: usize) {
        self.signal.count(found_bytes as u64);
        self.signal.completed().await;
    }
}

impl<W: Readable> Drop for Session<W> {
    fn drop(&mut self) {
        self.parts.iter().flatten().for_each(|part| part.close());
    }
}

/// A part that its owner has to read.
pub(crate) trait Scheduled: Send + Sync {
    fn read(self: Arc<Self>, shard: &Rc<Shard>);
}

impl<W: Readable> Scheduled for Part<W> {
    fn read(self: Arc<Self>, shard: &Rc<Shard>) {
        let reading = self.begin_reading();
        let cold = shard.cold_indexes(reading.wanted.iter().map(|it| (it.key(), it.offset())));
        shard.after_checking(cold, move |shard, _| {
            let mut limits = ReadLimits::new(reading.max_bytes);
            let read = |wanted: &W| {
                let partition = shard.partition(wanted.key())?;
                shard.check_for_damage(
                    &partition,
                    wanted.read(shard, &partition, &self, &mut limits),
                )
            };
            let mut results: Vec<_> = reading.wanted.iter().map(read).collect();
            shard.after_checking(limits.checks, move |shard, failures| {
                failures.void(reading.wanted.iter().map(W::key), &mut results);
                if self.finish_reading(reading, results) {
                    shard.pushes.add(self);
                }
            });
        });
    }
}

/// The parts that a shard reads without being asked, once it has run its other ready tasks.
#[derive(Default)]
pub(crate) struct Pushes {
    parts: RefCell<Vec<Arc<dyn Scheduled>>>,
    added: Notify,
}

impl Pushes {
    pub(crate) fn add(&self, part: Arc<dyn Scheduled>) {
        self.parts.borrow_mut().push(part);
        self.added.notify();
    }
}

impl Shard {
    pub(super) async fn push_to_sessions(self: Rc<Self>) {
        let (Pushes { parts, added }, mut taken) = (&self.pushes, Vec::new());
        loop {
            added.until(|| !parts.borrow().is_empty()).await;
            std::mem::swap(&mut *parts.borrow_mut(), &mut taken);
            taken.drain(..).for_each(|part| part.read(&self));
            if !parts.borrow().is_empty() {
                ringlog_runtime::yield_now().await;
            }
        }
    }
}
