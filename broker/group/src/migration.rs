//! Moving a live group between the protocols. The first member that speaks the consumer protocol
//! upgrades the group, and the last to leave downgrades it. Either way the group's records are
//! replaced in one batch, members keep their partitions, and the generation goes on as the epoch.

use std::collections::BTreeSet;

use ringlog_protocol::messages::consumer_protocol::{
    self, ConsumerProtocolAssignment, PROTOCOL_TYPE,
};
use ringlog_protocol::{ErrorCode, GroupEpoch};

use super::classic::{Classic, members};
use super::consumer::member::{CurrentAssignment, State};
use super::consumer::{
    Consumer, HeartbeatError, classic_profile, encode_assignment, partitions_named, target_value,
};
use super::context::GroupContext;
use super::record::{
    Change, ClassicGroupValue, ClassicMemberValue, GroupMetadataValue, MemberMetadataValue,
    TargetAssignmentMetadataValue,
};
use super::state::{Group, Membership};
use super::topics::TopicIdPartition;

impl Group {
    /// Puts the group on the consumer protocol, unless it is there. Nothing changes on an error.
    pub fn upgrade(&mut self, context: &mut GroupContext) -> Result<(), HeartbeatError> {
        let Membership::Classic(group) = &mut self.membership else { return Ok(()) };
        let refuse = |reason: &str| {
            let message =
                format!("This classic group cannot move to the consumer protocol: {reason}.");
            HeartbeatError(ErrorCode::GROUP_ID_NOT_FOUND, message)
        };
        if !group.members.is_empty() && !allows(context, "upgrade") {
            return Err(refuse("group.consumer.migration.policy forbids it"));
        }
        if group.members.len() > context.config.consumer_max_size {
            return Err(refuse("it has more members than group.consumer.max.size"));
        }
        let members = group.members.iter().map(|(member_id, member)| {
            upgrade_member(context, group, member).map(|upgraded| (member_id.clone(), upgraded))
        });
        let members: Vec<_> = members.collect::<Result<_, _>>().map_err(refuse)?;

        let epoch = GroupEpoch(group.generation);
        group.release_all(context, ErrorCode::REBALANCE_IN_PROGRESS);
        if group.exists {
            self.erase_membership(context);
        }
        self.write(context, Change::Epoch(Some(GroupMetadataValue { epoch, topics_hash: 0 })));
        for (member_id, (profile, progress)) in members {
            let member_id = &member_id;
            let target = target_value(progress.assigned.keys());
            self.write(context, Change::Profile { member_id, value: Some(profile) });
            self.write(context, Change::Target { member_id, value: Some(target) });
            self.write(context, Change::Progress { member_id, value: Some(progress.to_value()) });
        }
        let value = TargetAssignmentMetadataValue { epoch, timestamp_ms: context.now.wall_ms };
        self.write(context, Change::TargetEpoch(Some(value)));
        self.resume_members(context);
        Ok(())
    }

    pub fn downgrade_if_all_classic(&mut self, context: &mut GroupContext) {
        if let Membership::Consumer(group) = &self.membership
            && group.has_only_classic_members()
            && (1..=context.config.max_size).contains(&group.members().len())
            && allows(context, "downgrade")
        {
            self.downgrade(context);
        }
    }

    /// Puts a group that has no members, or only classic ones, on the classic protocol.
    pub fn downgrade(&mut self, context: &mut GroupContext) {
        let Membership::Consumer(group) = &self.membership else { return };
        let value = downgraded(context, group);
        self.erase_membership(context);
        self.write(context, Change::Classic(Some(value)));
        self.resume_members(context);
    }
}

fn allows(context: &GroupContext, direction: &str) -> bool {
    [direction, "bidirectional"].contains(&context.config.consumer_migration_policy.as_str())
}

/// The error is the reason why the group has to stay as it is.
fn upgrade_member(
    context: &GroupContext,
    group: &Classic,
    member: &members::Member,
) -> Result<(MemberMetadataValue, CurrentAssignment), &'static str> {
    let subscription = group.subscription_of(member).ok_or("its members are not consumers")?;
    let assignment = match &*member.assignment {
        [] => ConsumerProtocolAssignment::default(),
        bytes => consumer_protocol::decode(bytes).map_err(|_| "its assignment cannot be read")?.1,
    };
    if assignment.user_data.is_some_and(|data| !data.is_empty()) {
        return Err("its assignor passes data of its own to the members");
    }

    // A cooperative member may still be working on what the last rebalance took from it.
    let assigned = partitions_named(context.topics, &assignment.assigned_partitions);
    let revoking = &partitions_named(context.topics, &subscription.owned_partitions) - &assigned;
    let epoch = GroupEpoch(group.generation);
    let holdings = |partitions: BTreeSet<TopicIdPartition>| {
        partitions.into_iter().map(|held| (held, epoch)).collect()
    };
    let progress = CurrentAssignment {
        epoch,
        previous_epoch: epoch,
        state: if revoking.is_empty() { State::Stable } else { State::Revoking },
        assigned: holdings(assigned),
        revoking: holdings(revoking),
    };
    Ok((classic_profile(member, subscription), progress))
}

/// The record has no leader, so the group rebalances, and does so after a restart as well.
fn downgraded(context: &GroupContext, group: &Consumer) -> ClassicGroupValue {
    let mut classic = members::ClassicMembers::default();
    for (member_id, member) in group.members() {
        let profile = member.profile.classic.as_ref().expect("only classic members are left");
        let protocols = profile.protocols.clone();
        let session_timeout_ms = profile.session_timeout_ms;
        classic.insert(
            member_id.clone(),
            members::Member { protocols, session_timeout_ms, ..Default::default() },
        );
    }
    let protocol = classic.elect_protocol();
    let members =
        group.members().iter().zip(classic.iter()).map(|((member_id, member), (_, classic))| {
            let subscription = classic.metadata(protocol.as_deref());
            ClassicMemberValue {
                member_id: member_id.clone(),
                instance_id: member.profile.instance_id.clone(),
                client_id: member.profile.client_id.clone(),
                client_host: member.profile.client_host.clone(),
                rebalance_timeout_ms: member.profile.rebalance_timeout_ms,
                session_timeout_ms: classic.session_timeout_ms,
                assignment: encode_assignment(context.topics, member, subscription),
                subscription: subscription.clone(),
            }
        });
    // The last departure raised the group's epoch, but nobody was told. Members must be able to
    // commit with the one that they know, or the rebalance would repeat their records.
    let known_epoch = group.members().values().map(|member| member.progress.epoch).max();
    ClassicGroupValue {
        protocol_type: PROTOCOL_TYPE.to_owned(),
        generation: known_epoch.unwrap_or(group.epoch).0,
        leader: None,
        state_timestamp_ms: context.now.wall_ms,
        members: members.collect(),
        protocol,
    }
}
