//! Filling the holes in a log from another replica: what to ask, what to answer, and what to do with the answer. A log
//! that has been changed in this way is opened again.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ringlog_protocol::messages::losses::{FetchMissingRequest, FetchMissingResponse};
use ringlog_protocol::{ErrorCode, LeaderEpoch, Offset, batch};
use ringlog_replica::RepairOffer;
use ringlog_storage::{DeletionJob, Error, Patcher, Workspace};

use super::{Effects, PartitionError, PartitionMachine, log_view};

/// What has come of asking another replica for a hole.
pub enum RepairResult {
    /// The job closes some of the hole.
    Filled(RepairJob),
    /// The replica has none of it. It leads in this epoch, if that is one.
    Missing(LeaderEpoch),
    Rejected(ErrorCode),
}

#[must_use]
pub enum RepairJob {
    /// The other replica has deleted all below this offset.
    Delete(DeletionJob, Offset),
    /// The other replica has these records at these offsets.
    Patch(Patcher, Range<Offset>, Bytes),
}

impl RepairJob {
    /// Waits for the disk.
    pub fn run(self) -> Result<(), Error> {
        match self {
            Self::Delete(job, _) => job.run(),
            Self::Patch(patcher, offsets, records) => patcher.patch(offsets, &records),
        }
    }
}

/// An answer to another replica, which may still lack its records.
pub struct Offer(FetchMissingResponse);

impl Offer {
    /// The offsets to read, if any.
    pub fn offsets(&self) -> Option<Range<Offset>> {
        Some(self.0.offsets.offsets()).filter(|offsets| !offsets.is_empty())
    }

    /// `records` are the first batches within those offsets, checked. `None` if there are none.
    pub fn into_response(self, records: Option<Vec<u8>>) -> FetchMissingResponse {
        let Self(mut response) = self;
        if let Some(records) = records {
            let last = batch::batches(&records).map_while(Result::ok).last();
            response.offsets.end_offset =
                last.map_or(response.offsets.start_offset, |last| last.header().next_offset());
            response.records = records.into();
        }
        response
    }
}

impl<T> PartitionMachine<T> {
    /// The holes to ask the other replicas for. If retention has passed them all, the log is opened again instead.
    pub fn holes_to_fill(&mut self, effects: &mut Effects<T>) -> Vec<Range<Offset>> {
        let (true, Ok(log)) = (self.replica.is_repairing(), self.log_view()) else {
            return Vec::new();
        };
        let holes = log.inner_holes().to_vec();
        if holes.is_empty() {
            self.finish_repair(effects);
        }
        holes
    }

    /// The request for `offsets`, which run to the end of a hole.
    pub fn request_missing(
        &self,
        offsets: Range<Offset>,
    ) -> Result<FetchMissingRequest, PartitionError> {
        Ok(self.replica.request_for(offsets, self.log_view()?, self.log()?.listed_offset()))
    }

    /// What this replica can do for the one that sent `request`.
    pub fn offer_missing(&self, request: &FetchMissingRequest) -> Result<Offer, PartitionError> {
        let log = self.log_view()?;
        let log_digest = self.replica.log_digest(log);
        let mut response = FetchMissingResponse { log_digest, ..Default::default() };
        if self.replica.is_leader() {
            response.leader_epoch = self.replica.leader_epoch();
        }
        match self.replica.offer(request, log) {
            RepairOffer::Nothing => {}
            RepairOffer::Deleted(offset) => response.deleted_offset = offset,
            RepairOffer::Records(offsets) => response.offsets = offsets.into(),
        }
        Ok(Offer(response))
    }

    /// Takes in the response to a request for `hole`.
    pub fn handle_missing(
        &mut self,
        workspace: &mut Workspace,
        hole: Range<Offset>,
        response: FetchMissingResponse,
    ) -> Result<RepairResult, PartitionError> {
        let FetchMissingResponse {
            error_code,
            leader_epoch,
            deleted_offset,
            offsets,
            records,
            log_digest,
        } = response;
        let (log, offsets) = (self.log_mut()?, offsets.offsets());
        Ok(if error_code != ErrorCode::NONE {
            RepairResult::Rejected(error_code)
        } else if (hole.start + 1..=hole.end).contains(&deleted_offset) {
            let job = log.delete_records_before(workspace, deleted_offset)?;
            RepairResult::Filled(RepairJob::Delete(job, deleted_offset))
        } else if !offsets.is_empty() && hole.start <= offsets.start && offsets.end <= hole.end {
            RepairResult::Filled(RepairJob::Patch(log.patcher(), offsets, records))
        } else {
            let log = log_view(self.log.as_ref().ok_or(PartitionError::Unknown)?);
            self.replica.found_nothing(&hole, log_digest, log);
            RepairResult::Missing(leader_epoch)
        })
    }

    /// Must follow the jobs that have filled holes, or the truncation that has cut one off.
    pub fn finish_repair(&mut self, effects: &mut Effects<T>) {
        self.reopen(Arc::new(Error::Busy), effects);
    }
}
