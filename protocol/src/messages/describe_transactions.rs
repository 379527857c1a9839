//! DescribeTransactions: what a coordinator knows about transactional ids.

use crate::{ErrorCode, api::api, wire_structs};

api!(
    DESCRIBE_TRANSACTIONS: DescribeTransactionsRequest => DescribeTransactionsResponse,
    versions 0..=0, flexible 0..
);

wire_structs! {
    pub struct DescribeTransactionsRequest {
        transactional_ids: Vec<String>,
    }

    pub struct DescribeTransactionsResponse {
        throttle_time_ms: i32,
        transaction_states: Vec<TransactionState>,
    }

    pub struct TransactionState {
        error_code: ErrorCode,
        transactional_id: String,
        transaction_state: String,
        transaction_timeout_ms: i32,
        transaction_start_time_ms: i64,
        producer_id: i64,
        producer_epoch: i16,
        topics: Vec<TopicData>,
    }

    pub struct TopicData {
        topic: String,
        partitions: Vec<i32>,
    }
}
