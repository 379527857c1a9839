//! The work that waits for one of `log.dirs`. Each disk has threads of its own for each kind of work, so a sync never
//! queues behind a read, and a disk that hangs holds up no other.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringlog_runtime::{spawn, timeout};
use ringlog_storage::{Error, Proxy, Stalls};

use super::workers::{MAINTENANCE_NICE, Workers};

/// Threads that a client waits for mostly sleep, so their number is a queue depth. It grows with the shards.
const CLIENT_THREADS_MIN: usize = 8;

/// A shard flushes two logs at a time, which must not hold up deletion.
const MAINTENANCE_THREADS_MIN: usize = 3;

const SHARDS_PER_CLEANER: usize = 4;

/// A sync that takes this long may have queued behind reads in the device. For the next [`YIELDING_PERIOD`], the disk
/// gets only one read at a time.
const SLOW_SYNC: Duration = Duration::from_millis(20);
const YIELDING_PERIOD: Duration = Duration::from_secs(5);

/// How soon a task notices that the disk that it waits for hangs.
const HANG_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Disk {
    path: PathBuf,
    /// `None` if the node has no other device to go on with.
    stalls: Option<Arc<Stalls>>,
    syncs: Workers,
    reads: Workers,
    max_reads: usize,
    slow_sync_at: Mutex<Option<Instant>>,
    changes: Workers,
    maintenance: Workers,
    cleaners: Workers,
}

