//! The way back to a waiting task, from any thread. A task that waits for several shards is woken
//! once, by the last.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use ringlog_runtime::sync::Lock;

struct State<T> {
    /// Most waits are for one value, which then needs no allocation of its own.
    first: Option<T>,
    others: Vec<Option<T>>,
    missing: usize,
    waker: Option<Waker>,
}

/// Sends one value. A reply is dropped unsent only when the broker is stopping; the answer then
/// never comes, and the waiting task ends with its executor.
pub struct Reply<T> {
    shared: Arc<Lock<State<T>>>,
    position: usize,
}

/// What a [`Reply`] sends.
pub struct Answer<T>(Arc<Lock<State<T>>>);

impl<T> Reply<T> {
    pub(crate) fn new() -> (Self, Answer<T>) {
        let answer = Answer::of(1);
        (answer.reply(0), answer)
    }

    /// Hands over the value, which is dropped if nobody waits any more.
    pub fn send(self, value: T) {
        let mut state = self.shared.lock();
        match self.position.checked_sub(1) {
            None => state.first = Some(value),
            Some(at) => state.others[at] = Some(value),
        }
        state.missing -= 1;
        let waker = if state.missing == 0 { state.waker.take() } else { None };
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<T> Answer<T> {
    /// For `count` replies, at least one.
    pub(crate) fn of(count: usize) -> Self {
        let others = (1..count).map(|_| None).collect();
        Self(Arc::new(Lock::new(State { first: None, others, missing: count, waker: None })))
    }

    pub(crate) fn reply(&self, position: usize) -> Reply<T> {
        Reply { shared: self.0.clone(), position }
    }

    /// All the values, by their positions.
    pub(crate) async fn all(mut self) -> impl Iterator<Item = T> {
        let first = (&mut self).await;
        let others = std::mem::take(&mut self.0.lock().others);
        std::iter::once(first).chain(others.into_iter().flatten())
    }
}

impl<T> Future for Answer<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let state = &mut *self.0.lock();
        if state.missing == 0 {
            return state.first.take().map_or(Poll::Pending, Poll::Ready);
        }
        match &mut state.waker {
            Some(waker) => waker.clone_from(context.waker()),
            none => *none = Some(context.waker().clone()),
        }
        Poll::Pending
    }
}
