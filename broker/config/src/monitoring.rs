//! The settings of the metrics endpoint and of the program's log.

use std::net::SocketAddr;
use std::sync::Arc;

use ringlog_security::SecurityProtocol;

use super::listeners::parse_address;
use super::macros::settings;
use super::setting::Setting;
use super::value::ConfigType::{OneOf, Text};
use super::value::at_least;
use super::{ConfigError, Layers, ListenerTls, Properties, tls};

/// The name under which the endpoint takes `ssl.*` settings of its own.
pub(super) const LISTENER_NAME: &str = "METRICS";

const HTTPS: &str = "https://";

settings! {
    /// How a node shows what it is doing.
    pub struct MonitoringConfig {
        /// Ringlog only. The address for metrics and health checks, as `host:port` or `https://host:port`. An empty
        /// host means all interfaces, and port 0 any free port. It is off by default.
        listener: Option<String> = Setting::new("metrics.listener", Text),
        /// Ringlog only. The maximum number of series per topic, partition or group metric. The highest values are
        /// kept.
        max_series: usize = Setting::new("metrics.max.series", at_least(0)).default("10000"),
        /// Ringlog only. The log level of `ringlog serve`.
        level: String =
            Setting::new("logging.level", OneOf(&["error", "warn", "info", "debug", "trace"])).default("info"),
        /// Ringlog only. The log format of `ringlog serve`.
        format: String = Setting::new("logging.format", OneOf(&["text", "json"])).default("text"),
    }
    derived {
        tls: Option<Arc<ListenerTls>>,
    }
}

impl MonitoringConfig {
    pub(super) fn new(properties: &Properties) -> Result<Self, ConfigError> {
        let mut config = Self::resolve(&Layers::of_file(properties), None);
        let Some(given) = &config.listener else { return Ok(config) };
        if config.address().is_none() {
            let form = "of the form host:port or https://host:port, such as localhost:9404";
            return Err(ConfigError::invalid("metrics.listener", given, form));
        }
        if without_https(given).is_some() {
            config.tls = tls::for_accepting(properties, LISTENER_NAME, SecurityProtocol::Ssl)?;
        }
        Ok(config)
    }

    /// The host and port of the endpoint, if there is to be one.
    pub fn address(&self) -> Option<(String, u16)> {
        let given = self.listener.as_deref()?;
        parse_address(without_https(given).unwrap_or(given))
    }

    pub fn url(&self, bound: SocketAddr) -> String {
        format!("{}{bound}/metrics", if self.tls.is_some() { HTTPS } else { "http://" })
    }
}

fn without_https(address: &str) -> Option<&str> {
    let (scheme, rest) = address.split_at_checked(HTTPS.len())?;
    scheme.eq_ignore_ascii_case(HTTPS).then_some(rest)
}
