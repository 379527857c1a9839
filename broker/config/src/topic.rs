//! The settings of a topic. Each is dynamic, and has a second name under which a broker gives its default.

use std::sync::Arc;

use ringlog_protocol::batch::Compression;
use ringlog_storage::{CleanupPolicy, LogConfig, TimestampType};

use super::error::Suggestion;
use super::ignored::IGNORED_TOPIC_SETTINGS;
use super::limits::MIN_SEGMENT_BYTES;
use super::macros::settings;
use super::setting::{Setting, Synonym};
use super::value::ConfigType::{Boolean, Double, List, ListOf, Long, OneOf};
use super::value::at_least;
use super::{BrokerConfig, ConfigError, Layers, ThrottleRates, ThrottledReplicas, Value};

/// The default of `min.insync.replicas`: with two, no acknowledged record is on one disk alone.
pub const DEFAULT_MIN_ISR: i32 = 2;

/// Topics' settings are held in memory and in every snapshot, so their text is bounded.
const MAX_VALUE_BYTES: usize = 4096;

/// `kafka-reassign-partitions` lists every replica that moves, so such a list may be as long as the protocol allows.
const MAX_LIST_BYTES: usize = i16::MAX as usize;

const LEADER_THROTTLED: &str = "leader.replication.throttled.replicas";
const FOLLOWER_THROTTLED: &str = "follower.replication.throttled.replicas";

/// How Kafka writes "no limit".
const NEVER: &str = "9223372036854775807";
const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const EITHER_DIRECTION: Synonym =
    Synonym { name: "log.message.timestamp.difference.max.ms", scale: 1 };

settings! {
    pub(super) struct TopicSettings {
        /// `delete` removes old segments, and `compact` keeps the latest record for each key.
        cleanup_policy: Vec<String> = Setting::new("log.cleanup.policy", ListOf(&["compact", "delete"]))
            .on_topic("cleanup.policy")
            .default("delete"),
        /// How long the `delete` policy keeps records, or -1 for no limit. A broker's default cannot be 0, and a
        /// topic's value cannot be below -1.
        retention_ms: Option<i64> = Setting::new("log.retention.ms", Long(i64::MIN))
            .on_topic("retention.ms")
            .default("604800000")
            .synonyms(&[
                Synonym { name: "log.retention.minutes", scale: MINUTE_MS },
                Synonym { name: "log.retention.hours", scale: HOUR_MS },
            ]),
        /// The size to which the `delete` policy reduces each partition. A negative value means no limit.
        retention_bytes: Option<u64> =
            Setting::new("log.retention.bytes", Long(i64::MIN)).on_topic("retention.bytes").default("-1"),
        /// The size at which a segment rolls.
        segment_bytes: u64 = Setting::new("log.segment.bytes", at_least(MIN_SEGMENT_BYTES))
            .on_topic("segment.bytes")
            .default("1073741824"),
        /// The age at which a segment rolls.
        segment_ms: i64 = Setting::new("log.roll.ms", Long(1))
            .on_topic("segment.ms")
            .default("604800000")
            .synonyms(&[Synonym { name: "log.roll.hours", scale: HOUR_MS }]),

        /// How long compaction keeps tombstones.
        delete_retention_ms: i64 = Setting::new("log.cleaner.delete.retention.ms", Long(0))
            .on_topic("delete.retention.ms")
            .default("86400000"),
        /// The minimum age at which a record can be compacted.
        min_compaction_lag_ms: i64 =
            Setting::new("log.cleaner.min.compaction.lag.ms", Long(0)).on_topic("min.compaction.lag.ms").default("0"),
        /// The record age that triggers compaction, regardless of the dirty ratio.
        max_compaction_lag_ms: i64 =
            Setting::new("log.cleaner.max.compaction.lag.ms", Long(1)).on_topic("max.compaction.lag.ms").default(NEVER),
        /// The uncompacted fraction of a log that triggers compaction.
        min_cleanable_dirty_ratio: f64 = Setting::new("log.cleaner.min.cleanable.ratio", Double(0.0, 1.0))
            .on_topic("min.cleanable.dirty.ratio")
            .default("0.5"),

        /// The maximum size of a record batch, after compression.
        max_message_bytes: usize =
            Setting::new("message.max.bytes", at_least(0)).on_topic("max.message.bytes").default("1048588"),
        /// The codec for stored batches. `producer` keeps the original, which is the fastest.
        compression: String =
            Setting::new("compression.type", OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]))
                .on_topic("compression.type")
                .default("producer"),
        /// Whether records have the producer's timestamp or the broker's.
        timestamp_type: String = Setting::new("log.message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]))
            .on_topic("message.timestamp.type")
            .default("CreateTime"),
        /// How far behind the broker's clock a producer's timestamp may be.
        timestamp_before_max_ms: i64 = Setting::new("log.message.timestamp.before.max.ms", Long(0))
            .on_topic("message.timestamp.before.max.ms")
            .default(NEVER)
            .synonyms(&[EITHER_DIRECTION]),
        /// How far ahead of the broker's clock a producer's timestamp may be.
        timestamp_after_max_ms: i64 = Setting::new("log.message.timestamp.after.max.ms", Long(0))
            .on_topic("message.timestamp.after.max.ms")
            .default("3600000")
            .synonyms(&[EITHER_DIRECTION]),

        /// Ringlog only. Whether `acks=all` is answered before the records are on disk, as in Kafka. Offset commits and
        /// transactions wait for the disk regardless.
        write_caching: bool = Setting::new("log.write.caching", Boolean).on_topic("write.caching").default("false"),
        /// The number of unflushed records at which an acknowledgement waits for a flush.
        flush_messages: u64 =
            Setting::new("log.flush.interval.messages", Long(1)).on_topic("flush.messages").default(NEVER),
        /// How long a record can remain unflushed.
        flush_ms: i64 = Setting::new("log.flush.interval.ms", Long(0))
            .on_topic("flush.ms")
            .default(NEVER)
            .synonyms(&[Synonym { name: "log.flush.scheduler.interval.ms", scale: 1 }]),
        /// The minimum ISR size for writes with `acks=all`, capped at the replication factor. If brokers have different
        /// defaults, the highest applies. Kafka's default is 1, which topics from data format 2 keep.
        min_insync_replicas: usize =
            Setting::new("min.insync.replicas", at_least(1)).on_topic("min.insync.replicas").default("2"),
        /// Whether an out-of-sync replica can become leader as a last resort, which can lose acknowledged records.
        unclean_leader_election: bool = Setting::new("unclean.leader.election.enable", Boolean)
            .on_topic("unclean.leader.election.enable")
            .default("false"),
        /// The leaders to throttle, as `partition:node`, or `*` for all.
        leader_throttled: Vec<String> = Setting::new(LEADER_THROTTLED, List).on_topic(LEADER_THROTTLED).default(""),
        /// The followers to throttle, as `partition:node`, or `*` for all.
        follower_throttled: Vec<String> =
            Setting::new(FOLLOWER_THROTTLED, List).on_topic(FOLLOWER_THROTTLED).default(""),
    }
}

