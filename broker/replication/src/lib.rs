//! The followers' side of replication. Each shard has one fetcher for every node that leads some of
//! its partitions. Nodes with the same number of shards give partitions the same homes, so a fetcher's
//! connection soon moves to the one shard of the leader that has them all, but for those that either
//! node has handed over.

mod fetcher;
mod handler;
mod partition_states;
mod peer;
mod repair;
mod response;

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use ringlog_client::unstable::run_fetch_loop;
use ringlog_protocol::NodeId;
use ringlog_runtime::spawn;
use ringlog_shard::{Partition, PartitionKey, Shard};

use self::fetcher::ReplicaFetcher;
use self::handler::FollowerHandler;

/// Which leader each of a shard's followers fetches from, and by what means.
#[derive(Default)]
struct ReplicaFetcherManager {
    by_leader: RefCell<HashMap<NodeId, Rc<ReplicaFetcher>>>,
    by_partition: RefCell<HashMap<PartitionKey, Rc<ReplicaFetcher>>>,
}

/// Makes the shard's replicas follow their leaders, as soon as it has any that do not lead.
pub fn start(shard: &Rc<Shard>) {
    let manager = Rc::new(ReplicaFetcherManager::default());
    shard.on_role(move |shard, partition| manager.on_role_change(shard, partition));
    repair::start(shard);
}

impl ReplicaFetcherManager {
    fn on_role_change(self: &Rc<Self>, shard: &Rc<Shard>, partition: &Rc<Partition>) {
        let mut by_partition = self.by_partition.borrow_mut();
        if let Some(fetcher) = by_partition.remove(&partition.key) {
            fetcher.states().remove(partition.key);
            fetcher.wake();
        }
        if let Some(leader) = partition.replica().source() {
            let mut by_leader = self.by_leader.borrow_mut();
            let fetcher =
                by_leader.entry(leader).or_insert_with(|| self.start_fetcher(shard, leader));
            fetcher.states().add(partition.clone());
            fetcher.wake();
            by_partition.insert(partition.key, fetcher.clone());
        }
    }

    fn start_fetcher(self: &Rc<Self>, shard: &Rc<Shard>, leader: NodeId) -> Rc<ReplicaFetcher> {
        let fetcher = Rc::new(ReplicaFetcher::new(shard.clone(), leader));
        let (manager, mut handler) = (self.clone(), FollowerHandler::new(fetcher.clone()));
        spawn(async move {
            run_fetch_loop(&mut handler).await;
            manager.by_leader.borrow_mut().remove(&leader);
        });
        fetcher
    }
}
