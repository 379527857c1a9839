//! One shard's work for one link: it keeps the taps that have no fetcher, asks the source who leads their partitions,
//! and hands them on. A tap that has met a setback waits here, for longer each time.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringlog_client::unstable::{Connection, ConnectionConfig};
use ringlog_config::host_and_port;
use ringlog_metadata::{Link, Notice, NoticeKind};
use ringlog_protocol::messages::metadata::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponseBroker,
    MetadataResponseTopic,
};
use ringlog_protocol::{ErrorCode, NodeId};
use ringlog_runtime::sync::Notify;
use ringlog_runtime::{sleep, spawn, timeout, timeout_at};
use ringlog_shard::Shard;

use super::fetcher::Fetcher;
use super::siblings::Siblings;
use super::tap::{Phase, Tap};
use super::throttle::LinkThrottle;
use crate::source;

/// After a change of leader, most setbacks only mean that some broker has yet to hear of it.
const FIRST_BACKOFF: Duration = Duration::from_millis(25);
const BACKOFF_MAX: Duration = Duration::from_secs(2);

/// The least time between two questions about leaders, however many taps fall due.
const LOOKUP_INTERVAL: Duration = Duration::from_millis(20);

/// For how long a check of leaders waits for its turn. Another follows anyway.
const CHECK_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Puller {
    pub(super) shard: Rc<Shard>,
    pub(super) link: Arc<Link>,
    pub(super) throttle: Arc<LinkThrottle>,
    /// By when each is due.
    waiting: RefCell<BTreeMap<Instant, Vec<Rc<Tap>>>>,
    /// By the address of their broker.
    fetchers: RefCell<HashMap<String, Rc<Fetcher>>>,
    informants: async_lock::Mutex<Informants>,
    config: async_lock::OnceCell<Result<ConnectionConfig, String>>,
    siblings: async_lock::Mutex<Option<Rc<Siblings>>>,
    woken: Notify,
    is_retired: Cell<bool>,
}

/// The brokers that can be asked about leaders.
struct Informants {
    /// The link's own, and then those that the source has named.
    addresses: Vec<String>,
    given_count: usize,
    next: usize,
    connection: Option<Connection>,
}

impl Puller {
    pub fn start(shard: Rc<Shard>, link: Arc<Link>, throttle: Arc<LinkThrottle>) -> Rc<Self> {
        let addresses: Vec<_> = link.source.split(',').map(str::to_owned).collect();
        let informants =
            Informants { given_count: addresses.len(), addresses, next: 0, connection: None };
        let puller = Rc::new(Self {
            informants: async_lock::Mutex::new(informants),
            config: async_lock::OnceCell::new(),
            siblings: async_lock::Mutex::default(),
            shard,
            link,
            throttle,
            waiting: RefCell::default(),
            fetchers: RefCell::default(),
            woken: Notify::new(),
            is_retired: Cell::new(false),
        });
        spawn(puller.clone().run());
        puller
    }

    /// Takes charge of `tap`, unless it has already.
    pub(super) fn adopt(self: &Rc<Self>, tap: &Rc<Tap>) {
        if !tap.puller.replace(Rc::downgrade(self)).ptr_eq(&Rc::downgrade(self)) {
            tap.clear_problem();
            tap.lose_touch();
            self.wait(tap.clone(), Duration::ZERO);
        }
    }

    pub(super) fn retire(&self) {
        self.is_retired.set(true);
        self.woken.notify();
    }

    pub(super) fn is_retired(&self) -> bool {
        self.is_retired.get() || self.shard.is_stopping()
    }

    /// Whether this puller's tasks may still act for `tap`. It has to be asked again after every wait.
    pub(super) fn holds(&self, tap: &Tap) -> bool {
        !self.is_retired() && tap.phase() == Phase::Copying
    }

    pub(super) fn give_back(&self, tap: Rc<Tap>, setback: Notice) {
        if self.holds(&tap) {
            let doublings = 2_u32.saturating_pow(tap.suffer(setback) - 1);
            self.wait(tap, FIRST_BACKOFF.saturating_mul(doublings).min(BACKOFF_MAX));
        }
    }

