//! The admin client: topics, the cluster's layout, offsets and groups.

mod propagation;
mod raw;
mod response_error;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Instant;

use ringlog_protocol::messages::create_topics::{
    CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use ringlog_protocol::messages::delete_topics::DeleteTopicsRequest;
use ringlog_protocol::messages::describe_configs::{
    DescribeConfigsRequest, DescribeConfigsResource,
};
use ringlog_protocol::{ErrorCode, Request};

use crate::config::Isolation;
use crate::error::{Error, Result, check};
use crate::{AdminConfig, Position, TopicPartition};
use propagation::PROPAGATION_TIME;
pub use propagation::TopicChange;
pub use raw::RawAdmin;
use raw::{all_or_worst, final_if_unknown, only};
pub use response_error::ResponseError;

/// Leaves the number of replicas to the cluster, from this version of CreateTopics on.
const DEFAULT_REPLICAS: i16 = -1;
const FIRST_WITH_DEFAULTS: i16 = 4;

/// The type of resource by which DescribeConfigs knows a broker.
const BROKER_RESOURCE: i8 = 4;

/// A topic to create.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic(CreatableTopic);

impl NewTopic {
    /// A topic with this many partitions, one replica of each, and the broker's settings.
    pub fn new(name: &str, partitions: i32) -> Self {
        Self(CreatableTopic {
            name: name.to_owned(),
            num_partitions: partitions,
            replication_factor: 1,
            ..Default::default()
        })
    }

    /// Sets the number of replicas of each partition.
    pub fn replication_factor(mut self, replicas: i16) -> Self {
        self.0.replication_factor = replicas;
        self
    }

    /// Leaves the number of replicas to the cluster's `default.replication.factor`. With Kafka before 2.4 the client has
    /// to look that up, which takes the right to describe the cluster's settings.
    pub fn default_replication_factor(self) -> Self {
        self.replication_factor(DEFAULT_REPLICAS)
    }

    /// Gives the topic a setting of its own, such as `retention.ms`.
    pub fn config(mut self, name: &str, value: &str) -> Self {
        self.0.configs.push(CreatableTopicConfig { name: name.into(), value: Some(value.into()) });
        self
    }
}

/// A cluster and its live brokers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterDescription {
    /// The cluster's id.
    pub cluster_id: Option<String>,
    /// The id of the broker that takes administrative requests.
    pub controller: Option<i32>,
    /// The brokers, by ascending id.
    pub brokers: Vec<BrokerDescription>,
}

/// One broker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerDescription {
    /// Its `node.id`.
    pub id: i32,
    /// The host that it advertises.
    pub host: String,
    /// The port that it advertises.
    pub port: u16,
}

/// A topic and its partitions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicDescription {
    /// The topic's name.
    pub name: String,
    /// The partitions, in order.
    pub partitions: Vec<PartitionDescription>,
}

/// Where a partition is kept, by broker id.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionDescription {
    /// The partition's number.
    pub partition: i32,
    /// The broker that serves it, if one does.
    pub leader: Option<i32>,
    /// The brokers that are meant to hold it.
    pub replicas: Vec<i32>,
    /// The replicas that are up to date.
    pub in_sync_replicas: Vec<i32>,
}

/// Manages topics and groups.
///
/// Each call retries passing failures for up to `default.api.timeout.ms`. A topic that does not
/// exist is reported at once, unless this client has just created it, and is never created by asking about it.
pub struct Admin {
    raw: RawAdmin,
    /// When it created each of its latest topics, or found that somebody else had.
    created: RefCell<BTreeMap<String, Instant>>,
}

impl Admin {
    /// Connects to a bootstrap server. Fails without retrying if none can be reached.
    pub async fn connect(config: AdminConfig) -> Result<Self> {
        Ok(Self { raw: RawAdmin::connect_concurrent(config).await?, created: RefCell::default() })
    }

    /// Creates a topic, and waits until every live broker lists it with a leader for each partition. A broker that hangs,
    /// or stays behind for 10 seconds, is not waited for.
    ///
    /// If the topic exists already, the error comes once every live broker lists it.
    pub async fn create_topic(&self, topic: &NewTopic) -> Result<()> {
        let name = &topic.0.name;
        let action = format!("create topic {name:?}");
        let create = async || {
            let request = CreateTopicsRequest {
                topics: vec![self.as_understood(topic).await?],
                timeout_ms: self.broker_timeout_ms(),
                validate_only: false,
            };
            let result = only(self.ask_controller(&request).await?.topics)?;
            if result.error_code.is_ok() {
                return Ok(result.topic_id);
            }
            Err(Error::broker(&action, result.error_code, result.error_message.as_deref()))
        };
        let created = self.raw.retry(format_args!("topic {name:?} to be created"), create).await;
        let change = match &created {
            Ok(id) => TopicChange::Created { id: *id },
            Err(error) if error.wire_code() == Some(ErrorCode::TOPIC_ALREADY_EXISTS) => {
                TopicChange::Found
            }
            Err(error) => return Err(error.clone()),
        };
        self.raw.await_brokers(name, change).await;
        self.created.borrow_mut().retain(|_, then| then.elapsed() < PROPAGATION_TIME);
        self.created.borrow_mut().insert(name.clone(), Instant::now());
        created?;
        let is_led = async || {
            let leaders = self.raw.cluster.leaders([name], false).await?;
            let leaderless = leaders.of_topic(name)?.contains(&None);
            check(
                if leaderless { ErrorCode::LEADER_NOT_AVAILABLE } else { ErrorCode::NONE },
                &action,
            )
        };
        self.raw.retry(format_args!("the leaders of topic {name:?}"), is_led).await
    }

