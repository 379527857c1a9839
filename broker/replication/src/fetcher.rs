//! One shard's fetching from one leader: a connection, and one request on it at a time. The next
//! request is the acknowledgement of the last response, so it leaves as soon as that is stored.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
use ringlog_protocol::messages::fetch::{
    FetchPartition, FetchRequest, FetchResponse, FetchTopic, ForgottenTopic, ReplicaState,
};
use ringlog_protocol::{BrokerEpoch, ErrorCode, NodeId};
use ringlog_replica::FetchPosition;
use ringlog_runtime::sync::Notify;
use ringlog_runtime::{sleep, spawn, timeout};
use ringlog_shard::{Partition, PartitionKey, Shard, log_view};

use super::partition_states::Schedule;
use super::peer::{self, Failure};

/// The first with both topic ids and the follower's broker epoch.
const FETCH_VERSION: i16 = 15;

/// After a change of leader, most failures only mean that the other node has yet to hear of it.
const FIRST_BACKOFF: Duration = Duration::from_millis(5);

/// A new partition waits this long for the leader to answer a request that it is holding. After
/// that, starting afresh on a new connection is quicker.
const HELD_REQUEST_PATIENCE: Duration = Duration::from_millis(20);

/// A new connection has to name every partition again, which for each of many new topics would be
/// quadratic. So while more are [expected](Schedule::expects_more), requests are held only this long.
const BRIEF_HOLD_MS: i32 = 10;

/// Such a request is given up only if its leader seems to have vanished.
const BRIEF_REQUEST_PATIENCE: Duration = Duration::from_millis(500);

/// A throttled partition looks this often at whether the rate has changed.
const THROTTLED_REST_MAX: Duration = Duration::from_secs(1);

/// A replica whose log has failed may be level with the leader, so it could rejoin the in-sync set
/// without writing anything, hold up the next write, and even be given the lead, for ever. After this
/// long the clients have written more, and it has to copy that to get back.
const ABSENCE_AFTER_FAILED_WRITE: Duration = Duration::from_secs(10);

/// Failures are logged when there have been this many in a row, which takes a few seconds.
pub(super) const FAILURES_WORTH_LOGGING: u32 = 10;

pub(super) struct Fetcher {
    pub(super) shard: Rc<Shard>,
    pub(super) leader: NodeId,
    schedule: RefCell<Schedule>,
    woken: Notify,
}

impl Fetcher {
    pub(super) fn new(shard: Rc<Shard>, leader: NodeId) -> Self {
        Self { shard, leader, schedule: RefCell::default(), woken: Notify::new() }
    }

