//! CreateTopics, versions 0 to 7.
//!
//! - A count of -1 takes the broker's default. With explicit assignments both counts must be -1.
//! - The reply leaves when this node knows the topic and has opened its share of it, whatever the request's timeout.
//! - From version 5 the reply lists each new topic's settings.

use ringlog_protocol::messages::create_topics::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfigs, CreatableTopicResult,
    CreateTopicsRequest, CreateTopicsResponse,
};

use super::admin::{self, Decided, Judge};
use super::describe_configs::{self, Detail};
use crate::metadata::{Controller, Layout, NewTopic, Refusal};

const FIRST_WITH_SETTINGS: i16 = 5;

impl Decided for CreateTopicsRequest {
    fn respond(self, judge: Judge<'_>, version: i16) -> CreateTopicsResponse {
        let with_settings = version >= FIRST_WITH_SETTINGS;
        let step =
            move |controller: &mut Controller, topic| create(controller, topic, with_settings);
        let outcomes = admin::decide_each(
            judge,
            self.topics,
            self.validate_only,
            |topic| topic.name.clone(),
            step,
        );
        let topics = outcomes.into_iter().map(|(name, outcome)| {
            let (error_code, error_message) = admin::verdict(&outcome);
            CreatableTopicResult { name, error_code, error_message, ..outcome.unwrap_or_default() }
        });
        CreateTopicsResponse { topics: topics.collect(), ..Default::default() }
    }
}

fn create(
    controller: &mut Controller,
    asked: CreatableTopic,
    with_settings: bool,
) -> Result<CreatableTopicResult, Refusal> {
    let partitions = Some(asked.num_partitions).filter(|&count| count != -1);
    let replicas = Some(asked.replication_factor).filter(|&count| count != -1);
    let layout = match (asked.assignments.is_empty(), partitions, replicas) {
        (true, ..) => Layout::Spread { partitions, replicas },
        (false, None, None) => Layout::Assigned(in_order(asked.assignments)?),
        (false, ..) => {
            return Err(Refusal::Request(
                "a topic with assignments must give -1 for both counts".to_owned(),
            ));
        }
    };
    let settings = asked.configs.into_iter().map(|setting| match setting.value {
        Some(value) => Ok((setting.name, value)),
        None => Err(Refusal::NullSetting(setting.name)),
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

fn in_order(mut assignments: Vec<CreatableReplicaAssignment>) -> Result<Vec<Vec<i32>>, Refusal> {
    assignments.sort_by_key(|assignment| assignment.partition_index);
    if assignments.iter().zip(0..).any(|(assignment, index)| assignment.partition_index != index) {
        return Err(Refusal::Assignment(
            "partitions must be numbered from 0, each once and without gaps".to_owned(),
        ));
    }
    Ok(assignments.into_iter().map(|assignment| assignment.broker_ids).collect())
}
