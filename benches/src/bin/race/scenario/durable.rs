//! What durability costs: Ringlog in both its modes, beside a Kafka that syncs nothing.

use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::GIBIBYTE;
use crate::load::on_disk::OnDisk;
use crate::load::produce::{BATCH_1M, BATCH_16K, KEYED, Produce, SINGLE, Shape};
use crate::options::Contender;
use crate::server::Server;
use crate::server::broker::Broker;
use crate::server::cluster::Cluster;
use crate::stage::{Entrant, Stage};

fn metered(broker: &Broker, shape: Shape) -> Result<Entrant<'_>> {
    Ok(Entrant::of(broker, Produce::new(broker, shape)).metered())
}

pub fn single<'a>(_: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    metered(broker, SINGLE)
}

pub fn keyed<'a>(_: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    metered(broker, KEYED)
}

pub fn batch_16k<'a>(_: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    metered(broker, BATCH_16K)
}

pub fn batch_1m<'a>(_: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    metered(broker, BATCH_1M)
}

/// Kafka makes the same promise as Ringlog's default only with `flush.messages=1`.
pub fn equal<'a>(_: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    let shape = match broker.contender() {
        Contender::Kafka => Shape { topic_settings: &[("flush.messages", "1")], ..SINGLE },
        _ => SINGLE,
    };
    Ok(Entrant::of(broker, Produce::new(broker, shape)))
}

/// One round, of more than the kernel leaves dirty.
pub fn sustained(stage: &Stage, broker: &Broker) -> Result<()> {
    let produce =
        Produce::new(broker, BATCH_16K).with_rounds_of(stage.options.shrunk(8 * GIBIBYTE));
    let entrant = Entrant::of(broker, OnDisk(&stage.machine, produce)).metered();
    stage.race_for(1, Duration::MAX, "durable-sustained", &mut [entrant]).map(drop)
}

pub fn replicas(stage: &Stage, cluster: &mut Cluster) -> Result<()> {
    let load = OnDisk(&stage.machine, Produce::new(cluster, BATCH_16K));
    stage.race("durable-replicas", &mut [Entrant::of(cluster, load).metered()]).map(drop)
}

/// Overwrites a page and syncs it. That changes no metadata, so no durable write can be quicker.
pub fn sync(stage: &Stage) -> Result<()> {
    const SYNCS: usize = 1000;
    let (file, page) = (tempfile::tempfile_in(&stage.machine.scratch)?, [1; 4096]);
    file.write_all_at(&page, 0)?;
    stage.machine.sync()?;
    let times_ms = (0..SYNCS).map(|_| {
        let start = Instant::now();
        file.write_all_at(&page, 0)?;
        file.sync_data()?;
        Ok(start.elapsed().div_duration_f64(Duration::from_millis(1)))
    });
    let mut times_ms = times_ms.collect::<Result<Vec<_>>>()?;
    times_ms.sort_by(f64::total_cmp);
    for percent in [50, 99] {
        let time_ms = times_ms[SYNCS * percent / 100];
        stage.record(&format!("durable-sync.p{percent}"), "machine", vec![time_ms]);
    }
    Ok(())
}
