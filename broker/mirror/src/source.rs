//! A planner's requests to a link's source. All of them only read, and Kafka 2.2.1 answers them
//! all. FindCoordinator is not used, since it would make a source create its offsets topic.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use ringlog_client::Error;
use ringlog_client::unstable::ConnectionConfig;
use ringlog_config::{Quoted, host_and_port};
use ringlog_metadata::{Link, Notice, NoticeKind, OFFSETS_TOPIC, SourceTopic};
use ringlog_protocol::messages::describe_configs::{
    DescribeConfigsRequest, DescribeConfigsResource,
};
use ringlog_protocol::messages::describe_groups::DescribeGroupsRequest;
use ringlog_protocol::messages::list_groups::{ListGroupsRequest, ListedGroup};
use ringlog_protocol::messages::list_offsets::{
    ListOffsetsPartition, ListOffsetsPartitionResponse, ListOffsetsRequest, ListOffsetsTopic,
};
use ringlog_protocol::messages::metadata::{
    MetadataRequest, MetadataResponse, MetadataResponseTopic,
};
use ringlog_protocol::messages::offset_fetch::OffsetFetchRequest;
use ringlog_protocol::{ErrorCode, NodeId, Offset, Request};
use ringlog_runtime::unblock;
use uuid::Uuid;

use super::lost_secrets::check_readable;
use super::plan::discovery::{Filters, SourceTopics};
use super::plan::offsets::{SourceCommit, SourceGroup};
use super::plan::settings::{self, MAX_CLUSTER_ID_BYTES};
use super::requests::{RequestError, SourceBrokers, together};

const TOPIC_RESOURCE: i8 = 2;

/// An old Kafka reads ZooKeeper for each topic that it describes, and must still answer in time.
const TOPICS_PER_DESCRIPTION: usize = 200;

/// Old brokers take one group in a request, so this many requests are sent ahead of their answers.
const GROUPS_IN_FLIGHT: usize = 64;

/// The settings for a link's connections to its source. The error quotes no secret.
pub(crate) async fn connection_config(
    link: &Link,
    client_id: String,
) -> Result<ConnectionConfig, String> {
    check_readable(link)?;
    let properties = link.source_properties();
    // Any node may have to connect, and whoever may add a link must not thereby read a node's
    // files.
    if let Some(name) = properties.keys().find(|name| name.trim().ends_with(".location")) {
        return Err(format!("{} names a file, but a link needs its contents", Quoted(name)));
    }
    // Reading certificates and decrypting a key take as long as the settings say, so no shard does
    // it.
    let configured = unblock(move || {
        let mut config = ConnectionConfig::default();
        let configured = config.set("client.id", &client_id);
        let configured =
            configured.and_then(|config| config.set_all(&properties.into_iter().collect()));
        configured.map_err(|error| error.to_string())?;
        Ok(config)
    });
    configured.await
}

/// A source's brokers and the topics that a link selects, at one moment.
pub(super) struct SourceMetadata {
    pub cluster_id: String,
    brokers: BTreeMap<NodeId, String>,
    topics: BTreeMap<String, MetadataResponseTopic>,
    /// If this is false, no broker lists some of the groups.
    has_all_coordinators: bool,
    /// The broker that returned this metadata.
    broker_address: String,
}

impl SourceMetadata {
    fn new(broker_address: String, response: MetadataResponse, filters: &Filters) -> Option<Self> {
        let brokers = response.brokers.iter().filter_map(|broker| {
            Some((
                NodeId(broker.node_id),
                host_and_port(&broker.host, broker.port.try_into().ok()?),
            ))
        });
        let brokers: BTreeMap<_, _> = brokers.collect();
        let has_all_coordinators = (response.topics.iter())
            .filter(|topic| topic.name.as_deref() == Some(OFFSETS_TOPIC))
            .flat_map(|topic| &topic.partitions)
            .all(|partition| brokers.contains_key(&NodeId(partition.leader_id)));
        let topics = response.topics.into_iter().filter_map(|mut topic| {
            let name = topic.name.take()?;
            (!topic.is_internal && filters.has_topic(&name)).then_some((name, topic))
        });
        let is_valid = |id: &String| (1..=MAX_CLUSTER_ID_BYTES).contains(&id.len());
        let cluster_id = response.cluster_id.filter(is_valid)?;
        // A broker that has just started knows of no broker, and of no topic either.
        (!brokers.is_empty()).then(|| Self {
            cluster_id,
            brokers,
            topics: topics.collect(),
            has_all_coordinators,
            broker_address,
        })
    }

