//! The requests that set a scenario up and check it. Each goes to one broker, on a new connection.

use std::net::SocketAddr;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use ringlog_client::unstable::Connection;
use ringlog_protocol::Request;
use ringlog_protocol::messages::create_topics::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use ringlog_protocol::messages::delete_topics::DeleteTopicsRequest;
use ringlog_protocol::messages::list_offsets::{
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic,
};
use ringlog_protocol::messages::metadata::{MetadataRequest, MetadataResponse};

use super::topic::{Topic, fresh_name};
use crate::driver::{Driver, Endpoint, TIMEOUT_MS, ask, has_succeeded, only};

/// One thread for all, since starting a thread would add to the time that a broker takes to start.
static DRIVER: LazyLock<Driver<()>> =
    LazyLock::new(|| Driver::start(async || Ok(())).expect("the race needs io_uring"));

#[derive(Clone, Copy)]
pub struct Admin(pub SocketAddr);

impl Admin {
    fn with_connection<T: Send + 'static>(
        self,
        work: impl AsyncFnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        DRIVER.call(async move |()| work(&Endpoint::plaintext(self.0).connect().await?).await)
    }

    pub fn call<R>(self, request: R) -> Result<R::Response>
    where
        R: Request<Response: Default + Send> + Send + 'static,
    {
        self.with_connection(async move |connection| {
            connection.send(&request).await.context(R::KEY)
        })
    }

    pub fn lists_a_broker(self) -> Result<bool> {
        let request = MetadataRequest { topics: Some(Vec::new()), ..Default::default() };
        Ok(!self.call(request)?.brokers.is_empty())
    }

    pub fn metadata(self) -> Result<MetadataResponse> {
        self.call(MetadataRequest::default())
    }

    /// Every partition gets these `replicas`, led by the first; or just one, if none are named.
    pub fn create_topic(
        self,
        partitions: i32,
        replicas: &[i32],
        settings: &[(&str, &str)],
    ) -> Result<Topic> {
        let configs = settings.iter().map(|&(name, value)| CreatableTopicConfig {
            name: name.to_owned(),
            value: Some(value.to_owned()),
        });
        let assignment = |partition_index| CreatableReplicaAssignment {
            partition_index,
            broker_ids: replicas.to_vec(),
        };
        let (num_partitions, replication_factor, assignments) = match replicas {
            [] => (partitions, 1, Vec::new()),
            _ => (-1, -1, (0..partitions).map(assignment).collect()),
        };
        let name = fresh_name();
        let topics = vec![CreatableTopic {
            name: name.clone(),
            num_partitions,
            replication_factor,
            assignments,
            configs: configs.collect(),
        }];
        let response = self.call(CreateTopicsRequest {
            topics,
            timeout_ms: TIMEOUT_MS,
            validate_only: false,
        })?;
        let topic = only(&response.topics)?;
        let reason = topic.error_message.as_deref().unwrap_or_default();
        ensure!(topic.error_code.is_ok(), "creating a topic: {} {reason}", topic.error_code);
        Ok(Topic { name, id: topic.topic_id, partitions })
    }

    pub fn delete_topic(self, topic: &Topic) -> Result<()> {
        let topic_names = vec![topic.name.clone()];
        let request = DeleteTopicsRequest { topic_names, timeout_ms: TIMEOUT_MS, topics: vec![] };
        only(&self.call(request)?.responses)?.error_code.into_result().context("deleting a topic")
    }

    /// See [`sum_of_offsets`].
    pub fn sum_of_offsets(self, topic: &Topic, timestamp: i64) -> Result<Option<u64>> {
        let topic = topic.clone();
        self.with_connection(async move |it| sum_of_offsets(it, &topic, timestamp).await)
    }
}

/// Adds up the partitions' offsets at `timestamp`; `None` until all of them have a leader.
pub async fn sum_of_offsets(
    connection: &Connection,
    topic: &Topic,
    timestamp: i64,
) -> Result<Option<u64>> {
    let at =
        |partition_index| ListOffsetsPartition { partition_index, timestamp, ..Default::default() };
    let (name, partitions) = (topic.name.clone(), (0..topic.partitions).map(at).collect());
    let topics = vec![ListOffsetsTopic { name, partitions }];
    let request = ListOffsetsRequest { replica_id: -1, topics, ..Default::default() };
    let mut sum = 0;
    for partition in &only(&ask(connection, 7, &request).await?.topics)?.partitions {
        if !has_succeeded(partition.error_code)? {
            return Ok(None);
        }
        sum += u64::try_from(partition.offset)?;
    }
    Ok(Some(sum))
}
