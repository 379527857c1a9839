//! One producer: sends each record when it is due, and accounts for every one of them.

mod transaction;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt::Display;
use std::rc::Rc;

use anyhow::Result;
use fastrand::Rng;
use ringlog_client::{BatchReport, Header, Producer, ProducerRecord};

use super::meter::{Flight, Meter, Timing};
use super::pace::Pace;
use super::shared::{Phase, Shared};
use super::topics::transactional_id;
use super::worker::Worker;
use crate::check::{IrregularTransactions, SentStream};
use crate::records::{STAMP_BYTES, STAMP_HEADER, Stamp, TRANSACTION_HEADER};

/// What one producer has sent to one partition.
#[derive(Default)]
struct Stream {
    sent: SentStream,
    /// From the oldest record without an answer to the newest, each with its answer if it has one.
    waiting: VecDeque<(Timing, Option<bool>)>,
}

impl Stream {
    /// Answers may overtake each other, as when a send is refused while earlier ones are in flight.
    fn answer(&mut self, sequence: u64, is_acknowledged: bool) -> Option<Timing> {
        let oldest = self.sent.next_sequence - self.waiting.len() as u64;
        let (timing, answer) = self.waiting.get_mut(sequence.checked_sub(oldest)? as usize)?;
        let timing = answer.replace(is_acknowledged).is_none().then_some(*timing);
        while let Some(&(_, Some(is_acknowledged))) = self.waiting.front() {
            self.waiting.pop_front();
            self.sent.answer(is_acknowledged);
        }
        timing
    }
}

/// What one producer has sent by the end of a run.
pub struct Sent {
    pub set: usize,
    pub number: u32,
    /// By slot.
    pub streams: Vec<SentStream>,
    pub transactions: IrregularTransactions,
}

/// What a producer has sent and been answered. It outlives its task, which may be left waiting for a dead broker.
pub struct ProducerState {
    set: usize,
    /// Its number among its set's producers.
    number: u32,
    pace: Pace,
    attempted: Cell<u64>,
    streams: RefCell<Vec<Stream>>,
    transactions: RefCell<transaction::TransactionState>,
}

impl ProducerState {
    pub fn new(worker: &Worker, set: usize, number: u32) -> Self {
        let shared = &worker.shared;
        Self {
            set,
            number,
            pace: Pace::new(shared, set, number),
            attempted: Cell::new(0),
            transactions: RefCell::default(),
            streams: RefCell::new((0..shared.slots(set)).map(|_| Stream::default()).collect()),
        }
    }

    /// The topic of its record number `index`. Producers that share topics start at different ones.
    fn topic<'a>(&self, shared: &'a Shared, index: u64) -> &'a str {
        let topics = &shared.sets[self.set];
        match topics.len() as u64 {
            1 => &shared.topics[topics.start],
            count => {
                let first = count * u64::from(self.number) / u64::from(shared.workload.producers);
                &shared.topics[topics.start + ((first + index) % count) as usize]
            }
        }
    }

    fn on_report(&self, worker: &Worker, report: &BatchReport<'_>) {
        let shared = &worker.shared;
        let Some(slot) = shared.slot(self.set, report.topic, report.partition) else { return };
        if shared.workload.is_transactional()
            && self.transactions.borrow_mut().hold(slot, report, shared.now_ns())
        {
            return;
        }
        let stream = &mut self.streams.borrow_mut()[slot];
        let mut meter = worker.meter_now();
        let is_acknowledged = report.result.is_ok();
        let records =
            report.tokens.iter().filter_map(|sequence| stream.answer(*sequence, is_acknowledged));
        match &report.result {
            Ok(_) => {
                let written_ns = report.sent_at.map(|at| shared.at_ns(at));
                meter.acknowledged(
                    shared.place(self.set, slot),
                    records,
                    Flight::written_at(written_ns),
                )
            }
            Err(error) => {
                records.for_each(|timing| meter.failed(timing, error.is_timeout(), error))
            }
        }
    }

    /// Counts what is still unanswered as timed out.
    pub fn close(&self, meter: &mut Meter, shared: &Shared) -> Sent {
        meter.sends.unsent += self.pace.unsent(shared);
        let close_stream = |mut stream: Stream| {
            for (timing, answer) in stream.waiting {
                stream.sent.answer(answer == Some(true));
                if answer.is_none() {
                    meter.sends.abandoned += 1;
                    meter.failed(timing, true, &"the broker had not answered when the run ended");
                }
            }
            stream.sent
        };
        Sent {
            set: self.set,
            number: self.number,
            streams: self.streams.take().into_iter().map(close_stream).collect(),
            transactions: self.transactions.take().close(),
        }
    }
}

struct ProducerTask {
    worker: Rc<Worker>,
    state: Rc<ProducerState>,
    producer: Producer,
    rng: Rng,
    value: Vec<u8>,
    started_at_unix_ms: u64,
    free_since_ns: u64,
}

