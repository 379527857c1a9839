//! `run`: one workload, for one round or several.

use anyhow::Result;
use clap::Args;
use ringlog_loadgen_engine::rounds;
use ringlog_loadgen_model::console;
use ringlog_loadgen_model::result::Measurement;
use ringlog_loadgen_model::workload::Workload;
use ringlog_loadgen_report::terminal;

use super::measuring::Measuring;
use super::verdict::Verdict;
use super::workload_flags::{Resolved, WorkloadFlags};

/// Produce and consume, time every record and check it
#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    measuring: Measuring,
    /// Print the workload that the files and the flags add up to, and stop
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    workload: WorkloadFlags,
}

impl Run {
    pub fn execute(self) -> Result<Verdict> {
        let Resolved { workload, target, notes } = self.workload.resolve(Workload::default())?;
        self.measuring.validate(&workload)?;
        for name in workload.idle_settings() {
            console::eprint_line(&format!("The setting {name} has no effect on this workload."));
        }
        if self.dry_run {
            terminal::print_workload(&workload);
            return Ok(Verdict::Passed);
        }
        self.measuring.measure(target, &workload, async |targets| {
            console::eprint_line(&terminal::summary(&workload));
            let count = self.measuring.rounds(targets.len(), 1);
            let runs = rounds::run(targets, &workload, count).await?;
            let measurement = |mut run: ringlog_loadgen_model::result::Run| {
                run.warnings.extend(notes.clone());
                Measurement::Run(Box::new(run))
            };
            Ok(runs.into_iter().map(measurement).collect())
        })
    }
}
