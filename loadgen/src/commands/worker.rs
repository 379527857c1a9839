//! `worker`: one machine's share of a run that `--worker` spreads over several.

use anyhow::Result;
use clap::Args;

use super::measuring::prepare_process;
use super::verdict::Verdict;

/// Make the load that a coordinator asks for on standard input
#[derive(Args)]
pub struct Worker {}

impl Worker {
    pub fn execute(self) -> Result<Verdict> {
        prepare_process()?;
        ringlog_runtime::block_on(ringlog_loadgen_engine::serve_coordinator())?;
        Ok(Verdict::Passed)
    }
}