pub async fn run(worker: Rc<Worker>, state: Rc<ProducerState>) {
    let Some(producer) = worker.connected(connect(&worker, &state).await) else { return };
    let shared = &worker.shared;
    worker.reach(Phase::Running).await;
    let (origin, _) = shared.origin().expect("the run has begun");
    ringlog_runtime::sleep_until(origin).await;
    let mut task = ProducerTask {
        worker: Rc::clone(&worker),
        state: Rc::clone(&state),
        producer,
        rng: Rng::new(),
        value: Vec::new(),
        started_at_unix_ms: shared.started_at_unix_ms(),
        free_since_ns: 0,
    };
    loop {
        let now_ns = shared.now_ns();
        match state.pace.next_due_ns(shared, now_ns) {
            None => break,
            Some(due_ns) if due_ns > now_ns => worker.wait_towards(due_ns, now_ns).await,
            Some(due_ns) if shared.workload.is_transactional() => {
                task.send_in_transaction(due_ns).await
            }
            Some(due_ns) => task.send(due_ns, now_ns).await,
        }
    }
    task.end_transaction().await;
    // Every failure has been counted through its batch's report.
    let _ = task.producer.close().await;
    worker.producer_finished();
}

async fn connect(worker: &Rc<Worker>, state: &Rc<ProducerState>) -> Result<Producer> {
    let shared = &worker.shared;
    let (worker_handle, state_handle) = (Rc::clone(worker), Rc::clone(state));
    let on_report = move |report: &BatchReport<'_>| state_handle.on_report(&worker_handle, report);
    let mut config = shared.configs.producer.clone();
    if shared.workload.is_transactional() {
        config.set("transactional.id", &transactional_id(shared.run, state.number, state.set))?;
    }
    let producer = Producer::connect_with_reports(config, on_report).await?;
    for topic in &shared.topics[shared.sets[state.set].clone()] {
        producer.partition_count(topic).await?;
    }
    Ok(producer)
}

impl ProducerTask {
    /// Allocates nothing: the value is built in a reused buffer, and the client copies it into a batch.
    async fn send(&mut self, due_ns: u64, sent_ns: u64) {
        let (shared, state) = (&self.worker.shared, &self.state);
        let index = state.attempted.replace(state.attempted.get() + 1);
        let topic = state.topic(shared, index);
        state.pace.take(shared, due_ns, 1);
        let key = shared.keys.draw(index, &mut self.rng);
        let key = key.as_ref().map(|key| key.as_slice());
        let key_bytes = key.unwrap_or_default();
        shared.payloads.fill(index, &mut self.rng, &mut self.value);
        let bytes = (key_bytes.len() + self.value.len()) as u32;
        let mut timing = Timing { due_ns, sent_ns, bytes, own_delay_us: 0 };
        if state.pace.has_schedule() {
            self.worker.meter.borrow_mut().sent(&mut timing, self.free_since_ns);
        }

        let partition = match self.producer.partition_for(topic, key).await {
            Ok(partition) => partition,
            Err(error) => return self.record_failure(timing, error.is_timeout(), &error).await,
        };
        let Some(slot) = shared.slot(state.set, topic, partition) else {
            return self
                .record_failure(timing, false, &"the topic gained partitions during the run")
                .await;
        };

        let sequence = {
            let stream = &mut state.streams.borrow_mut()[slot];
            stream.waiting.push_back((timing, None));
            stream.sent.next_sequence += 1;
            stream.sent.next_sequence - 1
        };

        let stamp = Stamp { producer: state.number, sequence, due_ns, sent_ns };
        let is_transactional = shared.workload.is_transactional();
        let transaction = is_transactional.then(|| state.transactions.borrow_mut().add_record());

        // The client also gives way to other tasks now and then, which excuses no lateness.
        let blocked_before = self.producer.time_blocked();
        let outcome = self.stamp_and_send(index, partition, key, stamp, transaction).await;
        let (worker, state) = (&self.worker, &self.state);
        if self.producer.time_blocked() > blocked_before {
            self.free_since_ns = worker.shared.now_ns();
        }
        if let Err(error) = outcome {
            if is_transactional {
                state.transactions.borrow_mut().take_record_back();
            }
            state.streams.borrow_mut()[slot].answer(sequence, false);
            self.record_failure(timing, error.is_timeout(), &error).await;
        }
    }

    /// Stamps the value that has just been filled, and gives it to the client.
    #[inline]
    async fn stamp_and_send(
        &mut self,
        index: u64,
        partition: i32,
        key: Option<&[u8]>,
        stamp: Stamp,
        transaction: Option<[u8; 8]>,
    ) -> ringlog_client::Result<()> {
        let shared = &self.worker.shared;
        let stamp_bytes = if shared.payloads.hold_the_stamp() { STAMP_BYTES } else { 0 };
        let (head, body) = self.value.split_at_mut(stamp_bytes);
        let sealed = stamp.seal(shared.run, partition, key.unwrap_or_default(), body);
        head.copy_from_slice(&sealed[..stamp_bytes]);

        let number = transaction.unwrap_or_default();
        let headers =
            [Header::new(STAMP_HEADER, &sealed), Header::new(TRANSACTION_HEADER, &number)];
        let used = usize::from(stamp_bytes > 0)..1 + usize::from(transaction.is_some());
        let mut record =
            ProducerRecord::new(self.state.topic(shared, index), self.value.as_slice())
                .partition(partition)
                .timestamp_ms((self.started_at_unix_ms + stamp.sent_ns / 1_000_000) as i64)
                .headers(&headers[used])
                .token(stamp.sequence);
        if let Some(key) = key {
            record = record.key(key);
        }
        self.producer.send(record).await.map(drop)
    }

    async fn record_failure(&self, timing: Timing, is_timeout: bool, error: &dyn Display) {
        self.worker.meter_now().failed(timing, is_timeout, error);
        // A refusal need not wait for anything, and an endless run of them would starve the thread.
        ringlog_runtime::yield_now().await;
    }
}
