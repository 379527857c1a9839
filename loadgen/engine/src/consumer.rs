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
use super::shared::{Phase, Shared, lock};
use super::topics::group_id;
use super::worker::Worker;
use crate::check::Cursor;
use crate::clock::{TICK, nanoseconds};
use crate::records::{
    DELIBERATE_ABORT, STAMP_BYTES, STAMP_HEADER, Stamp, StampCheck, TRANSACTION_HEADER,
};
use crate::slowest::Place;
use ringlog_loadgen_model::result::Cause;

/// How soon an idle consumer notices that the run is over.
const POLL_TIMEOUT: Duration = Duration::from_millis(100);

/// Which consumer this is.
#[derive(Clone, Copy)]
pub struct ConsumerId {
    pub subscription: usize,
    pub set: usize,
    /// The consumer that churn adds comes after the regular consumers.
    pub number: u32,
}

impl ConsumerId {
    /// Its group's number among its set's groups.
    fn group(self, shared: &Shared) -> Option<usize> {
        self.subscription.checked_sub(shared.workload.assigned_subscriptions() as usize)
    }

    fn tracker(self, shared: &Shared) -> Option<MutexGuard<'_, RebalanceTracker>> {
        Some(lock(&shared.groups[self.group(shared)? * shared.sets.len() + self.set]))
    }

    fn slot(self, shared: &Shared, partition: &TopicPartition) -> Option<usize> {
        shared.slot(self.set, partition.topic(), partition.partition())
    }

    /// Where to read a partition from, if the run has read nothing of it. After that, where to
    /// resume is the group's business, and is under test.
    fn start(self, shared: &Shared, partition: &TopicPartition) -> Option<Position> {
        let check = &shared.checks(self.subscription, self.set)[self.slot(shared, partition)?];
        match shared.workload.only_consumes() && shared.phase() == Phase::Connecting {
            true => Some(Position::End),
            false => lock(check).unread_start().map(Position::Offset),
        }
    }
}

struct ConsumerTask {
    worker: Rc<Worker>,
    id: ConsumerId,
    consumer: Consumer,
    /// By slot.
    cursors: Rc<RefCell<HashMap<usize, Cursor>>>,
}

