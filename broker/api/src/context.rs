//! What a handler knows besides its request: the shard that it runs on, and who is asking.

use std::rc::Rc;
use std::sync::Arc;

use ringlog_shard::Shard;

use super::client::Client;
use super::services::Services;

/// One request's surroundings.
#[derive(Clone)]
pub struct Context {
    pub(crate) shard: Rc<Shard>,
    pub(crate) services: Rc<Services>,
    pub(crate) version: i16,
    pub(crate) client: Rc<Client>,
    /// Empty if the client sent none.
    pub(crate) client_id: Arc<str>,
}
