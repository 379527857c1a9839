//! The part of a connection that its shard's sweep can see: the socket, what the connection is
//! waiting for and since when, and a way to end it.

use std::cell::{Cell, OnceCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use ringlog_api::Client;
use ringlog_common::log_limited;
use ringlog_runtime::{Stream, turn_time};

use super::alarm::Alarm;
use super::disconnect::Disconnect;
use super::memory_pool::MemoryAccount;
use super::turn::Turn;

/// When memory for requests has run out, a connection that holds some of it may make no progress
/// for this long.
const STALL_MAX: Duration = Duration::from_secs(10);

/// Waits longer than this are checked for a client that has left, which nobody would notice until
/// the answer is written.
const LONG_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Waiting {
    /// For the client to send, or to read.
    Peer,
    /// For other connections to release memory.
    Memory,
    /// For a request's answer: a long poll, a rebalance, a sync.
    Answer,
    /// For the end of a pause that its quota has earned it.
    Quota,
}

pub(super) struct Channel {
    pub(super) stream: Stream,
    pub(super) account: MemoryAccount,
    pub(super) client: Weak<Client>,
    /// Set while the connection has yet to log in.
    pub(super) login_deadline: Cell<Option<Instant>>,
    pub(super) turn: Turn,
    idle_max: Option<Duration>,
    waiting: Cell<Waiting>,
    /// `None` if there has been progress since the task last had to wait.
    since: Cell<Option<Instant>>,
    sweep: Rc<Alarm>,
    evicted: Cell<bool>,
    task: OnceCell<Waker>,
}

impl Channel {
    pub(super) fn new(
        stream: Stream,
        account: MemoryAccount,
        client: &Rc<Client>,
        idle_max: Option<Duration>,
        sweep: Rc<Alarm>,
    ) -> Self {
        let (login_deadline, turn, since, evicted, task) = Default::default();
        Self {
            stream,
            account,
            client: Rc::downgrade(client),
            login_deadline,
            turn,
            idle_max,
            waiting: Cell::new(Waiting::Peer),
            since,
            sweep,
            evicted,
            task,
        }
    }

    /// Runs the connection's work until it ends or the connection is evicted, and has the sweep
    /// come by whenever one of its waits could be too long.
    pub(super) fn run<T>(
        &self,
        mut work: Pin<&mut impl Future<Output = Result<T, Disconnect>>>,
    ) -> impl Future<Output = Result<T, Disconnect>> {
        poll_fn(move |context| {
            if self.evicted.get() {
                return Poll::Ready(Err(Disconnect::Closed));
            }
            self.task.get_or_init(|| context.waker().clone());
            self.turn.begin();
            let outcome = work.as_mut().poll(context);
            if outcome.is_pending() && self.since.get().is_none() {
                self.since.set(Some(turn_time()));
                self.schedule_sweep();
            }
            outcome
        })
    }

    #[inline]
    pub(super) fn note_progress(&self) {
        self.since.set(None);
    }

    #[inline]
    pub(super) fn waits_for(&self, what: Waiting) {
        if self.waiting.replace(what) != what {
            self.note_progress();
        }
    }

    pub(super) fn is_late_to_log_in(&self, now: Instant) -> bool {
        self.login_deadline.get().is_some_and(|deadline| now >= deadline)
    }

    /// Makes the connection's task finish, whatever it is waiting for.
    pub(super) fn evict(&self) {
        self.stream.shutdown();
        self.evicted.set(true);
        self.task.get().into_iter().for_each(Waker::wake_by_ref);
    }

    /// Evicts the connection if it is idle, abandoned, in the way or late to log in.
    pub(super) fn sweep(&self, now: Instant) {
        let waited = self.since.get().map_or(Duration::ZERO, |since| now - since);
        let is_beyond = |patience: Option<Duration>| patience.is_some_and(|it| waited >= it);
        if is_beyond(self.stall_max()) && self.account.is_in_the_way() {
            log_limited!(warn, "closing a stalled connection: queued.max.request.bytes is used up");
            self.evict();
        } else if self.is_late_to_log_in(now)
            || (is_beyond(self.wait_max())
                && (self.waiting.get() == Waiting::Peer || self.is_deserted()))
        {
            self.evict();
        } else {
            self.schedule_sweep();
        }
    }

    /// A client that wants no answers may leave while its batches are still being validated.
    fn is_deserted(&self) -> bool {
        self.client.upgrade().is_none_or(|client| client.writes.is_empty())
            && self.stream.socket().peer_has_closed()
    }

    #[inline]
    fn schedule_sweep(&self) {
        let patience = self.wait_max().into_iter().chain(self.stall_max()).min();
        let end = self.since.get().zip(patience).map(|(since, patience)| since + patience);
        end.into_iter().chain(self.login_deadline.get()).for_each(|it| self.sweep.ring_by(it));
    }

    fn wait_max(&self) -> Option<Duration> {
        match self.waiting.get() {
            Waiting::Peer => self.idle_max,
            Waiting::Answer => Some(LONG_WAIT),
            Waiting::Memory | Waiting::Quota => None,
        }
    }

    fn stall_max(&self) -> Option<Duration> {
        (self.waiting.get() != Waiting::Memory && self.account.holds_much()).then_some(STALL_MAX)
    }
}
