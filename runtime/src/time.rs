//! Timers, from which sockets get their deadlines too.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_lite::FutureExt;

use crate::reactor::{Reactor, TimerKey};
use crate::task::reactor;

/// Longer waits are cut to this, so that adding one to the clock cannot overflow.
const WAIT_MAX: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// A deadline passed before the future finished.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("timed out")]
pub struct Elapsed;

struct Timer(Rc<Reactor>, TimerKey);

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.timers.borrow_mut().remove(&self.1);
    }
}

/// Waits for `duration`.
pub async fn sleep(duration: Duration) {
    if !duration.is_zero() {
        wait(Instant::now() + duration.min(WAIT_MAX)).await;
    }
}

/// Waits until `deadline`, or not at all if it has passed.
pub async fn sleep_until(deadline: Instant) {
    if deadline > Instant::now() {
        wait(deadline).await;
    }
}

async fn wait(deadline: Instant) {
    let reactor = reactor();
    let key = reactor.timer_key(deadline);
    let timer = Timer(reactor, key);
    poll_fn(|context| {
        let reactor = &timer.0;
        if deadline <= reactor.now.get() {
            return Poll::Ready(());
        }
        let (mut timers, waker) = (reactor.timers.borrow_mut(), context.waker());
        timers
            .entry(key)
            .and_modify(|known| known.clone_from(waker))
            .or_insert_with(|| waker.clone());
        Poll::Pending
    })
    .await;
}

/// Runs `future` for at most `duration`, counted from the first time that it has to wait.
pub async fn timeout<F: Future>(duration: Duration, future: F) -> Result<F::Output, Elapsed> {
    let expire = async {
        sleep(duration).await;
        Err(Elapsed)
    };
    async { Ok(future.await) }.or(expire).await
}

/// Runs `future` until `deadline` at the latest. It is polled at least once.
pub async fn timeout_at<F: Future>(deadline: Instant, future: F) -> Result<F::Output, Elapsed> {
    timeout(deadline.saturating_duration_since(Instant::now()), future).await
}
