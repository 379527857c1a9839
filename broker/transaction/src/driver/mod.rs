//! The I/O of transactions: reaching a coordinator, its markers' way to the partitions, and the
//! gate before a transactional write. Partitions and coordinators of this node are reached through
//! their shard, and those of other nodes by Kafka's requests between brokers.

mod append;
mod attempts;
mod consult;
mod courier;
mod delivery;
mod enlist;
mod gate;
mod markers;

use std::rc::Rc;
use std::sync::Arc;

use ringlog_coordinator::driver::{ActiveCoordinator, HostedCoordinator};
use ringlog_coordinator::{Now, driver};
use ringlog_metadata::TRANSACTIONS_TOPIC;
use ringlog_protocol::LeaderEpoch;
use ringlog_protocol::messages::add_partitions_to_txn::AddPartitionsToTxnTransaction;
use ringlog_protocol::messages::write_txn_markers::WritableTxnMarker;
use ringlog_runtime::spawn;
use ringlog_shard::Shard;

use super::{Coordinator, PendingMarkers};
use courier::Courier;

pub use append::append;
pub use attempts::Sent;
pub use consult::{consult, fresh_producer_id};
pub use enlist::{TransactionalWrite, enlist_here};
pub use gate::{VerificationError, admit};
pub use markers::{MarkerWrite, write_markers};

pub type Route = driver::CoordinatorRoute<Coordinator>;

/// Makes the shard coordinate the transactions of the partitions that it leads, once it has any.
pub fn start(shard: &Rc<Shard>) {
    shard.install(gate::Gate::default());
    shard.install(attempts::Attempts::default());
    // Apart, because a question about a partition may wait for markers, and must not be in their way.
    shard.install(Courier::<WritableTxnMarker>::default());
    shard.install(Courier::<AddPartitionsToTxnTransaction>::default());
    driver::start::<Coordinator>(shard);
}

impl HostedCoordinator for Coordinator {
    const TOPIC: &str = TRANSACTIONS_TOPIC;

    fn take_over(replay: Self::Replay, shard: &Shard, leader_epoch: LeaderEpoch, now: Now) -> Self {
        Self::new(replay, Arc::new(shard.config().transactions.clone()), leader_epoch, now)
    }

    fn run_errand(
        shard: &Rc<Shard>,
        mut dispatch: PendingMarkers,
        tenure: ActiveCoordinator<Self>,
    ) {
        let shard = shard.clone();
        spawn(async move {
            dispatch.partitions = delivery::deliver(&shard, &dispatch).await;
            tenure.visit(|coordinator, now| coordinator.report(now, dispatch));
        });
    }
}
