//! The units and steps of a run's time.

use std::time::Duration;

/// How often threads look at each other's signals. Records never wait for this.
pub const TICK: Duration = Duration::from_millis(20);
/// Long enough for every thread to see a signal before the time that it names.
pub const START_LEAD: Duration = TICK.saturating_mul(2);

pub fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}
