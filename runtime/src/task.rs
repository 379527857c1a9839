//! Tasks. Each stays on the executor that spawned it, so it need not be `Send`. Every task is
//! wrapped here, to make up for two things that glommio lacks.
//!
//! **Fairness.** glommio interrupts busy tasks with a kernel timer, but if that fires before the
//! first task starts, it goes to sleep with tasks still ready. So its timer is set to never, and
//! tasks take turns by themselves: once they have run for a [`TURN`], each that has had its go
//! stands aside until the executor has looked at its sockets and timers.
//!
//! **An end.** glommio leaks tasks that are pending when it stops, with all that they own. Here
//! they are dropped first.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use glommio::timer::Timer;

/// How long busy tasks may keep the executor from looking at its sockets and timers.
const TURN: Duration = Duration::from_micros(500);

thread_local! {
    /// Also tells one turn from another.
    static TURN_ENDS: Cell<Instant> = Cell::new(Instant::now());
    /// The tasks that have had to wait, by their numbers.
    static PENDING: RefCell<BTreeMap<u64, Waker>> = const { RefCell::new(BTreeMap::new()) };
    static NEXT_NUMBER: Cell<u64> = const { Cell::new(0) };
    static IS_ENDING: Cell<bool> = const { Cell::new(false) };
}

/// Queues a task on the current executor; it first runs after the caller yields.
///
/// There is no handle, because glommio leaks a task that is cancelled: a task stops by itself, or is
/// dropped when its executor ends.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    let number = NEXT_NUMBER.replace(NEXT_NUMBER.get() + 1);
    let mut task = Box::pin(in_turns(task, TURN_ENDS.get()));
    let mut is_listed = false;
    let task = poll_fn(move |context| {
        if IS_ENDING.get() || task.poll(context).is_ready() {
            PENDING.with_borrow_mut(|pending| pending.remove(&number));
            return Poll::Ready(());
        }
        if !std::mem::replace(&mut is_listed, true) {
            PENDING.with_borrow_mut(|pending| pending.insert(number, context.waker().clone()));
        }
        Poll::Pending
    });
    let queue = glommio::executor().current_task_queue();
    glommio::spawn_local_into(task, queue).expect("the current queue exists").detach();
}

/// Lets every other ready task run, and the executor look at its sockets and timers if it is due to.
pub async fn yield_now() {
    futures_lite::future::yield_now().await;
}

/// Runs an executor's first task, and then drops all the others.
pub(crate) async fn main<F: Future>(future: F) -> F::Output {
    IS_ENDING.set(false);
    let output = in_turns(future, TURN_ENDS.get()).await;
    IS_ENDING.set(true);
    PENDING.take().into_values().for_each(Waker::wake);
    yield_now().await;
    output
}

/// A task that has not run in this turn still may, or with thousands of them ready, standing aside
/// would cost more than the work. A new task has had its go in the turn that made it, `last_turn`.
async fn in_turns<F: Future>(future: F, mut last_turn: Instant) -> F::Output {
    let mut future = pin!(future);
    let mut next_turn = None;
    poll_fn(|context| {
        if is_turn_over() && last_turn == TURN_ENDS.get() {
            next_turn = Some(timer_for_next_turn(context));
            return Poll::Pending;
        }
        (last_turn, next_turn) = (TURN_ENDS.get(), None);
        future.as_mut().poll(context)
    })
    .await
}

fn is_turn_over() -> bool {
    let now = Instant::now();
    // The scheduler runs once after each look at the sockets, and reading its count resets it.
    if glommio::executor().executor_stats().scheduler_runs() > 0 {
        TURN_ENDS.set(now + TURN);
    }
    now > TURN_ENDS.get()
}

/// Timers fire only between turns, so any timer that is not yet due will do.
fn timer_for_next_turn(context: &mut Context<'_>) -> Timer {
    let mut delay = Duration::from_micros(1);
    loop {
        let mut timer = Timer::new(delay);
        if timer.poll(context).is_pending() {
            return timer;
        }
        delay *= 2;
    }
}
