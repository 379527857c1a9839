//! The half of [`Producer`] that needs a `transactional.id`.

use ringlog_protocol::ErrorCode;
use ringlog_runtime::timeout;

use super::Producer;
use super::shared::Shared;
use super::transaction::{Phase, TransactionManager};
use crate::error::{Error, Result};
use crate::group::checked_offsets;
use crate::{GroupMetadata, TopicPartition};

impl Producer {
    /// Opens a transaction. The records and offsets sent until it ends become visible to
    /// `read_committed` consumers together, or not at all.
    ///
    /// Any call may then fail with an error that [is abortable](Error::is_abortable), after which
    /// the producer goes on once the transaction is aborted, or that [is fatal](Error::is_fatal).
    ///
    /// ```
    /// use ringlog_client::{Producer, ProducerConfig, ProducerRecord, runtime};
    /// # let data = tempfile::tempdir()?;
    /// # let settings = [("listeners", "PLAINTEXT://127.0.0.1:0"), ("log.dirs", data.path().to_str().unwrap())];
    /// # let broker = ringlog::Broker::start(ringlog::Config::from_settings(settings)?)?;
    /// # let bootstrap_servers = &broker.address().to_string();
    ///
    /// let mut config = ProducerConfig::new(bootstrap_servers)?;
    /// config.set("transactional.id", "teller-1")?;
    ///
    /// runtime::block_on(async {
    ///     let producer = Producer::connect(config).await?; // Fences any earlier "teller-1".
    ///     producer.begin_transaction()?;
    ///     let transfer = async {
    ///         producer.send(ProducerRecord::new("debits", "20").key("ada")).await?;
    ///         producer.send(ProducerRecord::new("credits", "20").key("bob")).await?;
    ///         producer.commit_transaction().await
    ///     };
    ///     match transfer.await {
    ///         Err(error) if error.is_abortable() => producer.abort_transaction().await,
    ///         outcome => outcome,
    ///     }
    /// })??;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn begin_transaction(&self) -> Result<()> {
        self.transactions()?.state.borrow_mut().begin()
    }

    /// Commits a consumer's offsets as part of the open transaction. With
    /// [`Consumer::positions`](crate::Consumer::positions) and
    /// [`Consumer::group_metadata`](crate::Consumer::group_metadata), it ties what was read to what
    /// was written. If the consumer has lost its partitions meanwhile, the error is abortable.
    pub async fn send_offsets_to_transaction(
        &self,
        offsets: impl IntoIterator<Item = (TopicPartition, i64)>,
        group: &GroupMetadata,
    ) -> Result<()> {
        let TransactionManager { coordinator, state, .. } = self.transactions()?;
        state.borrow().check_open()?;
        let offsets = checked_offsets(offsets)?;
        if offsets.is_empty() {
            return Ok(());
        }
        state.borrow_mut().is_started = true;
        state.borrow_mut().offsets_under_way += 1;
        let sent = coordinator.send_offsets(group, &offsets).await;
        let state = &mut *state.borrow_mut();
        state.offsets_under_way = state.offsets_under_way.saturating_sub(1);
        sent.map_err(|cause| {
            state.is_in_doubt |= cause.is_timeout();
            state.fail(cause)
        })
    }

    /// Waits for the transaction's records, and commits it.
    ///
    /// After a [timeout](Error::is_timeout), or if the future is dropped, the outcome is unknown:
    /// call it again.
    pub async fn commit_transaction(&self) -> Result<()> {
        let transactions = self.transactions()?;
        transactions.state.borrow_mut().close(true)?;
        self.await_in_flight(transactions).await?;
        if transactions.state.borrow().offsets_under_way > 0 {
            let why = "send_offsets_to_transaction had not returned when the commit began";
            transactions.record_failure(&Error::Usage(why.to_owned()), true);
        }
        transactions.state.borrow().check_failure()?;
        self.end(transactions, true).await?;
        self.reset_transaction(transactions);
        Ok(())
    }

    /// Aborts the transaction. Records that have not left yet never do, and their deliveries fail.
    ///
    /// After a [timeout](Error::is_timeout), or if the future is dropped, call it again.
    pub async fn abort_transaction(&self) -> Result<()> {
        let transactions @ TransactionManager { coordinator, state, .. } = self.transactions()?;
        state.borrow_mut().close(false)?;
        self.shared.discard_unsent(&Error::Usage("the transaction was aborted".to_owned()));
        self.await_in_flight(transactions).await?;
        if state.borrow().phase != Phase::BumpingEpoch {
            self.end(transactions, false).await?;
        }
        let is_in_doubt = state.borrow().is_in_doubt || state.borrow().offsets_under_way > 0;
        if is_in_doubt && !coordinator.is_transaction_v2 {
            state.borrow_mut().phase = Phase::BumpingEpoch;
            coordinator.init_producer_id().await.map_err(|cause| match cause {
                Error::Timeout { .. } => cause,
                _ => state.borrow_mut().finish(cause),
            })?;
        }
        self.reset_transaction(transactions);
        Ok(())
    }

    /// Whether there is a transaction that [`close`](Self::close) should abort.
    pub(super) fn has_undecided_transaction(&self) -> bool {
        let phase = self.shared.transactions.as_ref().map(|it| it.state.borrow().phase);
        matches!(phase, Some(Phase::Open | Phase::Closing))
    }

    fn transactions(&self) -> Result<&TransactionManager> {
        let missing =
            || Error::Usage("a producer needs a transactional.id for transactions".to_owned());
        self.shared.transactions.as_ref().ok_or_else(missing)
    }

    /// Waits until nothing of the transaction is on its way to a broker.
    async fn await_in_flight(&self, transactions: &TransactionManager) -> Result<()> {
        let Shared { accumulator, config, progress, last_error, .. } = &*self.shared;
        accumulator.borrow_mut().end_linger(std::time::Instant::now());
        let quiet = progress
            .until(|| accumulator.borrow().is_empty() && !transactions.is_adding_partitions.get());
        timeout(config.max_block.duration, quiet).await.map_err(|_| {
            config.max_block.exceeded("the transaction's records", last_error.borrow().clone())
        })
    }

    async fn end(&self, transactions: &TransactionManager, commit: bool) -> Result<()> {
        let TransactionManager { coordinator, state, .. } = transactions;
        if !state.borrow().is_started {
            return Ok(());
        }
        state.borrow_mut().phase = Phase::Ending { commit };
        let Err(cause) = coordinator.end(commit).await else { return Ok(()) };
        let state = &mut *state.borrow_mut();
        match cause.wire_code() {
            None if cause.is_timeout() => Err(cause),
            Some(ErrorCode::TRANSACTION_ABORTABLE) if commit => {
                state.phase = Phase::Closing;
                Err(state.fail(cause))
            }
            // No partition or group was added, so there is nothing to abort.
            Some(ErrorCode::INVALID_TXN_STATE) if !commit && !coordinator.is_transaction_v2 => {
                Ok(())
            }
            _ => Err(state.finish(cause)),
        }
    }

    fn reset_transaction(&self, transactions: &TransactionManager) {
        transactions.state.take();
        self.shared.unflushed_failure.take();
        self.shared.accumulator.borrow_mut().end_transaction(transactions.coordinator.producer());
    }
}
