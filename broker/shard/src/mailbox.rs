//! How other threads reach a service on a shard: with closures, which run there on the service.
//!
//! All the services of a shard share one [`Mesh`], so what one shard sends to another runs in the
//! order in which it was sent, whichever service it is for. The queues are bounded by their senders:
//! a connection has a limited number of requests in flight.

use std::rc::Rc;
use std::sync::Arc;

use ringlog_runtime::{Mesh, Outbox};

use super::reply::{Answer, Reply};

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

    /// [`post`](Self::post)s `work`, or if this shard is the owner runs it at once.
    fn run_on(self: &Rc<Self>, owner: usize, work: impl FnOnce(&Rc<Self>) + Send + 'static) {
        match owner == self.mailboxes().own {
            true => work(self),
            false => self.post(owner, work),
        }
    }

    /// [`run_on`](Self::run_on), for work that replies now or later.
    fn ask<T: Send + 'static>(
        self: &Rc<Self>,
        owner: usize,
        work: impl FnOnce(&Rc<Self>, Reply<T>) + Send + 'static,
    ) -> Answer<T> {
        let (reply, answer) = Reply::new();
        self.run_on(owner, |service| work(service, reply));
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

    /// [`call`](Self::call)s every shard. The results come back as messages, unlike other replies, so all that a shard
    /// has sent here before its `work` has run by then.
    fn call_all<T: Send + 'static>(
        self: &Rc<Self>,
        work: impl FnOnce(&Rc<Self>) -> T + Clone + Send + 'static,
    ) -> impl Future<Output = Vec<T>> {
        let &Mailboxes { own, count, .. } = self.mailboxes();
        let answer = Answer::of(count);
        for shard in 0..count {
            let (work, reply) = (work.clone(), answer.reply(shard));
            self.run_on(shard, move |service| {
                let result = work(service);
                service.run_on(own, |_| reply.send(result));
            });
        }
        async { answer.all().await.collect() }
    }
}
