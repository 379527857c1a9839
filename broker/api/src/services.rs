//! What the handlers use of their shard, besides its partitions.

use std::cell::RefCell;
use std::rc::Rc;

use async_lock::Mutex;
use ringlog_group::driver::GroupRuntime;
use ringlog_maintenance::Maintenance;
use ringlog_metrics::Collector;
use ringlog_mirror::Mirroring;
use ringlog_shard::{Mailbox, Shard};
use ringlog_transaction::driver::Transactions;

use super::metadata_cache::MetadataCache;
use super::validator::Validator;

/// One shard's services.
pub struct Services {
    pub shard: Rc<Shard>,
    pub groups: Rc<GroupRuntime>,
    pub transactions: Transactions,
    pub mirroring: Mirroring,
    pub maintenance: Rc<Maintenance>,
    /// Those of all the shards, by index.
    pub collectors: Vec<Mailbox<Collector>>,
    /// A shard has one blocking step of a login at a time with the threads for cryptography.
    /// The others wait here, where a flood of them is not ahead of any TLS handshake.
    pub blocking_login: Mutex<()>,
    pub metadata_cache: RefCell<MetadataCache>,
    pub validator: Validator,
}
