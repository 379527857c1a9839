//! A producer's transactional batches and offsets, through [verification](super::verification) and into their logs.

use std::rc::Rc;

use ringlog_common::clock::now_ms;
use ringlog_coordinator::Now;
use ringlog_group::driver::Route;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::batch::{Batch, BatchHeader, ProducerStamp};
use ringlog_runtime::spawn;
use ringlog_shard::{Acks, Answer, Appended, PartitionKey, Reply, Shard, Sharded};
use ringlog_storage::ValidatedBatch;

use super::add_partitions::TransactionalWrite;
use super::verification::{VerificationError, Verifier};

impl Verifier {
    /// [`Shard::append`], for batches that all carry the write's producer id and epoch, and have just come
    /// from shard `sender`.
    pub fn append(
        self: &Rc<Self>,
        txn_write: TransactionalWrite,
        mut batches: Vec<(PartitionKey, ValidatedBatch)>,
        acks: Acks,
        sender: usize,
        reply: Reply<Appended<VerificationError>>,
    ) {
        let hop = self.shard.hop_from(sender);
        let keys = batches.iter().map(|(key, _)| *key).collect();
        let has_own_epoch = txn_write.adds;
        self.when_verified(txn_write, keys, move |shard, mut verifications| {
            let mut each = verifications.iter_mut();
            batches.retain(|(key, batch)| {
                let bytes = batch.bytes();
                let verified = each.next().expect("one result for each batch");
                if has_own_epoch
                    && matches!(verified, Ok(()) | Err(VerificationError::Unconfirmed(_)))
                {
                    await_first_sequence(shard, *key, bytes);
                }
                if verified.is_err() {
                    handle_refused_batch(shard, *key, bytes, verified);
                }
                verified.is_ok()
            });
            let appended = shard.remote(|reply| shard.append(batches, acks, hop, reply));
            spawn(async move {
                let Appended { results, times } = appended.await;
                let mut results = results.into_iter();
                let mut next = |()| Ok(results.next().expect("one result for each batch")?);
                let results = verifications.into_iter().map(|it| it.and_then(&mut next)).collect();
                reply.send(Appended { results, times });
            });
        });
    }

    /// Runs `work` on a group's coordinator, if the group's partition belongs to the transaction.
    pub fn run_on_group<T: Send + 'static>(
        self: &Rc<Self>,
        txn_write: TransactionalWrite,
        route: Route,
        work: impl FnOnce(&mut ringlog_group::Coordinator, Now) -> T + Send + 'static,
    ) -> Answer<Result<Answer<Result<T, ErrorCode>>, VerificationError>> {
        self.ask(route.owner, move |verifier, reply| {
            let groups = verifier.groups.clone();
            verifier.when_verified(txn_write, vec![route.key], move |_, mut verifications| {
                reply.send(verifications.remove(0).map(|()| groups.run(route, work)));
            });
        })
    }
}

/// A transaction with an epoch of its own numbers its batches from zero, so a later one cannot be
/// its first, even in a log that has never heard of the producer.
fn await_first_sequence(shard: &Shard, key: PartitionKey, bytes: &[u8]) {
    if let Ok(header) = BatchHeader::parse(bytes)
        && header.base_sequence() != 0
        && let Ok(partition) = shard.led_partition(key)
        && let Ok(mut log) = partition.log()
        && !log.has_open_transaction(header.producer_id(), header.producer_epoch())
    {
        log.expect_batch(ProducerStamp { base_sequence: 0, ..stamp_of(header) }, now_ms());
    }
}

fn stamp_of(header: &BatchHeader) -> ProducerStamp {
    let (id, epoch) = (header.producer_id(), header.producer_epoch());
    ProducerStamp { id, epoch, base_sequence: header.base_sequence() }
}

#[cold]
fn handle_refused_batch(
    shard: &Shard,
    key: PartitionKey,
    bytes: &[u8],
    verified: &mut Result<(), VerificationError>,
) {
    let Some(batch) = Batch::parse(bytes).ok().filter(|it| it.verify_checksum().is_ok()) else {
        // What it claims means nothing. The log will refuse it as damaged.
        return *verified = Ok(());
    };
    // The client will send it again, and its next batch must not be taken for its first meanwhile.
    if let Err(VerificationError::Unconfirmed(_)) = verified
        && let Ok(partition) = shard.led_partition(key)
        && let Ok(mut log) = partition.log()
    {
        log.expect_batch(stamp_of(batch.header()), now_ms());
    }
}
