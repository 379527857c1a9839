//! The settings of the metadata quorum: a node's roles, the voters, and the timeouts.

use std::fmt;

use ringlog_protocol::NodeId;

use super::listeners::{Listener, host_and_port, parse_address};
use super::macros::settings;
use super::setting::Setting;
use super::value::ConfigType::{Boolean, List, ListOf};
use super::value::at_least;
use super::{ConfigError, Layers};

const VOTERS: &str = "controller.quorum.voters";

/// Every change waits for a majority, so more only slow it down; seven already survive the loss of three.
const MAX_VOTERS: usize = 15;

/// Two of the quorum's heartbeats. Anything shorter would expire between them.
const MIN_TIMEOUT_MS: i32 = 400;

/// One of `controller.quorum.voters`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Voter {
    pub id: NodeId,
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Voter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}@{}", self.id, host_and_port(&self.host, self.port))
    }
}

settings! {
    pub struct QuorumConfig {
        /// The node's roles.
        roles: Vec<String> =
            Setting::new("process.roles", ListOf(&["broker", "controller"])).default("broker,controller"),
        /// The controllers, as `id@host:port`. By default, this node is the whole cluster.
        voter_texts: Option<Vec<String>> = Setting::new(VOTERS, List),
        /// Can replace `controller.quorum.voters` only with one `host:port`, which must be this node.
        bootstrap_servers: Option<Vec<String>> = Setting::new("controller.quorum.bootstrap.servers", List),
        /// Ringlog only. Whether a broker that is the only controller opens its controller listener, so that other
        /// brokers can join.
        accepts_brokers: bool = Setting::new("controller.accept.brokers", Boolean).default("false"),
        /// How long the active controller can be silent before another is elected.
        fetch_timeout_ms: u64 =
            Setting::new("controller.quorum.fetch.timeout.ms", at_least(MIN_TIMEOUT_MS)).default("2000"),
        /// The maximum wait before a failed election is repeated. Kafka's default is 1000.
        election_timeout_ms: u64 =
            Setting::new("controller.quorum.election.timeout.ms", at_least(MIN_TIMEOUT_MS)).default("600"),
        /// How often a broker sends heartbeats to the active controller. Kafka's default is 2000.
        heartbeat_interval_ms: u64 = Setting::new("broker.heartbeat.interval.ms", at_least(1)).default("500"),
        /// How long a broker can be silent before it is fenced. Kafka's default is 9000.
        session_timeout_ms: u64 =
            Setting::new("broker.session.timeout.ms", at_least(MIN_TIMEOUT_MS)).default("5000"),
        /// How long a starting node waits for the controllers. The default is no limit, and Kafka's is 60000.
        registration_timeout_ms: Option<u64> = Setting::new("initial.broker.registration.timeout.ms", at_least(1)),
        /// Whether a broker transfers its leaderships before it stops.
        controlled_shutdown: bool = Setting::new("controlled.shutdown.enable", Boolean).default("true"),
    }
    derived {
        /// In the order of their ids. Empty if the setting is absent.
        voters: Vec<Voter>,
        /// Where the other nodes reach this one, if it is a controller.
        listener: Option<Listener>,
    }
}

impl QuorumConfig {
    pub(super) fn new(
        layers: &Layers<'_>,
        listener: Option<Listener>,
    ) -> Result<Self, ConfigError> {
        let mut config = Self::resolve(layers, Vec::new(), listener);
        for text in config.voter_texts.iter().flatten() {
            let refuse = |allowed: &str| ConfigError::invalid(VOTERS, text, allowed);
            let voter = parse_voter(text).ok_or_else(|| {
                refuse("a list of id@host:port, such as 1@first:9093,2@second:9093")
            })?;
            let clashes = |other: &Voter| {
                other.id == voter.id || (other.host == voter.host && other.port == voter.port)
            };
            if config.voters.iter().any(clashes) {
                return Err(refuse("a list that names each id and each address once"));
            }
            if config.voters.len() == MAX_VOTERS {
                return Err(refuse(&format!("a list of at most {MAX_VOTERS} controllers")));
            }
            config.voters.push(voter);
        }
        config.voters.sort_by_key(|voter| voter.id);
        Ok(config)
    }

    pub fn is_broker(&self) -> bool {
        self.roles.iter().any(|role| role == "broker")
    }

    pub fn is_controller(&self) -> bool {
        self.roles.iter().any(|role| role == "controller")
    }

    /// Whether the settings imply that the cluster has other nodes.
    pub fn expects_peers(&self) -> bool {
        self.voters.len() > 1 || self.accepts_brokers || !(self.is_broker() && self.is_controller())
    }

    /// Refuses settings that contradict each other: a node that started anyway could split its cluster.
    pub(super) fn check(
        &self,
        node_id: NodeId,
        listeners: Option<&String>,
    ) -> Result<(), ConfigError> {
        let voters = self.voter_texts.as_deref().unwrap_or_default().join(",");
        let is_listed = self.voters.iter().any(|voter| voter.id == node_id);
        if self.roles.is_empty() {
            return Err(ConfigError::invalid("process.roles", "", "broker, controller, or both"));
        }
        if self.voters.is_empty() {
            if let Some(servers @ [_, _, ..]) = self.bootstrap_servers.as_deref() {
                let allowed =
                    format!("replaced by {VOTERS}, which also gives each controller's id");
                let name = "controller.quorum.bootstrap.servers";
                return Err(ConfigError::invalid(name, &servers.join(","), allowed));
            }
            if !self.is_controller() {
                let allowed = "the controllers to join, each as id@host:port, since this node is only a broker";
                return Err(ConfigError::invalid(VOTERS, "", allowed));
            }
        } else if self.is_controller() && !is_listed {
            let allowed = format!(
                "a list that includes this node, as {node_id}@host:port, since process.roles makes it a controller"
            );
            return Err(ConfigError::invalid(VOTERS, &voters, allowed));
        } else if is_listed && !self.is_controller() {
            let allowed =
                format!("a list that includes controller, since {VOTERS} names node {node_id}");
            return Err(ConfigError::invalid("process.roles", "broker", allowed));
        }
        if self.is_controller() && self.expects_peers() && self.listener.is_none() {
            let allowed = "a list with a listener for the other nodes, such as CONTROLLER://:9093, that \
                           controller.listener.names names";
            return Err(ConfigError::invalid(
                "listeners",
                listeners.map_or("", |text| text),
                allowed,
            ));
        }
        if self.heartbeat_interval_ms >= self.session_timeout_ms {
            return Err(ConfigError::invalid(
                "broker.heartbeat.interval.ms",
                &self.heartbeat_interval_ms.to_string(),
                format!(
                    "less than broker.session.timeout.ms, which is {}",
                    self.session_timeout_ms
                ),
            ));
        }
        Ok(())
    }
}

fn parse_voter(text: &str) -> Option<Voter> {
    let (id, address) = text.split_once('@')?;
    let (host, port) = parse_address(address.trim()).filter(|(host, _)| !host.is_empty())?;
    Some(Voter { id: id.trim().parse().ok().filter(|id: &NodeId| id.is_known())?, host, port })
}
