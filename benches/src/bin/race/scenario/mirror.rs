//! Copying from another cluster: a link into Ringlog against MirrorMaker 2 into Kafka. The source
//! is a Ringlog on the driver's core for both, and its CPU time counts for neither.

use std::time::Duration;

use anyhow::Result;

use crate::load::latency::{RATE, ROUND_LENGTHS};
use crate::load::mirror::{Bulk, Trickle};
use crate::load::produce::Feed;
use crate::load::shape::{self, BATCH_16K, JSON, LZ4};
use crate::server::Server;
use crate::server::broker::{Broker, Cores, Setup};
use crate::server::mirror::{Flow, Mirror};
use crate::stage::{Entrant, Stage};

/// One scenario for all three figures, since MirrorMaker takes long to start and to warm.
pub fn copy(stage: &Stage, destination: &Broker) -> Result<()> {
    let source =
        stage.ringlog(Setup { cores: Cores::Driver, unprofiled: true, ..Setup::default() })?;
    let compressed = Feed::open(&source, &shape::of(&[JSON, LZ4])?)?;
    let plain = Feed::open(&source, &shape::of(&[BATCH_16K])?)?;
    let steady = source.create_topic(1, &[])?;
    let flows = [
        Flow { codec: "lz4", topics: &[&compressed.topic] },
        Flow { codec: "none", topics: &[&plain.topic, &steady] },
    ];
    let mirror = Mirror::start(&stage.machine, stage.options, &source, destination, &flows)?;

    let copy = mirror.copy_of(&steady);
    let trickle = Trickle { source: &source, topic: &steady, destination: &mirror, copy };
    // Like the broker, MirrorMaker handles a great many small requests before anything else.
    warm(stage, &trickle)?;
    for (name, feed) in [("mirror.lz4", compressed), ("mirror.16k", plain)] {
        let copy = mirror.copy_of(&feed.topic);
        let bulk = Bulk::new(&stage.machine, feed, &mirror, copy)?;
        stage.race(name, &mut [Entrant::of(&mirror, bulk)])?;
    }
    lag(stage, &trickle)?;
    mirror.finish()
}

fn warm(stage: &Stage, trickle: &Trickle) -> Result<()> {
    stage.warm(trickle.destination, || {
        Ok(percentile_ms(&trickle.lags(RATE, stage.options.round_time)?, 50).recip())
    })
}

fn lag(stage: &Stage, trickle: &Trickle) -> Result<()> {
    warm(stage, trickle)?;
    stage.machine.sync()?;
    let rounds = stage.repeat(|| trickle.lags(RATE, stage.options.round_time * ROUND_LENGTHS))?;
    for percent in [50, 99] {
        let figures = rounds.iter().map(|lags| percentile_ms(lags, percent)).collect();
        let side = trickle.destination.contender().name();
        stage.record(&format!("mirror.lag.p{percent}"), side, figures);
    }
    Ok(())
}

fn percentile_ms(sorted: &[Duration], percent: usize) -> f64 {
    sorted[(sorted.len() * percent).div_ceil(100) - 1].div_duration_f64(Duration::from_millis(1))
}
