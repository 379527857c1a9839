//! What the threads that report on a node need on each shard.

use std::rc::Rc;

use ringlog_group::driver::GroupRuntime;
use ringlog_mirror::MirrorRegistry;
use ringlog_shard::{PeerPool, Shard};

use super::stalls::log_stalls;

/// One shard's part in the node's metrics.
pub struct Collector {
    pub(super) shard: Rc<Shard>,
    pub(super) groups: Rc<GroupRuntime>,
    pub(super) mirrors: Rc<MirrorRegistry>,
    /// For asking other nodes where their partitions end.
    pub(super) peers: PeerPool,
}

impl Collector {
    pub fn start(
        shard: &Rc<Shard>,
        groups: Rc<GroupRuntime>,
        mirrors: Rc<MirrorRegistry>,
    ) -> Rc<Self> {
        if shard.config().monitoring.listener.is_some() {
            shard.metrics().switch_on();
        }
        log_stalls(shard.index());
        shard.on_image(|shard, changes| {
            if !changes.deleted.is_empty() {
                // All are looked at, since a fetch that was under way may have brought back one deleted earlier.
                let image = shard.image();
                shard
                    .metrics()
                    .count(|counts| counts.topics.retain(|&id, _| image.topic_by_id(id).is_some()));
            }
        });
        let peers = PeerPool::new(shard, format!("metrics-{}", shard.config().node_id));
        Rc::new(Self { shard: shard.clone(), groups, mirrors, peers })
    }
}
