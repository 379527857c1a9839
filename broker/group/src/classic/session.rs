//! The requests of a member that has joined a classic group: sync, heartbeat, commit and leave.

use std::mem;

use bytes::Bytes;
use ringlog_coordinator::RequestToken;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::heartbeat::HeartbeatRequest;
use ringlog_protocol::messages::sync_group::*;

use super::{Classic, ClassicState};
use crate::context::{GroupContext, Reply};
use crate::limits::MAX_GROUP_BYTES;

pub fn refuse_sync(error_code: ErrorCode) -> SyncGroupResponse {
    SyncGroupResponse { error_code, ..SyncGroupResponse::default() }
}

impl Classic {
    /// Checks that a request is from a member of this generation, and takes it as a sign of life.
    fn check_in(
        &mut self,
        context: &mut GroupContext,
        member_id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<(), ErrorCode> {
        let member = self.members.identify(member_id, instance_id)?;
        if generation != self.generation {
            return Err(ErrorCode::ILLEGAL_GENERATION);
        }
        member.session_deadline = context.deadline(member.session_timeout_ms);
        Ok(())
    }

    pub fn heartbeat(
        &mut self,
        context: &mut GroupContext,
        request: &HeartbeatRequest,
    ) -> Result<(), ErrorCode> {
        let instance_id = request.group_instance_id.as_deref();
        self.check_in(context, &request.member_id, instance_id, request.generation_id)?;
        if self.is_joining() { Err(ErrorCode::REBALANCE_IN_PROGRESS) } else { Ok(()) }
    }

    /// Members may commit until they have joined again, since that is when they give up partitions.
    pub fn admit_commit(
        &mut self,
        context: &mut GroupContext,
        member_id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<(), ErrorCode> {
        self.check_in(context, member_id, instance_id, generation)?;
        if self.phase == ClassicState::Syncing {
            Err(ErrorCode::REBALANCE_IN_PROGRESS)
        } else {
            Ok(())
        }
    }

    /// On success the token is answered, now or once the leader's assignment is here.
    pub fn sync(
        &mut self,
        context: &mut GroupContext,
        token: RequestToken,
        request: SyncGroupRequest,
    ) -> Result<(), ErrorCode> {
        let SyncGroupRequest { member_id, assignments, .. } = request;
        self.check_in(
            context,
            &member_id,
            request.group_instance_id.as_deref(),
            request.generation_id,
        )?;
        if request.protocol_type.is_some_and(|name| name != self.protocol_type)
            || request.protocol_name.is_some() && request.protocol_name != self.protocol
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if self.is_joining() {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        if assignments.iter().map(|part| part.assignment.len()).sum::<usize>() > MAX_GROUP_BYTES {
            return Err(ErrorCode::INVALID_REQUEST);
        }

        let assigns =
            self.phase == ClassicState::Syncing && self.leader.as_ref() == Some(&member_id);
        self.members.get_mut(&member_id).expect("it has just checked in").owes_sync = false;
        self.release(context, &member_id, ErrorCode::REBALANCE_IN_PROGRESS);
        self.parked.insert(member_id, token);
        if assigns {
            self.members.iter_mut().for_each(|(_, member)| member.assignment = Bytes::new());
            for part in assignments {
                if let Some(member) = self.members.get_mut(&part.member_id) {
                    member.assignment = part.assignment;
                }
            }
            self.store(context);
        }
        if self.is_stable() {
            self.hand_out_assignments(context);
        }
        Ok(())
    }

    fn hand_out_assignments(&mut self, context: &mut GroupContext) {
        for (member_id, token) in mem::take(&mut self.parked) {
            self.renew_session(context, &member_id);
            let member = self.members.get(&member_id).expect("only members are parked");
            let response = SyncGroupResponse {
                protocol_type: Some(self.protocol_type.clone()),
                protocol_name: self.protocol.clone(),
                assignment: member.assignment.clone(),
                ..SyncGroupResponse::default()
            };
            context.reply(token, Reply::Sync(response));
        }
    }

    /// An administrator names a static member by its instance id alone.
    pub fn leave(
        &mut self,
        context: &mut GroupContext,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Result<(), ErrorCode> {
        let member_id = match instance_id {
            Some(instance_id) if member_id.is_empty() => {
                self.members.holder_of(instance_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?.clone()
            }
            _ => member_id.to_owned(),
        };
        if !self.invited.contains_key(&member_id) {
            self.members.identify(&member_id, instance_id)?;
        }
        self.evict(context, &member_id, "it left");
        self.advance(context);
        Ok(())
    }
}
