//! A node's listeners and advertised addresses, derived from Kafka's listener settings.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use ringlog_protocol::split_address;
use ringlog_security::SecurityProtocol;

use super::macros::settings;
use super::setting::Setting;
use super::value::ConfigType::{Int, List, OneOf, Text};
use super::{ConfigError, ListenerTls, Properties, tls};

const MAP: &str = "listener.security.protocol.map";
const PLAINTEXT: &str = "PLAINTEXT";

/// The longest name that DNS allows.
const MAX_HOST_BYTES: usize = 253;

/// The name and protocol of the listener that this node connects to on other nodes.
pub(super) type PeerListener = (String, SecurityProtocol);

/// An address that clients connect to.
#[derive(Debug, Clone)]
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
    pub protocol: SecurityProtocol,
    /// Present if the protocol has TLS.
    pub tls: Option<Arc<ListenerTls>>,
}

settings! {
    pub(super) struct ListenerSettings {
        /// The listeners, as `NAME://host:port`. An empty host means all interfaces, and port 0 any free port. The
        /// default is `PLAINTEXT://localhost:9092`, or `PLAINTEXT://:9092` if a host is advertised.
        listeners: Option<Vec<String>> = Setting::new("listeners", List),
        /// The addresses that clients are given. The default is each listener's address, or the machine's host name for
        /// all interfaces.
        advertised: Option<Vec<String>> = Setting::new("advertised.listeners", List),
        /// Each listener's protocol, as `NAME:PROTOCOL`. A listener that is named after its protocol needs no entry,
        /// nor does the controller listener if all are `PLAINTEXT`.
        protocols: Option<Vec<String>> = Setting::new(MAP, List),
        /// The controller listeners. A controller opens the first, unless it is the only node.
        controller_names: Vec<String> = Setting::new("controller.listener.names", List).default("CONTROLLER"),
        /// The listener for replication. The default is `PLAINTEXT`, or else the first.
        inter_broker_name: Option<String> = Setting::new("inter.broker.listener.name", Text),
        /// Selects the inter-broker listener that is named after this protocol.
        inter_broker_protocol: Option<String> =
            Setting::new("security.inter.broker.protocol", OneOf(&SecurityProtocol::NAMES)),
        /// Legacy. The host to bind if `listeners` is unset.
        host_name: Option<String> = Setting::new("host.name", Text),
        /// Legacy. The port to bind if `listeners` is unset.
        port: u16 = Setting::new("port", Int(0, 65535)).default("9092"),
        /// Legacy. The host to advertise if `advertised.listeners` is unset.
        advertised_host_name: Option<String> = Setting::new("advertised.host.name", Text),
        /// Legacy. The port to advertise if `advertised.listeners` is unset.
        advertised_port: Option<u16> = Setting::new("advertised.port", Int(0, 65535)),
    }
}

impl ListenerSettings {
    /// Whether no setting gives an address to listen on or to advertise.
    pub(super) fn is_local_by_default(&self) -> bool {
        let hosts = [&self.host_name, &self.advertised_host_name];
        self.listeners.is_none() && self.advertised.is_none() && hosts.iter().all(|it| it.is_none())
    }

