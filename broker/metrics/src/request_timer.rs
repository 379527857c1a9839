//! Times a connection's requests, from the read that completes them until their answers are handed to the socket. Those
//! that arrive together and leave together share two readings of the clock, so the cost falls as the load rises.

use std::rc::Rc;
use std::time::Instant;

use ringlog_protocol::{ApiKey, ErrorCode};
use ringlog_shard::{AppendTimes, Nanos, STAGES, Shard};

/// Followers wait on purpose, and would drown out what consumers see.
const FOLLOWER_FETCH: &str = "FetchByFollower";

/// How a request has ended.
#[derive(Clone, Copy)]
pub struct Answered {
    pub api: ApiKey,
    /// The first error anywhere in the response.
    pub error: ErrorCode,
    /// For a produce request, if stages are timed.
    pub times: Option<AppendTimes>,
}

/// It also counts as one of its shard's connections, for as long as it lives.
pub struct RequestTimer {
    shard: Rc<Shard>,
    /// Runs of answers to the same API and from the same read, which have yet to be sent.
    unsent: Vec<(&'static str, Instant, u64)>,
    /// The same for the produce requests among them that have also passed their stages together.
    unsent_produces: Vec<(AppendTimes, Instant, u64)>,
}

impl RequestTimer {
    pub fn new(shard: Rc<Shard>) -> Self {
        shard.metrics().connections.update(|count| count + 1);
        Self { shard, unsent: Vec::new(), unsent_produces: Vec::new() }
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
        Answered { api, error, times }: Answered,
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
        if let Some(times) = times {
            match self.unsent_produces.last_mut() {
                Some((last, at, count)) if *last == times && *at == received_at => *count += 1,
                _ => self.unsent_produces.push((times, received_at, 1)),
            }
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
            for (times, received_at, count) in self.unsent_produces.drain(..) {
                let span = [received_at, now].map(|instant| self.shard.nanos_at(instant));
                for (histogram, duration) in counts.stages.iter_mut().zip(split(span, times)) {
                    histogram.record(duration, count);
                }
            }
        });
    }
}

/// Divides a request's time among the [`STAGES`], so that they add up to it exactly.
#[inline]
fn split([received_at, sent_at]: [Nanos; 2], times: AppendTimes) -> [Nanos; STAGES.len()] {
    let mut left = sent_at.saturating_sub(received_at);
    let AppendTimes { hop, append, sync, replication, ended_at } = times;
    // A refusal may go by a reading of the clock from before the request.
    let [hop, append, sync, replication, send] =
        [hop, append, sync, replication, sent_at.saturating_sub(ended_at)].map(|duration| {
            let duration = duration.min(left);
            left -= duration;
            duration
        });
    [left, hop, append, sync, replication, send]
}

impl Drop for RequestTimer {
    fn drop(&mut self) {
        self.shard.metrics().connections.update(|count| count - 1);
    }
}
