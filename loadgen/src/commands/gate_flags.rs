//! The flags that make a comparison fail.

use anyhow::{Context, Result};
use clap::Args;
use ringlog_loadgen_model::result::Durability;
use ringlog_loadgen_model::workload::settings::Setting;
use ringlog_loadgen_report::comparison::Comparison;
use ringlog_loadgen_report::likeness::{self, DURABILITY};
use ringlog_loadgen_report::thresholds::Regression;

use super::verdict::Verdict;

#[derive(Args)]
pub struct GateFlags {
    /// Fail if a throughput, a p50 or a p99 is clearly worse than the baseline's, and by more than
    /// this (10%), or if one metric is (ack.p99.9=50%); may be repeated
    #[arg(long, value_name = "[METRIC=]SHARE")]
    pub max_regression: Vec<Regression>,
    /// Gate results although they differ in this setting of the workload, in `durability`, in
    /// `max-p99`, or in the number of `generators`
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "max_regression")]
    #[arg(value_parser = difference)]
    allow_difference: Vec<String>,
}

impl GateFlags {
    pub fn is_set(&self) -> bool {
        !self.max_regression.is_empty()
    }

    /// Refuses, before any time is spent on measuring, brokers whose results it would refuse.
    pub fn vet(&self, promises: &[Durability]) -> Result<()> {
        likeness::ensure_allowed(
            &likeness::differences_of_promises(promises),
            &self.allow_difference,
        )
    }

    pub fn judge(&self, comparison: &Comparison) -> Result<Verdict> {
        comparison.passes(&self.allow_difference).map(Verdict::of)
    }
}

fn difference(text: &str) -> Result<String> {
    let other = [DURABILITY, "generators", "max-p99"]
        .into_iter()
        .find(|it| it.eq_ignore_ascii_case(text.trim()));
    let name = other.or(Setting::named(text).map(|setting| setting.name));
    name.map(str::to_owned).context("it is neither a setting of the workload nor `durability`")
}
