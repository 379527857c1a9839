//! The faults of a whole disk, as a seeded run deals them out.

use ringlog_datadir::DiskState;
use ringlog_protocol::NodeId;

use super::{LONGEST_FAULT_MS, Remedy, Storm};
use crate::host::Medium;

impl Storm {
    pub(super) fn strike_disk(&mut self, id: NodeId) -> Option<Remedy> {
        let (fault, has_backup) = (self.random().u8(..8), self.world.hosts[&id].has_backup());
        if fault < 4 {
            let state = if fault < 2 { DiskState::Hung } else { DiskState::Full };
            let unnoticed_ms = self.random().i64(0..LONGEST_FAULT_MS / 4);
            self.world.set_disk(id, state, unnoticed_ms);
            return Some(Remedy::MendDisk(id));
        }
        // A majority of the voters must keep their journals.
        if !(self.damaged.is_empty() && self.world.shape.voters != [id] && self.may_damage(id)) {
            return None;
        }
        match fault > 4 && has_backup {
            true => self.world.restore(id, Medium::Files),
            false => self.world.lose_journal(id),
        }
        Some(Remedy::Start(id))
    }
}
