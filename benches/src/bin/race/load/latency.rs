//! End-to-end latency at a fixed rate, as the load generator's engine measures it.

use std::time::Duration;

use anyhow::{Result, bail};
use ringlog_loadgen_engine::target::{Target, TargetSpec};
use ringlog_loadgen_model::result::Latency;
use ringlog_loadgen_model::workload::{SizeRange, Workload};

use crate::machine::on_cpus;
use crate::options::Options;
use crate::server::{Server, Topic};

/// Records a second in a measured round.
pub const RATE: u32 = 2000;
/// Lets the generator's connections and new topic settle.
const LEAD_IN: Duration = Duration::from_millis(500);
/// At [`RATE`] and the default round, p99.9 then rests on eight records and not on two.
pub const ROUND_LENGTHS: u32 = 4;

/// One producer and one consumer of 100 B records, on one partition, timed from when each was due.
pub fn round(options: &Options, server: &dyn Server, rate: u32) -> Result<Latency> {
    measure(server, workload(1, rate, options, server))
}

/// The same at [`RATE`], in a topic that stays.
pub fn round_in(topic: &Topic, options: &Options, server: &dyn Server) -> Result<Latency> {
    measure(
        server,
        Workload { topic: Some(topic.name.clone()), ..workload(1, RATE, options, server) },
    )
}

/// As many such loads as there are `cpus`, each at [`RATE`], with as many threads on them.
pub fn round_on(cpus: &[usize], options: &Options, server: &dyn Server) -> Result<Latency> {
    on_cpus(cpus, || measure(server, workload(cpus.len() as u32, RATE, options, server)))
}

fn workload(loads: u32, rate: u32, options: &Options, server: &dyn Server) -> Workload {
    Workload {
        record_size: SizeRange::fixed(100),
        partitions: loads,
        producers: loads,
        consumers: loads,
        threads: Some(loads),
        rate: Some((rate * loads).into()),
        replication_factor: server.nodes().len() as u32,
        settles: false,
        warmup: LEAD_IN,
        duration: options.round_time * ROUND_LENGTHS,
        ..Workload::default()
    }
}

fn measure(server: &dyn Server, workload: Workload) -> Result<Latency> {
    let spec = TargetSpec { address: Some(server.address().to_string()), ..TargetSpec::default() };
    let run = ringlog_runtime::block_on(async {
        ringlog_loadgen_engine::run(&Target::connect(spec, &workload).await?, &workload).await
    })??;
    if let Some(failure) = run.failure() {
        bail!(failure);
    }
    let is_warm_up = workload.rate != Some((RATE * workload.producers).into());
    for warning in run.warnings.iter().filter(|_| !is_warm_up) {
        eprintln!("  the load generator warns: {warning}");
    }
    Ok(run.latency.end_to_end)
}
