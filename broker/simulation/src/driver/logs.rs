//! Opening and closing a node's logs, to follow the metadata and after faults, and what maintenance does to them.

use std::collections::BTreeMap;
use std::fs;
use std::rc::Rc;
use std::sync::Arc;

use ringlog_config::BrokerConfig;
use ringlog_metadata::{Image, ImageDelta, PartitionKey};
use ringlog_partition::{OfflineLog, PartitionName, close_log, open_log, touched};
use ringlog_protocol::{LeaderEpoch, Offset};
use ringlog_replica::{Millis, proposal_without_log};
use ringlog_storage::simulated::Disk;
use ringlog_storage::{Expectations, Log, Workspace};

use super::jobs::Job;
use super::{Driver, Machine, OPEN_FILES_MAX, Partition, now};
use crate::environment::Environment;
use crate::files::log_dir;

/// How often logs that have failed to open are tried again.
const REOPEN_INTERVAL_MS: Millis = 300;

/// Where each log ended at a clean stop.
pub type LogEnds = BTreeMap<PartitionKey, Offset>;

impl Driver {
    /// Opens the logs that `image` gives the node, and removes all others.
    pub fn start(
        (config, run): (Arc<BrokerConfig>, u32),
        (disk, ends): (Rc<Disk>, LogEnds),
        image: Arc<Image>,
        env: &mut Environment,
    ) -> Self {
        let keys = Vec::from_iter(image.partitions_on(config.node_id));
        for dir in fs::read_dir(disk.root()).unwrap().map(|entry| entry.unwrap().path()) {
            if !dir.ends_with("journal") && !keys.iter().any(|&key| log_dir(&disk, key) == dir) {
                disk.erase(&dir);
            }
        }
        let mut driver = Self {
            config,
            run,
            disk,
            image,
            workspace: Workspace::new(OPEN_FILES_MAX),
            partitions: BTreeMap::new(),
            offline: BTreeMap::new(),
            next_reopen_at: 0,
            jobs: BTreeMap::new(),
            journaling: Default::default(),
            journal_work: BTreeMap::new(),
            counter: 0,
            proposals: Vec::new(),
        };
        if !driver.read_leftovers(env) {
            return driver;
        }
        driver.start_journal(env);
        for key in keys {
            let end_offset = ends.get(&key).copied().unwrap_or(Offset(0));
            driver.open_first(key, end_offset, env);
        }
        driver
    }

    /// Stops cleanly. Also says whether every log is synced.
    pub fn stop(mut self, env: &mut Environment) -> (LogEnds, bool) {
        let (mut ends, mut is_all_synced) = (LogEnds::new(), true);
        for key in self.keys() {
            if let Some((_, log)) = self.retire(key, env) {
                ends.insert(key, log.end_offset());
                is_all_synced &= close_log(log);
            }
        }
        ends.extend(self.offline.iter().map(|(&key, (log, _))| (key, log.expected.end_offset)));
        is_all_synced &= self.offline.is_empty();
        if is_all_synced {
            self.remove_journal();
        }
        (ends, is_all_synced)
    }

    pub fn apply_image(&mut self, image: Arc<Image>, changes: &ImageDelta, env: &mut Environment) {
        let node_id = self.config.node_id;
        let is_here = |key| image.partition(key).is_some_and(|it| it.replicas.contains(&node_id));
        let before = std::mem::replace(&mut self.image, image.clone());
        self.start_journal(env);
        for key in before.partitions_on(node_id).filter(|&key| !is_here(key)) {
            self.retire(key, env);
            self.offline.remove(&key);
            self.disk.erase(&log_dir(&self.disk, key));
        }
        for (_, key) in touched(&image, changes).filter(|&(_, key)| is_here(key)) {
            self.await_log(key, env);
            if self.partitions.contains_key(&key) {
                self.assign(key, env);
            } else if !self.offline.contains_key(&key) {
                self.open_first(key, Offset(0), env);
            }
        }
    }

    fn open_first(&mut self, key: PartitionKey, end_offset: Offset, env: &mut Environment) {
        let expected = Expectations { end_offset, redo: self.redo(), ..Default::default() };
        self.open(key, expected, None, env);
    }

    fn open(
        &mut self,
        key: PartitionKey,
        expected: Expectations,
        predecessor: Option<Machine>,
        env: &mut Environment,
    ) {
        let (node_id, opening) = (self.config.node_id, self.next_number());
        let topic = self.image.topic_by_id(key.topic_id).expect("the image lists it");
        let log = match open_log(log_dir(&self.disk, key), topic, &expected, env.now) {
            Ok(log) => log,
            Err(error) => {
                env.trace_error(format_args!("node {node_id} cannot open {key:?}"), &error);
                self.offline.insert(key, (OfflineLog::failed_with(error, expected), predecessor));
                return;
            }
        };
        let (offsets, holes) = (log.start_offset()..log.end_offset(), log.holes());
        env.trace_line(format_args!("node {node_id} opens {key:?}: {offsets:?} but {holes:?}"));
        let name = PartitionName { key, topic_name: topic.name.clone() };
        let settings = (node_id, self.config.replica_lag_time_max_ms);
        let partition = Partition {
            machine: Machine::new(name, log, settings, predecessor.as_ref()),
            opening,
            needs_visit: false,
            fetches: 0,
            next_fetch_at: 0,
            is_scrubbed: false,
            audited_offset: Offset(0),
            audited_epoch: LeaderEpoch::NONE,
        };
        self.partitions.insert(key, partition);
        self.assign(key, env);
    }

