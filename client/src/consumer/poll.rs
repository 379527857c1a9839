//! [`Consumer::poll`], which follows the group, commits when that is due, and hands out records.

use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_runtime::{timeout_at, yield_now};

use super::{Consumer, Records};
use crate::error::Result;
use crate::group::Membership;

impl Consumer {
    /// Gives up to `max.poll.records` records as soon as there are any, or none after `max_wait`.
    ///
    /// Lost connections and moving leaders are dealt with silently; an error is something that
    /// waiting will not cure. No record is lost if the future is dropped before it ends.
    pub async fn poll(&mut self, max_wait: Duration) -> Result<Records> {
        let deadline = Instant::now().checked_add(max_wait);
        let _polling = Polling::begin(self.membership.clone());
        let shared = self.shared.clone();
        loop {
            // Lets heartbeats and the next fetch leave, even if records are always at hand.
            yield_now().await;
            let now = Instant::now();
            self.follow_group()?;
            self.auto_commit_if_due(now);
            shared.failure.take().map_or(Ok(()), Err)?;
            if shared.assignment.borrow().has_data() {
                let records = shared.assignment.borrow_mut().take();
                shared.fetcher_wake.notify();
                if !records.as_ref().is_ok_and(Records::is_empty) {
                    return records;
                }
            }
            if deadline.is_some_and(|deadline| deadline <= now) {
                return Ok(Records::default());
            }
            if !shared.assignment.borrow().has_data() {
                match deadline.into_iter().chain(self.next_auto_commit).min() {
                    Some(time) => drop(timeout_at(time, shared.poll_wake.notified()).await),
                    None => shared.poll_wake.notified().await,
                }
            }
        }
    }
}

/// Stops the clock of `max.poll.interval.ms` for as long as it lives.
struct Polling(Option<Rc<Membership>>);

impl Polling {
    fn begin(membership: Option<Rc<Membership>>) -> Self {
        membership.iter().for_each(|membership| membership.set_polling(true));
        Self(membership)
    }
}

impl Drop for Polling {
    fn drop(&mut self) {
        self.0.iter().for_each(|membership| membership.set_polling(false));
    }
}
