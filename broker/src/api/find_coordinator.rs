//! FindCoordinator, versions 0 to 6.
//!
//! - A group's coordinator is the leader of its partition of `__consumer_offsets`. The first
//!   request creates that topic and waits for it, whatever `auto.create.topics.enable` says.
//! - From version 4 a request has several keys, each with an outcome of its own.
//! - Other kinds of key get `INVALID_REQUEST`, which clients report at once instead of retrying.

use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::find_coordinator::{
    Coordinator, FindCoordinatorRequest, FindCoordinatorResponse,
};

use super::Context;
use crate::metadata::{Controller, OFFSETS_TOPIC};

const FIRST_WITH_KEYS: i16 = 4;

const GROUP_KEY_TYPE: i8 = 0;

pub(super) async fn handle(
    context: Context,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let listener = &context.client.listener;
    let found = match prepare(&context, request.key_type).await {
        Ok(()) => Coordinator {
            node_id: context.shard.config().node_id,
            host: listener.advertised_host.clone(),
            port: listener.advertised_port.into(),
            ..Default::default()
        },
        Err((error_code, message)) => Coordinator {
            node_id: -1,
            port: -1,
            error_code,
            error_message: Some(message),
            ..Default::default()
        },
    };
    if context.version >= FIRST_WITH_KEYS {
        let coordinators =
            request.coordinator_keys.into_iter().map(|key| Coordinator { key, ..found.clone() });
        return FindCoordinatorResponse {
            coordinators: coordinators.collect(),
            ..Default::default()
        };
    }
    let Coordinator { node_id, host, port, error_code, error_message, .. } = found;
    FindCoordinatorResponse { node_id, host, port, error_code, error_message, ..Default::default() }
}

/// Makes sure that this node has coordinators for such keys.
async fn prepare(context: &Context, key_type: i8) -> Result<(), (ErrorCode, String)> {
    if key_type != GROUP_KEY_TYPE {
        let message =
            "this broker coordinates consumer groups, but not transactions or share groups";
        return Err((ErrorCode::INVALID_REQUEST, message.to_owned()));
    }
    let shard = &context.shard;
    if shard.image().topic(OFFSETS_TOPIC).is_some() {
        return Ok(());
    }
    let created = shard.remote(|reply| {
        let create = |controller: &mut Controller| controller.ensure_topic(OFFSETS_TOPIC).map(drop);
        shard
            .controller()
            .submit(create, |outcome| reply.send(outcome.and_then(|created| created)));
    });
    created.await.map_err(|refusal| {
        tracing::warn!("cannot create {OFFSETS_TOPIC}: {refusal}");
        (
            ErrorCode::COORDINATOR_NOT_AVAILABLE,
            format!("{OFFSETS_TOPIC} cannot be created: {refusal}"),
        )
    })
}
