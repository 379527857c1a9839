//! One producer: a connection to one leader, on which each request is sent when its first record is
//! due. A batch that fails is counted and not repeated, and the producer then finds its leader anew.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt::Display;
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use ringlog_client::Admin;
use ringlog_client::unstable::Connection;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::produce::{ProduceRequest, ProduceResponse};

use super::batches::{Batches, Encoder};
use super::pipeline::{Pipeline, Script};
use super::plan::{BACK_OFF, find_leaders};
use super::requests::Requests;
use super::routes::Leaders;
use super::settings::max_in_flight;
use crate::check::SentStream;
use crate::meter::{Flight, Meter, Timing};
use crate::pace::Pace;
use crate::producer::Sent;
use crate::shared::{Phase, Shared};
use crate::worker::Worker;

/// What a producer has sent and been answered. It outlives its task, which may be left waiting for a dead broker.
pub struct ProducerState {
    topic: usize,
    number: u32,
    pace: Pace,
    /// By partition.
    streams: RefCell<Vec<SentStream>>,
    /// The times of each unanswered request, and how many records it holds.
    in_flight: RefCell<VecDeque<(Timing, u64)>>,
}

impl ProducerState {
    pub fn new(shared: &Shared, topic: usize, number: u32) -> Self {
        let streams = RefCell::new(vec![SentStream::default(); shared.slots(topic)]);
        let pace = Pace::new(shared, topic, number);
        Self { topic, number, pace, streams, in_flight: RefCell::default() }
    }

    /// Counts all records in flight as failed, and returns how many they were.
    fn fail_in_flight(&self, meter: &mut Meter, is_timeout: bool, error: &dyn Display) -> u64 {
        self.streams.borrow_mut().iter_mut().for_each(SentStream::fail_unanswered);
        let fail = |(timing, records)| {
            meter.failed_alike(timing, records, is_timeout, error);
            records
        };
        self.in_flight.take().into_iter().map(fail).sum()
    }

    pub fn close(&self, meter: &mut Meter, shared: &Shared) -> Sent {
        meter.sends.unsent += self.pace.unsent(shared);
        meter.sends.abandoned +=
            self.fail_in_flight(meter, true, &"the broker had not answered when the run ended");
        let (streams, transactions) = (self.streams.take(), Default::default());
        Sent { set: self.topic, number: self.number, streams, transactions }
    }
}

pub async fn run(worker: Rc<Worker>, state: Rc<ProducerState>, batches: Rc<Batches>) {
    let (shared, plan) = (&worker.shared, worker.shared.plan());
    let connect = async |leaders: &Leaders| {
        let workload = &shared.workload;
        let (address, route) =
            leaders.route(workload.partitions_per_request, workload.producers, state.number);
        let connection = Connection::open(address, &plan.producer).await?;
        let requests =
            Requests::new(workload, Rc::clone(&batches), &shared.topics[state.topic], &route);
        let script = Producing {
            worker: &worker,
            state: &state,
            requests,
            free_since_ns: shared.now_ns(),
            is_refused: false,
        };
        anyhow::Ok((Pipeline::new(connection, max_in_flight(workload)), script))
    };
    let Some(first) = worker.connected(connect(&plan.leaders[state.topic]).await) else { return };
    state.pace.stagger(first.1.requests.records_in_next());
    worker.reach(Phase::Running).await;
    ringlog_runtime::sleep_until(shared.origin().expect("the run has begun").0).await;
    let mut connected = Ok(first);
    loop {
        let outcome = async {
            let (pipeline, mut script) = connected?;
            pipeline.run(&mut script).await
        };
        if let Err(error) = outcome.await {
            let is_timeout = error.downcast_ref().is_some_and(ringlog_client::Error::is_timeout);
            let mut meter = worker.meter_now();
            // It is the only trace of a failure that finds nothing in flight.
            meter.sends.first_error.get_or_insert_with(|| error.to_string());
            state.fail_in_flight(&mut meter, is_timeout, &error);
        }
        if state.pace.next_due_ns(shared, shared.now_ns()).is_none() {
            return worker.producer_finished();
        }
        ringlog_runtime::sleep(BACK_OFF).await;
        let reconnect = async {
            let admin = Admin::connect(plan.admin.clone()).await?;
            let topic = &shared.topics[state.topic..=state.topic];
            connect(&find_leaders(&admin, topic, shared.workload.partitions).await?[0]).await
        };
        connected = reconnect.await;
    }
}

