//! The way to a cluster: the flags that say where it is and how to log in, and connections that outlast the loss of a
//! node and follow the controller and the coordinators.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ringlog_client::unstable::{Connection, ConnectionConfig};
use ringlog_protocol::messages::find_coordinator::FindCoordinatorRequest;
use ringlog_protocol::messages::metadata::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse,
};
use ringlog_protocol::{ErrorCode, Request};

use super::Failure;
use super::output::safe;
use crate::config::{host_and_port, items};

const DEFAULT_SERVER: &str = "localhost:9092";

/// Longer than a failover, or the restart of a node.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Connection")]
pub(super) struct Target {
    /// Any nodes of the cluster, separated by commas [default: the file's bootstrap.servers, or localhost:9092]
    #[arg(long, short, value_name = "HOST:PORT")]
    bootstrap_server: Option<String>,

    /// A Kafka client properties file, with the settings for TLS and SASL
    #[arg(long, value_name = "FILE")]
    command_config: Option<PathBuf>,
}

impl Target {
    /// Starts an executor, connects, and does `work`.
    pub(super) fn run<T>(
        &self,
        work: impl AsyncFnOnce(&mut Remote) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        ringlog_runtime::block_on(async { work(&mut self.connect().await?).await })?
    }

    pub(super) async fn connect(&self) -> Result<Remote, Failure> {
        let config = ConnectionConfig::default();
        let servers = self.bootstrap_server.as_deref().unwrap_or(DEFAULT_SERVER);
        let addresses: Vec<_> = items(servers).map(str::to_owned).collect();
        let connection = open_any(&addresses, &config).await.map_err(|it| self.advise(&it))?;
        Ok(Remote { addresses, config, connection, others: HashMap::new() })
    }

    fn advise(&self, failure: &Failure) -> String {
        let cure = match self.command_config {
            None => "If it asks for TLS or a login, give the settings with --command-config FILE",
            Some(_) => "The settings in --command-config must match those of its listener",
        };
        format!("{failure}\nCheck that --bootstrap-server names a running broker. {cure}.")
    }
}

pub(super) struct Remote {
    addresses: Vec<String>,
    config: ConnectionConfig,
    connection: Connection,
    /// To the nodes that had to be asked in person, by address.
    others: HashMap<String, Connection>,
}

impl Remote {
    /// Remembers another node to turn to.
    pub(super) fn learn(&mut self, address: &str) {
        if !self.addresses.iter().any(|known| known == address) {
            self.addresses.push(address.to_owned());
        }
    }

    /// A new connection to one node, with the same security.
    pub(super) async fn open(&self, address: &str) -> ringlog_client::Result<Connection> {
        Connection::open(address, &self.config).await
    }

    /// Asks any node.
    pub(super) async fn ask<R: Request<Response: Default>>(
        &mut self,
        request: &R,
    ) -> Result<R::Response, Failure> {
        self.order(request, |_| ErrorCode::NONE).await
    }

    /// Asks again while `code` shows that there is no controller, so `request` must be safe to repeat.
    pub(super) async fn order<R: Request<Response: Default>>(
        &mut self,
        request: &R,
        code: impl Fn(&R::Response) -> ErrorCode,
    ) -> Result<R::Response, Failure> {
        let mut patience = Patience::new();
        loop {
            let failure: Failure = match self.connection.send(request).await {
                Ok(response) if code(&response) != ErrorCode::NOT_CONTROLLER => {
                    return Ok(response);
                }
                Ok(_) => {
                    self.turn_to_controller().await;
                    "the cluster has no active controller; most of its voters must be running"
                        .into()
                }
                Err(error) if self.connection.is_closed() => error.into(),
                Err(error) => return Err(error.into()),
            };
            patience.pause(failure).await?;
            if self.connection.is_closed()
                && let Ok(connection) = open_any(&self.addresses, &self.config).await
            {
                self.connection = connection;
            }
        }
    }

    /// A Kafka that runs on ZooKeeper passes no request on to its controller.
    async fn turn_to_controller(&mut self) {
        let Ok(cluster) = self.connection.send(&metadata_request(Some(&[]))).await else { return };
        if let Some(address) = address_of(&cluster, cluster.controller_id)
            && let Ok(connection) = self.open(&address).await
        {
            self.connection = connection;
        }
    }

    /// Asks the node at `address`, once.
    pub(super) async fn ask_node<R: Request<Response: Default>>(
        &mut self,
        address: &str,
        request: &R,
    ) -> ringlog_client::Result<R::Response> {
        if self.others.get(address).is_none_or(Connection::is_closed) {
            self.others.insert(address.to_owned(), self.open(address).await?);
        }
        self.others[address].send(request).await
    }

