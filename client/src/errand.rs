//! A request to a background task that is remembered if the task is busy when it is made.

use std::cell::Cell;

use ringlog_runtime::sync::Notify;

#[derive(Default)]
pub struct Errand {
    is_asked: Cell<bool>,
    wake: Notify,
}

impl Errand {
    pub fn ask(&self) {
        self.is_asked.set(true);
        self.wake.notify();
    }

    /// Waits to be asked. Any number of requests are taken as one.
    pub async fn take(&self) {
        self.wake.until(|| self.is_asked.take()).await;
    }
}
