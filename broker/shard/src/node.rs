//! What all of a broker's shards share.

use std::io;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit};
use ringlog_common::semaphore::Semaphore;
use ringlog_common::token_bucket::TokenBuckets;
use ringlog_config::{BrokerConfig, Listener};
use ringlog_datadir::DataDirs;
use ringlog_quorum::ControllerHandle;
use ringlog_security::SecurityProtocol;

use super::log_ends::LogEndCheckpoint;
use super::throttle::ReplicationThrottle;
use super::workers::Workers;

/// Threads for disk work that a client waits for. They mostly sleep, so this is a queue depth.
const DISK_THREADS: usize = 8;

/// Threads for maintenance: enough that a round of flushes does not hold up deletion.
const MAINTENANCE_THREADS: usize = 3;

/// Maintenance gets about a tenth of a CPU that a shard also wants.
const MAINTENANCE_NICE: i32 = 10;

/// Up to this many, there is a codec thread for each shard. Each may hold a batch that has inflated to 128 MiB.
const CODEC_THREADS_MAX: usize = 16;

/// The partitions that all fetch sessions may remember together, at about 150 bytes each.
const FETCH_SESSION_PARTITIONS_MAX: usize = 1_000_000;

/// Logins that wait for a blocking step, such as salting a password, at a few milliseconds each.
/// More would hold up TLS handshakes for seconds.
const BLOCKING_LOGINS_MAX: usize = 256;

/// Descriptors set aside for listeners, locks, the metadata log and the worker threads' jobs.
const DESCRIPTORS_RESERVED: usize = 64;

/// What the metrics endpoint's connections take, with the files that they read.
const DESCRIPTORS_FOR_METRICS: usize = 40;

/// What an executor's rings and wake-ups take, with room for a connection that is being moved.
const DESCRIPTORS_PER_SHARD: usize = 10;

/// More open files than this would not make a shard faster.
const OPEN_FILES_PER_SHARD_MAX: usize = 32 * 1024;

/// The indexes that all shards may have mapped: half of what `vm.max_map_count` allows a process by
/// default. Stacks, rings and the heap need the rest.
const MAPPINGS_MAX: usize = 32 * 1024;

pub struct Node {
    pub config: Arc<BrokerConfig>,
    pub(crate) dirs: Arc<DataDirs>,
    pub controller: ControllerHandle,
    pub connections: Semaphore,
    /// The limit of `connections`.
    pub connection_descriptors: usize,
    pub blocking_logins: Semaphore,
    pub client_buckets: TokenBuckets,
    pub fetch_sessions: Semaphore,
    pub fetch_session_partitions: Semaphore,
    pub(super) leader_throttle: ReplicationThrottle,
    pub follower_throttle: ReplicationThrottle,
    /// For handshakes and hashing passwords. It has no threads unless a listener is secured.
    pub crypto: Workers,
    pub(super) codecs: Workers,
    pub(super) disk: Workers,
    pub(super) maintenance: Workers,
    pub(super) cleaner: Workers,
    /// Puts together what `ringlog top` asks for, one answer at a time.
    pub reporter: Workers,
    pub(super) open_files_per_shard: usize,
    pub(super) mappings_per_shard: usize,
    pub(super) pinned_ranges_per_shard: usize,
    pub log_ends: LogEndCheckpoint,
}

impl Node {
    pub fn new(
        config: Arc<BrokerConfig>,
        dirs: Arc<DataDirs>,
        controller: ControllerHandle,
    ) -> io::Result<Self> {
        // The open-file limit is divided up, so that no use can run another out: half for
        // connections, three eighths for cached files, an eighth for files that sends have pinned.
        let limit = usize::try_from(getrlimit(Resource::RLIMIT_NOFILE)?.0).unwrap_or(usize::MAX);
        let for_metrics =
            config.monitoring.listener.as_ref().map_or(0, |_| DESCRIPTORS_FOR_METRICS);
        let reserved = DESCRIPTORS_RESERVED + for_metrics + DESCRIPTORS_PER_SHARD * config.shards;
        let eighth = (limit.saturating_sub(reserved) / 8).max(config.shards);

        Ok(Self {
            connections: Semaphore::new(4 * eighth),
            connection_descriptors: 4 * eighth,
            blocking_logins: Semaphore::new(BLOCKING_LOGINS_MAX),
            client_buckets: TokenBuckets::new(config.clients.burst()),
            fetch_sessions: Semaphore::new(config.max_incremental_fetch_session_cache_slots),
            fetch_session_partitions: Semaphore::new(FETCH_SESSION_PARTITIONS_MAX),
            leader_throttle: ReplicationThrottle::default(),
            follower_throttle: ReplicationThrottle::default(),
            crypto: Workers::start("crypto", crypto_threads(&config), 0)?,
            codecs: Workers::start("codec", config.shards.min(CODEC_THREADS_MAX), 0)?,
            disk: Workers::start("disk", DISK_THREADS, 0)?,
            maintenance: Workers::start("maintenance", MAINTENANCE_THREADS, MAINTENANCE_NICE)?,
            cleaner: Workers::start("cleaner", 1, MAINTENANCE_NICE)?,
            reporter: Workers::start("reporter", 1, MAINTENANCE_NICE)?,
            open_files_per_shard: (3 * eighth / config.shards).min(OPEN_FILES_PER_SHARD_MAX),
            mappings_per_shard: MAPPINGS_MAX / config.shards,
            pinned_ranges_per_shard: eighth / config.shards,
            log_ends: LogEndCheckpoint::load(config.node_id, dirs.clone()),
            config,
            dirs,
            controller,
        })
    }
}

/// A storm of new connections can take no more than about a third of the CPUs from the shards.
fn crypto_threads(config: &BrokerConfig) -> usize {
    let is_secured = |listener: &Listener| listener.protocol != SecurityProtocol::Plaintext;
    if config.listeners.iter().any(is_secured) { config.shards.div_ceil(2) } else { 0 }
}
