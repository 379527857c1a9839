//! One coordinator with its I/O. Requests change its state at once and their answers are held; a
//! writer task, which runs when the shard's other ready tasks have had their turn, stores all their
//! records with one write and then lets the answers go. If a write fails, the state is ahead of the
//! log, so everybody who waits is told to try again and the state is read back from the log.

use std::cell::{Cell, RefCell};
use std::mem;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use futures_lite::FutureExt;
use ringlog_protocol::ErrorCode;
use ringlog_runtime::sync::Notify;
use ringlog_runtime::{sleep, spawn, timeout};
use uuid::Uuid;

use super::load::{LoadError, load};
use crate::group::coordinator::Coordinator;
use crate::group::step::{Output, Reply, Ticket};
use crate::group::time::{Moment, Now};
use crate::metadata::{Image, OFFSETS_TOPIC};
use crate::shard::{self, PartitionError, PartitionKey, Shard, now_ms};

/// How long requests wait for a load before they are told that it is in progress. Most loads take
/// far less, and then no client has to back off.
const LOAD_PATIENCE: Duration = Duration::from_secs(2);

/// Keeps a full disk from turning into a loop of failed writes and reloads.
const PAUSE_AFTER_FAILED_WRITE: Duration = Duration::from_millis(250);

/// A log that cannot be read usually needs an operator.
const PAUSE_AFTER_FAILED_LOAD: Duration = Duration::from_secs(10);

type Outcome<T> = shard::Reply<Result<T, ErrorCode>>;

/// A request that came during a load.
type Early = Box<dyn FnOnce(&Station)>;

/// Sends an answer if it is told that the records are stored, and otherwise the error.
type Held = Box<dyn FnOnce(Result<(), ErrorCode>)>;

enum State {
    Loading(Vec<Early>),
    Refusing(ErrorCode),
    Serving(Box<Coordinator>),
}

pub struct Station {
    key: PartitionKey,
    origin: Instant,
    state: RefCell<State>,
    held: RefCell<Vec<Held>>,
    parked: RefCell<HashMap<Ticket, Outcome<Reply>>>,
    next_ticket: Cell<u64>,
    /// Whether the writer has work, or is in the middle of it.
    is_busy: Cell<bool>,
    work: Notify,
    /// What the alarm task sleeps until.
    alarm: Cell<Moment>,
    alarm_moved: Notify,
}

impl Station {
    pub fn start(shard: &Rc<Shard>, key: PartitionKey) -> Rc<Self> {
        let station = Rc::new(Self {
            key,
            origin: Instant::now(),
            state: RefCell::new(State::Loading(Vec::new())),
            held: RefCell::default(),
            parked: RefCell::default(),
            next_ticket: Cell::new(0),
            is_busy: Cell::new(false),
            work: Notify::new(),
            alarm: Cell::new(Moment::NEVER),
            alarm_moved: Notify::new(),
        });
        spawn(station.clone().keep_serving(shard.clone()));
        spawn(station.clone().ring_alarms());
        station
    }

