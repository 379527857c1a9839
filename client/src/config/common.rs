//! The settings that every kind of client has, and how a setting is applied by its name.

use std::time::Duration;

use super::connection::ConnectionConfig;
use super::properties::Properties;
use super::value::{self, Setting, bad_value};
use crate::error::{Error, Result, TimeLimit};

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
    pub(super) fn new(bootstrap_servers: &str) -> Result<Self> {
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
pub(super) trait Settings: Sized + 'static {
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

pub(super) const DEFAULT_API_TIMEOUT: TimeLimit = TimeLimit::new("default.api.timeout.ms", 60_000);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_maximum() {
        let config = ClientConfig::new("localhost:9092").unwrap();
        for (failures, expected_ms) in [(1, 100), (2, 200), (4, 800), (5, 1000), (u32::MAX, 1000)] {
            let pause_ms = config.backoff(failures).as_millis();
            assert!(pause_ms.abs_diff(expected_ms) <= expected_ms / 5, "{failures}: {pause_ms}");
        }
    }
}
