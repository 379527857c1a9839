//! What the group APIs share: getting a request to its group's coordinator.

use std::sync::Arc;

use foldhash::HashSet;
use ringlog_protocol::ErrorCode;
use ringlog_runtime::yield_now;

use super::Context;
use crate::coordination::Now;
use crate::group::driver::Route;
use crate::group::{Caller, Coordinator};

/// How many groups of one request are with their coordinators at once, which bounds the messages
/// that it puts into the shards' queues.
const GROUPS_IN_FLIGHT: usize = 256;

/// Read, Delete and Describe, and the two operations on settings: without ACLs all are allowed.
const GROUP_OPERATIONS: i32 = 1 << 3 | 1 << 6 | 1 << 8 | 1 << 10 | 1 << 11;

pub(super) fn authorized_operations(asked: bool) -> i32 {
    if asked { GROUP_OPERATIONS } else { i32::MIN }
}

/// The way to a group's coordinator. A connection that keeps taking it moves to that shard.
pub(super) fn route(context: &Context, group_id: &str) -> Result<Route, ErrorCode> {
    Route::to(&context.shard, group_id).inspect(|route| context.client.used_shard(route.owner))
}

/// Runs `work` for each item at the coordinator of its group, and returns the group ids with the
/// results. A group that is named again is skipped, so that a few bytes cannot ask for a large
/// answer many times over.
pub(super) async fn for_each_group<I: Send + 'static, T: Send + 'static>(
    context: &Context,
    mut items: Vec<I>,
    group_id: fn(&I) -> &str,
    work: impl Fn(&mut Coordinator, Now, I) -> Result<T, ErrorCode> + Copy + Send + 'static,
) -> Vec<(String, Result<T, ErrorCode>)> {
    let mut seen = HashSet::default();
    items.retain(|item| seen.insert(group_id(item).to_owned()));
    let mut results = Vec::with_capacity(items.len());
    let mut items = items.into_iter();
    loop {
        let asked = items.by_ref().take(GROUPS_IN_FLIGHT).map(|item| {
            let group_id = group_id(&item).to_owned();
            let ask = |route: Route| {
                route.run(&context.shard, move |coordinator, now| work(coordinator, now, item))
            };
            (route(context, &group_id).map(ask), group_id)
        });
        for (answer, group_id) in asked.collect::<Vec<_>>() {
            results.push((group_id, async { answer?.await? }.await));
        }
        if items.len() == 0 {
            return results;
        }
        yield_now().await;
    }
}

/// A [`Caller`] that can travel to another shard.
pub(super) struct Sender {
    client_id: Arc<str>,
    client_host: String,
    version: i16,
}

impl Sender {
    pub(super) fn of(context: &Context) -> Self {
        // With the slash of Java's `InetAddress`, which is how tools expect it.
        let client_host = format!("/{}", context.client.peer.ip().to_canonical());
        Self { client_id: context.client_id.clone(), client_host, version: context.version }
    }

    pub(super) fn caller(&self) -> Caller<'_> {
        Caller { client_id: &self.client_id, client_host: &self.client_host, version: self.version }
    }
}
