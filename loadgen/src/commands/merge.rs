//! `merge`: one result from the runs of several generators.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use ringlog_loadgen_model::result::merge::merge;
use ringlog_loadgen_report::terminal;

use super::results;
use super::verdict::Verdict;
use crate::output::OutputArgs;

/// Join the results of generators that ran side by side into one
#[derive(Args)]
pub struct Merge {
    /// Result directories or files
    #[arg(value_name = "RESULT", required = true, num_args = 2..)]
    results: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
}

impl Merge {
    pub fn execute(self) -> Result<Verdict> {
        self.output.ensure_apart(&self.results)?;
        let merged = [(String::new(), merge(&results::load(&self.results)?)?)];
        let names = [String::new()];
        self.output.prepare(&names)?;
        let written = self.output.write(&names, &merged, None);
        terminal::print_document(&merged[0].1);
        written.map(|()| Verdict::of(merged[0].1.failure().is_none()))
    }
}
