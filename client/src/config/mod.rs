//! Settings, by Kafka's property names. Each kind of client has one table that maps a name to the
//! code that parses its value; the settings that all kinds share have a table here.

mod connection;
mod consumer;
mod producer;
mod properties;
mod providers;
mod sasl;
mod value;

use std::time::Duration;

pub use connection::ConnectionConfig;
pub use consumer::ConsumerConfig;
pub(crate) use consumer::{Assignor, Isolation, OffsetReset};
pub use producer::ProducerConfig;
pub(crate) use producer::{Acks, KeylessPartitioning};
pub use properties::{Properties, read_properties};
pub use providers::expand_providers;

use crate::error::{Error, Result, TimeLimit};

/// A setting's name, and how to apply a value. The error says what is allowed.
type Setting<C> = (&'static str, fn(&mut C, &str) -> Result<(), String>);

/// The settings of every kind of client.
#[derive(Clone, Debug)]
pub(crate) struct ClientConfig {
    pub bootstrap_servers: Vec<String>,
    pub connection: ConnectionConfig,
    pub retry_backoff: Duration,
    pub retry_backoff_max: Duration,
    pub metadata_max_age: Duration,
}

const SHARED_SETTINGS: &[Setting<ClientConfig>] = &[
    ("bootstrap.servers", |c, v| value::addresses(v).map(|v| c.bootstrap_servers = v)),
    ("metadata.max.age.ms", |c, v| value::millis(v, 0).map(|v| c.metadata_max_age = v)),
    ("retry.backoff.max.ms", |c, v| value::millis(v, 0).map(|v| c.retry_backoff_max = v)),
    ("retry.backoff.ms", |c, v| value::millis(v, 0).map(|v| c.retry_backoff = v)),
];

impl ClientConfig {
    fn new(bootstrap_servers: &str) -> Result<Self> {
        Ok(Self {
            bootstrap_servers: value::addresses(bootstrap_servers)
                .map_err(|allowed| bad_value("bootstrap.servers", bootstrap_servers, &allowed))?,
            connection: ConnectionConfig::default(),
            retry_backoff: Duration::from_millis(100),
            retry_backoff_max: Duration::from_secs(1),
            metadata_max_age: Duration::from_secs(300),
        })
    }

    /// How long to pause after this many failures in a row: doubling up to the maximum, with
    /// jitter so that clients do not return to a restarted broker in step.
    pub fn backoff(&self, failures: u32) -> Duration {
        let doubled = self.retry_backoff.saturating_mul(2_u32.saturating_pow(failures.max(1) - 1));
        doubled.min(self.retry_backoff_max).mul_f64(0.8 + 0.4 * fastrand::f64())
    }
}

/// The configuration of one kind of client.
trait Settings: Sized + 'static {
    const KIND: &'static str;
    const SETTINGS: &'static [Setting<Self>];

    fn shared(&mut self) -> &mut ClientConfig;

    fn names() -> impl Iterator<Item = &'static str> {
        let own = Self::SETTINGS.iter().map(|setting| setting.0);
        own.chain(SHARED_SETTINGS.iter().map(|setting| setting.0)).chain(ConnectionConfig::names())
    }

    fn has(name: &str) -> bool {
        Self::names().any(|known| known == name)
    }

    fn apply_all(&mut self, properties: &Properties) -> Result<&mut Self> {
        for (name, value) in properties.iter() {
            if name != "bootstrap.servers" && Self::has(name) {
                self.apply(name, value)?;
            }
        }
        self.shared().connection.check().map(|()| self)
    }

    fn apply(&mut self, name: &str, value: &str) -> Result<&mut Self> {
        let (name, value) = (name.trim(), value.trim());
        let applied = if let Some((_, set)) = Self::SETTINGS.iter().find(|s| s.0 == name) {
            set(self, value)
        } else if let Some((_, set)) = SHARED_SETTINGS.iter().find(|s| s.0 == name) {
            set(self.shared(), value)
        } else if ConnectionConfig::has(name) {
            self.shared().connection.set(name, value)?;
            Ok(())
        } else {
            let known = Self::names().collect::<Vec<_>>().join(", ");
            let kind = Self::KIND;
            return Err(Error::Config(format!("unknown {kind} setting {name:?}; known: {known}")));
        };
        applied.map(|()| self).map_err(|allowed| bad_value(name, value, &allowed))
    }
}

fn bad_value(name: &str, value: &str, allowed: &str) -> Error {
    Error::Config(match Properties::is_secret(name) {
        true => format!("{name} must be {allowed}"),
        false => format!("{name} must be {allowed}, not {value:?}"),
    })
}

const DEFAULT_API_TIMEOUT: TimeLimit = TimeLimit::new("default.api.timeout.ms", 60_000);

/// The settings of an [`Admin`](crate::Admin).
#[derive(Clone, Debug)]
pub struct AdminConfig {
    pub(crate) client: ClientConfig,
    pub(crate) api_timeout: TimeLimit,
}

impl AdminConfig {
    /// Kafka's defaults, for the cluster behind a comma-separated list of `host:port`.
    pub fn new(bootstrap_servers: &str) -> Result<Self> {
        Ok(Self { client: ClientConfig::new(bootstrap_servers)?, api_timeout: DEFAULT_API_TIMEOUT })
    }

    /// Changes a setting by its Kafka name. An unknown name or a bad value is an error.
    pub fn set(&mut self, name: &str, value: &str) -> Result<&mut Self> {
        self.apply(name, value)
    }

    /// Takes those of `properties` that this kind of client has, apart from `bootstrap.servers`, and
    /// loads the certificates that they name.
    pub fn set_all(&mut self, properties: &Properties) -> Result<&mut Self> {
        self.apply_all(properties)
    }
}

impl Settings for AdminConfig {
    const KIND: &'static str = "admin";
    const SETTINGS: &'static [Setting<Self>] = &[("default.api.timeout.ms", |c, v| {
        value::millis(v, 1).map(|v| c.api_timeout.duration = v)
    })];

    fn shared(&mut self) -> &mut ClientConfig {
        &mut self.client
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_manual_lists_exactly_the_settings_that_exist() {
        let documented: BTreeSet<_> = include_str!("../../../docs/reference/client.md")
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
            .collect();
        let known =
            ProducerConfig::names().chain(ConsumerConfig::names()).chain(AdminConfig::names());
        assert_eq!(documented, known.collect());
    }

    #[test]
    fn backoff_doubles_up_to_its_maximum() {
        let config = ClientConfig::new("localhost:9092").unwrap();
        for (failures, expected_ms) in [(1, 100), (2, 200), (4, 800), (5, 1000), (u32::MAX, 1000)] {
            let pause_ms = config.backoff(failures).as_millis();
            assert!(pause_ms.abs_diff(expected_ms) <= expected_ms / 5, "{failures}: {pause_ms}");
        }
    }
}
