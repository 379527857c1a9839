//! What a fetcher does with a leader's response: it stores records, and has logs truncated that
//! turn out to differ.

use std::rc::Rc;

use ringlog_protocol::messages::fetch::{EpochEndOffset, FetchableTopicResponse, PartitionData};
use ringlog_protocol::{ErrorCode, LeaderEpoch, Offset};
use ringlog_replica::{FetchPosition, Truncation};
use ringlog_runtime::spawn;
use ringlog_shard::{LeaderData, Partition, PartitionError, PartitionKey, log_view};
use ringlog_storage::{EpochEnd, Error};

use super::fetcher::ReplicaFetcher;

impl ReplicaFetcher {
    /// Says whether some partition is still behind its leader's high watermark.
    pub(super) fn process_response(
        self: &Rc<Self>,
        responses: Vec<FetchableTopicResponse>,
    ) -> bool {
        let mut is_behind = false;
        for FetchableTopicResponse { topic_id, partitions, .. } in responses {
            for data in partitions {
                let key = PartitionKey { topic_id, index: data.partition_index };
                let asked = self.states().in_session(key);
                if let Some((partition, sent)) = asked {
                    is_behind |=
                        !data.records.is_empty() && sent.end_offset < Offset(data.high_watermark);
                    self.process_partition(partition, sent, data);
                }
            }
        }
        is_behind
    }

    fn process_partition(
        self: &Rc<Self>,
        partition: Rc<Partition>,
        sent: FetchPosition,
        data: PartitionData,
    ) {
        let (key, EpochEndOffset { epoch, end_offset }) = (partition.key, &data.diverging_epoch);
        let Ok(log) = partition.log() else { return self.states().make_due(key) };
        if !partition.replica().awaits_answer_to(sent, log_view(&log)) {
            return self.fail(&partition, "the leader has changed");
        }
        // No record can be of a later epoch than the leader's. One that says so is damaged.
        let is_impossible = sent.last_epoch > sent.leader_epoch;
        let leader_end = match is_impossible {
            true => EpochEnd { epoch: sent.leader_epoch, end_offset: sent.end_offset },
            false => EpochEnd { epoch: LeaderEpoch(*epoch), end_offset: Offset(*end_offset) },
        };
        let diverged = (leader_end.end_offset.is_known())
            .then(|| partition.replica().diverged(leader_end, log_view(&log)));
        drop(log);
        let truncation = match (data.error_code, diverged) {
            (ErrorCode::NONE | ErrorCode::UNKNOWN_LEADER_EPOCH, Some(truncation)) => truncation,
            (ErrorCode::NONE, None) => match self.store(&partition, &data) {
                Ok(()) => return self.advance(key, sent, &data),
                // After DeleteRecords a log may start in the middle of a batch, which comes whole.
                Err(PartitionError::Storage(error)) => match *error {
                    Error::Overlap { base_offset, .. } if sent.start_offset == sent.end_offset => {
                        Truncation::Restart(base_offset)
                    }
                    _ if error.is_disk_failure() => return self.fail_to_write(&partition, error),
                    _ => return self.fail(&partition, error),
                },
                Err(error) => return self.fail(&partition, error),
            },
            (ErrorCode::OFFSET_OUT_OF_RANGE, _) => {
                Truncation::Restart(Offset(data.log_start_offset))
            }
            (code, _) => return self.fail(&partition, format_args!("it answered {code}")),
        };
        self.states().pause(key);
        spawn(self.clone().truncate(partition, sent, truncation, data));
    }

    fn store(&self, partition: &Rc<Partition>, data: &PartitionData) -> Result<(), PartitionError> {
        let (records, &PartitionData { high_watermark, log_start_offset, .. }) =
            (data.records.as_slice(), data);
        if self.throttle_rate(partition.key).is_some() {
            self.shard.node().follower_throttle.charge(records.len());
        }
        self.shard.copy(
            partition,
            LeaderData {
                records,
                high_watermark: Offset(high_watermark),
                log_start_offset: Offset(log_start_offset),
            },
        )
    }

    fn advance(&self, key: PartitionKey, sent: FetchPosition, data: &PartitionData) {
        let states = &mut *self.states();
        states.get(key).into_iter().for_each(|state| state.failures = 0);
        if !data.records.is_empty() || data.log_start_offset > sent.start_offset.0 {
            states.make_due(key);
        }
    }

    /// Truncates the log, and then stores the records that came with the need for that, if any did.
    async fn truncate(
        self: Rc<Self>,
        partition: Rc<Partition>,
        sent: FetchPosition,
        truncation: Truncation,
        data: PartitionData,
    ) {
        let truncated = async {
            let reached_offset =
                Some(Offset(data.diverging_epoch.end_offset)).filter(|it| it.is_known());
            self.shard.truncate(&partition, sent, truncation, reached_offset).await?;
            if data.records.is_empty() { Ok(()) } else { self.store(&partition, &data) }
        };
        match truncated.await {
            Ok(()) => self.states().make_due(partition.key),
            Err(PartitionError::Storage(error)) if error.is_disk_failure() => {
                self.fail_to_write(&partition, error);
            }
            Err(error) => self.fail(&partition, error),
        }
        self.wake();
    }
}
