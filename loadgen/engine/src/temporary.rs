//! The Ringlog that is started when no broker is named. This is the only place that knows of it.

use anyhow::Result;
use ringlog_format::units::{GIB, MIB};
use tempfile::TempDir;

use crate::interrupt;
use ringlog_loadgen_model::console;
use ringlog_loadgen_model::workload::{Properties, Workload};

/// What the topics of a run may keep on disk, beyond any backlog.
const RETAINED_BYTES: u64 = 2 * GIB;
/// Retention removes whole segments, so each partition's share is cut into this many.
const SEGMENTS_PER_PARTITION: u64 = 4;
/// With less than this free, a run stops rather than fill somebody's disk.
const MIN_FREE_BYTES: u64 = GIB;

pub struct TemporaryBroker {
    /// Declared first, so that it stops before its directory is removed.
    broker: ringlog::Broker,
    directory: TempDir,
}

impl TemporaryBroker {
    pub fn start(shards: usize) -> Result<Self> {
        let directory = TempDir::with_prefix("ringlog-loadgen-")?;
        interrupt::remove_on_quitting(directory.path());
        let path = directory.path().display().to_string();
        let config = ringlog::Config::from_settings([
            ("listeners", "PLAINTEXT://127.0.0.1:0"),
            ("log.dirs", &path),
            ("shards", &shards.to_string()),
            ("log.initial.task.delay.ms", "0"),
            ("log.retention.check.interval.ms", "250"),
            ("group.initial.rebalance.delay.ms", "0"),
        ])?;
        let started = Self { broker: ringlog::Broker::start(config)?, directory };
        console::eprint_line(&format!(
            "No --bootstrap-server was given, so this is a temporary Ringlog, on {} with its data in {path}.",
            started.address()
        ));
        Ok(started)
    }

    pub fn address(&self) -> String {
        self.broker.address().to_string()
    }

    /// Topic settings that bound the disk space of a workload, if it needs them.
    pub fn retention(workload: &Workload) -> Properties {
        let seconds = (workload.warmup + workload.duration).as_secs_f64();
        let bytes =
            workload.rate.map(|rate| rate as f64 * seconds * workload.record_size.max_bytes as f64);
        if workload.backlog == 0 && bytes.is_some_and(|bytes| bytes <= RETAINED_BYTES as f64) {
            return Properties::new();
        }
        let partitions = u64::from(workload.topics) * u64::from(workload.partitions);
        // A backlog may go on growing for a while before the run gives up on it.
        let retention_bytes = (RETAINED_BYTES + 2 * workload.backlog) / partitions;
        let segment_bytes = (retention_bytes / SEGMENTS_PER_PARTITION).clamp(MIB, GIB);
        Properties::from(
            [("retention.bytes", retention_bytes), ("segment.bytes", segment_bytes)]
                .map(|(key, bytes)| (key.to_owned(), bytes.to_string())),
        )
    }

    pub fn is_short_of_space(&self) -> bool {
        nix::sys::statvfs::statvfs(self.directory.path()).is_ok_and(|disk| {
            disk.blocks_available() * disk.fragment_size()
                < MIN_FREE_BYTES.min(disk.blocks() * disk.fragment_size() / 10)
        })
    }
}
