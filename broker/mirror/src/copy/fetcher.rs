//! One shard's fetching for one link from one broker of the source: a connection, and on it the requests of an ordinary
//! consumer, one fetch at a time. For a paused link it only watches where the source's partitions begin and end.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringlog_client::unstable::Connection;
use ringlog_common::clock::now_ms;
use ringlog_metadata::LinkMode;
use ringlog_protocol::messages::fetch::{FetchRequest, FetchResponse};
use ringlog_protocol::{ErrorCode, NodeId};
use ringlog_runtime::{sleep, spawn, yield_now};

use super::intake::Intake;
use super::join::{self, Join};
use super::probe::Probe;
use super::puller::Puller;
use super::session::Session;
use super::tap::Tap;

/// What a fetcher holds in memory, unless one batch is larger. More would only push it out of the processor's cache.
const RESPONSE_MAX_BYTES: i32 = 4 << 20;
const PARTITION_MAX_BYTES: i32 = 2 << 20;

/// How long the source may hold a fetch, and so how long a new tap may wait for its turn.
const HOLD: Duration = Duration::from_millis(500);

/// Each join holds a batch or two in memory.
const JOINS_AT_ONCE: usize = 16;

/// While no fetch is waiting at the source, its topics can be replaced unnoticed. After a longer silence than this, as
/// under a tight throttle, the taps join again.
const SILENCE_MAX: Duration = Duration::from_secs(5);

/// An answer without records takes no time to send, so it counts as late when it comes this long after the hold.
const EMPTY_ANSWER_DELAY_MAX: Duration = Duration::from_secs(1);

/// A leader that is cut off from its cluster goes on answering after it has been replaced, but never has anything new.
/// So after this long without records, the source is asked who leads.
const IDLE_MAX: Duration = Duration::from_secs(10);

/// How often a paused link looks at its source, and a throttled one at whether it is still wanted.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Fetcher {
    puller: Rc<Puller>,
    address: String,
    /// The taps that have yet to join.
    arrivals: RefCell<Vec<Rc<Tap>>>,
}

impl Fetcher {
    pub fn start(puller: Rc<Puller>, address: String) -> Rc<Self> {
        let fetcher = Rc::new(Self { puller, address, arrivals: RefCell::default() });
        spawn(fetcher.clone().run());
        fetcher
    }

    pub fn add(&self, tap: Rc<Tap>) {
        self.arrivals.borrow_mut().push(tap);
    }

    /// Runs until it has no taps, or its connection fails.
    async fn run(self: Rc<Self>) {
        let mut session = Session::default();
        let served = async {
            let connection = Rc::new(self.puller.connect(&self.address).await?);
            match self.puller.link.state.copies() {
                true => self.copy(&connection, &mut session).await,
                false => self.watch(&connection).await,
            }
        };
        let outcome = served.await;
        self.puller.forget_fetcher(&self.address);
        let stranded = session.take(|_| true).into_iter().chain(self.arrivals.take());
        if let Err(cause) = outcome {
            for tap in stranded {
                let setback = tap.unreachable(&cause);
                self.puller.give_back(tap, setback);
            }
        }
    }

    async fn copy(&self, connection: &Rc<Connection>, session: &mut Session) -> Result<(), String> {
        let Puller { link, throttle, .. } = &*self.puller;
        // An exact copy takes undecided transactions too, and a merged one only what is committed.
        let isolation_level = (link.mode == LinkMode::Merge).into();
        let mut request = FetchRequest { min_bytes: 1, isolation_level, ..Default::default() };
        let (mut intake, mut heard_at) =
            (Intake::new(&self.puller, Probe(connection)), Instant::now());
        let (mut trusted_at, mut quota_delay) = (heard_at, Duration::ZERO);
        loop {
            for tap in session.take(|tap| !self.puller.holds(tap) || tap.state().is_astray) {
                let setback = tap.unreachable("the source's partition has another leader");
                self.puller.give_back(tap, setback);
            }
            if self.puller.is_retired() || session.is_empty() && self.arrivals.borrow().is_empty() {
                return Ok(());
            }
            let delay = throttle.delay();
            if !delay.is_zero() {
                sleep(delay.min(WATCH_INTERVAL)).await;
                continue;
            }
            if heard_at.elapsed() > SILENCE_MAX {
                self.arrivals.borrow_mut().extend(session.take(|_| true));
            }
            self.admit(connection, session).await?;
            heard_at = Instant::now();
            if session.is_empty() {
                continue;
            }

            let hold = if self.arrivals.borrow().is_empty() { HOLD } else { Duration::ZERO };
            request.max_wait_ms = hold.as_millis() as i32;
            request.max_bytes = throttle.portion(RESPONSE_MAX_BYTES);
            session.compose(&mut request, PARTITION_MAX_BYTES);
            let asked_at = Instant::now();
            let response = connection.send_held(&request, hold).await;
            let response = response.map_err(|error| error.to_string())?;
            let mut answers = response.responses.iter().flat_map(|topic| &topic.partitions);
            let has_records = answers.any(|data| !data.records.is_empty());
            let limit = if has_records { SILENCE_MAX } else { hold + EMPTY_ANSWER_DELAY_MAX };
            // Joining again after each wait for the source's quota would use that quota up.
            if asked_at.elapsed() > limit + quota_delay {
                self.readmit(connection, session).await?;
            }
            quota_delay = Duration::from_millis(response.throttle_time_ms.max(0) as u64);
            heard_at = Instant::now();
            if has_records {
                trusted_at = heard_at;
            } else if heard_at - trusted_at > IDLE_MAX {
                trusted_at = heard_at;
                self.puller.check_leaders(self.address.clone(), session.taps().cloned().collect());
            }
            self.take_in(response, asked_at, session, &mut intake).await?;
        }
    }

