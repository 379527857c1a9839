//! The controller, which decides every change to the metadata, like Kafka's QuorumController. It has no I/O, no clock
//! and no unseeded randomness. It checks a command against the image and turns it into records, which it applies at
//! once so that the next command sees them. The driver takes the records, and must withhold the command's outcome until
//! they are committed.

mod acls;
mod alter_partition;
pub mod balancer;
mod brokers;
mod clients;
mod command;
mod damage;
mod defaults;
mod disks;
mod elections;
mod error;
mod features;
mod link_commands;
mod links;
mod log_summary;
mod merge_checkpoints;
mod mirrored;
mod partition_change;
mod placement;
mod reassignment;
mod recovery;
mod recovery_state;
mod sessions;
mod settings;
#[cfg(test)]
mod tests;
mod topics;

use std::ops::Range;
use std::time::{Duration, Instant};

use ringlog_metadata::records::{ClusterRecord, ProducerIdsRecord, Record};
use ringlog_metadata::{Image, id};

use recovery_state::Recoveries;
use sessions::BrokerSessions;

pub use brokers::{Heartbeat, Registration};
pub use clients::PasswordEdit;
pub use command::{Command, CommandHandler, EncodedCommand};
pub use elections::ElectionType;
pub use error::ControllerError;
pub use link_commands::{
    AddLink, AddNotices, AdvanceLink, AlterLink, FollowSource, LinkCommandResult,
};
pub use links::{MAX_LINKS, check_link};
pub use merge_checkpoints::{NewMergeCheckpoint, SaveMergeCheckpoints};
pub use mirrored::check_is_no_loop;
pub use settings::{ConfigEdit, ConfigResource};
pub use topics::{Layout, NewTopic, check_topic_name};

/// Ids are claimed in blocks, so that only one new producer in this many waits for the controller.
const PRODUCER_ID_BLOCK: i64 = 1000;

/// The producer ids from here on mark batches that links have copied. A cluster that gave out a million ids a second
/// would take 146,000 years to reach them.
pub const FIRST_MIRRORED_PRODUCER_ID: i64 = 1 << 62;

/// What the controller has to know of the quorum that it runs in.
#[derive(Debug, Clone, Copy)]
pub struct ControllerConfig {
    /// A broker that sends no heartbeat for this long is fenced.
    pub session_timeout: Duration,
    pub voters: usize,
}

/// Lasts for one term of leadership. All that a successor needs is in the image.
pub struct Controller {
    image: Image,
    /// Applied to `image`, and not yet taken.
    records: Vec<Record>,
    config: ControllerConfig,
    random: fastrand::Rng,
    /// How long the controller has been active, as of the latest time that it was given.
    age: Duration,
    activated_at: Option<Instant>,
    sessions: BrokerSessions,
    recoveries: Recoveries,
    /// The age at which leadership next returns to preferred replicas.
    next_rebalance: Duration,
}

impl Controller {
    pub fn new(image: Image, config: ControllerConfig, seed: u64) -> Self {
        Self {
            next_rebalance: image.node().leader_imbalance_check_interval(),
            image,
            records: Vec::new(),
            config,
            random: fastrand::Rng::with_seed(seed),
            age: Duration::ZERO,
            activated_at: None,
            sessions: BrokerSessions::new(config.session_timeout),
            recoveries: Recoveries::default(),
        }
    }

    /// Creates the cluster if it is new, and starts a session for every unfenced broker.
    pub fn activate(&mut self, now: Instant) {
        self.set_clock(now);
        if self.image.cluster_id().is_nil() {
            let (id, version) = (id::new_id(&mut self.random), self.image.version() + 1);
            self.emit(Record::Cluster(ClusterRecord { id, version, ..Default::default() }));
        }
        self.create_first_users();
        self.start_all_sessions();
    }

    /// Does what is due by `now`. The clock must not advance while the caller is blocked, since no heartbeats can
    /// arrive then.
    pub fn tick(&mut self, now: Instant) {
        self.set_clock(now);
        self.fence_expired_brokers();
        if self.age >= self.next_rebalance {
            self.recoveries.remove_finished(&self.image);
            if !self.image.node().auto_leader_rebalance || self.restore_preferred_leaders() {
                self.next_rebalance =
                    self.age.saturating_add(self.image.node().leader_imbalance_check_interval());
            }
        }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    /// Ids that no producer of this cluster has had, for one node to give out.
    pub fn allocate_producer_ids(&mut self) -> Range<i64> {
        let first = self.image.producer_id_limit();
        let limit = first + PRODUCER_ID_BLOCK;
        self.emit(Record::ProducerIds(ProducerIdsRecord { limit }));
        first..limit
    }

    /// Runs `command`, and keeps its changes unless `validate_only` is set.
    pub fn unless_validating<T>(
        &mut self,
        validate_only: bool,
        command: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let before = validate_only.then(|| (self.image.clone(), self.records.len()));
        let outcome = command(self);
        if let Some((image, record_count)) = before {
            self.records.truncate(record_count);
            self.image = image;
        }
        outcome
    }

    pub fn take_records(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.records)
    }

    /// Goes back to an earlier image, because the records taken since could not be stored.
    pub fn revert_to(&mut self, image: Image) {
        self.image = image;
    }

    fn set_clock(&mut self, now: Instant) {
        let age = now.saturating_duration_since(*self.activated_at.get_or_insert(now));
        self.age = self.age.max(age);
    }

    fn emit(&mut self, record: Record) {
        self.image.apply(&record).expect("a record is made from the image that it is applied to");
        self.records.push(record);
    }
}
