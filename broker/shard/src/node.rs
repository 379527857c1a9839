//! What all of a broker's shards share.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit};
use ringlog_common::semaphore::Semaphore;
use ringlog_common::token_bucket::{TokenBucket, TokenBuckets};
use ringlog_config::BrokerConfig;
use ringlog_datadir::DataDirs;
use ringlog_quorum::ControllerHandle;

use super::cleaner::Cleaner;
use super::disk::Disk;
use super::leftovers::LeftoverJournals;
use super::log_ends::LogEndCheckpoint;
use super::mover::Mover;
use super::placement::PlacementLock;
use super::shared_limit::SharedLimit;
use super::throttle::ReplicationThrottle;
use super::workers::{MAINTENANCE_NICE, Workers};

/// Threads for work that is too long for a shard, and belongs to no one disk. There is one for each shard beyond that.
const BLOCKING_THREADS_MIN: usize = 8;

/// Up to this many, each pool of codec threads has one for each shard. A slow one may hold a batch that has inflated to
/// 128 MiB.
const CODEC_THREADS_MAX: usize = 16;

/// The partitions and topics that all fetch sessions may remember together, at up to 1 KB each.
const FETCH_SESSION_PARTITIONS_MAX: usize = 400_000;

/// The same for what is remembered of fetches without a session, which only saves work.
const SESSIONLESS_PARTITIONS_MAX: usize = 200_000;

/// Logins that wait for a blocking step, such as salting a password, at a few milliseconds each.
/// More would hold up TLS handshakes for seconds.
const BLOCKING_LOGINS_MAX: usize = 256;

/// Descriptors set aside for listeners, locks, the metadata log and the worker threads' jobs.
const DESCRIPTORS_RESERVED: usize = 64;

/// What the metrics endpoint's connections take, with the files that they read.
const DESCRIPTORS_FOR_METRICS: usize = 40;

/// What an executor's rings, wake-ups and scheduling statistics take, with room for a connection that is being moved.
const DESCRIPTORS_PER_SHARD: usize = 11;

/// The files of a journal that has grown to its limit.
const DESCRIPTORS_PER_JOURNAL: usize = 13;

/// More open files than this for each shard would not make a node faster.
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
    pub sessionless_partitions: Semaphore,
    pub(super) leader_throttle: ReplicationThrottle,
    pub follower_throttle: ReplicationThrottle,
    /// For handshakes and hashing passwords.
    pub crypto: Workers,
    pub(super) codecs: Workers,
    pub(super) slow_codecs: Workers,
    pub(super) blocking: Workers,
    /// In the order of `log.dirs`.
    pub disks: Vec<Arc<Disk>>,
    /// By the positions of the source and the destination in `disks`.
    pub movers: Vec<Vec<Mover>>,
    pub cleaner: Cleaner,
    pub scrubber_rate: Option<TokenBucket>,
    /// Puts together what `ringlog top` asks for, one answer at a time.
    pub reporter: Workers,
    pub(super) open_files: SharedLimit,
    pub(super) mappings: SharedLimit,
    pub(super) pinned_files: SharedLimit,
    pub log_ends: LogEndCheckpoint,
    pub leftovers: LeftoverJournals,
    pub placement_lock: PlacementLock,
}

impl Node {
    pub fn new(
        config: Arc<BrokerConfig>,
        dirs: Arc<DataDirs>,
        controller: ControllerHandle,
        leftovers: LeftoverJournals,
    ) -> io::Result<Self> {
        // The open-file limit is divided up, so that no use can run another out: half for
        // connections, three eighths for cached files, an eighth for files that sends have pinned.
        let limit = usize::try_from(getrlimit(Resource::RLIMIT_NOFILE)?.0).unwrap_or(usize::MAX);
        let for_metrics =
            config.monitoring.listener.as_ref().map_or(0, |_| DESCRIPTORS_FOR_METRICS);
        let per_shard = DESCRIPTORS_PER_SHARD + DESCRIPTORS_PER_JOURNAL * config.log_dirs.len();
        let reserved = DESCRIPTORS_RESERVED + for_metrics + per_shard * config.shards;
        let eighth = (limit.saturating_sub(reserved) / 8).max(config.shards);
        let shards = config.shards;
        let disks = dirs.paths().zip(dirs.stalls());
        let disks = Vec::from_iter(disks.map(|(path, stalls)| Disk::new(path, stalls, shards)));
        let movers_from = |source| disks.iter().map(|it| Mover::new(source, it)).collect();

        Ok(Self {
            connections: Semaphore::new(4 * eighth),
            connection_descriptors: 4 * eighth,
            blocking_logins: Semaphore::new(BLOCKING_LOGINS_MAX),
            client_buckets: TokenBuckets::new(config.clients.burst()),
            fetch_sessions: Semaphore::new(config.max_incremental_fetch_session_cache_slots),
            fetch_session_partitions: Semaphore::new(FETCH_SESSION_PARTITIONS_MAX),
            sessionless_partitions: Semaphore::new(SESSIONLESS_PARTITIONS_MAX),
            leader_throttle: ReplicationThrottle::default(),
            follower_throttle: ReplicationThrottle::default(),
            // A storm of new connections can take no more than about a third of the CPUs from the shards.
            crypto: Workers::new("crypto", shards.div_ceil(2), 0),
            codecs: Workers::new("codec", shards.min(CODEC_THREADS_MAX), 0),
            slow_codecs: Workers::new("slow-codec", shards.min(CODEC_THREADS_MAX), 0),
            blocking: Workers::new("blocking", shards.max(BLOCKING_THREADS_MIN), 0),
            movers: disks.iter().map(movers_from).collect(),
            disks,
            cleaner: Cleaner::new(&config),
            scrubber_rate: (config.log_scrubber_io_max_bytes_per_second)
                .map(|rate| TokenBucket::new(rate, Duration::ZERO, Instant::now())),
            reporter: Workers::new("reporter", 1, MAINTENANCE_NICE),
            open_files: SharedLimit::new(
                (3 * eighth).min(OPEN_FILES_PER_SHARD_MAX * shards),
                shards,
            ),
            mappings: SharedLimit::new(MAPPINGS_MAX, shards),
            pinned_files: SharedLimit::new(eighth, shards),
            log_ends: LogEndCheckpoint::load(config.node_id, dirs.clone()),
            leftovers,
            placement_lock: PlacementLock::default(),
            config,
            dirs,
            controller,
        })
    }
}
