//! How members enter, move and leave a group on the consumer protocol, whichever protocol they
//! speak themselves.

use std::collections::BTreeSet;

use ringlog_coordinator::Moment;
use ringlog_protocol::{ErrorCode, GroupEpoch};

use super::member::{self, CurrentAssignment, JOIN_EPOCH, Member, State};
use super::{Consumer, HeartbeatError, target_value};
use crate::context::GroupContext;
use crate::limits::{MAX_GROUP_BYTES, MAX_MEMBERS, MAX_PATTERNS, MAX_SUBSCRIBED_TOPICS};
use crate::record::{Change, MemberMetadataValue};
use crate::topics::TopicIdPartition;

impl Consumer {
    /// The member that a request comes from, unless another has taken over its instance id.
    pub(super) fn identify(
        &self,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Result<&Member, HeartbeatError> {
        let unknown =
            || HeartbeatError::new(ErrorCode::UNKNOWN_MEMBER_ID, "The group has no such member.");
        match instance_id.map(|instance_id| self.index.by_instance.get(instance_id)) {
            Some(None) => Err(unknown()),
            Some(Some(holder)) if holder != member_id => Err(HeartbeatError::new(
                ErrorCode::FENCED_INSTANCE_ID,
                "Another member has taken over this instance id.",
            )),
            _ => self.members.get(member_id).ok_or_else(unknown),
        }
    }

    /// Makes `member_id` a member with this profile. `known_as` is the id that it has had so far,
    /// which differs when a static member has restarted. Nothing changes on an error. Says whether
    /// the group needs a new epoch for it.
    pub(super) fn enrol(
        &mut self,
        context: &mut GroupContext,
        member_id: &str,
        known_as: Option<&str>,
        mut profile: MemberMetadataValue,
    ) -> Result<bool, HeartbeatError> {
        profile.topic_names.sort_unstable();
        profile.topic_names.dedup();
        let earlier = known_as.map(|known_as| &self.members[known_as]);
        self.check_room(context, earlier, &profile)?;

        let resubscribed = earlier.is_some_and(|earlier| {
            earlier.subscription.topic_names != profile.topic_names
                || earlier.subscription.pattern != profile.pattern
                || earlier.profile.assignor != profile.assignor
        });
        let unchanged = earlier.is_some_and(|earlier| earlier.whole_profile() == profile);
        match known_as {
            Some(known_as) if known_as != member_id => {
                self.take_over(context, known_as, member_id, profile)
            }
            _ if unchanged => {}
            _ => self.write(context, Change::Profile { member_id, value: Some(profile) }),
        }
        if resubscribed {
            // It must not be handed partitions from a target made for its old subscription.
            self.rests_until = context.now.steady;
        }
        Ok(resubscribed || known_as.is_none())
    }

    fn check_room(
        &self,
        context: &GroupContext,
        earlier: Option<&Member>,
        profile: &MemberMetadataValue,
    ) -> Result<(), HeartbeatError> {
        let full = |message| Err(HeartbeatError(ErrorCode::GROUP_MAX_SIZE_REACHED, message));
        let max_size = context.config.consumer_max_size.min(MAX_MEMBERS);
        if earlier.is_none() && self.members.len() >= max_size {
            return full(format!("The group has reached its limit of {max_size} members."));
        }
        if profile.topic_names.len() > MAX_SUBSCRIBED_TOPICS {
            let message = format!("A member may name at most {MAX_SUBSCRIBED_TOPICS} topics.");
            return Err(HeartbeatError(ErrorCode::INVALID_REQUEST, message));
        }
        let others_bytes = self.index.size_bytes - earlier.map_or(0, Member::size_bytes);
        if others_bytes + member::size_bytes(profile, &profile.topic_names) > MAX_GROUP_BYTES {
            return full(format!(
                "The group's subscriptions would exceed {MAX_GROUP_BYTES} bytes."
            ));
        }
        let patterns = &self.index.patterns;
        if profile.pattern.as_ref().is_some_and(|pattern| patterns.count(pattern) == 0)
            && patterns.keys().len() >= MAX_PATTERNS
        {
            let message = format!("The group already uses {MAX_PATTERNS} regular expressions.");
            return Err(HeartbeatError(ErrorCode::INVALID_REGULAR_EXPRESSION, message));
        }
        Ok(())
    }

    /// Passes a static member's partitions to its successor, which disturbs nobody else.
    fn take_over(
        &mut self,
        context: &mut GroupContext,
        former_id: &str,
        member_id: &str,
        profile: MemberMetadataValue,
    ) {
        let former = &self.members[former_id];
        let target = target_value(&former.target);
        let progress = CurrentAssignment {
            epoch: JOIN_EPOCH,
            previous_epoch: JOIN_EPOCH,
            ..former.progress.clone()
        };
        self.erase_member(context, former_id);
        self.write(context, Change::Profile { member_id, value: Some(profile) });
        self.write(context, Change::Target { member_id, value: Some(target) });
        self.write(context, Change::Progress { member_id, value: Some(progress.to_value()) });
    }

    /// Moves a member as far toward its target as it can go now. Says whether it moved.
    pub(super) fn reconcile(
        &mut self,
        context: &mut GroupContext,
        member_id: &str,
        owned: Option<&BTreeSet<TopicIdPartition>>,
    ) -> bool {
        self.retarget(context);
        let is_held = |partition: &TopicIdPartition| self.index.held.count(partition) > 0;
        let Some(progress) = self.members[member_id].reconcile(self.target_epoch, owned, is_held)
        else {
            return false;
        };
        self.write(context, Change::Progress { member_id, value: Some(progress.to_value()) });
        self.member_mut(member_id).time_revocation(context);
        true
    }

    pub(super) fn evict(&mut self, context: &mut GroupContext, member_id: &str, reason: &str) {
        tracing::debug!(group = ?context.group_id, member = ?member_id, "Removed a member: {reason}");
        self.erase_member(context, member_id);
    }

    fn erase_member(&mut self, context: &mut GroupContext, member_id: &str) {
        self.write(context, Change::Progress { member_id, value: None });
        self.write(context, Change::Target { member_id, value: None });
        self.write(context, Change::Profile { member_id, value: None });
    }

    /// Deletes every record of the membership but the group's epoch.
    pub fn erase_parts(&mut self, context: &mut GroupContext) {
        while let Some(member_id) = self.members.keys().next().cloned() {
            self.erase_member(context, &member_id);
        }
        while let Some(pattern) = self.patterns.keys().next().cloned() {
            self.write(context, Change::Pattern { pattern: &pattern, value: None });
        }
        self.write(context, Change::TargetEpoch(None));
    }

    /// Gives every member of a stored group a whole session in which to come back.
    pub fn resume(&mut self, context: &mut GroupContext) {
        for member in self.members.values_mut() {
            member.renew_session(context);
            member.time_revocation(context);
        }
    }

    pub fn wake(&mut self, context: &mut GroupContext) {
        let overdue = self.members.iter().filter_map(|(member_id, member)| {
            if context.is_due(member.session_deadline) {
                Some((member_id.clone(), "its session timed out"))
            } else if context.is_due(member.rebalance_deadline) {
                Some((member_id.clone(), "it did not follow a rebalance in time"))
            } else {
                None
            }
        });
        let overdue: Vec<_> = overdue.collect();
        for (member_id, reason) in &overdue {
            self.evict(context, member_id, reason);
        }
        self.refresh(context, !overdue.is_empty());
    }

    /// A commit that a heartbeat has overtaken carries an older epoch. It is still good if the
    /// member has had each of its partitions ever since (KIP-1251).
    pub fn admit_commit(
        &self,
        member_id: &str,
        epoch: GroupEpoch,
        knows_epochs: bool,
        mut partitions: impl Iterator<Item = TopicIdPartition>,
    ) -> Result<(), ErrorCode> {
        let member = self.members.get(member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        if !member.is_classic() && !knows_epochs {
            return Err(ErrorCode::UNSUPPORTED_VERSION);
        }
        let CurrentAssignment { assigned, revoking, .. } = &member.progress;
        let held_since_then = |partition| {
            assigned
                .get(&partition)
                .or(revoking.get(&partition))
                .is_some_and(|&since| since <= epoch)
        };
        if epoch < member.progress.epoch && !member.is_classic() && partitions.all(held_since_then)
        {
            return Ok(());
        }
        member.check_epoch(epoch)
    }

    /// Tools name no member, and are always answered.
    pub fn admit_fetch(&self, member_id: Option<&str>, epoch: GroupEpoch) -> Result<(), ErrorCode> {
        match member_id.unwrap_or_default() {
            "" if epoch < GroupEpoch(0) => Ok(()),
            member_id => {
                self.members.get(member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?.check_epoch(epoch)
            }
        }
    }
}

impl Member {
    pub(super) fn check_epoch(&self, epoch: GroupEpoch) -> Result<(), ErrorCode> {
        match epoch == self.progress.epoch {
            true => Ok(()),
            false if self.is_classic() => Err(ErrorCode::ILLEGAL_GENERATION),
            false => Err(ErrorCode::STALE_MEMBER_EPOCH),
        }
    }

    pub(super) fn renew_session(&mut self, context: &mut GroupContext) {
        let own_ms = self.profile.classic.as_ref().map(|classic| classic.session_timeout_ms);
        self.session_deadline =
            context.deadline(own_ms.unwrap_or(context.config.consumer_session_timeout_ms));
    }

    pub(super) fn time_revocation(&mut self, context: &mut GroupContext) {
        self.rebalance_deadline = match self.progress.state {
            State::Revoking => context.deadline(self.profile.rebalance_timeout_ms),
            State::Stable | State::Waiting => Moment::NEVER,
        };
    }
}
