//! CreateTopics, versions 0 to 7.
//!
//! - A count of -1 takes the broker's default. With explicit assignments both counts must be -1.
//! - The reply leaves when this node knows the topic and has opened its share of it, whatever the request's timeout.
//! - In a cluster that is forming, a topic waits for the brokers that it needs, up to the request's timeout.
//! - From version 5 the reply lists each new topic's settings, if the client may describe them.

use std::time::{Duration, Instant};

use foldhash::HashSet;
use ringlog_authorizer::{Operation, Resource};
use ringlog_controller::{Controller, ControllerError, Layout, NewTopic};
use ringlog_protocol::messages::create_topics::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfigs, CreatableTopicResult,
    CreateTopicsRequest, CreateTopicsResponse,
};
use ringlog_protocol::{ErrorCode, NodeId};

use super::Context;
use super::admin::{self, ActiveController, ControllerRequest};
use super::describe_configs::{self, Detail};

const FIRST_WITH_SETTINGS: i16 = 5;

/// How often the controller is asked again while the cluster is forming.
const FORMING_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn handle(
    context: Context,
    mut request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let denied = admin::take_denied(
        &mut request.topics,
        |topic| Ok(context.require_here_or_on_cluster(Operation::Create, &topic.name)?),
        |CreatableTopic { name, .. }, (error_code, error_message)| CreatableTopicResult {
            name,
            error_code,
            error_message,
            ..Default::default()
        },
    );
    let mut response = forward_once_formed(&context, &mut request).await;
    response.topics.extend(denied);
    for topic in &mut response.topics {
        let resource = Resource::Topic(&topic.name);
        if !request.validate_only {
            context.audit(format_args!("create {resource}"), topic.error_code);
        }
        if topic.error_code.is_ok() && !context.holds(Operation::DescribeConfigs, resource) {
            topic.topic_config_error_code = ErrorCode::TOPIC_AUTHORIZATION_FAILED;
            (topic.num_partitions, topic.replication_factor, topic.configs) = (-1, -1, None);
        }
    }
    response
}

/// Admin clients do not retry a topic that is refused for now, and the controller refuses none for long.
async fn forward_once_formed(
    context: &Context,
    request: &mut CreateTopicsRequest,
) -> CreateTopicsResponse {
    let deadline = Instant::now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let is_early = |it: &CreatableTopicResult| it.error_code == ErrorCode::LEADER_NOT_AVAILABLE;
    let mut response = admin::forward_rest(context, request, &request.topics).await;
    while response.topics.iter().any(is_early) && Instant::now() + FORMING_PAUSE < deadline {
        ringlog_runtime::sleep(FORMING_PAUSE).await;
        let early = response.topics.extract_if(.., |topic| is_early(topic));
        let early: HashSet<_> = early.map(|topic| topic.name).collect();
        request.topics.retain(|topic| early.contains(&topic.name));
        response.topics.extend(admin::forward_rest(context, request, &request.topics).await.topics);
    }
    response
}

impl ControllerRequest for CreateTopicsRequest {
    fn respond(self, active: ActiveController<'_>, version: i16) -> CreateTopicsResponse {
        let with_settings = version >= FIRST_WITH_SETTINGS;
        let step =
            move |controller: &mut Controller, topic| create(controller, topic, with_settings);
        let outcomes = admin::decide_each(
            active,
            self.topics,
            self.validate_only,
            |topic| topic.name.clone(),
            step,
        );
        let topics = outcomes.into_iter().map(|(name, outcome)| {
            let (error_code, error_message) = admin::api_error(&outcome);
            CreatableTopicResult { name, error_code, error_message, ..outcome.unwrap_or_default() }
        });
        CreateTopicsResponse { topics: topics.collect(), ..Default::default() }
    }
}

fn create(
    controller: &mut Controller,
    asked: CreatableTopic,
    with_settings: bool,
) -> Result<CreatableTopicResult, ControllerError> {
    let partitions = Some(asked.num_partitions).filter(|&count| count != -1);
    let replicas = Some(asked.replication_factor).filter(|&count| count != -1);
    let layout = match (asked.assignments.is_empty(), partitions, replicas) {
        (true, ..) => Layout::Spread { partitions, replicas },
        (false, None, None) => Layout::Assigned(in_order(asked.assignments)?),
        (false, ..) => {
            return Err(ControllerError::Request(
                "a topic with assignments must give -1 for both counts".to_owned(),
            ));
        }
    };
    let settings = asked.configs.into_iter().map(|setting| match setting.value {
        Some(value) => Ok((setting.name, value)),
        None => Err(ControllerError::NullSetting(setting.name)),
    });
    let topic = controller.create_topic(NewTopic {
        name: asked.name,
        layout,
        settings: settings.collect::<Result<_, _>>()?,
    })?;

    let configs = with_settings.then(|| {
        let described =
            describe_configs::of_topic(controller.image(), &topic, Detail::default()).into_iter();
        let brief = described.map(|entry| CreatableTopicConfigs {
            name: entry.name,
            value: entry.value,
            config_source: entry.config_source,
            ..Default::default()
        });
        brief.collect()
    });
    Ok(CreatableTopicResult {
        topic_id: topic.id,
        num_partitions: topic.indexes().end,
        replication_factor: topic.partitions[0].replicas.len() as i16,
        configs,
        ..Default::default()
    })
}

fn in_order(
    mut assignments: Vec<CreatableReplicaAssignment>,
) -> Result<Vec<Vec<NodeId>>, ControllerError> {
    assignments.sort_by_key(|assignment| assignment.partition_index);
    if assignments.iter().zip(0..).any(|(assignment, index)| assignment.partition_index != index) {
        return Err(ControllerError::Assignment(
            "partitions must be numbered from 0, each once and without gaps".to_owned(),
        ));
    }
    Ok(assignments.into_iter().map(|it| NodeId::from_wire(&it.broker_ids)).collect())
}
