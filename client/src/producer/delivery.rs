//! How a caller learns what became of its records: by awaiting one record's [`Delivery`], or from
//! one [`BatchReport`] per batch. Neither costs an allocation per record.

use std::cell::{OnceCell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use crate::error::Result;

/// Where a delivered record is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordMetadata {
    /// The record's partition.
    pub partition: i32,
    /// The record's offset, unless the broker did not tell, as with `acks=0`.
    pub offset: Option<i64>,
}

/// The outcome of one batch, all of whose records share its fate.
#[derive(Debug)]
#[non_exhaustive]
pub struct BatchReport<'a> {
    /// The batch's topic.
    pub topic: &'a str,
    /// The batch's partition.
    pub partition: i32,
    /// The [token](crate::ProducerRecord::token) of each record, in order.
    pub tokens: &'a [u64],
    /// The offset of the first record, which the others follow one by one; `None` if the broker did
    /// not tell, as with `acks=0`. After a timeout or a network error the batch may still be stored.
    pub result: Result<Option<i64>>,
    /// When the batch was first written to a socket, if an attempt got that far and has ended.
    pub sent_at: Option<Instant>,
}

/// What the records of one batch wait for.
#[derive(Debug)]
pub(super) struct Outcome {
    partition: i32,
    result: OnceCell<Result<Option<i64>>>,
    waiters: RefCell<Vec<Waker>>,
}

impl Outcome {
    pub fn new(partition: i32) -> Rc<Self> {
        Rc::new(Self { partition, result: OnceCell::new(), waiters: RefCell::default() })
    }

    pub fn complete(&self, result: Result<Option<i64>>) {
        self.result.set(result).expect("a batch is finished once");
        self.waiters.take().into_iter().for_each(Waker::wake);
    }

    #[inline]
    pub fn delivery(self: &Rc<Self>, index: usize) -> Delivery {
        Delivery { outcome: self.clone(), index, waiter: None }
    }
}

/// A future that ends when a record is acknowledged, or has failed for good. The record is sent
/// whether or not this is awaited.
#[derive(Debug)]
pub struct Delivery {
    outcome: Rc<Outcome>,
    index: usize,
    /// This future's place among the outcome's waiters, once it has one.
    waiter: Option<usize>,
}

impl Future for Delivery {
    type Output = Result<RecordMetadata>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { outcome, index, waiter } = self.get_mut();
        if let Some(result) = outcome.result.get() {
            let offset = result.clone()?.map(|base| base.wrapping_add(*index as i64));
            return Poll::Ready(Ok(RecordMetadata { partition: outcome.partition, offset }));
        }
        let mut waiters = outcome.waiters.borrow_mut();
        match *waiter {
            Some(place) => waiters[place].clone_from(context.waker()),
            None => {
                *waiter = Some(waiters.len());
                waiters.push(context.waker().clone());
            }
        }
        Poll::Pending
    }
}
