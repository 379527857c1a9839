//! SyncGroup, versions 0 to 5.
//!
//! - The answer waits until the leader's assignment has come and is stored.
//! - While the coordinator loads, the member is told to join again, as old clients need.

use ringlog_authorizer::Operation;
use ringlog_group::{Reply, refuse_sync};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::sync_group::{SyncGroupRequest, SyncGroupResponse};

use super::Context;
use super::coordinated::route;

pub(super) async fn handle(context: Context, request: SyncGroupRequest) -> SyncGroupResponse {
    let groups = &context.services.groups;
    let reply = async {
        let route = route(&context, Operation::Read, &request.group_id)?;
        groups.park(route, |coordinator, now, token| coordinator.sync(now, token, request)).await
    };
    match reply.await {
        Ok(Reply::Sync(response)) => response,
        Ok(Reply::Join(_)) => unreachable!("a sync is answered as one"),
        Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) => {
            refuse_sync(ErrorCode::REBALANCE_IN_PROGRESS)
        }
        Err(code) => refuse_sync(code),
    }
}
