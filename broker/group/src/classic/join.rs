//! JoinGroup: who may enter a classic group, and whether that takes a rebalance.

use std::collections::BTreeSet;

use ringlog_config::GroupConfig;
use ringlog_coordinator::RequestToken;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::consumer_protocol::{
    self, ConsumerProtocolAssignment, TopicPartition,
};
use ringlog_protocol::messages::join_group::*;

use super::members::Member;
use super::{Classic, ClassicState};
use crate::context::{Caller, GroupContext, Reply, label};
use crate::limits::{MAX_GROUP_BYTES, MAX_ID_BYTES, MAX_MEMBERS, MAX_PROTOCOLS};
use crate::record::Protocol;

/// A JoinGroup request that is well formed, whatever its group may say to it.
pub struct JoinParameters {
    /// Empty if the member has none yet.
    pub member_id: String,
    pub protocol_type: String,
    pub member: Member,
    version: i16,
}

impl JoinParameters {
    pub fn check(
        config: &GroupConfig,
        caller: Caller,
        request: JoinGroupRequest,
    ) -> Result<Self, ErrorCode> {
        let session_timeout_ms = request.session_timeout_ms;
        if !(config.min_session_timeout_ms..=config.max_session_timeout_ms)
            .contains(&session_timeout_ms)
        {
            return Err(ErrorCode::INVALID_SESSION_TIMEOUT);
        }
        if request.protocol_type.is_empty() || request.protocols.is_empty() {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let has_long_id = [&request.member_id, &request.protocol_type]
            .into_iter()
            .chain(&request.group_instance_id)
            .chain(request.protocols.iter().map(|offer| &offer.name))
            .any(|id| id.len() > MAX_ID_BYTES);
        if request.protocols.len() > MAX_PROTOCOLS || has_long_id {
            return Err(ErrorCode::INVALID_REQUEST);
        }

        let mut protocols: Vec<Protocol> = Vec::new();
        for JoinGroupRequestProtocol { name, metadata } in request.protocols {
            if protocols.iter().all(|earlier| earlier.name != name) {
                protocols.push(Protocol { name, metadata });
            }
        }
        let member = Member {
            instance_id: request.group_instance_id,
            client_id: label(caller.client_id).to_owned(),
            client_host: caller.client_host.to_owned(),
            // Version 0 has one timeout for both purposes.
            rebalance_timeout_ms: match request.rebalance_timeout_ms {
                ..0 => session_timeout_ms,
                timeout_ms => timeout_ms,
            },
            session_timeout_ms,
            protocols,
            ..Member::default()
        };
        let JoinGroupRequest { member_id, protocol_type, .. } = request;
        Ok(Self { member_id, protocol_type, member, version: caller.version })
    }

    pub fn new_member_id(&self, context: &mut GroupContext) -> String {
        let prefix = self.member.instance_id.as_ref().unwrap_or(&self.member.client_id);
        format!("{}-{}", label(prefix), context.random_id())
    }

    /// From version 4 a new member first fetches an id, so that retries leave no phantom members.
    pub fn needs_invitation(&self) -> bool {
        self.member_id.is_empty() && self.member.instance_id.is_none() && self.version >= 4
    }
}

pub fn refuse(member_id: String, error_code: ErrorCode) -> JoinGroupResponse {
    JoinGroupResponse { error_code, member_id, ..JoinGroupResponse::default() }
}

fn flattened(topics: &[TopicPartition]) -> BTreeSet<(&str, i32)> {
    topics
        .iter()
        .flat_map(|named| named.partitions.iter().map(|&index| (&*named.topic, index)))
        .collect()
}

impl Classic {
    pub fn join(
        &mut self,
        context: &mut GroupContext,
        token: RequestToken,
        parameters: JoinParameters,
    ) {
        let response = match self.admit(context, &parameters) {
            Err(code @ ErrorCode::GROUP_MAX_SIZE_REACHED) => {
                self.evict(context, &parameters.member_id, "the group is full");
                self.advance(context);
                refuse(String::new(), code)
            }
            Err(code) => refuse(parameters.member_id, code),
            Ok(_) if parameters.needs_invitation() => {
                let member_id = parameters.new_member_id(context);
                let lapses_at = context.deadline(parameters.member.session_timeout_ms);
                self.invited.insert(member_id.clone(), lapses_at);
                refuse(member_id, ErrorCode::MEMBER_ID_REQUIRED)
            }
            Ok(known_as) => match self.enter(context, token, parameters, known_as) {
                Some(response) => response,
                None => return,
            },
        };
        context.reply(token, Reply::Join(response));
    }