    /// Lets the next few arrivals into the session, as far as the source is what they left off with.
    async fn admit(
        &self,
        connection: &Rc<Connection>,
        session: &mut Session,
    ) -> Result<(), String> {
        let taps: Vec<_> = self.arrivals.borrow().iter().take(JOINS_AT_ONCE).cloned().collect();
        if taps.is_empty() {
            return Ok(());
        }
        let extents = Probe(connection).extents(&taps).await?;
        self.arrivals.borrow_mut().drain(..taps.len());
        let start = |(tap, extent): (&Rc<Tap>, Result<_, _>)| {
            let (puller, connection, tap) = (self.puller.clone(), connection.clone(), tap.clone());
            self.puller.shard.remote(|reply| {
                spawn(async move {
                    let probe = Probe(&connection);
                    let join = async { Join::new(&puller, probe, &tap, extent?).run().await };
                    reply.send(join.await);
                });
            })
        };
        let joins: Vec<_> = taps.iter().zip(extents).map(start).collect();
        for (tap, join) in taps.into_iter().zip(joins) {
            match join.await {
                Ok(()) if self.puller.holds(&tap) => session.add(tap),
                Ok(()) => {}
                Err(setback) => self.puller.give_back(tap, setback),
            }
        }
        Ok(())
    }

    /// Has all taps join again before a late response is taken in, since the source may have changed before or after it
    /// was sent. Only those stay in the session that still want what they asked for.
    async fn readmit(
        &self,
        connection: &Rc<Connection>,
        session: &mut Session,
    ) -> Result<(), String> {
        let wish = |tap: &Tap| (tap.partition.key, tap.state().fetch_offset);
        let asked: HashMap<_, _> = session.taps().map(|tap| wish(tap)).collect();
        session.taps().filter(|tap| self.puller.holds(tap)).for_each(|tap| tap.lose_touch());
        self.arrivals.borrow_mut().extend(session.take(|_| true));
        let rounds = self.arrivals.borrow().len().div_ceil(JOINS_AT_ONCE);
        for _ in 0..rounds {
            self.admit(connection, session).await?;
        }
        let has_moved = |tap: &Tap| asked.get(&tap.partition.key) != Some(&wish(tap).1);
        self.arrivals.borrow_mut().extend(session.take(has_moved));
        Ok(())
    }

    async fn take_in(
        &self,
        response: FetchResponse,
        asked_at: Instant,
        session: &mut Session,
        intake: &mut Intake<'_>,
    ) -> Result<(), String> {
        match response.error_code {
            ErrorCode::NONE => session.go_on_as(response.session_id),
            ErrorCode::FETCH_SESSION_ID_NOT_FOUND | ErrorCode::INVALID_FETCH_SESSION_EPOCH => {
                session.go_on_as(NodeId(0).0);
                return Ok(());
            }
            code => return Err(format!("the source answers a fetch with {code}")),
        }
        let heard_ms = now_ms();
        for topic in response.responses {
            for data in topic.partitions {
                let tap = session.get(&topic.topic, data.partition_index);
                let Some(tap) = tap.filter(|tap| self.puller.holds(tap)) else { continue };
                let bytes = data.records.len();
                self.puller.throttle.charge(bytes);
                if let Err(setback) = intake.take(&tap, data).await {
                    session.remove(&tap);
                    self.puller.give_back(tap, setback);
                }
                if bytes > 0 {
                    yield_now().await;
                }
            }
        }
        // What the response leaves out has not changed, and was not refused.
        for tap in session.taps().filter(|tap| self.puller.holds(tap)) {
            tap.clear_problem();
            let state = &mut *tap.state();
            state.gauge.confirm(state.fetch_offset, heard_ms);
            state.verified_at = state.verified_at.max(Some(asked_at));
        }
        Ok(())
    }

    async fn watch(&self, connection: &Connection) -> Result<(), String> {
        loop {
            self.arrivals.borrow_mut().retain(|tap| self.puller.holds(tap));
            let taps = self.arrivals.borrow().clone();
            if taps.is_empty() {
                return Ok(());
            }
            let extents = Probe(connection).extents(&taps).await?;
            self.arrivals.borrow_mut().drain(..taps.len());
            for (tap, extent) in taps.into_iter().zip(extents) {
                if self.puller.holds(&tap) {
                    match extent.and_then(|extent| join::observe(&tap, &extent)) {
                        Ok(()) => self.add(tap),
                        Err(setback) => self.puller.give_back(tap, setback),
                    }
                }
            }
            sleep(WATCH_INTERVAL).await;
        }
    }
}
