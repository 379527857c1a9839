//! The work that waits for one broker: which partitions have a batch for it, and when
//! the first of them is due. Its sender therefore never looks at idle partitions.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Instant;

use ringlog_runtime::sync::Notify;

use crate::net::Address;

/// A partition, by its indexes in the accumulator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub topic: usize,
    pub partition: usize,
}

pub struct BrokerQueue {
    pub address: Address,
    /// Served in turn.
    pub waiting: RefCell<VecDeque<Slot>>,
    pub due: Cell<Option<Instant>>,
    /// Set when the broker leads nothing any more, or the producer has finished.
    pub is_retired: Cell<bool>,
    pub wake: Notify,
}

impl BrokerQueue {
    pub fn new(address: Address) -> Self {
        Self {
            address,
            waiting: RefCell::default(),
            due: Cell::new(None),
            is_retired: Cell::new(false),
            wake: Notify::new(),
        }
    }

    /// Makes the queue due at `time` at the latest.
    pub fn bring_forward(&self, time: Instant) {
        if self.due.get().is_none_or(|due| time < due) {
            self.due.set(Some(time));
            self.wake.notify();
        }
    }

    pub fn clear(&self) {
        self.waiting.borrow_mut().clear();
        self.due.set(None);
    }

    pub fn retire(&self) {
        self.clear();
        self.is_retired.set(true);
        self.wake.notify();
    }
}