    /// The id under which the applicant is a member already, if it is.
    fn admit(
        &mut self,
        context: &GroupContext,
        parameters: &JoinParameters,
    ) -> Result<Option<String>, ErrorCode> {
        let JoinParameters { member_id, member, .. } = parameters;
        let instance_id = member.instance_id.as_deref();
        let invited = self.invited.contains_key(member_id) && instance_id.is_none();
        let known_as = if member_id.is_empty() {
            instance_id.and_then(|instance_id| self.members.holder_of(instance_id)).cloned()
        } else if invited {
            None
        } else {
            self.members.identify(member_id, instance_id)?;
            Some(member_id.clone())
        };

        let earlier = known_as.as_ref().and_then(|member_id| self.members.get(member_id));
        let same_type = self.members.is_empty() || self.protocol_type == parameters.protocol_type;
        if !same_type || !self.members.accepts(&member.protocols, earlier) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }

        // During a rebalance the places go to those who come first, so that a group shrinks to a
        // lowered limit and the dead do not keep the living out.
        let has_place = match &known_as {
            Some(member_id) if !self.is_joining() || self.parked.contains_key(member_id) => true,
            _ if self.is_joining() => self.parked.len() < context.config.max_size,
            _ => self.members.len() < context.config.max_size,
        };
        let count =
            self.members.len() + self.invited.len() + usize::from(earlier.is_none() && !invited);
        let size_bytes =
            self.members.size_bytes() + member.size_bytes() - earlier.map_or(0, Member::size_bytes);
        if !has_place || count > MAX_MEMBERS || size_bytes > MAX_GROUP_BYTES {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        Ok(known_as)
    }

    /// Adds the joining client to the members. Returns its response, unless that waits for a rebalance.
    fn enter(
        &mut self,
        context: &mut GroupContext,
        token: RequestToken,
        parameters: JoinParameters,
        known_as: Option<String>,
    ) -> Option<JoinGroupResponse> {
        let member_id = match parameters.member_id.as_str() {
            "" => parameters.new_member_id(context),
            member_id => member_id.to_owned(),
        };
        let JoinParameters { protocol_type, mut member, version, .. } = parameters;
        member.session_deadline = context.deadline(member.session_timeout_ms);
        self.protocol_type = protocol_type;
        self.invited.remove(&member_id);

        let Some(known_as) = known_as else {
            self.members.insert(member_id.clone(), member);
            self.park_join(context, member_id, token, true);
            return None;
        };
        let earlier = self.members.remove(&known_as).expect("it was just looked up");
        let same_offers = earlier.protocols == member.protocols;
        let restarted = known_as != member_id;
        let can_carry_on = restarted && self.can_carry_on(&earlier, &member);
        let member = Member {
            instance_id: earlier.instance_id,
            assignment: earlier.assignment,
            owes_sync: earlier.owes_sync,
            ..member
        };
        self.members.insert(member_id.clone(), member);

        let leads = self.leader.as_ref() == Some(&known_as);
        if restarted {
            // A static member has restarted, and takes over from its former self.
            self.release(context, &known_as, ErrorCode::FENCED_INSTANCE_ID);
            if leads {
                self.leader = Some(member_id.clone());
            }
            if self.is_stable() && can_carry_on && self.members.elect_protocol() == self.protocol {
                self.store(context);
                let mut response = self.join_response(&member_id);
                // A stable group takes no new assignment. Before version 9, the only way to keep
                // a leader from making one is to hide from it that it leads.
                if leads && version >= 9 {
                    response.skip_assignment = true;
                } else if leads {
                    response.leader = known_as;
                    response.members.clear();
                }
                return Some(response);
            }
        } else if same_offers && (self.phase == ClassicState::Syncing || self.is_stable() && !leads)
        {
            // It missed its response. A stable group's leader, though, joins to ask for a rebalance.
            return Some(self.join_response(&member_id));
        }
        self.park_join(context, member_id, token, false);
        None
    }

    /// Whether a restarted static member's assignment will still do. It will not if the member
    /// wants other topics now. Nor if a cooperative rebalance had taken partitions from its former
    /// self, which would have asked for the second rebalance that hands them on.
    fn can_carry_on(&self, former: &Member, successor: &Member) -> bool {
        let (Some(before), Some(after)) =
            (self.subscription_of(former), self.subscription_of(successor))
        else {
            return true;
        };
        let assignment =
            consumer_protocol::decode::<ConsumerProtocolAssignment>(&former.assignment);
        let assigned = assignment.map(|(_, found)| found.assigned_partitions).unwrap_or_default();
        BTreeSet::from_iter(&before.topics) == BTreeSet::from_iter(&after.topics)
            && flattened(&before.owned_partitions).is_subset(&flattened(&assigned))
    }

    pub(super) fn join_response(&self, member_id: &str) -> JoinGroupResponse {
        let leader = self.leader.clone().unwrap_or_default();
        let describe = |(member_id, member): (&String, &Member)| JoinGroupResponseMember {
            member_id: member_id.clone(),
            group_instance_id: member.instance_id.clone(),
            metadata: member.metadata(self.protocol.as_deref()).clone(),
        };
        JoinGroupResponse {
            generation_id: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            members: if leader == member_id {
                self.members.iter().map(describe).collect()
            } else {
                Vec::new()
            },
            leader,
            member_id: member_id.to_owned(),
            ..JoinGroupResponse::default()
        }
    }
}
