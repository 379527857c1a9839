//! Metadata, versions 0 to 13.
//!
//! - A null list of topics means all of them. So does an empty one in version 0, which has no null.
//! - A missing topic is created if `auto.create.topics.enable` and the request both allow it. As in Kafka, the reply
//!   that causes this still says `UNKNOWN_TOPIC_OR_PARTITION`; it leaves once the topic exists, so a retry finds it.
//! - From version 12 a topic can be asked for by id.
//! - Fenced brokers are left out, and so are those without the listener that the client came in by.
//! - Topics that the client may not describe are left out of the full list. Asked for by name, they get
//!   `TOPIC_AUTHORIZATION_FAILED` whether they exist or not.
//! - A topic that is named twice is described once.

use foldhash::HashSet;
use ringlog_authorizer::{Operation, Resource};
use ringlog_controller::{ControllerError, check_topic_name};
use ringlog_metadata::{Image, NO_LEADER, Topic};
use ringlog_protocol::messages::metadata::{
    EncodedMetadataResponse, EncodedPartitions, EncodedTopic, MetadataRequest,
    MetadataRequestTopic, MetadataResponseBroker,
};
use ringlog_protocol::{ErrorCode, NodeId};
use uuid::Uuid;

use super::brokers::ReachableBrokers;
use super::{Context, auto_create};

const FIRST_WITH_NULL_LIST: i16 = 1;
const FIRST_WITH_LISTENER_NOT_FOUND: i16 = 6;
const FIRST_WITH_LOOKUP_BY_ID: i16 = 12;

