//! A partition's batches between their arrival and their being stored.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use ringlog_protocol::Offset;
use ringlog_replica::ReplicaError;
use ringlog_storage::FromOrigin;

use super::delayed_produce::BatchStatus;

/// A partition's appends that are not yet stored as durably as its topic asks.
#[derive(Default)]
pub(super) struct Pending {
    pub(super) batches: Vec<FromOrigin<Bytes>>,
    pub(super) statuses: Vec<BatchStatus>,
    pub(super) unsynced: VecDeque<UnsyncedWrite>,
    pub(super) is_paused: bool,
}

/// One write whose results wait for a sync.
pub(super) struct UnsyncedWrite {
    pub(super) offsets: Range<Offset>,
    pub(super) statuses: Vec<BatchStatus>,
}

impl Pending {
    /// For a replica that does not lead, and may have to cut off what it wrote when it did.
    pub(super) fn fail(&mut self) {
        self.batches.clear();
        let statuses = self
            .unsynced
            .drain(..)
            .flat_map(|unsynced| unsynced.statuses)
            .chain(self.statuses.drain(..));
        statuses.for_each(|status| status.set_result(Err(ReplicaError::NotLeader.into())));
    }
}
