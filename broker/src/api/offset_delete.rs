//! OffsetDelete, version 0.
//!
//! - Offsets of a topic that a member subscribes to stay, with `GROUP_SUBSCRIBED_TO_TOPIC`.
//! - A group whose members are not consumers must be empty.

use ringlog_protocol::messages::offset_delete::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::Context;
use super::coordinated::route;

pub(super) async fn handle(context: Context, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let outcome = async {
        let route = route(&context, &request.group_id)?;
        route
            .run(&context.shard, |coordinator, now| coordinator.delete_offsets(now, request))
            .await?
    };
    match outcome.await {
        Ok(topics) => OffsetDeleteResponse { topics, ..Default::default() },
        Err(error_code) => OffsetDeleteResponse { error_code, ..Default::default() },
    }
}
