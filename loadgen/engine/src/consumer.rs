//! One consumer, with partitions of its own or as a member of a group: times and checks what it reads.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use ringlog_client::{
    Consumer, Position, Rebalance, RebalanceKind, Record, Records, TopicPartition,
};

use super::meter::Timing;
use super::rebalances::RebalanceTracker;
use super::shared::{Phase, Shared, TICK, lock, nanoseconds};
use super::topics::group_id;
use super::worker::Worker;
use crate::check::Cursor;
use crate::records::{
    DELIBERATE_ABORT, STAMP_BYTES, STAMP_HEADER, Stamp, StampCheck, TRANSACTION_HEADER,
};
use ringlog_loadgen_model::result::Cause;

/// How soon an idle consumer notices that the run is over.
const POLL_TIMEOUT: Duration = Duration::from_millis(100);

/// Which consumer this is.
#[derive(Clone, Copy)]
pub struct ConsumerId {
    pub subscription: usize,
    pub topic: usize,
    /// The consumer that churn adds comes after the regular consumers.
    pub number: u32,
}

impl ConsumerId {
    /// Its group's number among its topic's groups.
    fn group(self, shared: &Shared) -> Option<usize> {
        self.subscription.checked_sub(shared.workload.assigned_subscriptions() as usize)
    }

    fn tracker(self, shared: &Shared) -> Option<MutexGuard<'_, RebalanceTracker>> {
        Some(lock(&shared.groups[self.group(shared)? * shared.topics.len() + self.topic]))
    }
}

struct ConsumerTask {
    worker: Rc<Worker>,
    id: ConsumerId,
    consumer: Consumer,
    cursors: Rc<RefCell<HashMap<i32, Cursor>>>,
}

/// Reads until the run is finished.
pub async fn run(worker: Rc<Worker>, id: ConsumerId) {
    if let Some(task) = worker.connected(ConsumerTask::connect(&worker, id).await) {
        task.read_until(|| false).await;
    }
}

/// Joins a group and leaves it again, in turn, for as long as the producers run.
pub async fn churn(worker: Rc<Worker>, id: ConsumerId) {
    let shared = &worker.shared;
    let period_ns = nanoseconds(shared.workload.churn);
    let is_over = || shared.now_ns() >= shared.end_ns() || shared.phase() == Phase::Finished;
    worker.reach(Phase::Running).await;
    let mut join_ns = period_ns;
    while !is_over() {
        if shared.now_ns() < join_ns {
            ringlog_runtime::sleep(TICK).await;
            continue;
        }
        let expect = |cause| id.tracker(shared).map(|mut tracker| tracker.expect(cause));
        expect(Cause::Join);
        match ConsumerTask::connect(&worker, id).await {
            Ok(task) => {
                let must_leave = || shared.now_ns() >= join_ns + period_ns && !is_over();
                task.read_until(|| must_leave() && expect(Cause::Leave).is_some()).await;
            }
            Err(error) => worker.note_read_error(&error),
        }
        join_ns += 2 * period_ns;
    }
}

