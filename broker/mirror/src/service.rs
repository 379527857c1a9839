//! Builds one shard's mirroring.

use std::rc::Rc;

use ringlog_group::driver::GroupRuntime;
use ringlog_shard::{Mailboxes, Shard};

use super::copy::{self, LinkThrottles, MirrorRegistry};
use super::group_offsets::OffsetSync;
use super::requests::Peers;
use super::scheduler::PlannerScheduler;
use super::wire::{MirrorOffsetsRequest, MirrorOffsetsResponse};

/// One shard's part in all links.
pub struct Mirroring {
    pub registry: Rc<MirrorRegistry>,
    pub planners: Rc<PlannerScheduler>,
    offset_sync: Rc<OffsetSync>,
}

impl Mirroring {
    /// Makes the shard run the planners that are placed on it, and copy into the mirror partitions
    /// that it leads. A node's shards share `throttles`.
    pub fn start(
        shard: &Rc<Shard>,
        groups: Rc<GroupRuntime>,
        throttles: LinkThrottles,
        registries: Mailboxes<MirrorRegistry>,
        schedulers: Mailboxes<PlannerScheduler>,
    ) -> Self {
        let peers = Peers::new(shard);
        let registry = MirrorRegistry::new(shard.clone(), peers.clone(), registries);
        let offset_sync = Rc::new(OffsetSync { shard: shard.clone(), peers, groups });
        let planners = PlannerScheduler::start(registry.clone(), offset_sync.clone(), schedulers);
        copy::start(&registry, throttles);
        Self { registry, planners, offset_sync }
    }

    /// Stores the group offsets that a planner has sent to this node.
    pub async fn store_offsets(&self, request: MirrorOffsetsRequest) -> MirrorOffsetsResponse {
        self.offset_sync.store(request).await
    }
}
