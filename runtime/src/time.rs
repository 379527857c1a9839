//! Timers. Sockets get their deadlines from these too: glommio's own socket timeouts make the read
//! after an abandoned one fail at once.

use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use glommio::timer::Timer;

/// Longer waits are cut to this, so that adding one to the clock cannot overflow.
const WAIT_MAX: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// A deadline passed before the future finished.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("timed out")]
pub struct Elapsed;

/// Waits for `duration`.
pub async fn sleep(duration: Duration) {
    Timer::new(duration.min(WAIT_MAX)).await;
}

/// Waits until `deadline`, or not at all if it has passed.
pub async fn sleep_until(deadline: Instant) {
    sleep(deadline.saturating_duration_since(Instant::now())).await;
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
