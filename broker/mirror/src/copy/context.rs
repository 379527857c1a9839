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
use super::other_partitions::OtherPartitions;
use super::partition::{MirrorPartition, Phase};
use super::throttle::LinkThrottle;
use crate::source;

/// After a change of leader, most setbacks only mean that some broker has yet to hear of it.
const FIRST_BACKOFF: Duration = Duration::from_millis(25);
const BACKOFF_MAX: Duration = Duration::from_secs(2);

/// The least time between two questions about leaders, however many taps fall due.
const LOOKUP_INTERVAL: Duration = Duration::from_millis(20);

/// For how long a check of leaders waits for its turn. Another follows anyway.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct LinkContext {
    pub(super) shard: Rc<Shard>,
    pub(super) link: Arc<Link>,
    pub(super) throttle: Arc<LinkThrottle>,
    /// By when each is due.
    waiting: RefCell<BTreeMap<Instant, Vec<Rc<MirrorPartition>>>>,
    /// By the address of their broker.
    fetchers: RefCell<HashMap<String, Rc<Fetcher>>>,
    brokers: async_lock::Mutex<MetadataBrokers>,
    config: async_lock::OnceCell<Result<ConnectionConfig, String>>,
    other_partitions: async_lock::Mutex<Option<Rc<OtherPartitions>>>,
    woken: Notify,
    is_closed: Cell<bool>,
}

/// The brokers that can be asked about leaders.
struct MetadataBrokers {
    /// The link's own, and then those that the source has named.
    addresses: Vec<String>,
    given_count: usize,
    next: usize,
    connection: Option<Connection>,
}

impl LinkContext {
    pub fn start(shard: Rc<Shard>, link: Arc<Link>, throttle: Arc<LinkThrottle>) -> Rc<Self> {
        let addresses: Vec<_> = link.source.split(',').map(str::to_owned).collect();
        let brokers =
            MetadataBrokers { given_count: addresses.len(), addresses, next: 0, connection: None };
        let context = Rc::new(Self {
            brokers: async_lock::Mutex::new(brokers),
            config: async_lock::OnceCell::new(),
            other_partitions: async_lock::Mutex::default(),
            shard,
            link,
            throttle,
            waiting: RefCell::default(),
            fetchers: RefCell::default(),
            woken: Notify::new(),
            is_closed: Cell::new(false),
        });
        spawn(context.clone().run());
        context
    }

    /// Takes charge of `mirror`, unless it has already.
    pub(super) fn add_partition(self: &Rc<Self>, mirror: &Rc<MirrorPartition>) {
        if !mirror.context.replace(Rc::downgrade(self)).ptr_eq(&Rc::downgrade(self)) {
            mirror.clear_problem();
            mirror.forget_verification();
            self.wait(mirror.clone(), Duration::ZERO);
        }
    }

    pub(super) fn close(&self) {
        self.is_closed.set(true);
        self.woken.notify();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.get() || self.shard.is_stopping()
    }

    /// Whether this puller's tasks may still act for `mirror`. It has to be asked again after every wait.
    pub(super) fn is_active(&self, mirror: &MirrorPartition) -> bool {
        !self.is_closed() && mirror.phase() == Phase::Copying
    }

    pub(super) fn retry_later(&self, mirror: Rc<MirrorPartition>, failure: Notice) {
        if self.is_active(&mirror) {
            let doublings = 2_u32.saturating_pow(mirror.record_failure(failure) - 1);
            self.wait(mirror, FIRST_BACKOFF.saturating_mul(doublings).min(BACKOFF_MAX));
        }
    }

    /// Starts finding out which of `mirrors`, all fetched from `address`, have another leader by now, and marks those.
    pub(super) fn check_leaders(
        self: &Rc<Self>,
        address: String,
        mirrors: Vec<Rc<MirrorPartition>>,
    ) {
        let context = self.clone();
        spawn(async move {
            // Questions must not pile up behind one that hangs.
            let Ok(mut brokers) = timeout(CHECK_TIMEOUT, context.brokers.lock()).await else {
                return;
            };
            let answer = brokers.ask(&context, &mirrors).await;
            // The next question goes to another broker, in case this one is cut off itself.
            brokers.connection = None;
            let Ok(metadata) = answer.as_ref().map(MetadataIndex::new) else { return };
            for mirror in mirrors.iter().filter(|mirror| context.is_active(mirror)) {
                let has_new_leader =
                    context.leader(&metadata, mirror).is_ok_and(|it| it != address);
                mirror.state().has_new_leader = has_new_leader;
            }
        });
    }

