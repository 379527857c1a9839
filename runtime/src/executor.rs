//! Executors: one thread each, running tasks over an io_uring.

use std::rc::Rc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures_channel::oneshot;
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};
use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::unistd::{Pid, gettid};

use crate::host::{StartError, preflight};
use crate::task::Scheduler;

/// glommio registers 10 MiB of buffers for direct I/O by default. Ringlog uses none, and this is
/// the least that glommio accepts.
const IO_MEMORY_BYTES: usize = 64 * 1024;

/// glommio's own rings stay all but unused, and take locked memory.
const GLOMMIO_RING_DEPTH: usize = 8;

/// For glommio's preemption timer. If that fires before a task starts, glommio sleeps with tasks ready.
const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// A thread that runs one future, and the tasks that it spawns, to the future's end.
#[derive(Debug)]
pub struct Executor<T>(JoinHandle<Option<T>>);

impl<T: Send + 'static> Executor<T> {
    /// Starts a thread, pinned to `cpu` if one is given, and runs the future that `main` makes.
    pub fn spawn<F: Future<Output = T> + 'static>(
        name: &str,
        cpu: Option<usize>,
        main: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Self, StartError> {
        Self::start(name, cpu, None, main)
    }

    /// [`spawn`](Self::spawn), for an executor that the process cannot do without: a panic in any
    /// of its tasks, which by itself would end only the thread, aborts the process. Its tasks
    /// must not block while they wait for another executor.
    pub fn spawn_vital<F: Future<Output = T> + 'static>(
        name: &str,
        cpu: Option<usize>,
        main: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Self, StartError> {
        Self::start(name, cpu, Some(AbortOnPanic), main)
    }

    fn start<F: Future<Output = T> + 'static>(
        name: &str,
        cpu: Option<usize>,
        guard: Option<AbortOnPanic>,
        main: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Self, StartError> {
        let (report, started) = std::sync::mpsc::sync_channel(1);
        let body = move || match build(cpu, guard.is_some()) {
            Ok((executor, scheduler)) => {
                let _guard = guard;
                let _ = report.send(Ok(()));
                Some(executor.run(scheduler.main(async { main().await })))
            }
            Err(error) => {
                let _ = report.send(Err(error));
                None
            }
        };
        let thread = thread::Builder::new()
            .name(name.to_owned())
            .spawn(body)
            .map_err(|error| StartError::Executor(error.to_string()))?;
        started.recv().map_err(|_| StartError::Executor("its thread panicked".to_owned()))??;
        Ok(Self(thread))
    }

    /// Waits for the future's result. The error is the panic of any of the executor's tasks.
    pub fn join(self) -> thread::Result<T> {
        self.0.join().map(|output| output.expect("only a started executor has a handle"))
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

/// Aborts the process if it is dropped by a panic.
#[derive(Debug)]
pub struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if thread::panicking() {
            std::process::abort();
        }
    }
}

/// Runs `future` on a new executor on this thread. Tasks still pending at its end are dropped.
pub fn block_on<F: Future>(future: F) -> Result<F::Output, StartError> {
    let (executor, scheduler) = build(None, false)?;
    Ok(executor.run(scheduler.main(future)))
}

fn build(cpu: Option<usize>, is_vital: bool) -> Result<(LocalExecutor, Rc<Scheduler>), StartError> {
    preflight()?;
    let executor = LocalExecutorBuilder::new(cpu.map_or(Placement::Unbound, Placement::Fixed))
        .io_memory(IO_MEMORY_BYTES)
        .ring_depth(GLOMMIO_RING_DEPTH)
        .preempt_timer(NEVER)
        .make()
        .map_err(|error| StartError::exhausted(error.into()))?;
    Ok((executor, Scheduler::new(is_vital).map_err(StartError::exhausted)?))
}

/// Runs a rare blocking call, such as a name lookup, on a thread of its own, which is not confined to
/// the caller's CPU.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = oneshot::channel();
    thread::spawn(move || {
        // After a failure the work merely shares a CPU.
        let _ = sched_getaffinity(Pid::this()).and_then(|all| sched_setaffinity(gettid(), &all));
        sender.send(work()).ok()
    });
    receiver.await.expect("the blocking call panicked")
}