    /// Starts finding out which of `taps`, all fetched from `address`, have another leader by now, and marks those.
    pub(super) fn check_leaders(self: &Rc<Self>, address: String, taps: Vec<Rc<Tap>>) {
        let puller = self.clone();
        spawn(async move {
            // Questions must not pile up behind one that hangs.
            let Ok(mut informants) = timeout(CHECK_PATIENCE, puller.informants.lock()).await else {
                return;
            };
            let answer = informants.ask(&puller, &taps).await;
            // The next question goes to another broker, in case this one is cut off itself.
            informants.connection = None;
            let Ok(directory) = answer.as_ref().map(Directory::new) else { return };
            for tap in taps.iter().filter(|tap| puller.holds(tap)) {
                let is_astray = puller.leader(&directory, tap).is_ok_and(|it| it != address);
                tap.state().is_astray = is_astray;
            }
        });
    }

    pub(super) async fn siblings(&self) -> Rc<Siblings> {
        let known = &mut *self.siblings.lock().await;
        match known.as_ref().filter(|siblings| siblings.is_fresh()) {
            Some(siblings) => siblings.clone(),
            None => known.insert(Rc::new(Siblings::ask(&self.shard, self.link.id).await)).clone(),
        }
    }

    pub(super) fn forget_fetcher(&self, address: &str) {
        self.fetchers.borrow_mut().remove(address);
    }

    pub(super) async fn connect(&self, address: &str) -> Result<Connection, String> {
        let config = self.config.get_or_init(|| {
            let (node_id, index) = (self.shard.config().node_id, self.shard.index());
            let client_id = format!("ringlog-mirror-{}-{node_id}-{index}", self.link.name);
            source::connection_config(&self.link, client_id)
        });
        let config = config.await.as_ref().map_err(String::clone)?;
        Connection::open(address, config).await.map_err(|error| error.to_string())
    }

    fn wait(&self, tap: Rc<Tap>, delay: Duration) {
        self.waiting.borrow_mut().entry(Instant::now() + delay).or_default().push(tap);
        self.woken.notify();
    }

    async fn run(self: Rc<Self>) {
        while !self.is_retired() {
            let first_due = self.waiting.borrow().keys().next().copied();
            match first_due {
                None => {
                    // Whoever has them meanwhile closes the connection too.
                    if let Some(mut informants) = self.informants.try_lock() {
                        informants.connection = None;
                    }
                    self.woken.notified().await;
                }
                Some(due) if due > Instant::now() => {
                    _ = timeout_at(due, self.woken.notified()).await
                }
                Some(_) => {
                    self.route_due().await;
                    sleep(LOOKUP_INTERVAL).await;
                }
            }
        }
    }

    async fn route_due(self: &Rc<Self>) {
        // Those that are nearly due come along, so that taps that failed together stay together.
        let later = self.waiting.borrow_mut().split_off(&(Instant::now() + LOOKUP_INTERVAL));
        let mut taps = Vec::new();
        for tap in self.waiting.replace(later).into_values().flatten() {
            if self.holds(&tap) {
                match tap.load(&self.shard).await {
                    Ok(()) => taps.push(tap),
                    Err(setback) => self.give_back(tap, setback),
                }
            }
        }
        if taps.is_empty() {
            return;
        }
        let answer = self.informants.lock().await.ask(self, &taps).await;
        let directory = answer.as_ref().map(Directory::new);
        for tap in taps {
            let directory = directory.as_ref().map_err(|(kind, cause)| tap.notice(*kind, cause));
            match directory.and_then(|directory| self.leader(directory, &tap)) {
                Ok(address) => self.fetcher(address).add(tap),
                Err(setback) => self.give_back(tap, setback),
            }
        }
    }