    /// Every listener, those for controllers included.
    pub(super) fn all(&self, properties: &Properties) -> Result<Vec<Listener>, ConfigError> {
        let bound = match &self.listeners {
            Some(listeners) => Endpoint::parse_all("listeners", listeners)?,
            None => {
                let unnamed = if self.is_local_by_default() { "localhost" } else { "" };
                let host = self.host_name.as_deref().unwrap_or(unnamed).to_owned();
                vec![Endpoint { name: PLAINTEXT.to_owned(), host, port: self.port }]
            }
        };
        for (index, endpoint) in bound.iter().enumerate() {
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
        bound.into_iter().map(|endpoint| self.listener(endpoint, &advertised, properties)).collect()
    }

    /// The names of `all`, and of the controllers' listeners, which a node may only call.
    pub(super) fn names<'a>(&'a self, all: &'a [Listener]) -> Vec<&'a str> {
        all.iter()
            .map(|listener| &listener.name)
            .chain(&self.controller_names)
            .map(|name| &**name)
            .collect()
    }

    /// What the quorum's connections connect to: as in Kafka, the first of `controller.listener.names`.
    pub(super) fn to_controllers(&self) -> Result<PeerListener, ConfigError> {
        let Some(name) = self.controller_names.first() else { return Ok(PeerListener::default()) };
        let name = name.to_ascii_uppercase();
        self.protocol_of(&name).map(|protocol| (name, protocol))
    }

    pub(super) fn has_clients(&self, all: &[Listener]) -> bool {
        all.iter().any(|listener| !self.is_for_controllers(&listener.name))
    }

    /// The entries of `listener.security.protocol.map`.
    pub(super) fn mapped(&self) -> Result<Vec<(&str, SecurityProtocol)>, ConfigError> {
        let entries = self.protocols.iter().flatten().map(|entry| {
            let parsed = entry.split_once(':').and_then(|(name, protocol)| {
                Some((name.trim(), SecurityProtocol::parse(protocol)?))
            });
            parsed.ok_or_else(|| {
                let protocols = SecurityProtocol::NAMES.join(", ");
                ConfigError::invalid(MAP, entry, format!("NAME:PROTOCOL, with one of {protocols}"))
            })
        });
        entries.collect()
    }

    /// Refuses a listener that would be plaintext for want of an entry in the map, where something else is secured.
    pub(super) fn check_protocols(
        &self,
        all: &[Listener],
        expects_peers: bool,
    ) -> Result<(), ConfigError> {
        let mapped = self.mapped()?;
        let is_secured = |protocol| protocol != SecurityProtocol::Plaintext;
        let secured = mapped.iter().filter(|(_, protocol)| is_secured(*protocol));
        let has_any = secured.clone().count() > 0 || all.iter().any(|it| is_secured(it.protocol));
        let is_misspelt = |name: &str| {
            secured.clone().any(|(other, _)| strsim::osa_distance(name, &other.to_uppercase()) <= 2)
        };
        let called = self.controller_names.first().filter(|_| expects_peers);
        for name in all.iter().map(|listener| &listener.name).chain(called) {
            let is_unmapped = !mapped.iter().any(|(other, _)| other.eq_ignore_ascii_case(name));
            let is_exposed = match SecurityProtocol::parse(name) {
                Some(protocol) => !is_secured(protocol) && is_misspelt(name),
                None => has_any,
            };
            if is_unmapped && is_exposed {
                return Err(self.lacks_protocol(name));
            }
        }
        Ok(())
    }

    /// Those of `all` that a broker serves clients on.
    pub(super) fn for_clients(&self, all: &[Listener]) -> Result<Vec<Listener>, ConfigError> {
        let mut listeners = all.to_vec();
        listeners.retain(|listener| !self.is_for_controllers(&listener.name));
        if listeners.is_empty() {
            let given = self.listeners.as_deref().unwrap_or_default().join(",");
            let allowed =
                "a list with at least one listener that is not in controller.listener.names";
            return Err(ConfigError::invalid("listeners", &given, allowed));
        }
        Ok(listeners)
    }

    pub(super) fn for_controllers(&self, all: &[Listener]) -> Option<Listener> {
        let named = |name: &String| all.iter().find(|found| found.name.eq_ignore_ascii_case(name));
        self.controller_names.iter().find_map(named).cloned()
    }

    /// The one of `listeners` that brokers use among themselves; its name is empty if there are none.
    pub(super) fn between_brokers(
        &self,
        listeners: &[Listener],
    ) -> Result<PeerListener, ConfigError> {
        let Some(first) = listeners.first() else { return Ok(PeerListener::default()) };
        let named = |name| listeners.iter().find(|found| found.name.eq_ignore_ascii_case(name));
        let protocol = self.inter_broker_protocol.as_deref();
        let has_protocol =
            |found: &&Listener| protocol.is_none_or(|it| it == found.protocol.name());
        let chosen = match &self.inter_broker_name {
            None => named(protocol.unwrap_or(PLAINTEXT))
                .or_else(|| listeners.iter().find(has_protocol))
                .unwrap_or(first),
            Some(name) => named(name).ok_or_else(|| {
                let allowed = "the name of one of listeners that is not for controllers";
                ConfigError::invalid("inter.broker.listener.name", name, allowed)
            })?,
        };
        if !has_protocol(&chosen) {
            let allowed = format!("{}, as on the listener {}", chosen.protocol, chosen.name);
            let given = protocol.unwrap_or_default();
            return Err(ConfigError::invalid("security.inter.broker.protocol", given, allowed));
        }
        Ok((chosen.name.clone(), chosen.protocol))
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
            if !self.is_for_controllers(&endpoint.name)
                && !bound.iter().any(|listener| listener.name == endpoint.name)
            {
                return refuse("named after one of listeners");
            }
        }
        Ok(advertised)
    }

    fn listener(
        &self,
        bound: Endpoint,
        advertised: &[Endpoint],
        properties: &Properties,
    ) -> Result<Listener, ConfigError> {
        let protocol = self.protocol_of(&bound.name)?;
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
            protocol,
            tls: tls::for_accepting(properties, &bound.name, protocol)?,
            name: bound.name,
            host: bound.host,
            port: bound.port,
            advertised_host,
            advertised_port,
        })
    }

    fn is_for_controllers(&self, listener_name: &str) -> bool {
        self.controller_names.iter().any(|name| name.eq_ignore_ascii_case(listener_name))
    }

    fn protocol_of(&self, listener_name: &str) -> Result<SecurityProtocol, ConfigError> {
        let mut mapped = self.mapped()?.into_iter();
        let mapped = mapped.rfind(|(name, _)| name.eq_ignore_ascii_case(listener_name));
        (mapped.map(|(_, protocol)| protocol))
            .or(SecurityProtocol::parse(listener_name))
            .or(self.is_for_controllers(listener_name).then_some(SecurityProtocol::Plaintext))
            .ok_or_else(|| self.lacks_protocol(listener_name))
    }

    fn lacks_protocol(&self, name: &str) -> ConfigError {
        let allowed = format!(
            "a list that gives each listener's protocol, such as {name}:SASL_SSL, or {name}:PLAINTEXT to leave it open"
        );
        ConfigError::invalid(MAP, &self.protocols.as_deref().unwrap_or_default().join(","), allowed)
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
        let (host, port) = parse_address(address)?;
        (!name.is_empty() && is_plain(name)).then(|| Self {
            name: name.to_ascii_uppercase(),
            host,
            port,
        })
    }
}

/// Reads `host:port`, where an IPv6 host may be in brackets and the host may be empty.
pub(super) fn parse_address(address: &str) -> Option<(String, u16)> {
    let (host, port) = split_address(address)?;
    (is_plain(host) && host.len() <= MAX_HOST_BYTES).then(|| (host.to_owned(), port))
}

fn is_plain(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:%".contains(c))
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
