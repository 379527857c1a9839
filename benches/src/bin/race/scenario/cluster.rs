//! Three nodes that replicate every record: what that costs, and how long a dead leader is missed.

use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::driver::has_succeeded;
use crate::load::produce::{self, Produce};
use crate::load::shape::{self, BATCH_16K};
use crate::machine::wait_for;
use crate::server::broker::ADMIN_POLL;
use crate::server::cluster::{Cluster, NODE_IDS};
use crate::server::{Server, Topic};
use crate::stage::{Entrant, Stage};

pub fn produce(stage: &Stage, cluster: &mut Cluster) -> Result<()> {
    let entrant = Entrant::of(cluster, Produce::new(cluster, &shape::of(&[BATCH_16K])?));
    stage.race("cluster-produce", &mut [entrant]).map(drop)
}

pub fn latency(stage: &Stage, cluster: &mut Cluster) -> Result<()> {
    const MAX_ROUNDS: u32 = 3;
    super::latency::measure(stage, "cluster-latency", cluster, stage.options.rounds.min(MAX_ROUNDS))
}

/// Kills each node in turn, so that at least one of the dead is also the active controller. It
/// leaves the last one dead, since a JVM takes long to start.
pub fn failover(stage: &Stage, cluster: &mut Cluster) -> Result<()> {
    let (mut times_ms, mut dead) = (Vec::new(), None);
    for leader in NODE_IDS.into_iter().take(stage.options.rounds as usize) {
        dead.replace(leader).map(|id| cluster.node_mut(id).start_again()).transpose()?;
        let topic = cluster.create_topic_led_by(leader, 1, &[])?;
        write_one(cluster, &topic, None)?;
        let start = Instant::now();
        cluster.node_mut(leader).daemon.stop(Signal::SIGKILL)?;
        write_one(cluster, &topic, dead)?;
        times_ms.push(start.elapsed().div_duration_f64(Duration::from_millis(1)));
    }
    let (side, worst) = (cluster.contender().name(), times_ms.iter().copied().fold(0.0, f64::max));
    stage.record("cluster-failover", side, times_ms);
    stage.record("cluster-failover.worst", side, vec![worst]);
    Ok(())
}

/// Offers a record to each live node in turn, until one has acknowledged it.
fn write_one(cluster: &Cluster, topic: &Topic, dead: Option<i32>) -> Result<()> {
    let request = produce::one_record(topic);
    wait_for("a write to be acknowledged", ADMIN_POLL, || {
        for id in NODE_IDS.into_iter().filter(|&id| Some(id) != dead) {
            if has_succeeded(produce::outcome(&cluster.node(id).admin().call(request.clone())?)?)? {
                return Ok(Some(()));
            }
        }
        Ok(None)
    })
}
