//! What the brokers used during a run, and where Ringlog says that their time went.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Latency;

/// Summed over the watched processes. The totals cover the measured time, and the samples the
/// warm-up too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Where the figures came from, such as `process 4711`.
    pub source: String,
    /// How many processes were watched, which should be all the cluster's nodes.
    pub processes: usize,
    pub cpu_seconds: Option<f64>,
    /// Records acknowledged, or read if none were produced, for each second of CPU time.
    pub records_per_cpu_second: Option<f64>,
    pub peak_memory_bytes: Option<u64>,
    /// What the brokers' block devices took, from them or from anything else.
    pub disk_written_bytes: Option<u64>,
    /// In the order that a request passes them; empty unless Ringlog's metrics were read.
    pub stages: Vec<BrokerStage>,
    /// How often a shard was held up, and for how long in all.
    pub stalls: u64,
    pub stall_seconds: f64,
    pub samples: Vec<UsageSample>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BrokerStage {
    pub name: String,
    pub latency: Latency,
}

/// One stretch of the run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UsageSample {
    pub start_seconds: f64,
    pub seconds: f64,
    pub cpu_seconds: Option<f64>,
    /// Resident at its end.
    pub memory_bytes: Option<u64>,
    pub disk_written_bytes: Option<u64>,
    /// By the name of each of Ringlog's stages that had requests.
    pub stages: BTreeMap<String, StageSample>,
    /// Those that were seen to have ended in it.
    pub stalls: u64,
    /// The most that they held up any one shard, which may be longer than the sample.
    pub stall_seconds: f64,
}

impl UsageSample {
    /// When a shard was stalled, as nearly as can be told, in the seconds of `start_seconds`.
    pub fn stalled(&self) -> Option<Range<f64>> {
        let end = self.start_seconds + self.seconds;
        (self.stalls > 0).then(|| self.start_seconds.min(end - self.stall_seconds)..end)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct StageSample {
    pub p99_us: f64,
    pub max_us: f64,
}

impl Usage {
    /// Works out `records_per_cpu_second`, given the records of the measured time.
    pub fn count_records(&mut self, records: f64) {
        self.records_per_cpu_second =
            self.cpu_seconds.filter(|seconds| *seconds > 0.0).map(|seconds| records / seconds);
    }
}
