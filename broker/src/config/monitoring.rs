//! The settings of the metrics endpoint and of the program's log.

use super::ConfigError;
use super::listeners::parse_address;
use super::setting::{Setting, settings};
use super::value::Kind::{OneOf, Text};
use super::value::at_least;

settings! {
    /// How a node shows what it is doing.
    pub struct MonitoringConfig {
        /// Ringlog's own. Where to serve [metrics, health and readiness](monitoring.md) over HTTP, as `host:port`.
        /// An empty host is every interface, and port 0 is any free port. Unset means nowhere.
        listener: Option<String> = Setting::new("metrics.listener", Text),
        /// Ringlog's own. The most series of any one metric about topics, partitions or groups. Those with the
        /// highest values are kept.
        max_series: usize = Setting::new("metrics.max.series", at_least(0)).default("10000"),
        /// Ringlog's own. The least important lines that `ringlog serve` logs.
        level: String =
            Setting::new("logging.level", OneOf(&["error", "warn", "info", "debug", "trace"])).default("info"),
        /// Ringlog's own. Whether each line of that log is text or a JSON object.
        format: String = Setting::new("logging.format", OneOf(&["text", "json"])).default("text"),
    }
}

impl MonitoringConfig {
    /// The host and port of the endpoint, if there is to be one.
    pub fn address(&self) -> Option<(String, u16)> {
        parse_address(self.listener.as_deref()?)
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        match &self.listener {
            Some(given) if self.address().is_none() => {
                let form = "of the form host:port, such as localhost:9404";
                Err(ConfigError::invalid("metrics.listener", given, form))
            }
            _ => Ok(()),
        }
    }
}
