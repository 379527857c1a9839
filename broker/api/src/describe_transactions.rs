//! DescribeTransactions, version 0.
//!
//! - Each id has an outcome of its own. One that is named again is skipped, so that a few bytes
//!   cannot ask for a large answer many times over.
//! - While a transaction is ending, all of its partitions are listed, with their marker or without.

use foldhash::HashSet;
use ringlog_authorizer::{Operation, Resource};
use ringlog_protocol::messages::describe_transactions::*;
use ringlog_runtime::yield_now;
use ringlog_transaction::Coordinator;

use super::Context;
use super::transactional::route;

/// How many ids of one request are with their coordinators at once.
const IDS_IN_FLIGHT: usize = 256;

pub(super) async fn handle(
    context: Context,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let mut seen = HashSet::default();
    let ids: Vec<_> = request.transactional_ids.iter().filter(|&id| seen.insert(id)).collect();
    let ask = |&id: &&String| {
        let key = id.clone();
        let describe = move |coordinator: &mut Coordinator, _| coordinator.describe(&key);
        route(&context, Operation::Describe, id)
            .map(|route| context.services.transactions.coordinators.run(route, describe))
    };
    let mut transaction_states = Vec::with_capacity(ids.len());
    for round in ids.chunks(IDS_IN_FLIGHT) {
        let answers: Vec<_> = round.iter().map(ask).collect();
        for (&id, answer) in round.iter().zip(answers) {
            let refused = |error_code| TransactionState {
                error_code,
                transactional_id: id.clone(),
                ..Default::default()
            };
            let mut state = async { answer?.await? }.await.unwrap_or_else(refused);
            state
                .topics
                .retain(|it| context.holds(Operation::Describe, Resource::Topic(&it.topic)));
            transaction_states.push(state);
        }
        yield_now().await;
    }
    DescribeTransactionsResponse { transaction_states, ..Default::default() }
}
