//! Where a transactional producer stands, and which calls that allows. No I/O.

use std::sync::Arc;

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Idle,
    Open,
    /// It takes no more records, and may still end either way.
    Closing,
    /// The coordinator may have heard the decision, which can now only be repeated.
    Ending {
        commit: bool,
    },
    /// Aborted, and waiting for a new epoch.
    BumpingEpoch,
}

#[derive(Default)]
pub struct State {
    pub phase: Phase,
    /// Whether the coordinator may know of this transaction.
    pub is_started: bool,
    /// Whether a broker may or may not have acted on something that was given up. Only a new epoch
    /// makes sure that it cannot turn up in a later transaction.
    pub is_in_doubt: bool,
    /// Calls that send offsets, and have not ended. One that was dropped never does.
    pub offsets_under_way: usize,
    /// An [`Error::TransactionFailed`] or an [`Error::ProducerFinished`].
    failure: Option<Error>,
}

impl State {
    pub fn begin(&mut self) -> Result<()> {
        self.check_failure()?;
        if self.phase != Phase::Idle {
            return Err(usage("the last transaction has not been committed or aborted"));
        }
        self.phase = Phase::Open;
        Ok(())
    }

    #[inline]
    pub fn check_open(&self) -> Result<()> {
        self.check_failure()?;
        match self.phase {
            Phase::Open => Ok(()),
            Phase::Idle => Err(usage("no transaction is open; call begin_transaction first")),
            _ => Err(usage("the transaction is ending")),
        }
    }

    #[inline]
    pub fn check_failure(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Stops the transaction from growing, if it may end as `commit` says.
    pub fn close(&mut self, commit: bool) -> Result<()> {
        if commit || self.failure.as_ref().is_some_and(Error::is_fatal) {
            self.check_failure()?;
        }
        match self.phase {
            Phase::Idle => return Err(usage("no transaction is open")),
            Phase::Open | Phase::Closing => self.phase = Phase::Closing,
            Phase::Ending { commit: true } if !commit => {
                return Err(usage(
                    "the transaction may have committed; call commit_transaction again",
                ));
            }
            Phase::Ending { commit: false } | Phase::BumpingEpoch if commit => {
                return Err(usage("the transaction is aborted; call abort_transaction again"));
            }
            Phase::Ending { .. } | Phase::BumpingEpoch => {}
        }
        Ok(())
    }

    /// Rules out a commit, and gives the error that says so. The first cause is kept.
    pub fn fail(&mut self, cause: Error) -> Error {
        if cause.is_fenced() {
            return self.finish(cause);
        }
        self.failure.get_or_insert_with(|| Error::TransactionFailed(Arc::new(cause))).clone()
    }

    /// Rules out everything.
    pub fn finish(&mut self, cause: Error) -> Error {
        self.failure.take_if(|failure| !failure.is_fatal());
        self.failure.get_or_insert_with(|| Error::ProducerFinished(Arc::new(cause))).clone()
    }
}

fn usage(message: &str) -> Error {
    Error::Usage(message.to_owned())
}
