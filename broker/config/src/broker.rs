//! The settings of a node as a whole, fixed for as long as it runs.

use std::path::PathBuf;
use std::time::Duration;

use ringlog_protocol::NodeId;
use ringlog_security::Secret;
use ringlog_security::tls::ServerTls;

use super::limits::MAX_PARTITIONS_PER_TOPIC;
use super::macros::settings;
use super::sasl::SaslSettings;
use super::setting::{Setting, Synonym};
use super::value::ConfigType::{Boolean, Double, Int, List, Long, Password, Text};
use super::value::at_least;
use super::{
    ConfigError, GroupConfig, Layers, Listener, Properties, QuorumConfig, TransactionConfig,
    monitoring,
};

/// The default of `default.replication.factor`: with three, one can fail while two still take writes.
pub const DEFAULT_REPLICAS: i16 = 3;

/// Each shard is a thread with a queue from every other; no machine has use for more.
pub(super) const MAX_SHARDS: i32 = 1024;

settings! {
    /// Everything that a node was started with.
    pub struct BrokerConfig {
        /// The node's ID, which cannot change after the first start.
        node_id: NodeId = Setting::new("node.id", at_least(0))
            .default("1")
            .unset_by("-1")
            .synonyms(&[Synonym { name: "broker.id", scale: 1 }]),
        /// The broker's rack, which is used to place replicas.
        rack: Option<String> = Setting::new("broker.rack", Text),
        /// The data directories. Kafka's default is `/tmp/kafka-logs`.
        log_dirs: Vec<PathBuf> = Setting::new("log.dirs", List)
            .default("data")
            .synonyms(&[Synonym { name: "log.dir", scale: 1 }]),
        /// Ringlog only. The number of shards. The default is one per available CPU, within a container's CPU quota.
        shards: usize = Setting::new("shards", Int(1, MAX_SHARDS)),
        /// Ringlog only. Whether each shard is pinned to a CPU. By default they are if the process is confined to some of the machine's CPUs, and has one shard for each.
        pin_shards: Option<bool> = Setting::new("shards.pin", Boolean),
        /// Ringlog only. Whether a busy shard hands partitions over to shards that are much less busy.
        balance_shards: bool = Setting::new("shards.balance.enable", Boolean).default("true"),
        /// Ringlog only. How often a shard with traffic measures its load. An imbalance has to last for five of these.
        balance_interval_ms: u64 = Setting::new("shards.balance.interval.ms", Int(1, 3_600_000)).default("1000"),
        /// Ringlog only. A shard that uses less than this percentage of a CPU keeps its partitions.
        balance_min_busy_percent: u32 = Setting::new("shards.balance.min.busy.percent", Int(0, 100)).default("50"),
        /// Ringlog only. For testing: hands over every partition with traffic in every interval, whatever the load.
        balance_shuffle: bool = Setting::new("shards.balance.shuffle", Boolean).default("false"),

        /// Whether a metadata request can create a missing topic.
        auto_create_topics: bool = Setting::new("auto.create.topics.enable", Boolean).default("true"),
        /// Whether topics can be deleted.
        delete_topics: bool = Setting::new("delete.topic.enable", Boolean).default("true"),
        /// The default number of partitions per topic.
        num_partitions: i32 = Setting::new("num.partitions", Int(1, MAX_PARTITIONS_PER_TOPIC)).default("1"),
        /// The default number of replicas. If this is unset, topics in a smaller cluster get one per broker, and gain
        /// more as brokers join. Kafka's default is 1.
        default_replication_factor: i16 = Setting::new("default.replication.factor", Int(1, 32767)).default("3"),
        /// Ringlog only. The maximum number of partitions in the cluster. Internal topics can exceed it.
        max_partitions: usize = Setting::new("max.partitions", at_least(1)).default("100000"),
        /// Whether leadership returns to the preferred replica when that is in sync.
        auto_leader_rebalance: bool = Setting::new("auto.leader.rebalance.enable", Boolean).default("true"),
        /// How often the controller checks preferred leaders. Kafka's default is 300.
        leader_imbalance_check_interval_seconds: u64 =
            Setting::new("leader.imbalance.check.interval.seconds", Long(1)).default("5"),

        /// The maximum size of a request.
        socket_request_max_bytes: usize = Setting::new("socket.request.max.bytes", at_least(1)).default("104857600"),
        /// The socket send buffer. By default the kernel sizes it, which is usually faster than Kafka's 102400.
        socket_send_buffer_bytes: Option<usize> = Setting::new("socket.send.buffer.bytes", at_least(1)).unset_by("-1"),
        /// The socket receive buffer. By default the kernel sizes it.
        socket_receive_buffer_bytes: Option<usize> =
            Setting::new("socket.receive.buffer.bytes", at_least(1)).unset_by("-1"),
        /// The memory for unanswered requests, which is at least `socket.request.max.bytes`. Unlike in Kafka, -1
        /// selects the default.
        queued_max_request_bytes: usize =
            Setting::new("queued.max.request.bytes", Long(1)).default("268435456").unset_by("-1"),
        /// The maximum record bytes per fetch response. The first batch is always sent.
        fetch_max_bytes: usize = Setting::new("fetch.max.bytes", at_least(1024)).default("57671680"),
        /// The maximum number of incremental fetch sessions.
        max_incremental_fetch_session_cache_slots: usize =
            Setting::new("max.incremental.fetch.session.cache.slots", at_least(0)).default("1000"),
        /// The maximum number of partitions per DescribeTopicPartitions response.
        max_request_partition_size_limit: usize =
            Setting::new("max.request.partition.size.limit", at_least(1)).default("2000"),
        /// How long a connection can be idle, unless it is waiting for a response. A negative value means no limit.
        connections_max_idle_ms: Option<u64> =
            Setting::new("connections.max.idle.ms", Long(i64::MIN)).default("600000"),
        /// The maximum number of client connections.
        max_connections: usize = Setting::new("max.connections", at_least(0)).default("2147483647").per_listener(),

        /// How long a follower can lag before it leaves the ISR.
        replica_lag_time_max_ms: i64 = Setting::new("replica.lag.time.max.ms", Long(1)).default("30000"),
        /// The maximum bytes per partition in a replica fetch. The first batch is always sent.
        replica_fetch_max_bytes: i32 = Setting::new("replica.fetch.max.bytes", at_least(0)).default("1048576"),
        /// The maximum record bytes per replica fetch.
        replica_fetch_response_max_bytes: i32 =
            Setting::new("replica.fetch.response.max.bytes", at_least(0)).default("10485760"),
        /// How long a replica fetch waits for new records.
        replica_fetch_wait_max_ms: i32 = Setting::new("replica.fetch.wait.max.ms", at_least(1)).default("500"),
        /// The maximum back-off after a failed replica fetch. It doubles from 5 ms.
        replica_fetch_backoff_ms: u64 = Setting::new("replica.fetch.backoff.ms", at_least(0)).default("1000"),

        /// How long after start-up retention first runs.
        log_initial_task_delay_ms: u64 = Setting::new("log.initial.task.delay.ms", Long(0)).default("30000"),
        /// How often retention runs.
        log_retention_check_interval_ms: u64 =
            Setting::new("log.retention.check.interval.ms", Long(1)).default("300000"),
        /// How long a deleted segment stays readable for the responses that are being sent from it.
        log_segment_delete_delay_ms: u64 = Setting::new("log.segment.delete.delay.ms", Long(0)).default("60000"),
        /// Ringlog only. How often records that write caching has left unflushed are flushed to disk, and checkpoints are considered. -1 leaves flushing to the kernel, as Kafka does.
        log_flush_background_interval_ms: Option<u64> =
            Setting::new("log.flush.background.interval.ms", Long(-1)).default("5000"),
        /// Ringlog only. How fast the scrubber reads logs to find corruption. -1 disables it.
        log_scrubber_io_max_bytes_per_second: Option<u64> =
            Setting::new("log.scrubber.io.max.bytes.per.second", Long(1024)).default("16777216").unset_by("-1"),
        /// Ringlog only. The minimum pause before each scrubber pass. The pause is also at least five times the
        /// previous pass.
        log_scrubber_backoff_ms: u64 = Setting::new("log.scrubber.backoff.ms", Long(10)).default("30000"),
        /// Whether compaction runs.
        log_cleaner_enable: bool = Setting::new("log.cleaner.enable", Boolean).default("true"),
        /// How long the cleaner sleeps when no log needs compaction.
        log_cleaner_backoff_ms: u64 = Setting::new("log.cleaner.backoff.ms", Long(0)).default("15000"),
        /// The cleaner's memory for keys. A log with more keys needs more passes.
        log_cleaner_dedupe_buffer_bytes: usize =
            Setting::new("log.cleaner.dedupe.buffer.size", Long(1_048_577)).default("134217728"),
        /// The cleaner's maximum I/O rate. The default is no limit.
        log_cleaner_io_max_bytes_per_second: Option<f64> =
            Setting::new("log.cleaner.io.max.bytes.per.second", Double(1.0, f64::MAX)).unset_by("1.7976931348623157E308"),
        /// How long a partition remembers an idle idempotent producer.
        producer_id_expiration_ms: u64 = Setting::new("producer.id.expiration.ms", at_least(1)).default("86400000"),
        /// How often expired producers are removed.
        producer_id_expiration_check_interval_ms: u64 =
            Setting::new("producer.id.expiration.check.interval.ms", at_least(1)).default("600000"),

        /// The secret that encrypts mirror link credentials. By default, the node generates a key in `secrets.key`.
        password_encoder_secret: Option<Secret> = Setting::new("password.encoder.secret", Password),
        /// The previous `password.encoder.secret`, which is needed for one start after a change.
        password_encoder_old_secret: Option<Secret> = Setting::new("password.encoder.old.secret", Password),
    }
    derived {
        /// The listeners that clients connect to; empty only if the node is not a broker.
        listeners: Vec<Listener>,
        /// The name of the listener on which followers reach leaders.
        inter_broker_listener: String,
        peers: super::PeerConfig,
        quorum: QuorumConfig,
        groups: GroupConfig,
        transactions: TransactionConfig,
        access: super::AccessConfig,
        sasl: super::sasl::SaslConfig,
        clients: super::clients::ClientLimits,
        monitoring: super::MonitoringConfig,
        /// The checked text of what was set, from which topics take their defaults.
        properties: Properties,
    }
}

