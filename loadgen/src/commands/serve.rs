//! The hidden subcommand with which the generator runs itself as its temporary broker.

use anyhow::{Context, Result, ensure};
use clap::Args;
use ringlog::{Broker, Config};
use ringlog_loadgen_launcher::hosted::{self, Started};

use super::verdict::Verdict;

#[derive(Args)]
pub struct Serve {}

impl Serve {
    pub fn execute(self) -> Result<Verdict> {
        hosted::serve(|settings| {
            let config = Config::from_settings(settings)?;
            // A result must not claim a setting that had no effect.
            ensure!(config.warnings().is_empty(), "{}", config.warnings().join("; "));
            let broker = Broker::start(config)?;
            let metrics_address = broker.metrics_address().context("it serves no metrics")?;
            Ok(Started { address: broker.address(), metrics_address, broker })
        })?;
        Ok(Verdict::Passed)
    }
}
