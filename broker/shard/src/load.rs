//! Measures for the [balancer](super::balancer), and carries out its moves. A shard without traffic sets no timer, and
//! one that is not busy asks no other.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use ringlog_config::BrokerConfig;
use ringlog_runtime::sync::Notify;
use ringlog_runtime::{activity, sleep};

use super::balancer::PartitionLoad;
use super::{Partition, PartitionKey, Shard, Sharded};

/// A write or a read costs about as much as this many more bytes in it.
const OPERATION_BYTES: u64 = 4096;

pub(super) struct Load {
    is_on: bool,
    /// The partitions that have had traffic in this round.
    active: RefCell<Vec<PartitionKey>>,
    added: Notify,
}

impl Load {
    pub(super) fn new(config: &BrokerConfig) -> Self {
        let is_on = config.balance_shards && config.shards > 1;
        Self { is_on, active: RefCell::default(), added: Notify::new() }
    }

    /// Counts a write or a read.
    #[inline]
    pub(super) fn note_traffic(&self, partition: &Partition, bytes: u64) {
        if self.is_on && partition.work.replace(partition.work.get() + OPERATION_BYTES + bytes) == 0
        {
            self.active.borrow_mut().push(partition.key);
            self.added.notify();
        }
    }
}

/// For how long a shard had worked by some time. Spinning is not work.
#[derive(Clone, Copy)]
struct BusyTime {
    at: Instant,
    worked: Duration,
}

impl BusyTime {
    fn of_this_shard() -> Self {
        let cpu = clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from);
        Self { at: Instant::now(), worked: cpu.unwrap_or_default().saturating_sub(activity().spun) }
    }

    fn fraction_since(self, earlier: Self) -> f64 {
        self.worked.saturating_sub(earlier.worked).div_duration_f64(self.at - earlier.at)
    }
}

impl Shard {
    pub(super) async fn balance_load(self: Rc<Self>) {
        let (Load { active, added, .. }, config) = (&self.load, self.config());
        let (balancer, round) = (&self.balancer, Duration::from_millis(config.balance_interval_ms));
        // Of every shard, at the end of the last round, if this one was busy in it.
        let mut earlier: Option<Vec<BusyTime>> = None;
        loop {
            added.until(|| !active.borrow().is_empty()).await;
            let began = BusyTime::of_this_shard();
            earlier.take_if(|times| began.at - times[self.index()].at > round);
            sleep(round).await;
            let busy_percent = 100.0 * BusyTime::of_this_shard().fraction_since(began);
            if config.balance_shuffle {
                for PartitionLoad { key, .. } in self.take_loads() {
                    self.hand_over(key, (self.index() + 1) % self.count()).await;
                }
            } else if busy_percent < f64::from(config.balance_min_busy_percent) {
                self.take_work().for_each(drop);
                earlier = None;
            } else {
                let times = self.call_all(|_| BusyTime::of_this_shard()).await;
                let loads = self.take_loads();
                let Some(earlier) = earlier.replace(times.clone()) else {
                    balancer.borrow_mut().start_over();
                    continue;
                };
                let busy = times.iter().zip(earlier).map(|(now, then)| now.fraction_since(then));
                let chosen =
                    balancer.borrow_mut().decide(&Vec::from_iter(busy), &loads, Instant::now());
                if let Some((key, target)) = chosen {
                    self.hand_over(key, target).await;
                }
            }
        }
    }

    /// Ends the round for the partitions.
    fn take_work(&self) -> impl Iterator<Item = (u64, Rc<Partition>)> {
        let partitions = self.load.active.take().into_iter().flat_map(|key| self.partition(key));
        partitions.map(|partition| (partition.work.take(), partition))
    }

    fn take_loads(&self) -> Vec<PartitionLoad> {
        let image = self.image();
        let load = |(work, partition): (u64, Rc<Partition>)| {
            let (key, topic) = (partition.key, image.topic_by_id(partition.key.topic_id)?);
            let (home, is_movable) =
                (self.home(topic, key.index), self.is_movable(topic, &partition));
            Some(PartitionLoad { key, work, home, is_movable })
        };
        self.take_work().filter_map(load).collect()
    }
}
