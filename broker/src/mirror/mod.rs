//! One-way mirroring from other clusters. Links live in the metadata. Each has a planner, somewhere in the cluster, that
//! makes topics, settings and group offsets follow the source and leads a promotion; the shard that leads a partition
//! [copies](copy) its records.

pub(crate) mod admin;
mod commands;
pub(crate) mod copy;
mod equipment;
mod lines;
mod peers;
mod plan;
mod planner;
mod posts;
pub(crate) mod source;

use std::rc::Rc;

pub(crate) use peers::store_offsets;
pub(crate) use plan::settings::{LINEAGE_SETTING, lineage_text};
pub(crate) use ringlog_protocol::messages::mirror as wire;

use crate::shard::Shard;

/// Makes the shard run the planners that fall to it, once there are any.
pub(crate) fn start(shard: &Rc<Shard>) {
    shard.install(peers::Peers::default());
    shard.install(posts::Posts::default());
    shard.on_image(|shard, changes| {
        if changes.links || changes.brokers {
            posts::staff(shard);
        }
    });
}