pub(super) async fn handle(context: Context, request: MetadataRequest) -> EncodedMetadataResponse {
    let image = context.shard.image();
    let reachable = ReachableBrokers::new(&image, &context);
    let mut topics = match request
        .topics
        .filter(|asked| context.version >= FIRST_WITH_NULL_LIST || !asked.is_empty())
    {
        None => (image.topics())
            .filter(|topic| context.holds(Operation::Describe, Resource::Topic(&topic.name)))
            .map(|topic| describe(&context, &image, topic))
            .collect(),
        Some(asked) => look_up(&context, &image, &asked),
    };
    let config = context.shard.config();
    if config.auto_create_topics && request.allow_auto_topic_creation {
        create_missing(&context, &mut topics).await;
    }
    if request.include_topic_authorized_operations {
        for topic in &mut topics {
            let Some(name) = &topic.name else { continue };
            topic.topic_authorized_operations =
                context.authorized_operations(true, Resource::Topic(name));
        }
    }
    let brokers = reachable.live().map(|entry| MetadataResponseBroker {
        node_id: entry.broker.id.0,
        host: entry.host.to_owned(),
        port: entry.port,
        rack: entry.broker.rack.clone(),
    });
    EncodedMetadataResponse {
        brokers: brokers.collect(),
        cluster_id: Some(image.cluster_id_text()),
        controller_id: reachable.controller_id().0,
        topics,
        cluster_authorized_operations: context.authorized_operations(
            request.include_cluster_authorized_operations,
            Resource::Cluster,
        ),
        ..Default::default()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Wanted<'a> {
    Id(Uuid),
    Name(Option<&'a str>),
}

fn look_up(context: &Context, image: &Image, asked: &[MetadataRequestTopic]) -> Vec<EncodedTopic> {
    let wanted = asked.iter().map(|topic| {
        match context.version >= FIRST_WITH_LOOKUP_BY_ID && !topic.topic_id.is_nil() {
            true => Wanted::Id(topic.topic_id),
            false => Wanted::Name(topic.name.as_deref()),
        }
    });
    let answer = |wanted| {
        let (found, error_code, name, topic_id) = match wanted {
            Wanted::Id(id) => (image.topic_by_id(id), ErrorCode::UNKNOWN_TOPIC_ID, None, id),
            Wanted::Name(None) => (None, ErrorCode::INVALID_REQUEST, None, Uuid::nil()),
            Wanted::Name(Some(name)) => {
                (image.topic(name), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, Some(name), Uuid::nil())
            }
        };
        if let Some(known_as) = name.or(found.map(|topic| &*topic.name))
            && let Err(denied) = context.require(Operation::Describe, Resource::Topic(known_as))
        {
            let (error_code, name) = (denied.code(), name.map(str::to_owned));
            return EncodedTopic { error_code, name, topic_id, ..Default::default() };
        }
        found.map(|topic| describe(context, image, topic)).unwrap_or_else(|| EncodedTopic {
            error_code: name
                .and_then(|name| check_topic_name(name).err())
                .map_or(error_code, |bad| bad.code()),
            name: name.map(str::to_owned),
            topic_id,
            ..Default::default()
        })
    };
    let mut seen = HashSet::default();
    wanted.filter(|wanted| seen.insert(*wanted)).map(answer).collect()
}

/// Where a topic cannot be created, its entry says why, so that the client does not ask for ever.
async fn create_missing(context: &Context, topics: &mut [EncodedTopic]) {
    let mut missing = Vec::new();
    for topic in
        topics.iter_mut().filter(|it| it.error_code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    {
        let name = topic.name.as_deref().unwrap_or_default();
        match context.require_here_or_on_cluster(Operation::Create, name) {
            Ok(()) => missing.push(topic),
            Err(denied) => topic.error_code = denied.code(),
        }
    }
    if missing.is_empty() {
        return;
    }
    let names: Vec<_> =
        missing.iter().map(|topic| topic.name.clone().unwrap_or_default()).collect();
    let codes = context.clone().run_detached(|own| create(own, names)).await;
    for (topic, code) in missing.into_iter().zip(codes).filter(|(_, code)| code.is_error()) {
        topic.error_code = code;
    }
}

/// The outcome for each name, or none if the controller is too busy.
async fn create(context: Context, names: Vec<String>) -> Vec<ErrorCode> {
    let codes = match auto_create::ensure(&context, names.clone()).await {
        Ok(results) => results.iter().map(|result| result.error_code).collect(),
        Err(ControllerError::Busy) => Vec::new(),
        Err(error) => vec![error.code(); names.len()],
    };
    for (name, &code) in names.iter().zip(&codes) {
        context.audit(format_args!("create {} by using it", Resource::Topic(name)), code);
    }
    codes
}

fn describe(context: &Context, image: &Image, topic: &Topic) -> EncodedTopic {
    let encode = || {
        let reachable = ReachableBrokers::new(image, context);
        encode_partitions(topic, &reachable, context.version)
    };
    let mut cache = context.services.metadata_cache.borrow_mut();
    EncodedTopic {
        name: Some(topic.name.to_string()),
        topic_id: topic.id,
        is_internal: topic.is_internal(),
        partitions: cache.get(
            image.version(),
            &context.client.listener,
            context.version,
            topic.id,
            encode,
        ),
        ..Default::default()
    }
}

fn encode_partitions(
    topic: &Topic,
    reachable: &ReachableBrokers<'_>,
    version: i16,
) -> EncodedPartitions {
    let partitions = topic.indexes().zip(topic.partitions.iter());
    EncodedPartitions::new::<EncodedMetadataResponse, _>(
        version,
        partitions,
        |(index, state), entry| {
            (entry.error_code, entry.leader_id) = match reachable.leader(state) {
                Ok(leader) => (ErrorCode::NONE, leader.broker.id.0),
                Err(_) if version < FIRST_WITH_LISTENER_NOT_FOUND => {
                    (ErrorCode::LEADER_NOT_AVAILABLE, NO_LEADER.0)
                }
                Err(code) => (code, NO_LEADER.0),
            };
            (entry.partition_index, entry.leader_epoch) = (index, state.leader_epoch.0);
            overwrite(&mut entry.replica_nodes, state.replicas.iter().copied());
            overwrite(&mut entry.isr_nodes, state.isr.iter().copied());
            overwrite(&mut entry.offline_replicas, reachable.offline_replicas(state));
        },
    )
}

fn overwrite(list: &mut Vec<i32>, nodes: impl Iterator<Item = NodeId>) {
    list.clear();
    list.extend(nodes.map(|id| id.0));
}
