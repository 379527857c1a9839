//! Moving a live group between the protocols. The first member that speaks the consumer protocol
//! upgrades the group, and the last to leave downgrades it. Either way the group's records are
//! replaced in one batch, members keep their partitions, and the generation goes on as the epoch.

use std::collections::BTreeSet;

use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::consumer_protocol::{
    self, ConsumerProtocolAssignment, PROTOCOL_TYPE,
};

use super::classic::{Classic, roster};
use super::consumer::member::{Progress, State};
use super::consumer::{
    Consumer, Refusal, classic_profile, encode_assignment, partitions_named, target_value,
};
use super::record::{
    Change, ClassicMemberValue, ClassicValue, EpochValue, ProfileValue, TargetEpochValue,
};
use super::state::{Group, Membership};
use super::step::Step;
use super::topics::Partition;

impl Group {
    /// Puts the group on the consumer protocol, unless it is there. Nothing changes on an error.
    pub fn upgrade(&mut self, step: &mut Step) -> Result<(), Refusal> {
        let Membership::Classic(group) = &mut self.membership else { return Ok(()) };
        let refuse = |reason: &str| {
            let message =
                format!("This classic group cannot move to the consumer protocol: {reason}.");
            Refusal(ErrorCode::GROUP_ID_NOT_FOUND, message)
        };
        if !group.roster.is_empty() && !allows(step, "upgrade") {
            return Err(refuse("group.consumer.migration.policy forbids it"));
        }
        if group.roster.len() > step.config.consumer_max_size {
            return Err(refuse("it has more members than group.consumer.max.size"));
        }
        let members = group.roster.iter().map(|(member_id, member)| {
            upgrade_member(step, group, member).map(|upgraded| (member_id.clone(), upgraded))
        });
        let members: Vec<_> = members.collect::<Result<_, _>>().map_err(refuse)?;

        let epoch = group.generation;
        group.release_all(step, ErrorCode::REBALANCE_IN_PROGRESS);
        if group.exists {
            self.erase_membership(step);
        }
        self.write(step, Change::Epoch(Some(EpochValue { epoch, topics_hash: 0 })));
        for (member_id, (profile, progress)) in members {
            let member_id = &member_id;
            let target = target_value(progress.assigned.keys());
            self.write(step, Change::Profile { member_id, value: Some(profile) });
            self.write(step, Change::Target { member_id, value: Some(target) });
            self.write(step, Change::Progress { member_id, value: Some(progress.to_value()) });
        }
        let value = TargetEpochValue { epoch, timestamp_ms: step.now.wall_ms };
        self.write(step, Change::TargetEpoch(Some(value)));
        self.resume_members(step);
        Ok(())
    }

    pub fn downgrade_if_all_classic(&mut self, step: &mut Step) {
        if let Membership::Consumer(group) = &self.membership
            && group.has_only_classic_members()
            && (1..=step.config.max_size).contains(&group.members().len())
            && allows(step, "downgrade")
        {
            self.downgrade(step);
        }
    }

    /// Puts a group that has no members, or only classic ones, on the classic protocol.
    pub fn downgrade(&mut self, step: &mut Step) {
        let Membership::Consumer(group) = &self.membership else { return };
        let value = downgraded(step, group);
        self.erase_membership(step);
        self.write(step, Change::Classic(Some(value)));
        self.resume_members(step);
    }
}

fn allows(step: &Step, direction: &str) -> bool {
    [direction, "bidirectional"].contains(&step.config.consumer_migration_policy.as_str())
}

/// The error is the reason why the group has to stay as it is.
fn upgrade_member(
    step: &Step,
    group: &Classic,
    member: &roster::Member,
) -> Result<(ProfileValue, Progress), &'static str> {
    let subscription = group.subscription_of(member).ok_or("its members are not consumers")?;
    let assignment = match &*member.assignment {
        [] => ConsumerProtocolAssignment::default(),
        bytes => consumer_protocol::decode(bytes).map_err(|_| "its assignment cannot be read")?.1,
    };
    if assignment.user_data.is_some_and(|data| !data.is_empty()) {
        return Err("its assignor passes data of its own to the members");
    }

    // A cooperative member may still be working on what the last rebalance took from it.
    let assigned = partitions_named(step.topics, &assignment.assigned_partitions);
    let revoking = &partitions_named(step.topics, &subscription.owned_partitions) - &assigned;
    let epoch = group.generation;
    let holdings = |partitions: BTreeSet<Partition>| {
        partitions.into_iter().map(|held| (held, epoch)).collect()
    };
    let progress = Progress {
        epoch,
        previous_epoch: epoch,
        state: if revoking.is_empty() { State::Stable } else { State::Revoking },
        assigned: holdings(assigned),
        revoking: holdings(revoking),
    };
    Ok((classic_profile(member, subscription), progress))
}

/// The record has no leader, so the group rebalances, and does so after a restart as well.
fn downgraded(step: &Step, group: &Consumer) -> ClassicValue {
    let mut classic = roster::Roster::default();
    for (member_id, member) in group.members() {
        let profile = member.profile.classic.as_ref().expect("only classic members are left");
        let protocols = profile.protocols.clone();
        let session_timeout_ms = profile.session_timeout_ms;
        classic.insert(
            member_id.clone(),
            roster::Member { protocols, session_timeout_ms, ..Default::default() },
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
                assignment: encode_assignment(step.topics, member, subscription),
                subscription: subscription.clone(),
            }
        });
    // The last departure raised the group's epoch, but nobody was told. Members must be able to
    // commit with the one that they know, or the rebalance would repeat their records.
    let known_epoch = group.members().values().map(|member| member.progress.epoch).max();
    ClassicValue {
        protocol_type: PROTOCOL_TYPE.to_owned(),
        generation: known_epoch.unwrap_or(group.epoch),
        leader: None,
        state_timestamp_ms: step.now.wall_ms,
        members: members.collect(),
        protocol,
    }
}
