//! Calls on a disk that may hang, from a thread that must not. No system call can be called off, so a proxy thread makes
//! it while the caller waits. If the disk stays silent, the caller abandons the call and goes on. The disk is then
//! *stalled* until that call has returned, and further calls fail at once, so none can overtake it.

use std::cell::OnceCell;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

/// Time is counted in polls, so that a process that was paused does not blame its disk.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A call is abandoned after a second in which the device has finished no write at all.
const SILENT_POLLS_MAX: u32 = 5;

/// A device that does finish writes is only busy, unless it keeps a call waiting for 30 s.
const POLLS_MAX: u32 = 150;

/// Whether a disk answers, as all threads see it.
pub struct Stalls {
    count: AtomicUsize,
    is_hung: AtomicBool,
    finished_writes: Box<dyn Fn() -> Option<u64> + Send + Sync>,
}

/// Keeps its disk stalled until it is dropped.
pub struct Stall(Arc<Stalls>);

impl Stalls {
    /// `finished_writes` gives the device's count of those, if it has one, and must not wait for the disk.
    pub fn new(finished_writes: impl Fn() -> Option<u64> + Send + Sync + 'static) -> Arc<Self> {
        let (count, is_hung) = Default::default();
        Arc::new(Self { count, is_hung, finished_writes: Box::new(finished_writes) })
    }

    /// For work that nobody waits for any more, and that nothing may overtake.
    pub fn begin(self: &Arc<Self>) -> Stall {
        self.count.fetch_add(1, Ordering::AcqRel);
        Stall(self.clone())
    }

    /// Whether the disk hangs, or has abandoned work to finish.
    pub fn is_stalled(&self) -> bool {
        self.count.load(Ordering::Acquire) > 0 || self.is_hung()
    }

    pub fn is_hung(&self) -> bool {
        self.is_hung.load(Ordering::Relaxed)
    }

    /// For whoever watches the disk.
    pub fn set_hung(&self, is_hung: bool) {
        self.is_hung.store(is_hung, Ordering::Relaxed);
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.count.fetch_sub(1, Ordering::AcqRel);
    }
}

/// Why a call has no outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stalled {
    /// It was not made.
    #[error("the disk does not answer")]
    Refused,
    /// It may yet take effect.
    #[error("the disk has stopped answering")]
    Abandoned,
}

