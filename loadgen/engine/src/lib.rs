//! Runs one workload against a broker. The calling thread prepares topics and drives the run;
//! worker threads, each an executor with its own clients and histograms, make the load. They share
//! a [`shared::Shared`], and no lock is taken for a single record.

mod backlog;
pub mod bootstrap;
mod check;
mod clock;
mod consumer;
pub mod cpus;
mod driver;
pub mod encoded;
pub mod interrupt;
mod local;
pub mod lookup;
mod meter;
mod outcome;
mod pace;
mod pacer;
mod producer;
mod progress;
mod rebalances;
mod records;
mod refusal;
pub mod remote;
pub mod rounds;
mod run;
mod schedule;
pub mod search;
pub mod settling;
mod shared;
mod slowest;
pub mod space;
pub mod sweep;
pub mod target;
mod topics;
mod warm_up;
mod warnings;
mod worker;
mod worker_loop;

use anyhow::Result;
use ringlog_loadgen_model::result::Run;
use ringlog_loadgen_model::workload::{Driver, Workload};

use bootstrap::Bootstrap;
pub use local::promise;
use records::Payloads;
pub use run::serve_coordinator;
use shared::ClientConfigs;
use target::Target;

/// Finds what is wrong with a workload without asking a broker.
pub fn validate(workload: &Workload) -> Result<()> {
    if workload.driver == Driver::PreEncoded {
        encoded::validate(workload)?;
    }
    workload.validate()?;
    let nowhere = Bootstrap { address: "localhost:9092".to_owned(), security: Default::default() };
    ClientConfigs::new(&nowhere, workload)?;
    Payloads::new(workload).map(drop)
}

/// Runs `workload` to its end or to an interruption, and removes what it created on the broker.
pub async fn run(target: &Target, workload: &Workload) -> Result<Run> {
    match workload.seeks_rate {
        true => search::run_sustainably(target, workload).await,
        false => run::run_once(target, workload).await,
    }
}
