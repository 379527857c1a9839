//! Executors and their tasks. A task stays on the thread that spawned it, so it need not be `Send`.

use std::task::Poll;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures_channel::oneshot;
use futures_lite::FutureExt;
use glommio::timer::Timer;
use glommio::{Latency, LocalExecutor, LocalExecutorBuilder, Placement, Shares};

use crate::host::{StartError, preflight};

/// glommio registers 10 MiB of buffers for direct I/O by default. Ringlog uses none, and this is
/// the least that glommio accepts.
const IO_MEMORY_BYTES: usize = 64 * 1024;

/// How long busy tasks may keep the executor from looking at its sockets and timers.
const PREEMPTION_INTERVAL: Duration = Duration::from_millis(1);

/// See [`tick`]. The first bounds the usual oversleeping, and each tick costs an idle executor a
/// wake-up. They are primes, so that they seldom fire together.
const TICK_PERIODS_MS: [u64; 8] = [13, 53, 149, 401, 1009, 3001, 10_007, 60_013];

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
    /// of its tasks, which by itself would end only the thread, aborts the process.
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
        let body = move || match build(cpu) {
            Ok(executor) => {
                let _guard = guard;
                let _ = report.send(Ok(()));
                Some(run(&executor, async { main().await }))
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

/// Runs `future` on a new executor on this thread. Tasks still pending at its end never resume.
pub fn block_on<F: Future>(future: F) -> Result<F::Output, StartError> {
    Ok(run(&build(None)?, future))
}

fn build(cpu: Option<usize>) -> Result<LocalExecutor, StartError> {
    preflight()?;
    LocalExecutorBuilder::new(cpu.map_or(Placement::Unbound, Placement::Fixed))
        .io_memory(IO_MEMORY_BYTES)
        .make()
        .map_err(|error| StartError::Executor(error.to_string()))
}

/// On glommio's default queue a busy executor looks at its sockets only every 100 ms, so all work
/// runs on a latency-sensitive one, which spawned tasks inherit.
fn run<F: Future>(executor: &LocalExecutor, future: F) -> F::Output {
    executor.run(async {
        let latency = Latency::Matters(PREEMPTION_INTERVAL);
        let queue = glommio::executor().create_task_queue(Shares::default(), latency, "main");
        // SAFETY: the scoped task is awaited to its end right here, so it cannot outlive what
        // `future` borrows.
        let task = unsafe { glommio::spawn_scoped_local_into(future, queue) };
        task.expect("the queue was just created").or(tick()).await
    })
}

/// glommio goes to sleep with tasks still ready to run if its preemption timer fires before the
/// first of them starts, as happens when the thread loses its CPU just then. Only the next event
/// wakes it, so this makes sure that there is one soon. One timer would not do: it may have just
/// fired, and the task that sets it again be among those left waiting.
async fn tick<Never>() -> Never {
    let mut timers = TICK_PERIODS_MS.map(|ms| (ms, Timer::new(Duration::from_millis(ms))));
    std::future::poll_fn(|context| {
        for (period_ms, timer) in &mut timers {
            while timer.poll(context).is_ready() {
                *timer = Timer::new(Duration::from_millis(*period_ms));
            }
        }
        Poll::Pending
    })
    .await
}

/// Queues a task on the current executor; it first runs after the caller yields.
///
/// There is no handle, because glommio leaks a task that is cancelled: tasks stop by themselves.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    let queue = glommio::executor().current_task_queue();
    glommio::spawn_local_into(task, queue).expect("the current queue exists").detach();
}

/// Lets every other ready task run, and the executor look at its sockets and timers if it is due to.
pub async fn yield_now() {
    futures_lite::future::yield_now().await;
}

/// Runs a rare blocking call, such as a name lookup, on a thread of its own.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = oneshot::channel();
    thread::spawn(move || sender.send(work()).ok());
    receiver.await.expect("the blocking call panicked")
}
