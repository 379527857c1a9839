//! The phases of a classic rebalance, and the deadlines that keep it from hanging.

use std::mem;

use ringlog_coordinator::RequestToken;
use ringlog_protocol::ErrorCode;

use super::{Classic, ClassicState, refuse_join, refuse_sync};
use crate::context::{GroupContext, Reply};

impl Classic {
    /// Holds a member's join until the rebalance, which it starts if need be, has all its members.
    pub(super) fn park_join(
        &mut self,
        context: &mut GroupContext,
        member_id: String,
        token: RequestToken,
        is_new: bool,
    ) {
        let delay_ms = context.config.initial_rebalance_delay_ms;
        match &mut self.phase {
            ClassicState::Empty => {
                let limit =
                    context.now.steady.after(delay_ms.max(self.members.rebalance_timeout_ms()));
                self.phase =
                    ClassicState::Gathering { deadline: context.deadline(delay_ms), limit };
            }
            ClassicState::Gathering { deadline, limit } if is_new => {
                *deadline = context.now.steady.after(delay_ms).min(*limit);
            }
            _ => self.start_rebalance(context),
        }
        self.release(context, &member_id, ErrorCode::REBALANCE_IN_PROGRESS);
        self.parked.insert(member_id, token);
        self.advance(context);
    }

    fn start_rebalance(&mut self, context: &mut GroupContext) {
        if matches!(self.phase, ClassicState::Syncing | ClassicState::Stable) {
            self.release_all(context, ErrorCode::REBALANCE_IN_PROGRESS);
            self.members.iter_mut().for_each(|(_, member)| member.owes_sync = false);
            self.phase = ClassicState::Joining {
                deadline: context.deadline(self.members.rebalance_timeout_ms()),
            };
        }
    }

    /// Ends the join phase, if everybody is there or its time is up.
    pub(super) fn advance(&mut self, context: &mut GroupContext) {
        let over = match self.phase {
            ClassicState::Gathering { deadline, .. } => {
                self.members.is_empty() || context.is_due(deadline)
            }
            ClassicState::Joining { deadline } => {
                let all_here = self.parked.len() == self.members.len() && self.invited.is_empty();
                all_here || self.members.is_empty() || context.is_due(deadline)
            }
            ClassicState::Empty | ClassicState::Syncing | ClassicState::Stable => false,
        };
        if over {
            self.next_generation(context);
        }
    }

    fn next_generation(&mut self, context: &mut GroupContext) {
        // A static member keeps its place until its session ends, since it may be restarting.
        let absent = self.members.iter().filter(|(member_id, member)| {
            member.instance_id.is_none() && !self.parked.contains_key(*member_id)
        });
        for member_id in absent.map(|(member_id, _)| member_id.clone()).collect::<Vec<_>>() {
            self.evict(context, &member_id, "it did not join the rebalance in time");
        }
        if self.parked.is_empty() && !self.members.is_empty() {
            // Nobody is here to lead.
            self.phase = ClassicState::Joining {
                deadline: context.deadline(self.members.rebalance_timeout_ms().max(1)),
            };
            return;
        }

        self.generation += 1;
        self.protocol = self.members.elect_protocol();
        let incumbent = self.leader.take().filter(|leader| self.parked.contains_key(leader));
        let first = self.parked.iter().min_by_key(|(_, token)| token.0);
        self.leader = incumbent.or_else(|| first.map(|(member_id, _)| member_id.clone()));
        if self.members.is_empty() {
            return self.store(context);
        }

        self.phase = ClassicState::Syncing;
        self.sync_deadline = context.deadline(self.members.rebalance_timeout_ms());
        self.members.iter_mut().for_each(|(_, member)| member.owes_sync = true);
        for (member_id, token) in mem::take(&mut self.parked) {
            self.renew_session(context, &member_id);
            context.reply(token, Reply::Join(self.join_response(&member_id)));
        }
    }

    /// Removes a member, if there is one with this id. The caller goes on to [`Self::advance`].
    pub(super) fn evict(&mut self, context: &mut GroupContext, member_id: &str, reason: &str) {
        self.invited.remove(member_id);
        if self.members.remove(member_id).is_some() {
            tracing::debug!(group = ?context.group_id, member = ?member_id, "Removed a member: {reason}");
            self.release(context, member_id, ErrorCode::UNKNOWN_MEMBER_ID);
            self.start_rebalance(context);
        }
    }

    /// Fails the member's parked request, if it has one.
    pub(super) fn release(&mut self, context: &mut GroupContext, member_id: &str, code: ErrorCode) {
        let Some((member_id, token)) = self.parked.remove_entry(member_id) else { return };
        self.renew_session(context, &member_id);
        let reply = if self.is_joining() {
            Reply::Join(refuse_join(member_id, code))
        } else {
            Reply::Sync(refuse_sync(code))
        };
        context.reply(token, reply);
    }

    pub fn release_all(&mut self, context: &mut GroupContext, code: ErrorCode) {
        while let Some(member_id) = self.parked.keys().next().cloned() {
            self.release(context, &member_id, code);
        }
    }

    pub(super) fn renew_session(&mut self, context: &mut GroupContext, member_id: &str) {
        if let Some(member) = self.members.get_mut(member_id) {
            member.session_deadline = context.deadline(member.session_timeout_ms);
        }
    }

    /// Gives every member of a stored group a whole session in which to come back.
    pub fn resume(&mut self, context: &mut GroupContext) {
        for (_, member) in self.members.iter_mut() {
            member.session_deadline = context.deadline(member.session_timeout_ms);
        }
        if self.leader.is_none() || self.members.len() > context.config.max_size {
            self.start_rebalance(context);
        }
    }

    pub fn wake(&mut self, context: &mut GroupContext) {
        self.invited.retain(|_, lapses_at| !context.is_due(*lapses_at));
        // A member whose request is parked cannot send heartbeats.
        let waited_for =
            self.members.iter().filter(|(member_id, _)| !self.parked.contains_key(*member_id));
        let overdue = waited_for.filter_map(|(member_id, member)| {
            if context.is_due(member.session_deadline) {
                Some((member_id.clone(), "its session timed out"))
            } else if member.owes_sync && context.is_due(self.sync_deadline) {
                Some((member_id.clone(), "it did not ask for its assignment in time"))
            } else {
                None
            }
        });
        for (member_id, reason) in overdue.collect::<Vec<_>>() {
            self.evict(context, &member_id, reason);
        }
        self.advance(context);
    }
}
