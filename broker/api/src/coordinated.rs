//! What the group APIs share: getting a request to its group's coordinator.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashSet;
use ringlog_authorizer::{Operation, Principal, Requester, Resource};
use ringlog_coordinator::Now;
use ringlog_group::driver::Route;
use ringlog_group::{Caller, Coordinator};
use ringlog_protocol::ErrorCode;
use ringlog_runtime::yield_now;

use super::Context;

/// How many groups of one request are with their coordinators at once, which bounds the messages
/// that it puts into the shards' queues.
const GROUPS_IN_FLIGHT: usize = 256;

/// The way to the coordinator of a group on which the client may do `operation`. A connection that
/// keeps taking it moves to that shard.
pub(super) fn route(
    context: &Context,
    operation: Operation,
    group_id: &str,
) -> Result<Route, ErrorCode> {
    context.require(operation, Resource::Group(group_id))?;
    Route::to(&context.shard, group_id).inspect(|route| context.client.used_shard(route.owner))
}

/// Gives each partition that was not refused beforehand its outcome, in order. If there is no such
/// partition, `commit` is never started.
pub(super) async fn set_results<'a>(
    codes: impl Iterator<Item = &'a mut ErrorCode>,
    commit: impl Future<Output = Result<Vec<ErrorCode>, ErrorCode>>,
) {
    let mut admitted = codes.filter(|code| code.is_ok()).peekable();
    if admitted.peek().is_none() {
        return;
    }
    let outcomes = commit.await;
    for (position, code) in admitted.enumerate() {
        *code = outcomes.as_ref().map_or_else(|code| *code, |codes| codes[position]);
    }
}

/// Runs `work` for each item at the coordinator of its group, and returns the group ids with the
/// results. A group that is named again is skipped, so that a few bytes cannot ask for a large
/// answer many times over.
pub(super) async fn for_each_group<I: Send + 'static, T: Send + 'static>(
    context: &Context,
    operation: Operation,
    mut items: Vec<I>,
    group_id: fn(&I) -> &str,
    work: impl Fn(&mut Coordinator, Now, I) -> Result<T, ErrorCode> + Copy + Send + 'static,
) -> Vec<(String, Result<T, ErrorCode>)> {
    let groups = &context.services.groups;
    let mut seen = HashSet::default();
    items.retain(|item| seen.insert(group_id(item).to_owned()));
    let mut results = Vec::with_capacity(items.len());
    let mut items = items.into_iter();
    loop {
        let asked = items.by_ref().take(GROUPS_IN_FLIGHT).map(|item| {
            let group_id = group_id(&item).to_owned();
            let ask = |route: Route| {
                groups.run(route, move |coordinator, now| work(coordinator, now, item))
            };
            (route(context, operation, &group_id).map(ask), group_id)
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
pub(super) struct OwnedCaller {
    client_id: Arc<str>,
    client_host: String,
    version: i16,
    /// Absent without an authorizer.
    identity: Option<(Principal, IpAddr)>,
}

impl OwnedCaller {
    pub(super) fn of(context: &Context) -> Self {
        // With the slash of Java's `InetAddress`, which is how tools expect it.
        let client_host = format!("/{}", context.client.peer.ip().to_canonical());
        let identity = (context.shard.config().access.is_on())
            .then(|| (context.client.principal(), context.client.peer.ip()));
        Self {
            client_id: context.client_id.clone(),
            client_host,
            version: context.version,
            identity,
        }
    }

    pub(super) fn caller(&self) -> Caller<'_> {
        let requester = self
            .identity
            .as_ref()
            .map(|(principal, address)| Requester { principal, address: *address });
        Caller {
            client_id: &self.client_id,
            client_host: &self.client_host,
            version: self.version,
            requester,
        }
    }
}
