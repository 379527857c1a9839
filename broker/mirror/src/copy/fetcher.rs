//! Fetches one link's partitions on one shard from one broker of the source. It behaves as an
//! ordinary consumer with one fetch in flight. For a paused link it only polls the source's start
//! and end offsets.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringlog_client::unstable::Connection;
use ringlog_common::clock::now_ms;
use ringlog_metadata::LinkMode;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::fetch::{FetchRequest, FetchResponse};
use ringlog_runtime::{sleep, spawn, yield_now};

use super::append::Appender;
use super::context::LinkContext;
use super::endpoint::LeaderEndpoint;
use super::leaders::LeaderFinder;
use super::partition::MirrorPartition;
use super::session::Session;
use super::validation::{self, Validation};

/// A fetcher holds this much in memory, unless one batch is larger. More would only overflow the
/// processor's cache.
const RESPONSE_MAX_BYTES: i32 = 4 << 20;
const PARTITION_MAX_BYTES: i32 = 2 << 20;

/// How long the source may hold a fetch, which is also how long a new partition may wait to be
/// included.
const FETCH_WAIT: Duration = Duration::from_millis(500);

/// Each validation holds one or two batches in memory.
const VALIDATIONS_AT_ONCE: usize = 16;

/// While no fetch is waiting at the source, a topic can be recreated there unnoticed. So the
/// partitions are validated again after a longer pause than this, which a tight throttle can cause.
const SILENCE_MAX: Duration = Duration::from_secs(5);

/// An empty response takes no time to send, so it is late if it comes this long after the fetch's
/// wait.
const EMPTY_ANSWER_DELAY_MAX: Duration = Duration::from_secs(1);

/// A leader that is cut off from its cluster goes on answering after it has been replaced, but
/// never has anything new. So after this long without records, the source is asked who leads.
const IDLE_MAX: Duration = Duration::from_secs(10);

/// How often a paused link polls its source, and a throttled fetcher checks that it is still
/// needed.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Fetcher {
    context: Rc<LinkContext>,
    leaders: Rc<LeaderFinder>,
    pub(super) address: String,
    /// The partitions that must be validated before they are fetched.
    pending: RefCell<Vec<Rc<MirrorPartition>>>,
}

impl Fetcher {
    pub(super) fn new(
        context: Rc<LinkContext>,
        leaders: Rc<LeaderFinder>,
        address: String,
    ) -> Rc<Self> {
        Rc::new(Self { context, leaders, address, pending: RefCell::default() })
    }

    pub(super) fn add(&self, mirror: Rc<MirrorPartition>) {
        self.pending.borrow_mut().push(mirror);
    }

    /// Runs until no partitions are left, or the connection fails.
    pub(super) async fn run(&self) {
        let mut session = Session::default();
        let served = async {
            let connection = Rc::new(self.context.connect(&self.address).await?);
            match self.context.link.state.copies() {
                true => self.copy(&connection, &mut session).await,
                false => self.watch(&connection).await,
            }
        };
        let outcome = served.await;
        let remaining = session.take(|_| true).into_iter().chain(self.pending.take());
        if let Err(cause) = outcome {
            for mirror in remaining {
                let failure = mirror.unreachable(&cause);
                self.context.retry_later(mirror, failure);
            }
        }
    }

    async fn copy(&self, connection: &Rc<Connection>, session: &mut Session) -> Result<(), String> {
        let LinkContext { link, throttle, .. } = &*self.context;
        // An exact copy includes open transactions, while merging takes only committed records.
        let isolation_level = (link.mode == LinkMode::Merge).into();
        let mut request = FetchRequest { min_bytes: 1, isolation_level, ..Default::default() };
        let (mut appender, mut responded_at) =
            (Appender::new(&self.context, LeaderEndpoint(connection)), Instant::now());
        let (mut progressed_at, mut quota_delay) = (responded_at, Duration::ZERO);
        loop {
            for mirror in session
                .take(|mirror| !self.context.is_active(mirror) || mirror.state().has_new_leader)
            {
                let failure = mirror.unreachable("the source's partition has another leader");
                self.context.retry_later(mirror, failure);
            }
            if self.context.is_closed() || session.is_empty() && self.pending.borrow().is_empty() {
                return Ok(());
            }
            let delay = throttle.delay();
            if !delay.is_zero() {
                sleep(delay.min(WATCH_INTERVAL)).await;
                continue;
            }
            if responded_at.elapsed() > SILENCE_MAX {
                self.pending.borrow_mut().extend(session.take(|_| true));
            }
            self.validate_pending(connection, session).await?;
            responded_at = Instant::now();
            if session.is_empty() {
                continue;
            }

            let wait = if self.pending.borrow().is_empty() { FETCH_WAIT } else { Duration::ZERO };
            request.max_wait_ms = wait.as_millis() as i32;
            request.max_bytes = throttle.fetch_max_bytes(RESPONSE_MAX_BYTES);
            session.compose(&mut request, PARTITION_MAX_BYTES);
            let asked_at = Instant::now();
            let response = connection.send_held(&request, wait).await;
            let response = response.map_err(|error| error.to_string())?;
            let mut answers = response.responses.iter().flat_map(|topic| &topic.partitions);
            let has_records = answers.any(|data| !data.records.is_empty());
            let limit = if has_records { SILENCE_MAX } else { wait + EMPTY_ANSWER_DELAY_MAX };
            // The source's quota delay is allowed for, since validating after each one would use
            // the quota up.
            if asked_at.elapsed() > limit + quota_delay {
                self.revalidate(connection, session).await?;
            }
            quota_delay = Duration::from_millis(response.throttle_time_ms.max(0) as u64);
            responded_at = Instant::now();
            if has_records {
                progressed_at = responded_at;
            } else if responded_at - progressed_at > IDLE_MAX {
                progressed_at = responded_at;
                self.leaders.check(self.address.clone(), session.mirrors().cloned().collect());
            }
            self.process_response(response, asked_at, session, &mut appender).await?;
        }
    }

