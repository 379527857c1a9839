//! What a generator thread does: starts its share of the clients, and reports on them until the run is finished.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::consumer::{self, ConsumerId};
use super::encoded;
use super::meter::Meter;
use super::producer::{self, ProducerState, Sent};
use super::shared::{Phase, Shared};
use super::worker::{Worker, new_meter};
use crate::clock::{TICK, nanoseconds};

/// How long members get to commit and leave their groups at the end.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// What a worker leaves behind.
pub struct WorkerReport {
    pub meter: Meter,
    pub sent: Vec<Sent>,
    pub load: f64,
    pub read_error: Option<String>,
}

pub async fn run(shared: Arc<Shared>, index: usize) -> WorkerReport {
    let worker = Rc::new(Worker::new(Arc::clone(&shared), index));
    let mut encoded = encoded::Clients::of(&worker);
    let producers = start_clients(&worker, &mut encoded);

    let (mut measuring_since, mut load) = (None, None);
    let mut phase = Phase::Connecting;
    while phase != Phase::Finished {
        worker.publish_status();
        worker.meter.borrow_mut().tick_due_ns = shared.now_ns() + nanoseconds(TICK);
        ringlog_runtime::sleep(TICK).await;
        if std::mem::replace(&mut phase, shared.phase()) != phase {
            worker.phase_changed.notify();
        }
        if phase == Phase::Running && shared.now_ns() >= shared.warmup_ns() {
            let (start, busy_before) =
                *measuring_since.get_or_insert_with(|| (Instant::now(), worker.busy_time()));
            if load.is_none() && shared.now_ns() >= shared.end_ns() {
                let busy = worker.busy_time().saturating_sub(busy_before);
                load = Some(busy.div_duration_f64(start.elapsed().max(TICK)).min(1.0));
            }
        }
    }

    let mut meter = std::mem::replace(&mut *worker.meter_now(), new_meter(&shared));
    let sent = match encoded {
        Some(clients) => clients.close(&mut meter),
        None => producers.iter().map(|state| state.close(&mut meter, &shared)).collect(),
    };
    meter.finish();
    let read_error = worker.read_error.take();
    let deadline = Instant::now() + CLOSE_TIMEOUT;
    while worker.consumers_running.get() > 0 && Instant::now() < deadline {
        ringlog_runtime::sleep(TICK).await;
    }
    WorkerReport { meter, sent, load: load.unwrap_or(0.0), read_error }
}

/// Clients are dealt to the threads in turn, producers first.
fn start_clients(
    worker: &Rc<Worker>,
    encoded: &mut Option<encoded::Clients>,
) -> Vec<Rc<ProducerState>> {
    let workload = &worker.shared.workload;
    let mut turns = (0..worker.shared.worker_statuses.len()).cycle();
    let mut is_mine = || turns.next() == Some(worker.index);
    let increment = |cell: &Cell<usize>| cell.set(cell.get() + 1);
    let mut producers = Vec::new();
    for set in 0..worker.shared.sets.len() {
        for number in (0..workload.producers).filter(|_| is_mine()) {
            if let Some(clients) = encoded {
                clients.start_producer(set, number);
            } else {
                let state = Rc::new(ProducerState::new(worker, set, number));
                ringlog_runtime::spawn(producer::run(Rc::clone(worker), Rc::clone(&state)));
                producers.push(state);
            }
            increment(&worker.producers_running);
            increment(&worker.clients_connecting);
        }
    }
    for subscription in 0..workload.subscriptions() {
        for set in 0..worker.shared.sets.len() {
            let consumer_count = match subscription < workload.assigned_subscriptions() {
                true => workload.consumers.min(worker.shared.slots(set) as u32),
                false => workload.consumers + u32::from(!workload.churn.is_zero()),
            };
            for number in (0..consumer_count).filter(|_| is_mine()) {
                let (worker, id) = (
                    Rc::clone(worker),
                    ConsumerId { subscription: subscription as usize, set, number },
                );
                let is_churning = number == workload.consumers;
                increment(&worker.consumers_running);
                if !is_churning {
                    increment(&worker.clients_connecting);
                }
                let fetcher = encoded.as_ref().map(|clients| clients.consumer(id));
                ringlog_runtime::spawn(async move {
                    match fetcher {
                        Some(fetcher) => fetcher.await,
                        None if is_churning => consumer::churn(Rc::clone(&worker), id).await,
                        None => consumer::run(Rc::clone(&worker), id).await,
                    }
                    worker.consumers_running.set(worker.consumers_running.get() - 1);
                });
            }
        }
    }
    producers
}
