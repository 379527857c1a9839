//! Filling the holes in a shard's logs from the other replicas, one partition at a time. Only what is missing is copied.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use ringlog_client::unstable::{Connection, ConnectionPool};
use ringlog_common::log_limited;
use ringlog_metadata::OffsetRanges;
use ringlog_protocol::messages::losses::FetchMissingResponse;
use ringlog_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset};
use ringlog_runtime::sync::Notify;
use ringlog_runtime::{sleep, spawn};
use ringlog_shard::{Partition, PartitionError, PartitionKey, Shard};
use ringlog_storage::Error;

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
        if partition.log().is_err() || !partition.replica().is_repairing() {
            return true;
        }
        // Retention may have passed the holes.
        if partition.machine().log_view().is_ok_and(|log| log.inner_holes().is_empty()) {
            self.reopen(partition);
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
                    self.reopen(partition);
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

    fn reopen(&self, partition: &Partition) {
        self.shard.step(partition, |it, effects| it.reopen(Arc::new(Error::Busy), effects));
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
        let (request, patcher) = {
            let machine = partition.machine();
            let (log, view) = (machine.log()?, machine.log_view()?);
            (machine.replica().request_for(hole.clone(), view, log.listed_offset()), log.patcher())
        };
        let response = connection.send(&request).await.map_err(peer::Failure::from)?;
        let FetchMissingResponse { error_code, leader_epoch, deleted_offset, offsets, records } =
            response;
        let offsets = offsets.offsets();
        if error_code != ErrorCode::NONE {
            return Err(peer::Failure::Rejected(error_code).into());
        } else if (hole.start + 1..=hole.end).contains(&deleted_offset) {
            let job =
                partition.log()?.delete_records_before(&mut self.shard.workspace(), deleted_offset);
            let job = job.map_err(PartitionError::from)?;
            self.shard.announce_start(partition);
            self.shard
                .disk_of(partition.key)
                .change(|| job.run())
                .await
                .flatten()
                .map_err(PartitionError::from)?;
            hole.start = deleted_offset;
        } else if !offsets.is_empty() && hole.start <= offsets.start && offsets.end <= hole.end {
            let patched = offsets.clone();
            self.shard
                .disk_of(partition.key)
                .change(move || patcher.patch(patched, &records))
                .await
                .flatten()
                .map_err(PartitionError::from)?;
            hole.start = offsets.end;
            tracing::info!(
                "{partition} has {} again, from node {node}",
                OffsetRanges([offsets].into_iter())
            );
        } else {
            return Ok(Outcome::Missing(leader_epoch));
        }
        Ok(Outcome::Filled)
    }
}
