//! ListTransactions, versions 0 to 2: the transactional ids that this node coordinates.
//!
//! - They can be filtered by state and by producer id, from version 1 by how long ago their last
//!   transaction began, and from version 2 by a regular expression that the whole id must match.
//! - If any coordinator cannot answer, the request fails, so that no list is silently incomplete.

use std::sync::Arc;

use foldhash::HashSet;
use ringlog_authorizer::{Operation, Resource};
use ringlog_coordinator::{Now, Pattern};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::list_transactions::*;
use ringlog_transaction::driver::Route;
use ringlog_transaction::{Coordinator, Phase, Transaction};

use super::Context;

pub(super) async fn handle(
    context: Context,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let listed = list(&context, &request).await;
    let mut unknown_state_filters = request.state_filters;
    unknown_state_filters.retain(|name| !Phase::NAMES.contains(&name.as_str()));
    match listed {
        Ok(transaction_states) => ListTransactionsResponse {
            unknown_state_filters,
            transaction_states,
            ..Default::default()
        },
        Err(error_code) => ListTransactionsResponse { error_code, ..Default::default() },
    }
}

async fn list(
    context: &Context,
    request: &ListTransactionsRequest,
) -> Result<Vec<TransactionState>, ErrorCode> {
    let coordinators = &context.services.transactions.coordinators;
    let filter = Arc::new(Filter::new(request)?);
    let ask = |route: Route| {
        let filter = filter.clone();
        coordinators.run(route, move |coordinator, now| filter.apply(coordinator, now))
    };
    let answers: Vec<_> = Route::all(&context.shard).into_iter().map(ask).collect();
    let mut listed: Vec<TransactionState> = Vec::new();
    for answer in answers {
        listed.extend(answer.await?);
    }
    listed.retain(|it| {
        context.holds(Operation::Describe, Resource::TransactionalId(&it.transactional_id))
    });
    Ok(listed)
}

struct Filter {
    phases: Vec<Phase>,
    /// All, if it is empty.
    producer_ids: HashSet<i64>,
    older_than_ms: Option<i64>,
    pattern: Option<Pattern>,
}

impl Filter {
    fn new(request: &ListTransactionsRequest) -> Result<Self, ErrorCode> {
        let states = &request.state_filters;
        let is_wanted =
            |phase: &Phase| states.is_empty() || states.iter().any(|name| name == phase.name());
        let pattern = request.transactional_id_pattern.as_deref().filter(|text| !text.is_empty());
        let pattern = pattern.map(Pattern::compile).transpose();
        Ok(Self {
            phases: Phase::ALL.into_iter().filter(is_wanted).collect(),
            producer_ids: request.producer_id_filters.iter().copied().collect(),
            older_than_ms: (request.duration_filter >= 0).then_some(request.duration_filter),
            pattern: pattern.or(Err(ErrorCode::INVALID_REGULAR_EXPRESSION))?,
        })
    }

    fn apply(&self, coordinator: &Coordinator, now: Now) -> Vec<TransactionState> {
        let passes =
            |&(id, Transaction { phase, producer, started_ms, .. }): &(&str, &Transaction)| {
                self.phases.contains(phase)
                    && (self.producer_ids.is_empty() || self.producer_ids.contains(&producer.id))
                    && self.older_than_ms.is_none_or(|age_ms| now.wall_ms - started_ms > age_ms)
                    && self.pattern.as_ref().is_none_or(|pattern| pattern.matches(id))
            };
        let listing = |(id, transaction): (&str, &Transaction)| TransactionState {
            transactional_id: id.to_owned(),
            producer_id: transaction.producer.id,
            transaction_state: transaction.phase.name().to_owned(),
        };
        coordinator.transactions().filter(passes).map(listing).collect()
    }
}
