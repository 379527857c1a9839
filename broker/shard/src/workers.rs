//! Threads for work that may wait for a disk, which a shard must never do. They start when there is work for them, and
//! end when there has been none for a while. Their queues need no bound: every job has a task waiting for it, and tasks
//! are bounded.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use ringlog_common::log_limited;
use ringlog_runtime::sync::oneshot;

const IDLE_MAX: Duration = Duration::from_secs(30);

/// Maintenance gets about a tenth of a CPU that a shard also wants.
pub(super) const MAINTENANCE_NICE: i32 = 10;

const THIS_THREAD: Pid = Pid::from_raw(0);

type Job = Box<dyn FnOnce() + Send>;

/// A pool of threads, which finish their jobs and end when this is dropped.
pub struct Workers(Arc<Pool>);

struct Pool {
    name: &'static str,
    nice: i32,
    /// A new thread would otherwise be confined to the CPU of the shard that has started it.
    cpus: Option<CpuSet>,
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: usize,
    running: usize,
    max_running: usize,
    is_closed: bool,
}

impl Workers {
    /// Runs up to `max_running` jobs at once, at the given `nice` level, on the CPUs that the caller may use.
    pub(crate) fn new(name: &'static str, max_running: usize, nice: i32) -> Self {
        let state = Mutex::new(State { max_running, ..State::default() });
        let cpus = sched_getaffinity(THIS_THREAD).ok();
        Self(Arc::new(Pool { name, nice, cpus, state, has_work: Condvar::new() }))
    }

    /// Applies to the jobs that have yet to start.
    pub(crate) fn set_max_running(&self, count: usize) {
        self.0.state().max_running = count;
    }

    /// Queues `job` now. If it panics, so does the task that awaits it.
    pub fn run<T: Send + 'static, J: FnOnce() -> T + Send + 'static>(
        &self,
        job: J,
    ) -> impl Future<Output = T> + use<T, J> {
        let (sender, outcome) = oneshot::channel();
        self.push(Box::new(move || drop(sender.send(catch_unwind(AssertUnwindSafe(job))))));
        async {
            let outcome = outcome.await.expect("workers finish every job");
            outcome.unwrap_or_else(|panic| resume_unwind(panic))
        }
    }

    fn push(&self, job: Job) {
        let mut state = self.0.state();
        state.jobs.push_back(job);
        if state.threads >= state.max_running.min(state.running + state.jobs.len()) {
            drop(state);
            return self.0.has_work.notify_one();
        }
        let (pool, name) = (self.0.clone(), self.0.name);
        match thread::Builder::new().name(name.to_owned()).spawn(move || pool.work()) {
            Ok(_) => state.threads += 1,
            Err(error) => {
                log_limited!(error, "cannot start a thread for {name}: {error}");
                // Holding up the caller is better than never answering it.
                let job = if state.threads == 0 { state.jobs.pop_back() } else { None };
                drop(state);
                self.0.has_work.notify_one();
                job.into_iter().for_each(|job| job());
            }
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.0.state().is_closed = true;
        self.0.has_work.notify_all();
    }
}

impl Pool {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("never poisoned")
    }

    fn work(&self) {
        if let Some(cpus) = &self.cpus {
            // It fails only if all those CPUs have been taken away since.
            let _ = sched_setaffinity(THIS_THREAD, cpus);
        }
        // SAFETY: no pointers are involved. On Linux this affects only the calling thread.
        unsafe { nix::libc::nice(self.nice) };
        let (mut state, mut is_idle) = (self.state(), false);
        loop {
            if state.running < state.max_running
                && let Some(job) = state.jobs.pop_front()
            {
                state.running += 1;
                drop(state);
                job();
                (state, is_idle) = (self.state(), false);
                state.running -= 1;
            } else if is_idle || state.is_closed {
                state.threads -= 1;
                return;
            } else {
                let woken = self.has_work.wait_timeout(state, IDLE_MAX).expect("never poisoned");
                (state, is_idle) = (woken.0, woken.1.timed_out());
            }
        }
    }
}
