//! The faults that a proxy can put between a client and its broker.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use ringlog_protocol::ApiKey;
use ringlog_testkit::{Action, Interceptor, eventually};

const FEATURE: &[u8] = b"transaction.version";

#[derive(Default)]
pub struct Faults {
    is_holding: AtomicBool,
    /// Zero for never.
    lose_every: AtomicUsize,
    produce_count: AtomicUsize,
    hides_feature: AtomicBool,
}

impl Faults {
    /// While on, a connection stalls at its next produce request.
    pub fn hold_produce_requests(&self, is_holding: bool) {
        self.is_holding.store(is_holding, SeqCst);
    }

    /// Disconnects the client at every `count`th produce request, which the broker still gets.
    pub fn lose_every_nth_response(&self, count: usize) {
        self.lose_every.store(count, SeqCst);
    }

    /// Makes clients use the first version of the transaction protocol.
    pub fn hide_transaction_version(&self) {
        self.hides_feature.store(true, SeqCst);
    }

    pub fn produce_count(&self) -> usize {
        self.produce_count.load(SeqCst)
    }
}

impl Interceptor for Faults {
    fn on_request(&self, key: ApiKey, _: &mut Vec<u8>) -> Action {
        if key != ApiKey::PRODUCE {
            return Action::Forward;
        }
        let count = self.produce_count.fetch_add(1, SeqCst) + 1;
        let is_lost = count.is_multiple_of(self.lose_every.load(SeqCst));
        eventually("produce requests may pass", || !self.is_holding.load(SeqCst));
        if is_lost { Action::LoseResponse } else { Action::Forward }
    }

    fn on_response(&self, _: ApiKey, frame: &mut [u8]) {
        while self.hides_feature.load(SeqCst)
            && let Some(start) = frame.windows(FEATURE.len()).position(|bytes| bytes == FEATURE)
        {
            frame[start] = b'x';
        }
    }
}
