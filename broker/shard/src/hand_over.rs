//! Moving a partition to another shard while it is in use. Its owner takes these steps:
//!
//! 1. Every shard stops sending it producers' batches, and says so. Messages between two shards keep their order, so
//!    all earlier batches have then arrived.
//! 2. The partition comes to rest. Its followers go on fetching, so the batches that wait for them are acknowledged.
//! 3. Its state machine goes to the new owner. A retired one stays, for the tasks that still refer to it.
//! 4. Every shard enters the owner in its table, and sends there what it has held back.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_metadata::Topic;
use ringlog_replica::Millis;
use ringlog_runtime::{sleep, timeout};

use super::balancer::Attempt;
use super::{Machine, Partition, PartitionKey, Shard, Sharded};

/// A hand-over is called off unless the partition comes to rest within this time, since producers are waiting.
const REST_TIMEOUT: Duration = Duration::from_millis(200);

/// Hand-overs are too rare to be worth a wake on the data path.
const REST_POLL_INTERVAL: Duration = Duration::from_millis(1);

pub(super) type Listeners = RefCell<Vec<Box<dyn Fn(usize)>>>;

impl Shard {
    /// Coordinators and mirror links keep state of their own beside their partitions. And an attempt delays producers,
    /// so none is made for a partition that is unlikely to come to rest in time.
    pub(super) fn is_movable(&self, topic: &Topic, partition: &Partition) -> bool {
        let machine = partition.machine();
        let is_stalled = |since| self.steady_ms() - since >= REST_TIMEOUT.as_millis() as Millis;
        !topic.is_internal()
            && !topic.is_read_only()
            && partition.anchors.get() == 0
            && machine.can_come_to_rest()
            && !machine.awaits_followers_since().is_some_and(is_stalled)
    }

    /// Calls `listener` with the target of each partition that leaves. What it sends there arrives before the partition.
    pub fn on_hand_over(&self, listener: impl Fn(usize) + 'static) {
        self.hand_over_listeners.borrow_mut().push(Box::new(listener));
    }

    /// Gives one of this shard's partitions to shard `target`, unless something is in the way.
    pub(super) async fn hand_over(self: &Rc<Self>, key: PartitionKey, target: usize) {
        let Some(_placement) = self.node.placement_lock.0.try_write() else { return };
        let (Ok(partition), image) = (&self.partition(key), self.image()) else { return };
        let topic = image.topic_by_id(key.topic_id);
        let Some(topic) = topic.filter(|it| self.is_movable(it, partition) && !self.is_stopping())
        else {
            return;
        };
        let comes_to_rest = async {
            self.call_all(move |shard| shard.placement.begin_transit(key)).await;
            while partition.machine().can_come_to_rest() {
                if partition.anchors.get() == 0 && partition.machine().is_at_rest() {
                    return true;
                }
                sleep(REST_POLL_INTERVAL).await;
            }
            false
        };
        let mut owner = self.index();
        if timeout(REST_TIMEOUT, comes_to_rest).await.unwrap_or(false) {
            self.hand_over_listeners.borrow().iter().for_each(|listener| listener(target));
            let machine = self.take_out(partition);
            self.call(target, |shard| shard.take_in(machine)).await;
            tracing::debug!("{partition} has moved from shard {owner} to shard {target}");
            self.metrics.hand_overs.update(|count| count + 1);
            owner = target;
        } else {
            self.metrics.hand_overs_called_off.update(|count| count + 1);
        }
        let attempt = Attempt { key, source: self.index(), owner };
        let away_at = Some(owner).filter(|&owner| owner != self.home(topic, key.index));
        self.call_all(move |shard| {
            shard.placement.end_transit(key, away_at);
            shard.balancer.borrow_mut().note_hand_over(attempt, Instant::now());
        })
        .await;
    }

    fn take_out(self: &Rc<Self>, partition: &Partition) -> Machine {
        self.replicas.open.borrow_mut().remove(&partition.key);
        partition.has_moved.set(true);
        let mut machine = self.step(partition, Machine::leave);
        machine.log_mut().into_iter().for_each(|log| log.close_files(&mut self.workspace()));
        self.announce_roles();
        machine
    }

    fn take_in(self: &Rc<Self>, machine: Machine) {
        let partition = Partition::new(machine);
        self.step(&partition, Machine::arrive);
        self.replicas.open.borrow_mut().insert(partition.key, partition);
        self.announce_roles();
    }
}
