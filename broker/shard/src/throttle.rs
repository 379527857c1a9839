//! A limit on the rate at which a node sends or receives the records of replicas that are catching
//! up. A transfer may start whenever the ones before it have been paid for by the time that has
//! passed, so the rate holds on average whatever their size, and may change at any moment.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// Time that went unused pays for later transfers up to this much, which makes up for late wakings.
const CREDIT_MAX: Duration = Duration::from_millis(100);

/// Shared by all shards, and touched only for throttled replicas.
pub struct ReplicationThrottle(Mutex<Debt>);

struct Debt {
    owed_bytes: f64,
    updated_at: Instant,
}

impl Default for ReplicationThrottle {
    fn default() -> Self {
        Self(Mutex::new(Debt { owed_bytes: 0.0, updated_at: Instant::now() }))
    }
}

impl ReplicationThrottle {
    /// How long the next transfer has to wait.
    pub fn delay(&self, bytes_per_second: u64) -> Duration {
        let (mut debt, now) = (self.debt(), Instant::now());
        let rate = bytes_per_second.max(1) as f64;
        let elapsed = now - std::mem::replace(&mut debt.updated_at, now);
        debt.owed_bytes =
            (debt.owed_bytes - rate * elapsed.as_secs_f64()).max(-rate * CREDIT_MAX.as_secs_f64());
        Duration::from_secs_f64(debt.owed_bytes.max(0.0) / rate)
    }

    pub fn charge(&self, bytes: usize) {
        self.debt().owed_bytes += bytes as f64;
    }

    fn debt(&self) -> MutexGuard<'_, Debt> {
        self.0.lock().expect("never poisoned")
    }
}
