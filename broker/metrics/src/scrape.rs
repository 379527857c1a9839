//! From what the quorum, the shards and the error counters say, to series.

use std::collections::BTreeMap;

use ringlog_common::error_counters::ErrorCounter;
use ringlog_metadata::{Broker, Image};
use ringlog_protocol::NodeId;
use ringlog_quorum::QuorumStatus;
use ringlog_shard::{LATENCY_BOUNDS_US, Latencies, STAGES, StageHistogram};

use super::lag::GroupLag;
use super::page::{Histogram, Page, label};
use super::snapshot::{ShardSnapshot, ShardTotals, Snapshot, TopicSnapshot};
use super::{catalog as metric, mirroring};

pub(super) fn add_quorum_status(page: &mut Page, node_id: NodeId, status: &QuorumStatus) {
    let image = &status.image;
    let (cluster_id, version) = (label(image.cluster_id_text()), label(env!("CARGO_PKG_VERSION")));
    page.add(metric::NODE, [&label(node_id), &cluster_id, &version], true);
    page.add(metric::CONTROLLER_ACTIVE, [], status.is_active_controller);
    page.add(metric::CONTROLLER_KNOWN, [], status.leader.is_some());
    page.add(metric::CONTROLLER_TERM, [], status.term);
    page.add(metric::METADATA_VERSION, [], image.version());
    if !status.is_active_controller {
        return;
    }
    let state_of = |broker: &Broker| match broker {
        Broker { fenced: true, .. } => "fenced",
        Broker { shutting_down: true, .. } => "stopping",
        _ => "active",
    };
    for state in ["active", "fenced", "stopping"] {
        let count = image.brokers().filter(|broker| state_of(broker) == state).count();
        page.add(metric::BROKERS, [&label(state)], count);
    }
    page.add(metric::TOPICS, [], image.topics().len());
    page.add(metric::PARTITIONS, [], image.topics().map(|it| it.partitions.len()).sum::<usize>());
    page.add(metric::OFFLINE, [], image.leaderless().count());
    page.add(metric::WITH_LOSSES, [], image.with_losses().count());
    mirroring::add_links(page, image);
}

pub(super) fn add_error_counters(page: &mut Page) {
    for (metric, counter) in [
        (metric::FAILED_AUTHENTICATIONS, ErrorCounter::FailedAuthentication),
        (metric::DENIALS, ErrorCounter::Denial),
        (metric::THROTTLINGS, ErrorCounter::Throttling),
        (metric::REFUSED_CONNECTIONS, ErrorCounter::RefusedConnection),
        (metric::DROPPED_CONNECTIONS, ErrorCounter::DroppedConnection),
        (metric::DAMAGED_LOGS, ErrorCounter::Damage),
        (metric::STORAGE_ERRORS, ErrorCounter::StorageError),
    ] {
        page.add(metric, [], counter.total());
    }
}

pub(super) fn add_snapshot(page: &mut Page, snapshot: &Snapshot) {
    add_totals(page, &Vec::from_iter(snapshot.shards.iter().map(|shard| &shard.totals)));
    add_replica_counts(page, &snapshot.shards);
    add_topics(page, snapshot);
    add_replicas(page, &snapshot.shards, &snapshot.image);
    add_groups(page, &snapshot.groups);
    mirroring::add_copies(page, snapshot);
    page.add(metric::UNLOADED_COORDINATORS, [], snapshot.unloaded_coordinators);
}

pub(super) fn add_totals(page: &mut Page, shards: &[&ShardTotals]) {
    add_shards(page, shards);
    add_requests(page, shards);
    add_stages(page, shards);
}

fn add_shards(page: &mut Page, shards: &[&ShardTotals]) {
    for (index, shard) in shards.iter().enumerate() {
        let labels = [&label(index)];
        page.add(metric::SHARD_STALLS, labels, shard.activity.stalls);
        page.add(metric::SHARD_STALL_TIME, labels, shard.activity.stalled.as_secs_f64());
        page.add(metric::SHARD_CPU, labels, shard.cpu.as_secs_f64());
        page.add(metric::SHARD_MESSAGES, labels, shard.activity.messages);
        page.add(metric::SHARD_MESSAGE_BATCHES, labels, shard.activity.message_batches);
        page.add(metric::SHARD_WAKES, labels, shard.activity.wakes);
        page.add(metric::SHARD_LOCKS, labels, shard.activity.locks);
        page.add(metric::SHARD_SLEEPS, labels, shard.activity.sleeps);
        page.add(metric::SHARD_SPIN, labels, shard.activity.spun.as_secs_f64());
        page.add(metric::SHARD_HAND_OVERS, labels, shard.hand_overs);
        page.add(metric::SHARD_HAND_OVERS_CALLED_OFF, labels, shard.hand_overs_called_off);
        page.add(metric::SHARD_JOURNAL_SYNCS, labels, shard.journal_syncs.0);
        page.add(metric::SHARD_JOURNAL_SYNC_TIME, labels, shard.journal_syncs.1.as_secs_f64());
        page.add(metric::SHARD_JOURNAL, labels, shard.journal_bytes);
        page.add(metric::SHARD_REQUESTS, labels, shard.counts.request_count());
        page.add(metric::SHARD_RECEIVED, labels, shard.counts.received_bytes);
        page.add(metric::SHARD_SENT, labels, shard.counts.sent_bytes);
        page.add(metric::SHARD_CONNECTIONS, labels, shard.connections);
    }
    let sum = |of: fn(&ShardTotals) -> u64| shards.iter().copied().map(of).sum::<u64>();
    page.add(metric::REPLICATED_IN, [], sum(|shard| shard.counts.replicated_in_bytes));
    page.add(metric::REPLICATED_OUT, [], sum(|shard| shard.counts.replicated_out_bytes));
}

