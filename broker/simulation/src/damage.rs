//! Damage to the logs in a seeded run: flipped bytes, lost and shortened segments, and directories that are put back from
//! older copies.

use std::collections::BTreeMap;

use ringlog_metadata::PartitionKey;
use ringlog_protocol::{NodeId, Offset};
use ringlog_storage::simulated::Backup;

use super::cluster::Cluster;
use super::files::LogFiles;
use super::host::Host;

/// Copies of logs, by node, that a fault may put back.
pub type Backups = BTreeMap<(NodeId, PartitionKey), Backup>;

impl Cluster {
    /// Whether another node than `victim` has a whole, synced copy of all that is committed, and is in sync.
    pub fn has_intact_copy_beside(&self, victim: NodeId, key: PartitionKey) -> bool {
        let (Some(state), Some(victims)) = (self.state(key), self.hosts[&victim].log_files(key))
        else {
            return false;
        };
        let is_whole = |log: LogFiles| {
            log.is_intact()
                && log.start_offset <= victims.start_offset
                && self.env.checker.is_complete(key, &log.records())
        };
        state
            .isr
            .iter()
            .any(|id| *id != victim && self.hosts[id].log_files(key).is_some_and(is_whole))
    }

    pub fn are_logs_intact(&self) -> bool {
        let keys = self.keys();
        self.hosts.values().all(|host| {
            keys.iter().filter_map(|&key| host.log_files(key)).all(|log| log.is_intact())
        })
    }

    /// Does one random kind of damage to a replica's committed records, whether or not its node is running.
    pub fn damage(&mut self, id: NodeId, key: PartitionKey, backups: &Backups) {
        let committed = self.env.checker.committed_offset(key);
        let host = self.hosts.get_mut(&id).expect("there is such a node");
        let Some(log) = host.log_files(key) else { return };
        let (start, end) = (log.start_offset, log.end_offset());
        let (env, last) = (&mut self.env, committed.min(log.synced_offset).min(end));
        if start >= last {
            return;
        }
        let first = Offset(env.random.i64(start.0..last.0));
        let (offsets, is_noticed) = match env.random.u8(..8) {
            0..4 => (first..first + 1, false),
            4 => (first..Offset(env.random.i64(first.0..last.0)) + 1, true),
            5 => (first..end, true),
            6 => (start..end, true),
            _ => {
                return backups
                    .get(&(id, key))
                    .into_iter()
                    .for_each(|it| host.restore_log(key, it, env));
            }
        };
        self.corrupt(id, key, offsets, is_noticed);
    }

    /// Unless `is_noticed` at once, as a missing file is, the damage waits for a read or the scrubber.
    pub fn corrupt(
        &mut self,
        id: NodeId,
        key: PartitionKey,
        offsets: std::ops::Range<Offset>,
        is_noticed: bool,
    ) {
        self.env.trace_line(format_args!("FAULT: damage {offsets:?} of {key:?} on node {id}"));
        let host = self.hosts.get_mut(&id).expect("there is such a node");
        host.damage(key, (offsets, is_noticed), &mut self.env);
    }

    pub fn scrub(&mut self, id: NodeId, key: PartitionKey) {
        if let Some(driver) = self.hosts.get_mut(&id).and_then(Host::working_driver) {
            driver.scrub(key, &mut self.env);
        }
    }
}
