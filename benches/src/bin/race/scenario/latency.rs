//! The headline figures where less is better: end-to-end latency, and memory.

use anyhow::Result;
use ringlog_loadgen_model::result::Latency;

use super::MEGABYTE;
use crate::load::latency::{self, RATE};
use crate::report::modes::THROUGHPUT_LOADS;
use crate::server::Server;
use crate::server::broker::Broker;
use crate::server::meter::{Meter, let_catch_up};
use crate::stage::Stage;

pub fn end_to_end(stage: &Stage, broker: &Broker) -> Result<()> {
    measure(stage, "latency", broker, stage.options.rounds)
}

pub(super) fn measure(stage: &Stage, name: &str, broker: &dyn Server, rounds: u32) -> Result<()> {
    // At the measured rate the JVM would need minutes to compile its long polls.
    const WARM_UP_RATE: u32 = 4 * RATE;
    const STORED_MAX_BYTES: u64 = 16 << 20;
    stage
        .warm(broker, || Ok(latency::round(stage.options, broker, WARM_UP_RATE)?.p50_us.recip()))?;
    let rounds = (0..rounds).map(|_| {
        let topic = broker.create_topic(1, &[])?;
        let before = Meter::read(&stage.machine, broker)?;
        stage.machine.prime_page_cache(STORED_MAX_BYTES)?;
        let percentiles = latency::round_in(&topic, stage.options, broker)?;
        let_catch_up(broker)?;
        let written = Meter::read(&stage.machine, broker)?.since(&before);
        broker.delete_topic(&topic).map(|()| (percentiles, written))
    });
    let (rounds, written): (Vec<_>, Vec<_>) = rounds.collect::<Result<_>>()?;
    let side = broker.contender().name();
    record_percentiles(stage, name, side, &rounds);
    stage.record_written(&format!("{name}.p99"), side, written);
    Ok(())
}

pub(super) fn record_percentiles(stage: &Stage, name: &str, side: &str, rounds: &[Latency]) {
    let record = |percentile, microseconds: fn(&Latency) -> f64| {
        let milliseconds = rounds.iter().map(|round| microseconds(round) / 1000.0);
        stage.record(&format!("{name}.{percentile}"), side, milliseconds.collect());
    };
    record("p50", |round| round.p50_us);
    record("p99", |round| round.p99_us);
    record("p99.9", |round| round.p999_us);
}

/// The figure is the peak under the loads that compare the two modes, so it is kept only after them.
pub fn memory(stage: &Stage, broker: &Broker) -> Result<()> {
    let side = broker.contender().name();
    let megabytes = broker.process.peak_resident_bytes()? as f64 / MEGABYTE;
    if THROUGHPUT_LOADS.iter().all(|row| stage.results.borrow().is_from_this_run(row.name, side)) {
        stage.record("memory", side, vec![megabytes]);
    } else {
        eprintln!("  {megabytes:.1} MB; not kept, since not all of `durable` has run");
    }
    Ok(())
}
