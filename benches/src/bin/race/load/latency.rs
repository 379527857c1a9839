//! End-to-end latency at a fixed rate, as `ringlog-loadgen` measures it from the driver's core.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::machine::taskset;
use crate::options::Options;
use crate::server::{Server, Topic};

/// Records a second in a measured round.
pub const RATE: u32 = 2000;
/// Lets the generator's connections and new topic settle.
const LEAD_IN: Duration = Duration::from_millis(500);
/// At [`RATE`] and the default round, p99.9 then rests on eight records and not on two.
pub const ROUND_LENGTHS: u32 = 4;

#[derive(Deserialize)]
pub struct Percentiles {
    pub p50_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
}

/// The parts of the generator's `result.json` that matter here.
#[derive(Deserialize)]
struct Report {
    latency: Latencies,
    warnings: Vec<serde_json::Value>,
}

#[derive(Deserialize)]
struct Latencies {
    end_to_end: Percentiles,
}

/// One producer and one consumer of 100 B records, on one partition, timed from when each was due.
pub fn round(options: &Options, server: &dyn Server, rate: u32) -> Result<Percentiles> {
    measure(Command::new(options.loadgen_bin()?), 1, &[], options, server, rate)
}

/// The same at [`RATE`], in a topic that stays.
pub fn round_in(topic: &Topic, options: &Options, server: &dyn Server) -> Result<Percentiles> {
    let flags = ["--topic", &topic.name];
    measure(Command::new(options.loadgen_bin()?), 1, &flags, options, server, RATE)
}

/// As many such loads as there are `cpus`, each at `rate`, from a thread on each.
pub fn round_on(
    cpus: &[usize],
    options: &Options,
    server: &dyn Server,
    rate: u32,
) -> Result<Percentiles> {
    let mut command = taskset(cpus);
    command.arg(options.loadgen_bin()?);
    measure(command, cpus.len() as u32, &[], options, server, rate)
}

fn measure(
    mut command: Command,
    loads: u32,
    flags: &[&str],
    options: &Options,
    server: &dyn Server,
    rate: u32,
) -> Result<Percentiles> {
    let directory = tempfile::tempdir()?;
    let milliseconds = |time: Duration| format!("{}ms", time.as_millis());
    command.args(["run", "--record-size", "100"]).args(flags);
    for flag in ["--partitions", "--threads", "--producers", "--consumers"] {
        command.args([flag, &loads.to_string()]);
    }
    command.args([
        "--bootstrap-server",
        &server.address().to_string(),
        "--rate",
        &(rate * loads).to_string(),
    ]);
    command.args(["--replication-factor", &server.nodes().len().to_string()]);
    command.args(["--warmup", &milliseconds(LEAD_IN)]);
    command.args(["--duration", &milliseconds(options.round_time * ROUND_LENGTHS)]);
    command.arg("--output").arg(directory.path());
    let output = command.output().with_context(|| format!("starting {command:?}"))?;
    let printed = [output.stdout, output.stderr].concat();
    ensure!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&printed));

    let report: Report = serde_json::from_slice(&fs::read(directory.path().join("result.json"))?)?;
    for warning in report.warnings.iter().filter(|_| rate == RATE) {
        eprintln!("  the load generator warns: {warning}");
    }
    Ok(report.latency.end_to_end)
}
