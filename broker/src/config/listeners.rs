//! Where a node listens and what it tells clients to connect to, worked out from Kafka's listener and quorum settings.

use std::fmt;
use std::net::IpAddr;

use super::ConfigError;
use super::setting::{Setting, settings};
use super::value::Kind::{Int, List, ListOf, Text};

const PLAINTEXT: &str = "PLAINTEXT";
const PROTOCOLS: [&str; 4] = [PLAINTEXT, "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

/// The longest name that DNS allows.
const MAX_HOST_BYTES: usize = 253;

/// An address that clients connect to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    /// The name or address to bind, without brackets; empty for every interface.
    pub host: String,
    /// 0 lets the kernel choose.
    pub port: u16,
    pub advertised_host: String,
    /// 0 stands for the port that was bound.
    pub advertised_port: u16,
}

settings! {
    pub(super) struct ListenerSettings {
        /// Where to listen, each as `NAME://host:port`. An empty host is every interface, and port 0 is any free
        /// port. The default is `PLAINTEXT://:9092`, or `PLAINTEXT://localhost:9092` without a settings file.
        listeners: Option<Vec<String>> = Setting::new("listeners", List),
        /// What clients of each listener are told to connect to. The default is the listener's own address, with the
        /// machine's host name in place of "every interface".
        advertised: Option<Vec<String>> = Setting::new("advertised.listeners", List),
        /// The protocol of each listener, as `NAME:PROTOCOL`. Listeners in use must be `PLAINTEXT`.
        protocols: Option<Vec<String>> = Setting::new("listener.security.protocol.map", List),
        /// The listeners that are meant for other controllers. A cluster of one does not open them.
        controller_names: Option<Vec<String>> = Setting::new("controller.listener.names", List),
        /// The node must be both, since it is the whole cluster.
        roles: Vec<String> =
            Setting::new("process.roles", ListOf(&["broker", "controller"])).default("broker,controller"),
        /// The controllers, each as `id@host:port`. It may name only this node.
        voters: Option<Vec<String>> = Setting::new("controller.quorum.voters", List),
        /// The controllers, each as `host:port`. It may name only one, which is taken to be this node.
        bootstrap_servers: Option<Vec<String>> = Setting::new("controller.quorum.bootstrap.servers", List),
        /// From older Kafka versions: the host to bind when `listeners` is not set.
        host_name: Option<String> = Setting::new("host.name", Text),
        /// From older Kafka versions: the port to bind when `listeners` is not set.
        port: u16 = Setting::new("port", Int(0, 65535)).default("9092"),
        /// From older Kafka versions: the host to advertise when `advertised.listeners` is not set.
        advertised_host_name: Option<String> = Setting::new("advertised.host.name", Text),
        /// From older Kafka versions: the port to advertise when `advertised.listeners` is not set.
        advertised_port: Option<u16> = Setting::new("advertised.port", Int(0, 65535)),
    }
}

impl ListenerSettings {
    /// Refuses a file that describes more than one node: starting alone would split the cluster it was meant for.
    pub(super) fn check_cluster_of_one(&self, node_id: i32) -> Result<(), ConfigError> {
        let refuse = |name, values: &[String], allowed: &str| {
            let allowed = format!(
                "{allowed}, because this version of Ringlog runs only as a cluster of one node"
            );
            Err(ConfigError::invalid(name, &values.join(","), allowed))
        };
        if self.roles.len() != 2 {
            return refuse("process.roles", &self.roles, "broker,controller");
        }
        let is_this_node = |voter: &str| {
            voter.split_once('@').is_some_and(|(id, _)| id.trim().parse() == Ok(node_id))
        };
        match (self.voters.as_deref(), self.bootstrap_servers.as_deref()) {
            (Some(voters), _) if !matches!(voters, [voter] if is_this_node(voter)) => refuse(
                "controller.quorum.voters",
                voters,
                &format!("this node alone, as {node_id}@host:port"),
            ),
            (_, Some(servers @ [_, _, ..])) => {
                refuse("controller.quorum.bootstrap.servers", servers, "this node alone")
            }
            _ => Ok(()),
        }
    }

    pub(super) fn client_listeners(&self) -> Result<Vec<Listener>, ConfigError> {
        let bound = match &self.listeners {
            Some(listeners) => Endpoint::parse_all("listeners", listeners)?,
            None => {
                let host = self.host_name.clone().unwrap_or_default();
                vec![Endpoint { name: PLAINTEXT.to_owned(), host, port: self.port }]
            }
        };
        for (index, endpoint) in bound.iter().enumerate() {
            self.check_plaintext(endpoint)?;
            let clashes =
                |other: &Endpoint| other.port == endpoint.port && other.host == endpoint.host;
            if endpoint.port != 0 && bound[..index].iter().any(clashes) {
                return Err(ConfigError::invalid(
                    "listeners",
                    &endpoint.to_string(),
                    "on a port of its own",
                ));
            }
        }
        let advertised = self.advertised_endpoints(&bound)?;
        let listeners: Vec<_> = bound
            .into_iter()
            .filter(|endpoint| !self.is_for_controllers(endpoint))
            .map(|endpoint| self.listener(endpoint, &advertised))
            .collect::<Result<_, _>>()?;
        if listeners.is_empty() {
            let given = self.listeners.as_deref().unwrap_or_default().join(",");
            let allowed =
                "a list with at least one listener that is not in controller.listener.names";
            return Err(ConfigError::invalid("listeners", &given, allowed));
        }
        Ok(listeners)
    }

