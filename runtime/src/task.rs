//! Tasks. Each stays on the executor that spawned it, so it need not be `Send`. glommio queues and
//! runs them, but each is wrapped here, for two reasons.
//!
//! **Wakes.** A task's waker leads to glommio's only on the task's own thread. From another it goes
//! through the [`Inbox`], and so the executor always knows whether a task is ready. Its first task
//! comes round again behind those that are, and gives the [`Reactor`] its turn.
//!
//! **An end.** glommio leaks tasks that are pending when it stops, with all that they own. Here
//! they are dropped first.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use slab::Slab;

use crate::inbox::Inbox;
use crate::lock;
use crate::reactor::{Activity, Reactor};
use crate::stall::{Stall, StallDetector};

thread_local! {
    static CURRENT: RefCell<Option<Rc<Scheduler>>> = const { RefCell::new(None) };
}

pub(crate) struct Scheduler {
    reactor: Rc<Reactor>,
    tasks: RefCell<Slab<Task>>,
    runnable_count: Cell<usize>,
    is_ending: Cell<bool>,
}

struct Task {
    is_runnable: bool,
    /// glommio's waker, once the task has run.
    queue: Option<Waker>,
}

/// One that outlives its task may wake the next with that key, which does no harm.
struct TaskWaker {
    inbox: Arc<Inbox>,
    key: usize,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let on_executor = |current: &RefCell<Option<Rc<Scheduler>>>| {
            current.borrow().as_ref().map(|scheduler| {
                match Arc::ptr_eq(&scheduler.reactor.inbox, &self.inbox) {
                    true => scheduler.wake(self.key),
                    false => scheduler.reactor.wake_elsewhere(&self.inbox, self.key),
                }
            })
        };
        if CURRENT.try_with(on_executor).ok().flatten().is_none() && self.inbox.push(self.key) {
            self.inbox.signal();
        }
    }
}

impl Scheduler {
    pub(crate) fn new(gathers_signals: bool) -> io::Result<Rc<Self>> {
        let (tasks, runnable_count, is_ending) = Default::default();
        let reactor = Rc::new(Reactor::new(gathers_signals)?);
        Ok(Rc::new(Self { reactor, tasks, runnable_count, is_ending }))
    }

    /// Runs an executor's first task, and then drops all the others.
    pub(crate) async fn main<F: Future>(self: Rc<Self>, future: F) -> F::Output {
        let _entered = Entered::new(self.clone());
        let mut woken = Vec::new();
        let output = {
            let mut task = pin!(self.clone().wrap(future));
            poll_fn(|context| {
                let output = task.as_mut().poll(context);
                if output.is_pending() {
                    self.end_round(&mut woken);
                    context.waker().wake_by_ref();
                }
                output
            })
            .await
        };
        self.is_ending.set(true);
        while !self.tasks.borrow().is_empty() {
            let keys: Vec<_> = self.tasks.borrow().iter().map(|(key, _)| key).collect();
            keys.into_iter().for_each(|key| self.wake(key));
            yield_now().await;
        }
        self.reactor.finish();
        output.expect("only the others are dropped")
    }

    fn end_round(&self, woken: &mut Vec<Waker>) {
        let is_runnable = self.runnable_count.get() > 0;
        // A task that has ended may have woken others as it was dropped.
        self.reactor.send_signals(is_runnable);
        self.reactor.poll(is_runnable, woken);
        // No more than were there, or a busy peer could keep this going.
        for _ in 0..self.reactor.inbox.len() {
            self.reactor.inbox.pop().into_iter().for_each(|key| self.wake(key));
        }
        woken.drain(..).for_each(Waker::wake);
    }

    fn wake(&self, key: usize) {
        if let Some(task) = self.tasks.borrow_mut().get_mut(key)
            && !std::mem::replace(&mut task.is_runnable, true)
        {
            self.runnable_count.update(|count| count + 1);
            task.queue.iter().for_each(Waker::wake_by_ref);
        }
    }

    /// `future` as a runnable task, whose output is `None` if the executor ends first.
    fn wrap<F: Future>(self: Rc<Self>, future: F) -> impl Future<Output = Option<F::Output>> {
        let key = self.tasks.borrow_mut().insert(Task { is_runnable: true, queue: None });
        self.runnable_count.update(|count| count + 1);
        let waker = Waker::from(Arc::new(TaskWaker { inbox: self.reactor.inbox.clone(), key }));
        let mut future = Box::pin(future);
        poll_fn(move |context| {
            {
                let task = &mut self.tasks.borrow_mut()[key];
                if !std::mem::take(&mut task.is_runnable) {
                    return Poll::Pending;
                }
                task.queue.get_or_insert_with(|| context.waker().clone());
            }
            self.runnable_count.update(|count| count - 1);
            let output = match self.is_ending.get() {
                true => Poll::Ready(None),
                false => future.as_mut().poll(&mut Context::from_waker(&waker)).map(Some),
            };
            if output.is_ready() {
                let task = self.tasks.borrow_mut().remove(key);
                self.runnable_count.update(|count| count - usize::from(task.is_runnable));
            }
            self.reactor.send_signals(self.runnable_count.get() > 0);
            output
        })
    }
}

/// Makes a scheduler the thread's own, until the executor ends or panics.
struct Entered;

impl Entered {
    fn new(scheduler: Rc<Scheduler>) -> Self {
        CURRENT.set(Some(scheduler));
        Self
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.take();
    }
}

fn with_current<T>(work: impl FnOnce(&Rc<Scheduler>) -> T) -> T {
    CURRENT.with_borrow(|current| work(current.as_ref().expect("no executor runs on this thread")))
}

pub(crate) fn reactor() -> Rc<Reactor> {
    with_current(|scheduler| scheduler.reactor.clone())
}

/// Queues a task on the current executor; it first runs after the caller yields.
///
/// There is no handle, because glommio leaks a task that is cancelled: a task stops by itself, or is
/// dropped when its executor ends.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    let task = with_current(Rc::clone).wrap(task);
    let queue = glommio::executor().current_task_queue();
    glommio::spawn_local_into(task, queue).expect("the current queue exists").detach();
}

/// Lets every other ready task run, and the executor look at its sockets and timers if it is due to.
pub async fn yield_now() {
    futures_lite::future::yield_now().await;
}

/// When the current round of ready tasks began. It is cheaper to read than the clock.
#[inline]
pub fn turn_time() -> Instant {
    with_current(|scheduler| scheduler.reactor.now.get())
}

/// That of the current executor.
pub fn activity() -> Activity {
    let activity = with_current(|scheduler| *scheduler.reactor.activity.borrow());
    Activity { locks: lock::taken_count(), ..activity }
}

/// Calls `listener` after each time that the current executor has kept ready work waiting for `threshold` or longer,
/// which should be well above 20 ms. The listener runs between tasks, and must not use the executor.
pub fn on_stall(threshold: Duration, listener: impl Fn(Stall) + 'static) {
    reactor().stalls.replace(Some((StallDetector::new(threshold), Box::new(listener))));
}
