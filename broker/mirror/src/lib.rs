//! One-way mirroring from other clusters. Links are stored in the metadata. Each link has one
//! planner in the cluster, which syncs topics, settings and group offsets from the source and
//! drives a promotion. The shard that leads a partition [copies](copy) its records.

pub mod admin;
mod commands;
pub mod copy;
mod group_offsets;
mod lines;
mod link_source;
mod lost_secrets;
mod peers;
mod plan;
mod planner;
mod scheduler;
mod source;

use std::rc::Rc;

use ringlog_shard::Shard;

pub use group_offsets::store_offsets;
pub use lost_secrets::{check_readable, request_lost};
pub use plan::settings::lineage_text;
pub use ringlog_protocol::messages::mirror as wire;

/// Makes the shard run the planners that fall to it, once there are any.
pub fn start(shard: &Rc<Shard>) {
    shard.install(peers::Peers::default());
    shard.install(scheduler::Scheduler::default());
    shard.on_image(|shard, changes| {
        if changes.links || changes.brokers {
            scheduler::reconcile(shard);
        }
    });
}
