//! Fetches one link's partitions on one shard from one broker of the source. It behaves as an
//! ordinary consumer with one fetch in flight. For a paused link it only polls the source's start
//! and end offsets.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::error::Error;
use std::ops::DerefMut;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringlog_client::TopicPartition;
use ringlog_client::unstable::{Connection, FetchHandler, FetchSession, NextStep, run_fetch_loop};
use ringlog_common::clock::now_ms;
use ringlog_metadata::LinkMode;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchResponse};
use ringlog_runtime::{sleep, spawn, yield_now};

use super::append::Appender;
use super::context::LinkContext;
use super::endpoint::LeaderEndpoint;
use super::leaders::LeaderFinder;
use super::partition::MirrorPartition;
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
const EMPTY_RESPONSE_DELAY_MAX: Duration = Duration::from_secs(1);

/// A leader that is cut off from its cluster goes on answering after it has been replaced, but
/// never has anything new. So after this long without records, the source is asked who leads.
const IDLE_MAX: Duration = Duration::from_secs(10);

/// How often a paused link polls its source, and a throttled fetcher checks that it is still
/// needed.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// An error that ends the connection.
type Failure = Box<dyn Error>;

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
        if self.context.link.state.copies() {
            run_fetch_loop(&mut Handler::new(self)).await;
        } else if let Err(cause) = self.watch().await {
            self.retry_later(self.pending.take(), &cause);
        }
    }

    fn retry_later(&self, mirrors: Vec<Rc<MirrorPartition>>, cause: impl ToString + Copy) {
        for mirror in mirrors {
            let failure = mirror.unreachable(cause);
            self.context.retry_later(mirror, failure);
        }
    }

    async fn watch(&self) -> Result<(), Failure> {
        let connection = &self.context.connect(&self.address).await?;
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

/// A fetcher's part in the fetch loop.
struct Handler<'a> {
    fetcher: &'a Fetcher,
    context: &'a Rc<LinkContext>,
    /// The partitions that have passed validation, and are being fetched.
    fetched: BTreeMap<TopicPartition, Rc<MirrorPartition>>,
    session: FetchSession<TopicPartition>,
    appender: Appender<'a>,
    /// When the last fetch was sent, and how long the source could hold it.
    asked_at: Instant,
    wait: Duration,
    responded_at: Instant,
    /// When records last came, or the partitions' leaders were last checked.
    progressed_at: Instant,
    /// The throttle time of the last response, for which the source delays the next.
    quota_delay: Duration,
    is_finished: bool,
}

impl FetchHandler for Handler<'_> {
    type Key = TopicPartition;
    type Error = Failure;

    fn session(&mut self) -> impl DerefMut<Target = FetchSession<TopicPartition>> {
        &mut self.session
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }

    async fn connect(&mut self) -> Result<Connection, Failure> {
        let connection = self.context.connect(&self.fetcher.address).await?;
        (self.responded_at, self.progressed_at) = (Instant::now(), Instant::now());
        Ok(connection)
    }

    async fn prepare(
        &mut self,
        connection: &Rc<Connection>,
        request: &mut FetchRequest,
    ) -> Result<NextStep, Failure> {
        let Fetcher { context, pending, .. } = self.fetcher;
        let leaving =
            self.take(|mirror| !context.is_active(mirror) || mirror.state().has_new_leader);
        self.fetcher.retry_later(leaving, "the source's partition has another leader");
        if context.is_closed() || self.fetched.is_empty() && pending.borrow().is_empty() {
            self.is_finished = true;
            return Ok(NextStep::Skip);
        }
        let delay = context.throttle.delay();
        if !delay.is_zero() {
            sleep(delay.min(WATCH_INTERVAL)).await;
            return Ok(NextStep::Skip);
        }
        if self.responded_at.elapsed() > SILENCE_MAX {
            pending.borrow_mut().extend(self.take(|_| true));
        }
        self.validate_pending(connection).await?;
        self.responded_at = Instant::now();
        if self.fetched.is_empty() {
            return Ok(NextStep::Skip);
        }

        self.wait = if pending.borrow().is_empty() { FETCH_WAIT } else { Duration::ZERO };
        request.max_wait_ms = self.wait.as_millis() as i32;
        request.min_bytes = 1;
        request.max_bytes = context.throttle.fetch_max_bytes(RESPONSE_MAX_BYTES);
        // An exact copy includes open transactions, while merging takes only committed records.
        request.isolation_level = (context.link.mode == LinkMode::Merge).into();
        self.session.set_all(self.fetched.iter().map(|(key, mirror)| (key, wanted(mirror))));
        self.asked_at = Instant::now();
        Ok(NextStep::Fetch)
    }

    async fn process(
        &mut self,
        connection: &Rc<Connection>,
        response: FetchResponse,
    ) -> Result<(), Failure> {
        let mut partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
        let has_records = partitions.any(|data| !data.records.is_empty());
        let limit = if has_records { SILENCE_MAX } else { self.wait + EMPTY_RESPONSE_DELAY_MAX };
        // The source's quota delay is allowed for, since validating after each one would use the
        // quota up.
        if self.asked_at.elapsed() > limit + self.quota_delay {
            self.revalidate(connection).await?;
        }
        self.quota_delay = Duration::from_millis(response.throttle_time_ms.max(0) as u64);
        self.responded_at = Instant::now();
        if has_records {
            self.progressed_at = self.responded_at;
        } else if self.responded_at - self.progressed_at > IDLE_MAX {
            self.progressed_at = self.responded_at;
            let Fetcher { leaders, address, .. } = self.fetcher;
            leaders.check(address.clone(), self.fetched.values().cloned().collect());
        }
        // A response that reports a lost session says nothing about the partitions.
        if response.error_code == ErrorCode::NONE {
            self.append(LeaderEndpoint(connection), response).await;
        }
        Ok(())
    }

    fn rejected(code: ErrorCode) -> Failure {
        format!("the source answers a fetch with {code}").into()
    }

    /// The partitions back off one by one and look up their leaders again, so this fetcher ends.
    async fn back_off(&mut self, cause: Failure, _failures: u32) {
        self.is_finished = true;
        self.fetcher.retry_later(self.take(|_| true), &cause);
        self.fetcher.retry_later(self.fetcher.pending.take(), &cause);
    }
}