    pub(super) fn has_topic(&self, name: &str) -> bool {
        self.topics.contains_key(name)
    }

    pub(super) fn topic_names(&self) -> impl Iterator<Item = &str> {
        self.topics.keys().map(String::as_str)
    }

    /// This is nil if the source has no such topic, or has no topic ids.
    pub(super) fn topic_id(&self, name: &str) -> Uuid {
        self.topics.get(name).map(|topic| topic.topic_id).unwrap_or_default()
    }
}

pub(super) struct SourceAdmin {
    bootstrap_servers: Vec<String>,
    /// The broker that returned the last metadata, followed by the brokers that it listed.
    brokers: Vec<String>,
    connections: Rc<SourceBrokers>,
}

impl SourceAdmin {
    pub(super) async fn of(link: &Link) -> Result<Self, String> {
        let config = connection_config(link, format!("ringlog-mirror-{}", link.name)).await?;
        let bootstrap_servers = link.source.split(',').map(str::to_owned).collect();
        Ok(Self { bootstrap_servers, brokers: Vec::new(), connections: SourceBrokers::new(config) })
    }

    pub(super) async fn metadata(&mut self, filters: &Filters) -> Result<SourceMetadata, Notice> {
        let request = MetadataRequest { allow_auto_topic_creation: false, ..Default::default() };
        // The broker that answered last is tried first. The others are shuffled, so that one that
        // hangs is not waited for every time.
        let mut others = self.bootstrap_servers.clone();
        others.extend(self.brokers.iter().skip(1).cloned());
        fastrand::shuffle(&mut others);
        let (mut tried, mut failure) = (HashSet::default(), None);
        for address in self.brokers.first().cloned().into_iter().chain(others) {
            if !tried.insert(address.clone()) {
                continue;
            }
            let metadata = self.ask(&address, &request).await.and_then(|response| {
                let detail = format!("the broker at {address} does not know its cluster yet");
                SourceMetadata::new(address.clone(), response, filters).ok_or(Notice::new(
                    NoticeKind::Unreachable,
                    "",
                    detail,
                ))
            });
            match metadata {
                Ok(metadata) => {
                    self.brokers =
                        [address].into_iter().chain(metadata.brokers.values().cloned()).collect();
                    self.connections
                        .0
                        .retain(|address| self.brokers.iter().any(|it| it == address));
                    return Ok(metadata);
                }
                Err(problem) => failure = failure.or(Some(problem)),
            }
        }
        Err(failure.expect("a link has a bootstrap server"))
    }

    /// Describes the selected topics. Those in `recent` keep their settings and lineage without a
    /// request.
    pub(super) async fn describe_topics(
        &self,
        link: &Link,
        metadata: &SourceMetadata,
        recent: &HashMap<&str, &SourceTopic>,
    ) -> Result<SourceTopics, Notice> {
        let (mut described, mut unknown) = (SourceTopics::default(), Vec::new());
        let outline = |name: &str, topic: &MetadataResponseTopic| SourceTopic {
            topic: name.to_owned(),
            topic_id: topic.topic_id,
            partitions: topic.partitions.len() as i32,
            ..SourceTopic::default()
        };
        for (name, topic) in &metadata.topics {
            match recent.get(&**name) {
                _ if topic.partitions.is_empty() => described.undescribed.push(name.clone()),
                Some(SourceTopic { lineage, settings, .. }) => {
                    let (lineage, settings) = (lineage.clone(), settings.clone());
                    described.topics.push(SourceTopic {
                        lineage,
                        settings,
                        ..outline(name, topic)
                    });
                }
                None => unknown.push((name, topic)),
            }
        }
        for topics in unknown.chunks(TOPICS_PER_DESCRIPTION) {
            let resources = topics.iter().map(|(name, _)| DescribeConfigsResource {
                resource_type: TOPIC_RESOURCE,
                resource_name: name.to_string(),
                configuration_keys: Some(settings::names_to_ask_for()),
            });
            let request =
                DescribeConfigsRequest { resources: resources.collect(), ..Default::default() };
            let results = self.ask(&metadata.broker_address, &request).await?.results;
            let results: HashMap<_, _> = results.iter().map(|it| (&it.resource_name, it)).collect();
            for &(name, topic) in topics {
                let description = match results.get(name) {
                    Some(it) if it.error_code.is_ok() => {
                        settings::describe(&metadata.cluster_id, &it.configs)
                    }
                    Some(it) => {
                        Err(format!("the source does not show its settings: {}", it.error_code))
                    }
                    None => Err("the source does not show its settings".to_owned()),
                };
                let reasons = match description {
                    Ok(settings::Description { settings, lineage, left_out }) => {
                        described.topics.push(SourceTopic {
                            settings,
                            lineage,
                            ..outline(name, topic)
                        });
                        left_out
                    }
                    Err(reason) => {
                        described.undescribed.push(name.clone());
                        vec![reason]
                    }
                };
                let problem =
                    |it| Notice::new(NoticeKind::Refused, &link.destination_name(name), it);
                described.problems.extend(reasons.into_iter().map(problem));
            }
        }
        Ok(described)
    }

