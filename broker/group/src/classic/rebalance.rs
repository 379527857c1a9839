//! The phases of a classic rebalance, and the deadlines that keep it from hanging.

use std::mem;

use ringlog_coordinator::RequestToken;
use ringlog_protocol::ErrorCode;

use super::{Classic, Phase, refuse_join, refuse_sync};
use crate::step::{Reply, Step};

impl Classic {
    /// Holds a member's join until the rebalance, which it starts if need be, has all its members.
    pub(super) fn park_join(
        &mut self,
        step: &mut Step,
        member_id: String,
        ticket: RequestToken,
        is_new: bool,
    ) {
        let delay_ms = step.config.initial_rebalance_delay_ms;
        match &mut self.phase {
            Phase::Empty => {
                let limit = step.now.steady.after(delay_ms.max(self.roster.rebalance_timeout_ms()));
                self.phase = Phase::Gathering { deadline: step.deadline(delay_ms), limit };
            }
            Phase::Gathering { deadline, limit } if is_new => {
                *deadline = step.now.steady.after(delay_ms).min(*limit);
            }
            _ => self.start_rebalance(step),
        }
        self.release(step, &member_id, ErrorCode::REBALANCE_IN_PROGRESS);
        self.parked.insert(member_id, ticket);
        self.advance(step);
    }

    fn start_rebalance(&mut self, step: &mut Step) {
        if matches!(self.phase, Phase::Syncing | Phase::Stable) {
            self.release_all(step, ErrorCode::REBALANCE_IN_PROGRESS);
            self.roster.iter_mut().for_each(|(_, member)| member.owes_sync = false);
            self.phase =
                Phase::Joining { deadline: step.deadline(self.roster.rebalance_timeout_ms()) };
        }
    }

    /// Ends the join phase, if everybody is there or its time is up.
    pub(super) fn advance(&mut self, step: &mut Step) {
        let over = match self.phase {
            Phase::Gathering { deadline, .. } => self.roster.is_empty() || step.is_due(deadline),
            Phase::Joining { deadline } => {
                let all_here = self.parked.len() == self.roster.len() && self.invited.is_empty();
                all_here || self.roster.is_empty() || step.is_due(deadline)
            }
            Phase::Empty | Phase::Syncing | Phase::Stable => false,
        };
        if over {
            self.next_generation(step);
        }
    }

    fn next_generation(&mut self, step: &mut Step) {
        // A static member keeps its place until its session ends, since it may be restarting.
        let absent = self.roster.iter().filter(|(member_id, member)| {
            member.instance_id.is_none() && !self.parked.contains_key(*member_id)
        });
        for member_id in absent.map(|(member_id, _)| member_id.clone()).collect::<Vec<_>>() {
            self.evict(step, &member_id, "it did not join the rebalance in time");
        }
        if self.parked.is_empty() && !self.roster.is_empty() {
            // Nobody is here to lead.
            self.phase = Phase::Joining {
                deadline: step.deadline(self.roster.rebalance_timeout_ms().max(1)),
            };
            return;
        }

        self.generation += 1;
        self.protocol = self.roster.elect_protocol();
        let incumbent = self.leader.take().filter(|leader| self.parked.contains_key(leader));
        let first = self.parked.iter().min_by_key(|(_, ticket)| ticket.0);
        self.leader = incumbent.or_else(|| first.map(|(member_id, _)| member_id.clone()));
        if self.roster.is_empty() {
            return self.store(step);
        }

        self.phase = Phase::Syncing;
        self.sync_deadline = step.deadline(self.roster.rebalance_timeout_ms());
        self.roster.iter_mut().for_each(|(_, member)| member.owes_sync = true);
        for (member_id, ticket) in mem::take(&mut self.parked) {
            self.renew_session(step, &member_id);
            step.reply(ticket, Reply::Join(self.join_response(&member_id)));
        }
    }

    /// Removes a member, if there is one with this id. The caller goes on to [`Self::advance`].
    pub(super) fn evict(&mut self, step: &mut Step, member_id: &str, reason: &str) {
        self.invited.remove(member_id);
        if self.roster.remove(member_id).is_some() {
            tracing::debug!(group = ?step.group_id, member = ?member_id, "Removed a member: {reason}");
            self.release(step, member_id, ErrorCode::UNKNOWN_MEMBER_ID);
            self.start_rebalance(step);
        }
    }

    /// Fails the member's parked request, if it has one.
    pub(super) fn release(&mut self, step: &mut Step, member_id: &str, code: ErrorCode) {
        let Some((member_id, ticket)) = self.parked.remove_entry(member_id) else { return };
        self.renew_session(step, &member_id);
        let reply = if self.is_joining() {
            Reply::Join(refuse_join(member_id, code))
        } else {
            Reply::Sync(refuse_sync(code))
        };
        step.reply(ticket, reply);
    }

    pub fn release_all(&mut self, step: &mut Step, code: ErrorCode) {
        while let Some(member_id) = self.parked.keys().next().cloned() {
            self.release(step, &member_id, code);
        }
    }

    pub(super) fn renew_session(&mut self, step: &mut Step, member_id: &str) {
        if let Some(member) = self.roster.get_mut(member_id) {
            member.session_deadline = step.deadline(member.session_timeout_ms);
        }
    }

    /// Gives every member of a stored group a whole session in which to come back.
    pub fn resume(&mut self, step: &mut Step) {
        for (_, member) in self.roster.iter_mut() {
            member.session_deadline = step.deadline(member.session_timeout_ms);
        }
        if self.leader.is_none() || self.roster.len() > step.config.max_size {
            self.start_rebalance(step);
        }
    }

    pub fn wake(&mut self, step: &mut Step) {
        self.invited.retain(|_, lapses_at| !step.is_due(*lapses_at));
        // A member whose request is parked cannot send heartbeats.
        let waited_for =
            self.roster.iter().filter(|(member_id, _)| !self.parked.contains_key(*member_id));
        let overdue = waited_for.filter_map(|(member_id, member)| {
            if step.is_due(member.session_deadline) {
                Some((member_id.clone(), "its session timed out"))
            } else if member.owes_sync && step.is_due(self.sync_deadline) {
                Some((member_id.clone(), "it did not ask for its assignment in time"))
            } else {
                None
            }
        });
        for (member_id, reason) in overdue.collect::<Vec<_>>() {
            self.evict(step, &member_id, reason);
        }
        self.advance(step);
    }
}
