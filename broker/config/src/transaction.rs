//! The settings of transactions and of the topic that records them.

use super::MIN_SEGMENT_BYTES;
use super::broker::MAX_PARTITIONS_PER_TOPIC;
use super::setting::{Setting, settings};
use super::value::Kind::{Boolean, Int};
use super::value::at_least;

settings! {
    /// What the transaction coordinators work by.
    pub struct TransactionConfig {
        /// The longest `transaction.timeout.ms` that a producer may ask for.
        max_timeout_ms: i32 = Setting::new("transaction.max.timeout.ms", at_least(1)).default("900000"),
        /// The least time between two searches for transactions that have timed out.
        timeout_check_interval_ms: i32 =
            Setting::new("transaction.abort.timed.out.transaction.cleanup.interval.ms", at_least(1)).default("10000"),
        /// How long a transactional id is remembered after its last transaction.
        id_expiration_ms: i64 = Setting::new("transactional.id.expiration.ms", at_least(1)).default("604800000"),
        /// How often expired transactional ids are looked for.
        id_expiration_check_interval_ms: i32 =
            Setting::new("transaction.remove.expired.transaction.cleanup.interval.ms", at_least(1)).default("3600000"),
        /// Whether a partition asks the coordinator before it takes the first write of a transaction. Producers
        /// that have an epoch for each transaction are always checked.
        verify_partitions: bool = Setting::new("transaction.partition.verification.enable", Boolean).default("true"),
        /// The partitions that `__transaction_state` is created with.
        topic_num_partitions: i32 =
            Setting::new("transaction.state.log.num.partitions", Int(1, MAX_PARTITIONS_PER_TOPIC)).default("50"),
        /// The replicas that `__transaction_state` is created with, or one on each broker until there are that many.
        topic_replication_factor: i16 =
            Setting::new("transaction.state.log.replication.factor", Int(1, 32767)).default("3"),
        /// The `min.insync.replicas` that `__transaction_state` is created with. It counts as no more than a partition has replicas.
        topic_min_isr: i32 = Setting::new("transaction.state.log.min.isr", at_least(1)).default("2"),
        /// The segment size that `__transaction_state` is created with.
        topic_segment_bytes: i32 =
            Setting::new("transaction.state.log.segment.bytes", at_least(MIN_SEGMENT_BYTES)).default("104857600"),
    }
}
