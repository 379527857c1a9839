//! Injects the faults that affect a whole disk.

use ringlog_datadir::DiskState;
use ringlog_protocol::NodeId;

use super::{LONGEST_FAULT_MS, Recovery, Simulator};
use crate::host::RestoreMethod;

impl Simulator {
    pub(super) fn inject_disk_fault(&mut self, id: NodeId) -> Option<Recovery> {
        let (fault, has_backup) = (self.random().u8(..8), self.cluster.hosts[&id].has_backup());
        if fault < 4 {
            let state = if fault < 2 { DiskState::Hung } else { DiskState::Full };
            let unnoticed_ms = self.random().i64(0..LONGEST_FAULT_MS / 4);
            self.cluster.set_disk(id, state, unnoticed_ms);
            return Some(Recovery::HealDisk(id));
        }
        // A majority of the voters must keep their journals.
        if !(self.damaged.is_empty() && self.cluster.config.voters != [id] && self.may_damage(id)) {
            return None;
        }
        match fault > 4 && has_backup {
            true => self.cluster.restore(id, RestoreMethod::Files),
            false => self.cluster.lose_journal(id),
        }
        Some(Recovery::Start(id))
    }
}
