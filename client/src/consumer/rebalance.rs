//! What a rebalance callback is told, and what it may do.

use std::fmt;

use super::assignment::Assignment;
use crate::error::Result;
use crate::group::Offsets;
use crate::{Position, TopicPartition};

/// What is happening to the partitions of a [`Rebalance`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RebalanceKind {
    /// They are this consumer's from now on. None of their records has been returned yet.
    Assigned,
    /// They are about to be given up. The group waits, so this is the time to commit.
    Revoked,
    /// They are gone already, perhaps to another member, and cannot be committed any more.
    Lost,
}

/// A change to the partitions of a group's member; see
/// [`Consumer::on_rebalance`](crate::Consumer::on_rebalance).
pub struct Rebalance<'a> {
    pub(super) kind: RebalanceKind,
    pub(super) partitions: &'a [TopicPartition],
    pub(super) assignment: &'a mut Assignment,
    pub(super) commits: Offsets,
}

impl<'a> Rebalance<'a> {
    /// What is happening.
    pub fn kind(&self) -> RebalanceKind {
        self.kind
    }

    /// The partitions that it is happening to, in order.
    pub fn partitions(&self) -> &'a [TopicPartition] {
        self.partitions
    }

    /// The offset after the last record that was returned from a partition, if it is known.
    pub fn position(&self, partition: &TopicPartition) -> Option<i64> {
        self.assignment.get(partition).ok()?.fetch_state.position()
    }

    /// Starts a newly assigned partition somewhere other than at its committed offset.
    pub fn seek(&mut self, partition: &TopicPartition, to: Position) -> Result<()> {
        self.assignment.seek(partition, to)
    }

    /// Commits `offset`, the next to be read, before a revoked partition is given up. It takes the
    /// place of the automatic commit. In the other kinds of rebalance it does nothing.
    pub fn commit(&mut self, partition: &TopicPartition, offset: i64) {
        self.commits.insert(partition.clone(), offset);
    }
}

impl fmt::Debug for Rebalance<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} {:?}", self.kind, self.partitions)
    }
}
