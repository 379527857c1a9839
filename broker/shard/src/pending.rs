//! A partition's batches between their arrival and their being stored.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use ringlog_protocol::Offset;
use ringlog_replica::ReplicaError;
use ringlog_storage::FromOrigin;

use super::ticket::Claim;

/// A partition's appends that are not yet stored as durably as its topic asks.
#[derive(Default)]
pub(super) struct Pending {
    pub(super) batches: Vec<FromOrigin<Bytes>>,
    pub(super) claims: Vec<Claim>,
    pub(super) held: VecDeque<Held>,
    pub(super) is_paused: bool,
}

/// One write whose results wait for a sync.
pub(super) struct Held {
    pub(super) offsets: Range<Offset>,
    pub(super) claims: Vec<Claim>,
}

impl Pending {
    /// For a replica that does not lead, and may have to cut off what it wrote when it did.
    pub(super) fn fail(&mut self) {
        self.batches.clear();
        let claims = self.held.drain(..).flat_map(|held| held.claims).chain(self.claims.drain(..));
        claims.for_each(|claim| claim.settle(Err(ReplicaError::NotLeader.into())));
    }
}
