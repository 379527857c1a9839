//! JoinGroup, versions 0 to 9.
//!
//! - The answer waits until the rebalance has all its members, or its timeout has passed.
//! - From version 4 a new member is first given an id, with `MEMBER_ID_REQUIRED`.
//! - From version 5 a member can be static, and then restarts without a rebalance.

use ringlog_authorizer::Operation;
use ringlog_group::{Reply, refuse_join};
use ringlog_protocol::messages::join_group::{JoinGroupRequest, JoinGroupResponse};

use super::Context;
use super::coordinated::{OwnedCaller, route};

pub(super) async fn handle(context: Context, request: JoinGroupRequest) -> JoinGroupResponse {
    let groups = &context.services.groups;
    let (sender, member_id) = (OwnedCaller::of(&context), request.member_id.clone());
    let reply = async {
        let route = route(&context, Operation::Read, &request.group_id)?;
        groups
            .park(route, move |coordinator, now, token| {
                coordinator.join(now, sender.caller(), token, request)
            })
            .await
    };
    match reply.await {
        Ok(Reply::Join(response)) => response,
        Ok(Reply::Sync(_)) => unreachable!("a join is answered as one"),
        Err(code) => refuse_join(member_id, code),
    }
}
