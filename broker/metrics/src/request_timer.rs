//! Times a connection's requests, from the read that completes them until their answers are handed to the socket. Those
//! that arrive together and leave together share two readings of the clock, so the cost falls as the load rises.

use std::rc::Rc;
use std::time::Instant;

use ringlog_protocol::{ApiKey, ErrorCode};
use ringlog_shard::Shard;

/// Followers wait on purpose, and would drown out what consumers see.
const FOLLOWER_FETCH: &str = "FetchByFollower";

/// How a request has ended.
#[derive(Clone, Copy)]
pub struct Answered {
    pub api: ApiKey,
    /// The first error anywhere in the response.
    pub error: ErrorCode,
}

/// It also counts as one of its shard's connections, for as long as it lives.
pub struct RequestTimer {
    shard: Rc<Shard>,
    /// Runs of answers to the same API and from the same read, which have yet to be sent.
    unsent: Vec<(&'static str, Instant, u64)>,
}

impl RequestTimer {
    pub fn new(shard: Rc<Shard>) -> Self {
        shard.metrics().connections.update(|count| count + 1);
        Self { shard, unsent: Vec::new() }
    }

    /// Counts a read, and returns its time unless metrics are off.
    #[inline]
    pub fn received(&self, bytes: usize) -> Option<Instant> {
        let mut received_at = None;
        self.shard.metrics().count(|counts| {
            counts.received_bytes += bytes as u64;
            received_at = Some(Instant::now());
        });
        received_at
    }

    #[inline]
    pub fn answered(
        &mut self,
        Answered { api, error }: Answered,
        received_at: Option<Instant>,
        is_follower: impl FnOnce() -> bool,
    ) {
        let Some(received_at) = received_at else { return };
        let api = match api {
            ApiKey::FETCH if is_follower() => FOLLOWER_FETCH,
            _ => api.name().unwrap_or("Unnamed"),
        };
        match self.unsent.last_mut() {
            Some((last, at, count)) if *last == api && *at == received_at => *count += 1,
            _ => self.unsent.push((api, received_at, 1)),
        }
        if error.is_error() {
            self.shard
                .metrics()
                .count(|counts| *counts.errors.entry((api, error)).or_default() += 1);
        }
    }

    #[inline]
    pub fn sending(&mut self, bytes: usize) {
        if self.unsent.is_empty() {
            return;
        }
        let now = Instant::now();
        self.shard.metrics().count(|counts| {
            counts.sent_bytes += bytes as u64;
            for (api, received_at, count) in self.unsent.drain(..) {
                counts.requests.entry(api).or_default().record(now - received_at, count);
            }
        });
    }
}

impl Drop for RequestTimer {
    fn drop(&mut self) {
        self.shard.metrics().connections.update(|count| count - 1);
    }
}