    /// Asks the coordinator of `group`, and again while `code` shows that it is moving or loading.
    pub(super) async fn ask_coordinator<R: Request<Response: Default>>(
        &mut self,
        group: &str,
        request: &R,
        code: impl Fn(&R::Response) -> ErrorCode,
    ) -> Result<R::Response, Failure> {
        let search = FindCoordinatorRequest { key: group.to_owned(), ..Default::default() };
        let what = format!("reach the coordinator of group {group:?}");
        let mut patience = Patience::new();
        loop {
            let found = self.ask(&search).await?;
            let failure = if is_coordinator_away(found.error_code) {
                refusal(found.error_code, None, &what)
            } else {
                check(found.error_code, None, &what)?;
                let address = host_and_port(&found.host, found.port.try_into()?);
                match self.ask_node(&address, request).await {
                    Ok(response) if !is_coordinator_away(code(&response)) => return Ok(response),
                    Ok(response) => refusal(code(&response), None, &what),
                    Err(error @ ringlog_client::Error::Network { .. }) => error.into(),
                    Err(error) => return Err(error.into()),
                }
            };
            patience.pause(failure).await?;
        }
    }

    /// The live brokers, and `topics` or else all topics. Asking creates none.
    pub(super) async fn metadata(
        &mut self,
        topics: Option<&[String]>,
    ) -> Result<MetadataResponse, Failure> {
        let response = self.ask(&metadata_request(topics)).await?;
        for broker in &response.brokers {
            self.learn(&host_and_port(&broker.host, broker.port.try_into()?));
        }
        Ok(response)
    }
}

/// Paces the attempts at something that fails for a passing reason.
pub(super) struct Patience {
    deadline: Instant,
}

impl Patience {
    pub(super) fn new() -> Self {
        Self { deadline: Instant::now() + PATIENCE }
    }

    /// Waits before the next attempt, or gives up with `failure`.
    pub(super) async fn pause(&mut self, failure: Failure) -> Result<(), Failure> {
        if Instant::now() >= self.deadline {
            return Err(failure);
        }
        ringlog_runtime::sleep(RETRY_PAUSE).await;
        Ok(())
    }
}

pub(super) fn is_coordinator_away(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::NOT_COORDINATOR
            | ErrorCode::COORDINATOR_NOT_AVAILABLE
            | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
    )
}

fn metadata_request(topics: Option<&[String]>) -> MetadataRequest {
    let named =
        |name: &String| MetadataRequestTopic { name: Some(name.clone()), ..Default::default() };
    MetadataRequest {
        topics: topics.map(|names| names.iter().map(named).collect()),
        allow_auto_topic_creation: false,
        ..Default::default()
    }
}

/// `None` if that broker is not up.
pub(super) fn address_of(cluster: &MetadataResponse, id: i32) -> Option<String> {
    let broker = cluster.brokers.iter().find(|broker| broker.node_id == id)?;
    Some(host_and_port(&broker.host, broker.port.try_into().ok()?))
}

async fn open_any(addresses: &[String], config: &ConnectionConfig) -> Result<Connection, Failure> {
    let mut failure = "--bootstrap-server names no server".into();
    for address in addresses {
        match Connection::open(address, config).await {
            Ok(connection) => return Ok(connection),
            Err(error) => failure = error.into(),
        }
    }
    Err(failure)
}

/// Turns an error of a response into a failure to do `what`.
pub(super) fn check(code: ErrorCode, message: Option<&str>, what: &str) -> Result<(), Failure> {
    if code.is_ok() { Ok(()) } else { Err(refusal(code, message, what)) }
}

fn refusal(code: ErrorCode, message: Option<&str>, what: &str) -> Failure {
    let cause = message.filter(|text| !text.is_empty()).map_or(code.to_string(), str::to_owned);
    let line = format!("cannot {what}: {cause}");
    match cure(code) {
        Some(cure) => format!("{}\n{cure}", safe(&line)).into(),
        None => safe(&line).into(),
    }
}

/// What a person can do about an error code.
pub(super) fn cure(code: ErrorCode) -> Option<&'static str> {
    Some(match code {
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => "See what exists with: ringlog topic list",
        ErrorCode::TOPIC_ALREADY_EXISTS => {
            "Change it with `ringlog topic alter`, or accept it as it is with --if-not-exists."
        }
        ErrorCode::GROUP_ID_NOT_FOUND => "See what exists with: ringlog group list",
        ErrorCode::NON_EMPTY_GROUP | ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC => {
            "Stop the group's consumers first. See who they are with: ringlog group describe"
        }
        ErrorCode::TOPIC_AUTHORIZATION_FAILED
        | ErrorCode::GROUP_AUTHORIZATION_FAILED
        | ErrorCode::CLUSTER_AUTHORIZATION_FAILED
        | ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => {
            "Log in as a user who may, with --command-config FILE, or have the right granted with \
             `ringlog acl add`."
        }
        ErrorCode::SECURITY_DISABLED => {
            "Switch ACLs on in every node's settings, with \
             authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"
        }
        ErrorCode::MESSAGE_TOO_LARGE => {
            "Raise the limit with: ringlog topic alter TOPIC --config max.message.bytes=BYTES"
        }
        ErrorCode::NOT_ENOUGH_REPLICAS | ErrorCode::LEADER_NOT_AVAILABLE => {
            "See which nodes are down with: ringlog cluster status"
        }
        _ => return None,
    })
}
