//! InitProducerId, versions 0 to 5.
//!
//! - An idempotent producer gets a new id at epoch 0, also when it presents an old one, as in Kafka.
//! - There are no transactions. A transactional id gets `UNSUPPORTED_VERSION`, which clients take as final; the reply
//!   has no room for words, so the reason goes to the broker's log.

use std::sync::Once;

use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};

use super::Context;
use crate::metadata::Controller;

pub(super) async fn handle(
    context: Context,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let id = match request.transactional_id.as_deref() {
        Some("") => Err(ErrorCode::INVALID_REQUEST),
        Some(_) => {
            static EXPLAINED: Once = Once::new();
            EXPLAINED.call_once(|| {
                tracing::warn!("a producer has a transactional.id, but Ringlog has no transactions")
            });
            Err(ErrorCode::UNSUPPORTED_VERSION)
        }
        None if (request.producer_id == -1) != (request.producer_epoch == -1) => {
            Err(ErrorCode::INVALID_REQUEST)
        }
        // Every producer retries on this code.
        None => context
            .shard
            .control(Controller::next_producer_id)
            .await
            .or(Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)),
    };
    match id {
        Ok(producer_id) => {
            InitProducerIdResponse { producer_id, producer_epoch: 0, ..Default::default() }
        }
        Err(error_code) => {
            InitProducerIdResponse { error_code, producer_epoch: -1, ..Default::default() }
        }
    }
}
