//! Fetch sessions, for consumers and followers alike. A session has a [part](part::Part) on each shard
//! that owns some of its partitions. A partition marks the parts that have read it when it changes,
//! and the owner pushes what is new. So a fetch costs what has changed, however many partitions and
//! shards it spans.

pub(crate) mod consumer;
pub(crate) mod follower;
pub(crate) mod part;
pub(crate) mod signal;
pub(crate) mod subscribers;
