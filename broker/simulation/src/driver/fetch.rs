//! Carries fetches between followers and leaders, one partition at a time and without a session.

use ringlog_metadata::PartitionKey;
use ringlog_partition::{FetchResult, NextFetch, PartitionError};
use ringlog_protocol::messages::fetch::{EpochEndOffset, PartitionData};
use ringlog_protocol::{BrokerEpoch, ErrorCode, LeaderEpoch, Offset, Records};
use ringlog_replica::{FetchOutcome, Millis};
use ringlog_storage::{EpochEnd, Log};

use super::Driver;
use super::jobs::Job;
use crate::environment::{Environment, Plane};
use crate::event::{Delivery, Event, FetchRequest, FetchResponse};

/// About four batches, so that catching up takes several fetches.
const FETCH_MAX_BYTES: usize = 300;
/// The longest that a follower waits after an empty response, which stands in for a long poll.
const FETCH_WAIT_MS: Millis = 120;
const FETCH_TIMEOUT_MS: Millis = 200;

impl Driver {
    /// Fetches at once, if the partition follows.
    pub fn fetch(&mut self, key: PartitionKey, env: &mut Environment) {
        let is_syncing = self.is_syncing_for_fetch(key);
        let Some(partition) = self.partitions.get_mut(&key).filter(|_| !is_syncing) else { return };
        let (machine, follower) = (&partition.machine, self.config.node_id);
        let Some(leader) = machine.replica().source() else { return };
        partition.next_fetch_at = env.now + FETCH_TIMEOUT_MS;
        let leader_epoch = machine.replica().leader_epoch();
        let position = match machine.next_fetch(env.now) {
            NextFetch::From(position) => position,
            NextFetch::AfterSync => return self.sync_for_fetch(key, leader_epoch, env),
            NextFetch::Poisoned => return self.leave_isr(key, env),
            NextFetch::After(_) | NextFetch::Unavailable => return,
        };
        partition.fetches += 1;
        let event = Event::FetchRequest(FetchRequest {
            key,
            follower,
            run: self.run,
            broker_epoch: self.image.broker(follower).map_or(BrokerEpoch::NONE, |it| it.epoch),
            position,
            number: partition.fetches,
            opening: partition.opening,
        });
        env.send(Plane::Data, follower, Delivery { node: leader, run: None, event });
    }

    fn sync_for_fetch(&mut self, key: PartitionKey, joins_in: LeaderEpoch, env: &mut Environment) {
        let job = self.step_on_log(key, env, |machine, _| Ok(Log::begin_sync(machine.log_mut()?)));
        if let Ok(Some(job)) = job {
            self.start_job(key, Job::FollowerSync(job, joins_in), env);
        }
    }

    /// Goes on after something has been stored, or has failed to be.
    pub(super) fn fetch_after(
        &mut self,
        key: PartitionKey,
        stored: Option<Result<(), PartitionError>>,
        env: &mut Environment,
    ) {
        match stored {
            Some(Ok(())) => self.fetch(key, env),
            Some(Err(PartitionError::Storage(error))) if error.is_disk_failure() => {
                self.leave_isr(key, env);
            }
            Some(Err(error)) => {
                let node_id = self.config.node_id;
                env.trace_error(format_args!("node {node_id} cannot store {key:?}"), &error);
            }
            None => {}
        }
    }

    /// A real follower tries a few more times first.
    fn leave_isr(&mut self, key: PartitionKey, env: &mut Environment) {
        let (node_id, image, now) = (self.config.node_id, self.image.clone(), env.now);
        self.step(key, env, |it, _, effects| it.leave_isr(node_id, &image, now, effects));
    }

    pub fn serve(&mut self, fetch: FetchRequest, env: &mut Environment) {
        let data = self.read_for(fetch, env).unwrap_or_else(|error| PartitionData {
            error_code: error.code(),
            ..Default::default()
        });
        let event = Event::FetchResponse(Box::new(FetchResponse { to: fetch, data }));
        let response = Delivery { node: fetch.follower, run: Some(fetch.run), event };
        env.send(Plane::Data, self.config.node_id, response);
    }

    fn read_for(
        &mut self,
        FetchRequest { key, follower, broker_epoch, position, .. }: FetchRequest,
        env: &mut Environment,
    ) -> Result<PartitionData, PartitionError> {
        let (image, now, mut data) = (self.image.clone(), env.now, PartitionData::default());
        let fetched = self.step(key, env, |machine, _, effects| {
            let fetched =
                machine.fetched_by((follower, broker_epoch), position, &image, now, effects);
            let log = machine.log()?;
            (data.high_watermark, data.log_start_offset) =
                (log.high_watermark().0, log.start_offset().0);
            fetched
        });
        match fetched.ok_or(PartitionError::Unknown)?? {
            FetchOutcome::Records { .. } => {
                let wanted = (position.end_offset..Offset::MAX, FETCH_MAX_BYTES);
                let records = self.read_checked(key, wanted, env)?.unwrap_or_default();
                data.records = Records::Inline(records.into());
            }
            FetchOutcome::Diverged(EpochEnd { epoch, end_offset }) => {
                data.diverging_epoch = EpochEndOffset { epoch: epoch.0, end_offset: end_offset.0 };
            }
            FetchOutcome::OutOfRange => data.error_code = ErrorCode::OFFSET_OUT_OF_RANGE,
        }
        Ok(data)
    }

    pub fn handle_fetch_response(
        &mut self,
        FetchResponse { to: fetch, data }: FetchResponse,
        env: &mut Environment,
    ) {
        let (key, now) = (fetch.key, env.now);
        let partition = self.partitions.get_mut(&key).filter(|it| it.opening == fetch.opening);
        let Some(partition) = partition else { return };
        if fetch.number == partition.fetches {
            partition.next_fetch_at = now + env.random.i64(0..FETCH_WAIT_MS);
        }
        let result = self.step(key, env, |machine, workspace, effects| {
            machine.handle_fetch_response(workspace, fetch.position, &data, now, effects)
        });
        match result {
            Some(FetchResult::Stored) if !data.records.is_empty() => self.fetch(key, env),
            Some(FetchResult::Diverged(plan)) => _ = self.truncate(key, (plan, Some(data)), env),
            Some(FetchResult::Failed(error)) => self.fetch_after(key, Some(Err(error)), env),
            _ => {}
        }
    }
}
