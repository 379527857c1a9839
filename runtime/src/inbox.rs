//! The part of an executor that other threads touch: the tasks that they have woken, and an eventfd
//! that ends its sleep. While it is awake, a wake costs no system call.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering, fence};

use crossbeam_queue::SegQueue;
use nix::sys::eventfd::{EfdFlags, EventFd};

#[derive(Debug)]
pub(crate) struct Inbox {
    woken: SegQueue<usize>,
    is_asleep: AtomicBool,
    pub(crate) eventfd: EventFd,
}

impl Inbox {
    pub(crate) fn new() -> io::Result<Self> {
        let eventfd = EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?;
        Ok(Self { woken: SegQueue::new(), is_asleep: AtomicBool::new(false), eventfd })
    }

    /// Returns whether the executor is asleep.
    pub(crate) fn push(&self, task: usize) -> bool {
        self.woken.push(task);
        // With the fence below: either the sleeper sees the task, or this sees the sleeper.
        fence(Ordering::SeqCst);
        self.is_asleep.load(Ordering::Relaxed)
    }

    /// Returns whether the caller has to write to the eventfd. One caller for each sleep does.
    pub(crate) fn claim_signal(&self) -> bool {
        self.is_asleep.swap(false, Ordering::Relaxed)
    }

    /// Ends the executor's sleep at once.
    pub(crate) fn signal(&self) {
        if self.claim_signal() {
            // It fails only if the count is so high that the executor wakes anyway.
            let _ = self.eventfd.write(1);
        }
    }

    pub(crate) fn pop(&self) -> Option<usize> {
        self.woken.pop()
    }

    pub(crate) fn len(&self) -> usize {
        self.woken.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.woken.is_empty()
    }

    /// Calls `sleep` unless a task has been woken. A later wake writes to the eventfd.
    pub(crate) fn unless_woken(&self, sleep: impl FnOnce()) {
        self.is_asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        if self.woken.is_empty() {
            sleep();
        }
        self.is_asleep.store(false, Ordering::Relaxed);
    }
}
