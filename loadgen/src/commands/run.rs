//! `run`: one workload, once.

use anyhow::Result;
use clap::Args;
use ringlog_loadgen_model::console;

use super::workload_flags::WorkloadFlags;
use super::{TargetArgs, Verdict};
use ringlog_loadgen_engine as engine;
use ringlog_loadgen_model::result::Measurement;
use ringlog_loadgen_model::workload::Workload;
use ringlog_loadgen_report::terminal;

/// Produce and consume, time every record and check it
#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    target_args: TargetArgs,
    /// Print the workload that the file and the flags add up to, and stop
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    workload: WorkloadFlags,
}

impl Run {
    pub fn execute(self) -> Result<Verdict> {
        let (workload, notes) = self.workload.resolve(Workload::default())?;
        engine::validate(&workload)?;
        for name in workload.idle_settings() {
            console::eprint_line(&format!("The setting {name} has no effect on this workload."));
        }
        if self.dry_run {
            terminal::print_workload(&workload);
            return Ok(Verdict::Passed);
        }
        self.target_args.measure(async |target| {
            console::eprint_line(&terminal::summary(&workload));
            let mut run = engine::run(target, &workload).await?;
            run.warnings.extend(notes);
            Ok(Measurement::Run(Box::new(run)))
        })
    }
}
