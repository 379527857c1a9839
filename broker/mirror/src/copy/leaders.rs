//! Asks a link's source which of its brokers leads each partition.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use ringlog_client::unstable::Connection;
use ringlog_config::host_and_port;
use ringlog_metadata::{Image, Notice, NoticeKind};
use ringlog_protocol::messages::metadata::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponseBroker,
    MetadataResponseTopic,
};
use ringlog_protocol::{ErrorCode, NodeId};
use ringlog_runtime::{spawn, timeout};

use super::context::LinkContext;
use super::partition::MirrorPartition;

/// How long a check for new leaders waits for an earlier request. The fetcher repeats it anyway.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// It sends one Metadata request at a time.
pub(super) struct LeaderFinder {
    context: Rc<LinkContext>,
    brokers: async_lock::Mutex<MetadataBrokers>,
}

/// The brokers that take turns at answering Metadata requests.
struct MetadataBrokers {
    /// The link's bootstrap servers, followed by the brokers of the last response.
    addresses: Vec<String>,
    bootstrap_count: usize,
    next: usize,
    connection: Option<Connection>,
}

impl LeaderFinder {
    pub(super) fn new(context: Rc<LinkContext>) -> Rc<Self> {
        let addresses: Vec<_> = context.link.source.split(',').map(str::to_owned).collect();
        let bootstrap_count = addresses.len();
        let brokers = MetadataBrokers { addresses, bootstrap_count, next: 0, connection: None };
        Rc::new(Self { context, brokers: async_lock::Mutex::new(brokers) })
    }

    /// The address of each partition's leader, in the order of `mirrors`.
    pub(super) async fn find(
        &self,
        mirrors: &[Rc<MirrorPartition>],
    ) -> Vec<Result<String, Notice>> {
        let response = self.brokers.lock().await.ask(&self.context, mirrors).await;
        let (metadata, image) =
            (response.as_ref().map(MetadataIndex::new), self.context.shard.image());
        let leader = |mirror: &Rc<MirrorPartition>| match &metadata {
            Ok(metadata) => metadata.leader(&image, mirror),
            Err((kind, cause)) => Err(mirror.notice(*kind, cause)),
        };
        mirrors.iter().map(leader).collect()
    }

    /// In the background, marks those of `mirrors` that are no longer led by the broker at
    /// `address`.
    pub(super) fn check(self: &Rc<Self>, address: String, mirrors: Vec<Rc<MirrorPartition>>) {
        let finder = self.clone();
        spawn(async move {
            let Self { context, brokers } = &*finder;
            // Checks must not pile up behind a request that hangs.
            let Ok(mut brokers) = timeout(CHECK_TIMEOUT, brokers.lock()).await else { return };
            let response = brokers.ask(context, &mirrors).await;
            // The next request goes to another broker, in case this one is cut off from its
            // cluster.
            brokers.connection = None;
            let Ok(metadata) = response.as_ref().map(MetadataIndex::new) else { return };
            let image = context.shard.image();
            for mirror in mirrors.iter().filter(|mirror| context.is_active(mirror)) {
                let has_new_leader = metadata.leader(&image, mirror).is_ok_and(|it| it != address);
                mirror.state().has_new_leader = has_new_leader;
            }
        });
    }

    /// Closes the connection. If a check is using it, that check closes it.
    pub(super) fn disconnect(&self) {
        if let Some(mut brokers) = self.brokers.try_lock() {
            brokers.connection = None;
        }
    }
}

impl MetadataBrokers {
    /// After a failure, the next request goes to another broker.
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
        self.addresses.truncate(self.bootstrap_count);
        self.addresses.extend(response.brokers.iter().map(address));
        // A broker that is cut off from its cluster keeps returning stale metadata, so another is
        // tried when partitions keep failing.
        self.connection = mirrors.iter().all(|mirror| !mirror.is_stalled()).then_some(connection);
        Ok(response)
    }
}

/// A Metadata response, indexed for lookups.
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

    fn leader(&self, image: &Image, mirror: &MirrorPartition) -> Result<String, Notice> {
        let gone = || mirror.notice(NoticeKind::Gone, "the source does not list the partition");
        let topic = self.topics.get(&*mirror.topic).ok_or_else(gone)?;
        mirror.check(topic.error_code)?;
        let origin = image
            .topic_by_id(mirror.partition.key.topic_id)
            .and_then(|it| it.origin(mirror.link_id));
        let known_id = origin.map(|origin| origin.topic_id).unwrap_or_default();
        if !known_id.is_nil() && !topic.topic_id.is_nil() && known_id != topic.topic_id {
            return Err(
                mirror.notice(NoticeKind::Recreated, "the source's topic has another id now")
            );
        }
        let leader_id = self.leaders.get(&(&*mirror.topic, mirror.index())).ok_or_else(gone)?;
        let leader = self.brokers.get(leader_id);
        leader
            .map(|broker| address(broker))
            .ok_or_else(|| mirror.unreachable("the source's partition has no leader"))
    }
}

fn address(broker: &MetadataResponseBroker) -> String {
    host_and_port(&broker.host, broker.port.try_into().unwrap_or_default())
}