    /// Validates the next few pending partitions, and starts fetching those that pass.
    async fn validate_pending(
        &self,
        connection: &Rc<Connection>,
        session: &mut Session,
    ) -> Result<(), String> {
        let mirrors: Vec<_> =
            self.pending.borrow().iter().take(VALIDATIONS_AT_ONCE).cloned().collect();
        if mirrors.is_empty() {
            return Ok(());
        }
        let offset_ranges = LeaderEndpoint(connection).offset_ranges(&mirrors).await?;
        self.pending.borrow_mut().drain(..mirrors.len());
        let start = |(mirror, range): (&Rc<MirrorPartition>, Result<_, _>)| {
            let (context, connection, mirror) =
                (self.context.clone(), connection.clone(), mirror.clone());
            self.context.shard.remote(|reply| {
                spawn(async move {
                    let endpoint = LeaderEndpoint(&connection);
                    let validation =
                        async { Validation::new(&context, endpoint, &mirror, range?).run().await };
                    reply.send(validation.await);
                });
            })
        };
        let validations: Vec<_> = mirrors.iter().zip(offset_ranges).map(start).collect();
        for (mirror, validation) in mirrors.into_iter().zip(validations) {
            match validation.await {
                Ok(()) if self.context.is_active(&mirror) => session.add(mirror),
                Ok(()) => {}
                Err(failure) => self.context.retry_later(mirror, failure),
            }
        }
        Ok(())
    }

    /// Validates all partitions again before a late response is processed, since the source may
    /// have changed before or after it was sent. A partition whose fetch offset has changed ignores
    /// the response.
    async fn revalidate(
        &self,
        connection: &Rc<Connection>,
        session: &mut Session,
    ) -> Result<(), String> {
        let position_of =
            |mirror: &MirrorPartition| (mirror.partition.key, mirror.state().fetch_offset);
        let asked: HashMap<_, _> = session.mirrors().map(|mirror| position_of(mirror)).collect();
        session
            .mirrors()
            .filter(|mirror| self.context.is_active(mirror))
            .for_each(|mirror| mirror.forget_verification());
        self.pending.borrow_mut().extend(session.take(|_| true));
        let rounds = self.pending.borrow().len().div_ceil(VALIDATIONS_AT_ONCE);
        for _ in 0..rounds {
            self.validate_pending(connection, session).await?;
        }
        let has_moved = |mirror: &MirrorPartition| {
            asked.get(&mirror.partition.key) != Some(&position_of(mirror).1)
        };
        self.pending.borrow_mut().extend(session.take(has_moved));
        Ok(())
    }

    async fn process_response(
        &self,
        response: FetchResponse,
        asked_at: Instant,
        session: &mut Session,
        appender: &mut Appender<'_>,
    ) -> Result<(), String> {
        match response.error_code {
            ErrorCode::NONE => session.go_on_as(response.session_id),
            ErrorCode::FETCH_SESSION_ID_NOT_FOUND | ErrorCode::INVALID_FETCH_SESSION_EPOCH => {
                session.go_on_as(0);
                return Ok(());
            }
            code => return Err(format!("the source answers a fetch with {code}")),
        }
        let responded_ms = now_ms();
        for topic in response.responses {
            for data in topic.partitions {
                let mirror = session.get(&topic.topic, data.partition_index);
                let Some(mirror) = mirror.filter(|mirror| self.context.is_active(mirror)) else {
                    continue;
                };
                let bytes = data.records.len();
                self.context.throttle.charge(bytes);
                if let Err(failure) = appender.take(&mirror, data).await {
                    session.remove(&mirror);
                    self.context.retry_later(mirror, failure);
                }
                if bytes > 0 {
                    yield_now().await;
                }
            }
        }
        // A partition that the response leaves out has no new records and no error.
        for mirror in session.mirrors().filter(|mirror| self.context.is_active(mirror)) {
            mirror.clear_problem();
            let state = &mut *mirror.state();
            state.lag.confirm(state.fetch_offset, responded_ms);
            state.verified_at = state.verified_at.max(Some(asked_at));
        }
        Ok(())
    }

    async fn watch(&self, connection: &Connection) -> Result<(), String> {
        loop {
            self.pending.borrow_mut().retain(|mirror| self.context.is_active(mirror));
            let mirrors = self.pending.borrow().clone();
            if mirrors.is_empty() {
                return Ok(());
            }
            let offset_ranges = LeaderEndpoint(connection).offset_ranges(&mirrors).await?;
            self.pending.borrow_mut().drain(..mirrors.len());
            for (mirror, range) in mirrors.into_iter().zip(offset_ranges) {
                if self.context.is_active(&mirror) {
                    match range.and_then(|range| validation::observe(&mirror, &range)) {
                        Ok(()) => self.add(mirror),
                        Err(failure) => self.context.retry_later(mirror, failure),
                    }
                }
            }
            sleep(WATCH_INTERVAL).await;
        }
    }
}
