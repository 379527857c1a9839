//! The quorum's state on disk: finding and reading the journal at start-up, and the thread that writes it. A sync can
//! take seconds on a disk that partitions keep busy, and so holds up only that thread.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::statvfs::fstatvfs;
use ringlog_protocol::{DecodeError, Message};
use tracing::{error, warn};
use uuid::Uuid;

use super::control::Event;
use super::journal::{Journal, RESERVE_BYTES, WriteError};
use super::spawn_vital;
use crate::config::BrokerConfig;
use crate::datadir::{DataDirError, DataDirs};
use crate::quorum::error::JOURNAL_FILE;
use crate::quorum::node::Room;
use crate::quorum::{JoinError, Stored, Write};

/// How often a write that found no space is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// A journal that has been read.
pub struct Disk {
    journal: Journal,
    stored: Stored,
    directory: File,
}

impl Disk {
    /// Reads the journal, or begins one if the directories are empty.
    pub fn open(config: &BrokerConfig, dirs: &DataDirs) -> Result<Self, JoinError> {
        let paths = || dirs.paths().map(|directory| directory.join(JOURNAL_FILE));
        let mut found = paths().filter(|path| path.exists());
        let (path, (journal, stored)) = match (found.next(), found.next()) {
            (Some(first), Some(second)) => {
                return Err(DataDirError::Duplicate(first, second).into());
            }
            (Some(path), None) => match read(&path) {
                Ok(read) => (path, read),
                Err(error) => {
                    return Err(JoinError::Unreadable { path, reason: error.to_string() });
                }
            },
            (None, _) => {
                if let Some(used) = dirs.first_used()? {
                    return Err(JoinError::Missing(used.to_owned()));
                }
                let path = paths().next().expect("there is at least one data directory");
                let stored = Stored::new(config.node_id, Uuid::new_v4());
                match Journal::create(&path, &item(&stored)) {
                    Ok(journal) => (path, (journal, stored)),
                    Err(WriteError::Abandoned(error) | WriteError::Uncertain(error)) => {
                        return Err(JoinError::Unwritable { path, error });
                    }
                }
            }
        };
        let path = path.parent().expect("it is in a data directory").to_owned();
        if stored.node_id != config.node_id {
            let (found, expected) = (stored.node_id, config.node_id);
            return Err(DataDirError::OtherNode { path, found, expected }.into());
        }
        let directory = File::open(&path).map_err(|error| DataDirError::Io { path, error })?;
        let disk = Self { journal, stored, directory };
        if disk.has_other_voters() && config.quorum.voters.is_empty() {
            return Err(JoinError::Severed(disk.stored.voters()));
        }
        Ok(disk)
    }

    /// Whether the cluster had voters besides this node when it last ran.
    pub fn has_other_voters(&self) -> bool {
        self.stored.voters().iter().any(|&id| id != self.stored.node_id)
    }

    pub(super) fn start(self, events: flume::Sender<Event>) -> io::Result<(Stored, Writer)> {
        let Self { journal, stored, directory } = self;
        let (jobs, queue) = flume::unbounded();
        let held_bytes = AtomicU64::new(journal.held_bytes());
        let shared = Arc::new(Shared { held_bytes, is_closing: AtomicBool::new(false) });
        let scribe = Scribe { journal, events, shared: Arc::clone(&shared) };
        let thread = spawn_vital("journal", move || scribe.run(&queue))?;
        Ok((stored, Writer { jobs: Some(jobs), thread: Some(thread), shared, directory }))
    }
}

/// The journal holds a [`Stored`] and then [`Write`]s, each as its length and its versioned bytes.
fn item(message: &impl Message) -> Vec<u8> {
    let body = message.to_versioned_bytes(0);
    let length = u32::try_from(body.len()).expect("metadata is far smaller than 4 GiB");
    [&length.to_be_bytes()[..], &body].concat()
}

fn take_item<M: Message>(bytes: &mut &[u8]) -> Result<M, DecodeError> {
    let (length, rest) = bytes.split_first_chunk().ok_or(DecodeError::Truncated)?;
    let length = u32::from_be_bytes(*length) as usize;
    let (body, rest) = rest.split_at_checked(length).ok_or(DecodeError::Truncated)?;
    *bytes = rest;
    Ok(M::from_versioned_bytes(body)?.1)
}

fn read(path: &Path) -> Result<(Journal, Stored), Box<dyn std::error::Error>> {
    let (journal, committed) = Journal::open(path)?;
    let mut rest = &committed[..];
    let mut stored: Stored = take_item(&mut rest)?;
    while !rest.is_empty() {
        stored.apply(take_item(&mut rest)?);
    }
    Ok((journal, stored))
}

