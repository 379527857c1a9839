//! A client's view of a cluster: which brokers exist, shared connections to them for quick requests,
//! who leads each partition, and retries. Requests that a broker may hold, and bulk
//! traffic, go over connections of their own.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use ringlog_protocol::messages::metadata::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponseTopic,
};
use ringlog_protocol::{ErrorCode, Request};
use ringlog_runtime::{sleep, timeout};

use super::connection::Connection;
use super::leader_epochs::LeaderEpochCache;
use super::pool::ConnectionPool;
use crate::TopicPartition;
use crate::config::ClientConfig;
use crate::error::{Error, Result, TimeLimit, check};

/// A broker's `host:port`.
pub type Address = Rc<str>;

/// How long a look-up waits for one broker while there are others to ask.
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Cluster {
    pub config: ClientConfig,
    brokers: RefCell<HashMap<i32, Address>>,
    pool: ConnectionPool,
    leader_epochs: RefCell<LeaderEpochCache>,
}

impl Cluster {
    /// Opens no connection yet.
    pub fn new(config: &ClientConfig) -> Rc<Self> {
        Rc::new(Self {
            config: config.clone(),
            brokers: RefCell::default(),
            pool: ConnectionPool::new(config.connection.clone()),
            leader_epochs: RefCell::default(),
        })
    }

    /// Tries each bootstrap server once, so that a wrong address is reported without delay.
    pub async fn connect(config: &ClientConfig) -> Result<Rc<Self>> {
        let cluster = Self::new(config);
        cluster.any_connection().await?;
        Ok(cluster)
    }

    /// A connection that nothing else uses.
    pub async fn open(&self, address: &str) -> Result<Connection> {
        self.pool.open_dedicated(address).await
    }

    /// The shared connection to a broker.
    pub async fn connection(&self, address: &Address) -> Result<Rc<Connection>> {
        self.pool.get(address).await
    }

    pub async fn any_connection(&self) -> Result<Rc<Connection>> {
        if let Some(open) = self.pool.any_open() {
            return Ok(open);
        }
        let candidates = self.candidates();
        let (last, others) = candidates.split_last().expect("there is a bootstrap server");
        for address in others {
            if let Ok(connection) = self.connection(address).await {
                return Ok(connection);
            }
        }
        self.connection(last).await
    }

    /// The brokers in random order, and then the bootstrap servers that are not among them.
    fn candidates(&self) -> Vec<Address> {
        let mut known = self.addresses();
        let given = self.config.bootstrap_servers.iter().map(|text| Address::from(text.as_str()));
        let mut spare: Vec<_> = given.filter(|address| !known.contains(address)).collect();
        fastrand::shuffle(&mut known);
        fastrand::shuffle(&mut spare);
        [known, spare].concat()
    }

    /// Asks where something is. It keeps to no one broker, because one that hangs, or is cut off from
    /// the others, would go on directing the client to itself.
    pub async fn look_up<R: Request<Response: Default>>(&self, request: &R) -> Result<R::Response> {
        let ask = async |address| self.connection(address).await?.send(request).await;
        let candidates = self.candidates();
        let (last, others) = candidates.split_last().expect("there is a bootstrap server");
        for address in others {
            if let Ok(Ok(response)) = timeout(LOOK_UP_TIMEOUT, ask(address)).await {
                return Ok(response);
            }
        }
        ask(last).await
    }

    /// Sends a request that any broker can answer.
    pub async fn ask_any<R: Request<Response: Default>>(&self, request: &R) -> Result<R::Response> {
        let connection = self.any_connection().await?;
        connection.send(request).await
    }

    /// Those of the brokers that were live when metadata was last asked for.
    pub fn addresses(&self) -> Vec<Address> {
        self.brokers.borrow().values().cloned().collect()
    }

    pub fn address_of(&self, broker_id: i32) -> Option<Address> {
        self.brokers.borrow().get(&broker_id).cloned()
    }