impl<'a> Handler<'a> {
    fn new(fetcher: &'a Fetcher) -> Self {
        let now = Instant::now();
        Self {
            fetcher,
            context: &fetcher.context,
            fetched: BTreeMap::new(),
            session: FetchSession::default(),
            appender: Appender::new(&fetcher.context),
            asked_at: now,
            wait: Duration::ZERO,
            responded_at: now,
            progressed_at: now,
            quota_delay: Duration::ZERO,
            is_finished: false,
        }
    }

    /// Stops fetching the partitions that `is_leaving` selects, and returns them.
    fn take(&mut self, is_leaving: impl Fn(&MirrorPartition) -> bool) -> Vec<Rc<MirrorPartition>> {
        let mut leaving = Vec::new();
        self.fetched.retain(|_, mirror| {
            let stays = !is_leaving(mirror);
            leaving.extend((!stays).then(|| mirror.clone()));
            stays
        });
        leaving
    }

    /// Validates the next few pending partitions, and starts fetching those that pass.
    async fn validate_pending(&mut self, connection: &Rc<Connection>) -> Result<(), Failure> {
        let mirrors: Vec<_> =
            self.fetcher.pending.borrow().iter().take(VALIDATIONS_AT_ONCE).cloned().collect();
        if mirrors.is_empty() {
            return Ok(());
        }
        let offset_ranges = LeaderEndpoint(connection).offset_ranges(&mirrors).await?;
        self.fetcher.pending.borrow_mut().drain(..mirrors.len());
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
                Ok(()) if self.context.is_active(&mirror) => {
                    let key = TopicPartition::new(&mirror.topic, mirror.index());
                    self.session.set(key.clone(), wanted(&mirror));
                    self.fetched.insert(key, mirror);
                }
                Ok(()) => {}
                Err(failure) => self.context.retry_later(mirror, failure),
            }
        }
        Ok(())
    }

    /// Validates all partitions again before a late response is processed, since the source may
    /// have changed before or after it was sent. A partition whose fetch offset has changed ignores
    /// the response.
    async fn revalidate(&mut self, connection: &Rc<Connection>) -> Result<(), Failure> {
        let position_of =
            |mirror: &MirrorPartition| (mirror.partition.key, mirror.state().fetch_offset);
        let asked: HashMap<_, _> =
            self.fetched.values().map(|mirror| position_of(mirror)).collect();
        self.fetched
            .values()
            .filter(|mirror| self.context.is_active(mirror))
            .for_each(|mirror| mirror.forget_verification());
        self.fetcher.pending.borrow_mut().extend(self.take(|_| true));
        let rounds = self.fetcher.pending.borrow().len().div_ceil(VALIDATIONS_AT_ONCE);
        for _ in 0..rounds {
            self.validate_pending(connection).await?;
        }
        let has_moved = |mirror: &MirrorPartition| {
            asked.get(&mirror.partition.key) != Some(&position_of(mirror).1)
        };
        self.fetcher.pending.borrow_mut().extend(self.take(has_moved));
        Ok(())
    }

    async fn append(&mut self, endpoint: LeaderEndpoint<'_>, response: FetchResponse) {
        let responded_ms = now_ms();
        for topic in response.responses {
            for data in topic.partitions {
                let key = TopicPartition::new(&topic.topic, data.partition_index);
                let mirror = self.fetched.get(&key).cloned();
                let Some(mirror) = mirror.filter(|mirror| self.context.is_active(mirror)) else {
                    continue;
                };
                let bytes = data.records.len();
                self.context.throttle.charge(bytes);
                if let Err(failure) = self.appender.take(endpoint, &mirror, data).await {
                    self.fetched.remove(&key);
                    self.context.retry_later(mirror, failure);
                }
                if bytes > 0 {
                    yield_now().await;
                }
            }
        }
        // A partition that the response leaves out has no new records and no error.
        for mirror in self.fetched.values().filter(|mirror| self.context.is_active(mirror)) {
            mirror.clear_problem();
            let state = &mut *mirror.state();
            state.lag.confirm(state.fetch_offset, responded_ms);
            state.verified_at = state.verified_at.max(Some(self.asked_at));
        }
    }
}

fn wanted(mirror: &MirrorPartition) -> FetchPartition {
    FetchPartition {
        partition: mirror.index(),
        fetch_offset: mirror.state().fetch_offset.0,
        partition_max_bytes: PARTITION_MAX_BYTES,
        ..Default::default()
    }
}
