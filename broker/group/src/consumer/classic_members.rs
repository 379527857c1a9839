//! Members that speak the classic protocol in a group that runs the consumer protocol. Each is
//! told that it is a follower and that its member epoch is the generation. Whenever it has a step
//! to take, it alone is told that the group rebalances, and takes the step by joining again.

use std::collections::BTreeSet;

use bytes::Bytes;
use ringlog_coordinator::Moment;
use ringlog_protocol::messages::consumer_protocol::{
    self, ConsumerProtocolAssignment, ConsumerProtocolSubscription, PROTOCOL_TYPE, TopicPartition,
};
use ringlog_protocol::messages::heartbeat::HeartbeatRequest;
use ringlog_protocol::messages::join_group::JoinGroupResponse;
use ringlog_protocol::messages::sync_group::{SyncGroupRequest, SyncGroupResponse};
use ringlog_protocol::{ErrorCode, GroupEpoch, Message};

use super::Consumer;
use super::member::{Member, State};
use crate::classic::{JoinParameters, members, refuse_join};
use crate::context::GroupContext;
use crate::record::{ClassicMemberMetadata, MemberMetadataValue, Protocol};
use crate::topics::{TopicIdPartition, Topics, by_topic, of_topic};

impl Consumer {
    pub fn classic_join(
        &mut self,
        context: &mut GroupContext,
        parameters: JoinParameters,
    ) -> Result<JoinGroupResponse, ErrorCode> {
        let JoinParameters { member_id, member, .. } = &parameters;
        let known_as = match member.instance_id.as_deref() {
            Some(instance_id) if member_id.is_empty() => {
                self.index.by_instance.get(instance_id).cloned()
            }
            Some(instance_id) => {
                self.identify(member_id, Some(instance_id)).map_err(|refusal| refusal.0)?;
                Some(member_id.clone())
            }
            None => self.members.contains_key(member_id).then(|| member_id.clone()),
        };
        let earlier = known_as.as_ref().map(|known_as| &self.members[known_as].profile);
        let replaced = earlier.and_then(|profile| Some(&*profile.classic.as_ref()?.protocols));
        // The classic members must agree on a protocol, in case they are left to themselves.
        let (support, count) = (&self.index.classic_support, self.index.classic_count);
        if parameters.protocol_type != PROTOCOL_TYPE
            || !members::fits_in(&member.protocols, replaced, support, count)
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let subscription = members::read_subscription(member.metadata(None))
            .ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;

        let member_id = if member_id.is_empty() {
            parameters.new_member_id(context)
        } else {
            member_id.clone()
        };
        if parameters.needs_invitation() {
            return Ok(refuse_join(member_id, ErrorCode::MEMBER_ID_REQUIRED));
        }
        let owned = partitions_named(context.topics, &subscription.owned_partitions);
        let mut profile = classic_profile(member, subscription);
        profile.instance_id = profile.instance_id.or_else(|| earlier?.instance_id.clone());
        let is_news = self.enrol(context, &member_id, known_as.as_deref(), profile);
        self.refresh(context, is_news.map_err(|refusal| refusal.0)?);
        self.reconcile(context, &member_id, Some(&owned));

        let joined = self.member_mut(&member_id);
        joined.renew_session(context);
        joined.rebalance_deadline = context.deadline(member.rebalance_timeout_ms);
        Ok(JoinGroupResponse {
            generation_id: joined.progress.epoch.0,
            protocol_type: Some(PROTOCOL_TYPE.to_owned()),
            protocol_name: Some(member.protocols[0].name.clone()),
            member_id,
            ..JoinGroupResponse::default()
        })
    }

