//! The settings for connections to other nodes. A node uses the protocol of the listener that it connects to, and the
//! certificate, truststore and credentials that it has for its own listener of that name.

use ringlog_client::unstable::ConnectionConfig;
use ringlog_security::SecurityProtocol;
use ringlog_security::sasl::{Credentials, Jaas, Mechanism};
use ringlog_security::tls::ClientTls;

use super::listeners::PeerListener;
use super::macros::settings;
use super::setting::Setting;
use super::value::ConfigType::Text;
use super::{ConfigError, Layers, Properties, overrides, tls};

const FOR_BROKERS: &str = "sasl.mechanism.inter.broker.protocol";
const FOR_CONTROLLERS: &str = "sasl.mechanism.controller.protocol";
const JAAS: &str = "sasl.jaas.config";

settings! {
    pub(super) struct PeerSettings {
        /// The SASL mechanism for connections to other brokers. The credentials come from that listener's
        /// `sasl.jaas.config`.
        for_brokers: Option<String> = Setting::new(FOR_BROKERS, Text),
        /// The only SASL mechanism of the controller listener.
        for_controllers: Option<String> = Setting::new(FOR_CONTROLLERS, Text),
    }
}

/// One kind of connection to other nodes.
#[derive(Debug, Clone, Default)]
pub struct PeerConnectionConfig {
    pub protocol: SecurityProtocol,
    /// Unused unless the protocol has TLS.
    pub tls: ClientTls,
    /// Present if the protocol has SASL, and there are other nodes.
    pub login: Option<Login>,
}

#[derive(Debug, Clone)]
pub struct Login {
    pub own: Credentials,
    /// The JAAS line that has those credentials. It may list other users too.
    pub jaas: Jaas,
}

#[derive(Debug, Clone)]
pub struct PeerConfig {
    /// For the metadata quorum's connections.
    pub controllers: PeerConnectionConfig,
    /// For replication and transactions.
    brokers: ConnectionConfig,
}

impl PeerConfig {
    /// A single node connects to no other, and so needs no truststore or credentials.
    pub(super) fn new(
        properties: &Properties,
        (brokers, controllers): (PeerListener, PeerListener),
        expects_peers: bool,
    ) -> Result<Self, ConfigError> {
        let given = PeerSettings::resolve(&Layers::of_file(properties));
        let connection_to = |(listener, protocol): PeerListener,
                             setting,
                             mechanism: Option<String>| {
            let tls = tls::for_connecting(properties, &listener)?;
            if expects_peers && protocol.uses_tls() {
                tls.check().map_err(|error| tls::unusable(&listener, &error))?;
            }
            let login = (expects_peers && protocol.uses_sasl())
                .then(|| Login::new(properties, &listener, setting, &mechanism.unwrap_or_default()))
                .transpose()?;
            Ok::<_, ConfigError>(PeerConnectionConfig { protocol, tls, login })
        };
        let PeerConnectionConfig { protocol, tls, login } =
            connection_to(brokers, FOR_BROKERS, given.for_brokers)?;
        Ok(Self {
            brokers: ConnectionConfig::between_brokers(protocol, tls, login.map(|login| login.own)),
            controllers: connection_to(controllers, FOR_CONTROLLERS, given.for_controllers)?,
        })
    }

    /// For a connection to another broker's `inter.broker.listener.name`.
    pub fn broker(&self, client_id: String) -> ConnectionConfig {
        self.brokers.named(client_id)
    }
}

impl Login {
    fn new(
        properties: &Properties,
        listener: &str,
        setting: &str,
        mechanism: &str,
    ) -> Result<Self, ConfigError> {
        let mechanism = Mechanism::named(mechanism).ok_or_else(|| {
            let names = Mechanism::NAMES.join(", ");
            ConfigError::invalid(
                setting,
                mechanism,
                format!("one of {names}, since {listener} has SASL"),
            )
        })?;
        let fail = |reason: String| ConfigError::listener(listener, reason);
        let specific = format!("{mechanism}.{JAAS}").to_ascii_lowercase();
        let effective = overrides::for_listener(properties, listener);
        let line = effective.iter().find(|(name, _)| name.eq_ignore_ascii_case(&specific));
        let line = line.map(|(_, line)| line).or(effective.get(JAAS));
        let jaas = line.map(|line| Jaas::parse(line)).transpose();
        let jaas = jaas.map_err(|error| fail(format!("{JAAS}: {error}")))?.unwrap_or_default();
        let account = jaas.account.clone().ok_or_else(|| {
            fail(format!(
                "listener.name.{}.{specific} must give the username and password with which this node logs \
                 in to the others",
                listener.to_ascii_lowercase()
            ))
        })?;
        Ok(Self { own: Credentials { mechanism, account }, jaas })
    }
}