enum Job {
    Write(Write),
    Rewrite(Stored),
}

struct Shared {
    /// Space that the journal has claimed and not yet used.
    held_bytes: AtomicU64,
    is_closing: AtomicBool,
}

/// The way to the journal's thread. Dropping it waits until what was queued is written.
pub(super) struct Writer {
    jobs: Option<flume::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
    shared: Arc<Shared>,
    directory: File,
}

impl Writer {
    pub fn write(&self, write: Write) {
        self.queue(Job::Write(write));
    }

    pub fn rewrite(&self, stored: Stored) {
        self.queue(Job::Rewrite(stored));
    }

    fn queue(&self, job: Job) {
        // The thread ends early only after reporting why.
        let _ = self.jobs.as_ref().expect("it is not being dropped").send(job);
    }

    pub fn room(&self) -> Room {
        // Some file systems give no size at all.
        let Some(space) = fstatvfs(&self.directory).ok().filter(|space| space.blocks() > 0) else {
            return Room::unlimited();
        };
        let free_bytes = space.blocks_available().saturating_mul(space.fragment_size());
        let any_bytes = free_bytes.saturating_add(self.shared.held_bytes.load(Ordering::Relaxed));
        let growth_bytes = any_bytes.saturating_sub(RESERVE_BYTES).min(free_bytes);
        Room { growth_bytes, any_bytes, failure: None }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, Ordering::Relaxed);
        self.jobs = None;
        self.thread.take().map(JoinHandle::join);
    }
}

struct Scribe {
    journal: Journal,
    events: flume::Sender<Event>,
    shared: Arc<Shared>,
}

impl Scribe {
    fn run(mut self, queue: &flume::Receiver<Job>) {
        if let Err(error) = self.work(queue) {
            // A failed sync may have dropped what it was to store, and a later one that succeeds would not bring it back.
            error!(
                "cannot write the metadata log: {error}. Topics and settings cannot change until the node is restarted"
            );
            let _ =
                self.events.send(Event::WriteFailed { error: error.to_string(), is_final: true });
        }
    }

    /// Writes that are waiting together share a sync.
    fn work(&mut self, queue: &flume::Receiver<Job>) -> io::Result<()> {
        while let Ok(first) = queue.recv() {
            let (mut bytes, mut count, mut rewrite) = (Vec::new(), 0, None);
            for job in [first].into_iter().chain(queue.try_iter()) {
                match job {
                    Job::Write(write) => bytes.extend(item(&write)),
                    Job::Rewrite(stored) => {
                        rewrite = Some(stored);
                        break;
                    }
                }
                count += 1;
            }
            if count > 0 {
                self.commit(&bytes)?;
            }
            match rewrite.map_or(Ok(()), |stored| self.rewrite(&stored)) {
                Ok(()) => {}
                Err(WriteError::Abandoned(error)) => {
                    warn!("cannot shorten the metadata log for now: {error}")
                }
                Err(WriteError::Uncertain(error)) => return Err(error),
            }
            self.shared.held_bytes.store(self.journal.held_bytes(), Ordering::Relaxed);
            let is_due_for_rewrite = self.journal.is_due_for_rewrite();
            let _ = self.events.send(Event::Persisted { count, is_due_for_rewrite });
        }
        Ok(())
    }

    /// Raft cannot take a write back, so one that finds no space waits for some.
    fn commit(&mut self, bytes: &[u8]) -> io::Result<()> {
        for attempt in 0_u64.. {
            match self.journal.commit(bytes) {
                Ok(()) => break,
                Err(WriteError::Abandoned(error))
                    if !self.shared.is_closing.load(Ordering::Relaxed) =>
                {
                    if attempt == 0 {
                        error!(
                            "cannot write the metadata log: {error}. Trying until there is space"
                        );
                        let error = error.to_string();
                        let _ = self.events.send(Event::WriteFailed { error, is_final: false });
                    }
                    thread::sleep(RETRY_INTERVAL);
                }
                Err(WriteError::Abandoned(error) | WriteError::Uncertain(error)) => {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn rewrite(&mut self, stored: &Stored) -> Result<(), WriteError> {
        // A second request may have been made before the first was carried out.
        match self.journal.is_due_for_rewrite() {
            true => self.journal.rewrite(&item(stored)),
            false => Ok(()),
        }
    }
}