    fn advertised_endpoints(&self, bound: &[Endpoint]) -> Result<Vec<Endpoint>, ConfigError> {
        let advertised = Endpoint::parse_all(
            "advertised.listeners",
            self.advertised.as_deref().unwrap_or_default(),
        )?;
        for endpoint in &advertised {
            let refuse = |allowed| {
                Err(ConfigError::invalid("advertised.listeners", &endpoint.to_string(), allowed))
            };
            if is_wildcard(&endpoint.host) {
                return refuse(
                    "an address that clients can connect to, such as this machine's host name",
                );
            }
            if !self.is_for_controllers(endpoint)
                && !bound.iter().any(|listener| listener.name == endpoint.name)
            {
                return refuse("named after one of listeners");
            }
        }
        Ok(advertised)
    }

    fn listener(&self, bound: Endpoint, advertised: &[Endpoint]) -> Result<Listener, ConfigError> {
        let (host, advertised_port) =
            match advertised.iter().find(|endpoint| endpoint.name == bound.name) {
                Some(endpoint) => (&endpoint.host, endpoint.port),
                None => (
                    self.advertised_host_name.as_ref().unwrap_or(&bound.host),
                    self.advertised_port.unwrap_or(bound.port),
                ),
            };
        let advertised_host =
            if host.is_empty() || is_wildcard(host) { machine_name()? } else { host.clone() };
        Ok(Listener {
            name: bound.name,
            host: bound.host,
            port: bound.port,
            advertised_host,
            advertised_port,
        })
    }

    fn is_for_controllers(&self, endpoint: &Endpoint) -> bool {
        self.controller_names.iter().flatten().any(|name| name.eq_ignore_ascii_case(&endpoint.name))
    }

    fn check_plaintext(&self, endpoint: &Endpoint) -> Result<(), ConfigError> {
        let map = self.protocols.as_deref().unwrap_or_default();
        let mapped = map
            .iter()
            .filter_map(|entry| entry.split_once(':'))
            .rfind(|(name, _)| name.trim().eq_ignore_ascii_case(&endpoint.name));
        let protocol = match mapped {
            Some((_, protocol)) => protocol.trim().to_ascii_uppercase(),
            None if self.is_for_controllers(endpoint) && !PROTOCOLS.contains(&&*endpoint.name) => {
                PLAINTEXT.to_owned()
            }
            None => endpoint.name.clone(),
        };
        if protocol == PLAINTEXT {
            Ok(())
        } else if PROTOCOLS.contains(&&*protocol) {
            Err(ConfigError::Security(format!("the {protocol} listener {endpoint} in listeners")))
        } else {
            let allowed = format!(
                "a list that gives each listener's protocol, such as {}:PLAINTEXT",
                endpoint.name
            );
            Err(ConfigError::invalid("listener.security.protocol.map", &map.join(","), allowed))
        }
    }
}

fn is_wildcard(host: &str) -> bool {
    host.parse::<IpAddr>().is_ok_and(|address| address.is_unspecified())
}

fn machine_name() -> Result<String, ConfigError> {
    let name = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
    name.ok_or_else(|| {
        ConfigError::invalid("advertised.listeners", "", "set, since this machine has no host name")
    })
}

/// One `NAME://host:port`.
struct Endpoint {
    name: String,
    host: String,
    port: u16,
}

impl Endpoint {
    fn parse_all(setting: &str, texts: &[String]) -> Result<Vec<Self>, ConfigError> {
        let mut endpoints: Vec<Self> = Vec::new();
        for text in texts {
            let form = "of the form NAME://host:port, such as PLAINTEXT://localhost:9092";
            let endpoint =
                Self::parse(text).ok_or_else(|| ConfigError::invalid(setting, text, form))?;
            if endpoints.iter().any(|other| other.name == endpoint.name) {
                return Err(ConfigError::invalid(setting, text, "the only listener of its name"));
            }
            endpoints.push(endpoint);
        }
        Ok(endpoints)
    }

    fn parse(text: &str) -> Option<Self> {
        let (name, address) = text.split_once("://")?;
        let (host, port) = address.rsplit_once(':')?;
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let is_plain =
            |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:%".contains(c));
        let endpoint = Self {
            name: name.to_ascii_uppercase(),
            host: host.to_owned(),
            port: port.parse().ok()?,
        };
        (!name.is_empty() && is_plain(name) && is_plain(host) && host.len() <= MAX_HOST_BYTES)
            .then_some(endpoint)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}://{}", self.name, host_and_port(&self.host, self.port))
    }
}

/// An address as people write it, with an IPv6 host in brackets.
pub fn host_and_port(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
