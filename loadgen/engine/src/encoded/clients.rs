//! The pre-encoded clients of one generator thread.

use std::rc::Rc;

use super::batches::{Batches, Encoder};
use super::fetcher;
use super::producer::{self, ProducerState};
use crate::consumer::ConsumerId;
use crate::meter::Meter;
use crate::producer::Sent;
use crate::worker::Worker;

pub struct Clients {
    worker: Rc<Worker>,
    batches: Rc<Batches>,
    producers: Vec<Rc<ProducerState>>,
}

impl Clients {
    /// Unless the workload has another driver.
    pub fn of(worker: &Rc<Worker>) -> Option<Self> {
        let shared = &worker.shared;
        shared.plan.as_ref()?;
        let encoder =
            Encoder { workload: &shared.workload, payloads: &shared.payloads, keys: &shared.keys };
        Some(Self {
            worker: Rc::clone(worker),
            batches: Rc::new(encoder.pool()),
            producers: Vec::new(),
        })
    }

    pub fn start_producer(&mut self, topic: usize, number: u32) {
        let state = Rc::new(ProducerState::new(&self.worker.shared, topic, number));
        self.producers.push(Rc::clone(&state));
        ringlog_runtime::spawn(producer::run(
            Rc::clone(&self.worker),
            state,
            Rc::clone(&self.batches),
        ));
    }

    /// Reads until the run is finished.
    pub fn consumer(&self, id: ConsumerId) -> impl Future<Output = ()> + use<> {
        let are_own = self.worker.shared.workload.topic.is_none()
            || !self.worker.shared.workload.only_consumes();
        fetcher::run(
            Rc::clone(&self.worker),
            id,
            are_own.then(|| self.batches.mean_payload_bytes()),
        )
    }

    /// Counts what is still unanswered as timed out.
    pub fn close(&self, meter: &mut Meter) -> Vec<Sent> {
        self.producers.iter().map(|state| state.close(meter, &self.worker.shared)).collect()
    }
}