/// A producer's work on one connection.
struct Producing<'a> {
    worker: &'a Worker,
    state: &'a ProducerState,
    requests: Requests,
    /// When the broker last made it wait.
    free_since_ns: u64,
    /// Once set, it only waits for the answers that are owed.
    is_refused: bool,
}

impl Producing<'_> {
    fn next_due_ns(&self, now_ns: u64) -> Option<u64> {
        self.state.pace.next_due_ns(&self.worker.shared, now_ns).filter(|_| !self.is_refused)
    }
}

impl Script for Producing<'_> {
    type Request = ProduceRequest;

    fn next(&mut self) -> Option<&ProduceRequest> {
        let (shared, state) = (&self.worker.shared, self.state);
        let sent_ns = shared.now_ns();
        let due_ns = self.next_due_ns(sent_ns).filter(|due_ns| *due_ns <= sent_ns)?;
        let whole = self.requests.records_in_next();
        let records = state.pace.take(shared, due_ns, whole);
        let mut timing = Timing { due_ns, sent_ns, bytes: 0, own_delay_us: 0 };
        if state.pace.has_schedule() {
            self.worker.meter.borrow_mut().sent(&mut timing, self.free_since_ns);
        }
        state.in_flight.borrow_mut().push_back((timing, records));

        let encoder =
            Encoder { workload: &shared.workload, payloads: &shared.payloads, keys: &shared.keys };
        let (request, batches) = match records == whole {
            true => self.requests.advance(),
            false => self.requests.advance_by(records, |records| encoder.batch(0, records)),
        };
        let mut streams = state.streams.borrow_mut();
        for batch in batches {
            streams[batch.partition as usize].next_sequence += u64::from(batch.records);
        }
        Some(request)
    }

    async fn wait(&mut self) -> bool {
        let now_ns = self.worker.shared.now_ns();
        let Some(due_ns) = self.next_due_ns(now_ns) else { return false };
        self.worker.wait_towards(due_ns, now_ns).await;
        true
    }

    fn check(
        &mut self,
        mut response: ProduceResponse,
        written_at: Option<Instant>,
        was_full: bool,
    ) -> Result<()> {
        let (shared, state) = (&self.worker.shared, self.state);
        let answers = self.requests.answer(&mut response)?;
        let (timing, _) = state.in_flight.borrow_mut().pop_front().expect("it was in flight");
        let (mut meter, mut streams) = (self.worker.meter_now(), state.streams.borrow_mut());
        if was_full && state.pace.has_schedule() {
            self.free_since_ns = shared.now_ns();
        }
        let flight = Flight::written_at(written_at.map(|at| shared.at_ns(at)));
        for (batch, answer) in answers {
            let (slot, records) = (batch.partition as usize, u64::from(batch.records));
            streams[slot].answer_alike(records, answer.error_code.is_ok());
            let timing = Timing { bytes: batch.payload_bytes as u32, ..timing };
            match answer.error_code {
                ErrorCode::NONE => {
                    let alike = std::iter::once((timing, records));
                    meter.acknowledged_alike(shared.place(state.topic, slot), alike, flight);
                }
                code => {
                    self.is_refused = true;
                    let error = format_args!("the broker refused a batch with {code}");
                    meter.failed_alike(
                        timing,
                        records,
                        code == ErrorCode::REQUEST_TIMED_OUT,
                        &error,
                    );
                }
            }
        }
        Ok(())
    }
}
