//! ConsumerGroupHeartbeat, by which a member joins, stays, learns its partitions and leaves.

use std::collections::BTreeSet;

use ringlog_config::GroupConfig;
use ringlog_coordinator::Pattern;
use ringlog_protocol::messages::consumer_group_heartbeat::*;
use ringlog_protocol::{ErrorCode, GroupEpoch};

use super::member::{
    AWAY_EPOCH, AssignedPartitions, CurrentAssignment, JOIN_EPOCH, LEAVE_EPOCH, Member, State,
};
use super::{Consumer, HeartbeatError};
use crate::context::{Caller, GroupContext, label};
use crate::limits::MAX_ID_BYTES;
use crate::record::{Change, MemberMetadataValue};
use crate::topics::{TopicIdPartition, by_topic, of_topic};

/// A member that waits for partitions is asked back this soon. Nobody reads them between their
/// release and its next heartbeat, and at the usual interval that would be seconds.
const WAITING_HEARTBEAT_INTERVAL_MS: i32 = 250;

/// Checks what can be checked without the group.
pub fn check(
    config: &GroupConfig,
    version: i16,
    request: &ConsumerGroupHeartbeatRequest,
) -> Result<(), HeartbeatError> {
    let invalid = |message: &str| Err(HeartbeatError::new(ErrorCode::INVALID_REQUEST, message));
    let joins = request.member_epoch == JOIN_EPOCH.0;
    // In version 0 the coordinator makes up the member id.
    let member_id = Some(&request.member_id).filter(|id| !(id.is_empty() && joins && version == 0));
    for (field, id) in [
        ("GroupId", Some(&request.group_id)),
        ("MemberId", member_id),
        ("InstanceId", request.instance_id.as_ref()),
        ("RackId", request.rack_id.as_ref()),
    ] {
        if id.is_some_and(|id| id.trim().is_empty() || id.len() > MAX_ID_BYTES) {
            return invalid(&format!(
                "{field} must not be blank or longer than {MAX_ID_BYTES} bytes."
            ));
        }
    }
    if request.member_epoch < AWAY_EPOCH.0 {
        return invalid("MemberEpoch must be at least -2.");
    }
    if request.member_epoch == AWAY_EPOCH.0 && request.instance_id.is_none() {
        return invalid("Only a member with an InstanceId can leave with epoch -2.");
    }
    if joins && request.rebalance_timeout_ms < 0 {
        return invalid("A member that joins must give its RebalanceTimeoutMs.");
    }
    if joins && !request.topic_partitions.as_ref().is_some_and(Vec::is_empty) {
        return invalid("A member that joins must give an empty list of TopicPartitions.");
    }
    if joins && request.subscribed_topic_names.is_none() && request.subscribed_topic_regex.is_none()
    {
        return invalid(
            "A member that joins must give SubscribedTopicNames or SubscribedTopicRegex.",
        );
    }
    if request
        .server_assignor
        .as_ref()
        .is_some_and(|name| !config.consumer_assignors.contains(name))
    {
        let message =
            format!("The broker's assignors are: {}.", config.consumer_assignors.join(", "));
        return Err(HeartbeatError(ErrorCode::UNSUPPORTED_ASSIGNOR, message));
    }
    if let Some(Err(reason)) = request.subscribed_topic_regex.as_deref().map(Pattern::compile) {
        let message = format!("SubscribedTopicRegex cannot be used. {reason}");
        return Err(HeartbeatError(ErrorCode::INVALID_REGULAR_EXPRESSION, message));
    }
    Ok(())
}

impl Consumer {
    pub fn heartbeat(
        &mut self,
        context: &mut GroupContext,
        caller: Caller,
        mut request: ConsumerGroupHeartbeatRequest,
    ) -> Result<ConsumerGroupHeartbeatResponse, HeartbeatError> {
        let epoch = GroupEpoch(request.member_epoch);
        let member_id = match std::mem::take(&mut request.member_id) {
            member_id if member_id.is_empty() => context.random_id().to_string(),
            member_id => member_id,
        };
        let instance_id = request.instance_id.as_deref();
        if let LEAVE_EPOCH | AWAY_EPOCH = epoch {
            self.identify(&member_id, instance_id)?;
            self.leave(context, &member_id, epoch);
            let member_id = Some(member_id);
            return Ok(ConsumerGroupHeartbeatResponse {
                member_id,
                member_epoch: epoch.0,
                ..Default::default()
            });
        }

        let owned: Option<BTreeSet<TopicIdPartition>> =
            request.topic_partitions.as_ref().map(|topics| {
                topics
                    .iter()
                    .flat_map(|topic| of_topic(topic.topic_id, &topic.partitions))
                    .collect()
            });
        let known_as = if epoch == JOIN_EPOCH {
            self.predecessor(&member_id, instance_id)?
        } else {
            check_epoch(self.identify(&member_id, instance_id)?, epoch, owned.as_ref())?;
            Some(member_id.clone())
        };
        // Clients send everything again after an error, when they may have missed a response.
        let is_full = request.rebalance_timeout_ms >= 0 && owned.is_some();

        let earlier = known_as.as_ref().map(|known_as| &self.members[known_as]);
        let is_news = match updated_profile(earlier, caller, request) {
            Some(profile) => self.enrol(context, &member_id, known_as.as_deref(), profile)?,
            None => false,
        };
        let matches_anew = self.resolve_patterns(context, caller);
        self.refresh(context, is_news || matches_anew);
        let moved = self.reconcile(context, &member_id, owned.as_ref());
        self.member_mut(&member_id).renew_session(context);

        let CurrentAssignment { assigned, state, .. } = &self.members[&member_id].progress;
        let member_epoch = self.members[&member_id].progress.epoch;
        let waits = *state == State::Waiting || self.target_epoch < self.epoch;
        let usual_ms = context.config.consumer_heartbeat_interval_ms;
        Ok(ConsumerGroupHeartbeatResponse {
            member_epoch: member_epoch.0,
            heartbeat_interval_ms: if waits {
                usual_ms.min(WAITING_HEARTBEAT_INTERVAL_MS)
            } else {
                usual_ms
            },
            assignment: (moved || is_full || member_epoch != epoch).then(|| assignment(assigned)),
            member_id: Some(member_id),
            ..Default::default()
        })
    }