    /// Asks about `topics`, and takes note of the brokers.
    pub async fn metadata(
        &self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
        create_missing: bool,
    ) -> Result<MetadataResponse> {
        let response = self.look_up(&metadata_request(Some(topics), create_missing)).await?;
        self.update_brokers(&response);
        Ok(response)
    }

    pub fn update_brokers(&self, response: &MetadataResponse) {
        let brokers = response.brokers.iter();
        *self.brokers.borrow_mut() = brokers
            .map(|broker| (broker.node_id, format!("{}:{}", broker.host, broker.port).into()))
            .collect();
    }

    /// Finds the leaders of the partitions of `topics`.
    pub async fn leaders(
        &self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
        create_missing: bool,
    ) -> Result<Leaders> {
        Ok(self.leaders_in(self.metadata(topics, create_missing).await?))
    }

    pub fn leaders_in(&self, response: MetadataResponse) -> Leaders {
        let topics = response.topics.into_iter().filter_map(|mut topic| {
            let name = topic.name.take()?;
            let leaders = self.leaders_of(&name, &topic);
            Some((name, leaders))
        });
        Leaders(topics.collect())
    }

    fn leaders_of(
        &self,
        name: &str,
        topic: &MetadataResponseTopic,
    ) -> Result<Vec<Option<Address>>> {
        let empty = topic.error_code.is_ok() && topic.partitions.is_empty();
        let code = if empty { ErrorCode::LEADER_NOT_AVAILABLE } else { topic.error_code };
        check(code, format_args!("find topic {name:?}"))?;
        let mut leaders = vec![None; topic.partitions.len()];
        let leader_epochs = &mut *self.leader_epochs.borrow_mut();
        for partition in &topic.partitions {
            if let Some(leader) = leaders.get_mut(partition.partition_index as usize) {
                *leader = self.address_of(leader_epochs.leader(topic, partition));
            }
        }
        Ok(leaders)
    }

    /// Repeats `attempt`, with back-off, while it fails in a way that may pass.
    pub async fn retry<T>(
        &self,
        limit: TimeLimit,
        waiting_for: impl fmt::Display,
        mut attempt: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        let mut last_failure = None;
        let attempts = async {
            let mut failures = 0_u32;
            loop {
                match attempt().await {
                    Err(failure) if failure.is_retriable() => last_failure = Some(failure),
                    outcome => return outcome,
                }
                failures = failures.saturating_add(1);
                sleep(self.config.backoff(failures)).await;
            }
        };
        let outcome = timeout(limit.duration, attempts).await;
        outcome.unwrap_or_else(|_| Err(limit.exceeded(waiting_for, last_failure)))
    }
}

/// A request for `topics`, or else for all.
pub fn metadata_request(
    topics: Option<impl IntoIterator<Item = impl AsRef<str>>>,
    create_missing: bool,
) -> MetadataRequest {
    let named =
        |name: &str| MetadataRequestTopic { name: Some(name.to_owned()), ..Default::default() };
    MetadataRequest {
        topics: topics.map(|names| names.into_iter().map(|name| named(name.as_ref())).collect()),
        allow_auto_topic_creation: create_missing,
        ..Default::default()
    }
}

/// Who led the partitions of some topics at one moment.
pub struct Leaders(HashMap<String, Result<Vec<Option<Address>>>>);

impl Leaders {
    /// The leader of each partition, of which there is at least one.
    pub fn of_topic(&self, topic: &str) -> Result<&[Option<Address>]> {
        match self.0.get(topic) {
            Some(found) => found.as_deref().map_err(Error::clone),
            None => {
                let action = format_args!("find topic {topic:?}");
                Err(Error::broker(action, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, None))
            }
        }
    }

    pub fn of(&self, partition: &TopicPartition) -> Result<Address> {
        let code = match self.of_topic(partition.topic())?.get(partition.partition() as usize) {
            Some(Some(leader)) => return Ok(leader.clone()),
            Some(None) => ErrorCode::LEADER_NOT_AVAILABLE,
            None => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        };
        Err(Error::broker(format_args!("find the leader of {partition}"), code, None))
    }
}
