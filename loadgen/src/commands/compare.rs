//! `compare`: results side by side, and a gate for continuous integration.

use ringlog_loadgen_model::console;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::{Verdict, announce_page, ensure_apart, load_results};
use crate::output;
use ringlog_loadgen_report::comparison::{Comparison, Threshold};
use ringlog_loadgen_report::terminal;

/// Show two or more results side by side, with ratios to the first
#[derive(Args)]
pub struct Compare {
    /// Result directories or files; the first is the baseline
    #[arg(value_name = "RESULT", required = true, num_args = 2..)]
    results: Vec<PathBuf>,
    /// Write report.html here
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Fail if throughput, a p50 or a p99 is this much worse than the baseline (10%), or if one
    /// metric is (ack.p99.9=50%); may be repeated
    #[arg(long, value_name = "[METRIC=]SHARE")]
    max_regression: Vec<Threshold>,
}

impl Compare {
    pub fn execute(self) -> Result<Verdict> {
        ensure_apart(&self.results, self.output.as_deref())?;
        let results = load_results(&self.results)?;
        let comparison = Comparison::new(&results, &self.max_regression)?;
        if let Some(directory) = &self.output {
            output::prepare_directory(directory)?;
            output::write_file(
                directory,
                output::PAGE_NAME,
                ringlog_loadgen_page::of_comparison(&comparison)?,
            )?;
            announce_page(directory);
        }
        terminal::print_warnings(&comparison.warnings);
        terminal::print_table(&comparison.table);
        comparison
            .regressions
            .iter()
            .for_each(|regression| console::print_line(&format!("Regression in {regression}")));
        Ok(if comparison.regressions.is_empty() { Verdict::Passed } else { Verdict::Failed })
    }
}