    fn leader(&self, directory: &Directory, tap: &Tap) -> Result<String, Notice> {
        let gone = || tap.notice(NoticeKind::Gone, "the source does not list the partition");
        let topic = directory.topics.get(&*tap.topic).ok_or_else(gone)?;
        tap.check(topic.error_code)?;
        let image = self.shard.image();
        let origin =
            image.topic_by_id(tap.partition.key.topic_id).and_then(|it| it.origin(tap.link_id));
        let known_id = origin.map(|origin| origin.topic_id).unwrap_or_default();
        if !known_id.is_nil() && !topic.topic_id.is_nil() && known_id != topic.topic_id {
            return Err(tap.notice(NoticeKind::Recreated, "the source's topic has another id now"));
        }
        let leader_id = directory.leaders.get(&(&*tap.topic, tap.index())).ok_or_else(gone)?;
        let leader = directory.brokers.get(leader_id);
        leader
            .map(|broker| address(broker))
            .ok_or_else(|| tap.unreachable("the source's partition has no leader"))
    }

    fn fetcher(self: &Rc<Self>, address: String) -> Rc<Fetcher> {
        let start = |address: &String| Fetcher::start(self.clone(), address.clone());
        self.fetchers.borrow_mut().entry(address).or_insert_with_key(start).clone()
    }
}

impl Informants {
    /// After a failure, the next question goes to another broker.
    async fn ask(
        &mut self,
        puller: &Puller,
        taps: &[Rc<Tap>],
    ) -> Result<MetadataResponse, (NoticeKind, String)> {
        let unreachable = |cause| (NoticeKind::Unreachable, cause);
        let connection = match self.connection.take().filter(|open| !open.is_closed()) {
            Some(connection) => connection,
            None => {
                self.next += 1;
                let address = &self.addresses[(self.next - 1) % self.addresses.len()];
                puller.connect(address).await.map_err(unreachable)?
            }
        };
        let names: BTreeSet<_> = taps.iter().map(|tap| &tap.topic).collect();
        let topic =
            |name: &String| MetadataRequestTopic { name: Some(name.clone()), ..Default::default() };
        let request = MetadataRequest {
            topics: Some(names.into_iter().map(topic).collect()),
            allow_auto_topic_creation: false,
            ..Default::default()
        };
        let response = connection.send(&request).await;
        let response = response.map_err(|error| unreachable(error.to_string()))?;
        if response.error_code != ErrorCode::NONE {
            return Err(unreachable(format!("the source answers {}", response.error_code)));
        }
        if response.cluster_id.as_ref() != Some(&puller.link.source_cluster_id) {
            return Err((
                NoticeKind::SourceChanged,
                "the source is another cluster now".to_owned(),
            ));
        }
        self.addresses.truncate(self.given_count);
        self.addresses.extend(response.brokers.iter().map(address));
        // A broker that is cut off from its cluster goes on giving outdated answers.
        self.connection = taps.iter().all(|tap| !tap.is_held_up()).then_some(connection);
        Ok(response)
    }
}

/// A Metadata response, arranged for looking things up.
struct Directory<'a> {
    brokers: HashMap<NodeId, &'a MetadataResponseBroker>,
    topics: HashMap<&'a str, &'a MetadataResponseTopic>,
    leaders: HashMap<(&'a str, i32), NodeId>,
}

impl<'a> Directory<'a> {
    fn new(response: &'a MetadataResponse) -> Self {
        let topics = response.topics.iter().filter_map(|it| Some((it.name.as_deref()?, it)));
        let leaders = topics.clone().flat_map(|(name, topic)| {
            topic
                .partitions
                .iter()
                .map(move |it| ((name, it.partition_index), NodeId(it.leader_id)))
        });
        Self {
            brokers: response
                .brokers
                .iter()
                .map(|broker| (NodeId(broker.node_id), broker))
                .collect(),
            topics: topics.collect(),
            leaders: leaders.collect(),
        }
    }
}

fn address(broker: &MetadataResponseBroker) -> String {
    host_and_port(&broker.host, broker.port.try_into().unwrap_or_default())
}
