//! A producer that writes in transactions. Its records count as acknowledged only once they are
//! committed. Deliberate aborts come on top of the schedule, as a first attempt that fails does in
//! an application: their records are marked as such, and have no place in any stream.

use std::sync::Arc;
use std::time::Instant;

use ringlog_client::{BatchReport, Error};

use super::{ProducerState, ProducerTask, connect};
use crate::check::{IrregularTransactions, TransactionOutcome};
use crate::meter::Flight;
use crate::records::{DELIBERATE_ABORT, Stamp};
use crate::shared::Phase;
use crate::worker::MAX_SLEEP;
use crate::worker::Worker;

/// The part of a producer's state that concerns transactions.
#[derive(Default)]
pub struct TransactionState {
    /// Counts the transactions that were meant to commit, and have ended.
    number: u64,
    /// The records of the open one so far.
    size: u32,
    is_open: bool,
    /// Whether the reports that come now are of a deliberate abort.
    is_deliberate_abort: bool,
    stored: Vec<StoredBatch>,
    irregular: IrregularTransactions,
}

/// A batch that waits for the end of its transaction.
struct StoredBatch {
    slot: usize,
    sequences: Vec<u64>,
    sent_at: Option<Instant>,
    stored_ns: u64,
}

impl TransactionState {
    /// Counts a record into the open transaction, and gives the value of its header.
    pub fn add_record(&mut self) -> [u8; 8] {
        self.size += 1;
        self.number.to_be_bytes()
    }

    /// For a record that was counted, and that the client then refused.
    pub fn take_record_back(&mut self) {
        self.size -= 1;
    }

    /// Says whether the report has been dealt with for now.
    pub fn hold(&mut self, slot: usize, report: &BatchReport<'_>, now_ns: u64) -> bool {
        if !self.is_deliberate_abort && report.result.is_ok() {
            let sequences = report.tokens.to_vec();
            self.stored.push(StoredBatch {
                slot,
                sequences,
                sent_at: report.sent_at,
                stored_ns: now_ns,
            });
        }
        self.is_deliberate_abort || report.result.is_ok()
    }

    pub fn close(mut self) -> IrregularTransactions {
        self.irregular.insert(self.number, (TransactionOutcome::Unknown, self.size));
        self.irregular
    }
}

impl ProducerState {
    fn record_transaction(
        &self,
        worker: &Worker,
        outcome: TransactionOutcome,
        failure: Option<&Error>,
        ending_ns: u64,
    ) {
        let (transactions, streams) =
            (&mut *self.transactions.borrow_mut(), &mut *self.streams.borrow_mut());
        let mut meter = worker.meter_now();
        for StoredBatch { slot, sequences, sent_at, stored_ns } in transactions.stored.drain(..) {
            let (stream, place) = (&mut streams[slot], worker.shared.place(self.set, slot));
            let records = sequences.iter().filter_map(|&it| stream.answer(it, failure.is_none()));
            match failure {
                None => {
                    let written_ns = sent_at.map(|at| worker.shared.at_ns(at));
                    let uncommitted_ns = ending_ns.saturating_sub(stored_ns);
                    meter.acknowledged(place, records, Flight { written_ns, uncommitted_ns })
                }
                Some(error) => records.for_each(|it| meter.failed(it, error.is_timeout(), error)),
            }
        }
        meter.sends.transactions_committed += u64::from(outcome == TransactionOutcome::Committed);
        meter.sends.transactions_aborted += u64::from(outcome == TransactionOutcome::Aborted);
        let size = std::mem::take(&mut transactions.size);
        if outcome != TransactionOutcome::Committed
            || size != worker.shared.workload.transaction_size
        {
            transactions.irregular.insert(transactions.number, (outcome, size));
        }
        (transactions.number, transactions.is_open) = (transactions.number + 1, false);
    }
}

impl ProducerTask {
    /// Sends one record, opening and ending transactions around it as they fall due.
    pub(super) async fn send_in_transaction(&mut self, due_ns: u64) {
        let shared = Arc::clone(&self.worker.shared);
        if !self.state.transactions.borrow().is_open {
            while self.rng.f64() < shared.workload.abort_share() {
                self.abort_on_purpose().await;
            }
            // If this fails, so do the sends and the commit, and those are counted.
            let _ = self.producer.begin_transaction();
            self.state.transactions.borrow_mut().is_open = true;
            self.free_since_ns = shared.now_ns();
        }
        let size_before = self.state.transactions.borrow().size;
        self.send(due_ns, shared.now_ns()).await;
        let size = self.state.transactions.borrow().size;
        if size == size_before || size == shared.workload.transaction_size {
            self.end_transaction().await;
        }
    }

    /// Commits the open transaction, if there is one and that can be done.
    pub(super) async fn end_transaction(&mut self) {
        if !self.state.transactions.borrow().is_open {
            return;
        }
        let ending_ns = self.worker.shared.now_ns();
        let failure =
            self.retry_timeouts(async |task| task.producer.commit_transaction().await).await.err();
        let outcome = match &failure {
            None => TransactionOutcome::Committed,
            Some(error) if error.is_abortable() => TransactionOutcome::Aborted,
            Some(_) => TransactionOutcome::Unknown,
        };
        if outcome != TransactionOutcome::Committed {
            self.abort_or_start_over().await;
        }
        self.state.record_transaction(&self.worker, outcome, failure.as_ref(), ending_ns);
    }

    async fn abort_on_purpose(&mut self) {
        self.state.transactions.borrow_mut().is_deliberate_abort = true;
        if self.write_records_to_abort().await.is_ok() {
            self.worker.meter_now().sends.transactions_aborted += 1;
        }
        self.abort_or_start_over().await;
        self.state.transactions.borrow_mut().is_deliberate_abort = false;
    }

    /// They are stored before the abort, or the client would simply drop them.
    async fn write_records_to_abort(&mut self) -> Result<(), Error> {
        let shared = Arc::clone(&self.worker.shared);
        let now_ns = shared.now_ns();
        let stamp =
            Stamp { producer: self.state.number, sequence: 0, due_ns: now_ns, sent_ns: now_ns };
        self.producer.begin_transaction()?;
        for index in (self.state.attempted.get()..).take(shared.workload.transaction_size as usize)
        {
            let key = shared.keys.draw(index, &mut self.rng);
            let key = key.as_ref().map(|key| key.as_slice());
            let partition =
                self.producer.partition_for(self.state.topic(&shared, index), key).await?;
            shared.payloads.fill(index, &mut self.rng, &mut self.value);
            self.stamp_and_send(index, partition, key, stamp, Some(DELIBERATE_ABORT)).await?;
        }
        self.producer.flush().await
    }

    /// A producer that cannot abort gives way to a new one, whose connecting does it.
    async fn abort_or_start_over(&mut self) {
        if self.retry_timeouts(async |task| task.producer.abort_transaction().await).await.is_ok() {
            return;
        }
        let _ = self.producer.flush().await;
        while self.worker.shared.phase() != Phase::Finished {
            match connect(&self.worker, &self.state).await {
                Ok(producer) => return self.producer = producer,
                Err(_) => ringlog_runtime::sleep(MAX_SLEEP).await,
            }
        }
    }

    /// Repeats an end of a transaction until its outcome is known, or the run is over.
    async fn retry_timeouts(
        &self,
        end: impl AsyncFn(&Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        loop {
            match end(self).await {
                Err(error)
                    if error.is_timeout() && self.worker.shared.phase() != Phase::Finished => {}
                outcome => return outcome,
            }
        }
    }
}
