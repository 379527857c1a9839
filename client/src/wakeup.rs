//! A request that a background task wake up, which is remembered if the task is busy when it is made.

use std::cell::Cell;

use ringlog_runtime::sync::Notify;

#[derive(Default)]
pub struct Wakeup {
    is_requested: Cell<bool>,
    wake: Notify,
}

impl Wakeup {
    pub fn request(&self) {
        self.is_requested.set(true);
        self.wake.notify();
    }

    /// Waits for a request. Any number of requests are taken as one.
    pub async fn wait(&self) {
        self.wake.until(|| self.is_requested.take()).await;
    }
}
