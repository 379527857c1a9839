//! Where planners run. The active broker with the lowest id runs them all, so they move when it
//! fails. Each runs on the shard that its link's id selects.

use ringlog_metadata::Image;
use ringlog_protocol::NodeId;
use uuid::Uuid;

pub(crate) fn planning_node(image: &Image) -> Option<NodeId> {
    image.brokers().find(|broker| broker.is_active()).map(|broker| broker.id)
}

pub(crate) fn planning_shard(link_id: Uuid, shard_count: usize) -> usize {
    (link_id.as_u128() % shard_count as u128) as usize
}
