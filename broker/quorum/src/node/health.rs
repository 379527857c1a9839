//! Handles faults of the node's own disk. The node reports the disk's state in every heartbeat and every message to a
//! peer, and transfers the Raft leadership to a voter with a better disk. None of that needs a write.

use ringlog_common::safeguard::Safeguard;
use ringlog_datadir::DiskState;
use tracing::info;

use super::QuorumNode;
use crate::MemberId;

/// How long a disk must work before its node is unfenced. It doubles each time the disk stops again, so that a disk
/// that keeps stalling does not keep moving leaderships.
const FIRST_PROBATION_MS: u64 = 1000;
const LONGEST_PROBATION_MS: u64 = 60_000;

/// After a disk has worked for this long, its probation starts from the shortest again.
const RELAPSE_WINDOW_MS: u64 = 300_000;

#[derive(Default)]
pub(super) struct Health {
    pub observed: DiskState,
    recovered_ms: u64,
    /// 0 until the disk has first stopped.
    probation_ms: u64,
    next_transfer_ms: u64,
}

impl QuorumNode {
    pub fn set_disk(&mut self, state: DiskState) {
        let health = &mut self.health;
        let before = std::mem::replace(&mut health.observed, state);
        match (before.stops_service(), state.stops_service()) {
            (false, true) => {
                let is_relapse = self.clock_ms - health.recovered_ms < RELAPSE_WINDOW_MS;
                let doubled_ms = if is_relapse { 2 * health.probation_ms } else { 0 };
                health.probation_ms = doubled_ms.clamp(FIRST_PROBATION_MS, LONGEST_PROBATION_MS);
            }
            (true, false) => health.recovered_ms = self.clock_ms,
            _ => {}
        }
        if before != state {
            self.consensus.must_not_campaign = self.must_not_campaign();
            self.restart_heartbeats();
        }
    }

    /// While the journal cannot be written the image cannot advance, so the disk counts as failing.
    pub(super) fn disk_state(&self) -> DiskState {
        let journal =
            self.journal_space.failure.as_ref().map_or(DiskState::Healthy, |_| DiskState::Failing);
        self.health.observed.max(journal)
    }

    pub(super) fn is_on_probation(&self) -> bool {
        self.clock_ms < self.health.recovered_ms + self.health.probation_ms
    }

    /// Whether clients are better off with another broker: this one may be stuck with their requests, and cannot
    /// learn who leads in its place.
    pub fn is_cut_off(&self) -> bool {
        let own = self.member.node_id();
        let mut brokers = self.consensus.applied().image.brokers();
        self.disk_state().stops_service()
            && self.leader().is_some_and(|leader| leader != own)
            && brokers.any(|broker| broker.id != own && broker.is_active())
    }

    /// Raft accepts no proposals during a leadership transfer, so a failed transfer is not retried at once.
    pub(super) fn transfer_leadership_if_disk_is_bad(&mut self) {
        let own = self.disk_state();
        let is_due = own != DiskState::Healthy
            && self.consensus.is_leader()
            && self.clock_ms >= self.health.next_transfer_ms
            && Safeguard::LeadWithAHealthyDisk.is_enabled();
        let committed = self.consensus.committed().index;
        let is_better = |&voter: &MemberId| {
            self.peers.of(voter).is_some_and(|peer| peer.disk < own && !peer.disk.stops_service())
                && self.consensus.stored_by(voter) >= committed
        };
        if is_due && let Some(successor) = self.successor().filter(is_better) {
            info!("this node's disk {own}, so node {} is to lead the quorum", successor.node_id());
            let pause_ms = 2 * self.setup.config.quorum.fetch_timeout_ms;
            self.health.next_transfer_ms = self.clock_ms + pause_ms;
            self.consensus.transfer_leadership(successor);
        }
    }
}
