//! `merge`: one result from the runs of several generators.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::{Verdict, ensure_apart, load_results, publish};
use crate::output;
use ringlog_loadgen_model::result::merge::merge;

/// Join the results of generators that ran side by side into one
#[derive(Args)]
pub struct Merge {
    /// Result directories or files
    #[arg(value_name = "RESULT", required = true, num_args = 2..)]
    results: Vec<PathBuf>,
    /// Write the merged result and its report here
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

impl Merge {
    pub fn execute(self) -> Result<Verdict> {
        ensure_apart(&self.results, self.output.as_deref())?;
        let merged = merge(&load_results(&self.results)?)?;
        self.output.as_deref().map(output::prepare_directory).transpose()?;
        publish(&merged, self.output.as_deref())
    }
}
