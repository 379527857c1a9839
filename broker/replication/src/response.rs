//! What a fetcher does with a leader's response: it stores records, and has logs truncated that
//! turn out to differ.

use std::rc::Rc;

use ringlog_common::clock::now_ms;
use ringlog_partition::{FetchResult, PlannedTruncation};
use ringlog_protocol::Offset;
use ringlog_protocol::messages::fetch::{FetchableTopicResponse, PartitionData};
use ringlog_replica::FetchPosition;
use ringlog_runtime::spawn;
use ringlog_shard::{Partition, PartitionError, PartitionKey};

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
        let (key, shard) = (partition.key, &self.shard);
        if self.throttle_rate(key).is_some() {
            shard.node().follower_throttle.charge(data.records.as_slice().len());
        }
        let result = shard.step(&partition, |machine, effects| {
            machine.handle_fetch_response(&mut shard.workspace(), sent, &data, now_ms(), effects)
        });
        match result {
            FetchResult::Stored => self.advance(key, sent, &data),
            FetchResult::Diverged(plan) => {
                self.states().pause(key);
                spawn(self.clone().truncate(partition, plan, data));
            }
            FetchResult::NoLog => self.states().make_due(key),
            FetchResult::Outdated => self.fail(&partition, "the leader has changed"),
            FetchResult::Rejected(code) => {
                self.fail(&partition, format_args!("it answered {code}"))
            }
            FetchResult::Failed(error) => self.fail_to_store(&partition, error),
        }
    }

    fn fail_to_store(&self, partition: &Partition, error: PartitionError) {
        match error {
            PartitionError::Storage(error) if error.is_disk_failure() => {
                self.fail_to_write(partition, error);
            }
            error => self.fail(partition, error),
        }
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
        plan: PlannedTruncation,
        data: PartitionData,
    ) {
        let mut result = self.shard.truncate(&partition, plan).await;
        if result.is_ok() && !data.records.is_empty() {
            result = self.shard.step(&partition, |machine, effects| {
                machine.copy(&mut self.shard.workspace(), &data, now_ms(), effects)
            });
        }
        match result {
            Ok(()) => self.states().make_due(partition.key),
            Err(error) => self.fail_to_store(&partition, error),
        }
        self.wake();
    }
}
