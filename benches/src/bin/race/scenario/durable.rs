//! What durability costs: Ringlog in both its modes, beside a Kafka that syncs nothing.

use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::GIBIBYTE;
use crate::load::on_disk::OnDisk;
use crate::load::produce::Produce;
use crate::load::shape::{self, BATCH_16K, SINGLE};
use crate::options::Contender;
use crate::server::Server;
use crate::server::broker::Broker;
use crate::server::cluster::Cluster;
use crate::stage::{Entrant, Stage};

/// Kafka makes the same promise as Ringlog's default only with `flush.messages=1`.
pub fn equal<'a>(_: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    let flush =
        if broker.contender() == Contender::Kafka { "topic-config=flush.messages=1" } else { "" };
    Ok(Entrant::of(broker, Produce::new(broker, &shape::of(&[SINGLE, flush])?)))
}

/// One round, of more than the kernel leaves dirty.
pub fn sustained(stage: &Stage, broker: &Broker) -> Result<()> {
    let produce = Produce::new(broker, &shape::of(&[BATCH_16K])?)
        .with_rounds_of(stage.options.shrunk(8 * GIBIBYTE));
    let entrant = Entrant::of(broker, OnDisk(&stage.machine, produce)).metered();
    stage.race_for(1, Duration::MAX, "durable-sustained", &mut [entrant]).map(drop)
}

pub fn replicas(stage: &Stage, cluster: &mut Cluster) -> Result<()> {
    let load = OnDisk(&stage.machine, Produce::new(cluster, &shape::of(&[BATCH_16K])?));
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