/// Reads until the run is finished.
pub async fn run(worker: Rc<Worker>, id: ConsumerId) {
    if let Some(mut task) = worker.connected(ConsumerTask::connect(&worker, id).await) {
        if worker.shared.workload.only_consumes() {
            task.await_start().await;
        }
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
        let cursors = Rc::new(RefCell::new(HashMap::new()));
        let mut config = shared.configs.consumer.clone();
        if let Some(group) = id.group(shared) {
            config.set("group.id", &group_id(shared.run, group, id.set))?;
        }
        let mut consumer = Consumer::connect(config).await?;
        if id.group(shared).is_some() {
            let (worker, cursors) = (Rc::clone(worker), Rc::clone(&cursors));
            consumer.on_rebalance(move |rebalance: &mut Rebalance<'_>| {
                on_rebalance(&worker.shared, id, &mut cursors.borrow_mut(), rebalance);
            });
            consumer.subscribe(&shared.topics[shared.sets[id.set].clone()])?;
        } else {
            let slots = id.number as usize..shared.slots(id.set);
            let places = slots.step_by(shared.workload.consumers as usize);
            consumer.assign(places.map(|slot| {
                let Place { topic, partition } = shared.place(id.set, slot);
                TopicPartition::new(&shared.topics[topic], partition)
            }))?;
        }
        let mut task = Self { worker: Rc::clone(worker), id, consumer, cursors };
        task.seek_start();
        Ok(task)
    }

    fn seek_start(&mut self) {
        for partition in self.consumer.assignment() {
            if let Some(start) = self.id.start(&self.worker.shared, &partition) {
                self.consumer.seek(&partition, start).expect("it is assigned");
            }
        }
    }

    /// Where the records are there already, it stays at their end until the run begins. It must poll
    /// meanwhile, to join its group.
    async fn await_start(&mut self) {
        while self.worker.shared.phase() == Phase::Connecting {
            if let Err(error) = self.consumer.poll(TICK).await {
                self.worker.note_read_error(&error);
                ringlog_runtime::sleep(TICK).await;
            }
        }
        let (origin, _) = self.worker.shared.origin().expect("the run has begun");
        ringlog_runtime::sleep_until(origin).await;
        self.seek_start();
    }

    async fn read_until(mut self, must_leave: impl Fn() -> bool) {
        let worker = Rc::clone(&self.worker);
        let shared = &worker.shared;
        while shared.phase() != Phase::Finished && !must_leave() {
            let has_read_enough =
                shared.workload.only_consumes() && shared.now_ns() >= shared.end_ns();
            if has_read_enough || shared.consumers_paused.load(Ordering::Relaxed) {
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
        let (shared, ConsumerId { subscription, set, .. }) = (&self.worker.shared, self.id);
        let checks = shared.checks(subscription, set);
        let is_timed = !shared.workload.only_consumes();
        let mut meter = self.worker.meter_now();
        let mut cursors = self.cursors.borrow_mut();
        let mut transactions = shared.transaction_check(subscription, set).map(lock);
        let mut records = records.into_iter().peekable();
        while let Some(partition) = records.peek().map(Record::topic_partition) {
            let same = |record: &Record<'_>| std::ptr::eq(record.topic_partition(), partition);
            let Some(slot) = self.id.slot(shared, partition) else {
                records.next();
                continue;
            };
            let (mut check, cursor) = (lock(&checks[slot]), cursors.entry(slot).or_default());
            let mut oldest: Option<Timing> = None;
            while let Some(record) = records.next_if(same) {
                let transaction = transactions.as_ref().and_then(|_| transaction_of(&record));
                let stamp_check = match read(shared, &record) {
                    StampCheck::Intact(_) if transaction == Some(DELIBERATE_ABORT) => {
                        StampCheck::DeliberatelyAborted
                    }
                    stamp_check => stamp_check,
                };
                let is_new = record.offset() >= check.next_offset();
                let bytes =
                    record.key().map_or(0, <[u8]>::len) + record.value().map_or(0, <[u8]>::len);
                match check.observe(cursor, record.offset(), stamp_check) {
                    _ if !is_timed && is_new => meter.read(subscription, 1, bytes as u64),
                    Some(Stamp { producer, due_ns, sent_ns, .. }) => {
                        if let Some((check, number)) = transactions.as_mut().zip(transaction) {
                            check.observe(producer, u64::from_be_bytes(number));
                        }
                        let timing =
                            Timing { due_ns, sent_ns, bytes: bytes as u32, own_delay_us: 0 };
                        meter.delivered(subscription, timing);
                        oldest = oldest.filter(|oldest| oldest.due_ns <= due_ns).or(Some(timing));
                    }
                    None => {}
                }
            }
            if let Some(oldest) = oldest {
                meter.delivered_together(shared.place(set, slot), oldest);
            }
        }
        // Markers and aborted records move a position without being delivered.
        if transactions.is_some() || !is_timed {
            for (partition, position) in self.consumer.positions() {
                self.id
                    .slot(shared, &partition)
                    .inspect(|slot| lock(&checks[*slot]).pass(position));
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
    cursors: &mut HashMap<usize, Cursor>,
    rebalance: &mut Rebalance<'_>,
) {
    let slots: Vec<_> =
        rebalance.partitions().iter().filter_map(|it| id.slot(shared, it)).collect();
    let is_gain = rebalance.kind() == RebalanceKind::Assigned;
    if is_gain {
        slots.iter().for_each(|slot| _ = cursors.remove(slot));
        for partition in rebalance.partitions() {
            if let Some(start) = id.start(shared, partition) {
                rebalance.seek(partition, start).expect("it was just assigned");
            }
        }
    }
    if let Some(mut tracker) = id.tracker(shared).filter(|_| shared.phase() != Phase::Finished) {
        match is_gain {
            true => tracker.assigned(id.number, &slots, shared.now_ns()),
            false => tracker.revoked(id.number, &slots, shared.now_ns()),
        }
    }
}
