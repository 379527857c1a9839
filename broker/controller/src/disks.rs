//! Handles brokers with disk faults. A broker whose disk hangs or fails is fenced. A broker whose disk is full stays in
//! service, so that it can be read and emptied, but leaves every ISR that has a replica with free space.

use std::collections::BTreeMap;

use ringlog_common::safeguard::Safeguard;
use ringlog_datadir::{DiskSpace, DiskState};
use ringlog_metadata::records::Record;
use ringlog_metadata::{Image, PartitionKey, PartitionState};
use ringlog_protocol::NodeId;

use super::{Controller, Heartbeat};

pub(super) fn remove_full_replicas_from_isr(partition: &mut PartitionState, image: &Image) {
    let full: Vec<_> =
        partition.isr.iter().copied().filter(|&id| image.has_disk_fault(id)).collect();
    if !full.is_empty() && partition.isr.iter().any(|&id| image.can_join_isr(id)) {
        full.into_iter().for_each(|id| partition.move_to_eligible(id));
    }
}

impl Controller {
    /// Applies the disk state in a registered broker's heartbeat. Returns whether that keeps the broker out of service.
    pub(super) fn update_disk_state(&mut self, heartbeat: &Heartbeat) -> bool {
        let id = heartbeat.node_id;
        let known = self.image.broker(id).expect("it was looked up before");
        let (before, was_fenced) = (known.disk, known.fenced);
        let is_kept_out = heartbeat.is_on_probation && before.stops_service();
        let disk = if is_kept_out { before } else { heartbeat.disk };
        let is_out = disk.stops_service() && Safeguard::AvoidFaultyDisks.is_enabled();
        // The last active broker is not fenced, since a slow broker is better than none.
        let fences = is_out
            && !was_fenced
            && self.image.brokers().any(|other| other.id != id && other.is_active());
        self.change_broker(id, |broker| {
            (broker.disk, broker.fenced) = (disk, was_fenced || fences)
        });
        if fences {
            self.change_all_on(id, PartitionState::move_to_eligible);
        } else if disk != before {
            self.change_all_on(id, |_, _| {});
        }
        is_out
    }

    /// Checks that each partition which the pending records add has space on enough of its nodes to be writable.
    pub fn check_new_partitions(
        &mut self,
        space_of: impl Fn(NodeId) -> DiskSpace,
    ) -> Result<(), String> {
        let added = self.records.iter().filter_map(|record| match record {
            Record::Topic(topic) => Some((topic.id, topic.partitions.len())),
            Record::Partitions(grown) => Some((grown.topic_id, grown.added.len())),
            _ => None,
        });
        let keys_of = |(id, count): (_, usize)| {
            let topic = self.image.topic_by_id(id)?;
            Some(topic.keys().skip(topic.partitions.len().saturating_sub(count)))
        };
        let keys: Vec<PartitionKey> = added.filter_map(keys_of).flatten().collect();
        let partitions = || keys.iter().filter_map(|&key| self.image.partition(key));

        let mut counts = BTreeMap::new();
        partitions()
            .flat_map(|it| &it.replicas)
            .for_each(|&id| *counts.entry(id).or_insert(0) += 1);
        let shortage = |(id, count)| {
            let is_full = self.image.broker(id).is_some_and(|it| it.disk == DiskState::Full);
            Some((id, space_of(id).shortage(count).or_else(|| is_full.then(|| "is full".into()))?))
        };
        let shortages: BTreeMap<_, _> = counts.into_iter().filter_map(shortage).collect();
        for PartitionState { replicas, min_isr, .. } in partitions() {
            let short = || replicas.iter().filter_map(|id| shortages.get_key_value(id));
            if let Some((id, shortage)) = short().next()
                && replicas.len() - short().count() < *min_isr as usize
            {
                return Err(format!("the disk of node {id} {shortage}"));
            }
        }
        if self.image.brokers().any(|broker| broker.disk != DiskState::Healthy) {
            self.change_all(keys, |_| {});
        }
        Ok(())
    }
}