/// The settings in force for one topic on this node.
#[derive(Debug, Clone, PartialEq)]
pub struct TopicConfig {
    pub log: Arc<LogConfig>,
    /// As this node's settings have it. What holds is each partition's `min_isr`.
    pub min_insync_replicas: usize,
    pub unclean_leader_election: bool,
    pub leader_throttled: ThrottledReplicas,
    pub follower_throttled: ThrottledReplicas,
}

impl TopicConfig {
    pub fn new(node: &BrokerConfig, layers: &Layers<'_>) -> Self {
        let settings = TopicSettings::resolve(layers);
        let limit = |value: i64| (0..i64::MAX).contains(&value).then_some(value);
        let has_policy = |policy: &str| settings.cleanup_policy.iter().any(|given| given == policy);

        let mut log = LogConfig::default();
        log.cleanup_policy =
            CleanupPolicy { delete: has_policy("delete"), compact: has_policy("compact") };
        log.retention_ms = settings.retention_ms.and_then(limit);
        log.retention_bytes = settings.retention_bytes;
        log.segment_bytes = settings.segment_bytes;
        log.segment_ms = settings.segment_ms;
        log.delete_retention_ms = settings.delete_retention_ms;
        log.min_compaction_lag_ms = settings.min_compaction_lag_ms;
        log.max_compaction_lag_ms = limit(settings.max_compaction_lag_ms);
        log.min_cleanable_dirty_ratio = settings.min_cleanable_dirty_ratio;
        log.max_message_bytes = settings.max_message_bytes;
        log.compression = match &*settings.compression {
            "uncompressed" => Some(Compression::None),
            "gzip" => Some(Compression::Gzip),
            "snappy" => Some(Compression::Snappy),
            "lz4" => Some(Compression::Lz4),
            "zstd" => Some(Compression::Zstd),
            _ => None,
        };
        log.timestamp_type = match &*settings.timestamp_type {
            "LogAppendTime" => TimestampType::LogAppendTime,
            _ => TimestampType::CreateTime,
        };
        log.timestamp_before_max_ms = limit(settings.timestamp_before_max_ms);
        log.timestamp_after_max_ms = limit(settings.timestamp_after_max_ms);
        log.write_caching = settings.write_caching;
        log.flush_messages =
            Some(settings.flush_messages).filter(|&count| count < i64::MAX.cast_unsigned());
        log.flush_ms = limit(settings.flush_ms);
        log.producer_id_expiration_ms = node.producer_id_expiration_ms.cast_signed();
        let replicas =
            |name, items| ThrottledReplicas::parse(name, items).expect("each layer was checked");
        Self {
            log: Arc::new(log),
            min_insync_replicas: settings.min_insync_replicas,
            unclean_leader_election: settings.unclean_leader_election,
            leader_throttled: replicas(LEADER_THROTTLED, &settings.leader_throttled),
            follower_throttled: replicas(FOLLOWER_THROTTLED, &settings.follower_throttled),
        }
    }