    /// Never hold it across a wait.
    pub(super) fn schedule(&self) -> RefMut<'_, Schedule> {
        self.schedule.borrow_mut()
    }

    /// Must follow making a partition due from outside the fetcher's own task.
    pub(super) fn wake(&self) {
        self.woken.notify();
    }

    pub(super) fn backoff(&self, failures: u32) -> Duration {
        let max = Duration::from_millis(self.shard.config().replica_fetch_backoff_ms);
        FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(failures - 1)).min(max.max(FIRST_BACKOFF))
    }

    /// Runs for as long as there is anything to fetch.
    pub(super) async fn run(self: Rc<Self>) {
        let mut failures = 0;
        while !self.is_finished() {
            self.schedule().restart_session();
            let Err(failure) = self.fetch_in_session(&mut failures).await else { continue };
            failures += 1;
            if failures == FAILURES_WORTH_LOGGING {
                tracing::warn!("cannot fetch from node {}: {failure}", self.leader);
            }
            let _ = timeout(self.backoff(failures), self.woken.notified()).await;
        }
    }

    fn is_finished(&self) -> bool {
        self.schedule().is_empty() || self.shard.is_stopping()
    }

    fn broker_epoch(&self) -> BrokerEpoch {
        self.shard
            .image()
            .broker(self.shard.config().node_id)
            .map_or(BrokerEpoch::NONE, |broker| broker.epoch)
    }

    /// Ends without an error if the session has outlived its use.
    async fn fetch_in_session(self: &Rc<Self>, failures: &mut u32) -> Result<(), Failure> {
        let connection = peer::connect(&self.shard, self.leader).await?;
        let config = self.shard.config();
        let replica_epoch = self.broker_epoch();
        let mut request = FetchRequest {
            replica_state: ReplicaState {
                replica_id: config.node_id.0,
                replica_epoch: replica_epoch.0,
            },
            min_bytes: 1,
            max_bytes: config.replica_fetch_response_max_bytes,
            session_epoch: 0,
            ..Default::default()
        };
        // A request that is made while behind is not held, so there is no point in giving it up.
        let (mut due, mut may_be_held) = (Vec::new(), false);
        while !self.is_finished() && self.broker_epoch() == replica_epoch {
            self.schedule().end_rests();
            self.sync_due().await;
            self.schedule().take_due(&mut due);
            self.compose(&mut request, &mut due);

            let hold = Duration::from_millis(request.max_wait_ms as u64);
            let answered = async { Some(connection.send_as(&request, FETCH_VERSION, hold).await) };
            let outdated = async {
                // A leader that has vanished may be given partitions again before the request fails.
                let is_outdated = || self.is_finished() || may_be_held && self.schedule().has_due();
                self.woken.until(is_outdated).await;
                let is_brief = request.max_wait_ms <= BRIEF_HOLD_MS && !self.is_finished();
                sleep(if is_brief { BRIEF_REQUEST_PATIENCE } else { HELD_REQUEST_PATIENCE }).await;
                None
            };
            let Some(response) = answered.or(outdated).await else { break };
            let FetchResponse { error_code, session_id, responses, .. } = response?;
            if error_code != ErrorCode::NONE {
                return Err(Failure::Refused(error_code));
            }
            *failures = 0;
            request.session_id = session_id;
            request.session_epoch = request.session_epoch.checked_add(1).unwrap_or(1);
            may_be_held = !self.take_in(responses);
        }
        Ok(())
    }

    /// Under `flush.messages`, a follower reports records only once they are on its disk.
    async fn sync_due(&self) {
        let needs_sync = |partition: &&Rc<Partition>| {
            partition.log().is_ok_and(|log| log.acknowledgement_needs_sync() && !log.is_poisoned())
        };
        let unsynced: Vec<_> = self.schedule().due().filter(needs_sync).cloned().collect();
        let syncs: Vec<_> = unsynced.iter().map(|partition| self.shard.sync(partition)).collect();
        for sync in syncs {
            let _found_unsynced_later = sync.await;
        }
    }

    fn compose(self: &Rc<Self>, request: &mut FetchRequest, due: &mut Vec<Rc<Partition>>) {
        let config = self.shard.config();
        request.topics.clear();
        for partition in due.drain(..) {
            let PartitionKey { topic_id, index } = partition.key;
            let Some(position) = self.admit(&partition) else { continue };
            let asked = FetchPartition {
                partition: index,
                current_leader_epoch: position.leader_epoch.0,
                fetch_offset: position.end_offset.0,
                last_fetched_epoch: position.last_epoch.0,
                log_start_offset: position.start_offset.0,
                partition_max_bytes: config.replica_fetch_max_bytes,
                ..Default::default()
            };
            match request.topics.last_mut() {
                Some(last) if last.topic_id == topic_id => last.partitions.push(asked),
                _ => request.topics.push(FetchTopic {
                    topic_id,
                    partitions: vec![asked],
                    ..Default::default()
                }),
            }
        }
        let schedule = &mut *self.schedule();
        request.forgotten_topics_data = (schedule.take_forgotten())
            .map(|PartitionKey { topic_id, index }| ForgottenTopic {
                topic_id,
                partitions: vec![index],
                ..Default::default()
            })
            .collect();
        let rest_ms = schedule.end_rests().map_or(u128::MAX, |rest| rest.as_millis() + 1);
        let wait_ms = rest_ms.min(config.replica_fetch_wait_max_ms as u128) as i32;
        request.max_wait_ms = if schedule.has_due() {
            0
        } else if schedule.expects_more() {
            wait_ms.min(BRIEF_HOLD_MS)
        } else {
            wait_ms
        };
    }

    /// The position to report, unless the partition has to sit this request out.
    fn admit(self: &Rc<Self>, partition: &Rc<Partition>) -> Option<FetchPosition> {
        if let Some(absence) = self.absence(partition) {
            self.schedule().rest(partition.key, absence);
            return None;
        }
        let delay =
            self.rate(partition.key).map(|rate| self.shard.node().follower_throttle.delay(rate));
        if let Some(delay) = delay.filter(|delay| !delay.is_zero()) {
            self.schedule().rest(partition.key, delay.min(THROTTLED_REST_MAX));
            return None;
        }
        let log = partition.log().ok();
        if log.as_ref().is_some_and(|log| log.is_poisoned()) {
            self.fail_to_write(partition, "its log here has failed a sync");
            return None;
        }
        let Some(log) = log.filter(|log| !log.acknowledgement_needs_sync()) else {
            self.fail(partition, "its log here cannot be written and synced");
            return None;
        };
        if partition.replica().must_sync(log_view(&log), self.shard.steady_ms()) {
            self.schedule().suspend(partition.key);
            spawn(self.clone().sync_before_joining(partition.clone()));
            return None;
        }
        let position = partition.replica().position(log_view(&log));
        self.schedule().get(partition.key)?.sent = Some(position);
        Some(position)
    }

    /// The other partitions carry on meanwhile.
    async fn sync_before_joining(self: Rc<Self>, partition: Rc<Partition>) {
        match self.shard.sync_before_joining(&partition).await {
            Ok(()) => self.schedule().make_due(partition.key),
            Err(error) => self.fail_to_write(&partition, error),
        }
        self.wake();
    }

    /// How long the partition still has to stay away. One that is in sync is waited for, and must not.
    fn absence(&self, partition: &Partition) -> Option<Duration> {
        let left = ABSENCE_AFTER_FAILED_WRITE.checked_sub(partition.failed_at.get()?.elapsed())?;
        let (image, node_id) = (self.shard.image(), self.shard.config().node_id);
        (!image.partition(partition.key)?.isr.contains(&node_id)).then_some(left)
    }

    /// The rate that this partition is fetched at, if it is throttled and still catching up.
    pub(super) fn rate(&self, key: PartitionKey) -> Option<u64> {
        let (image, node_id) = (self.shard.image(), self.shard.config().node_id);
        let rate = image.throttle().follower_bytes_per_second?;
        let topic = image.topic_by_id(key.topic_id)?;
        let is_throttled = topic.config.follower_throttled.contains(key.index, node_id);
        (is_throttled && !topic.partition(key.index)?.isr.contains(&node_id)).then_some(rate)
    }
}
