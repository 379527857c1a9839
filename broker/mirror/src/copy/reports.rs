//! Collects the progress of a link's partitions from the shards and nodes that lead them.

use std::rc::Rc;

use ringlog_metadata::PartitionKey;
use ringlog_shard::Sharded;

use super::registry::MirrorRegistry;
use crate::requests::together;
use crate::wire::{InspectLinksRequest, InspectLinksResponse, MirrorPartitionReport};

/// Asks every broker for the progress of the partitions that it leads. Reports from a broker that
/// is no longer a partition's leader are dropped.
pub(crate) async fn collect(
    registry: &Rc<MirrorRegistry>,
    request: InspectLinksRequest,
) -> Vec<MirrorPartitionReport> {
    let request = Rc::new(request);
    let image = registry.shard.image();
    let answers = together(image.brokers().filter(|broker| !broker.fenced).map(|broker| {
        let (registry, request, node_id) = (registry.clone(), request.clone(), broker.id);
        async move {
            let MirrorRegistry { shard, peers, .. } = &*registry;
            let InspectLinksResponse { mut copies, .. } = match node_id == shard.config().node_id {
                true => local(&registry, &request).await,
                false => peers.ask(node_id, &*request).await.unwrap_or_default(),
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

/// The progress of the partitions that this node leads.
pub(crate) async fn local(
    registry: &Rc<MirrorRegistry>,
    request: &InspectLinksRequest,
) -> InspectLinksResponse {
    let InspectLinksRequest { link_ids, asks_outcomes, .. } = request;
    let answers: Vec<_> = (0..registry.shard.count())
        .map(|owner| registry.call(owner, |registry| registry.progress()))
        .collect();
    let mut copies = Vec::new();
    for answer in answers {
        let wanted = answer.await.into_iter().filter(|it| link_ids.contains(&it.link_id));
        copies.extend(wanted.map(|progress| MirrorPartitionReport {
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
