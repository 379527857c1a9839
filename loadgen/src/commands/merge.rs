//! `merge`: one result from the runs of several generators.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::{Verdict, load_results, publish};
use crate::report;
use crate::result::merge::merge;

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
        let results = load_results(&self.results)?;
        let mut names = HashSet::new();
        for (name, _) in &results {
            ensure!(names.insert(name), "{name} is given twice, and would be counted twice");
        }
        let merged = merge(&results)?;
        self.output.as_deref().map(report::prepare_directory).transpose()?;
        publish(&merged, self.output.as_deref())
    }
}