impl From<Stalled> for io::Error {
    fn from(stalled: Stalled) -> Self {
        Self::new(io::ErrorKind::TimedOut, stalled)
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// Makes calls on the disk of one directory, in order. Its thread starts with the first, and inherits the caller's CPUs:
/// on one CPU a call costs two context switches, and wakes no other core.
pub struct Proxy {
    root: PathBuf,
    stalls: Arc<Stalls>,
    jobs: OnceLock<mpsc::Sender<Job>>,
}

/// What a caller and the proxy share. The fields are dropped in this order, so the stall covers the outcome's drop.
struct Call<T> {
    outcome: Option<T>,
    stall: Option<Stall>,
}

impl Proxy {
    pub fn new(root: PathBuf, stalls: Arc<Stalls>) -> Self {
        Self { root, stalls, jobs: OnceLock::new() }
    }

    pub fn stalls(&self) -> &Arc<Stalls> {
        &self.stalls
    }

    /// The outcome of an abandoned call is dropped once there is one.
    pub fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Stalled> {
        if self.stalls.is_stalled() { Err(Stalled::Refused) } else { self.run(work) }
    }

    /// Like [`call`](Self::call), for work that has to be done even if the disk is stalled: it is done afterwards.
    pub fn insist<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        if !self.stalls.is_stalled() {
            return self.run(work).ok();
        }
        let stall = self.stalls.begin();
        self.send(Box::new(move || drop((work(), stall))));
        None
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Stalled> {
        let call = Arc::new(Mutex::new(Call { outcome: None, stall: None }));
        let (shared, caller) = (call.clone(), thread::current());
        self.send(Box::new(move || {
            let outcome = work();
            lock(&shared).outcome = Some(outcome);
            caller.unpark();
        }));
        let (mut polled, mut polls, mut silent_polls, mut writes) = (Instant::now(), 0, 0, None);
        loop {
            thread::park_timeout(POLL_INTERVAL);
            let mut call = lock(&call);
            if let Some(outcome) = call.outcome.take() {
                return Ok(outcome);
            } else if polled.elapsed() < POLL_INTERVAL {
                continue;
            }
            let before = std::mem::replace(&mut writes, (self.stalls.finished_writes)());
            silent_polls = if before == writes { silent_polls + 1 } else { 1 };
            (polled, polls) = (Instant::now(), polls + 1);
            if silent_polls >= SILENT_POLLS_MAX || polls >= POLLS_MAX || self.stalls.is_stalled() {
                call.stall = Some(self.stalls.begin());
                return Err(Stalled::Abandoned);
            }
        }
    }

    /// If no thread can be started, the caller does the work itself.
    fn send(&self, job: Job) {
        let jobs = self.jobs.get_or_init(|| {
            let (sender, jobs) = mpsc::channel::<Job>();
            let thread = thread::Builder::new().name("disk-proxy".to_owned());
            if let Err(error) = thread.spawn(|| jobs.into_iter().for_each(|job| job())) {
                tracing::error!("cannot start a thread for {:?}: {error}", self.root);
            }
            sender
        });
        if let Err(mpsc::SendError(job)) = jobs.send(job) {
            job();
        }
    }
}

/// Cheaper than [`Path::starts_with`], for a `path` that was made by joining.
#[inline]
pub(crate) fn is_below(path: &Path, root: &Path) -> bool {
    let rest = path.as_os_str().as_bytes().strip_prefix(root.as_os_str().as_bytes());
    rest.is_some_and(|rest| rest.starts_with(b"/"))
}

fn lock<T>(call: &Mutex<T>) -> MutexGuard<'_, T> {
    call.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local! {
    static PROXIES: OnceCell<Vec<Arc<Proxy>>> = const { OnceCell::new() };
}

/// From now on, this thread's calls on the logs below each proxy's directory go through it.
pub fn use_proxies(proxies: impl Iterator<Item = Proxy>) {
    PROXIES.with(|own| drop(own.set(proxies.map(Arc::new).collect())));
}

/// This thread's proxy for `path`, if it has one.
#[inline]
pub(super) fn of(path: &Path) -> Option<Arc<Proxy>> {
    let find = |own: &OnceCell<Vec<Arc<Proxy>>>| {
        own.get()?.iter().find(|proxy| is_below(path, &proxy.root)).cloned()
    };
    PROXIES.try_with(find).ok().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_overtakes_an_abandoned_call() {
        let proxy = Proxy::new("/disk".into(), Stalls::new(|| None));
        let ((thaw, frozen), (done, finished)) = (mpsc::channel::<()>(), mpsc::channel());
        assert_eq!(proxy.call(move || frozen.recv().is_ok()), Err(Stalled::Abandoned));
        assert_eq!(proxy.call(|| ()), Err(Stalled::Refused));
        assert_eq!(proxy.insist(move || done.send(())), None);
        assert!(finished.try_recv().is_err());
        drop(thaw);
        finished.recv().unwrap();
        while proxy.call(|| ()).is_err() {
            thread::yield_now();
        }
    }

    #[test]
    fn a_call_on_a_disk_that_is_only_busy_is_waited_for() {
        let started = Instant::now();
        let stalls = Stalls::new(move || Some(started.elapsed().as_millis() as u64));
        let slow = || thread::sleep(POLL_INTERVAL * (SILENT_POLLS_MAX + 2));
        assert_eq!(Proxy::new("/disk".into(), stalls).call(slow), Ok(()));
    }
}
