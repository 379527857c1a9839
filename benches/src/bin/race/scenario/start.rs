//! How soon the broker serves: on an empty directory, after a clean stop, and after a kill.

use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;

use super::{GIBIBYTE, MEGABYTE};
use crate::load::produce::Feed;
use crate::load::shape::{self, BATCH_16K};
use crate::options::Contender;
use crate::server::broker::{Cores, Setup};
use crate::stage::Stage;

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

pub fn clean(stage: &Stage) -> Result<()> {
    let (mut empty, mut again, mut memory) = (Vec::new(), Vec::new(), Vec::new());
    stage.machine.sync()?;
    for _ in 0..stage.options.rounds {
        let setup =
            Setup { cores: Cores::BrokerAndDriver, background_flush: true, ..Setup::default() };
        let mut broker = stage.ringlog(setup)?;
        empty.push(milliseconds(broker.start_time));
        std::thread::sleep(stage.options.round_time / 4);
        memory.push(broker.process.peak_resident_bytes()? as f64 / MEGABYTE);
        again.push(milliseconds(broker.restart(Signal::SIGTERM, |_| Ok(()))?));
    }
    stage.record("start-clean.empty", "ringlog", empty);
    stage.record("start-clean.again", "ringlog", again);
    stage.record("start-clean.memory", "ringlog", memory);
    Ok(())
}

/// The first kill follows the last acknowledgement at once, so the background flush is as far behind
/// as it gets; the second comes when it has had time to catch up. The broker counts as serving when
/// every partition reports every record.
pub fn killed(stage: &Stage, mode: Contender) -> Result<()> {
    const PARTITIONS: u64 = 1000;
    const BYTES: u64 = 10 * GIBIBYTE;
    const CATCHING_UP_SECONDS: u64 = 30;
    let mut broker = stage.ringlog(Setup { background_flush: true, ..Setup::of(mode) })?;
    let workload = shape::across(stage.options.shrunk(PARTITIONS), BATCH_16K)?;
    let feed = Feed::fill(&broker, &workload, stage.options.shrunk(BYTES))?;
    let time = broker.restart(Signal::SIGKILL, |broker| feed.verify(broker))?;
    stage.record("start-killed.behind", mode.name(), vec![milliseconds(time)]);
    std::thread::sleep(Duration::from_secs(stage.options.shrunk(CATCHING_UP_SECONDS)));
    let time = broker.restart(Signal::SIGKILL, |broker| feed.verify(broker))?;
    stage.record("start-killed", mode.name(), vec![milliseconds(time)]);
    Ok(())
}