impl Disk {
    pub(super) fn new(path: &Path, stalls: Option<&Arc<Stalls>>, shards: usize) -> Arc<Self> {
        let client_threads = shards.max(CLIENT_THREADS_MIN);
        let maintenance_threads = MAINTENANCE_THREADS_MIN + shards / 2;
        Arc::new(Self {
            path: path.to_owned(),
            stalls: stalls.cloned(),
            syncs: Workers::new("disk-sync", client_threads, 0),
            reads: Workers::new("disk-read", client_threads, 0),
            max_reads: client_threads,
            slow_sync_at: Mutex::default(),
            changes: Workers::new("disk", client_threads, 0),
            maintenance: Workers::new("maintenance", maintenance_threads, MAINTENANCE_NICE),
            cleaners: Workers::new(
                "cleaner",
                shards.div_ceil(SHARDS_PER_CLEANER),
                MAINTENANCE_NICE,
            ),
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Whether a log's directory lies on it.
    pub fn holds(&self, log_dir: &Path) -> bool {
        log_dir.parent().is_some_and(|parent| parent.as_os_str() == self.path.as_os_str())
    }

    /// What makes a shard's own calls on this disk, if they must not wait for it.
    pub(super) fn proxy(&self) -> Option<Proxy> {
        Some(Proxy::new(self.path.clone(), self.stalls.clone()?))
    }

    /// Fails if its logs are to be out of service, because it hangs.
    pub fn check_hang(&self) -> Result<(), Error> {
        self.fail_if(Stalls::is_hung)
    }

    /// Fails if it hangs, or has yet to finish work that was abandoned.
    pub(super) fn check_stall(&self) -> Result<(), Error> {
        self.fail_if(Stalls::is_stalled)
    }

    fn fail_if(&self, is_so: fn(&Stalls) -> bool) -> Result<(), Error> {
        match self.stalls.as_deref().is_some_and(is_so) {
            true => Err(Error::stalled(&self.path)),
            false => Ok(()),
        }
    }

    /// Starts a sync that a client is waiting for. It fails if the disk hangs.
    pub fn sync<T: Send + 'static, J: FnOnce() -> T + Send + 'static>(
        self: &Arc<Self>,
        job: J,
    ) -> impl Future<Output = Result<T, Error>> + use<T, J> {
        let disk = self.clone();
        self.unless_hung(&self.syncs, move || {
            let (began, outcome) = (Instant::now(), job());
            disk.note_sync(began);
            outcome
        })
    }

    /// A sync that a client was waiting for has just ended.
    pub(super) fn note_sync(&self, began: Instant) {
        if began.elapsed() >= SLOW_SYNC {
            *self.slow_sync_at.lock().expect("never poisoned") = Some(Instant::now());
            self.reads.set_max_running(1);
        }
    }

    /// Starts a read that a client is waiting for. It fails if the disk hangs.
    pub fn read<T: Send + 'static, J: FnOnce() -> T + Send + 'static>(
        self: &Arc<Self>,
        job: J,
    ) -> impl Future<Output = Result<T, Error>> + use<T, J> {
        let mut slow_sync_at = self.slow_sync_at.lock().expect("never poisoned");
        if slow_sync_at.take_if(|at| at.elapsed() >= YIELDING_PERIOD).is_some() {
            self.reads.set_max_running(self.max_reads);
        }
        drop(slow_sync_at);
        self.unless_hung(&self.reads, job)
    }

    /// Starts other work that a client is waiting for, such as opening, truncating or deleting. It fails if the disk
    /// hangs, and may then still be done later.
    pub fn change<T: Send + 'static, J: FnOnce() -> T + Send + 'static>(
        self: &Arc<Self>,
        job: J,
    ) -> impl Future<Output = Result<T, Error>> + use<T, J> {
        self.unless_hung(&self.changes, job)
    }

    /// Starts maintenance, at a lower priority. It fails if the disk hangs.
    pub fn background<T: Send + 'static, J: FnOnce() -> T + Send + 'static>(
        self: &Arc<Self>,
        job: J,
    ) -> impl Future<Output = Result<T, Error>> + use<T, J> {
        self.unless_hung(&self.maintenance, job)
    }

    /// Starts a step of compaction, which may run for minutes. It fails if the disk hangs.
    pub fn clean<T: Send + 'static, J: FnOnce() -> T + Send + 'static>(
        self: &Arc<Self>,
        job: J,
    ) -> impl Future<Output = Result<T, Error>> + use<T, J> {
        self.unless_hung(&self.cleaners, job)
    }

    /// A job that is given up keeps the disk stalled until it is over, so that no log is opened under it.
    fn unless_hung<T: Send + 'static, J: FnOnce() -> T + Send + 'static>(
        self: &Arc<Self>,
        workers: &Workers,
        job: J,
    ) -> impl Future<Output = Result<T, Error>> + use<T, J> {
        let (disk, running) = (self.clone(), self.check_hang().map(|()| workers.run(job)));
        async move {
            let Some(stalls) = &disk.stalls else { return Ok(running?.await) };
            let mut running = Box::pin(running?);
            let outcome = unless_hung(|| disk.check_hang(), running.as_mut()).await;
            if outcome.is_err() {
                let stall = stalls.begin();
                spawn(async move { drop((running.await, stall)) });
            }
            outcome
        }
    }
}

/// Waits for `work` until `check_hang` fails. That is looked at first, so that many jobs are given up as fast as one.
pub(super) async fn unless_hung<F: Future>(
    check_hang: impl Fn() -> Result<(), Error>,
    mut work: Pin<&mut F>,
) -> Result<F::Output, Error> {
    loop {
        check_hang()?;
        if let Ok(outcome) = timeout(HANG_POLL_INTERVAL, &mut work).await {
            return Ok(outcome);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use ringlog_runtime::block_on;

    use super::*;

    #[test]
    fn reads_that_do_not_end_hold_up_neither_a_sync_nor_other_work() {
        block_on(async {
            let disk = Disk::new(Path::new("/"), None, 1);
            let (mut device, waiting) = UnixStream::pair().unwrap();
            let read = |_| {
                let mut waiting = waiting.try_clone().unwrap();
                disk.read(move || waiting.read_exact(&mut [0]).unwrap())
            };
            let reads = Vec::from_iter((0..32).map(read));
            let others =
                async { (disk.sync(|| 1).await.unwrap(), disk.change(|| 2).await.unwrap()) };
            assert_eq!(timeout(Duration::from_secs(60), others).await.ok(), Some((1, 2)));
            device.write_all(&[0; 32]).unwrap();
            for read in reads {
                read.await.unwrap();
            }
        })
        .unwrap();
    }

    #[test]
    fn after_a_slow_sync_the_disk_gets_one_read_at_a_time() {
        block_on(async {
            let (disk, running) =
                (Disk::new(Path::new("/"), None, 1), Arc::new(AtomicUsize::new(0)));
            disk.sync(|| std::thread::sleep(SLOW_SYNC)).await.unwrap();
            let read = |_| {
                let running = running.clone();
                disk.read(move || {
                    running.fetch_add(1, SeqCst);
                    std::thread::sleep(Duration::from_millis(5));
                    running.fetch_sub(1, SeqCst)
                })
            };
            for read in Vec::from_iter((0..16).map(read)) {
                assert_eq!(read.await.unwrap(), 1);
            }
        })
        .unwrap();
    }
}
