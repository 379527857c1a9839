//! Syncs that an answer waits for. Where `flush.messages` asks for it, the results of a write are held
//! until a sync has covered them. A partition has one such sync under way at a time, and all that
//! arrives meanwhile shares the next.

use std::rc::Rc;

use ringlog_common::error_counters::ErrorCounter;
use ringlog_common::log_limited;
use ringlog_protocol::Offset;
use ringlog_replica::Replica;
use ringlog_runtime::spawn;

use super::pending::UnsyncedWrite;
use super::{Partition, PartitionError, Shard};

impl Shard {
    /// For a partition that holds nothing yet, and is about to hold the write at `first_offset`.
    pub(super) fn start_syncing(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        replica: &mut Replica,
        first_offset: Offset,
    ) {
        replica.await_sync_from(Some(first_offset), first_offset);
        spawn(self.clone().sync_until_done(partition.clone()));
    }

    /// Runs for as long as the partition has unsynced writes.
    async fn sync_until_done(self: Rc<Self>, partition: Rc<Partition>) {
        loop {
            let synced = self.sync(&partition).await;
            let unsynced = &mut partition.pending.borrow_mut().unsynced;
            let Ok(mut log) = partition.log() else { return };
            let replica = &mut *partition.replica.borrow_mut();
            let count = match synced {
                Ok(_) => {
                    unsynced.partition_point(|unsynced| unsynced.offsets.end <= log.synced_offset())
                }
                Err(_) => unsynced.len(),
            };
            replica
                .await_sync_from(unsynced.get(count).map(|it| it.offsets.start), log.end_offset());
            for UnsyncedWrite { offsets, statuses } in unsynced.drain(..count) {
                if let Err(error) = &synced {
                    statuses.iter().for_each(|status| status.set_result(Err(error.clone())));
                    partition.resign(replica);
                }
                let purgatory = &mut *partition.purgatory.borrow_mut();
                purgatory.add(statuses.into_iter(), offsets.end, replica, self.steady_ms());
            }
            self.follow_up(&partition, replica, &mut log);
            if unsynced.is_empty() {
                return;
            }
        }
    }

    /// Starts making all that the partition has written durable.
    pub fn sync<'a>(
        &self,
        partition: &'a Partition,
    ) -> impl Future<Output = Result<(), PartitionError>> + use<'a> {
        let job = partition.log().map(|mut log| log.begin_sync());
        let running = job.map(|job| job.map(|job| self.blocking(|| job.run())));
        async move {
            let Some(running) = running? else { return Ok(()) };
            let outcome = running.await;
            let finished = partition.log()?.finish_sync(outcome);
            Ok(finished.inspect_err(|error| {
                ErrorCounter::StorageError.increment();
                log_limited!(error, "cannot sync {partition}: {error}");
            })?)
        }
    }
}
