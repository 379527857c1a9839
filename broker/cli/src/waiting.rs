//! Waiting for a cluster that is failing over: for how long, and how a person at a terminal learns what for.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::{Duration, Instant};

use super::Failure;
use super::output::eprint_line;

/// Longer than a failover, or the restart of a node.
pub(super) const WAIT_TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const RETRY_BACKOFF: Duration = Duration::from_millis(250);

/// Longer than a healthy cluster takes, and about when a person starts to wonder.
const REPORT_DELAY: Duration = Duration::from_secs(3);

/// Paces the checks for a change that the cluster has accepted, but does not show yet.
pub(super) struct Poller {
    began: Instant,
}

impl Poller {
    pub(super) fn new() -> Self {
        Self { began: Instant::now() }
    }

    /// Waits before the next attempt, or gives up with `failure`.
    pub(super) async fn wait(&mut self, failure: Failure) -> Result<(), Failure> {
        if self.began.elapsed() >= WAIT_TIMEOUT {
            return Err(failure);
        }
        report_retry(&failure, self.began.elapsed());
        ringlog_runtime::sleep(RETRY_BACKOFF).await;
        Ok(())
    }
}

/// Says why a command is still trying, once it has `waited` for long.
pub(super) fn report_retry(failure: &Failure, waited: Duration) {
    if waited >= REPORT_DELAY {
        explain_delay(&format!("Still trying: {failure}"));
    }
}

/// Does `work`, and says what it waits for if it takes long.
pub(super) async fn waiting_for<T>(what: &str, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    match ringlog_runtime::timeout(REPORT_DELAY, &mut work).await {
        Ok(outcome) => outcome,
        Err(_) => {
            explain_delay(&format!("Still waiting for {what}."));
            work.await
        }
    }
}

/// Each cause once, and only to a person: a script is told by the outcome.
fn explain_delay(text: &str) {
    thread_local!(static EXPLAINED: RefCell<BTreeSet<String>> = RefCell::default());
    if io::stderr().is_terminal() && EXPLAINED.with_borrow_mut(|it| it.insert(text.to_owned())) {
        text.lines().for_each(eprint_line);
    }
}
