//! How other threads reach a shard: closures in a queue, run in the order in which they were sent.
//!
//! Sending never waits, so two shards cannot deadlock on each other. The queue is bounded by its
//! senders instead: a connection admits a limited number of requests, and stops reading until they
//! are answered.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use ringlog_runtime::sync::oneshot;

use super::Shard;

pub(super) type Message = Box<dyn FnOnce(&Rc<Shard>) + Send>;

/// The sending side of one shard's queue.
#[derive(Clone)]
pub struct Mailbox(flume::Sender<Message>);

/// The receiving side, which [`Shard::new`] takes.
pub struct Messages(pub(super) flume::Receiver<Message>);

impl Mailbox {
    pub(crate) fn new() -> (Self, Messages) {
        let (sender, receiver) = flume::unbounded();
        (Self(sender), Messages(receiver))
    }

    /// Runs `work` on the shard, unless the shard has stopped.
    pub fn post(&self, work: impl FnOnce(&Rc<Shard>) + Send + 'static) {
        let _ = self.0.send(Box::new(work));
    }
}

/// The way back to a waiting task, from any thread.
pub struct Reply<T>(oneshot::Sender<T>);

/// What a [`Reply`] sends. A reply is dropped unsent only when the broker is stopping; the answer
/// then never comes, and the waiting task ends with its executor.
pub struct Answer<T>(oneshot::Receiver<T>);

impl<T> Reply<T> {
    pub(crate) fn new() -> (Self, Answer<T>) {
        let (sender, receiver) = oneshot::channel();
        (Self(sender), Answer(receiver))
    }

    /// Hands over the value, which is dropped if nobody waits any more.
    pub fn send(self, value: T) {
        let _ = self.0.send(value);
    }

    /// Whether the task has stopped waiting.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.0.is_canceled()
    }
}

impl<T> Future for Answer<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        match Pin::new(&mut self.0).poll(context) {
            Poll::Ready(Ok(value)) => Poll::Ready(value),
            Poll::Ready(Err(_)) | Poll::Pending => Poll::Pending,
        }
    }
}
