//! What all of a node's compactions share: the memory for keys, and the rate.

use std::time::{Duration, Instant};

use ringlog_common::semaphore::{Permit, Semaphore};
use ringlog_common::token_bucket::TokenBucket;
use ringlog_config::BrokerConfig;
use ringlog_runtime::sleep;

/// A pass that waits for memory waits for another pass, which takes far longer than this.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// A pass that is behind its rate may catch up by this much.
const BURST: Duration = Duration::from_millis(100);

pub struct Cleaner {
    memory: Semaphore,
    memory_bytes: usize,
    /// Passes get their memory in turn, so that small ones cannot keep a large one waiting for ever.
    turn: async_lock::Mutex<()>,
    /// For the bytes that passes read.
    pub rate: Option<TokenBucket>,
}

impl Cleaner {
    pub(super) fn new(config: &BrokerConfig) -> Self {
        let memory_bytes = config.log_cleaner_dedupe_buffer_bytes;
        // A pass writes at most as much again as it reads.
        let bucket = |rate: f64| TokenBucket::new((rate / 2.0) as u64, BURST, Instant::now());
        let rate = config.log_cleaner_io_max_bytes_per_second.map(bucket);
        Self { memory: Semaphore::new(memory_bytes), memory_bytes, turn: Default::default(), rate }
    }

    /// Waits until `wanted_bytes` are free, or all the memory if that is less. Returns how much it has taken.
    pub async fn reserve(&self, wanted_bytes: usize) -> (usize, Permit) {
        let (bytes, _turn) = (wanted_bytes.min(self.memory_bytes), self.turn.lock().await);
        loop {
            match self.memory.take(bytes) {
                Some(permit) => return (bytes, permit),
                None => sleep(RETRY_INTERVAL).await,
            }
        }
    }
}
