//! Making sure with a transaction's coordinator, wherever it runs, that partitions belong to it.

use std::rc::Rc;
use std::sync::Arc;

use ringlog_coordinator::partition_of;
use ringlog_metadata::TRANSACTIONS_TOPIC;
use ringlog_protocol::messages::add_partitions_to_txn::*;
use ringlog_protocol::{ErrorCode, LeaderEpoch};
use ringlog_shard::Shard;

use super::request::run_request;
use super::runtime::{Route, TransactionRuntime};
use super::sender::{InterBrokerSender, RequestItem};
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
    remote: InterBrokerSender<AddPartitionsToTxnTransaction>,
}

impl AddPartitionsManager {
    pub fn new(shard: &Rc<Shard>, local: Rc<TransactionRuntime>) -> Self {
        Self { shard: shard.clone(), local, remote: InterBrokerSender::new(shard) }
    }

    /// Returns those of `partitions` that are not in the transaction. No coordinator before `least_epoch` is asked, since
    /// it may take a transaction for open that its successor has ended.
    pub async fn add_or_verify(
        &self,
        txn_write: &TransactionalWrite,
        partitions: Partitions,
        least_epoch: LeaderEpoch,
    ) -> Result<Partitions, ErrorCode> {
        let (shard, image) = (&self.shard, self.shard.image());
        let topic = image.topic(TRANSACTIONS_TOPIC).ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
        let index = partition_of(&txn_write.id, topic.partitions.len());
        let coordinator = &topic.partitions[index as usize];
        if coordinator.leader_epoch < least_epoch {
            return Err(ErrorCode::NOT_COORDINATOR);
        }
        let node_id = coordinator.leader;
        if node_id == shard.config().node_id {
            let route = Route::to_partition(shard, index)?;
            return add_or_verify_local(&self.local, route, txn_write, partitions, None).await;
        }
        let topic = |(name, partitions)| AddPartitionsToTxnTopic { name, partitions };
        let transaction = AddPartitionsToTxnTransaction {
            transactional_id: txn_write.id.to_string(),
            producer_id: txn_write.producer.id,
            producer_epoch: txn_write.producer.epoch.0,
            verify_only: !txn_write.adds,
            topics: partitions.topics().map(topic).collect(),
        };
        let answer = self.remote.send(node_id, transaction).await;
        let mut missing = Partitions::default();
        for topic in answer.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?.topic_results {
            for result in topic.results_by_partition {
                match result.partition_error_code {
                    ErrorCode::NONE => {}
                    ErrorCode::TRANSACTION_ABORTABLE => {
                        missing.insert(&topic.name, result.partition_index);
                    }
                    code => return Err(code),
                }
            }
        }
        Ok(missing)
    }
}

/// [`AddPartitionsManager::add_or_verify`], with a coordinator of this node.
/// `sender` is the producer's connection, if the producer itself asks.
pub async fn add_or_verify_local(
    runtime: &Rc<TransactionRuntime>,
    route: Route,
    txn_write: &TransactionalWrite,
    partitions: Partitions,
    sender: Option<ClientConnection>,
) -> Result<Partitions, ErrorCode> {
    let (&TransactionalWrite { producer, adds, .. }, partitions) =
        (txn_write, Arc::new(partitions));
    run_request(runtime, route, &txn_write.id, move |coordinator, now, id, _| {
        if !adds {
            return Ok(coordinator.verify(id, producer, &partitions)?);
        }
        coordinator.add(now, id, producer, &partitions)?;
        sender.into_iter().for_each(|sender| coordinator.trust(id, sender));
        Ok(Partitions::default())
    })
    .await
}

impl RequestItem for AddPartitionsToTxnTransaction {
    type Request = AddPartitionsToTxnRequest;
    type ItemResult = AddPartitionsToTxnResult;

    fn to_request(transactions: Vec<Self>) -> AddPartitionsToTxnRequest {
        AddPartitionsToTxnRequest { transactions, ..Default::default() }
    }

    fn results(response: AddPartitionsToTxnResponse) -> Vec<AddPartitionsToTxnResult> {
        response.results_by_transaction
    }
}