fn add_replica_counts(page: &mut Page, shards: &[ShardSnapshot]) {
    let mut failed = 0;
    for (index, shard) in shards.iter().enumerate() {
        let labels = [&label(index)];
        page.add(metric::SHARD_REPLICAS, labels, shard.replicas.len());
        page.add(metric::SHARD_LEADERS, labels, shard.leaders());
        failed += shard.failed_replicas + shard.replicas.iter().filter(|it| it.is_poisoned).count();
    }
    page.add(metric::FAILED_REPLICAS, [], failed);
}

fn add_stages(page: &mut Page, shards: &[&ShardTotals]) {
    for (index, stage) in STAGES.into_iter().enumerate() {
        let mut all = StageHistogram::default();
        shards.iter().for_each(|shard| all.add(&shard.counts.stages[index]));
        let histogram = Histogram::new(StageHistogram::bounds(), &all.buckets, all.sum_ns);
        page.add_histogram(metric::STAGE_DURATION, label(stage), histogram);
    }
}

fn add_requests(page: &mut Page, shards: &[&ShardTotals]) {
    let (mut requests, mut errors) = (BTreeMap::<_, Latencies>::new(), BTreeMap::<_, u64>::new());
    for ShardTotals { counts, .. } in shards {
        counts.requests.iter().for_each(|(api, it)| requests.entry(api).or_default().add(it));
        counts.errors.iter().for_each(|(key, count)| *errors.entry(key).or_default() += count);
    }
    for (api, latencies) in requests {
        let bounds_ns = LATENCY_BOUNDS_US.into_iter().map(|us| us * 1000);
        let histogram = Histogram::new(bounds_ns, &latencies.buckets, latencies.sum_ns);
        page.add_histogram(metric::REQUEST_DURATION, label(api), histogram);
    }
    for ((api, error), count) in errors {
        page.add(metric::REQUEST_ERRORS, [&label(api), &label(format_args!("{error:?}"))], count);
    }
}

fn add_topics(page: &mut Page, snapshot: &Snapshot) {
    for (name, TopicSnapshot { traffic, .. }) in &snapshot.topics {
        let labels = [&label(name)];
        page.add(metric::APPENDED_BYTES, labels, traffic.appended.bytes);
        page.add(metric::APPENDED_RECORDS, labels, traffic.appended.records);
        page.add(metric::FETCHED_BYTES, labels, traffic.fetched.bytes);
        page.add(metric::FETCHED_RECORDS, labels, traffic.fetched.records);
    }
    let sum = |of: fn(&TopicSnapshot) -> usize| snapshot.topics.values().map(of).sum::<usize>();
    page.add(metric::UNDER_REPLICATED, [], sum(|topic| topic.under_replicated));
    page.add(metric::UNDER_MIN_ISR, [], sum(|topic| topic.under_min_isr));
}

fn add_replicas(page: &mut Page, shards: &[ShardSnapshot], image: &Image) {
    for replica in shards.iter().flat_map(|shard| &shard.replicas) {
        let Some(topic) = image.topic_by_id(replica.key.topic_id) else { continue };
        let labels = [&label(&topic.name), &label(replica.key.index)];
        page.add(metric::PARTITION_SIZE, labels, replica.size_bytes);
        if let Some(end_offset) = replica.end_offset {
            page.add(metric::PARTITION_START, labels, replica.start_offset.0);
            page.add(metric::PARTITION_END, labels, end_offset.0);
            page.add(metric::PARTITION_STABLE, labels, replica.stable_offset.0);
        }
    }
}

fn add_groups(page: &mut Page, groups: &[GroupLag]) {
    let mut unknown = 0_usize;
    for group in groups {
        let group_id = label(&group.group_id);
        page.add(metric::GROUP_MEMBERS, [&group_id], group.member_count);
        for topic in &group.topics {
            let name = label(&topic.name);
            if let Some(lag) = topic.total() {
                page.add(metric::GROUP_LAG, [&group_id, &name], lag);
            }
            for partition in &topic.partitions {
                let labels = [&group_id, &name, &label(partition.index)];
                page.add(metric::GROUP_OFFSET, labels, partition.committed.0);
                match partition.lag {
                    Some(lag) => page.add(metric::GROUP_PARTITION_LAG, labels, lag),
                    None => unknown += 1,
                }
            }
        }
    }
    page.add(metric::UNKNOWN_LAGS, [], unknown);
}
