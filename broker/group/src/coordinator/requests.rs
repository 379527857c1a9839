//! The coordinator's entry point for each API: it checks the request, finds the group, and passes
//! the request to the protocol that the group runs.

use std::mem;

use ringlog_coordinator::{Now, RequestToken};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use ringlog_protocol::messages::heartbeat::HeartbeatRequest;
use ringlog_protocol::messages::join_group::JoinGroupRequest;
use ringlog_protocol::messages::leave_group::{MemberIdentity, MemberResponse};
use ringlog_protocol::messages::list_groups::ListedGroup;
use ringlog_protocol::messages::offset_commit::OffsetCommitRequest;
use ringlog_protocol::messages::offset_delete::{OffsetDeleteRequest, OffsetDeleteResponseTopic};
use ringlog_protocol::messages::offset_fetch::{
    OffsetFetchRequestGroup, OffsetFetchResponseTopics,
};
use ringlog_protocol::messages::sync_group::SyncGroupRequest;
use ringlog_protocol::messages::{consumer_group_describe, describe_groups};

use super::Coordinator;
use crate::classic::{JoinParameters, refuse_join, refuse_sync};
use crate::consumer::member::JOIN_EPOCH;
use crate::consumer::{HeartbeatError, check_heartbeat};
use crate::context::{Caller, Reply};
use crate::limits::{MAX_GROUPS, MAX_ID_BYTES};
use crate::offsets::{Committer, MirroredOffset};
use crate::state::Membership;

impl Coordinator {
    /// Checks that the group exists or could be created.
    pub(super) fn check_room(&self, group_id: &str) -> Result<(), ErrorCode> {
        if group_id.len() > MAX_ID_BYTES {
            Err(ErrorCode::INVALID_GROUP_ID)
        } else if self.groups.len() >= MAX_GROUPS && !self.groups.contains_key(group_id) {
            Err(ErrorCode::POLICY_VIOLATION)
        } else {
            Ok(())
        }
    }

    /// The token is answered with a [`Reply::Join`].
    pub fn join(
        &mut self,
        now: Now,
        caller: Caller,
        token: RequestToken,
        mut request: JoinGroupRequest,
    ) {
        let group_id = mem::take(&mut request.group_id);
        let member_id = request.member_id.clone();
        let checked = named(&group_id)
            .and(self.check_room(&group_id))
            .and_then(|()| JoinParameters::check(&self.config, caller, request));
        let parameters = match checked {
            Ok(parameters) => parameters,
            Err(code) => {
                return self.replies.push((token, Reply::Join(refuse_join(member_id, code))));
            }
        };
        self.visit(&group_id, now, |group, context| {
            if !group.has_members() {
                group.downgrade(context);
            }
            match &mut group.membership {
                Membership::Classic(group) => group.join(context, token, parameters),
                Membership::Consumer(group) => {
                    let response = group.classic_join(context, parameters);
                    context.reply(
                        token,
                        Reply::Join(response.unwrap_or_else(|code| refuse_join(member_id, code))),
                    );
                }
            }
        });
    }

    /// The token is answered with a [`Reply::Sync`].
    pub fn sync(&mut self, now: Now, token: RequestToken, mut request: SyncGroupRequest) {
        let group_id = mem::take(&mut request.group_id);
        let outcome = named(&group_id).and_then(|()| {
            self.visit(&group_id, now, |group, context| match &mut group.membership {
                Membership::Classic(group) => group.sync(context, token, request),
                Membership::Consumer(group) => group
                    .classic_sync(context, request)
                    .map(|response| context.reply(token, Reply::Sync(response))),
            })
        });
        if let Err(code) = outcome {
            self.replies.push((token, Reply::Sync(refuse_sync(code))));
        }
    }

    pub fn heartbeat(&mut self, now: Now, request: &HeartbeatRequest) -> Result<(), ErrorCode> {
        named(&request.group_id)?;
        self.visit(&request.group_id, now, |group, context| match &mut group.membership {
            Membership::Classic(group) => group.heartbeat(context, request),
            Membership::Consumer(group) => group.classic_heartbeat(context, request),
        })
    }

    pub fn leave(
        &mut self,
        now: Now,
        group_id: &str,
        members: Vec<MemberIdentity>,
    ) -> Result<Vec<MemberResponse>, ErrorCode> {
        named(group_id)?;
        Ok(self.visit(group_id, now, |group, context| {
            let outcomes = members.into_iter().map(
                |MemberIdentity { member_id, group_instance_id, .. }| {
                    let instance_id = group_instance_id.as_deref();
                    let outcome = match &mut group.membership {
                        Membership::Classic(group) => group.leave(context, &member_id, instance_id),
                        Membership::Consumer(group) => {
                            group.classic_leave(context, &member_id, instance_id)
                        }
                    };
                    MemberResponse {
                        member_id,
                        group_instance_id,
                        error_code: outcome.err().unwrap_or_default(),
                    }
                },
            );
            let outcomes = outcomes.collect();
            if let Membership::Consumer(group) = &mut group.membership {
                group.finish_leaving(context);
            }
            outcomes
        }))
    }

