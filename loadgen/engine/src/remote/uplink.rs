//! A worker's side of the talk with its coordinator.

use std::io::{self, BufReader};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use ringlog_loadgen_model::result::{Machine, Run};

use super::messages::{self, HEARTBEAT, Job, Order, Report, VERSION};
use crate::interrupt;

#[derive(Clone, Default)]
pub struct Uplink(Arc<Orders>);

#[derive(Default)]
struct Orders {
    start: OnceLock<(Instant, SystemTime)>,
    measure_from_ns: OnceLock<u64>,
}

impl Uplink {
    /// Reads the job from standard input, and listens there for orders from then on.
    pub fn open() -> Result<(Self, Job)> {
        let mut input = BufReader::new(io::stdin());
        let job: Job = messages::receive(&mut input)?.context("no job was given")?;
        ensure!(job.version == VERSION, "it is version {VERSION}, not {}", job.version);
        let uplink = Self::default();
        let orders = Arc::clone(&uplink.0);
        std::thread::spawn(move || {
            while let Ok(Some(order)) = messages::receive(&mut input) {
                match order {
                    Order::Start { unix_ms } => {
                        let date = SystemTime::UNIX_EPOCH + Duration::from_millis(unix_ms);
                        orders.start.get_or_init(|| (Instant::now(), date));
                    }
                    Order::Measure { from_ns } => _ = orders.measure_from_ns.set(from_ns),
                }
            }
            interrupt::request();
        });
        std::thread::spawn(|| {
            loop {
                tell(&Report::Alive);
                std::thread::sleep(HEARTBEAT);
            }
        });
        Ok((uplink, job))
    }

    pub(crate) fn report_ready(&self) {
        tell(&Report::Ready);
    }

    pub(crate) fn report_settled(&self) {
        tell(&Report::Settled);
    }

    pub fn report_outcome(outcome: Result<Run>) {
        tell(&match outcome {
            Ok(run) => Report::Done(Box::new(run), Machine::this()),
            Err(error) => Report::Failed(format!("{error:#}")),
        });
    }

    /// When the order to start came, and the coordinator's date then.
    pub(crate) fn start(&self) -> Option<(Instant, SystemTime)> {
        self.0.start.get().copied()
    }

    pub(crate) fn measure_from_ns(&self) -> Option<u64> {
        self.0.measure_from_ns.get().copied()
    }
}

fn tell(report: &Report) {
    if messages::send(io::stdout(), report).is_err() {
        interrupt::request();
    }
}
