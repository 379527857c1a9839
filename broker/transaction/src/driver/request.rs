//! Putting a request to a coordinator of this node, and seeing to the two things that it may have
//! to wait for: a new producer id, and the markers of the transaction before.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ringlog_coordinator::Now;
use ringlog_protocol::ErrorCode;
use ringlog_runtime::timeout;
use ringlog_shard::Shard;

use super::runtime::{Route, TransactionRuntime};
use crate::{Coordinator, TransactionError};

/// How long a request waits for markers before its client is told to try again. They usually take
/// one round of replication, which is far less than a client's pause between attempts.
const MARKER_TIMEOUT: Duration = Duration::from_millis(100);

/// `request` is given the transactional id, and a fresh producer id if it has asked for one.
pub async fn run_request<T: Send + 'static>(
    runtime: &Rc<TransactionRuntime>,
    route: Route,
    id: &Arc<str>,
    request: impl Fn(&mut Coordinator, Now, &str, Option<i64>) -> Result<T, TransactionError>
    + Clone
    + Send
    + 'static,
) -> Result<T, ErrorCode> {
    let (mut fresh_id, mut has_waited) = (None, false);
    loop {
        let (request, key) = (request.clone(), id.clone());
        let attempt = runtime.run(route, move |machine, now| request(machine, now, &key, fresh_id));
        match attempt.await? {
            Ok(answer) => return Ok(answer),
            Err(TransactionError::NeedsProducerId) => {
                fresh_id = Some(fresh_producer_id(runtime.shard()).await?)
            }
            Err(TransactionError::Code(ErrorCode::CONCURRENT_TRANSACTIONS)) if !has_waited => {
                let key = id.clone();
                let markers = runtime
                    .park(route, move |machine, _, token| machine.await_markers(&key, token));
                // However the wait ends, the next attempt finds out where things stand.
                let _ = timeout(MARKER_TIMEOUT, markers).await;
                has_waited = true;
            }
            Err(TransactionError::Code(code)) => return Err(code),
        }
    }
}

pub async fn fresh_producer_id(shard: &Shard) -> Result<i64, ErrorCode> {
    // Every producer retries on this code.
    shard.next_producer_id().await.or(Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS))
}
