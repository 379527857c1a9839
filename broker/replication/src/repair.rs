//! Filling the holes in a shard's logs from the other replicas, one partition at a time. Only what is missing is copied.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use ringlog_client::unstable::{Connection, ConnectionPool};
use ringlog_common::log_limited;
use ringlog_metadata::OffsetRanges;
use ringlog_partition::{RepairJob, RepairResult};
use ringlog_protocol::{LeaderEpoch, NodeId, Offset};
use ringlog_runtime::sync::Notify;
use ringlog_runtime::{sleep, spawn};
use ringlog_shard::{Partition, PartitionError, PartitionKey, Shard};

use super::peer;

/// How soon replicas that were down, or could not answer, are asked again.
const ROUND_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Peer(#[from] peer::Failure),
    #[error(transparent)]
    Local(#[from] PartitionError),
}

/// What came of asking one replica for all the holes.
enum Outcome {
    Filled,
    /// With the epoch in which it leads, if it does.
    Missing(LeaderEpoch),
}

struct HoleRepairer {
    shard: Rc<Shard>,
    damaged: RefCell<HashMap<PartitionKey, Rc<Partition>>>,
    added: Notify,
}

pub(super) fn start(shard: &Rc<Shard>) {
    let repairer = Rc::new(HoleRepairer {
        shard: shard.clone(),
        damaged: RefCell::default(),
        added: Notify::new(),
    });
    spawn(repairer.clone().run());
    shard.on_role(move |_, partition| {
        if partition.replica().is_repairing() {
            repairer.damaged.borrow_mut().insert(partition.key, partition.clone());
            repairer.added.notify();
        }
    });
}

impl HoleRepairer {
    async fn run(self: Rc<Self>) {
        while !self.shard.is_stopping() {
            self.added.until(|| !self.damaged.borrow().is_empty()).await;
            // A node that cannot be reached is waited for only once in a round.
            let (pool, mut unreachable) = (peer::pool(&self.shard), HashSet::default());
            for partition in self.damaged.take().into_values() {
                if !self.repair(&partition, &pool, &mut unreachable).await {
                    self.damaged.borrow_mut().entry(partition.key).or_insert(partition);
                }
            }
            sleep(ROUND_INTERVAL).await;
        }
    }

    /// Says whether there is nothing more to do. A log that has changed is opened again, as a new replica.
    async fn repair(
        &self,
        partition: &Rc<Partition>,
        pool: &ConnectionPool,
        unreachable: &mut HashSet<NodeId>,
    ) -> bool {
        let image = self.shard.image();
        let Some(state) = image.partition(partition.key) else { return true };
        if self.holes_to_fill(partition).is_empty() {
            return true;
        }
        let sources = partition.replica().repair_sources(state);
        for node in
            sources.into_iter().filter(|&node| image.broker(node).is_some_and(|it| !it.fenced))
        {
            if unreachable.contains(&node) {
                continue;
            }
            let has_changed = match self.fill_holes(partition, node, pool).await {
                Ok(Outcome::Filled) => Ok(true),
                Ok(Outcome::Missing(epoch)) => self.note_lack(partition, node, epoch).await,
                Err(failure) => Err(failure),
            };
            match has_changed {
                Ok(true) => {
                    self.shard.step(partition, |it, effects| it.finish_repair(effects));
                    return true;
                }
                Ok(false) => {}
                Err(failure) => {
                    log_limited!(warn, "cannot repair {partition} from node {node} yet: {failure}");
                    if matches!(failure, Failure::Peer(peer::Failure::Network(_))) {
                        unreachable.insert(node);
                    }
                }
            }
        }
        false
    }

    fn holes_to_fill(&self, partition: &Partition) -> Vec<Range<Offset>> {
        self.shard.step(partition, |machine, effects| machine.holes_to_fill(effects))
    }

    /// Says whether the log has been cut, because `node` has nothing for its holes.
    async fn note_lack(
        &self,
        partition: &Partition,
        node: NodeId,
        epoch: LeaderEpoch,
    ) -> Result<bool, Failure> {
        let plan = self.shard.step(partition, |machine, _| machine.lacked_by(node, epoch))?;
        let Some(plan) = plan else { return Ok(false) };
        Ok(self.shard.truncate(partition, plan).await.map(|()| true)?)
    }

    async fn fill_holes(
        &self,
        partition: &Partition,
        node: NodeId,
        pool: &ConnectionPool,
    ) -> Result<Outcome, Failure> {
        let address = peer::address(&self.shard, node)?;
        let connection = &pool.get(&address).await.map_err(peer::Failure::from)?;
        let holes = partition.machine().log_view()?.inner_holes().to_vec();
        let mut outcome = Outcome::Missing(LeaderEpoch::NONE);
        for mut hole in holes {
            while !hole.is_empty() {
                match (self.fetch_missing(partition, node, connection, &mut hole).await, &outcome) {
                    (Ok(Outcome::Missing(_)), Outcome::Filled) => break,
                    (Ok(Outcome::Filled), _) => outcome = Outcome::Filled,
                    (Ok(missing), _) => {
                        outcome = missing;
                        break;
                    }
                    (Err(_), Outcome::Filled) => return Ok(outcome),
                    (Err(failure), _) => return Err(failure),
                }
            }
        }
        Ok(outcome)
    }

    /// Fills the first part of `hole` that the node has, and moves its start past that.
    async fn fetch_missing(
        &self,
        partition: &Partition,
        node: NodeId,
        connection: &Connection,
        hole: &mut Range<Offset>,
    ) -> Result<Outcome, Failure> {
        let request = partition.machine().request_missing(hole.clone())?;
        let response = connection.send(&request).await.map_err(peer::Failure::from)?;
        let result = self.shard.step(partition, |machine, _| {
            machine.handle_missing(&mut self.shard.workspace(), hole.clone(), response)
        });
        let job = match result? {
            RepairResult::Filled(job) => job,
            RepairResult::Missing(leader_epoch) => return Ok(Outcome::Missing(leader_epoch)),
            RepairResult::Rejected(code) => return Err(peer::Failure::Rejected(code).into()),
        };
        let (end_offset, patched) = match &job {
            RepairJob::Delete(_, start_offset) => {
                self.shard.announce_start(partition);
                (*start_offset, None)
            }
            RepairJob::Patch(_, offsets, _) => (offsets.end, Some(offsets.clone())),
        };
        let done = self.shard.disk_of(partition.key).change(|| job.run()).await;
        done.flatten().map_err(PartitionError::from)?;
        if let Some(offsets) = patched.map(|offsets| OffsetRanges([offsets].into_iter())) {
            tracing::info!("{partition} has {offsets} again, from node {node}");
        }
        hole.start = end_offset;
        Ok(Outcome::Filled)
    }
}
