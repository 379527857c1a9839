//! Runs one workload against a broker. The calling thread prepares topics and drives the run;
//! worker threads, each an executor with its own clients and histograms, make the load. They share
//! a [`shared::Shared`], and no lock is taken for a single record.

mod backlog;
pub mod bootstrap;
mod check;
mod consumer;
mod driver;
pub mod interrupt;
pub mod lookup;
mod meter;
mod outcome;
mod pacer;
mod producer;
mod progress;
mod rebalances;
mod records;
pub mod search;
mod shared;
pub mod target;
mod temporary;
mod topics;
mod warnings;
mod worker;
mod worker_loop;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use ringlog_runtime::Executor;

use bootstrap::Bootstrap;
use shared::{ClientConfigs, Phase, Shared};
use target::Target;
use topics::Topics;

use crate::records::{Payloads, RunId};
use ringlog_loadgen_model::result::Run;
use ringlog_loadgen_model::workload::Workload;

/// Finds what is wrong with a workload without asking a broker.
pub fn validate(workload: &Workload) -> Result<()> {
    workload.validate()?;
    let nowhere = Bootstrap { address: "localhost:9092".to_owned(), security: Default::default() };
    ClientConfigs::new(&nowhere, workload)?;
    Payloads::new(workload).map(drop)
}

/// Runs `workload` to its end or to an interruption, and removes what it created on the broker.
pub async fn run(target: &Target, workload: &Workload) -> Result<Run> {
    match workload.seeks_rate {
        true => search::run_sustainably(target, workload).await,
        false => run_once(target, workload).await,
    }
}

async fn run_once(target: &Target, workload: &Workload) -> Result<Run> {
    let mut topics = Topics::new(target, RunId(fastrand::u32(..)));
    let outcome = run_on(&mut topics, target, workload.clone()).await;
    topics.remove().await;
    outcome
}

async fn run_on(topics: &mut Topics<'_>, target: &Target, mut workload: Workload) -> Result<Run> {
    let payloads = Payloads::new(&workload)?;
    workload.record_size = payloads.sizes();
    topics.create(&mut workload).await?;
    workload.validate()?;
    let threads = workload.threads.map_or(target.generator_cpus.len(), |threads| threads as usize);
    workload.threads = Some(threads.min(workload.clients() as usize) as u32);

    let shared = Arc::new(Shared::new(&target.bootstrap, workload, payloads, topics).await?);
    let mut workers = Vec::new();
    let driver_report = async {
        for index in 0..shared.worker_statuses.len() {
            let shared = Arc::clone(&shared);
            let worker = Executor::spawn("loadgen", target.cpu_for_thread(index), move || {
                worker_loop::run(shared, index)
            });
            workers.push(worker.context("cannot start a generator thread")?);
        }
        driver::drive(&shared, topics, target, || workers.iter().any(Executor::is_finished)).await
    };
    let driver_report = driver_report.await;
    shared.enter(Phase::Finished);
    let joined =
        ringlog_runtime::unblock(|| workers.into_iter().map(Executor::join).collect::<Vec<_>>())
            .await;
    let reports = joined
        .into_iter()
        .collect::<Result<_, _>>()
        .map_err(|_| anyhow!("a generator thread panicked"))?;
    Ok(outcome::assemble(&shared, driver_report?, reports))
}