    /// The offset at `timestamp` of each partition of `topics` whose leader returns one.
    pub(super) async fn offsets<'a>(
        &self,
        metadata: &SourceMetadata,
        topics: impl Iterator<Item = &'a str>,
        timestamp: i64,
    ) -> HashMap<(String, i32), Offset> {
        let found = self.list(metadata, topics.map(|name| (name, timestamp))).await;
        found
            .into_iter()
            .map(|(name, it)| ((name, it.partition_index), Offset(it.offset)))
            .collect()
    }

    /// For each topic that has one, the earliest timestamp of a record from the given time on.
    pub(super) async fn first_timestamps<'a>(
        &self,
        metadata: &SourceMetadata,
        topics: impl Iterator<Item = (&'a str, i64)>,
    ) -> HashMap<String, i64> {
        let mut timestamps = HashMap::default();
        for (name, found) in self.list(metadata, topics).await {
            let earliest = timestamps.entry(name).or_insert(found.timestamp);
            *earliest = found.timestamp.min(*earliest);
        }
        timestamps
    }

    /// Sends ListOffsets to the leaders of each topic's partitions, with that topic's timestamp.
    async fn list<'a>(
        &self,
        metadata: &SourceMetadata,
        topics: impl Iterator<Item = (&'a str, i64)>,
    ) -> Vec<(String, ListOffsetsPartitionResponse)> {
        let mut by_leader: BTreeMap<&String, BTreeMap<&str, Vec<_>>> = BTreeMap::new();
        for (name, timestamp) in topics {
            for partition in metadata.topics.get(name).iter().flat_map(|topic| &topic.partitions) {
                let Some(leader) = metadata.brokers.get(&NodeId(partition.leader_id)) else {
                    continue;
                };
                by_leader.entry(leader).or_default().entry(name).or_default().push(
                    ListOffsetsPartition {
                        partition_index: partition.partition_index,
                        timestamp,
                        ..Default::default()
                    },
                );
            }
        }
        let answers = together(by_leader.into_iter().map(|(leader, topics)| {
            let topics = topics.into_iter();
            let topics =
                topics.map(|(name, partitions)| ListOffsetsTopic { name: name.into(), partitions });
            let request = ListOffsetsRequest {
                replica_id: -1,
                topics: topics.collect(),
                ..Default::default()
            };
            let (connections, leader) = (self.connections.clone(), leader.clone());
            async move { connections.ask(&leader, &request).await }
        }));
        let mut found = Vec::new();
        for topic in answers.await.into_iter().flatten().flat_map(|response| response.topics) {
            let listed =
                topic.partitions.into_iter().filter(|it| it.error_code.is_ok() && it.offset >= 0);
            found.extend(listed.map(|it| (topic.name.clone(), it)));
        }
        found
    }

    /// The committed offsets of the `wanted` groups, and the errors that may have hidden some.
    pub(super) async fn groups(
        &self,
        metadata: &SourceMetadata,
        wanted: impl Fn(&str) -> bool + Clone + 'static,
        checks_members: bool,
    ) -> (Vec<SourceGroup>, Vec<Notice>) {
        let answers = together(metadata.brokers.values().map(|address| {
            groups_at(self.connections.clone(), address.clone(), wanted.clone(), checks_members)
        }));
        let (mut groups, mut problems) = (Vec::new(), Vec::new());
        for answer in answers.await.into_iter().flatten() {
            match answer {
                Ok(group) => groups.push(group),
                Err(reason) => problems.push(Notice::new(NoticeKind::Group, "", reason)),
            }
        }
        if !metadata.has_all_coordinators {
            let detail = "some of the source's groups have no coordinator";
            problems.push(Notice::new(NoticeKind::Group, "", detail));
        }
        (groups, problems)
    }

    async fn ask<R: Request<Response: Default>>(
        &self,
        address: &str,
        request: &R,
    ) -> Result<R::Response, Notice> {
        self.connections.ask(address, request).await.map_err(|error| {
            let is_rejected = matches!(
                error,
                RequestError::Client(Error::Authentication { .. } | Error::Config(_))
            );
            let kind = if is_rejected { NoticeKind::Refused } else { NoticeKind::Unreachable };
            Notice::new(kind, "", error.to_string())
        })
    }
}