    pub(super) async fn other_partitions(&self) -> Rc<OtherPartitions> {
        let known = &mut *self.other_partitions.lock().await;
        match known.as_ref().filter(|other_partitions| other_partitions.is_fresh()) {
            Some(other_partitions) => other_partitions.clone(),
            None => {
                known.insert(Rc::new(OtherPartitions::ask(&self.shard, self.link.id).await)).clone()
            }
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

    fn wait(&self, mirror: Rc<MirrorPartition>, delay: Duration) {
        self.waiting.borrow_mut().entry(Instant::now() + delay).or_default().push(mirror);
        self.woken.notify();
    }

    async fn run(self: Rc<Self>) {
        while !self.is_closed() {
            let first_due = self.waiting.borrow().keys().next().copied();
            match first_due {
                None => {
                    // Whoever has them meanwhile closes the connection too.
                    if let Some(mut brokers) = self.brokers.try_lock() {
                        brokers.connection = None;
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
        let mut mirrors = Vec::new();
        for mirror in self.waiting.replace(later).into_values().flatten() {
            if self.is_active(&mirror) {
                match mirror.load(&self.shard).await {
                    Ok(()) => mirrors.push(mirror),
                    Err(failure) => self.retry_later(mirror, failure),
                }
            }
        }
        if mirrors.is_empty() {
            return;
        }
        let answer = self.brokers.lock().await.ask(self, &mirrors).await;
        let metadata = answer.as_ref().map(MetadataIndex::new);
        for mirror in mirrors {
            let metadata = metadata.as_ref().map_err(|(kind, cause)| mirror.notice(*kind, cause));
            match metadata.and_then(|metadata| self.leader(metadata, &mirror)) {
                Ok(address) => self.fetcher(address).add(mirror),
                Err(failure) => self.retry_later(mirror, failure),
            }
        }
    }

    fn leader(&self, metadata: &MetadataIndex, mirror: &MirrorPartition) -> Result<String, Notice> {
        let gone = || mirror.notice(NoticeKind::Gone, "the source does not list the partition");
        let topic = metadata.topics.get(&*mirror.topic).ok_or_else(gone)?;
        mirror.check(topic.error_code)?;
        let image = self.shard.image();
        let origin = image
            .topic_by_id(mirror.partition.key.topic_id)
            .and_then(|it| it.origin(mirror.link_id));
        let known_id = origin.map(|origin| origin.topic_id).unwrap_or_default();
        if !known_id.is_nil() && !topic.topic_id.is_nil() && known_id != topic.topic_id {
            return Err(
                mirror.notice(NoticeKind::Recreated, "the source's topic has another id now")
            );
        }
        let leader_id = metadata.leaders.get(&(&*mirror.topic, mirror.index())).ok_or_else(gone)?;
        let leader = metadata.brokers.get(leader_id);
        leader
            .map(|broker| address(broker))
            .ok_or_else(|| mirror.unreachable("the source's partition has no leader"))
    }

    fn fetcher(self: &Rc<Self>, address: String) -> Rc<Fetcher> {
        let start = |address: &String| Fetcher::start(self.clone(), address.clone());
        self.fetchers.borrow_mut().entry(address).or_insert_with_key(start).clone()
    }
}

impl MetadataBrokers {
    /// After a failure, the next question goes to another broker.
    async fn ask(
        &mut self,
        context: &LinkContext,
        mirrors: &[Rc<MirrorPartition>],
    ) -> Result<MetadataResponse, (NoticeKind, String)> {
        let unreachable = |cause| (NoticeKind::Unreachable, cause);
        let connection = match self.connection.take().filter(|open| !open.is_closed()) {
            Some(connection) => connection,
            None => {
                self.next += 1;
                let address = &self.addresses[(self.next - 1) % self.addresses.len()];
                context.connect(address).await.map_err(unreachable)?
            }
        };
        let names: BTreeSet<_> = mirrors.iter().map(|mirror| &mirror.topic).collect();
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
        if response.cluster_id.as_ref() != Some(&context.link.source_cluster_id) {
            return Err((
                NoticeKind::SourceChanged,
                "the source is another cluster now".to_owned(),
            ));
        }
        self.addresses.truncate(self.given_count);
        self.addresses.extend(response.brokers.iter().map(address));
        // A broker that is cut off from its cluster goes on giving outdated answers.
        self.connection = mirrors.iter().all(|mirror| !mirror.is_stalled()).then_some(connection);
        Ok(response)
    }
}

/// A Metadata response, arranged for looking things up.
struct MetadataIndex<'a> {
    brokers: HashMap<NodeId, &'a MetadataResponseBroker>,
    topics: HashMap<&'a str, &'a MetadataResponseTopic>,
    leaders: HashMap<(&'a str, i32), NodeId>,
}

impl<'a> MetadataIndex<'a> {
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
