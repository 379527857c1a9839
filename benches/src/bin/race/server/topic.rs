//! The topics that the race makes, and their names.

use std::sync::atomic::{AtomicU32, Ordering};

use uuid::Uuid;

pub const NAME_PREFIX: &str = "race";

#[derive(Clone)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
    pub partitions: i32,
}

/// A name that no other topic or group of this run has. All have the same length, so that
/// requests do too.
pub fn fresh_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{NAME_PREFIX}{:05}", NEXT.fetch_add(1, Ordering::Relaxed))
}