impl BrokerConfig {
    /// Whatever accepts TLS on this node, by the name of its listener.
    pub fn tls_servers(&self) -> impl Iterator<Item = (&str, &ServerTls)> {
        let listeners = self.listeners.iter().chain(&self.quorum.listener);
        let all = listeners.map(|listener| (&*listener.name, &listener.tls));
        all.chain([(monitoring::LISTENER_NAME, &self.monitoring.tls)])
            .filter_map(|(name, tls)| Some((name, &tls.as_ref()?.server)))
    }

    pub fn leader_imbalance_check_interval(&self) -> Duration {
        Duration::from_secs(self.leader_imbalance_check_interval_seconds)
    }

    /// Whether `default.replication.factor` was set, and so holds however few the brokers are.
    pub fn has_explicit_replication_factor(&self) -> bool {
        self.properties.contains_key("default.replication.factor")
    }

    pub(super) fn has_explicit_log_dirs(&self) -> bool {
        ["log.dirs", "log.dir"].iter().any(|name| self.properties.contains_key(*name))
    }

    /// Checks the rules that a setting's type and bounds cannot express.
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        if self.log_dirs.is_empty() {
            return Err(ConfigError::invalid(
                "log.dirs",
                "",
                "a comma-separated list of at least one directory",
            ));
        }
        if self.log_flush_background_interval_ms == Some(0) {
            return Err(ConfigError::invalid(
                "log.flush.background.interval.ms",
                "0",
                "1 or more, or -1 for never",
            ));
        }
        let (wait_ms, lag_ms) = (self.replica_fetch_wait_max_ms, self.replica_lag_time_max_ms);
        if i64::from(wait_ms) > lag_ms {
            let allowed = format!(
                "at most replica.lag.time.max.ms, which is {lag_ms}, or idle followers would fall out of sync"
            );
            return Err(ConfigError::invalid(
                "replica.fetch.wait.max.ms",
                &wait_ms.to_string(),
                allowed,
            ));
        }
        let delay_ms = SaslSettings::resolve(&Layers::of_file(&self.properties)).failure_delay_ms;
        if let Some(idle_ms) = self.connections_max_idle_ms.filter(|&idle_ms| idle_ms <= delay_ms) {
            let allowed = format!(
                "more than connection.failed.authentication.delay.ms, which is {delay_ms}, or -1 for ever"
            );
            return Err(ConfigError::invalid(
                "connections.max.idle.ms",
                &idle_ms.to_string(),
                allowed,
            ));
        }
        match self.properties.get("broker.id") {
            Some(id) if *id != self.node_id.to_string() => Err(ConfigError::invalid(
                "broker.id",
                id,
                format!("the same as node.id, which is {}", self.node_id),
            )),
            _ => Ok(()),
        }
    }
}
