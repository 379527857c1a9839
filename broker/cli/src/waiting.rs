//! Waiting for a cluster that is failing over: for how long, and how a person at a terminal learns what for.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::{Duration, Instant};

use super::Failure;
use super::output::remark;

/// Longer than a failover, or the restart of a node.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Longer than a healthy cluster takes, and about when a person starts to wonder.
const SILENCE: Duration = Duration::from_secs(3);

/// Paces the attempts at something that fails for a passing reason.
pub(super) struct Patience {
    began: Instant,
}

impl Patience {
    pub(super) fn new() -> Self {
        Self { began: Instant::now() }
    }

    /// Waits before the next attempt, or gives up with `failure`.
    pub(super) async fn pause(&mut self, failure: Failure) -> Result<(), Failure> {
        match self.began.elapsed() {
            waited if waited >= PATIENCE => return Err(failure),
            waited if waited >= SILENCE => explain_delay(&format!("Still trying: {failure}")),
            _ => {}
        }
        ringlog_runtime::sleep(RETRY_PAUSE).await;
        Ok(())
    }
}

/// Does `work`, and says what it waits for if it takes long.
pub(super) async fn waiting_for<T>(what: &str, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    match ringlog_runtime::timeout(SILENCE, &mut work).await {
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
        text.lines().for_each(remark);
    }
}
