//! The coordinator's part in transactions: it takes offsets that count only once their producer's
//! marker arrives, and like any partition it fences producers and coordinators by their epochs.

use std::mem;

use ringlog_coordinator::Now;
use ringlog_protocol::batch::Marker;
use ringlog_protocol::messages::offset_commit::OffsetCommitRequest;
use ringlog_protocol::{ErrorCode, ProducerEpoch};

use super::Coordinator;
use crate::offsets::Committer;

impl Coordinator {
    /// TxnOffsetCommit, for a transaction that this partition is known to belong to. The outcome
    /// for each partition, in the order of the request.
    pub fn commit_in_transaction(
        &mut self,
        now: Now,
        version: i16,
        (producer_id, epoch): (i64, ProducerEpoch),
        mut request: OffsetCommitRequest,
    ) -> Result<Vec<ErrorCode>, ErrorCode> {
        self.check_room(&request.group_id)?;
        self.producers.check_write(producer_id, epoch)?;
        let group_id = mem::take(&mut request.group_id);
        let mut written = Vec::new();
        let outcomes = self.visit(&group_id, now, |group, context| {
            context.buffer.cut();
            let committer = Committer::Producer { id: producer_id, version, written: &mut written };
            let outcomes = group.commit(context, committer, request);
            context.buffer.cut_as_transaction(producer_id, epoch);
            outcomes
        });
        for (topic, partition) in written {
            self.producers.wrote(producer_id, epoch, (group_id.clone(), topic, partition));
        }
        outcomes
    }

    /// Stores a marker, and commits or drops the offsets of its transaction.
    pub fn end_transaction(
        &mut self,
        now: Now,
        marker: Marker,
        ends_epoch: bool,
    ) -> Result<(), ErrorCode> {
        self.producers.check_marker(marker, ends_epoch)?;
        self.buffer.append_marker(marker, now.wall_ms);
        for (group_id, topic, partition) in self.producers.ended(marker, now.wall_ms) {
            self.visit(&group_id, now, |group, context| {
                group.settle(&topic, partition, marker);
                group.check_expiry_in(context, 0);
            });
        }
        Ok(())
    }
}
