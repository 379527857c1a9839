//! The thread that writes and scrubs the journal. A sync can take seconds on a busy disk, and blocks only this thread.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use flume::RecvTimeoutError;
use ringlog_common::log_limited;
use ringlog_datadir::DiskSpace;
use tracing::error;

use super::copies::Copies;
use super::encoding::{encode_stored, encode_write};
use super::event::Event;
use super::journal::{RESERVE_MIN_BYTES, WriteError};
use super::spawn::spawn_vital;
use crate::node::JournalSpace;
use crate::secrets::Secrets;
use crate::{Stored, Write};

/// How often a write that found no space is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// The files are read back this often, or less often if that would take more than this rate.
const SCRUB_INTERVAL: Duration = Duration::from_secs(5);
const SCRUB_BYTES_PER_SECOND: u64 = 256 << 10;

enum Job {
    Write(Write),
    Rewrite(Stored),
}

struct Shared {
    /// Space that the journal has allocated and not yet used.
    held_bytes: AtomicU64,
    is_closing: AtomicBool,
}

/// The handle of the journal's thread. Dropping it waits until everything queued is written.
pub(super) struct Writer {
    jobs: Option<flume::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
    shared: Arc<Shared>,
    directory: File,
}

impl Writer {
    /// `directory` is the journal's.
    pub fn start(
        copies: Copies,
        secrets: Secrets,
        directory: File,
        events: flume::Sender<Event>,
    ) -> io::Result<Self> {
        let (jobs, queue) = flume::unbounded();
        let held_bytes = AtomicU64::new(copies.held_bytes());
        let shared = Arc::new(Shared { held_bytes, is_closing: AtomicBool::new(false) });
        let worker = WriterThread {
            copies,
            secrets,
            events,
            shared: Arc::clone(&shared),
            needs_repair: false,
        };
        let thread = spawn_vital("journal", move || worker.run(&queue))?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread), shared, directory })
    }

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

    pub fn journal_space(&self) -> JournalSpace {
        let free_bytes = DiskSpace::of(&self.directory).free_bytes.cast_unsigned();
        let any_bytes = free_bytes.saturating_add(self.shared.held_bytes.load(Ordering::Relaxed));
        let growth_bytes = any_bytes.saturating_sub(RESERVE_MIN_BYTES).min(free_bytes);
        JournalSpace { growth_bytes, any_bytes, ..JournalSpace::unlimited() }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, Ordering::Relaxed);
        self.jobs = None;
        self.thread.take().map(JoinHandle::join);
    }
}

struct WriterThread {
    copies: Copies,
    secrets: Secrets,
    events: flume::Sender<Event>,
    shared: Arc<Shared>,
    /// The last scrub found a file damaged or missing. The node can rewrite it from memory.
    needs_repair: bool,
}

impl WriterThread {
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

    fn work(&mut self, queue: &flume::Receiver<Job>) -> io::Result<()> {
        let mut scrub_at = Instant::now() + SCRUB_INTERVAL;
        loop {
            let first = match queue.recv_deadline(scrub_at) {
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                received => received.ok(),
            };
            let count = self.carry_out(first.into_iter().chain(queue.try_iter()))?;
            if Instant::now() >= scrub_at {
                self.copies.scrub();
                self.needs_repair = !self.copies.is_whole();
                let pause = Duration::from_secs(self.copies.size_bytes() / SCRUB_BYTES_PER_SECOND);
                scrub_at = Instant::now() + pause.max(SCRUB_INTERVAL);
            }
            self.shared.held_bytes.store(self.copies.held_bytes(), Ordering::Relaxed);
            let is_due_for_rewrite = self.is_due_for_rewrite();
            let _ = self.events.send(Event::Persisted { count, is_due_for_rewrite });
        }
    }

    /// Writes that are waiting together share a sync. Returns how many there were.
    fn carry_out(&mut self, jobs: impl Iterator<Item = Job>) -> io::Result<usize> {
        let (mut writes, mut rewrite) = (Vec::new(), None);
        for job in jobs {
            match job {
                Job::Write(write) => writes.push(write),
                Job::Rewrite(stored) => {
                    rewrite = Some(stored);
                    break;
                }
            }
        }
        let (count, is_admitted) = (writes.len(), writes.iter().any(|write| write.is_admitted));
        if count > 0 {
            let items = writes.into_iter().map(|write| encode_write(write, &mut self.secrets));
            let bytes = items.collect::<Vec<_>>().concat();
            self.commit(&bytes)?;
        }
        if is_admitted {
            self.copies.delete_what_was_set_aside();
        }
        match rewrite.map_or(Ok(()), |stored| self.rewrite(stored)) {
            Ok(()) => {}
            Err(WriteError::Abandoned(error)) => {
                log_limited!(warn, "cannot rewrite the metadata log for now: {error}")
            }
            Err(WriteError::Uncertain(error)) => return Err(error),
        }
        Ok(count)
    }

    /// Raft cannot withdraw a write, so one that finds no space is retried until there is some.
    fn commit(&mut self, bytes: &[u8]) -> io::Result<()> {
        for attempt in 0_u64.. {
            match self.copies.commit(bytes) {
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

    fn rewrite(&mut self, stored: Stored) -> Result<(), WriteError> {
        // A second request may have been made before the first was carried out.
        if !self.is_due_for_rewrite() {
            return Ok(());
        }
        self.needs_repair = false;
        self.copies.rewrite(&encode_stored(stored, &mut self.secrets))
    }

    fn is_due_for_rewrite(&self) -> bool {
        self.needs_repair || self.copies.is_due_for_rewrite()
    }
}
