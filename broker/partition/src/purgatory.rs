//! The batches that a leader has stored, and whose results wait for the high watermark.

use std::collections::VecDeque;

use ringlog_protocol::Offset;
use ringlog_replica::{Millis, Replica, ReplicaError};

use super::effect::{Acks, AppendInfo, Effects};
use super::error::PartitionError;

/// A partition at rest keeps room for this many batches in each of its queues.
pub(super) const KEPT_QUEUE_LENGTH: usize = 128;

/// A batch that is in the log, and has not been answered.
pub(super) struct Stored<T> {
    pub(super) ticket: T,
    pub(super) acks: Acks,
    pub(super) info: AppendInfo,
    /// Where the log ended after the write that it was part of.
    pub(super) end_offset: Offset,
}

/// Each batch with its deadline.
pub(super) struct ProducePurgatory<T>(VecDeque<(Stored<T>, Millis)>);

impl<T> ProducePurgatory<T> {
    pub(super) fn new() -> Self {
        Self(VecDeque::new())
    }

    /// Keeps the batch if it has to wait, and otherwise answers it.
    #[inline]
    pub(super) fn add(
        &mut self,
        batch: Stored<T>,
        replica: &Replica,
        now: Millis,
        effects: &mut Effects<T>,
    ) {
        match batch.acks {
            Acks::All { timeout_ms }
                if replica.replication_result(batch.end_offset) != Some(Ok(())) =>
            {
                self.0.push_back((batch, now + timeout_ms));
            }
            _ => effects.answer(batch.ticket, Ok(batch.info)),
        }
    }

    #[inline]
    pub(super) fn release(&mut self, replica: &Replica, effects: &mut Effects<T>) {
        while let Some((first, _)) = self.0.front()
            && let Some(result) = replica.replication_result(first.end_offset)
            && let Some((first, _)) = self.0.pop_front()
        {
            let result = result.map(|()| first.info).map_err(|error| match error {
                ReplicaError::TooFewInSync { .. } => PartitionError::AfterAppend(error),
                _ => error.into(),
            });
            effects.answer(first.ticket, result);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn newest_first(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().rev().map(|(batch, _)| &mut batch.ticket)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// When the oldest batch began to wait.
    pub(super) fn waiting_since(&self) -> Option<Millis> {
        match self.0.front()? {
            (Stored { acks: Acks::All { timeout_ms }, .. }, deadline) => {
                Some(deadline - timeout_ms)
            }
            _ => None,
        }
    }

    pub(super) fn expire(&mut self, now: Millis, effects: &mut Effects<T>) {
        if self.0.is_empty() {
            self.0.shrink_to(KEPT_QUEUE_LENGTH);
        } else if self.0.iter().any(|(_, deadline)| *deadline <= now) {
            for (batch, deadline) in std::mem::take(&mut self.0) {
                match deadline <= now {
                    true => effects.answer(batch.ticket, Err(PartitionError::TimedOut)),
                    false => self.0.push_back((batch, deadline)),
                }
            }
        }
    }
}
