//! The lower half of the admin client: it takes a request to the right broker, and retries while leaders,
//! coordinators and the controller change.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_protocol::messages::delete_groups::DeleteGroupsRequest;
use ringlog_protocol::messages::metadata::{MetadataRequest, MetadataResponse};
use ringlog_protocol::{ErrorCode, Request};
use ringlog_runtime::sleep;

use super::propagation::{self, TopicChange};
use super::response_error::ResponseError;
use crate::config::Isolation;
use crate::error::{Error, Result, TimeLimit};
use crate::group::{Coordinator, Generation, Offsets};
use crate::net::{Cluster, Connection, Leaders, look_up_offsets, metadata_request};
use crate::{AdminConfig, Position, TopicPartition};

/// What [`Admin`](crate::Admin) is built on, for the requests that it has no method for. Each call retries for up
/// to `default.api.timeout.ms`, so a request must be safe to repeat.
pub struct RawAdmin {
    pub(super) cluster: Rc<Cluster>,
    pub(super) api_timeout: TimeLimit,
    /// Where [`send`](Self::send) goes. Keeping to one broker lets a caller read what it has just changed.
    connection: RefCell<Rc<Connection>>,
    on_retry: fn(&Error, Duration),
    /// Whether the caller makes one call at a time, as a command does. All its metadata then comes from `connection`,
    /// and it reaches coordinators over shared connections, where no other call can hold it up.
    is_sequential: bool,
}

impl RawAdmin {
    /// Connects to the first bootstrap server that answers, for a caller that makes one call at a time. `on_retry` is
    /// told of each failure that is retried, and of how long the call has taken so far.
    pub async fn connect(config: AdminConfig, on_retry: fn(&Error, Duration)) -> Result<Self> {
        let cluster = Cluster::new(&config.client);
        let mut probed = Err(Error::Protocol("there is no bootstrap server".to_owned()));
        for address in &config.client.bootstrap_servers {
            probed = connect_and_probe(&cluster, address).await;
            if probed.is_ok() {
                break;
            }
        }
        let (api_timeout, connection) = (config.api_timeout, probed?.into());
        Ok(Self { cluster, api_timeout, connection, on_retry, is_sequential: true })
    }

    /// Connects to any bootstrap server, for a caller whose calls may overlap.
    pub(super) async fn connect_concurrent(config: AdminConfig) -> Result<Self> {
        let cluster = Cluster::new(&config.client);
        let (api_timeout, connection) =
            (config.api_timeout, cluster.any_connection().await?.into());
        Ok(Self { cluster, api_timeout, connection, on_retry: |_, _| {}, is_sequential: false })
    }

    /// The connection that [`send`](Self::send) uses at present.
    pub fn connection(&self) -> Rc<Connection> {
        self.connection.borrow().clone()
    }

    /// Sends a request that any broker answers or forwards to the controller.
    pub async fn send<R>(&self, request: &R) -> Result<R::Response>
    where
        R: Request<Response: ResponseError>,
    {
        let attempt = async || {
            if self.connection().is_closed() {
                self.connection.replace(self.cluster.any_connection().await?);
            }
            let response = self.connection().send(request).await?;
            let Some((code @ ErrorCode::NOT_CONTROLLER, message)) = response.first_error() else {
                return Ok(response);
            };
            // A Kafka that runs on ZooKeeper forwards nothing.
            if let Ok(controller) = self.controller().await {
                self.connection.replace(controller);
            }
            Err(Error::broker("reach the controller", code, message))
        };
        self.retry(format_args!("the cluster to answer {}", R::KEY), attempt).await
    }

    /// Sends a request to the coordinator of `group`.
    pub async fn send_to_coordinator<R>(&self, group: &str, request: &R) -> Result<R::Response>
    where
        R: Request<Response: ResponseError>,
    {
        let coordinator = self.coordinator(group);
        let attempt = async || {
            let response = coordinator.ask(request, Duration::ZERO).await?;
            coordinator.check(coordinator_error(&response), "reach the coordinator of")?;
            Ok(response)
        };
        self.retry(format_args!("the coordinator of group {group:?}"), attempt).await
    }

