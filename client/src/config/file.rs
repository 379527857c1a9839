//! Reading a client's settings from a file, and telling which of them no client knows.

use std::path::Path;

use super::admin::AdminConfig;
use super::common::Settings;
use super::consumer::ConsumerConfig;
use super::producer::ProducerConfig;
use super::properties::{Properties, read_properties};
use super::providers::expand_providers;
use crate::error::{Error, Result};

/// Misspelt and ignored, these would send records in the clear, or trust every public authority.
const PROTECTIVE: [&str; 5] = [
    "security.protocol",
    "ssl.ca.location",
    "ssl.crl.location",
    "ssl.truststore.certificates",
    "ssl.truststore.location",
];

impl Properties {
    /// Reads a Kafka client properties file, as UTF-8 unless a byte-order mark says otherwise, and
    /// expands the placeholders of its `config.providers`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let expanded = read_properties(path).and_then(|given| expand_providers(&given));
        expanded.and_then(Self::without_near_misses).map_err(|reason| {
            Error::Config(format!("cannot read the settings file {path:?}: {reason}"))
        })
    }

    /// The names that no kind of client here acts on, of which a user should be told.
    pub fn unknown(&self) -> impl Iterator<Item = &str> {
        let is_known =
            |name| ProducerConfig::has(name) || ConsumerConfig::has(name) || AdminConfig::has(name);
        self.iter().map(|(name, _)| name).filter(move |name| !is_known(name))
    }

    fn without_near_misses(self) -> Result<Self, String> {
        for name in self.unknown() {
            let dotted = name.to_ascii_lowercase().replace(['_', '-'], ".");
            let is_near = |meant: &&str| strsim::osa_distance(meant, &dotted) <= meant.len() / 8;
            if let Some(meant) = PROTECTIVE.into_iter().find(is_near) {
                return Err(format!("{name:?} is not a setting; did you mean {meant}?"));
            }
        }
        Ok(self)
    }
}
