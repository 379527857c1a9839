//! Heartbeat, versions 0 to 4.
//!
//! - While the coordinator loads, the answer is that all is well, as in Kafka: old clients would
//!   stop on `COORDINATOR_LOAD_IN_PROGRESS`, and no session runs out during a load.

use ringlog_authorizer::Operation;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::heartbeat::{HeartbeatRequest, HeartbeatResponse};

use super::Context;
use super::coordinated::route;

pub(super) async fn handle(context: Context, request: HeartbeatRequest) -> HeartbeatResponse {
    let groups = &context.services.groups;
    let outcome = async {
        let route = route(&context, Operation::Read, &request.group_id)?;
        groups.run(route, move |coordinator, now| coordinator.heartbeat(now, &request)).await?
    };
    let error_code = match outcome.await {
        Ok(()) | Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) => ErrorCode::NONE,
        Err(code) => code,
    };
    HeartbeatResponse { error_code, ..Default::default() }
}
