//! The lock that executors share on the data path. Taking it is counted, since it moves a cache line
//! between cores.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard};

thread_local! {
    static TAKEN: Cell<u64> = const { Cell::new(0) };
}

/// A mutex that is held briefly, by code that does not panic.
pub struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        TAKEN.set(TAKEN.get() + 1);
        self.0.lock().expect("never poisoned")
    }
}

/// How often this thread has taken any.
pub(crate) fn taken_count() -> u64 {
    TAKEN.get()
}
