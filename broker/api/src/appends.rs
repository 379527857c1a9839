//! A Produce request's batches, through the [validator](super::validator) and to their partitions' owners.
//!
//! Nearly always all of them are validated and sent before the request first waits. From the first batch that cannot be,
//! the rest go to a task that takes its turn in the connection's [queue](super::client::write_queue), as do those of
//! later requests until that is empty. That is also where batches wait while their partition is being handed over.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_lite::future::zip;
use ringlog_common::clock::now_ms;
use ringlog_metadata::Topic;
use ringlog_runtime::spawn;
use ringlog_runtime::sync::oneshot;
use ringlog_shard::{Acks, Appended, PartitionKey, ShardedRequest};
use ringlog_storage::ValidatedBatch;
use ringlog_transaction::driver::{TransactionalWrite, VerificationError};

use super::Context;
use super::client::write_queue::Place;

/// Once recompression has added this much to a connection's unacknowledged batches, the next waits for them. The budget
/// for requests has counted only what came in.
const GROWN_MAX_BYTES: usize = 4 << 20;

type Ready = ShardedRequest<(PartitionKey, ValidatedBatch)>;
type Waiting = Vec<(Arc<Topic>, PartitionKey, Bytes)>;
pub(super) type Results = Appended<VerificationError>;

pub(super) struct Appends {
    ready: Ready,
    waiting: Waiting,
    untimed_bytes: usize,
    now_ms: i64,
}

impl Appends {
    #[inline]
    pub(super) fn with_capacity(capacity: usize) -> Self {
        let ready = ShardedRequest::with_capacity(capacity);
        Self { ready, waiting: Vec::new(), untimed_bytes: 0, now_ms: now_ms() }
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        context: &Context,
        topic: &Arc<Topic>,
        (owner, key): (usize, PartitionKey),
        mut bytes: Bytes,
    ) {
        if self.waiting.is_empty()
            && context.client.writes.is_empty()
            && !context.shard.is_in_transit(key)
        {
            let (validator, config) = (&context.services.validator, &topic.config.log);
            match validator.try_now(bytes, config, self.now_ms, &mut self.untimed_bytes) {
                Ok(batch) => return self.ready.push(owner, (key, batch)),
                Err(postponed) => bytes = postponed,
            }
        }
        self.waiting.push((topic.clone(), key, bytes));
    }

    /// Returns one result for each batch, in order. It must be polled before the connection's next request starts.
    #[inline]
    pub(super) async fn finish(
        self,
        context: &Context,
        txn_write: Option<TransactionalWrite>,
        acks: Acks,
    ) -> Results {
        let later = (!self.waiting.is_empty())
            .then(|| postpone(context.clone(), self.waiting, txn_write.clone(), acks));
        let mut results = send(context, self.ready, txn_write, acks).await;
        if let Some(later) = later {
            // The task is dropped unfinished only when the broker is stopping.
            let Ok(later) = later.await else { return std::future::pending().await };
            results.extend(later);
        }
        results
    }
}

/// Sends the batches when it is first polled.
#[inline]
async fn send(
    context: &Context,
    ready: Ready,
    txn_write: Option<TransactionalWrite>,
    acks: Acks,
) -> Results {
    let sender = context.shard.index();
    if let Some(txn_write) = txn_write {
        let verifier = &context.services.transactions.verifier;
        let appended = ready.gather(verifier, move |verifier, batches, reply| {
            verifier.append(txn_write, batches, acks, sender, reply);
        });
        return appended.await;
    }
    let appended = ready.gather(&context.shard, move |shard, batches, reply| {
        shard.append(batches, acks, shard.hop_from(sender), reply);
    });
    let Appended { results, times } = appended.await;
    Appended { results: results.into_iter().map(|result| Ok(result?)).collect(), times }
}

/// A task of its own goes on while the connection waits for the answers before this one.
#[cold]
fn postpone(
    context: Context,
    waiting: Waiting,
    txn_write: Option<TransactionalWrite>,
    acks: Acks,
) -> oneshot::Receiver<Results> {
    let (place, (reply, results)) = (context.client.writes.join(), oneshot::channel());
    spawn(async move {
        let is_wanted = || !reply.is_canceled();
        let results = append_in_turn(&context, place, waiting, txn_write, acks, is_wanted).await;
        let _ = reply.send(results);
    });
    results
}

async fn append_in_turn(
    context: &Context,
    mut place: Place,
    waiting: Waiting,
    txn_write: Option<TransactionalWrite>,
    mut acks: Acks,
    is_wanted: impl Fn() -> bool,
) -> Results {
    let (shard, queue) = (&context.shard, &context.client.writes);
    let (mut results, mut validated, mut grown_bytes) = (Results::default(), Vec::new(), 0);
    // Owners are looked up only now, since a partition may have moved during the wait.
    let route = async |validated: Vec<(Arc<Topic>, PartitionKey, ValidatedBatch)>| {
        shard.await_placement_of(|moving| validated.iter().any(|(_, key, _)| *key == moving)).await;
        let mut ready = ShardedRequest::with_capacity(validated.len());
        for (topic, key, batch) in validated {
            ready.push(shard.owner(&topic, key.index), (key, batch));
        }
        ready
    };
    place.await_turn().await;
    for (topic, key, bytes) in waiting.into_iter().take_while(|_| is_wanted()) {
        let size_bytes = bytes.len();
        let batch = context.services.validator.validate(shard, bytes, &topic.config.log).await;
        let growth = batch.bytes().len().saturating_sub(size_bytes);
        validated.push((topic, key, batch));
        grown_bytes += growth;
        queue.grown_bytes.update(|all| all + growth);
        if growth > 0 && queue.grown_bytes.get() > GROWN_MAX_BYTES {
            let (ready, began) = (route(std::mem::take(&mut validated)).await, Instant::now());
            results.extend(send(context, ready, txn_write.clone(), acks).await);
            queue.grown_bytes.update(|all| all - std::mem::take(&mut grown_bytes));
            if let Acks::All { timeout_ms } = &mut acks {
                *timeout_ms = (*timeout_ms - began.elapsed().as_millis() as i64).max(0);
            }
        }
    }
    let sent = send(context, route(validated).await, txn_write, acks);
    results.extend(zip(sent, async { queue.leave(place) }).await.0);
    queue.grown_bytes.update(|all| all - grown_bytes);
    results
}