    /// Sends a request to the broker at `address`. It waits for the coordinators there to load, but not for a broker
    /// that cannot be reached, since no other can answer in its place.
    pub async fn send_to_broker<R>(&self, address: &str, request: &R) -> Result<R::Response>
    where
        R: Request<Response: ResponseError>,
    {
        let send = async || self.cluster.connection(&address.into()).await?.send(request).await;
        let attempt = async || {
            let outcome = send().await;
            match outcome.as_ref().map_or(ErrorCode::NONE, coordinator_error) {
                ErrorCode::NONE => Ok(outcome),
                code => {
                    Err(Error::broker(format!("reach the coordinators on {address}"), code, None))
                }
            }
        };
        self.retry(format_args!("{address} to answer {}", R::KEY), attempt).await?
    }

    /// The live brokers, and `topics` or else all topics. Asking creates none.
    pub async fn metadata(&self, topics: Option<&[String]>) -> Result<MetadataResponse> {
        let response = self.send(&metadata_request(topics, false)).await?;
        self.cluster.update_brokers(&response);
        Ok(response)
    }

    /// Waits until the brokers that the latest metadata has named know of a change to `topic`. One that hangs, or stays
    /// behind for seconds, is not waited for.
    pub async fn await_brokers(&self, topic: &str, change: TopicChange) {
        propagation::await_brokers(&self.cluster, topic, change, self.api_timeout.duration).await;
    }

    /// The offset of `position` in each of `partitions`. It waits for leaders, and for topics that are unknown.
    pub async fn offsets(
        &self,
        partitions: &[TopicPartition],
        position: Position,
    ) -> Result<Offsets> {
        self.all_offsets(partitions, position, Isolation::Uncommitted).await
    }

    /// The end of each of `partitions` as a `read_committed` consumer sees it.
    pub async fn last_stable_offsets(&self, partitions: &[TopicPartition]) -> Result<Offsets> {
        self.all_offsets(partitions, Position::End, Isolation::Committed).await
    }

    /// Like [`offsets`](Self::offsets), but asks each leader once, and gives each partition its own result.
    pub async fn try_offsets(
        &self,
        partitions: &[TopicPartition],
        position: Position,
    ) -> Result<BTreeMap<TopicPartition, Result<i64>>> {
        let leaders = self.retry("leaders", async || self.leaders(partitions).await).await?;
        Ok(self.ask_leaders(&leaders, partitions, position, Isolation::Uncommitted).await)
    }

    /// The offsets that a group has committed. A group that does not exist has none.
    pub async fn committed_offsets(&self, group: &str) -> Result<Offsets> {
        let coordinator = self.coordinator(group);
        let attempt = async || coordinator.committed(None).await;
        self.retry(format_args!("the offsets of group {group:?}"), attempt).await
    }

    /// Commits offsets for a group that has no members.
    pub async fn commit_offsets(&self, group: &str, offsets: &Offsets) -> Result<()> {
        let coordinator = self.coordinator(group);
        let attempt =
            async || final_if_unknown(coordinator.commit(&Generation::NONE, offsets).await);
        self.retry(format_args!("a commit for group {group:?}"), attempt).await?
    }

