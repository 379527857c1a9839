//! The results of one call of [`Shard::append`](super::Shard::append). Each batch holds a
//! [`BatchStatus`] for as long as it is queued or waiting, and the results are sent when the last is dropped.

use std::cell::RefCell;
use std::rc::Rc;

use ringlog_protocol::Offset;
use ringlog_replica::Millis;

use super::{PartitionError, Reply};

/// What an acknowledgement waits for, besides a sync that `flush.messages` asks for.
#[derive(Clone, Copy, Debug)]
pub enum Acks {
    /// The leader's own write.
    Leader,
    /// The high watermark, for so long at most.
    All { timeout_ms: Millis },
}

impl Acks {
    /// For what coordinators write. The time is Kafka's default for `offsets.commit.timeout.ms`.
    pub const INTERNAL: Self = Self::All { timeout_ms: 5000 };
}

/// Where a batch was stored.
#[derive(Clone, Copy, Debug)]
pub struct AppendInfo {
    pub base_offset: Offset,
    /// -1 unless the topic stamps records with the broker's time.
    pub log_append_time_ms: i64,
    pub log_start_offset: Offset,
}

pub(crate) type AppendResult = Result<AppendInfo, PartitionError>;

pub(super) struct DelayedProduce {
    acks: Acks,
    results: RefCell<Vec<AppendResult>>,
    reply: Option<Reply<Vec<AppendResult>>>,
}

impl DelayedProduce {
    /// A batch whose status is dropped without a result counts as written to a partition that has gone.
    pub(super) fn new(count: usize, acks: Acks, reply: Reply<Vec<AppendResult>>) -> Rc<Self> {
        let results = RefCell::new(vec![Err(PartitionError::Unknown); count]);
        Rc::new(Self { acks, results, reply: Some(reply) })
    }

    pub(super) fn status(self: &Rc<Self>, position: usize) -> BatchStatus {
        BatchStatus(self.clone(), position)
    }
}

impl Drop for DelayedProduce {
    fn drop(&mut self) {
        if let Some(reply) = self.reply.take() {
            reply.send(self.results.take());
        }
    }
}

/// One batch's share in a [`DelayedProduce`], by its position.
pub(super) struct BatchStatus(Rc<DelayedProduce>, usize);

impl BatchStatus {
    pub(super) fn acks(&self) -> Acks {
        self.0.acks
    }

    pub(super) fn is_stored(&self) -> bool {
        self.0.results.borrow()[self.1].is_ok()
    }

    pub(super) fn set_result(&self, result: AppendResult) {
        self.0.results.borrow_mut()[self.1] = result;
    }
}
