//! The admin client's settings.

use super::common::{ClientConfig, DEFAULT_API_TIMEOUT, Settings};
use super::properties::Properties;
use super::value::{self, Setting};
use crate::error::{Result, TimeLimit};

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
