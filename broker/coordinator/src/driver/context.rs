//! One coordinator on its shard. Requests change its state at once and their answers are
//! deferred; the [writer](super::writer), which runs when the shard's other ready tasks have had their
//! turn, stores all their records together and then lets the answers go.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringlog_common::clock::now_ms;
use ringlog_protocol::{ErrorCode, LeaderEpoch};
use ringlog_runtime::sync::Notify;
use ringlog_runtime::{spawn, timeout};
use ringlog_shard::{PartitionKey, Shard};

use super::hosted::HostedCoordinator;
use crate::{Moment, Now, RequestToken, StateMachine};

type Outcome<T> = ringlog_shard::Reply<Result<T, ErrorCode>>;

/// Starts an effect of the coordinator that it is given.
pub(super) type RunEffect<M> = Rc<dyn Fn(<M as StateMachine>::Effect, ActiveCoordinator<M>)>;

/// A request that came during a load.
type WaitingRequest<M> = Box<dyn FnOnce(&CoordinatorContext<M>)>;

/// Sends an answer if it is told that the records are stored, and otherwise the error.
pub(super) type DeferredReply = Box<dyn FnOnce(Result<(), ErrorCode>)>;

pub(super) enum State<M: HostedCoordinator> {
    Loading(Vec<WaitingRequest<M>>),
    Refusing(ErrorCode),
    Serving(Box<M>),
}

pub(super) struct CoordinatorContext<M: HostedCoordinator> {
    pub(super) key: PartitionKey,
    pub(super) run_effect: RunEffect<M>,
    origin: Instant,
    /// `None` while another node leads the partition.
    pub(super) leader_epoch: Cell<Option<LeaderEpoch>>,
    /// Rises whenever the coordinator, or the one being loaded, is given up.
    pub(super) generation: Cell<u64>,
    state: RefCell<State<M>>,
    pub(super) deferred: RefCell<Vec<DeferredReply>>,
    pub(super) parked: RefCell<HashMap<RequestToken, Outcome<M::Reply>>>,
    next_token: Cell<u64>,
    /// Whether the writer has work, or is in the middle of it.
    pub(super) is_busy: Cell<bool>,
    /// There is work, or a new generation.
    pub(super) changed: Notify,
    /// What the alarm task sleeps until.
    alarm: Cell<Moment>,
    alarm_moved: Notify,
}

/// One coordinator, for as long as its context keeps it.
pub struct ActiveCoordinator<M: HostedCoordinator> {
    pub(super) context: Rc<CoordinatorContext<M>>,
    pub(super) generation: u64,
}

impl<M: HostedCoordinator> ActiveCoordinator<M> {
    /// Does nothing if the coordinator has been given up. Its successor starts from the log.
    pub fn run_if_active(self, work: impl FnOnce(&mut M, Now)) {
        if self.context.generation.get() == self.generation {
            self.context.if_serving(work);
        }
    }
}

impl<M: HostedCoordinator> CoordinatorContext<M> {
    /// It refuses requests until it is told that it [leads](Self::follow_role).
    pub fn start(shard: &Rc<Shard>, key: PartitionKey, run_effect: RunEffect<M>) -> Rc<Self> {
        let context = Rc::new(Self {
            key,
            run_effect,
            origin: Instant::now(),
            leader_epoch: Cell::new(None),
            generation: Cell::new(0),
            state: RefCell::new(State::Refusing(ErrorCode::NOT_COORDINATOR)),
            deferred: RefCell::default(),
            parked: RefCell::default(),
            next_token: Cell::new(0),
            is_busy: Cell::new(false),
            changed: Notify::new(),
            alarm: Cell::new(Moment::NEVER),
            alarm_moved: Notify::new(),
        });
        spawn(context.clone().keep_serving(shard.clone()));
        spawn(context.clone().ring_alarms());
        context
    }

    pub fn follow_role(&self, leader_epoch: Option<LeaderEpoch>) {
        if self.leader_epoch.replace(leader_epoch) != leader_epoch {
            self.start_over();
        }
    }

    /// Gives the coordinator up, since the log may differ from what it believes. Everybody who waits
    /// gets Kafka's answer to a failed write, on which clients find their coordinator and retry.
    pub(super) fn start_over(&self) {
        let code = ErrorCode::NOT_COORDINATOR;
        self.generation.set(self.generation.get() + 1);
        self.deferred.take().into_iter().for_each(|deferred| deferred(Err(code)));
        self.parked.take().into_values().for_each(|reply| reply.send(Err(code)));
        self.is_busy.set(false);
        self.enter(match self.leader_epoch.get() {
            Some(_) => State::Loading(Vec::new()),
            None => State::Refusing(code),
        });
        self.changed.notify();
    }

    /// Changes state, and lets the new one deal with the requests that waited for a load.
    pub(super) fn enter(&self, state: State<M>) {
        if let State::Serving(machine) = &state {
            self.follow_up(machine);
        }
        if let State::Loading(waiting) = self.state.replace(state) {
            waiting.into_iter().for_each(|request| request(self));
        }
    }

    pub fn run<T: 'static>(
        &self,
        work: impl FnOnce(&mut M, Now) -> T + 'static,
        reply: Outcome<T>,
    ) {
        match &mut *self.state.borrow_mut() {
            State::Loading(waiting) => waiting.push(Box::new(|context| context.run(work, reply))),
            State::Refusing(code) => reply.send(Err(*code)),
            State::Serving(machine) => {
                let result = work(machine, self.now());
                self.follow_up(machine);
                if self.is_busy.get() {
                    let deferred = |stored: Result<(), _>| reply.send(stored.map(|()| result));
                    self.deferred.borrow_mut().push(Box::new(deferred));
                } else {
                    reply.send(Ok(result));
                }
            }
        }
    }

    pub fn park(
        &self,
        work: impl FnOnce(&mut M, Now, RequestToken) + 'static,
        reply: Outcome<M::Reply>,
    ) {
        match &mut *self.state.borrow_mut() {
            State::Loading(waiting) => waiting.push(Box::new(|context| context.park(work, reply))),
            State::Refusing(code) => reply.send(Err(*code)),
            State::Serving(machine) => {
                let token = RequestToken(self.next_token.replace(self.next_token.get() + 1));
                self.parked.borrow_mut().insert(token, reply);
                work(machine, self.now(), token);
                self.follow_up(machine);
            }
        }
    }

    pub(super) fn if_serving<T>(&self, work: impl FnOnce(&mut M, Now) -> T) -> Option<T> {
        let State::Serving(machine) = &mut *self.state.borrow_mut() else { return None };
        let result = work(machine, self.now());
        self.follow_up(machine);
        Some(result)
    }

    /// Wakes the tasks that the coordinator's last step has made work for.
    fn follow_up(&self, machine: &M) {
        if machine.has_output() && !self.is_busy.replace(true) {
            self.changed.notify();
        }
        if machine.next_alarm() < self.alarm.get() {
            self.alarm.set(machine.next_alarm());
            self.alarm_moved.notify();
        }
    }

    pub(super) fn now(&self) -> Now {
        Now { steady: Moment(self.origin.elapsed().as_millis() as i64), wall_ms: now_ms() }
    }

    async fn ring_alarms(self: Rc<Self>) {
        loop {
            let wait_ms = self.alarm.get().0.saturating_sub(self.now().steady.0).max(0);
            let wait = Duration::from_millis(wait_ms as u64);
            if timeout(wait, self.alarm_moved.notified()).await.is_err() {
                self.alarm.set(Moment::NEVER);
                self.if_serving(M::wake);
            }
        }
    }
}
