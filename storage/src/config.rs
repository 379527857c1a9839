//! The settings of one log. Names, units and defaults are those of Kafka's topic settings; where
//! Kafka writes "no limit" as -1 or as the largest integer, the field is `None`.

use ringlog_protocol::batch::{Compression, Rules, TimestampType};

const HOUR_MS: i64 = 60 * 60 * 1000;
const DAY_MS: i64 = 24 * HOUR_MS;

/// `cleanup.policy`: which of the two ways of dropping old records apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CleanupPolicy {
    /// Whole segments are dropped by age and by size.
    pub delete: bool,
    /// Only the newest record of each key is kept.
    pub compact: bool,
}

impl CleanupPolicy {
    pub const DELETE: Self = Self { delete: true, compact: false };
    pub const COMPACT: Self = Self { delete: false, compact: true };
}

/// Start from [`LogConfig::default`] and set the fields that differ.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LogConfig {
    /// `segment.bytes`. Positions in an index have 31 bits, so larger values count as 2 GiB - 1.
    pub segment_bytes: u64,
    /// `segment.ms`, counted on the broker's clock from a segment's first append.
    pub segment_ms: i64,
    /// `retention.ms`.
    pub retention_ms: Option<i64>,
    /// `retention.bytes`.
    pub retention_bytes: Option<u64>,
    /// `cleanup.policy`.
    pub cleanup_policy: CleanupPolicy,
    /// `delete.retention.ms`: how long a tombstone outlives the compaction that first saw it.
    pub delete_retention_ms: i64,
    /// `min.compaction.lag.ms`.
    pub min_compaction_lag_ms: i64,
    /// `max.compaction.lag.ms`.
    pub max_compaction_lag_ms: Option<i64>,
    /// `min.cleanable.dirty.ratio`.
    pub min_cleanable_dirty_ratio: f64,
    /// `max.message.bytes`: the largest batch, as stored.
    pub max_message_bytes: usize,
    /// `compression.type`; `None` is `producer`, which stores batches as they came.
    pub compression: Option<Compression>,
    /// `message.timestamp.type`.
    pub timestamp_type: TimestampType,
    /// `message.timestamp.before.max.ms`.
    pub timestamp_before_max_ms: Option<i64>,
    /// `message.timestamp.after.max.ms`.
    pub timestamp_after_max_ms: Option<i64>,
    /// `write.caching`: whether records outside transactions are committed before they are synced.
    pub write_caching: bool,
    /// `flush.messages`.
    pub flush_messages: Option<u64>,
    /// `flush.ms`.
    pub flush_ms: Option<i64>,
    /// `producer.id.expiration.ms`.
    pub producer_id_expiration_ms: i64,
    /// How many idempotent producers one log remembers. Past it, those idle longest are forgotten
    /// early, so that clients that take a new id for every record cannot exhaust memory.
    pub max_producers: usize,
}

impl Default for LogConfig {
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_ms: 7 * DAY_MS,
            retention_ms: Some(7 * DAY_MS),
            retention_bytes: None,
            cleanup_policy: CleanupPolicy::DELETE,
            delete_retention_ms: DAY_MS,
            min_compaction_lag_ms: 0,
            max_compaction_lag_ms: None,
            min_cleanable_dirty_ratio: 0.5,
            max_message_bytes: (1 << 20) + 12,
            compression: None,
            timestamp_type: TimestampType::CreateTime,
            timestamp_before_max_ms: None,
            timestamp_after_max_ms: Some(HOUR_MS),
            write_caching: false,
            flush_messages: None,
            flush_ms: None,
            producer_id_expiration_ms: DAY_MS,
            max_producers: 20_000,
        }
    }
}

impl LogConfig {
    /// What a batch must satisfy to be appended at `now_ms`.
    pub(crate) fn rules(&self, now_ms: i64) -> Rules {
        let bound = |limit_ms: Option<i64>| {
            limit_ms.filter(|_| self.timestamp_type == TimestampType::CreateTime)
        };
        let earliest = bound(self.timestamp_before_max_ms).map(|ms| now_ms.saturating_sub(ms));
        let latest = bound(self.timestamp_after_max_ms).map(|ms| now_ms.saturating_add(ms));
        Rules {
            max_batch_bytes: self.max_message_bytes,
            require_keys: self.cleanup_policy.compact,
            timestamps: earliest.unwrap_or(i64::MIN)..=latest.unwrap_or(i64::MAX),
        }
    }

    pub(crate) fn segment_limit_bytes(&self) -> u64 {
        self.segment_bytes.min(i32::MAX as u64)
    }

    /// The active segment is never compacted, so the maximum lag also bounds its age.
    pub(crate) fn segment_limit_ms(&self) -> i64 {
        match self.max_compaction_lag_ms {
            Some(lag_ms) if self.cleanup_policy.compact => self.segment_ms.min(lag_ms),
            _ => self.segment_ms,
        }
    }
}