    /// Deletes a group that has no members, with its offsets.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        let coordinator = self.coordinator(group);
        let request = DeleteGroupsRequest { groups_names: vec![group.to_owned()] };
        let attempt = async || {
            let result = only(coordinator.ask(&request, Duration::ZERO).await?.results)?;
            coordinator.check(result.error_code, "delete")
        };
        self.retry(format_args!("group {group:?} to be deleted"), attempt).await
    }

    /// For a sequential caller the time limit is only checked between attempts, since a change that was cut off could
    /// still take effect.
    pub(super) async fn retry<T>(
        &self,
        waiting_for: impl fmt::Display,
        mut attempt: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        if !self.is_sequential {
            return self.cluster.retry(self.api_timeout, waiting_for, attempt).await;
        }
        let (began, mut failures) = (Instant::now(), 0);
        loop {
            let failure = match attempt().await {
                Err(failure) if failure.is_retriable() => failure,
                outcome => return outcome,
            };
            if began.elapsed() >= self.api_timeout.duration {
                return Err(self.api_timeout.exceeded(waiting_for, Some(failure)));
            }
            (self.on_retry)(&failure, began.elapsed());
            failures += 1;
            sleep(self.cluster.config.backoff(failures)).await;
        }
    }

    pub(super) async fn controller(&self) -> Result<Rc<Connection>> {
        Ok(self.controller_with_id().await?.1)
    }

    pub(super) async fn controller_with_id(&self) -> Result<(i32, Rc<Connection>)> {
        let id = self.cluster.metadata(None::<&str>, false).await?.controller_id;
        let missing = || Error::broker("find the controller", ErrorCode::NOT_CONTROLLER, None);
        Ok((id, self.cluster.connection(&self.cluster.address_of(id).ok_or_else(missing)?).await?))
    }

    fn coordinator(&self, group: &str) -> Coordinator {
        match self.is_sequential {
            true => Coordinator::on_shared_connection(self.cluster.clone(), group),
            false => Coordinator::new(self.cluster.clone(), group),
        }
    }

    pub(super) async fn leaders(&self, partitions: &[TopicPartition]) -> Result<Leaders> {
        let topics: BTreeSet<_> = partitions.iter().map(TopicPartition::topic).collect();
        if !self.is_sequential {
            return self.cluster.leaders(topics, false).await;
        }
        let names = Vec::from_iter(topics.into_iter().map(str::to_owned));
        Ok(self.cluster.leaders_in(self.metadata(Some(&names)).await?))
    }

    pub(super) async fn ask_leaders(
        &self,
        leaders: &Leaders,
        partitions: &[TopicPartition],
        position: Position,
        isolation: Isolation,
    ) -> BTreeMap<TopicPartition, Result<i64>> {
        let (mut wanted, mut answers) = (Vec::new(), BTreeMap::new());
        for partition in partitions {
            match leaders.of(partition) {
                Ok(leader) => wanted.push((leader, partition.clone(), position)),
                Err(failure) => drop(answers.insert(partition.clone(), Err(failure))),
            }
        }
        answers.extend(look_up_offsets(&self.cluster, isolation, wanted).await);
        answers
    }

    async fn all_offsets(
        &self,
        partitions: &[TopicPartition],
        position: Position,
        isolation: Isolation,
    ) -> Result<Offsets> {
        let attempt = async || {
            let leaders = self.leaders(partitions).await?;
            all_or_worst(self.ask_leaders(&leaders, partitions, position, isolation).await)
        };
        self.retry("offsets", attempt).await
    }
}

impl fmt::Debug for RawAdmin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("RawAdmin").finish_non_exhaustive()
    }
}

/// A listener that wants a login accepts anybody, and hangs up at the first real request. Later on, that would be taken
/// for a restart and waited out.
async fn connect_and_probe(cluster: &Cluster, address: &str) -> Result<Rc<Connection>> {
    let connection = cluster.connection(&address.into()).await?;
    if connection.offers::<MetadataRequest>() {
        connection.send(&metadata_request(Some(None::<&str>), false)).await?;
    }
    Ok(connection)
}

/// The code with which a response says that its coordinator is moving or loading, if it does.
fn coordinator_error(response: &impl ResponseError) -> ErrorCode {
    const CODES: [ErrorCode; 3] = [
        ErrorCode::NOT_COORDINATOR,
        ErrorCode::COORDINATOR_NOT_AVAILABLE,
        ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
    ];
    let code = response.first_error().map(|(code, _)| code);
    code.filter(|code| CODES.contains(code)).unwrap_or(ErrorCode::NONE)
}

/// A failure that no retry cures comes before one that may pass.
pub(super) fn all_or_worst(answers: BTreeMap<TopicPartition, Result<i64>>) -> Result<Offsets> {
    match answers.values().filter_map(|it| it.as_ref().err()).min_by_key(|it| it.is_retriable()) {
        Some(failure) => Err(failure.clone()),
        None => answers.into_iter().map(|(partition, offset)| Ok((partition, offset?))).collect(),
    }
}

/// Producers and consumers wait for a missing topic to appear; an administrator wants to be told.
/// The inner result is the one that is not retried.
pub(super) fn final_if_unknown<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if error.wire_code() != Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => {
            Err(error)
        }
        settled => Ok(settled),
    }
}

/// The result for the one item that was asked about.
pub(super) fn only<T>(results: Vec<T>) -> Result<T> {
    let missing = || Error::Protocol("the broker's response holds no result".to_owned());
    results.into_iter().next().ok_or_else(missing)
}