impl ConsumerTask {
    async fn connect(worker: &Rc<Worker>, id: ConsumerId) -> Result<Self> {
        let shared = &worker.shared;
        let topic = shared.topics[id.topic].as_str();
        let checks = shared.checks(id.subscription, id.topic);
        let cursors = Rc::new(RefCell::new(HashMap::new()));
        let mut config = shared.configs.consumer.clone();
        if let Some(group) = id.group(shared) {
            config.set("group.id", &group_id(shared.run, group, id.topic))?;
        }
        let mut consumer = Consumer::connect(config).await?;
        if id.group(shared).is_some() {
            let (worker, cursors) = (Rc::clone(worker), Rc::clone(&cursors));
            consumer.on_rebalance(move |rebalance: &mut Rebalance<'_>| {
                on_rebalance(&worker.shared, id, &mut cursors.borrow_mut(), rebalance);
            });
            consumer.subscribe([topic])?;
        } else {
            let numbers =
                (id.number..shared.workload.partitions).step_by(shared.workload.consumers as usize);
            let partitions: Vec<_> =
                numbers.clone().map(|number| TopicPartition::new(topic, number as i32)).collect();
            consumer.assign(partitions.clone())?;
            for (number, partition) in numbers.zip(&partitions) {
                consumer.seek(
                    partition,
                    Position::Offset(lock(&checks[number as usize]).next_offset()),
                )?;
            }
        }
        Ok(Self { worker: Rc::clone(worker), id, consumer, cursors })
    }

    async fn read_until(mut self, must_leave: impl Fn() -> bool) {
        let worker = Rc::clone(&self.worker);
        let shared = &worker.shared;
        while shared.phase() != Phase::Finished && !must_leave() {
            if shared.consumers_paused.load(Ordering::Relaxed) {
                ringlog_runtime::sleep(TICK).await;
                continue;
            }
            match self.consumer.poll(POLL_TIMEOUT).await {
                Ok(records) => self.process(&records),
                Err(error) => {
                    worker.note_read_error(&error);
                    ringlog_runtime::sleep(POLL_TIMEOUT).await;
                }
            }
        }
        if let Err(error) = self.consumer.close().await {
            worker.note_read_error(&error);
        }
    }

    fn process(&self, records: &Records) {
        let shared = &self.worker.shared;
        let checks = shared.checks(self.id.subscription, self.id.topic);
        let mut meter = self.worker.meter_now();
        let mut cursors = self.cursors.borrow_mut();
        let transactions = shared.transaction_check(self.id.subscription, self.id.topic);
        let mut transactions = transactions.map(lock);
        let mut records = records.into_iter().peekable();
        while let Some(partition) = records.peek().map(Record::partition) {
            let mut check = checks.get(partition as usize).map(lock);
            let cursor = cursors.entry(partition).or_default();
            while let Some(record) = records.next_if(|record| record.partition() == partition) {
                let transaction = transactions.as_ref().and_then(|_| transaction_of(&record));
                let stamp_check = match read(shared, &record) {
                    StampCheck::Intact(_) if transaction == Some(DELIBERATE_ABORT) => {
                        StampCheck::DeliberatelyAborted
                    }
                    stamp_check => stamp_check,
                };
                let first_delivery = check
                    .as_mut()
                    .and_then(|check| check.observe(cursor, record.offset(), stamp_check));
                if let Some(Stamp { producer, due_ns, sent_ns, .. }) = first_delivery {
                    if let Some((check, number)) = transactions.as_mut().zip(transaction) {
                        check.observe(producer, u64::from_be_bytes(number));
                    }
                    let bytes =
                        record.key().map_or(0, <[u8]>::len) + record.value().map_or(0, <[u8]>::len);
                    meter.delivered(
                        self.id.subscription,
                        Timing { due_ns, sent_ns, bytes: bytes as u32 },
                    );
                }
            }
        }
        if transactions.is_some() {
            for (partition, position) in self.consumer.positions() {
                checks
                    .get(partition.partition() as usize)
                    .inspect(|check| lock(check).pass(position));
            }
        }
    }
}

fn transaction_of(record: &Record<'_>) -> Option<[u8; 8]> {
    let header = record.headers().find(|header| header.name() == TRANSACTION_HEADER.as_bytes())?;
    header.value()?.try_into().ok()
}

fn read(shared: &Shared, record: &Record<'_>) -> StampCheck {
    let value = record.value().unwrap_or_default();
    let parts = match shared.payloads.hold_the_stamp() {
        true => value.split_at_checked(STAMP_BYTES),
        false => record
            .headers()
            .find(|header| header.name() == STAMP_HEADER.as_bytes())
            .and_then(|header| Some((header.value()?, value))),
    };
    let key = record.key().unwrap_or_default();
    parts.map_or(StampCheck::Foreign, |(sealed, body)| {
        Stamp::open(sealed, shared.run, record.partition(), key, body)
    })
}

fn on_rebalance(
    shared: &Shared,
    id: ConsumerId,
    cursors: &mut HashMap<i32, Cursor>,
    rebalance: &mut Rebalance<'_>,
) {
    let partitions: Vec<i32> =
        rebalance.partitions().iter().map(|partition| partition.partition()).collect();
    let is_gain = rebalance.kind() == RebalanceKind::Assigned;
    for partition in rebalance.partitions().iter().filter(|_| is_gain) {
        cursors.remove(&partition.partition());
        // A topic that existed may hold any amount from before. Once the run has read from a
        // partition, though, where to resume is the group's business, and is under test.
        let check = shared.checks(id.subscription, id.topic).get(partition.partition() as usize);
        if let Some(offset) = check.and_then(|check| lock(check).unread_start()) {
            rebalance.seek(partition, Position::Offset(offset)).expect("it was just assigned");
        }
    }
    if let Some(mut tracker) = id.tracker(shared).filter(|_| shared.phase() != Phase::Finished) {
        match is_gain {
            true => tracker.assigned(id.number, &partitions, shared.now_ns()),
            false => tracker.revoked(id.number, &partitions, shared.now_ns()),
        }
    }
}
