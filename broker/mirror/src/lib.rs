//! One-way mirroring from other clusters. Links are stored in the metadata. Each link has one
//! planner in the cluster, which syncs topics, settings and group offsets from the source and
//! drives a promotion. The shard that leads a partition copies its records.

pub mod admin;
mod commands;
mod copy;
mod group_offsets;
mod link_source;
mod lost_secrets;
mod plan;
mod planner;
mod requests;
mod scheduler;
mod service;
mod source;

pub use copy::{LinkThrottles, MirrorProgress, MirrorRegistry};
pub use lost_secrets::request_lost;
pub use plan::settings::lineage_text;
pub use ringlog_protocol::messages::mirror as wire;
pub use scheduler::PlannerScheduler;
pub use service::Mirroring;