    fn assign(&mut self, key: PartitionKey, env: &mut Environment) {
        let topic = self.image.topic_by_id(key.topic_id).expect("the image lists it").clone();
        let now = now(env);
        self.step(key, env, |it, workspace, effects| it.assign(workspace, &topic, now, effects));
    }

    fn retire(&mut self, key: PartitionKey, env: &mut Environment) -> Option<(Machine, Log)> {
        self.await_log(key, env);
        let mut log = self.step(key, env, |machine, _, effects| machine.retire(effects))??;
        log.close_files(&mut self.workspace);
        self.jobs.retain(|_, (own, _)| *own != key);
        Some((self.partitions.remove(&key)?.machine, log))
    }

    /// Closes a log that has asked to be opened again, which happens at the next tick.
    pub(super) fn take_offline(&mut self, key: PartitionKey, env: &mut Environment) {
        self.await_log(key, env);
        let Some(log) = self.machine(key).and_then(Machine::reopening) else { return };
        let node_id = self.config.node_id;
        env.trace_error(format_args!("node {node_id} closes {key:?}"), &log.error);
        let (predecessor, must_report) = (self.retire(key, env).map(|it| it.0), log.is_damaged());
        self.offline.insert(key, (log, predecessor));
        self.next_reopen_at = env.now;
        if must_report {
            self.report_offline_logs();
        }
    }

    pub(super) fn reopen_offline_logs(&mut self, env: &mut Environment) {
        if env.now < self.next_reopen_at {
            return;
        }
        self.next_reopen_at = env.now + REOPEN_INTERVAL_MS;
        let due = self.offline.iter().filter(|(_, (log, _))| log.is_worth_opening);
        for key in Vec::from_iter(due.map(|(&key, _)| key)) {
            let (log, predecessor) = self.offline.remove(&key).expect("it was just listed");
            self.open(key, log.expected, predecessor, env);
        }
        self.report_offline_logs();
    }

    fn report_offline_logs(&mut self) {
        let proposal =
            |&key| proposal_without_log(key, self.config.node_id, self.image.partition(key)?);
        self.proposals.extend(self.offline.keys().filter_map(proposal));
    }

    /// Maintenance looks for a failed sync only now and then.
    pub(super) fn check_poison(&mut self, key: PartitionKey, env: &mut Environment) {
        let poison = self.machine(key).and_then(|it| it.log().ok()?.check_poison().err());
        if let Some(error) = poison.filter(|_| env.happens(20)) {
            self.step(key, env, |machine, _, effects| machine.reopen(error.into(), effects));
        }
    }

    /// Starts a sync, or a checkpoint.
    pub fn flush(&mut self, key: PartitionKey, is_checkpoint: bool, env: &mut Environment) {
        let begin = if is_checkpoint { Log::begin_checkpoint } else { Log::begin_sync };
        if let Ok(Some(job)) = self.step_on_log(key, env, |it, _| Ok(begin(it.log_mut()?))) {
            self.start_job(key, Job::Flush(job), env);
        }
    }

    /// Writes a checkpoint at once.
    pub fn checkpoint(&mut self, key: PartitionKey, env: &mut Environment) {
        let written = self.step_on_log(key, env, |it, _| Ok(it.log_mut()?.checkpoint()?));
        written.expect("the log is open and its disk is sound");
    }

    /// Deletes some of the committed records, as retention does.
    pub fn delete_some_records(&mut self, key: PartitionKey, env: &mut Environment) {
        let Some(log) = self.machine(key).and_then(|machine| machine.log().ok()) else { return };
        let offset = Offset(env.random.i64(log.start_offset().0..=log.high_watermark().0));
        let node_id = self.config.node_id;
        env.trace_line(format_args!("node {node_id} deletes from {key:?} before {offset}"));
        let job = self.step_on_log(key, env, |machine, workspace| {
            Ok(machine.log_mut()?.delete_records_before(workspace, offset)?)
        });
        job.into_iter().for_each(|job| self.start_job(key, Job::Deletion(job), env));
    }

    /// Makes the next [`scrub`](Self::scrub) read the log again.
    pub fn note_damage(&mut self, key: PartitionKey) {
        self.partitions.get_mut(&key).into_iter().for_each(|it| it.is_scrubbed = false);
    }

    /// Checks all that is synced of a log, unless that is known to find nothing.
    pub fn scrub(&mut self, key: PartitionKey, env: &mut Environment) {
        self.await_log(key, env);
        let Some(partition) = self.partitions.get_mut(&key) else { return };
        if std::mem::replace(&mut partition.is_scrubbed, true) {
            return;
        }
        let _damage_is_dealt_with = self.step_on_log(key, env, |machine, workspace| {
            let log = machine.log_mut()?;
            let mut offset = log.start_offset();
            while let Some(check) = log.begin_scrub(workspace, offset, 1 << 20)? {
                log.finish_check(&check, check.run())?;
                offset = check.end_offset().expect("it is of records");
            }
            Ok(())
        });
    }
}