    pub fn run<T: 'static>(
        &self,
        work: impl FnOnce(&mut Coordinator, Now) -> T + 'static,
        reply: Outcome<T>,
    ) {
        match &mut *self.state.borrow_mut() {
            State::Loading(early) => early.push(Box::new(|station| station.run(work, reply))),
            State::Refusing(code) => reply.send(Err(*code)),
            State::Serving(coordinator) => {
                let result = work(coordinator, self.now());
                self.follow_up(coordinator);
                if self.is_busy.get() {
                    self.held
                        .borrow_mut()
                        .push(Box::new(|stored| reply.send(stored.map(|()| result))));
                } else {
                    reply.send(Ok(result));
                }
            }
        }
    }

    pub fn park(
        &self,
        work: impl FnOnce(&mut Coordinator, Now, Ticket) + 'static,
        reply: Outcome<Reply>,
    ) {
        match &mut *self.state.borrow_mut() {
            State::Loading(early) => early.push(Box::new(|station| station.park(work, reply))),
            State::Refusing(code) => reply.send(Err(*code)),
            State::Serving(coordinator) => {
                let ticket = Ticket(self.next_ticket.replace(self.next_ticket.get() + 1));
                self.parked.borrow_mut().insert(ticket, reply);
                work(coordinator, self.now(), ticket);
                self.follow_up(coordinator);
            }
        }
    }

    /// A coordinator that is still loading takes the image of the moment at which it is done.
    pub fn set_topics(&self, image: &Arc<Image>) {
        self.if_serving(|coordinator, now| coordinator.set_topics(image.clone(), now));
    }

    fn if_serving(&self, work: impl FnOnce(&mut Coordinator, Now)) {
        if let State::Serving(coordinator) = &mut *self.state.borrow_mut() {
            work(coordinator, self.now());
            self.follow_up(coordinator);
        }
    }

    /// Rouses the tasks that the coordinator's last step has made work for.
    fn follow_up(&self, coordinator: &Coordinator) {
        if coordinator.has_output() && !self.is_busy.replace(true) {
            self.work.notify();
        }
        if coordinator.next_alarm() < self.alarm.get() {
            self.alarm.set(coordinator.next_alarm());
            self.alarm_moved.notify();
        }
    }

    fn now(&self) -> Now {
        Now { steady: Moment(self.origin.elapsed().as_millis() as i64), wall_ms: now_ms() }
    }

    async fn ring_alarms(self: Rc<Self>) {
        loop {
            let wait_ms = self.alarm.get().0.saturating_sub(self.now().steady.0).max(0);
            if timeout(Duration::from_millis(wait_ms as u64), self.alarm_moved.notified())
                .await
                .is_err()
            {
                self.alarm.set(Moment::NEVER);
                self.if_serving(Coordinator::wake);
            }
        }
    }

    async fn keep_serving(self: Rc<Self>, shard: Rc<Shard>) {
        let index = self.key.index;
        loop {
            let (failure, pause, meanwhile) = match self.load(&shard).await {
                Ok(()) => {
                    let error = self.write_until_failure(&shard).await;
                    (
                        format!("write to {OFFSETS_TOPIC}-{index}: {error}"),
                        PAUSE_AFTER_FAILED_WRITE,
                        State::Loading(Vec::new()),
                    )
                }
                Err(error) => {
                    let refusing = State::Refusing(ErrorCode::COORDINATOR_NOT_AVAILABLE);
                    (
                        format!("load the groups in {OFFSETS_TOPIC}-{index}: {error}"),
                        PAUSE_AFTER_FAILED_LOAD,
                        refusing,
                    )
                }
            };
            self.enter(meanwhile);
            // Kafka's answer to a failed write. Every client finds its coordinator again and retries.
            let code = ErrorCode::NOT_COORDINATOR;
            self.held.take().into_iter().for_each(|held| held(Err(code)));
            self.parked.take().into_values().for_each(|reply| reply.send(Err(code)));
            self.is_busy.set(false);
            if shard.is_stopping() {
                return;
            }
            tracing::error!("cannot {failure}");
            sleep(pause).await;
        }
    }

    /// Changes state, and lets the new one deal with the requests that waited for a load.
    fn enter(&self, state: State) {
        if let State::Loading(early) = self.state.replace(state) {
            early.into_iter().for_each(|request| request(self));
        }
    }

    async fn load(&self, shard: &Shard) -> Result<(), LoadError> {
        let lose_patience = async {
            sleep(LOAD_PATIENCE).await;
            self.enter(State::Refusing(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS));
            std::future::pending().await
        };
        let replay = load(shard, self.key).or(lose_patience).await?;
        let config = Arc::new(shard.config().groups.clone());
        let (seed, _) = Uuid::new_v4().as_u64_pair();
        let coordinator = Coordinator::new(replay, config, shard.image(), seed, self.now());
        self.follow_up(&coordinator);
        self.enter(State::Serving(Box::new(coordinator)));
        Ok(())
    }

    async fn write_until_failure(&self, shard: &Rc<Shard>) -> PartitionError {
        // Swapped with `self.held` in each round, so that neither has to grow again.
        let mut released = Vec::new();
        loop {
            self.work.until(|| self.is_busy.get()).await;
            let mut output = Output::default();
            self.if_serving(|coordinator, _| output = coordinator.take_output());
            mem::swap(&mut released, &mut self.held.borrow_mut());

            if let Err(error) = self.append(shard, output.batches).await {
                self.held.borrow_mut().append(&mut released);
                return error;
            }
            released.drain(..).for_each(|held: Held| held(Ok(())));
            for (ticket, reply) in output.replies {
                self.parked
                    .borrow_mut()
                    .remove(&ticket)
                    .expect("a ticket is answered once")
                    .send(Ok(reply));
            }
            // More may have come during the write.
            self.is_busy.set(!self.held.borrow().is_empty());
            if let State::Serving(coordinator) = &*self.state.borrow() {
                self.follow_up(coordinator);
            }
        }
    }

    /// One batch at a time, because a later one must not be stored if an earlier one is refused.
    async fn append(&self, shard: &Rc<Shard>, batches: Vec<Bytes>) -> Result<(), PartitionError> {
        for batch in batches {
            let mut results =
                shard.remote(|reply| shard.append(vec![(self.key, batch)], reply)).await;
            results.pop().expect("one result for each batch")?;
        }
        Ok(())
    }
}
