//! What all of a broker's shards share. None of it is locked on the data path.

use std::io;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit};

use super::mailbox::{Mailbox, Messages};
use super::throttle::Throttle;
use super::workers::Workers;
use crate::config::BrokerConfig;
use crate::datadir::DataDirs;
use crate::quorum::ControllerHandle;
use crate::quota::Quota;

/// Threads for disk work that a client waits for. They mostly sleep, so this is a queue depth.
const DISK_THREADS: usize = 8;

/// Threads for upkeep: enough that a round of flushes does not hold up deletion.
const UPKEEP_THREADS: usize = 3;

/// Upkeep gets about a tenth of a CPU that a shard also wants.
const UPKEEP_NICE: i32 = 10;

/// The partitions that all fetch sessions may remember together, at about 150 bytes each.
const FETCH_SESSION_PARTITIONS_MAX: usize = 1_000_000;

/// Descriptors set aside for listeners, locks, the metadata log and the worker threads' jobs.
const DESCRIPTORS_RESERVED: usize = 64;

/// What an executor's rings and wake-ups take, with room for a connection that is being moved.
const DESCRIPTORS_PER_SHARD: usize = 8;

/// More open files than this would not make a shard faster.
const OPEN_FILES_PER_SHARD_MAX: usize = 32 * 1024;

pub(crate) struct Node {
    pub(crate) config: Arc<BrokerConfig>,
    pub(crate) dirs: Arc<DataDirs>,
    pub(crate) controller: ControllerHandle,
    pub(crate) mailboxes: Vec<Mailbox>,
    pub(crate) connections: Quota,
    pub(crate) fetch_sessions: Quota,
    pub(crate) fetch_session_partitions: Quota,
    pub(super) leader_throttle: Throttle,
    pub(crate) follower_throttle: Throttle,
    pub(super) disk: Workers,
    pub(super) upkeep: Workers,
    pub(super) bulk: Workers,
    pub(super) open_files_per_shard: usize,
    pub(super) loans_per_shard: usize,
}

impl Node {
    /// Also returns the receiving side of each shard's mailbox.
    pub(crate) fn new(
        config: Arc<BrokerConfig>,
        dirs: Arc<DataDirs>,
        controller: ControllerHandle,
    ) -> io::Result<(Self, Vec<Messages>)> {
        // The open-file limit is divided up, so that no use can run another out: half for
        // connections, three eighths for cached files, an eighth for files lent to sends.
        let limit = usize::try_from(getrlimit(Resource::RLIMIT_NOFILE)?.0).unwrap_or(usize::MAX);
        let reserved = DESCRIPTORS_RESERVED + DESCRIPTORS_PER_SHARD * config.shards;
        let eighth = (limit.saturating_sub(reserved) / 8).max(config.shards);

        let (mailboxes, messages) = (0..config.shards).map(|_| Mailbox::new()).unzip();
        let node = Self {
            mailboxes,
            connections: Quota::new(config.max_connections.min(4 * eighth)),
            fetch_sessions: Quota::new(config.max_incremental_fetch_session_cache_slots),
            fetch_session_partitions: Quota::new(FETCH_SESSION_PARTITIONS_MAX),
            leader_throttle: Throttle::new(),
            follower_throttle: Throttle::new(),
            disk: Workers::start("disk", DISK_THREADS, 0)?,
            upkeep: Workers::start("upkeep", UPKEEP_THREADS, UPKEEP_NICE)?,
            bulk: Workers::start("cleaner", 1, UPKEEP_NICE)?,
            open_files_per_shard: (3 * eighth / config.shards).min(OPEN_FILES_PER_SHARD_MAX),
            loans_per_shard: eighth / config.shards,
            config,
            dirs,
            controller,
        };
        Ok((node, messages))
    }
}
