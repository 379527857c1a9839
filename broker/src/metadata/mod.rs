//! What exists in the cluster: topics, their partitions and settings, and the producer ids given out. The
//! [`Controller`] decides, the quorum makes its records durable, and shards read the immutable [`Image`] that results.
//! Nothing here knows of shards or sockets.

mod bookmark;
mod broker;
mod changes;
mod client_quotas;
mod command;
mod controller;
mod id;
mod image;
mod index;
mod link;
mod link_commands;
mod links;
mod loss;
mod partition;
pub mod records;
mod refusal;
mod report;
mod topic;
mod users;

pub use bookmark::{Bookmark, BookmarkRecord, Place};
pub use broker::{Broker, Endpoint};
pub use changes::Changes;
pub use client_quotas::{ClientQuotaRecord, ClientQuotas, Entity, Flow, Rates};
pub use command::{Command, Order, Rule};
pub use controller::{BookmarkDraft, FIRST_MIRRORED_PRODUCER_ID, SaveBookmarks};
pub use controller::{
    Controller, Edit, Election, Layout, NewTopic, PasswordEdit, Policy, Resource, check_topic_name,
};
pub use controller::{EPOCH_RUNS_MAX, EpochRun, IsrMember, IsrProposal};
pub use controller::{Heartbeat, MAX_LINKS, Registration, check_link};
pub use id::id_text;
pub use image::Image;
pub use link::{Link, LinkMode, LinkState, Notice, Origin, Promotion, SourceSetting, Trouble};
pub use link_commands::{AddLink, AdvanceLink, AlterLink, FileNotices, FollowSource, Ruling};
pub use links::{ENCRYPTED, is_encrypted};
pub use loss::{OffsetRange, Offsets, RANGES_MAX, coalesced};
pub use partition::{NO_LEADER, Partition, PartitionKey, Partitions};
pub use records::Scope;
pub use refusal::Refusal;
pub use report::report;
pub use topic::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic};
pub use users::Users;
