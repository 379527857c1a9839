//! A partition's life: it begins with an open log, takes the roles that the metadata gives it, and retires.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use ringlog_common::error_counters::ErrorCounter;
use ringlog_metadata::{Image, ImageDelta, OffsetRanges, PartitionKey, Topic};
use ringlog_protocol::NodeId;
use ringlog_replica::{Millis, Replica};
use ringlog_storage::{Error, Expectations, Log, LogConfig, Redo, Workspace};

use super::append::Queue;
use super::purgatory::ProducePurgatory;
use super::sync::Unsynced;
use super::{Effect, Effects, Now, PartitionMachine, PartitionName, log_view};

impl<T> PartitionMachine<T> {
    /// A partition without a role. `lag_max_ms` is `replica.lag.time.max.ms`. `predecessor` has served the log before
    /// in this process.
    pub fn new(
        name: PartitionName,
        log: Log,
        (node_id, lag_max_ms): (NodeId, Millis),
        predecessor: Option<&Self>,
    ) -> Self {
        let replica = match predecessor {
            Some(predecessor) => predecessor.replica.successor(log_view(&log)),
            None => Replica::new(name.key, node_id, lag_max_ms, log.high_watermark()),
        };
        if !log.holes().is_empty() {
            if predecessor.is_none() {
                ErrorCounter::Damage.increment();
            }
            let holes = OffsetRanges(log.holes().iter().cloned());
            tracing::error!(
                "{name} lacks {holes} on this node, and does not lead until it has them back or no replica has"
            );
        }
        let failed_at = predecessor.and_then(|it| it.failed_at);
        Self { failed_at, ..Self::around(name, Some(log), replica) }
    }

    pub(super) fn around(name: PartitionName, log: Option<Log>, replica: Replica) -> Self {
        Self {
            name,
            log,
            is_truncating: false,
            redo: Redo::default(),
            replica,
            queue: Queue::new(),
            unsynced: Unsynced::new(),
            purgatory: ProducePurgatory::new(),
            is_read_only: false,
            awaits_visit: false,
            failed_at: None,
            reopen_for: None,
        }
    }

    /// Takes the role and the settings that `topic` gives. It must not be [truncating](Self::is_truncating).
    pub fn assign(
        &mut self,
        workspace: &mut Workspace,
        topic: &Topic,
        now: Now,
        effects: &mut Effects<T>,
    ) {
        let role =
            |replica: &Replica| (replica.leader_epoch(), replica.is_leader(), replica.source());
        let (before, index) = (role(&self.replica), self.name.key.index);
        let (Some(log), state) = (&mut self.log, &topic.partitions[index as usize]) else { return };
        log.set_config(log_config(topic));
        log.keep_from(topic.merge_checkpoints.get(&index).map(|checkpoint| checkpoint.offset));
        self.is_read_only = topic.is_read_only();
        self.replica.limit_to(log.committable_offset(), log.end_offset());
        self.replica.assign(state, log_view(log), now.steady_ms);
        let given_up = give_up_holes(&mut self.replica, log, workspace, now);
        if given_up.is_err() {
            self.replica.retire();
        }
        if self.replica.is_leader() {
            log.begin_epoch(state.leader_epoch);
            effects.push(Effect::NeedsFetches);
        } else {
            self.fail_unstored(effects);
        }
        if let Err(error) = given_up {
            tracing::error!("{} cannot go on without its lost records yet: {error}", self.name);
            self.reopen(error.into(), effects);
        }
        if role(&self.replica) != before {
            effects.push(Effect::RoleChanged);
        }
        self.settle(now.steady_ms, effects);
    }

    /// Ends the partition's service, and with it every wait. It must not be [truncating](Self::is_truncating).
    pub fn retire(&mut self, effects: &mut Effects<T>) -> Option<Log> {
        self.replica.retire();
        self.redo = Redo::default();
        self.fail_unstored(effects);
        self.purgatory.release(&self.replica, effects);
        effects.push(Effect::RoleChanged);
        self.log.take()
    }
}

/// What coordinators write is durable whatever the settings say.
fn log_config(topic: &Topic) -> Arc<LogConfig> {
    let mut config = topic.config.log.clone();
    if topic.is_internal() && config.write_caching {
        Arc::make_mut(&mut config).write_caching = false;
    }
    config
}

/// Each partition whose role or settings may have changed, once.
pub fn touched<'a>(
    image: &'a Image,
    changes: &'a ImageDelta,
) -> impl Iterator<Item = (&'a Arc<Topic>, PartitionKey)> {
    let whole: BTreeSet<_> = changes.created.iter().chain(&changes.changed).collect();
    let single = changes.partitions.iter().filter(|key| !whole.contains(&key.topic_id));
    let single: Vec<_> =
        single.filter_map(|&key| Some((image.topic_by_id(key.topic_id)?, key))).collect();
    let topics = whole.into_iter().filter_map(|&id| image.topic_by_id(id));
    single.into_iter().chain(topics.flat_map(|topic| topic.keys().map(move |key| (topic, key))))
}

/// Opens the log of one of `topic`'s partitions, and syncs what a process that was killed has left uncommitted, so that
/// its first clients find all of it. It waits for the disk.
pub fn open_log(
    dir: PathBuf,
    topic: &Topic,
    expected: &Expectations,
    wall_ms: i64,
) -> Result<Log, Error> {
    let mut log = Log::open_expecting(dir, topic.id, log_config(topic), expected, wall_ms)?;
    if let Some(job) = log.needs_sync().then(|| log.begin_sync()).flatten() {
        let _the_partition_tries_again = log.finish_sync(job.run());
    }
    Ok(log)
}

/// Closes a retired partition's log at a clean stop, and says whether its records are all flushed. It waits for the disk.
pub fn close_log(mut log: Log) -> bool {
    if let Err(error) = log.checkpoint() {
        tracing::error!("the next start will have to check a log: {error}");
    }
    log.flushed_offset() == log.end_offset()
}

/// A leader skips the offsets that are known to have been used.
fn give_up_holes(
    replica: &mut Replica,
    log: &mut Log,
    workspace: &mut Workspace,
    now: Now,
) -> Result<(), Error> {
    if replica.gives_up_holes() && !log.holes().is_empty() {
        log.forget_holes()?;
    }
    let skipped = log.end_offset()..replica.min_next_offset();
    if replica.is_leader() && !skipped.is_empty() {
        log.skip_to(workspace, skipped.end, replica.leader_epoch(), now.wall_ms)?;
        replica.appended(skipped, now.steady_ms);
    }
    Ok(())
}
