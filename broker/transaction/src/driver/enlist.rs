//! Making sure with a transaction's coordinator, wherever it runs, that partitions belong to it.

use std::rc::Rc;
use std::sync::Arc;

use ringlog_coordinator::partition_of;
use ringlog_metadata::TRANSACTIONS_TOPIC;
use ringlog_protocol::messages::add_partitions_to_txn::*;
use ringlog_protocol::{ErrorCode, LeaderEpoch};
use ringlog_shard::Shard;

use super::consult::consult;
use super::courier::{Courier, Parcel};
use super::runtime::{Route, TransactionRuntime};
use crate::{ClientConnection, Partitions, Producer};

/// What a write says about its transaction.
#[derive(Clone, Debug)]
pub struct TransactionalWrite {
    pub id: Arc<str>,
    pub producer: Producer,
    /// Whether its partitions are to be added. Otherwise the client must have added them.
    pub adds: bool,
}

/// One shard's way to the coordinators of transactions, on this node and on others.
pub struct AddPartitionsManager {
    shard: Rc<Shard>,
    local: Rc<TransactionRuntime>,
    remote: Courier<AddPartitionsToTxnTransaction>,
}

impl AddPartitionsManager {
    pub fn new(shard: &Rc<Shard>, local: Rc<TransactionRuntime>) -> Self {
        Self { shard: shard.clone(), local, remote: Courier::new(shard) }
    }

    /// Returns those of `partitions` that are not in the transaction. No coordinator before `least_epoch` is asked, since
    /// it may take a transaction for open that its successor has ended.
    pub async fn enlist(
        &self,
        claim: &TransactionalWrite,
        partitions: Partitions,
        least_epoch: LeaderEpoch,
    ) -> Result<Partitions, ErrorCode> {
        let (shard, image) = (&self.shard, self.shard.image());
        let topic = image.topic(TRANSACTIONS_TOPIC).ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
        let index = partition_of(&claim.id, topic.partitions.len());
        let coordinator = &topic.partitions[index as usize];
        if coordinator.leader_epoch < least_epoch {
            return Err(ErrorCode::NOT_COORDINATOR);
        }
        let node_id = coordinator.leader;
        if node_id == shard.config().node_id {
            let route = Route::to_partition(shard, index)?;
            return enlist_here(&self.local, route, claim, partitions, None).await;
        }
        let topic = |(name, partitions)| AddPartitionsToTxnTopic { name, partitions };
        let question = AddPartitionsToTxnTransaction {
            transactional_id: claim.id.to_string(),
            producer_id: claim.producer.id,
            producer_epoch: claim.producer.epoch,
            verify_only: !claim.adds,
            topics: partitions.topics().map(topic).collect(),
        };
        let answer = self.remote.send(node_id, question).await;
        let mut strangers = Partitions::default();
        for topic in answer.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?.topic_results {
            for result in topic.results_by_partition {
                match result.partition_error_code {
                    ErrorCode::NONE => {}
                    ErrorCode::TRANSACTION_ABORTABLE => {
                        strangers.insert(&topic.name, result.partition_index);
                    }
                    code => return Err(code),
                }
            }
        }
        Ok(strangers)
    }
}

/// [`AddPartitionsManager::enlist`], with a coordinator of this node. `sender` is the producer's connection, if the producer itself asks.
pub async fn enlist_here(
    runtime: &Rc<TransactionRuntime>,
    route: Route,
    claim: &TransactionalWrite,
    partitions: Partitions,
    sender: Option<ClientConnection>,
) -> Result<Partitions, ErrorCode> {
    let (&TransactionalWrite { producer, adds, .. }, partitions) = (claim, Arc::new(partitions));
    consult(runtime, route, &claim.id, move |coordinator, now, id, _| {
        if !adds {
            return Ok(coordinator.verify(id, producer, &partitions)?);
        }
        coordinator.add(now, id, producer, &partitions)?;
        sender.into_iter().for_each(|sender| coordinator.trust(id, sender));
        Ok(Partitions::default())
    })
    .await
}

impl Parcel for AddPartitionsToTxnTransaction {
    type Request = AddPartitionsToTxnRequest;
    type Receipt = AddPartitionsToTxnResult;

    fn pack(transactions: Vec<Self>) -> AddPartitionsToTxnRequest {
        AddPartitionsToTxnRequest { transactions, ..Default::default() }
    }

    fn unpack(response: AddPartitionsToTxnResponse) -> Vec<AddPartitionsToTxnResult> {
        response.results_by_transaction
    }
}
