//! The wall clock.

use std::time::{SystemTime, UNIX_EPOCH};

/// The wall clock, in the unit of record timestamps.
pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}
