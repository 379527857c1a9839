//! When a fetch goes on: once the shards that it has asked have read, or once enough has been appended.

use std::future::poll_fn;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicUsize};
use std::task::Poll;

use atomic_waker::AtomicWaker;

/// What a change of a partition means to a session's fetch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    /// No fetch is waiting for more.
    Unexpected,
    StillMissing,
    Completed,
}

#[derive(Default)]
pub(crate) struct Signal {
    missing_bytes: AtomicI64,
    awaited_parts: AtomicUsize,
    waker: AtomicWaker,
}

impl Signal {
    pub(crate) fn expect(&self, bytes: usize) {
        self.missing_bytes.store(bytes as i64, SeqCst);
    }

    /// Counts bytes that the fetch could return. Whoever completes it has to [`wake`](Self::wake) it.
    pub(crate) fn count(&self, bytes: u64) -> Progress {
        if self.missing_bytes.load(SeqCst) <= 0 {
            return Progress::Unexpected;
        }
        let bytes = bytes.min(i32::MAX as u64) as i64;
        match self.missing_bytes.fetch_sub(bytes, SeqCst) {
            ..=0 => Progress::Unexpected,
            missing if missing > bytes => Progress::StillMissing,
            _ => Progress::Completed,
        }
    }

    pub(crate) fn wake(&self) {
        self.waker.wake();
    }

    pub(crate) fn await_part(&self) {
        self.awaited_parts.fetch_add(1, SeqCst);
    }

    /// Only the last part wakes the fetch.
    pub(crate) fn part_is_read(&self) {
        if self.awaited_parts.fetch_sub(1, SeqCst) == 1 {
            self.wake();
        }
    }

    pub(crate) async fn parts_are_read(&self) {
        self.until(|| self.awaited_parts.load(SeqCst) == 0).await;
    }

    pub(crate) async fn completed(&self) {
        self.until(|| self.missing_bytes.load(SeqCst) <= 0).await;
    }

    async fn until(&self, condition: impl Fn() -> bool) {
        poll_fn(|context| {
            if !condition() {
                self.waker.register(context.waker());
            }
            if condition() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
