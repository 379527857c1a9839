//! ListTransactions: the transactional ids that one broker coordinates.

use crate::{ErrorCode, api::api, wire_structs};

api!(
    LIST_TRANSACTIONS: ListTransactionsRequest => ListTransactionsResponse,
    versions 0..=2, flexible 0..
);

wire_structs! {
    pub struct ListTransactionsRequest {
        state_filters: Vec<String>,
        producer_id_filters: Vec<i64>,
        /// Only transactions that began more than this many milliseconds ago.
        duration_filter: i64 [1..] = -1,
        transactional_id_pattern: Option<String> [2..],
    }

    pub struct ListTransactionsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        unknown_state_filters: Vec<String>,
        transaction_states: Vec<TransactionState>,
    }

    pub struct TransactionState {
        transactional_id: String,
        producer_id: i64,
        transaction_state: String,
    }
}
