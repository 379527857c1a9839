//! FindCoordinator, versions 0 to 6.
//!
//! - A group's coordinator is the leader of its partition of `__consumer_offsets`, and a
//!   transactional id's that of `__transaction_state`. The first request creates the topic and
//!   waits for it, whatever `auto.create.topics.enable` says.
//! - From version 4 a request has several keys, each with an outcome of its own.
//! - Other kinds of key get `INVALID_REQUEST`, which clients report at once instead of retrying.

use ringlog_authorizer::{Denied, Operation, Resource};
use ringlog_common::log_limited;
use ringlog_coordinator::partition_of;
use ringlog_metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::find_coordinator::{
    Coordinator, FindCoordinatorRequest, FindCoordinatorResponse,
};

use super::brokers::ReachableBrokers;
use super::{Context, auto_create};

const FIRST_WITH_KEYS: i16 = 4;

const GROUP_KEY_TYPE: i8 = 0;
const TRANSACTION_KEY_TYPE: i8 = 1;

pub(super) async fn handle(
    context: Context,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let is_transactional = request.key_type == TRANSACTION_KEY_TYPE;
    let admit = |key: String| {
        let resource =
            if is_transactional { Resource::TransactionalId(&key) } else { Resource::Group(&key) };
        (context.require(Operation::Describe, resource), key)
    };
    let has_list = context.version >= FIRST_WITH_KEYS;
    let keys = if has_list { request.coordinator_keys } else { vec![request.key] };
    let keys: Vec<_> = keys.into_iter().map(admit).collect();
    let prepared = match keys.iter().any(|(admission, _)| admission.is_ok()) {
        true => prepare(&context, request.key_type).await,
        false => Err(unavailable("no topic is created for a client without rights".to_owned())),
    };
    let image = context.shard.image();
    let reachable = ReachableBrokers::new(&image, &context);
    let find = |(admission, key): (Result<(), Denied>, String)| {
        let admission = admission.map_err(|denied| (denied.code(), denied.to_string()));
        let leader = admission.and(prepared.clone()).and_then(|name| {
            let partitions = image.topic(name).map(|topic| &topic.partitions);
            let partition = partitions.map(|all| &all[partition_of(&key, all.len()) as usize]);
            partition
                .and_then(|partition| reachable.leader(partition).ok())
                .ok_or_else(|| unavailable(format!("its partition of {name} has no leader")))
        });
        match leader {
            Ok(leader) => {
                let (node_id, host, port) = (leader.broker.id, leader.host.to_owned(), leader.port);
                Coordinator { key, node_id: node_id.0, host, port, ..Default::default() }
            }
            Err((error_code, message)) => Coordinator {
                key,
                node_id: -1,
                port: -1,
                error_code,
                error_message: Some(message),
                ..Default::default()
            },
        }
    };
    let mut coordinators: Vec<_> = keys.into_iter().map(find).collect();
    if has_list {
        return FindCoordinatorResponse { coordinators, ..Default::default() };
    }
    let Coordinator { node_id, host, port, error_code, error_message, .. } = coordinators.remove(0);
    FindCoordinatorResponse { node_id, host, port, error_code, error_message, ..Default::default() }
}

/// Names the topic whose leaders coordinate such keys, having made sure that it exists.
async fn prepare(context: &Context, key_type: i8) -> Result<&'static str, (ErrorCode, String)> {
    let name = match key_type {
        GROUP_KEY_TYPE => OFFSETS_TOPIC,
        TRANSACTION_KEY_TYPE => TRANSACTIONS_TOPIC,
        _ => {
            let message = "this broker coordinates consumer groups and transactions, nothing else";
            return Err((ErrorCode::INVALID_REQUEST, message.to_owned()));
        }
    };
    if context.shard.image().topic(name).is_some() {
        return Ok(name);
    }
    let failure = match auto_create::ensure(context, vec![name.to_owned()]).await {
        Ok(results) => results.into_iter().find_map(|result| result.error_message),
        Err(error) => Some(error.to_string()),
    };
    failure.map_or(Ok(name), |reason| {
        log_limited!(warn, "cannot create {name}: {reason}");
        Err(unavailable(format!("{name} cannot be created: {reason}")))
    })
}

fn unavailable(message: String) -> (ErrorCode, String) {
    (ErrorCode::COORDINATOR_NOT_AVAILABLE, message)
}