/// A broker lists exactly the groups that it coordinates.
async fn groups_at(
    connections: Rc<SourceBrokers>,
    address: String,
    wanted: impl Fn(&str) -> bool,
    checks_members: bool,
) -> Vec<Result<SourceGroup, String>> {
    let listing = connections.ask(&address, &ListGroupsRequest::default()).await;
    let listing = listing.map_err(|error| error.to_string()).and_then(|listing| {
        if listing.error_code.is_ok() { Ok(listing) } else { Err(listing.error_code.to_string()) }
    });
    let mut listed = match listing {
        Ok(listing) => listing.groups,
        Err(cause) => return vec![Err(format!("cannot list the groups at {address}: {cause}"))],
    };
    listed.retain(|group| wanted(&group.group_id));
    let mut active_ids = HashSet::default();
    if checks_members {
        match with_members(&connections, &address, &listed).await {
            Ok(ids) => active_ids = ids,
            Err(cause) => {
                return vec![Err(format!("cannot describe groups at {address}: {cause}"))];
            }
        }
    }
    let ids: Vec<_> = listed.into_iter().map(|group| group.group_id).collect();
    let mut groups = Vec::new();
    for ids in ids.chunks(GROUPS_IN_FLIGHT) {
        let requests =
            ids.iter().map(|id| OffsetFetchRequest { group_id: id.clone(), ..Default::default() });
        let responses = match connections.ask_all(&address, requests).await {
            Ok(responses) => responses,
            Err(cause) => {
                groups.push(Err(format!("cannot read the groups at {address}: {cause}")));
                break;
            }
        };
        groups.extend(ids.iter().zip(responses).map(|(id, response)| {
            let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
            let codes = partitions.map(|partition| partition.error_code);
            if let Some(code) = codes.chain([response.error_code]).find(is_failure) {
                return Err(format!("cannot read the offsets of group {}: {code}", Quoted(id)));
            }
            let mut commits = Vec::new();
            for topic in response.topics {
                commits.extend(topic.partitions.into_iter().map(|partition| SourceCommit {
                    topic: topic.name.clone(),
                    partition: partition.partition_index,
                    offset: Offset(partition.committed_offset),
                    metadata: partition.metadata.unwrap_or_default(),
                }));
            }
            Ok(SourceGroup { id: id.clone(), commits, has_members: active_ids.contains(id) })
        }));
    }
    groups
}

/// The ids of the groups that have members. Before Kafka 2.6 a listing has no states, so the groups
/// must be described.
async fn with_members(
    connections: &SourceBrokers,
    address: &str,
    listed: &[ListedGroup],
) -> Result<HashSet<String>, RequestError> {
    let has_members = |state: &str| !matches!(state, "" | "Empty" | "Dead");
    let id = |group: &ListedGroup| group.group_id.clone();
    let mut ids: HashSet<_> =
        listed.iter().filter(|group| has_members(&group.group_state)).map(id).collect();
    let unknown: Vec<_> = listed.iter().filter(|it| it.group_state.is_empty()).map(id).collect();
    for groups in unknown.chunks(GROUPS_IN_FLIGHT) {
        let request = DescribeGroupsRequest { groups: groups.to_vec(), ..Default::default() };
        let described = connections.ask(address, &request).await?.groups.into_iter();
        ids.extend(described.filter(|it| has_members(&it.group_state)).map(|it| it.group_id));
    }
    Ok(ids)
}

/// A group may have been deleted since it was listed, and has no offsets then.
fn is_failure(code: &ErrorCode) -> bool {
    !matches!(*code, ErrorCode::NONE | ErrorCode::GROUP_ID_NOT_FOUND)
}