    /// The id under which a joining member is in the group already, if it is.
    fn predecessor(
        &self,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Result<Option<String>, HeartbeatError> {
        let is_member = self.members.contains_key(member_id);
        let Some(holder_id) =
            instance_id.and_then(|instance_id| self.index.by_instance.get(instance_id))
        else {
            return Ok(is_member.then(|| member_id.to_owned()));
        };
        // The classic protocol has no way to say that a static member is away.
        let holder = &self.members[holder_id];
        let released = holder.progress.epoch == AWAY_EPOCH || holder.is_classic();
        if holder_id != member_id && (is_member || !released) {
            let message = "Another member has this instance id, and has not left.";
            return Err(HeartbeatError::new(ErrorCode::UNRELEASED_INSTANCE_ID, message));
        }
        Ok(Some(holder_id.clone()))
    }

    fn leave(&mut self, context: &mut GroupContext, member_id: &str, epoch: GroupEpoch) {
        if epoch == LEAVE_EPOCH {
            self.evict(context, member_id, "it left");
            return self.refresh(context, true);
        }
        let assigned = self.members[member_id].progress.assigned.clone();
        let away = CurrentAssignment {
            epoch,
            previous_epoch: epoch,
            assigned,
            ..CurrentAssignment::default()
        };
        self.write(context, Change::Progress { member_id, value: Some(away.to_value()) });
        let member = self.member_mut(member_id);
        member.renew_session(context);
        member.time_revocation(context);
    }
}

fn check_epoch(
    member: &Member,
    epoch: GroupEpoch,
    owned: Option<&BTreeSet<TopicIdPartition>>,
) -> Result<(), HeartbeatError> {
    let progress = &member.progress;
    let missed_a_response = epoch == progress.previous_epoch
        && owned.is_some_and(|owned| {
            owned.iter().all(|partition| progress.assigned.contains_key(partition))
        });
    if epoch == progress.epoch || missed_a_response {
        return Ok(());
    }
    let message = format!(
        "The member's epoch is {}, not {epoch}. It must give up its partitions and join again.",
        progress.epoch
    );
    Err(HeartbeatError(ErrorCode::FENCED_MEMBER_EPOCH, message))
}

/// The member's profile after this request, in which a null field is an unchanged one. `None` for
/// the usual heartbeat, which has nothing but nulls.
fn updated_profile(
    earlier: Option<&Member>,
    caller: Caller,
    request: ConsumerGroupHeartbeatRequest,
) -> Option<MemberMetadataValue> {
    let says_nothing = request.rebalance_timeout_ms < 0
        && request.subscribed_topic_names.is_none()
        && request.subscribed_topic_regex.is_none()
        && request.server_assignor.is_none()
        && request.rack_id.is_none();
    if says_nothing && earlier.is_some_and(|member| !member.is_classic()) {
        return None;
    }
    let mut earlier = earlier.map(Member::whole_profile).unwrap_or_default();
    if request.member_epoch == JOIN_EPOCH.0 {
        // A restarted member does not know what its former self asked for, so it cannot undo it.
        earlier = MemberMetadataValue {
            instance_id: earlier.instance_id,
            ..MemberMetadataValue::default()
        };
    }
    Some(MemberMetadataValue {
        instance_id: request.instance_id.or(earlier.instance_id),
        rack_id: request.rack_id.or(earlier.rack_id),
        client_id: label(caller.client_id).to_owned(),
        client_host: caller.client_host.to_owned(),
        topic_names: request.subscribed_topic_names.unwrap_or(earlier.topic_names),
        pattern: request.subscribed_topic_regex.or(earlier.pattern).filter(|text| !text.is_empty()),
        rebalance_timeout_ms: match request.rebalance_timeout_ms {
            ..0 => earlier.rebalance_timeout_ms,
            timeout_ms => timeout_ms,
        },
        assignor: request.server_assignor.or(earlier.assignor),
        classic: None,
    })
}

fn assignment(assigned: &AssignedPartitions) -> Assignment {
    let topics = by_topic(assigned.keys())
        .map(|(topic_id, partitions)| TopicPartitions { topic_id, partitions });
    Assignment { topic_partitions: topics.collect() }
}
