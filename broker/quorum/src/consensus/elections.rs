//! Decides when to start an election. The raft crate's own timer is unseeded and knows nothing of closed connections,
//! so it is switched off, and this seeded one replaces it.

use raft::INVALID_ID;

use super::{Consensus, TICK_MS};
use crate::MemberId;

/// The gap between the voters' campaigns when the leader is lost, which lets one win before the next begins.
const STAGGER_TICKS: u64 = 3;

/// After failed elections the timeout grows up to this factor, so that an election can finish even on slow disks.
const MAX_BACKOFF: u64 = 4;

impl Consensus {
    pub fn tick(&mut self) {
        self.raw.tick();
        let raft = &self.raw.raft;
        if self.leader().is_none() {
            if self.unsynced.is_empty() {
                self.ticks_to_campaign = self.ticks_to_campaign.saturating_sub(1);
            }
            if self.ticks_to_campaign == 0 {
                self.campaign();
            }
        } else if !self.is_leader() && raft.election_elapsed >= raft.election_timeout() {
            self.give_up_on_leader();
        } else {
            self.backoff = 1;
        }
    }

    /// What was in flight to a member is lost. If it is the leader, an election need not wait for a timeout: should the
    /// leader be alive after all, the voters that still hear it refuse the pre-vote.
    pub fn lose_contact(&mut self, member: MemberId) {
        if self.is_leader() {
            self.raw.report_unreachable(member.0);
        } else if self.leader() == Some(member) {
            self.give_up_on_leader();
        }
    }

    fn give_up_on_leader(&mut self) {
        let (own, leader) = (self.raw.raft.id, self.raw.raft.leader_id);
        let ahead = self.applied().voters().filter(|voter| voter.0 < own && voter.0 != leader);
        self.ticks_to_campaign = 1 + STAGGER_TICKS * ahead.count() as u64;
        self.raw.raft.leader_id = INVALID_ID;
    }

    pub(super) fn campaign(&mut self) {
        if self.raw.raft.promotable() && self.may_lead() {
            self.raw.campaign().expect("raft never refuses this");
            self.postpone_campaign();
            self.backoff = MAX_BACKOFF.min(self.backoff + 1);
        }
    }

    pub(super) fn may_lead(&self) -> bool {
        let log = &self.raw.raft.raft_log;
        log.persisted == log.last_index() && !self.must_not_campaign
    }

    pub(super) fn postpone_campaign(&mut self) {
        let ticks = self.backoff * self.config.quorum.election_timeout_ms / TICK_MS;
        self.ticks_to_campaign = self.random.u64(ticks / 2..=ticks);
    }

    /// The only voter can elect itself without waiting for the timer.
    pub(super) fn is_only_voter_ready(&self) -> bool {
        self.applied().members.voters == [self.raw.raft.id]
            && !self.is_leader()
            && self.raw.raft.promotable()
            && self.may_lead()
    }
}
