//! The partitions that one shard fetches from one leader: which of them may be in the next request,
//! and what becomes of one that fails. It is delayed for a while, and the others carry on.

use std::cell::{RefCell, RefMut};
use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use ringlog_partition::NextFetch;
use ringlog_protocol::NodeId;
use ringlog_replica::FetchPosition;
use ringlog_runtime::sync::Notify;
use ringlog_runtime::{spawn, timeout};
use ringlog_shard::{Partition, PartitionKey, Shard};

use super::partition_states::PartitionStates;

/// After a change of leader, most failures only mean that the other node has yet to hear of it.
const FIRST_BACKOFF: Duration = Duration::from_millis(5);

/// After this long, the partitions on a slow disk no longer hold up the others. It is far more than a sync takes, since
/// one that returns may cost the request that is under way.
const STORE_WAIT_MAX: Duration = Duration::from_millis(250);

/// A throttled partition looks this often at whether the rate has changed.
const THROTTLE_DELAY_MAX: Duration = Duration::from_secs(1);

/// A follower gives up its place in the in-sync set when its log has failed this often in a row, which
/// takes under a tenth of a second. A moment without a free descriptor should not cost it that.
const FAILURES_BEFORE_WITHDRAWAL: u32 = 5;

/// Failures are logged when there have been this many in a row, which takes a few seconds.
pub(super) const FAILURES_WORTH_LOGGING: u32 = 10;

pub(super) struct ReplicaFetcher {
    pub(super) shard: Rc<Shard>,
    pub(super) leader: NodeId,
    states: RefCell<PartitionStates>,
    pub(super) woken: Notify,
}

impl ReplicaFetcher {
    pub(super) fn new(shard: Rc<Shard>, leader: NodeId) -> Self {
        Self { shard, leader, states: RefCell::default(), woken: Notify::new() }
    }

    /// Never hold it across a wait.
    pub(super) fn states(&self) -> RefMut<'_, PartitionStates> {
        self.states.borrow_mut()
    }

    /// Must follow making a partition due from outside the fetcher's own task.
    pub(super) fn wake(&self) {
        self.woken.notify();
    }

    pub(super) fn backoff(&self, failures: u32) -> Duration {
        let max = Duration::from_millis(self.shard.config().replica_fetch_backoff_ms);
        FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(failures - 1)).min(max.max(FIRST_BACKOFF))
    }

    /// A follower reports records only once they are as safe here as the settings ask.
    pub(super) async fn store_due(&self) {
        let is_storing = |it: &&Rc<Partition>| it.machine().is_storing();
        let storing: Vec<_> = self.states().due().filter(is_storing).cloned().collect();
        if !storing.is_empty() {
            let _the_rest_sit_out = timeout(STORE_WAIT_MAX, self.shard.until_stored(storing)).await;
        }
    }

    /// The position to report, unless the partition has to sit this request out.
    pub(super) fn fetch_position(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
    ) -> Option<FetchPosition> {
        let delay = self
            .throttle_rate(partition.key)
            .map(|throttle_rate| self.shard.node().follower_throttle.delay(throttle_rate));
        if let Some(delay) = delay.filter(|delay| !delay.is_zero()) {
            self.states().delay(partition.key, delay.min(THROTTLE_DELAY_MAX));
            return None;
        }
        let next = partition.machine().next_fetch(self.shard.steady_ms());
        match next {
            NextFetch::From(position) => return Some(position),
            NextFetch::After(delay_ms) => {
                self.states().delay(partition.key, Duration::from_millis(delay_ms as u64));
            }
            NextFetch::AfterSync => {
                self.states().pause(partition.key);
                spawn(self.clone().sync_before_joining(partition.clone()));
            }
            NextFetch::Poisoned => self.fail_to_write(partition, "its log here has failed a sync"),
            NextFetch::Unavailable if partition.machine().is_storing() => {
                self.states().pause(partition.key);
                spawn(self.clone().resume_when_stored(partition.clone()));
            }
            NextFetch::Unavailable => {
                self.fail(partition, "its log here cannot be written and synced");
            }
        }
        None
    }

    async fn resume_when_stored(self: Rc<Self>, partition: Rc<Partition>) {
        let key = partition.key;
        self.shard.until_stored(vec![partition]).await;
        self.states().make_due(key);
        self.wake();
    }

    /// The other partitions carry on meanwhile.
    async fn sync_before_joining(self: Rc<Self>, partition: Rc<Partition>) {
        let epoch = partition.leader_epoch();
        match self.shard.sync(&partition).await {
            Ok(()) => {
                let now = self.shard.steady_ms();
                self.shard.step(&partition, |machine, _| machine.synced_for_joining(epoch, now));
                self.states().make_due(partition.key);
            }
            Err(error) => self.fail_to_write(&partition, error),
        }
        self.wake();
    }

    /// The rate that this partition is fetched at, if it is throttled and still catching up.
    pub(super) fn throttle_rate(&self, key: PartitionKey) -> Option<u64> {
        let (image, node_id) = (self.shard.image(), self.shard.config().node_id);
        let throttle_rate = image.throttle().follower_bytes_per_second?;
        let topic = image.topic_by_id(key.topic_id)?;
        let is_throttled = topic.config.follower_throttled.contains(key.index, node_id);
        (is_throttled && !topic.partition(key.index)?.isr.contains(&node_id))
            .then_some(throttle_rate)
    }

    /// [`fail`](Self::fail), where the fault is this node's. The leader cannot tell that from
    /// slowness, and would hold `acks=all` for `replica.lag.time.max.ms`.
    pub(super) fn fail_to_write(&self, partition: &Partition, cause: impl Display) {
        self.fail(partition, cause);
        let failures = self.states().get(partition.key).map_or(0, |state| state.failures);
        if failures >= FAILURES_BEFORE_WITHDRAWAL {
            let shard = &self.shard;
            let (node_id, image, now) = (shard.config().node_id, shard.image(), shard.steady_ms());
            shard.step(partition, |it, effects| it.leave_isr(node_id, &image, now, effects));
        }
    }

    pub(super) fn fail(&self, partition: &Partition, cause: impl Display) {
        let states = &mut *self.states();
        let Some(state) = states.get(partition.key) else { return };
        state.failures = state.failures.saturating_add(1);
        let failures = state.failures;
        if failures == FAILURES_WORTH_LOGGING {
            tracing::warn!("cannot copy {partition} from node {}: {cause}", self.leader);
        }
        states.delay(partition.key, self.backoff(failures));
    }
}