    pub fn consumer_heartbeat(
        &mut self,
        now: Now,
        caller: Caller,
        request: ConsumerGroupHeartbeatRequest,
    ) -> ConsumerGroupHeartbeatResponse {
        self.try_consumer_heartbeat(now, caller, request).unwrap_or_else(
            |HeartbeatError(error_code, message)| ConsumerGroupHeartbeatResponse {
                error_code,
                error_message: Some(message),
                ..Default::default()
            },
        )
    }

    fn try_consumer_heartbeat(
        &mut self,
        now: Now,
        caller: Caller,
        mut request: ConsumerGroupHeartbeatRequest,
    ) -> Result<ConsumerGroupHeartbeatResponse, HeartbeatError> {
        check_heartbeat(&self.config, caller.version, &request)?;
        let group_id = mem::take(&mut request.group_id);
        self.check_room(&group_id).map_err(|code| {
            HeartbeatError(code, format!("The coordinator already has {MAX_GROUPS} groups."))
        })?;
        self.visit(&group_id, now, |group, context| {
            if request.member_epoch == JOIN_EPOCH.0 {
                group.upgrade(context)?;
            }
            if let Membership::Consumer(group) = &mut group.membership {
                return group.heartbeat(context, caller, request);
            }
            // A member that stalled until it was evicted can find its group downgraded. Kafka's
            // GROUP_ID_NOT_FOUND would stop it for good, where this error makes it join again.
            let code = if group.is_vacant() {
                ErrorCode::GROUP_ID_NOT_FOUND
            } else {
                ErrorCode::UNKNOWN_MEMBER_ID
            };
            Err(HeartbeatError(code, group.not_found(&group_id, "consumer")))
        })
    }

    /// The empty group id is allowed, as in Kafka: old consumers commit under it by default.
    pub fn commit(
        &mut self,
        now: Now,
        version: i16,
        mut request: OffsetCommitRequest,
    ) -> Result<Vec<ErrorCode>, ErrorCode> {
        let group_id = mem::take(&mut request.group_id);
        self.check_room(&group_id)?;
        let committer = Committer::Consumer { version };
        self.visit(&group_id, now, |group, context| group.commit(context, committer, request))
    }

    /// Stores offsets from another cluster, or answers `NON_EMPTY_GROUP` if the group is active here.
    pub fn follow_source(
        &mut self,
        now: Now,
        group_id: &str,
        offsets: Vec<MirroredOffset>,
    ) -> Result<(), ErrorCode> {
        self.check_room(group_id)?;
        self.visit(group_id, now, |group, context| group.follow_source(context, offsets))
    }

    pub fn fetch_offsets(
        &self,
        mut request: OffsetFetchRequestGroup,
        require_stable: bool,
    ) -> Result<Vec<OffsetFetchResponseTopics>, ErrorCode> {
        self.view(&mem::take(&mut request.group_id), |group| {
            group.fetch(&*self.topics, request, require_stable)
        })
    }

    pub fn delete_offsets(
        &mut self,
        now: Now,
        request: OffsetDeleteRequest,
    ) -> Result<Vec<OffsetDeleteResponseTopic>, ErrorCode> {
        named(&request.group_id)?;
        self.visit(&request.group_id, now, |group, context| {
            group.delete_offsets(context, request.topics)
        })
    }

    pub fn delete(&mut self, now: Now, group_id: &str) -> Result<(), ErrorCode> {
        self.visit(group_id, now, |group, context| group.delete(context))
    }

    pub fn list(&self) -> impl Iterator<Item = ListedGroup> {
        self.groups.iter().map(|(group_id, slot)| slot.group.listing(group_id))
    }

    pub fn describe_classic(&self, group_id: &str) -> describe_groups::DescribedGroup {
        self.view(group_id, |group| group.describe_classic(group_id.to_owned()))
    }

    pub fn describe_consumer(&self, group_id: &str) -> consumer_group_describe::DescribedGroup {
        self.view(group_id, |group| {
            group.describe_consumer(group_id.to_owned(), &self.config, &*self.topics)
        })
    }
}

fn named(group_id: &str) -> Result<(), ErrorCode> {
    if group_id.is_empty() { Err(ErrorCode::INVALID_GROUP_ID) } else { Ok(()) }
}
