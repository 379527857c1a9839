//! The flags that make a comparison fail.

use anyhow::{Context, Result};
use clap::Args;
use ringlog_loadgen_model::workload::settings::Setting;
use ringlog_loadgen_report::comparison::Comparison;
use ringlog_loadgen_report::likeness::DURABILITY;
use ringlog_loadgen_report::thresholds::Regression;

use super::verdict::Verdict;

#[derive(Args)]
pub struct GateFlags {
    /// Fail if a throughput, a p50 or a p99 is clearly worse than the baseline's, and by more than
    /// this (10%), or if one metric is (ack.p99.9=50%); may be repeated
    #[arg(long, value_name = "[METRIC=]SHARE")]
    pub max_regression: Vec<Regression>,
    /// Gate results although they differ in this setting of the workload, or in `durability`
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "max_regression")]
    #[arg(value_parser = difference)]
    allow_difference: Vec<String>,
}

impl GateFlags {
    pub fn judge(&self, comparison: &Comparison) -> Result<Verdict> {
        comparison.passes(&self.allow_difference).map(Verdict::of)
    }
}

fn difference(text: &str) -> Result<String> {
    let other =
        [DURABILITY, "generators"].into_iter().find(|it| it.eq_ignore_ascii_case(text.trim()));
    let name = other.or(Setting::named(text).map(|setting| setting.name));
    name.map(str::to_owned).context("it is neither a setting of the workload nor `durability`")
}
