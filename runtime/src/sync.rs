//! Ways for tasks to wait for each other.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Poll, Waker};

/// One value, sent once, from any thread.
pub use futures_channel::oneshot;

pub use crate::lock::Lock;

/// Wakes tasks of one executor when something that they watch has changed.
///
/// Nothing is remembered for tasks that are not yet waiting. No other task can run between checking
/// a condition and awaiting [`notified`](Self::notified), so no change is missed that way.
#[derive(Debug, Default)]
pub struct Notify {
    round: Cell<u64>,
    waiting: RefCell<Vec<Waker>>,
}

impl Notify {
    /// A `Notify` that nobody waits for yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Wakes every waiting task.
    pub fn notify(&self) {
        self.round.set(self.round.get() + 1);
        self.waiting.borrow_mut().drain(..).for_each(Waker::wake);
    }

    /// Finishes once [`notify`](Self::notify) has been called after this call.
    pub fn notified(&self) -> impl Future<Output = ()> + '_ {
        let round = self.round.get();
        poll_fn(move |context| {
            if self.round.get() != round {
                return Poll::Ready(());
            }
            let mut waiting = self.waiting.borrow_mut();
            if !waiting.iter().any(|waker| waker.will_wake(context.waker())) {
                waiting.push(context.waker().clone());
            }
            Poll::Pending
        })
    }

    /// Waits until `condition` holds, checking it now and after each notification.
    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        while !condition() {
            self.notified().await;
        }
    }
}
