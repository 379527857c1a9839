//! DescribeLoad, version 0: Ringlog's own, for `ringlog top`.
//!
//! - It needs Describe on the cluster, and names only the topics and groups that the caller may describe.
//! - The first request switches the shards' metrics on, if `metrics.listener` has not.
//! - With a shard that does not answer, the request gets `REQUEST_TIMED_OUT`.

use std::collections::BTreeMap;

use ringlog_authorizer::{Operation, Resource};
use ringlog_metrics::Snapshot;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::describe_load::{
    DescribeLoadRequest, DescribeLoadResponse, GroupLoad, LinkLoad, ShardLoad, TopicLag, TopicLoad,
};
use ringlog_runtime::yield_now;

use super::Context;

/// How many names are checked against the ACLs before the shard's other tasks get a turn.
const NAMES_PER_TURN: usize = 256;

pub(super) async fn handle(context: Context, _: DescribeLoadRequest) -> DescribeLoadResponse {
    let reject = |error_code| DescribeLoadResponse { error_code, ..Default::default() };
    if let Err(denied) = context.require(Operation::Describe, Resource::Cluster) {
        return reject(denied.into());
    }
    let node = context.shard.node();
    let mailboxes = context.services.collectors.clone();
    match node.reporter.run(move || Snapshot::take(&mailboxes).map(describe)).await {
        Some(load) => screen(&context, load).await,
        None => reject(ErrorCode::REQUEST_TIMED_OUT),
    }
}

fn describe(snapshot: Snapshot) -> DescribeLoadResponse {
    let shards = snapshot.shards.iter().map(|shard| ShardLoad {
        cpu_us: shard.totals.cpu.as_micros() as i64,
        requests: shard.totals.counts.request_count() as i64,
        received_bytes: shard.totals.counts.received_bytes as i64,
        sent_bytes: shard.totals.counts.sent_bytes as i64,
        connections: shard.totals.connections as i64,
        leaders: shard.leaders() as i64,
    });
    let topics = snapshot.topics.iter().map(|(name, topic)| TopicLoad {
        name: name.to_string(),
        appended_bytes: topic.traffic.appended.bytes as i64,
        appended_records: topic.traffic.appended.records as i64,
        fetched_bytes: topic.traffic.fetched.bytes as i64,
        fetched_records: topic.traffic.fetched.records as i64,
        leaders: topic.leaders as i64,
        under_replicated: topic.under_replicated as i64,
        size_bytes: topic.size_bytes as i64,
    });
    let groups = snapshot.groups.iter().map(|group| GroupLoad {
        group_id: group.group_id.to_string(),
        state: group.state.to_owned(),
        members: group.member_count as i64,
        topics: (group.topics.iter())
            .map(|topic| TopicLag {
                name: topic.name.to_string(),
                lag: topic.total().unwrap_or(-1),
            })
            .collect(),
    });
    let mut links = BTreeMap::new();
    for (name, copy) in snapshot.copies() {
        let new = || LinkLoad { name: name.to_owned(), ..Default::default() };
        let link = links.entry(name).or_insert_with(new);
        link.lag = link.lag.saturating_add(copy.lag_records);
        link.lag_ms = link.lag_ms.max(copy.lag_ms);
        link.problems += i64::from(copy.problem.is_some());
    }
    DescribeLoadResponse {
        error_code: ErrorCode::NONE,
        uptime_ms: snapshot.uptime_ms,
        shards: shards.collect(),
        topics: topics.collect(),
        groups: groups.collect(),
        links: links.into_values().collect(),
    }
}

/// Leaves out what the caller may not know of.
async fn screen(context: &Context, mut load: DescribeLoadResponse) -> DescribeLoadResponse {
    let mut checked = 0_usize;
    let mut is_visible = async |resource: Resource<'_>| {
        checked += 1;
        if checked.is_multiple_of(NAMES_PER_TURN) {
            yield_now().await;
        }
        context.holds(Operation::Describe, resource)
    };
    for topic in std::mem::take(&mut load.topics) {
        if is_visible(Resource::Topic(&topic.name)).await {
            load.topics.push(topic);
        }
    }
    for mut group in std::mem::take(&mut load.groups) {
        if is_visible(Resource::Group(&group.group_id)).await {
            for topic in std::mem::take(&mut group.topics) {
                if is_visible(Resource::Topic(&topic.name)).await {
                    group.topics.push(topic);
                }
            }
            load.groups.push(group);
        }
    }
    load
}