    /// Checks the rules that span several settings.
    pub fn check(layers: &Layers<'_>) -> Result<(), ConfigError> {
        let settings = TopicSettings::resolve(layers);
        ThrottledReplicas::parse(LEADER_THROTTLED, &settings.leader_throttled)?;
        ThrottledReplicas::parse(FOLLOWER_THROTTLED, &settings.follower_throttled)?;
        let own_retention = layers.topic.and_then(|own| own.get("retention.ms"));
        if let Some(text) = own_retention.filter(|_| settings.retention_ms < Some(-1)) {
            return Err(ConfigError::invalid("retention.ms", text, Long(-1)));
        }
        let (min, max) = (settings.min_compaction_lag_ms, settings.max_compaction_lag_ms);
        if min > max {
            let allowed = format!("at most max.compaction.lag.ms, which is {max}");
            return Err(ConfigError::invalid("min.compaction.lag.ms", &min.to_string(), allowed));
        }
        Ok(())
    }
}

/// Whose names a change to a live cluster uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConfigLevel {
    Topic,
    Broker,
}

impl ConfigLevel {
    /// The setting that can be changed under `name`.
    pub fn setting(self, name: &str) -> Result<&'static Setting, ConfigError> {
        let (own, of) = match self {
            Self::Topic => (IGNORED_TOPIC_SETTINGS, "of a topic"),
            Self::Broker => (ThrottleRates::SETTINGS, "that can be changed on a running broker"),
        };
        let settings = || TopicSettings::SETTINGS.iter().chain(own);
        settings().find(|setting| self.name_of(setting) == name).ok_or_else(|| {
            let under_another_name = settings().find(|setting| {
                setting.topic_name == Some(name)
                    || setting.spellings().any(|spelling| spelling.name == name)
            });
            let near_miss =
                || Suggestion::among(settings().map(|setting| self.name_of(setting)), name).0;
            let suggestion =
                under_another_name.map(|setting| self.name_of(setting)).or_else(near_miss);
            ConfigError::Unknown { name: name.to_owned(), of, suggestion }
        })
    }

    /// Checks a value, and gives it in its canonical spelling.
    pub fn checked(self, name: &str, text: &str) -> Result<String, ConfigError> {
        let setting = self.setting(name)?;
        let limit = if setting.kind == List { MAX_LIST_BYTES } else { MAX_VALUE_BYTES };
        if text.len() > limit {
            return Err(ConfigError::invalid(name, text, format!("at most {limit} bytes long")));
        }
        let value = setting
            .kind
            .parse(text)
            .ok_or_else(|| ConfigError::invalid(name, text, setting.kind))?;
        Ok(value.to_string())
    }

    /// Checks what a topic, or the brokers, would have with these layers.
    pub fn check(self, layers: &Layers<'_>) -> Result<(), ConfigError> {
        let retention = Self::Broker.setting("log.retention.ms")?;
        // Many take 0 to mean "no limit", and it would delete every record of every topic.
        if self == Self::Broker && layers.value(retention) == Some(Value::Integer(0)) {
            let name = layers.candidates(retention)[0].spelling.name;
            return Err(ConfigError::invalid(
                name,
                "0",
                "1 or more, or -1 to keep records for ever",
            ));
        }
        TopicConfig::check(layers)
    }

    pub fn can_change(self, setting: &Setting) -> bool {
        let is_rate = ThrottleRates::SETTINGS.iter().any(|rate| rate.name == setting.name);
        setting.topic_name.is_some() || (is_rate && self == Self::Broker)
    }

    pub fn name_of(self, setting: &Setting) -> &'static str {
        setting.topic_name.filter(|_| self == Self::Topic).unwrap_or(setting.name)
    }
}
