//! `compare`: results side by side, and a gate for continuous integration.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use ringlog_loadgen_model::console;
use ringlog_loadgen_report::comparison::Comparison;
use ringlog_loadgen_report::terminal;

use super::gate_flags::GateFlags;
use super::results;
use super::verdict::Verdict;
use crate::output::OutputArgs;

/// Say whether results are better or worse than the first, or that their rounds cannot tell
#[derive(Args)]
pub struct Compare {
    /// Result directories or files; the first is the baseline
    #[arg(value_name = "RESULT", required = true, num_args = 2..)]
    results: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    gate: GateFlags,
}

impl Compare {
    pub fn execute(self) -> Result<Verdict> {
        self.output.ensure_apart(&self.results)?;
        let results = results::load(&self.results)?;
        let comparison = Comparison::new(&results, &self.gate.max_regression)?;
        // A gate that refuses gives no verdict at all.
        let verdict = self.gate.judge(&comparison)?;
        self.output.prepare_comparison()?;
        self.output.write_comparison(&comparison)?;
        match self.json {
            true => comparison.to_json().lines().for_each(console::print_line),
            false => terminal::print_comparison(&comparison),
        }
        Ok(verdict)
    }
}
