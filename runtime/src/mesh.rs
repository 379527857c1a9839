//! Messages between executors. Each pair has a queue of its own, so senders never contend with each
//! other. What an executor sends in one round of tasks leaves together, with one wake at most.
//!
//! Sending never waits, so two executors cannot deadlock on each other. The queues are therefore
//! unbounded: they are vectors that change hands, and the senders must bound what they send.
//! Messages keep their order only from one sender to one receiver.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::mem;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, MutexGuard};
use std::task::Poll;
use std::time::Instant;

use atomic_waker::AtomicWaker;
use crossbeam_utils::CachePadded;

use crate::sync::{Lock, Notify};
use crate::task::{reactor, spawn, yield_now};

/// How many messages an executor takes before its other tasks get a turn.
const MESSAGES_PER_TURN: usize = 256;

/// A vector that has grown beyond this gives its memory back. There are three for each pair.
const KEPT_MESSAGES: usize = 64;

/// `None` once the receiver has ended.
type Queue<M> = Lock<Option<Vec<M>>>;

/// All that one executor receives through.
struct Queues<M> {
    /// One from each executor, and a last from all other threads.
    by_sender: Box<[CachePadded<Queue<M>>]>,
    /// A bit for each of those that may hold something.
    filled: Box<[CachePadded<AtomicU64>]>,
    receiver: AtomicWaker,
}

impl<M> Queues<M> {
    fn lock(&self, sender: usize) -> MutexGuard<'_, Option<Vec<M>>> {
        self.by_sender[sender].lock()
    }

    /// Empties `batch` into the queue.
    fn deliver(&self, sender: usize, batch: &mut Vec<M>) {
        match &mut *self.lock(sender) {
            Some(queue) if queue.is_empty() => mem::swap(queue, batch),
            Some(queue) => queue.append(batch),
            None => {}
        }
        batch.clear();
        if self.filled[sender / 64].fetch_or(1 << (sender % 64), Ordering::AcqRel) == 0 {
            self.receiver.wake();
        }
    }
}

/// The queues between a fixed set of executors, which go by their indexes.
pub struct Mesh<M>(Arc<[Queues<M>]>);

impl<M> Clone for Mesh<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M: 'static> Mesh<M> {
    pub fn new(count: usize) -> Self {
        let queues = |_| Queues {
            by_sender: (0..=count).map(|_| Lock::new(Some(Vec::new())).into()).collect(),
            filled: (0..=count / 64).map(|_| CachePadded::default()).collect(),
            receiver: AtomicWaker::new(),
        };
        Self((0..count).map(queues).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Sends at once, from any thread. The message is dropped if the receiver has ended.
    pub fn send(&self, receiver: usize, message: M) {
        self.0[receiver].deliver(self.count(), &mut vec![message]);
    }

    /// The sending side of the current executor, which is number `own`.
    pub fn outbox(&self, own: usize) -> Rc<Outbox<M>> {
        let batches = RefCell::new(self.0.iter().map(|_| Vec::new()).collect());
        let (receivers, added, stamp) = Default::default();
        let outbox = Rc::new(Outbox { mesh: self.clone(), own, batches, receivers, added, stamp });
        spawn(outbox.clone().flush());
        outbox
    }

    /// Gives `handle` each message for the current executor, number `own`, for as long as that lasts.
    pub async fn receive(self, own: usize, mut handle: impl FnMut(M)) {
        let Receiving(queues) = &Receiving(&self.0[own]);
        let (mut batch, mut count) = (Vec::new(), 0);
        loop {
            for (word, filled) in queues.filled.iter().enumerate() {
                let mut bits = filled.swap(0, Ordering::AcqRel);
                while bits != 0 {
                    let sender = 64 * word + bits.trailing_zeros() as usize;
                    bits &= bits - 1;
                    mem::swap(queues.lock(sender).as_mut().expect("it is open"), &mut batch);
                    for message in batch.drain(..) {
                        handle(message);
                        count += 1;
                        if count % MESSAGES_PER_TURN == 0 {
                            yield_now().await;
                        }
                    }
                    batch.shrink_to(KEPT_MESSAGES);
                }
            }
            count = 0;
            // It waits at least once, so that senders cannot keep the executor from its other tasks.
            let mut has_waited = false;
            poll_fn(|context| {
                if mem::replace(&mut has_waited, true) {
                    return Poll::Ready(());
                }
                queues.receiver.register(context.waker());
                if queues.filled.iter().any(|filled| filled.load(Ordering::Acquire) != 0) {
                    context.waker().wake_by_ref();
                }
                Poll::Pending
            })
            .await;
        }
    }
}

/// Closes the queues when their receiver ends.
struct Receiving<'a, M>(&'a Queues<M>);

impl<M> Drop for Receiving<'_, M> {
    fn drop(&mut self) {
        for sender in 0..self.0.by_sender.len() {
            let unread = self.0.lock(sender).take();
            drop(unread);
        }
    }
}

/// One executor's messages, until the tasks that were ready have run.
pub struct Outbox<M> {
    mesh: Mesh<M>,
    own: usize,
    batches: RefCell<Vec<Vec<M>>>,
    /// Those whose batches hold something.
    receivers: RefCell<Vec<usize>>,
    added: Notify,
    stamp: Cell<Option<Stamp<M>>>,
}

/// Makes the message that says when a batch has left.
type Stamp<M> = fn(Instant) -> M;

impl<M: 'static> Outbox<M> {
    #[inline]
    pub fn send(&self, receiver: usize, message: M) {
        let batch = &mut self.batches.borrow_mut()[receiver];
        if batch.is_empty() {
            self.receivers.borrow_mut().push(receiver);
            self.added.notify();
        }
        batch.push(message);
    }

    /// From now on each batch begins with one more message, made from the time at which it leaves.
    pub fn stamp_batches(&self, stamp: Stamp<M>) {
        self.stamp.set(Some(stamp));
    }

    pub fn own(&self) -> usize {
        self.own
    }

    pub fn receiver_count(&self) -> usize {
        self.mesh.count()
    }

    /// A woken task goes to the back of the executor's queue, which is what gathers the messages.
    async fn flush(self: Rc<Self>) {
        let (reactor, mut receivers) = (reactor(), Vec::new());
        loop {
            self.added.until(|| !self.receivers.borrow().is_empty()).await;
            mem::swap(&mut *self.receivers.borrow_mut(), &mut receivers);
            for receiver in receivers.drain(..) {
                // Dropping a message that cannot be delivered may send another.
                let mut batch = mem::take(&mut self.batches.borrow_mut()[receiver]);
                reactor.count(|activity| {
                    activity.messages += batch.len() as u64;
                    activity.message_batches += 1;
                });
                if let Some(stamp) = self.stamp.get() {
                    batch.insert(0, stamp(Instant::now()));
                }
                self.mesh.0[receiver].deliver(self.own, &mut batch);
                batch.shrink_to(KEPT_MESSAGES);
                let next = &mut self.batches.borrow_mut()[receiver];
                if next.is_empty() {
                    *next = batch;
                }
            }
        }
    }
}
