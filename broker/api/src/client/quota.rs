//! What a connection remembers of its quotas.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Instant;

use ringlog_common::token_bucket::TokenBucket;
use ringlog_metadata::ClientQuotas;

#[derive(Default)]
pub struct QuotaState {
    /// For each [`QuotaType`](ringlog_metadata::QuotaType).
    pub(crate) known: [RefCell<Option<Box<CachedBucket>>>; 2],
    pub(crate) muted_until: Cell<Option<Instant>>,
}

/// The bucket that these quotas give this client id.
pub(crate) struct CachedBucket {
    pub(crate) quotas: ClientQuotas,
    pub(crate) client_id: Arc<str>,
    pub(crate) bucket: Option<Arc<TokenBucket>>,
}

impl QuotaState {
    /// When the next request may start, if not at once.
    pub fn take_mute(&self) -> Option<Instant> {
        self.muted_until.take()
    }
}
