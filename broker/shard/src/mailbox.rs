//! How other threads reach a service on a shard: with closures, which run there on the service.
//!
//! All the services of a shard share one [`Mesh`], so what one shard sends to another runs in the
//! order in which it was sent, whichever service it is for. The queues are bounded by their senders:
//! a connection has a limited number of requests in flight.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use ringlog_runtime::sync::oneshot;
use ringlog_runtime::{Mesh, Outbox};

/// Work for one shard's instance of `S`.
pub type Message<S> = Box<dyn FnOnce(&Rc<S>) + Send>;

/// The way to one shard's instance of `S`, from any thread.
pub struct Mailbox<S>(Arc<dyn Fn(Message<S>) + Send + Sync>);

impl<S: 'static> Mailbox<S> {
    /// `wrap` marks a message as one for `S`, so that the receiver knows what to run it on.
    pub fn new<E: Send + 'static>(mesh: Mesh<E>, shard: usize, wrap: fn(Message<S>) -> E) -> Self {
        Self(Arc::new(move |message| mesh.send(shard, wrap(message))))
    }

    /// Runs `work` on the shard, unless the shard has stopped.
    pub fn post(&self, work: impl FnOnce(&Rc<S>) + Send + 'static) {
        (self.0)(Box::new(work));
    }
}

impl<S> Clone for Mailbox<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The way from one shard's instance of `S` to all the others.
pub struct Mailboxes<S> {
    /// The index of the holder's shard.
    pub own: usize,
    pub count: usize,
    send: Box<dyn Fn(usize, Message<S>)>,
}

impl<S: 'static> Mailboxes<S> {
    pub fn new<E: 'static>(outbox: Rc<Outbox<E>>, wrap: fn(Message<S>) -> E) -> Self {
        let (own, count) = (outbox.own(), outbox.receiver_count());
        Self { own, count, send: Box::new(move |shard, message| outbox.send(shard, wrap(message))) }
    }
}

/// A service with an instance on every shard, which can send work to the others.
pub trait Sharded: Sized + 'static {
    fn mailboxes(&self) -> &Mailboxes<Self>;

    /// Runs `work` on shard `owner`, after all that this shard has sent there before.
    fn post(&self, owner: usize, work: impl FnOnce(&Rc<Self>) + Send + 'static) {
        (self.mailboxes().send)(owner, Box::new(work));
    }

    /// Runs `work` on shard `owner`, which replies now or later. It is queued, or if this shard is
    /// the owner run, before this call returns.
    fn ask<T: Send + 'static>(
        self: &Rc<Self>,
        owner: usize,
        work: impl FnOnce(&Rc<Self>, Reply<T>) + Send + 'static,
    ) -> Answer<T> {
        let (reply, answer) = Reply::new();
        match owner == self.mailboxes().own {
            true => work(self, reply),
            false => self.post(owner, |service| work(service, reply)),
        }
        answer
    }

    /// [`ask`](Self::ask), for work that has its result at once.
    fn call<T: Send + 'static>(
        self: &Rc<Self>,
        owner: usize,
        work: impl FnOnce(&Rc<Self>) -> T + Send + 'static,
    ) -> Answer<T> {
        self.ask(owner, |service, reply| reply.send(work(service)))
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
