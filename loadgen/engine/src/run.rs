//! One run, from this process or from workers, with the brokers watched meanwhile.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringlog_format::units;
use ringlog_loadgen_model::result::Run;
use ringlog_loadgen_model::workload::Workload;
use ringlog_loadgen_probe::Monitor;

use crate::local;
use crate::remote::crew::Crew;
use crate::remote::{Job, RemoteShell, Uplink, VERSION};
use crate::target::{Target, TargetSpec};

/// How soon the coordinator answers its workers.
const ANSWER_TIME: Duration = Duration::from_millis(5);

pub async fn run_once(target: &Target, workload: &Workload) -> Result<Run> {
    let monitor = (!target.watched.is_empty()).then(|| Monitor::start(&target.watched));
    let monitor = monitor.transpose().context("cannot watch the broker")?;
    let doubts = target.watched.doubts(&target.broker);
    let (mut run, origin) = match &target.spec.workers {
        Some(shell) => run_on_workers(shell, target, workload).await?,
        None => local::run(target, workload, monitor.as_ref()).await?,
    };
    run.warnings.extend(target.crowding());
    let start = run.workload.warmup;
    let measured = start..start + Duration::from_secs_f64(run.measured_seconds);
    if let Some((monitor, first)) = monitor.zip(run.timeline.first()) {
        let interval = Duration::from_secs_f64(first.seconds);
        let (mut usage, warnings) = monitor.finish(origin, measured, interval);
        usage.count_records(run.measured_records());
        run.warnings.extend(doubts);
        run.warnings.extend(warnings);
        run.usage = Some(usage);
    }
    Ok(run)
}

async fn run_on_workers(
    shell: &RemoteShell,
    target: &Target,
    workload: &Workload,
) -> Result<(Run, Instant)> {
    let workers = shell.hosts.len() as u32;
    let job = |workload| Job {
        version: VERSION.to_owned(),
        workload,
        address: target.bootstrap.address.clone(),
        security: target.spec.security.iter().map(|(k, v)| (k.into(), v.into())).collect(),
        keeps_topics: target.spec.keeps_topics,
        may_append: target.may_append.get(),
    };
    // The bound on disk space is for all of them together.
    let bounded =
        Workload { topic_configs: crate::space::topic_configs(workload), ..workload.clone() };
    let mut crew = Crew::start(shell, bounded.shares(workers)?.into_iter().map(job))?;
    while !crew.advance()? {
        ringlog_runtime::sleep(ANSWER_TIME).await;
    }
    let (mut run, machines) = crew.join(workload)?;
    target.machines.replace(machines);
    target.may_append.update(|may| may || workload.topic.is_some());
    if workload.splits_topics(workers) {
        run.warnings.push(format!(
            "Each topic's {} partitions were shared out among {workers} topics, one for each worker.",
            units::count(workload.partitions.into())
        ));
    }
    Ok((run, crew.origin().expect("the workers have run")))
}

/// Does one job for the coordinator that is at the other end of standard input and output.
pub async fn serve_coordinator() {
    let outcome = async {
        let (uplink, Job { workload, address, security, keeps_topics, may_append, .. }) =
            Uplink::open()?;
        let spec = TargetSpec {
            address: Some(address),
            security: security.into_iter().collect(),
            keeps_topics,
            may_append,
            ..TargetSpec::default()
        };
        let mut target = Target::connect(spec, &workload).await?;
        target.uplink = Some(uplink);
        run_once(&target, &workload).await
    };
    Uplink::report_outcome(outcome.await);
}
