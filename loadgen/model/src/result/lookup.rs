//! The result of fetches at random offsets of a log as it grows.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Latency;
use crate::workload::Properties;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lookup {
    pub started_at_unix_ms: u64,
    pub record_bytes: u64,
    /// Those that bear on speed, as the broker told them.
    #[serde(default)]
    pub topic_settings: Properties,
    /// Whether the broker's indexes stayed in memory while its logs were cold.
    #[serde(default)]
    pub cold_indexes_cached: bool,
    pub points: Vec<LookupPoint>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LookupPoint {
    pub log_bytes: u64,
    pub records: u64,
    /// Worked out from the topic's `segment.bytes`, if the broker told it.
    #[serde(default)]
    pub segments: Option<u64>,
    /// With the log in the page cache.
    #[serde(flatten)]
    pub cached: Fetches,
    /// With the log only on the disk, if the generator could bring that about.
    #[serde(default)]
    pub cold: Option<Fetches>,
}

/// Fetches of one record each, in a log of one size.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fetches {
    pub fetches_per_second: f64,
    /// Fetches that did not bring the record that was stored at their offset.
    pub wrong: u64,
    pub latency: Latency,
    /// The broker's CPU time for each fetch, if it was watched.
    #[serde(default)]
    pub cpu_us: Option<f64>,
    /// What the figures above were pooled from; empty if there was one round.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rounds: Vec<Fetches>,
}

impl Fetches {
    /// One result from those of one or more rounds.
    pub fn pool(mut rounds: Vec<Self>) -> Result<Self> {
        if rounds.len() == 1 {
            return Ok(rounds.remove(0));
        }
        let count = rounds.len() as f64;
        Ok(Self {
            fetches_per_second: rounds.iter().map(|it| it.fetches_per_second / count).sum(),
            wrong: rounds.iter().map(|it| it.wrong).sum(),
            latency: Latency::pool(rounds.iter().map(|it| &it.latency))?,
            cpu_us: rounds.iter().map(|it| Some(it.cpu_us? / count)).sum(),
            rounds,
        })
    }

    /// Its rounds, or itself if it was the only one.
    pub fn each_round(&self) -> &[Self] {
        if self.rounds.is_empty() { std::slice::from_ref(self) } else { &self.rounds }
    }
}

impl LookupPoint {
    pub fn wrong(&self) -> u64 {
        self.cached.wrong.saturating_add(self.cold.as_ref().map_or(0, |cold| cold.wrong))
    }
}
