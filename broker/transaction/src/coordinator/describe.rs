//! Transactions as DescribeTransactions and ListTransactions show them.

use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::describe_transactions::{TopicData, TransactionState};

use super::Coordinator;
use crate::state::Transaction;

impl Coordinator {
    pub fn describe(&self, id: &str) -> Result<TransactionState, ErrorCode> {
        let slot = self.slots.get(id).ok_or(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND)?;
        let transaction = &slot.transaction;
        let topics = transaction.partitions.topics();
        Ok(TransactionState {
            error_code: ErrorCode::NONE,
            transactional_id: id.to_owned(),
            transaction_state: transaction.phase.name().to_owned(),
            transaction_timeout_ms: transaction.timeout_ms,
            transaction_start_time_ms: transaction.started_ms,
            producer_id: transaction.producer.id,
            producer_epoch: transaction.producer.epoch.0,
            topics: topics.map(|(topic, partitions)| TopicData { topic, partitions }).collect(),
        })
    }

    pub fn transactions(&self) -> impl Iterator<Item = (&str, &Transaction)> {
        self.slots.values().map(|slot| (&*slot.id, &slot.transaction))
    }
}
