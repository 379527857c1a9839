//! EndTxn, versions 0 to 5.
//!
//! - The answer leaves once the decision is stored. The markers follow, whatever fails.
//! - A repeated request gets the same answer, until the next transaction begins.
//! - Before version 5, one that could be a delayed copy of the last transaction's has to be sent twice.
//! - From version 5 the producer gets a new epoch, or a new id when the epochs are used up, and it
//!   may abort a transaction that has not begun.

use std::sync::Arc;

use ringlog_authorizer::Operation;
use ringlog_protocol::ProducerEpoch;
use ringlog_protocol::messages::end_txn::{EndTxnRequest, EndTxnResponse};
use ringlog_transaction::driver::run_request;
use ringlog_transaction::{EndTransaction, Producer};

use super::Context;
use super::transactional::{for_version, route, sender};

const FIRST_WITH_FENCED: i16 = 2;
const FIRST_ENDING_THE_EPOCH: i16 = 5;

pub(super) async fn handle(context: Context, request: EndTxnRequest) -> EndTxnResponse {
    let ending = EndTransaction {
        producer: Producer {
            id: request.producer_id,
            epoch: ProducerEpoch(request.producer_epoch),
        },
        committed: request.committed,
        ends_epoch: context.version >= FIRST_ENDING_THE_EPOCH,
    };
    let id = Arc::<str>::from(request.transactional_id);
    let sender = sender(&context);
    let next = async {
        run_request(
            &context.services.transactions.coordinators,
            route(&context, Operation::Write, &id)?,
            &id,
            move |coordinator, now, id, fresh_id| {
                if !ending.ends_epoch {
                    coordinator.check_sender(id, ending.producer, sender)?;
                }
                coordinator.end(now, id, ending, fresh_id)
            },
        )
        .await
    };
    match next.await {
        Ok(Producer { id, epoch }) => {
            EndTxnResponse { producer_id: id, producer_epoch: epoch.0, ..Default::default() }
        }
        Err(code) => {
            let error_code = for_version(code, &context, FIRST_WITH_FENCED);
            EndTxnResponse { error_code, ..Default::default() }
        }
    }
}
