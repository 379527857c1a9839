//! The settings of consumer groups and their committed offsets.

use super::ConfigError;
use super::limits::{MAX_PARTITIONS_PER_TOPIC, MIN_SEGMENT_BYTES};
use super::macros::settings;
use super::setting::Setting;
use super::value::ConfigType::{Int, ListOf, Long, OneOf};
use super::value::at_least;

settings! {
    /// The settings of the group coordinators.
    pub struct GroupConfig {
        /// The minimum session timeout in a classic group.
        min_session_timeout_ms: i32 = Setting::new("group.min.session.timeout.ms", at_least(0)).default("6000"),
        /// The maximum session timeout in a classic group.
        max_session_timeout_ms: i32 = Setting::new("group.max.session.timeout.ms", at_least(1)).default("1800000"),
        /// How long an empty classic group waits for more members before it rebalances.
        initial_rebalance_delay_ms: i32 = Setting::new("group.initial.rebalance.delay.ms", at_least(0)).default("3000"),
        /// The maximum size of a classic group.
        max_size: usize = Setting::new("group.max.size", at_least(1)).default("2147483647"),

        /// The session timeout in the consumer protocol.
        consumer_session_timeout_ms: i32 =
            Setting::new("group.consumer.session.timeout.ms", at_least(1)).default("45000"),
        /// The minimum for `group.consumer.session.timeout.ms`.
        consumer_min_session_timeout_ms: i32 =
            Setting::new("group.consumer.min.session.timeout.ms", at_least(1)).default("45000"),
        /// The maximum for `group.consumer.session.timeout.ms`.
        consumer_max_session_timeout_ms: i32 =
            Setting::new("group.consumer.max.session.timeout.ms", at_least(1)).default("60000"),
        /// The heartbeat interval in the consumer protocol.
        consumer_heartbeat_interval_ms: i32 =
            Setting::new("group.consumer.heartbeat.interval.ms", at_least(1)).default("5000"),
        /// The minimum for `group.consumer.heartbeat.interval.ms`.
        consumer_min_heartbeat_interval_ms: i32 =
            Setting::new("group.consumer.min.heartbeat.interval.ms", at_least(1)).default("5000"),
        /// The maximum for `group.consumer.heartbeat.interval.ms`.
        consumer_max_heartbeat_interval_ms: i32 =
            Setting::new("group.consumer.max.heartbeat.interval.ms", at_least(1)).default("15000"),
        /// The maximum size of a group in the consumer protocol.
        consumer_max_size: usize = Setting::new("group.consumer.max.size", at_least(1)).default("2147483647"),
        /// The available server-side assignors. The first is the default.
        consumer_assignors: Vec<String> =
            Setting::new("group.consumer.assignors", ListOf(&["uniform", "range"])).default("uniform,range"),
        /// The directions in which a live group can change protocols.
        consumer_migration_policy: String = Setting::new(
            "group.consumer.migration.policy",
            OneOf(&["bidirectional", "upgrade", "downgrade", "disabled"]),
        )
        .default("bidirectional"),

        /// The maximum size of a committed offset's metadata.
        offset_metadata_max_bytes: usize = Setting::new("offset.metadata.max.bytes", at_least(0)).default("4096"),
        /// How long offsets are kept after they are no longer in use.
        offsets_retention_minutes: i64 = Setting::new("offsets.retention.minutes", at_least(1)).default("10080"),
        /// How often expired offsets are removed.
        offsets_retention_check_interval_ms: i64 =
            Setting::new("offsets.retention.check.interval.ms", Long(1)).default("600000"),
        /// The number of partitions for a new `__consumer_offsets`.
        offsets_topic_num_partitions: i32 =
            Setting::new("offsets.topic.num.partitions", Int(1, MAX_PARTITIONS_PER_TOPIC)).default("50"),
        /// The replication factor of `__consumer_offsets`. A smaller cluster reaches it as brokers join.
        offsets_topic_replication_factor: i16 =
            Setting::new("offsets.topic.replication.factor", Int(1, 32767)).default("3"),
        /// The segment size for a new `__consumer_offsets`.
        offsets_topic_segment_bytes: i32 =
            Setting::new("offsets.topic.segment.bytes", at_least(MIN_SEGMENT_BYTES)).default("104857600"),
    }
}

impl GroupConfig {
    /// Checks the rules that span several settings.
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        if self.consumer_assignors.is_empty() {
            return Err(ConfigError::invalid(
                "group.consumer.assignors",
                "",
                "uniform, range or both",
            ));
        }
        ascending(&[
            ("group.min.session.timeout.ms", self.min_session_timeout_ms),
            ("group.max.session.timeout.ms", self.max_session_timeout_ms),
        ])?;
        ascending(&[
            ("group.consumer.min.session.timeout.ms", self.consumer_min_session_timeout_ms),
            ("group.consumer.session.timeout.ms", self.consumer_session_timeout_ms),
            ("group.consumer.max.session.timeout.ms", self.consumer_max_session_timeout_ms),
        ])?;
        ascending(&[
            ("group.consumer.min.heartbeat.interval.ms", self.consumer_min_heartbeat_interval_ms),
            ("group.consumer.heartbeat.interval.ms", self.consumer_heartbeat_interval_ms),
            ("group.consumer.max.heartbeat.interval.ms", self.consumer_max_heartbeat_interval_ms),
        ])?;
        let (interval_ms, timeout_ms) =
            (self.consumer_heartbeat_interval_ms, self.consumer_session_timeout_ms);
        if interval_ms >= timeout_ms {
            return Err(ConfigError::invalid(
                "group.consumer.heartbeat.interval.ms",
                &interval_ms.to_string(),
                format!("less than group.consumer.session.timeout.ms, which is {timeout_ms}"),
            ));
        }
        Ok(())
    }
}

fn ascending(settings: &[(&str, i32)]) -> Result<(), ConfigError> {
    for (&(name, value), &(next_name, next)) in settings.iter().zip(&settings[1..]) {
        if value > next {
            return Err(ConfigError::invalid(
                name,
                &value.to_string(),
                format!("at most {next_name}, which is {next}"),
            ));
        }
    }
    Ok(())
}
