//! Three nodes that replicate every record: what that costs, and how long a dead leader is missed.

use std::iter;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::Signal;
use ringlog_protocol::frame;
use ringlog_protocol::messages::produce::ProduceResponse;

use crate::load::produce::{self, BATCH_16K, Produce, SINGLE};
use crate::machine::wait_for;
use crate::server::broker::ADMIN_POLL;
use crate::server::cluster::{Cluster, NODE_IDS};
use crate::server::{Server, Topic};
use crate::stage::{Entrant, Stage};
use crate::wire::{has_succeeded, only};

pub fn produce(stage: &Stage, cluster: &mut Cluster) -> Result<()> {
    let entrant = Entrant::of(cluster, Produce::new(cluster, BATCH_16K));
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
        cluster.node_mut(leader).process.stop(Signal::SIGKILL)?;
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
    let request = produce::request(topic, iter::once((0, SINGLE.batch.encode(0))));
    let live = NODE_IDS.into_iter().filter(|&id| Some(id) != dead);
    let mut connections = live.map(|id| cluster.node(id).connect()).collect::<Result<Vec<_>>>()?;
    wait_for("a write to be acknowledged", ADMIN_POLL, || {
        for connection in &mut connections {
            let answer = connection.exchange(&request)?;
            let response: ProduceResponse = frame::decode_response(&answer, produce::VERSION)?;
            if has_succeeded(only(&only(&response.responses)?.partition_responses)?.error_code)? {
                return Ok(Some(()));
            }
        }
        Ok(None)
    })
}
