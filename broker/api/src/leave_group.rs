//! LeaveGroup, versions 0 to 5.
//!
//! - From version 3 a request names several members, each with an outcome of its own, and a static
//!   member can be named by its instance id alone.

use ringlog_authorizer::Operation;
use ringlog_protocol::messages::leave_group::{
    LeaveGroupRequest, LeaveGroupResponse, MemberIdentity,
};

use super::Context;
use super::coordinated::route;

const FIRST_WITH_LIST: i16 = 3;

pub(super) async fn handle(context: Context, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let groups = &context.services.groups;
    let LeaveGroupRequest { group_id, member_id, mut members } = request;
    let has_list = context.version >= FIRST_WITH_LIST;
    if !has_list {
        members.push(MemberIdentity { member_id, ..Default::default() });
    }
    let outcomes = async {
        let route = route(&context, Operation::Read, &group_id)?;
        groups
            .run(route, move |coordinator, now| coordinator.leave(now, &group_id, members))
            .await?
    };
    match outcomes.await {
        Ok(members) if has_list => LeaveGroupResponse { members, ..Default::default() },
        Ok(members) => {
            LeaveGroupResponse { error_code: members[0].error_code, ..Default::default() }
        }
        Err(error_code) => LeaveGroupResponse { error_code, ..Default::default() },
    }
}
