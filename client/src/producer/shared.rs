//! What a producer's handle and its background tasks have in common.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

use ringlog_runtime::sync::Notify;
use ringlog_runtime::timeout_at;

use super::accumulator::{Accumulator, Finished};
use super::delivery::BatchReport;
use super::transaction::TransactionManager;
use crate::ProducerConfig;
use crate::error::{Error, Result};
use crate::net::Cluster;
use crate::wakeup::Wakeup;

pub type Reporter = Box<dyn FnMut(&BatchReport<'_>)>;

/// The latest result for a topic that callers wait for. The background task keeps asking while any of them
/// holds it.
pub type TopicLookup = Rc<RefCell<Option<Result<()>>>>;

pub struct Shared {
    pub config: Rc<ProducerConfig>,
    pub cluster: Rc<Cluster>,
    pub accumulator: RefCell<Accumulator>,
    /// Present with a `transactional.id`.
    pub transactions: Option<TransactionManager>,
    pub lookups: RefCell<HashMap<String, TopicLookup>>,
    /// Requested when there is a new lookup, which need not wait for the back-off of earlier failures.
    pub new_lookup: Wakeup,
    pub lookup_done: Notify,
    /// Notified when batches have finished, and so freed memory.
    pub progress: Notify,
    /// Why a broker or a leader is out of reach at present, to explain timeouts.
    pub last_error: RefCell<Option<Error>>,
    /// The first failure since the last flush.
    pub unflushed_failure: RefCell<Option<Error>>,
    pub reporter: RefCell<Option<Reporter>>,
    pub is_dropped: Cell<bool>,
}

impl Shared {
    /// Has the background task look a topic up afresh, and gives its index. The lookup outlives a caller
    /// that gives up, so that even with `max.block.ms=0` a later call succeeds.
    pub async fn look_up(&self, topic: &str, deadline: Instant) -> Result<usize> {
        let lookup = (self.lookups.borrow_mut().entry(topic.to_owned()))
            .or_insert_with(|| {
                self.new_lookup.request();
                TopicLookup::default()
            })
            .clone();
        let is_final = || match &*lookup.borrow() {
            Some(Err(failure)) => !failure.is_retriable(),
            answer => answer.is_some(),
        };
        let waited = timeout_at(deadline, self.lookup_done.until(is_final)).await;
        let failure = lookup.borrow().clone().and_then(Result::err);
        match (waited, failure) {
            (Ok(()), None) => Ok(self.accumulator.borrow_mut().topics.find(topic).expect("found")),
            (Ok(()), Some(failure)) => Err(failure),
            (Err(_), failure) => {
                Err(self.config.max_block.exceeded(format_args!("topic {topic:?}"), failure))
            }
        }
    }

    /// Tells the callers. The accumulator must not be borrowed, since this runs their code.
    pub fn report(&self, finished: Vec<Finished>) {
        for Finished { partition, batch, result } in finished {
            if let Err(failure) = &result {
                self.unflushed_failure.borrow_mut().get_or_insert_with(|| failure.clone());
                self.transactions
                    .iter()
                    .for_each(|it| it.record_failure(failure, batch.attempts > 0));
            }
            if let Some(reporter) = &mut *self.reporter.borrow_mut() {
                reporter(&BatchReport {
                    topic: partition.topic(),
                    partition: partition.partition(),
                    tokens: &batch.tokens,
                    result: result.clone(),
                    sent_at: batch.sent_at,
                });
            }
            batch.outcome.complete(result);
        }
        self.progress.notify();
    }

    pub fn discard_unsent(&self, cause: &Error) {
        let discarded = self.accumulator.borrow_mut().discard_unsent(cause);
        self.report(discarded);
    }

    /// Notes a failure that may mean that leaders have moved.
    pub fn request_metadata_update(&self, failure: &Error) {
        tracing::debug!("the producer will try again: {failure}");
        self.last_error.replace(Some(failure.clone()));
        self.accumulator.borrow().metadata_update.request();
    }
}
