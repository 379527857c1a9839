//! What the background flush costs Ringlog with write caching.

use std::time::Duration;

use anyhow::Result;

use crate::load::Load;
use crate::load::produce::Produce;
use crate::load::shape::{self, BATCH_16K};
use crate::machine::{is_page_cache_clean, wait_for};
use crate::server::Server;
use crate::server::broker::Setup;
use crate::stage::{Entrant, Stage};

/// 16 KB batches with and without the background flush. A round is over before its data is
/// flushed, so the CPU time is read only once the flush has caught up.
pub fn background(stage: &Stage) -> Result<()> {
    let workload = &shape::of(&[BATCH_16K])?;
    let plain = stage.ringlog(Setup::default())?;
    let without = Entrant::new("without", &plain, Produce::new(&plain, workload));
    stage.race("flush-background", &mut [without])?;
    drop(plain);

    stage.machine.sync()?;
    let broker = stage.ringlog(Setup { background_flush: true, ..Setup::default() })?;
    let mut produce = Produce::new(&broker, workload);
    let mut flushed_round = |measured| {
        let mut round = stage.round(&broker, &mut produce, measured)?;
        let cpu_before = broker.cpu_time()?;
        wait_for_clean_page_cache()?;
        round.cpu_time += broker.cpu_time()? - cpu_before;
        Ok(round)
    };
    flushed_round(false)?;
    stage.record_rounds("flush-background", "with", &stage.repeat(|| flushed_round(true))?);
    produce.finish()
}

fn wait_for_clean_page_cache() -> Result<()> {
    wait_for("the flush to catch up", Duration::from_millis(20), || {
        Ok(is_page_cache_clean()?.then_some(()))
    })
}
