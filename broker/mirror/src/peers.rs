//! What the nodes of the destination ask each other about links, and how each answers for its own shards.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use ringlog_coordinator::partition_of;
use ringlog_group::MirroredOffset;
use ringlog_group::driver::Route;
use ringlog_metadata::{OFFSETS_TOPIC, PartitionKey};
use ringlog_protocol::{ErrorCode, NodeId, Request};
use ringlog_shard::Shard;
use uuid::Uuid;

use super::lines::{Lines, together};
use super::wire::{
    CopyReport, GroupOffsets, InspectLinksRequest, InspectLinksResponse, MirrorOffsetsRequest,
    MirrorOffsetsResponse,
};
use super::{copy, scheduler};

/// How many groups are with their coordinators at once, which bounds the messages in the shards' queues.
const GROUPS_PER_REQUEST: usize = 256;

/// A shard's connections to the other nodes.
#[derive(Default)]
pub(super) struct Peers(OnceCell<Rc<Lines>>);

/// `None` if the node could not be reached.
pub(super) async fn ask<R: Request<Response: Default>>(
    shard: &Shard,
    node_id: NodeId,
    request: &R,
) -> Option<R::Response> {
    let (image, config) = (shard.image(), shard.config());
    let address = image.broker(node_id)?.endpoint(&config.inter_broker_listener)?.address();
    let client_id = format!("mirror-{}-{}", config.node_id, shard.index());
    let peers = shard.service::<Peers>();
    let lines = peers.0.get_or_init(|| Lines::new(config.peers.broker(client_id)));
    let response = lines.ask(&address, request).await;
    response.inspect_err(|error| tracing::debug!("cannot reach node {node_id}: {error}")).ok()
}

/// How far the links' partitions are, by their leaders' word. A node that has yet to hear that it was deposed has none.
pub(super) async fn collect_reports(
    shard: &Rc<Shard>,
    request: InspectLinksRequest,
) -> Vec<CopyReport> {
    let request = Rc::new(request);
    let image = shard.image();
    let answers = together(image.brokers().filter(|broker| !broker.fenced).map(|broker| {
        let (shard, request, node_id) = (shard.clone(), request.clone(), broker.id);
        async move {
            let InspectLinksResponse { mut copies, .. } = match node_id == shard.config().node_id {
                true => local_reports(&shard, &request).await,
                false => ask(&shard, node_id, &*request).await.unwrap_or_default(),
            };
            let image = shard.image();
            copies.retain(|copy| {
                let key = PartitionKey { topic_id: copy.topic_id, index: copy.partition };
                image.partition(key).is_some_and(|partition| partition.leader == node_id)
            });
            copies
        }
    }));
    answers.await.into_iter().flatten().collect()
}

pub(super) async fn local_reports(
    shard: &Rc<Shard>,
    request: &InspectLinksRequest,
) -> InspectLinksResponse {
    let InspectLinksRequest { link_ids, asks_outcomes, .. } = request;
    let answers: Vec<_> =
        (0..shard.count()).map(|owner| shard.call(owner, |shard| copy::progress(shard))).collect();
    let mut copies = Vec::new();
    for answer in answers {
        let wanted = answer.await.into_iter().filter(|it| link_ids.contains(&it.link_id));
        copies.extend(wanted.map(|progress| CopyReport {
            link_id: progress.link_id,
            topic_id: progress.key.topic_id,
            partition: progress.key.index,
            source_end_offset: progress.source_end_offset,
            copied_offset: progress.copied_offset,
            lag_ms: progress.lag_ms,
            is_verified: progress.is_verified,
            is_sealed: progress.is_sealed,
            problem: progress.problem,
            open_transactions: progress.open_transactions,
            has_records: progress.has_records,
            verified_age_ms: progress.verified_age_ms,
            outcomes: if *asks_outcomes { progress.outcomes } else { Vec::new() },
        }));
    }
    InspectLinksResponse { copies, ..Default::default() }
}

/// Brings each group's offsets to its coordinator. Returns the groups that did not take them, with the reason.
pub(super) async fn send_offsets(
    shard: &Rc<Shard>,
    link_id: Uuid,
    groups: Vec<GroupOffsets>,
) -> Vec<(String, ErrorCode)> {
    let image = shard.image();
    let partitions = image.topic(OFFSETS_TOPIC).map(|topic| &topic.partitions);
    let mut by_node: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for group in groups {
        let home = partitions.map(|all| &all[partition_of(&group.group_id, all.len()) as usize]);
        by_node.entry(home.map(|partition| partition.leader)).or_default().push(group);
    }
    let mut failures = Vec::new();
    for (node_id, groups) in by_node {
        let mut groups = groups.into_iter();
        while groups.len() > 0 {
            let groups: Vec<_> = groups.by_ref().take(GROUPS_PER_REQUEST).collect();
            let ids: Vec<_> = groups.iter().map(|group| group.group_id.clone()).collect();
            let planner_id = shard.config().node_id;
            let request = MirrorOffsetsRequest { link_id, planner_id, groups };
            let response = match node_id {
                Some(id) if id == shard.config().node_id => {
                    Some(store_offsets(shard, request).await)
                }
                Some(id) => ask(shard, id, &request).await,
                None => None,
            };
            let codes = response.unwrap_or_default().error_codes.into_iter();
            let codes = codes.chain(std::iter::repeat(ErrorCode::COORDINATOR_NOT_AVAILABLE));
            failures.extend(ids.into_iter().zip(codes).filter(|(_, code)| !code.is_ok()));
        }
    }
    failures
}

/// Hands offsets to this node's coordinators.
pub async fn store_offsets(
    shard: &Rc<Shard>,
    request: MirrorOffsetsRequest,
) -> MirrorOffsetsResponse {
    let MirrorOffsetsRequest { link_id, planner_id, groups } = request;
    let error = |code| MirrorOffsetsResponse { error_codes: vec![code; groups.len()] };
    if groups.len() > GROUPS_PER_REQUEST {
        return error(ErrorCode::INVALID_REQUEST);
    }
    let image = shard.image();
    // A planner that has been replaced sees the copies as they were, and would set offsets back.
    if scheduler::planning_node(&image) != Some(planner_id) {
        return error(ErrorCode::STALE_BROKER_EPOCH);
    }
    // A planner that has not heard of a promotion yet must not touch the offsets of what is now an ordinary topic.
    let is_mirrored =
        |id| image.topic_by_id(id).is_some_and(|topic| topic.origin(link_id).is_some());
    let answers = groups.into_iter().map(|GroupOffsets { group_id, mut offsets }| {
        if !offsets.iter().all(|offset| is_mirrored(offset.topic_id)) {
            return Err(ErrorCode::UNKNOWN_TOPIC_ID);
        }
        offsets.sort_by_key(|offset| offset.topic_id);
        let route = Route::to(shard, &group_id)?;
        Ok(route.run(shard, move |coordinator, now| {
            let offsets = offsets.into_iter().map(|it| MirroredOffset {
                topic_id: it.topic_id,
                partition: it.partition,
                offset: it.offset,
                metadata: it.metadata,
            });
            coordinator.follow_source(now, &group_id, offsets.collect())
        }))
    });
    let mut error_codes = Vec::new();
    for answer in answers.collect::<Vec<_>>() {
        error_codes.push(async { answer?.await? }.await.err().unwrap_or_default());
    }
    MirrorOffsetsResponse { error_codes }
}
