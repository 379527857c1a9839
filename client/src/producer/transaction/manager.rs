//! What a transactional producer's handle and its background tasks know of the open transaction.

use std::cell::{Cell, RefCell};

use super::coordinator::Coordinator;
use super::state::State;
use crate::error::{Error, Result};

pub struct TransactionManager {
    pub coordinator: Coordinator,
    pub state: RefCell<State>,
    /// Whether a request that adds partitions is under way.
    pub is_adding_partitions: Cell<bool>,
}

impl TransactionManager {
    pub fn new(coordinator: Coordinator) -> Self {
        Self { coordinator, state: RefCell::default(), is_adding_partitions: Cell::new(false) }
    }

    #[inline]
    pub fn check_open(&self) -> Result<()> {
        self.state.borrow().check_open()
    }

    /// For a batch that leaves for its partition.
    pub fn mark_started(&self) {
        self.state.borrow_mut().is_started = true;
    }

    pub fn record_failure(&self, cause: &Error, was_sent: bool) {
        let state = &mut *self.state.borrow_mut();
        state.is_in_doubt |= was_sent;
        state.fail(cause.clone());
    }
}
