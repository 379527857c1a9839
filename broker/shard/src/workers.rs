//! Threads for work that may wait for a disk, which a shard must never do. Their queues need no
//! bound: every job has a task waiting for it, and tasks are bounded.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::{io, thread};

use ringlog_runtime::sync::oneshot;

type Job = Box<dyn FnOnce() + Send>;

/// A pool of threads that lasts as long as this handle.
pub struct Workers(flume::Sender<Job>);

impl Workers {
    /// Starts `count` threads at the given `nice` level. They inherit the caller's CPU affinity.
    pub(crate) fn start(name: &str, count: usize, nice: i32) -> io::Result<Self> {
        let (sender, jobs) = flume::unbounded::<Job>();
        for _ in 0..count {
            let jobs = jobs.clone();
            thread::Builder::new().name(name.to_owned()).spawn(move || {
                // SAFETY: no pointers are involved. On Linux this affects only the calling thread.
                unsafe { nix::libc::nice(nice) };
                jobs.iter().for_each(|job| job());
            })?;
        }
        Ok(Self(sender))
    }

    /// Queues `job` now. If it panics, so does the task that awaits it.
    pub fn run<T: Send + 'static, J: FnOnce() -> T + Send + 'static>(
        &self,
        job: J,
    ) -> impl Future<Output = T> + use<T, J> {
        let (sender, outcome) = oneshot::channel();
        let job = move || drop(sender.send(catch_unwind(AssertUnwindSafe(job))));
        self.0.send(Box::new(job)).expect("workers outlive their handle");
        async {
            let outcome = outcome.await.expect("workers finish every job");
            outcome.unwrap_or_else(|panic| resume_unwind(panic))
        }
    }
}
