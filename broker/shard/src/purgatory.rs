//! The batches that a leader has stored, and whose results wait for the high watermark.

use std::collections::VecDeque;

use ringlog_protocol::Offset;
use ringlog_replica::{Millis, Replica, ReplicaError};

use super::PartitionError;
use super::delayed_produce::{Acks, BatchStatus};

/// A partition at rest keeps room for this many waiting batches.
const KEPT_QUEUE_LENGTH: usize = 128;

struct Waiting {
    end_offset: Offset,
    deadline: Millis,
    status: BatchStatus,
}

/// A partition's batches that are stored here, and wait for the high watermark.
#[derive(Default)]
pub(super) struct ProducePurgatory {
    queue: VecDeque<Waiting>,
    /// Whether the partition is among those that the shard visits as time passes.
    pub(super) is_visited: bool,
}

impl ProducePurgatory {
    /// Keeps those batches of a write that have to wait, and lets the others go.
    #[inline]
    pub(super) fn add(
        &mut self,
        statuses: impl Iterator<Item = BatchStatus>,
        end_offset: Offset,
        replica: &Replica,
        now: Millis,
    ) {
        if replica.replication_result(end_offset) == Some(Ok(())) {
            return statuses.for_each(drop);
        }
        for status in statuses.filter(BatchStatus::is_stored) {
            if let Acks::All { timeout_ms } = status.acks() {
                self.queue.push_back(Waiting { end_offset, deadline: now + timeout_ms, status });
            }
        }
    }

    #[inline]
    pub(super) fn release(&mut self, replica: &Replica) {
        while let Some(first) = self.queue.front()
            && let Some(result) = replica.replication_result(first.end_offset)
        {
            match result {
                Ok(()) => {}
                Err(error @ ReplicaError::TooFewInSync { .. }) => {
                    first.status.set_result(Err(PartitionError::AfterAppend(error)));
                }
                Err(error) => first.status.set_result(Err(error.into())),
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
        self.queue.retain(|Waiting { deadline, status, .. }| {
            if *deadline <= now {
                status.set_result(Err(PartitionError::TimedOut));
            }
            *deadline > now
        });
    }
}
