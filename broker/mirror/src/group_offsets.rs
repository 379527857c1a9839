//! Carries the offsets of a source's groups from a link's planner to the groups' coordinators here.

use std::collections::BTreeMap;
use std::rc::Rc;

use ringlog_coordinator::partition_of;
use ringlog_group::MirroredOffset;
use ringlog_group::driver::{GroupRuntime, Route};
use ringlog_metadata::OFFSETS_TOPIC;
use ringlog_protocol::ErrorCode;
use ringlog_shard::Shard;
use uuid::Uuid;

use super::plan::placement::planning_node;
use super::requests::Peers;
use super::wire::{GroupOffsets, MirrorOffsetsRequest, MirrorOffsetsResponse};

/// This bounds the messages in the shards' queues, since a request's groups are stored
/// concurrently.
const GROUPS_PER_REQUEST: usize = 256;

pub(super) struct OffsetSync {
    pub(super) shard: Rc<Shard>,
    pub(super) peers: Rc<Peers>,
    pub(super) groups: Rc<GroupRuntime>,
}

impl OffsetSync {
    /// Sends each group's offsets to its coordinator. Returns the groups for which that failed, with
    /// the reason.
    pub(super) async fn send(
        &self,
        link_id: Uuid,
        groups: Vec<GroupOffsets>,
    ) -> Vec<(String, ErrorCode)> {
        let image = self.shard.image();
        let partitions = image.topic(OFFSETS_TOPIC).map(|topic| &topic.partitions);
        let mut by_node: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for group in groups {
            let home =
                partitions.map(|all| &all[partition_of(&group.group_id, all.len()) as usize]);
            by_node.entry(home.map(|partition| partition.leader)).or_default().push(group);
        }
        let mut failures = Vec::new();
        for (node_id, groups) in by_node {
            let mut groups = groups.into_iter();
            while groups.len() > 0 {
                let groups: Vec<_> = groups.by_ref().take(GROUPS_PER_REQUEST).collect();
                let ids: Vec<_> = groups.iter().map(|group| group.group_id.clone()).collect();
                let planner_id = self.shard.config().node_id;
                let request = MirrorOffsetsRequest { link_id, planner_id, groups };
                let response = match node_id {
                    Some(id) if id == self.shard.config().node_id => {
                        Some(self.store(request).await)
                    }
                    Some(id) => self.peers.ask(id, &request).await,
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
    pub(super) async fn store(&self, request: MirrorOffsetsRequest) -> MirrorOffsetsResponse {
        let MirrorOffsetsRequest { link_id, planner_id, groups } = request;
        let error = |code| MirrorOffsetsResponse { error_codes: vec![code; groups.len()] };
        if groups.len() > GROUPS_PER_REQUEST {
            return error(ErrorCode::INVALID_REQUEST);
        }
        let image = self.shard.image();
        // A planner that has been replaced has a stale view of the partitions, and would move offsets
        // back.
        if planning_node(&image) != Some(planner_id) {
            return error(ErrorCode::STALE_BROKER_EPOCH);
        }
        // A planner that has not heard of a promotion yet must not touch the offsets of what is now an
        // ordinary topic.
        let is_mirrored =
            |id| image.topic_by_id(id).is_some_and(|topic| topic.origin(link_id).is_some());
        let answers = groups.into_iter().map(|GroupOffsets { group_id, mut offsets }| {
            if !offsets.iter().all(|offset| is_mirrored(offset.topic_id)) {
                return Err(ErrorCode::UNKNOWN_TOPIC_ID);
            }
            offsets.sort_by_key(|offset| offset.topic_id);
            let route = Route::to(&self.shard, &group_id)?;
            Ok(self.groups.run(route, move |coordinator, now| {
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
}