    pub fn classic_sync(
        &mut self,
        context: &mut GroupContext,
        request: SyncGroupRequest,
    ) -> Result<SyncGroupResponse, ErrorCode> {
        let SyncGroupRequest { member_id, protocol_type, protocol_name, .. } = request;
        self.check_in(
            context,
            &member_id,
            request.group_instance_id.as_deref(),
            request.generation_id,
        )?;
        let member = &self.members[&member_id];
        let protocol = favourite(member);
        if protocol_type.as_ref().is_some_and(|name| name != PROTOCOL_TYPE)
            || protocol_name.as_ref().is_some_and(|name| *name != protocol.name)
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if member.progress.epoch < self.target_epoch && member.progress.state != State::Revoking {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        let assignment = encode_assignment(context.topics, member, &protocol.metadata);
        self.member_mut(&member_id).rebalance_deadline = Moment::NEVER;
        Ok(SyncGroupResponse {
            protocol_type,
            protocol_name,
            assignment,
            ..SyncGroupResponse::default()
        })
    }

    pub fn classic_heartbeat(
        &mut self,
        context: &mut GroupContext,
        request: &HeartbeatRequest,
    ) -> Result<(), ErrorCode> {
        self.check_in(
            context,
            &request.member_id,
            request.group_instance_id.as_deref(),
            request.generation_id,
        )?;
        self.refresh(context, false);
        let member = &self.members[&request.member_id];
        let progress = &member.progress;
        // Joining costs an eager member a pause, so it waits until all it is to get is free.
        let is_ready = |partition| {
            progress.assigned.contains_key(partition) || self.index.held.count(partition) == 0
        };
        let has_a_step = progress.epoch < self.epoch
            || progress.state == State::Revoking
            || progress.state == State::Waiting && member.target.iter().all(is_ready);
        if !has_a_step {
            return Ok(());
        }
        let member = self.member_mut(&request.member_id);
        member.rebalance_deadline =
            member.rebalance_deadline.min(context.deadline(member.profile.rebalance_timeout_ms));
        Err(ErrorCode::REBALANCE_IN_PROGRESS)
    }

    /// Administrators remove members of either protocol this way, static ones by instance id alone.
    /// The caller ends with [`Self::finish_leaving`].
    pub fn classic_leave(
        &mut self,
        context: &mut GroupContext,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Result<(), ErrorCode> {
        let holder = instance_id.and_then(|instance_id| self.index.by_instance.get(instance_id));
        let member_id =
            holder.filter(|_| member_id.is_empty()).map_or(member_id, String::as_str).to_owned();
        self.identify(&member_id, instance_id).map_err(|refusal| refusal.0)?;
        self.evict(context, &member_id, "it left");
        Ok(())
    }

    /// Raises the epoch once for all the members that a request removed.
    pub fn finish_leaving(&mut self, context: &mut GroupContext) {
        self.refresh(context, context.reshaped);
    }

    fn check_in(
        &mut self,
        context: &mut GroupContext,
        member_id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<(), ErrorCode> {
        let member = self.identify(member_id, instance_id).map_err(|refusal| refusal.0)?;
        if !member.is_classic() {
            return Err(ErrorCode::UNKNOWN_MEMBER_ID);
        }
        member.check_epoch(GroupEpoch(generation))?;
        self.member_mut(member_id).renew_session(context);
        Ok(())
    }
}

fn favourite(member: &Member) -> &Protocol {
    &member.profile.classic.as_ref().expect("it checked in as a classic member").protocols[0]
}

pub fn classic_profile(
    member: &members::Member,
    subscription: ConsumerProtocolSubscription,
) -> MemberMetadataValue {
    MemberMetadataValue {
        instance_id: member.instance_id.clone(),
        rack_id: subscription.rack_id.filter(|rack_id| !rack_id.is_empty()),
        client_id: member.client_id.clone(),
        client_host: member.client_host.clone(),
        topic_names: BTreeSet::from_iter(subscription.topics).into_iter().collect(),
        pattern: None,
        rebalance_timeout_ms: member.rebalance_timeout_ms,
        assignor: None,
        classic: Some(ClassicMemberMetadata {
            session_timeout_ms: member.session_timeout_ms,
            protocols: member.protocols.clone(),
        }),
    }
}

/// Those of the named partitions that exist.
pub fn partitions_named(
    topics: &dyn Topics,
    named: &[TopicPartition],
) -> BTreeSet<TopicIdPartition> {
    let found =
        named.iter().filter_map(|named| Some((topics.by_name(&named.topic)?, &named.partitions)));
    let partitions = found.flat_map(|(topic, indexes)| {
        of_topic(topic.id, indexes).filter(move |partition| topic.has_partition(partition.index))
    });
    partitions.collect()
}

/// A member's partitions as a leader would have sent them, in the version of its `subscription`.
pub fn encode_assignment(topics: &dyn Topics, member: &Member, subscription: &[u8]) -> Bytes {
    let named = by_topic(member.progress.assigned.keys()).filter_map(|(topic_id, partitions)| {
        Some(TopicPartition { topic: topics.by_id(topic_id)?.name.to_owned(), partitions })
    });
    let decoded = consumer_protocol::decode::<ConsumerProtocolSubscription>(subscription);
    ConsumerProtocolAssignment { assigned_partitions: named.collect(), user_data: None }
        .to_versioned_bytes(decoded.map_or(0, |(version, _)| version))
}
