//! The batches that a leader has stored, and whose results wait for the high watermark.

use std::collections::VecDeque;

use ringlog_protocol::Offset;
use ringlog_replica::{Millis, Replica, ReplicaError};

use super::PartitionError;
use super::ticket::{Acks, Claim};

/// A partition at rest keeps room for this many waiting batches.
const KEPT_QUEUE_LENGTH: usize = 128;

struct Waiting {
    end_offset: Offset,
    deadline: Millis,
    claim: Claim,
}

/// A partition's batches that are stored here, and wait for the high watermark.
#[derive(Default)]
pub(super) struct Unreplicated {
    queue: VecDeque<Waiting>,
    /// Whether the partition is among those that the shard visits as time passes.
    pub(super) is_visited: bool,
}

impl Unreplicated {
    /// Keeps those claims of a write that have to wait, and lets the others go.
    #[inline]
    pub(super) fn add(
        &mut self,
        claims: impl Iterator<Item = Claim>,
        end_offset: Offset,
        replica: &Replica,
        now: Millis,
    ) {
        if replica.verdict(end_offset) == Some(Ok(())) {
            return claims.for_each(drop);
        }
        for claim in claims.filter(Claim::is_stored) {
            if let Acks::All { timeout_ms } = claim.acks() {
                self.queue.push_back(Waiting { end_offset, deadline: now + timeout_ms, claim });
            }
        }
    }

    #[inline]
    pub(super) fn release(&mut self, replica: &Replica) {
        while let Some(first) = self.queue.front()
            && let Some(verdict) = replica.verdict(first.end_offset)
        {
            match verdict {
                Ok(()) => {}
                Err(denial @ ReplicaError::TooFewInSync { .. }) => {
                    first.claim.settle(Err(PartitionError::AfterAppend(denial)));
                }
                Err(denial) => first.claim.settle(Err(denial.into())),
            }
            self.queue.pop_front();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// For when the partition has come to rest.
    pub(super) fn end_visits(&mut self) {
        self.is_visited = false;
        self.queue.shrink_to(KEPT_QUEUE_LENGTH);
    }

    pub(super) fn expire(&mut self, now: Millis) {
        self.queue.retain(|Waiting { deadline, claim, .. }| {
            if *deadline <= now {
                claim.settle(Err(PartitionError::TimedOut));
            }
            *deadline > now
        });
    }
}