    /// Deletes a topic and its records, and waits for up to 5 seconds until no live broker lists it.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        self.created.borrow_mut().remove(name);
        let request = DeleteTopicsRequest {
            topic_names: vec![name.to_owned()],
            timeout_ms: self.broker_timeout_ms(),
            ..Default::default()
        };
        let delete = async || {
            let id = only(self.raw.cluster.metadata([name], false).await?.topics)?.topic_id;
            let result = only(self.ask_controller(&request).await?.responses)?;
            let deleted = check(result.error_code, format_args!("delete topic {name:?}"));
            final_if_unknown(deleted.map(|()| id))
        };
        let id = self.raw.retry(format_args!("topic {name:?} to be deleted"), delete).await??;
        self.raw.await_brokers(name, TopicChange::Deleted { id }).await;
        Ok(())
    }

    /// Lists the cluster's brokers.
    pub async fn describe_cluster(&self) -> Result<ClusterDescription> {
        let ask = async || self.raw.cluster.metadata(None::<&str>, false).await;
        let response = self.raw.retry("a list of brokers", ask).await?;
        let mut brokers: Vec<_> = (response.brokers.into_iter())
            .map(|b| BrokerDescription { id: b.node_id, host: b.host, port: b.port as u16 })
            .collect();
        brokers.sort_by_key(|broker| broker.id);
        let controller = broker_id(response.controller_id);
        Ok(ClusterDescription { cluster_id: response.cluster_id, controller, brokers })
    }

    /// Lists a topic's partitions.
    pub async fn describe_topic(&self, name: &str) -> Result<TopicDescription> {
        let ask = async || {
            let topic = only(self.raw.cluster.metadata([name], false).await?.topics)?;
            let found = check(topic.error_code, format_args!("find topic {name:?}"));
            self.final_unless_new(name, found.map(|()| topic.partitions))
        };
        let partitions =
            self.raw.retry(format_args!("a description of topic {name:?}"), ask).await??;
        let mut partitions: Vec<_> = (partitions.into_iter())
            .map(|partition| PartitionDescription {
                partition: partition.partition_index,
                leader: broker_id(partition.leader_id),
                replicas: partition.replica_nodes,
                in_sync_replicas: partition.isr_nodes,
            })
            .collect();
        partitions.sort_by_key(|partition| partition.partition);
        Ok(TopicDescription { name: name.to_owned(), partitions })
    }

    /// Finds the offset of `position` in each of `partitions`.
    pub async fn list_offsets(
        &self,
        partitions: &[TopicPartition],
        position: Position,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let ask = async || {
            let leaders = self.raw.leaders(partitions).await?;
            for partition in partitions {
                match leaders.of(partition) {
                    Ok(_) => {}
                    Err(failure) if leaders.of_topic(partition.topic()).is_ok() => {
                        return final_if_unknown(Err(failure));
                    }
                    Err(failure) => return self.final_unless_new(partition.topic(), Err(failure)),
                }
            }
            let answers =
                self.raw.ask_leaders(&leaders, partitions, position, Isolation::Uncommitted);
            all_or_worst(answers.await).map(Ok)
        };
        self.raw.retry("offsets", ask).await?
    }

    /// The offsets that a group has committed. A group that does not exist has none.
    pub async fn committed_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, i64>> {
        self.raw.committed_offsets(group).await
    }

    /// Deletes a group that has no members, with its offsets.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        self.raw.delete_group(group).await
    }

    /// Spells out the default number of replicas for a controller that is too old to fill it in.
    async fn as_understood(&self, NewTopic(topic): &NewTopic) -> Result<CreatableTopic> {
        const SETTING: &str = "default.replication.factor";
        if topic.replication_factor != DEFAULT_REPLICAS {
            return Ok(topic.clone());
        }
        let (id, controller) = self.raw.controller_with_id().await?;
        if controller.version_of::<CreateTopicsRequest>() >= Some(FIRST_WITH_DEFAULTS) {
            return Ok(topic.clone());
        }
        let resources = vec![DescribeConfigsResource {
            resource_type: BROKER_RESOURCE,
            resource_name: id.to_string(),
            configuration_keys: Some(vec![SETTING.to_owned()]),
        }];
        let request = DescribeConfigsRequest { resources, ..Default::default() };
        let result = only(controller.send(&request).await?.results)?;
        check(result.error_code, format_args!("look up the {SETTING} of broker {id}"))?;
        let entry = result.configs.into_iter().find(|entry| entry.name == SETTING);
        let replication_factor = (entry.and_then(|entry| entry.value?.parse().ok()))
            .ok_or_else(|| Error::Protocol(format!("broker {id} does not tell its {SETTING}")))?;
        Ok(CreatableTopic { replication_factor, ..topic.clone() })
    }

    /// A broker that hung while a topic was created may come back without having heard of it.
    fn final_unless_new<T>(&self, topic: &str, result: Result<T>) -> Result<Result<T>> {
        let is_new =
            self.created.borrow().get(topic).is_some_and(|then| then.elapsed() < PROPAGATION_TIME);
        if is_new { result.map(Ok) } else { final_if_unknown(result) }
    }

    async fn ask_controller<R>(&self, request: &R) -> Result<R::Response>
    where
        R: Request<Response: Default>,
    {
        self.raw.controller().await?.send_held(request, self.raw.api_timeout.duration).await
    }

    fn broker_timeout_ms(&self) -> i32 {
        self.raw.api_timeout.duration.as_millis() as i32
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Admin").finish_non_exhaustive()
    }
}

fn broker_id(id: i32) -> Option<i32> {
    (id >= 0).then_some(id)
}
