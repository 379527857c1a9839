//! A run whose load comes from this process.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ringlog_loadgen_model::console;
use ringlog_loadgen_model::result::{Durability, Run};
use ringlog_loadgen_model::workload::{Properties, Workload};
use ringlog_loadgen_probe::Monitor;
use ringlog_runtime::Executor;

use crate::producer::Sent;
use crate::records::{Payloads, RunId};
use crate::shared::Shared;
use crate::target::Target;
use crate::topics::Topics;
use crate::{driver, interrupt, outcome, worker_loop};

/// Returns the result, and the zero of its times.
pub async fn run(
    target: &Target,
    workload: &Workload,
    monitor: Option<&Monitor>,
) -> Result<(Run, Instant)> {
    let mut topics = Topics::new(target, RunId(fastrand::u32(..)));
    let outcome = run_on(&mut topics, target, workload.clone(), monitor).await;
    topics.remove().await;
    outcome
}

/// What `target` would promise for the records of `workload`, found with one new topic.
pub async fn promise(target: &Target, workload: &Workload) -> Result<Durability> {
    let mut topics = Topics::new(target, RunId(fastrand::u32(..)));
    let mut workload =
        Workload { topic: None, topics: 1, partitions: 1, groups: 0, ..workload.clone() };
    let described = create(&mut topics, target, &mut workload).await;
    topics.discard().await;
    Ok(described?.0)
}

async fn create(
    topics: &mut Topics<'_>,
    target: &Target,
    workload: &mut Workload,
) -> Result<(Durability, Properties)> {
    topics.create(workload).await?;
    let (config, acks, replicas) =
        (target.bootstrap.admin()?, workload.acks, workload.replication_factor);
    let name = &topics.names[0];
    Ok(ringlog_loadgen_probe::describe_topic(&config, &target.broker, name, acks, replicas).await)
}

async fn run_on(
    topics: &mut Topics<'_>,
    target: &Target,
    mut workload: Workload,
    monitor: Option<&Monitor>,
) -> Result<(Run, Instant)> {
    let (durability, topic_settings) = create(topics, target, &mut workload).await?;
    let mut sent = Vec::new();
    if workload.only_consumes() && topics.are_own() {
        console::eprint_line("Writing the records that are to be read.");
        let filling = Load { topics, target, monitor: None, is_in_step: false };
        let (filled, _) = filling.run(workload.filling(), &mut sent).await?;
        ensure!(!filled.interrupted, interrupt::Interrupted);
        if let Some(failure) = filled.failure().or(filled.sends.first_error) {
            bail!("cannot write the records that are to be read: {failure}");
        }
    }
    let durability = (!workload.only_consumes()).then_some(durability);
    let load = Load { topics, target, monitor, is_in_step: true };
    let (run, origin) = load.run(workload, &mut sent).await?;
    Ok((Run { durability, topic_settings, ..run }, origin))
}

/// One pass of a set of clients over topics that exist.
struct Load<'a> {
    topics: &'a Topics<'a>,
    target: &'a Target,
    monitor: Option<&'a Monitor>,
    /// Whether a worker keeps in step with the others.
    is_in_step: bool,
}

impl Load<'_> {
    /// What its producers write is added to `sent`, against which all that it reads is checked.
    async fn run(self, mut workload: Workload, sent: &mut Vec<Sent>) -> Result<(Run, Instant)> {
        let Self { topics, target, monitor, is_in_step } = self;
        let payloads = Payloads::new(&workload)?;
        workload.record_size = payloads.sizes();
        workload.validate()?;
        let threads = workload.threads.map_or(target.generator_cpus.len(), |it| it as usize);
        workload.threads = Some(threads.min(workload.clients() as usize) as u32);
        let round_trip_us = topics.round_trips_us().await;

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
            let uplink = target.uplink.as_ref().filter(|_| is_in_step);
            let has_dead_worker = || workers.iter().any(Executor::is_finished);
            driver::drive(&shared, topics, target, uplink, monitor, has_dead_worker).await
        };
        let driver_report = driver_report.await;
        shared.finish();
        let join = || workers.into_iter().map(Executor::join).collect::<Result<Vec<_>, _>>().ok();
        let mut reports =
            ringlog_runtime::unblock(join).await.ok_or(anyhow!("a generator thread panicked"))?;
        sent.extend(reports.iter_mut().flat_map(|report| report.sent.drain(..)));
        sent.sort_by_key(|sent| (sent.set, sent.number));
        let (origin, _) = shared.origin().expect("it is set by the end");
        Ok((outcome::assemble(&shared, driver_report?, reports, sent, round_trip_us), origin))
    }
}
