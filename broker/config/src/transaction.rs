//! The settings of transactions and of the topic that records them.

use super::limits::{MAX_PARTITIONS_PER_TOPIC, MIN_SEGMENT_BYTES};
use super::macros::settings;
use super::setting::Setting;
use super::value::ConfigType::{Boolean, Int};
use super::value::at_least;

settings! {
    /// The settings of the transaction coordinators.
    pub struct TransactionConfig {
        /// The maximum for a producer's `transaction.timeout.ms`.
        max_timeout_ms: i32 = Setting::new("transaction.max.timeout.ms", at_least(1)).default("900000"),
        /// The minimum interval between checks for timed-out transactions.
        timeout_check_interval_ms: i32 =
            Setting::new("transaction.abort.timed.out.transaction.cleanup.interval.ms", at_least(1)).default("10000"),
        /// How long an unused transactional ID is kept.
        id_expiration_ms: i64 = Setting::new("transactional.id.expiration.ms", at_least(1)).default("604800000"),
        /// How often expired transactional IDs are removed.
        id_expiration_check_interval_ms: i32 =
            Setting::new("transaction.remove.expired.transaction.cleanup.interval.ms", at_least(1)).default("3600000"),
        /// Whether a partition verifies an older client's first transactional write with the coordinator. Newer clients
        /// are always verified.
        verify_partitions: bool = Setting::new("transaction.partition.verification.enable", Boolean).default("true"),
        /// The number of partitions for a new `__transaction_state`.
        topic_num_partitions: i32 =
            Setting::new("transaction.state.log.num.partitions", Int(1, MAX_PARTITIONS_PER_TOPIC)).default("50"),
        /// The replication factor of `__transaction_state`. A smaller cluster reaches it as brokers join.
        topic_replication_factor: i16 =
            Setting::new("transaction.state.log.replication.factor", Int(1, 32767)).default("3"),
        /// The `min.insync.replicas` for a new `__transaction_state`.
        topic_min_isr: i32 = Setting::new("transaction.state.log.min.isr", at_least(1)).default("2"),
        /// The segment size for a new `__transaction_state`.
        topic_segment_bytes: i32 =
            Setting::new("transaction.state.log.segment.bytes", at_least(MIN_SEGMENT_BYTES)).default("104857600"),
    }
}
