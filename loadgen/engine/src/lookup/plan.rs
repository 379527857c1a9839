//! What a lookup test is asked to do, and the logs that follow from it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use ringlog_format::units::{self, KIB, MIB};
use ringlog_loadgen_model::workload::Workload;
use ringlog_protocol::batch::{BatchBuilder, HEADER_BYTES};

const MIN_RECORD_BYTES: u64 = size_of::<u64>() as u64;
/// Well within what brokers accept by default.
const MAX_RECORD_BYTES: u64 = 512 * KIB;
/// Each log is this many times as large as the one before.
const GROWTH: u64 = 4;
/// Unless told otherwise, the largest log is cut into this many segments, of a size that Kafka allows.
const SEGMENTS: u64 = 1024;
const MIN_SEGMENT_BYTES: u64 = MIB;
const MAX_SEGMENT_BYTES: u64 = 1024 * MIB;
/// In all logs together. Kafka keeps a file open and two mapped for each, and dies if it cannot.
const MAX_SEGMENTS: u64 = 16_384;

pub struct Plan {
    /// Gives the topic its settings, and a temporary broker too.
    pub workload: Workload,
    pub min_log_bytes: u64,
    pub max_log_bytes: u64,
    pub record_bytes: u64,
    /// Of one measurement of one log.
    pub duration: Duration,
    pub rounds: u32,
    pub measures_cold: bool,
    /// Where on this machine the brokers may keep their logs.
    pub log_directories: Vec<PathBuf>,
}

impl Plan {
    /// Checks it, and adds the topic settings that were not given.
    pub fn complete(mut self) -> Result<Self> {
        ensure!(
            (MIN_RECORD_BYTES..=MAX_RECORD_BYTES).contains(&self.record_bytes),
            "--record-size must be from {} to {}",
            units::exact_size(MIN_RECORD_BYTES),
            units::exact_size(MAX_RECORD_BYTES)
        );
        self.min_log_bytes = self.min_log_bytes.min(self.max_log_bytes);
        ensure!(
            self.record_bytes <= self.min_log_bytes,
            "the log must have room for at least one record"
        );
        let segment_bytes =
            (self.max_log_bytes / SEGMENTS).clamp(MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES);
        let settings = &mut self.workload.topic_configs;
        settings.entry("segment.bytes".to_owned()).or_insert(segment_bytes.to_string());
        for retention in ["retention.bytes", "retention.ms"] {
            settings.entry(retention.to_owned()).or_insert("-1".to_owned());
        }
        // The broker refuses a value that is no number.
        if let Ok(segment_bytes) = settings["segment.bytes"].parse() {
            let each = self.log_sizes().into_iter().map(|it| self.segments(it, segment_bytes));
            let segments = each.fold(0, u64::saturating_add);
            ensure!(
                segments <= MAX_SEGMENTS,
                "the logs would have {} segments, and at most {} are allowed; raise segment.bytes",
                units::count(segments),
                units::count(MAX_SEGMENTS)
            );
        }
        Ok(self)
    }

    pub(super) fn log_sizes(&self) -> Vec<u64> {
        let growing = std::iter::successors(Some(self.min_log_bytes), |it| it.checked_mul(GROWTH));
        growing.take_while(|it| *it < self.max_log_bytes).chain([self.max_log_bytes]).collect()
    }

    /// Each record is a batch of its own, which with small records takes most of the log.
    pub(super) fn stored_bytes(&self) -> u64 {
        let value = vec![0; self.record_bytes as usize];
        (HEADER_BYTES + BatchBuilder::new().record_size_bytes(0, None, Some(&value), [])) as u64
    }

    pub(super) fn records(&self, log_bytes: u64) -> u64 {
        (log_bytes / self.stored_bytes()).max(1)
    }

    pub(super) fn segments(&self, log_bytes: u64, segment_bytes: u64) -> u64 {
        self.records(log_bytes).div_ceil(self.records(segment_bytes))
    }
}
