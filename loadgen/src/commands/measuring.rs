//! What every subcommand that measures does: connects to its targets, has them measured, holds the
//! results against their thresholds, and publishes them.

use anyhow::{Result, ensure};
use clap::Args;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ringlog_format::units;
use ringlog_loadgen_engine::target::{Target, TargetSpec};
use ringlog_loadgen_engine::{self as engine, interrupt};
use ringlog_loadgen_model::result::{Document, Measurement};
use ringlog_loadgen_model::workload::Workload;
use ringlog_loadgen_report::comparison::Comparison;
use ringlog_loadgen_report::terminal;
use ringlog_loadgen_report::thresholds::{Bound, Limits};

use super::gate_flags::GateFlags;
use super::target_flags::{self, TargetFlags};
use super::verdict::Verdict;
use crate::output::OutputArgs;

/// The fewest rounds whose intervals are narrow enough to be of use.
pub const ENOUGH_ROUNDS: u32 = 5;
/// With these, a gate seldom misses a slowdown of a fifth.
const GATE_ROUNDS: u32 = 10;

#[derive(Args)]
pub struct Measuring {
    #[command(flatten)]
    targets: TargetFlags,
    /// Measure this many rounds, and give each figure an interval; 10 by default for a gate, 5 with several
    /// targets, --max-p99 or lookup, and otherwise 1
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=1_000))]
    repeat: Option<u32>,
    #[command(flatten)]
    output: OutputArgs,
    /// Fail if a figure is above this, such as end-to-end.p99=5ms; may be repeated
    #[arg(long, value_name = "METRIC=VALUE")]
    max: Vec<Bound>,
    /// Fail if a figure is below this, such as produced=50k; may be repeated
    #[arg(long, value_name = "METRIC=VALUE")]
    min: Vec<Bound>,
    /// Fail if more than this share of the sends fail or time out
    #[arg(long, value_name = "SHARE", default_value = "1%", value_parser = units::parse_fraction)]
    max_failed: f64,
    #[command(flatten)]
    gate: GateFlags,
}

impl Measuring {
    /// How many rounds each of so many targets gets, if a lone one gets `usual` by default.
    pub fn rounds(&self, targets: usize, usual: u32) -> u32 {
        self.repeat.unwrap_or(match targets {
            1 => usual,
            _ if self.gate.is_set() => GATE_ROUNDS,
            _ => ENOUGH_ROUNDS,
        })
    }

    /// Finds what is wrong with a workload, as its generators would run it.
    pub fn validate(&self, workload: &Workload) -> Result<()> {
        match self.targets.generators() {
            1 => engine::validate(workload),
            workers => workload.shares(workers)?.iter().try_for_each(engine::validate),
        }
    }

    /// `measure` returns a measurement for each target that it got to. A temporary broker starts as `workload`
    /// asks, and `usual` is the target if the flags name none.
    pub fn measure(
        &self,
        usual: TargetSpec,
        workload: &Workload,
        measure: impl AsyncFnOnce(&mut [Target]) -> Result<Vec<Measurement>>,
    ) -> Result<Verdict> {
        let specs = self.targets.resolve(usual)?;
        target_flags::ensure_settable(&specs, workload)?;
        ensure!(
            specs.len() > 1 || !self.gate.is_set(),
            "--max-regression needs several --target; for one, there are --max and --min"
        );
        let names: Vec<_> = specs.iter().map(|spec| spec.name.clone()).collect();
        self.output.prepare(&names)?;
        prepare_process()?;
        let results = ringlog_runtime::block_on(async {
            let mut targets = Vec::new();
            for spec in specs {
                let target = Target::connect(spec.clone(), workload).await;
                targets.push(target.map_err(|error| spec.blame(error))?);
            }
            if self.gate.is_set() && workload.topic.is_none() && !workload.only_consumes() {
                let mut promises = Vec::new();
                for target in &targets {
                    let promise = engine::promise(target, workload).await;
                    promises.push(promise.map_err(|error| target.spec.blame(error))?);
                }
                self.gate.vet(&promises)?;
            }
            let measurements = measure(&mut targets).await?;
            let turns = (targets.len() > 1).then(|| format!("{:016x}", fastrand::u64(..)));
            let result = |(target, measurement): (&Target, _)| {
                (target.spec.name.clone(), self.document(target, measurement, turns.clone()))
            };
            anyhow::Ok(Vec::from_iter(targets.iter().zip(measurements).map(result)))
        })??;
        self.publish(&names, &results)
    }

    fn document(
        &self,
        target: &Target,
        mut measurement: Measurement,
        turns: Option<String>,
    ) -> Document {
        if cfg!(debug_assertions) {
            measurement.warn(
                "The generator is a debug build, many times slower than one made with --release.",
            );
        }
        let mut document = Document::new(target.broker.clone(), measurement);
        (document.machines, document.turns) = (target.machines.borrow().clone(), turns);
        document.incomplete = interrupt::is_requested();
        if !document.incomplete {
            let limits =
                Limits { highest: &self.max, lowest: &self.min, failed_share: self.max_failed };
            document.missed = limits.missed(&document.measurement);
        }
        document
    }

    fn publish(&self, names: &[String], results: &[(String, Document)]) -> Result<Verdict> {
        let comparison =
            (results.len() > 1).then(|| Comparison::new(results, &self.gate.max_regression));
        let comparison = comparison.transpose()?;
        let verdict = comparison.as_ref().map_or(Ok(Verdict::Passed), |it| self.gate.judge(it));
        // A gate that refuses gives no verdict at all.
        let comparison = comparison.filter(|_| verdict.is_ok());
        let written = self.output.write(names, results, comparison.as_ref());
        match &comparison {
            Some(comparison) => terminal::print_comparison(comparison),
            None => results.iter().for_each(|(_, document)| terminal::print_document(document)),
        }
        written?;
        match results.iter().any(|(_, document)| document.failure().is_some()) {
            true => Ok(Verdict::Failed),
            false => verdict,
        }
    }
}

/// Must come before any thread starts.
pub fn prepare_process() -> Result<()> {
    interrupt::listen()?;
    // Every client has connections of its own, and the usual soft limit is 1,024.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?)
}
