//! The way to a cluster: the flags that say where it is and how to log in, and connections that outlast the loss of a
//! node and follow the controller and the coordinators.

use std::collections::HashMap;
use std::path::PathBuf;

use ringlog_client::Properties;
use ringlog_client::unstable::{Connection, ConnectionConfig};
use ringlog_config::host_and_port;
use ringlog_protocol::messages::find_coordinator::FindCoordinatorRequest;
use ringlog_protocol::messages::metadata::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse,
};
use ringlog_protocol::{ErrorCode, Request};

use super::advice::{cure, meaning, missing_api};
use super::output::{remark, safe};
use super::waiting::{Patience, waiting_for};
use super::{Failure, values};

const HEADING: &str = "Connection";
const DEFAULT_SERVER: &str = "localhost:9092";

#[derive(clap::Args, Clone)]
pub(super) struct Target {
    /// Any nodes of the cluster, separated by commas [default: the file's bootstrap.servers, or localhost:9092]
    #[arg(long, short, value_name = "HOST:PORT", global = true, help_heading = HEADING)]
    bootstrap_server: Option<String>,

    /// A Kafka client properties file, with the settings for TLS and SASL
    #[arg(long, value_name = "FILE", global = true, help_heading = HEADING)]
    command_config: Option<PathBuf>,
}

impl Target {
    /// Starts an executor, connects, and does `work`.
    pub fn run<T>(
        &self,
        work: impl AsyncFnOnce(&mut Remote) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        ringlog_runtime::block_on(async { work(&mut self.connect().await?).await })?
    }

    pub(super) async fn connect(&self) -> Result<Remote, Failure> {
        let properties = self.command_config.as_ref().map(Properties::read).transpose()?;
        let properties = properties.unwrap_or_default();
        for name in properties.unknown() {
            remark(format!("warning: the setting {name:?} of --command-config has no effect"));
        }
        let mut config = ConnectionConfig::default();
        config.set_all(&properties)?;
        let servers = self.bootstrap_server.as_deref().or(properties.get("bootstrap.servers"));
        let addresses = Vec::from_iter(values::addresses(servers.unwrap_or(DEFAULT_SERVER)));
        let connection = open_any(&addresses, &config).await.map_err(|it| self.advise(&it))?;
        Ok(Remote { addresses, properties, config, connection, others: HashMap::new() })
    }

    fn advise(&self, failure: &Failure) -> String {
        if let Some(ringlog_client::Error::Authentication { .. }) = failure.downcast_ref() {
            return format!(
                "{failure}\nThe settings for TLS and SASL are given with --command-config FILE."
            );
        }
        let cure = match self.command_config {
            None => "If it asks for TLS or a login, give the settings with --command-config FILE",
            Some(_) => "The settings in --command-config must match those of its listener",
        };
        format!("{failure}\nCheck that --bootstrap-server names a running broker. {cure}.")
    }
}

pub(super) struct Remote {
    addresses: Vec<String>,
    properties: Properties,
    config: ConnectionConfig,
    connection: Connection,
    /// To the nodes that had to be asked in person, by address.
    others: HashMap<String, Connection>,
}

impl Remote {
    /// The nodes that are known so far.
    pub(super) fn addresses(&self) -> &[String] {
        &self.addresses
    }

    /// What `--command-config` says.
    pub(super) fn properties(&self) -> &Properties {
        &self.properties
    }

    /// The last value that `overrides` give to `name`, or else the file's.
    pub(super) fn setting<'a>(
        &'a self,
        overrides: &'a [(String, String)],
        name: &str,
    ) -> Option<&'a str> {
        let last = overrides.iter().rfind(|(given, _)| given == name);
        last.map(|(_, value)| value.as_str()).or(self.properties.get(name))
    }

    /// Whether the cluster is new enough for a request.
    pub(super) fn offers<R: Request>(&self) -> bool {
        self.connection.offers::<R>()
    }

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
            let reply = waiting_for("the cluster to answer", self.connection.send(request));
            let failure: Failure = match reply.await {
                Ok(response) if code(&response) != ErrorCode::NOT_CONTROLLER => {
                    return Ok(response);
                }
                Ok(_) => {
                    self.turn_to_controller().await;
                    "the cluster has no active controller; most of its voters must be running"
                        .into()
                }
                Err(error) if self.connection.is_closed() => error.into(),
                Err(error) if !self.offers::<R>() => return Err(unoffered::<R>(&error)),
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
        match open_and_try(address, config).await {
            Ok(connection) => return Ok(connection),
            Err(error) => failure = error.into(),
        }
    }
    Err(failure)
}

/// A listener that wants a login accepts anybody, and hangs up at the first real request. Later on, that would be taken
/// for a restart and waited out.
async fn open_and_try(
    address: &str,
    config: &ConnectionConfig,
) -> ringlog_client::Result<Connection> {
    let connection = Connection::open(address, config).await?;
    if connection.offers::<MetadataRequest>() {
        connection.send(&metadata_request(Some(&[]))).await?;
    }
    Ok(connection)
}

/// The failure of a request that a broker does not know.
fn unoffered<R: Request>(error: &ringlog_client::Error) -> Failure {
    format!("{error}\n{}", missing_api(R::KEY)).into()
}

/// Turns an error of a response into a failure to do `what`.
pub(super) fn check(code: ErrorCode, message: Option<&str>, what: &str) -> Result<(), Failure> {
    if code.is_ok() { Ok(()) } else { Err(refusal(code, message, what)) }
}

/// The failure to do `what`, with its cure.
pub(super) fn refusal(code: ErrorCode, message: Option<&str>, what: &str) -> Failure {
    let cause = message.filter(|text| !text.is_empty()).or(meaning(code));
    let cause = cause.map_or(code.to_string(), str::to_owned);
    let line = format!("cannot {what}: {cause}");
    match cure(code) {
        Some(cure) => format!("{}\n{cure}", safe(&line)).into(),
        None => safe(&line).into(),
    }
}
