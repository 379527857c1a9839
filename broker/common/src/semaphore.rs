//! A counting semaphore that all of a broker's threads share, and that none waits for. What is taken
//! comes back when its [`Permit`] is dropped, on whichever thread.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// What is left of a limit.
#[derive(Clone)]
pub struct Semaphore(Arc<AtomicUsize>);

pub struct Permit {
    semaphore: Semaphore,
    count: usize,
}

impl Semaphore {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(AtomicUsize::new(limit)))
    }

    /// Takes `count`, if that much is left.
    pub fn take(&self, count: usize) -> Option<Permit> {
        let mut permit = Permit { semaphore: self.clone(), count: 0 };
        permit.resize(count).then_some(permit)
    }
}

impl Permit {
    pub fn count(&self) -> usize {
        self.count
    }

    /// Takes more or gives some back, so as to hold `count`; false if too little is left.
    pub fn resize(&mut self, count: usize) -> bool {
        let change = |left: usize| (left + self.count).checked_sub(count);
        let resized = self.semaphore.0.fetch_update(Relaxed, Relaxed, change).is_ok();
        if resized {
            self.count = count;
        }
        resized
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.semaphore.0.fetch_add(self.count, Relaxed);
    }
}
