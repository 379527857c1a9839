//! What clients see of a log: its records, and its [offsets](Shard::list_offset).

use std::rc::Rc;
use std::sync::Arc;

use ringlog_protocol::{LeaderEpoch, Offset};
use ringlog_replica::{ReplicaError, check_epoch};
use ringlog_runtime::yield_now;
use ringlog_storage::{LookupStep, TimedOffset};

use super::fetch::Readable;
use super::records::ReadLimits;
use super::session::consumer::{Ends, Isolation, ReadRequest, ReadResult};
use super::session::part::Part;
use super::{Partition, PartitionError, PartitionKey, Shard};

/// Which offset of a partition a client asks for.
#[derive(Clone, Copy)]
pub enum OffsetSpec {
    Earliest,
    /// The first that is on this node's disks.
    EarliestLocal,
    Latest,
    MaxTimestamp,
    /// The last that is in tiered storage.
    LatestTiered,
    /// The first that has yet to go to tiered storage.
    EarliestPendingUpload,
    /// The lowest whose timestamp is at or after this.
    Timestamp(i64),
}

pub struct ListedOffset {
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    /// That of its record, if it was found by time.
    pub timestamp: Option<i64>,
}

impl Readable for ReadRequest {
    fn offset(&self) -> Offset {
        self.offset
    }

    fn read(
        &self,
        shard: &Shard,
        partition: &Rc<Partition>,
        part: &Arc<Part<Self>>,
        limits: &mut ReadLimits,
    ) -> Result<ReadResult, PartitionError> {
        // The partition enters a new epoch before the connection's shard sees that in its image.
        check_epoch(self.leader_epoch, partition.leader_epoch())?;
        if !partition.replica().is_leader() {
            return Err(ReplicaError::NotLeader.into());
        }
        partition.consumers.borrow_mut().add(self.key, part);
        let mut log = partition.sound_log()?;
        let end_offset = self.isolation.end_offset(&log);
        let (offsets, mut aborted) = (self.offset..end_offset, Vec::new());
        let listing = (self.isolation == Isolation::Committed).then_some(&mut aborted);
        let payload =
            shard.take_records((partition, &mut log), offsets, self.max_bytes, limits, listing)?;

        let mut available_bytes = 0;
        if self.offset < end_offset {
            let unread = |offset| log.bytes_from(&mut shard.workspace(), offset);
            let unread_bytes = unread(self.offset)?.saturating_sub(unread(end_offset)?);
            available_bytes = payload.len().max(unread_bytes.min(self.max_bytes as u64) as usize);
        }
        let mut offset_count = 0;
        if shard.metrics.is_on() && payload.len() > 0 {
            let next_offset =
                log.offset_after(&mut shard.workspace(), self.offset, payload.len())?;
            offset_count = next_offset.0.abs_diff(self.offset.0);
        }
        Ok(ReadResult { ends: Ends::of(&log), payload, aborted, available_bytes, offset_count })
    }
}

impl Shard {
    /// The offset that `spec` stands for in a partition that this shard leads, if there is one.
    pub async fn list_offset(
        &self,
        key: PartitionKey,
        spec: OffsetSpec,
        isolation: Isolation,
    ) -> Result<Option<ListedOffset>, PartitionError> {
        let partition = self.led_partition(key)?;
        self.check_for_damage(&partition, self.find_offset(&partition, spec, isolation).await)
    }

    async fn find_offset(
        &self,
        partition: &Partition,
        spec: OffsetSpec,
        isolation: Isolation,
    ) -> Result<Option<ListedOffset>, PartitionError> {
        let latest_offset = partition.replica().latest_offset();
        let (mut search, end_offset) = {
            let (mut log, workspace) = (partition.log()?, &mut *self.workspace());
            let end_offset = isolation.end_offset(&log);
            let at = |offset| {
                Some(ListedOffset {
                    offset,
                    leader_epoch: log.epochs().at(offset),
                    timestamp: None,
                })
            };
            let mut search = match spec {
                OffsetSpec::Earliest | OffsetSpec::EarliestLocal => {
                    return Ok(at(log.start_offset()));
                }
                OffsetSpec::Latest => return Ok(at(end_offset.min(latest_offset?))),
                OffsetSpec::LatestTiered | OffsetSpec::EarliestPendingUpload => return Ok(None),
                OffsetSpec::MaxTimestamp => log.find_max_timestamp(workspace)?,
                OffsetSpec::Timestamp(timestamp) => log.find_by_time(workspace, timestamp)?,
            };
            log.search_page_cache(&mut search);
            (search, end_offset)
        };
        // One request may search thousands of partitions.
        yield_now().await;
        let found = loop {
            let step = if search.is_done() {
                search.run()
            } else {
                self.disk_of(partition.key).read(|| search.run()).await?
            };
            match step? {
                LookupStep::Done(found) => break found,
                LookupStep::Inflate(batch) => {
                    search = self.on_slow_codec_thread(|scratch| batch.search(scratch)).await?
                }
            }
        };
        Ok(match found.filter(|found| found.offset < end_offset) {
            Some(TimedOffset { offset, leader_epoch, timestamp, .. }) => {
                Some(ListedOffset { offset, leader_epoch, timestamp: Some(timestamp) })
            }
            // An earlier leader may have found something.
            None => latest_offset.map(|_| None)?,
        })
    }
}
