//! The settings of a single connection: its name, its timeouts, and its security.

use ringlog_security::sasl::Credentials;
use ringlog_security::tls::{ClientTls, TlsSettings};
use ringlog_security::{Secret, SecurityProtocol};

use super::properties::Properties;
use super::sasl::SaslSettings;
use super::value::{self, Setting, bad_value};
use crate::error::{Error, Result, TimeLimit};

/// Room for a fetch of Kafka's default `fetch.max.bytes` and one very large batch.
const DEFAULT_MAX_RESPONSE_BYTES: usize = 100 << 20;

/// How to talk to one broker.
#[derive(Clone, Debug)]
pub struct ConnectionConfig {
    pub(crate) client_id: String,
    pub(crate) setup_timeout: TimeLimit,
    pub(crate) request_timeout: TimeLimit,
    pub(crate) max_response_bytes: usize,
    pub(crate) protocol: SecurityProtocol,
    pub(crate) tls: ClientTls,
    pub(crate) sasl: SaslSettings,
}

impl Default for ConnectionConfig {
    fn default() -> Self {
        Self {
            client_id: "ringlog".to_owned(),
            setup_timeout: TimeLimit::new("socket.connection.setup.timeout.ms", 10_000),
            request_timeout: TimeLimit::new("request.timeout.ms", 30_000),
            max_response_bytes: DEFAULT_MAX_RESPONSE_BYTES,
            protocol: SecurityProtocol::Plaintext,
            tls: ClientTls::default(),
            sasl: SaslSettings::default(),
        }
    }
}

const CONNECTION_SETTINGS: &[Setting<ConnectionConfig>] = &[
    ("client.id", |c, v| value::text(v).map(|v| c.client_id = v)),
    ("receive.message.max.bytes", |c, v| value::count(v, 1000).map(|v| c.max_response_bytes = v)),
    ("request.timeout.ms", |c, v| value::millis(v, 1).map(|v| c.request_timeout.duration = v)),
    ("sasl.jaas.config", |c, v| c.sasl.set_jaas(v)),
    ("sasl.mechanism", |c, v| c.sasl.set_mechanism(v)),
    ("sasl.mechanisms", |c, v| c.sasl.set_mechanism(v)),
    ("sasl.password", |c, v| value::text(v).map(|v| c.sasl.password = Some(Secret::new(v)))),
    ("sasl.username", |c, v| value::text(v).map(|v| c.sasl.user = Some(v))),
    ("security.protocol", |c, v| {
        let protocol = SecurityProtocol::parse(v);
        protocol.map(|v| c.protocol = v).ok_or_else(|| SecurityProtocol::NAMES.join(" or "))
    }),
    ("socket.connection.setup.timeout.ms", |c, v| {
        value::millis(v, 1).map(|v| c.setup_timeout.duration = v)
    }),
];

impl ConnectionConfig {
    /// For one node of a cluster to call another, whose responses are as large as it was asked for.
    pub fn between_brokers(
        protocol: SecurityProtocol,
        tls: ClientTls,
        login: Option<Credentials>,
    ) -> Self {
        let sasl = login.map(SaslSettings::of).unwrap_or_default();
        Self { protocol, tls, sasl, max_response_bytes: i32::MAX as usize, ..Self::default() }
    }

    /// The same, under another `client.id`.
    pub fn named(&self, client_id: String) -> Self {
        Self { client_id, ..self.clone() }
    }

    /// Changes a setting by its Kafka name. An unknown name or a bad value is an error.
    pub fn set(&mut self, name: &str, value: &str) -> Result<&mut Self> {
        let (name, value) = (name.trim(), value.trim());
        let applied = match CONNECTION_SETTINGS.iter().find(|setting| setting.0 == name) {
            Some((_, set)) => set(self, value),
            None if TlsSettings::NAMES.contains(&name) => self.tls.set(name, value),
            None => return Err(Error::Config(format!("unknown connection setting {name:?}"))),
        };
        applied.map(|()| self).map_err(|allowed| bad_value(name, value, &allowed))
    }

    /// Takes those of `properties` that concern a connection, and loads the certificates that they name.
    pub fn set_all(&mut self, properties: &Properties) -> Result<&mut Self> {
        for (name, value) in properties.iter().filter(|(name, _)| Self::has(name)) {
            self.set(name, value)?;
        }
        self.check().map(|()| self)
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.protocol.uses_sasl() {
            self.sasl.credentials()?;
        }
        if self.protocol.uses_tls() {
            self.tls.check().map_err(|error| Error::Config(error.to_string()))?;
        }
        Ok(())
    }

    pub(super) fn names() -> impl Iterator<Item = &'static str> {
        CONNECTION_SETTINGS
            .iter()
            .map(|setting| setting.0)
            .chain(TlsSettings::NAMES.iter().copied())
    }

    pub(super) fn has(name: &str) -> bool {
        Self::names().any(|known| known == name)
    }
}
