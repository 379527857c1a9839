//! The settings of consumer groups and their committed offsets.

use super::broker::MAX_PARTITIONS_PER_TOPIC;
use super::setting::{Setting, settings};
use super::value::Kind::{Int, ListOf, Long, OneOf};
use super::value::at_least;
use super::{ConfigError, MIN_SEGMENT_BYTES};

settings! {
    /// What the group coordinators work by.
    pub struct GroupConfig {
        /// The shortest session that a member of a classic group may ask for.
        min_session_timeout_ms: i32 = Setting::new("group.min.session.timeout.ms", at_least(0)).default("6000"),
        /// The longest session that a member of a classic group may ask for.
        max_session_timeout_ms: i32 = Setting::new("group.max.session.timeout.ms", at_least(1)).default("1800000"),
        /// How long an empty classic group waits for more members before its first rebalance.
        initial_rebalance_delay_ms: i32 = Setting::new("group.initial.rebalance.delay.ms", at_least(0)).default("3000"),
        /// The most members in a classic group.
        max_size: usize = Setting::new("group.max.size", at_least(1)).default("2147483647"),

        /// How long a member that uses the consumer protocol may go without a heartbeat.
        consumer_session_timeout_ms: i32 =
            Setting::new("group.consumer.session.timeout.ms", at_least(1)).default("45000"),
        /// The least that `group.consumer.session.timeout.ms` may be.
        consumer_min_session_timeout_ms: i32 =
            Setting::new("group.consumer.min.session.timeout.ms", at_least(1)).default("45000"),
        /// The most that `group.consumer.session.timeout.ms` may be.
        consumer_max_session_timeout_ms: i32 =
            Setting::new("group.consumer.max.session.timeout.ms", at_least(1)).default("60000"),
        /// How often members that use the consumer protocol are told to send heartbeats.
        consumer_heartbeat_interval_ms: i32 =
            Setting::new("group.consumer.heartbeat.interval.ms", at_least(1)).default("5000"),
        /// The least that `group.consumer.heartbeat.interval.ms` may be.
        consumer_min_heartbeat_interval_ms: i32 =
            Setting::new("group.consumer.min.heartbeat.interval.ms", at_least(1)).default("5000"),
        /// The most that `group.consumer.heartbeat.interval.ms` may be.
        consumer_max_heartbeat_interval_ms: i32 =
            Setting::new("group.consumer.max.heartbeat.interval.ms", at_least(1)).default("15000"),
        /// The most members in a group that uses the consumer protocol.
        consumer_max_size: usize = Setting::new("group.consumer.max.size", at_least(1)).default("2147483647"),
        /// The assignors that members may ask for. The first is used when they ask for none.
        consumer_assignors: Vec<String> =
            Setting::new("group.consumer.assignors", ListOf(&["uniform", "range"])).default("uniform,range"),
        /// Which way a live group may move between the classic and the consumer protocol.
        consumer_migration_policy: String = Setting::new(
            "group.consumer.migration.policy",
            OneOf(&["bidirectional", "upgrade", "downgrade", "disabled"]),
        )
        .default("bidirectional"),

        /// The longest metadata that a committed offset may carry.
        offset_metadata_max_bytes: usize = Setting::new("offset.metadata.max.bytes", at_least(0)).default("4096"),
        /// How long offsets are kept once their group is empty, or after a commit from outside a group.
        offsets_retention_minutes: i64 = Setting::new("offsets.retention.minutes", at_least(1)).default("10080"),
        /// How often expired offsets are looked for.
        offsets_retention_check_interval_ms: i64 =
            Setting::new("offsets.retention.check.interval.ms", Long(1)).default("600000"),
        /// The partitions that `__consumer_offsets` is created with.
        offsets_topic_num_partitions: i32 =
            Setting::new("offsets.topic.num.partitions", Int(1, MAX_PARTITIONS_PER_TOPIC)).default("50"),
        /// The replicas that `__consumer_offsets` has. While there are fewer brokers it has one on each, and gains one
        /// on each broker that joins.
        offsets_topic_replication_factor: i16 =
            Setting::new("offsets.topic.replication.factor", Int(1, 32767)).default("3"),
        /// The segment size that `__consumer_offsets` is created with.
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
