//! The I/O of transactions: reaching a coordinator, its markers' way to the partitions, and the
//! verification of a transactional write. Partitions and coordinators of this node are reached through
//! their shard, and those of other nodes by Kafka's requests between brokers.

mod add_partitions;
mod append;
mod attempts;
mod marker_channel;
mod markers;
mod request;
mod runtime;
mod sender;
mod verification;

use std::rc::Rc;

use ringlog_group::driver::GroupRuntime;
use ringlog_runtime::spawn;
use ringlog_shard::{Mailboxes, Shard};

use add_partitions::AddPartitionsManager;
use marker_channel::MarkerChannel;

pub use add_partitions::{TransactionalWrite, add_or_verify_local};
pub use attempts::AttemptId;
pub use markers::{MarkerWrite, MarkerWriter};
pub use request::{fresh_producer_id, run_request};
pub use runtime::{Route, TransactionRuntime};
pub use verification::{VerificationError, Verifier};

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
        let states = Rc::<verification::VerificationStates>::default();
        let markers = MarkerWriter::new(shard, marker_mailboxes, groups.clone(), states.clone());
        let channel = Rc::new(MarkerChannel::new(shard, markers.clone()));
        let coordinators =
            TransactionRuntime::start(shard, coordinator_mailboxes, move |mut pending, active| {
                let channel = channel.clone();
                spawn(async move {
                    pending.partitions = channel.deliver(&pending).await;
                    active.run_if_active(|coordinator, now| coordinator.report(now, pending));
                });
            });
        let add_partitions = AddPartitionsManager::new(shard, coordinators.clone());
        let verifier = Verifier::new(shard, verifier_mailboxes, groups, states, add_partitions);
        Self { markers, coordinators, verifier }
    }
}
