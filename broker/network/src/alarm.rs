//! A timer that many can bring forward. While nobody has set it, it wakes nothing.

use std::cell::Cell;
use std::time::Instant;

use ringlog_runtime::sync::Notify;
use ringlog_runtime::timeout_at;

#[derive(Default)]
pub(super) struct Alarm {
    due: Cell<Option<Instant>>,
    brought_forward: Notify,
}

impl Alarm {
    #[inline]
    pub(super) fn ring_by(&self, deadline: Instant) {
        if self.due.get().is_none_or(|due| deadline < due) {
            self.due.set(Some(deadline));
            self.brought_forward.notify();
        }
    }

    /// Waits until it rings, though at least until `earliest`, and leaves it unset.
    pub(super) async fn rung(&self, earliest: Instant) {
        loop {
            let change = self.brought_forward.notified();
            match self.due.get() {
                None => change.await,
                Some(due) if timeout_at(due.max(earliest), change).await.is_err() => break,
                Some(_) => {}
            }
        }
        self.due.set(None);
    }
}
