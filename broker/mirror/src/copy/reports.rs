//! Collects the progress of a link's partitions from the shards and nodes that lead them.

use std::rc::Rc;

use ringlog_metadata::PartitionKey;
use ringlog_shard::Shard;

use super::registry;
use crate::lines::together;
use crate::peers::ask;
use crate::wire::{CopyReport, InspectLinksRequest, InspectLinksResponse};

/// Asks every broker for the progress of the partitions that it leads. Reports from a broker that
/// is no longer a partition's leader are dropped.
pub(crate) async fn collect(shard: &Rc<Shard>, request: InspectLinksRequest) -> Vec<CopyReport> {
    let request = Rc::new(request);
    let image = shard.image();
    let answers = together(image.brokers().filter(|broker| !broker.fenced).map(|broker| {
        let (shard, request, node_id) = (shard.clone(), request.clone(), broker.id);
        async move {
            let InspectLinksResponse { mut copies, .. } = match node_id == shard.config().node_id {
                true => local(&shard, &request).await,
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

pub(crate) async fn local(
    shard: &Rc<Shard>,
    request: &InspectLinksRequest,
) -> InspectLinksResponse {
    let InspectLinksRequest { link_ids, asks_outcomes, .. } = request;
    let answers: Vec<_> = (0..shard.count())
        .map(|owner| shard.call(owner, |shard| registry::progress(shard)))
        .collect();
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
