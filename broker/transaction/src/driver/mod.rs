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
mod runtime;

use std::rc::Rc;

use ringlog_group::driver::GroupRuntime;
use ringlog_runtime::spawn;
use ringlog_shard::{Mailboxes, Shard};

use delivery::MarkerChannel;
use enlist::AddPartitionsManager;

pub use attempts::Sent;
pub use consult::{consult, fresh_producer_id};
pub use enlist::{TransactionalWrite, enlist_here};
pub use gate::{VerificationError, Verifier};
pub use markers::{MarkerWrite, MarkerWriter};
pub use runtime::{Route, TransactionRuntime};

/// One shard's part in transactions.
pub struct Transactions {
    pub markers: Rc<MarkerWriter>,
    pub coordinators: Rc<TransactionRuntime>,
    pub verifier: Rc<Verifier>,
}

impl Transactions {
    /// Makes the shard coordinate the transactions of the partitions that it leads, once it has any.
    pub fn start(
        shard: &Rc<Shard>,
        groups: Rc<GroupRuntime>,
        marker_mailboxes: Mailboxes<MarkerWriter>,
        coordinator_mailboxes: Mailboxes<TransactionRuntime>,
        verifier_mailboxes: Mailboxes<Verifier>,
    ) -> Self {
        let gate = Rc::<gate::Gate>::default();
        let markers = MarkerWriter::new(shard, marker_mailboxes, groups.clone(), gate.clone());
        let channel = Rc::new(MarkerChannel::new(shard, markers.clone()));
        let coordinators =
            TransactionRuntime::start(shard, coordinator_mailboxes, move |mut dispatch, tenure| {
                let channel = channel.clone();
                spawn(async move {
                    dispatch.partitions = channel.deliver(&dispatch).await;
                    tenure.visit(|coordinator, now| coordinator.report(now, dispatch));
                });
            });
        let add_partitions = AddPartitionsManager::new(shard, coordinators.clone());
        let verifier = Verifier::new(shard, verifier_mailboxes, groups, gate, add_partitions);
        Self { markers, coordinators, verifier }
    }
}
