//! Token buckets that all of a node's threads share. A bucket is one number, the time at which it will be full again,
//! so charging it takes no lock. It may be overdrawn, and then says how long to pause until it is not.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// Debt beyond this is forgiven, so that one large request under a tiny quota does not silence a client for days.
const PAUSE_MAX: Duration = Duration::from_secs(300);

/// About 100 bytes each. Clients choose their ids freely, so without a bound they could make any number.
const BUCKETS_MAX: usize = 100_000;

/// How often a new bucket has the table searched for those that are no longer needed.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

pub struct TokenBucket {
    per_second: u64,
    /// How much time's worth it holds when it is full.
    depth: Duration,
    made_at: Instant,
    /// Counted from `made_at`.
    full_at_ns: AtomicU64,
}

impl TokenBucket {
    pub fn new(per_second: u64, depth: Duration, now: Instant) -> Self {
        Self { per_second: per_second.max(1), depth, made_at: now, full_at_ns: AtomicU64::new(0) }
    }

    /// What it holds when it is full.
    pub fn capacity(&self) -> usize {
        (self.per_second as f64 * self.depth.as_secs_f64()) as usize
    }

    /// Takes `amount` out, and returns how long it will be overdrawn.
    pub fn charge(&self, amount: usize, now: Instant) -> Duration {
        let now_ns = self.age_ns(now);
        let cost_ns = (amount as f64 * 1e9 / self.per_second as f64) as u64;
        let latest_ns = now_ns + (self.depth + PAUSE_MAX).as_nanos() as u64;
        let charged =
            |full_at_ns: u64| full_at_ns.max(now_ns).saturating_add(cost_ns).min(latest_ns);
        let (Ok(before_ns) | Err(before_ns)) =
            self.full_at_ns.fetch_update(Relaxed, Relaxed, |before_ns| Some(charged(before_ns)));
        Duration::from_nanos(charged(before_ns) - now_ns).saturating_sub(self.depth)
    }

    fn is_full(&self, now: Instant) -> bool {
        self.full_at_ns.load(Relaxed) <= self.age_ns(now)
    }

    fn age_ns(&self, now: Instant) -> u64 {
        now.saturating_duration_since(self.made_at).as_nanos() as u64
    }
}

/// The buckets of a node's clients. A connection looks its own up once, and keeps them.
pub struct TokenBuckets {
    depth: Duration,
    /// Buckets go by a keyed hash of their owners' names, which may be long.
    hasher: RandomState,
    table: Mutex<Table>,
}

struct Table {
    buckets: HashMap<u64, Arc<TokenBucket>>,
    swept_at: Instant,
}

impl TokenBuckets {
    pub fn new(depth: Duration) -> Self {
        let table = Table { buckets: HashMap::new(), swept_at: Instant::now() };
        Self { depth, hasher: RandomState::new(), table: Mutex::new(table) }
    }

    /// The bucket of `owner` under `rule`. While the table is full, a rule's new owners share one.
    pub fn get(
        &self,
        rule: impl Hash,
        owner: impl Hash,
        per_second: u64,
        now: Instant,
    ) -> Arc<TokenBucket> {
        let shared_key = self.hasher.hash_one((rule, per_second));
        let own_key = self.hasher.hash_one((shared_key, owner));
        let Table { buckets, swept_at } = &mut *self.table.lock().expect("never poisoned");
        if now.saturating_duration_since(*swept_at) >= SWEEP_INTERVAL {
            buckets.retain(|_, bucket| Arc::strong_count(bucket) > 1 || !bucket.is_full(now));
            *swept_at = now;
        }
        let has_room = buckets.len() < BUCKETS_MAX || buckets.contains_key(&own_key);
        let entry = buckets.entry(if has_room { own_key } else { shared_key });
        entry.or_insert_with(|| Arc::new(TokenBucket::new(per_second, self.depth, now))).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_client_that_keeps_its_pauses_gets_its_rate_after_one_bucketful() {
        let start = Instant::now();
        let (bucket, mut now) = (TokenBucket::new(1000, 10 * SECOND, start), start);
        for _ in 0..1000 {
            now += bucket.charge(250, now);
        }
        assert_eq!(now - start, (250 - 10) * SECOND);
    }

    #[test]
    fn idle_time_fills_a_bucket_no_further_than_its_depth_and_debt_is_bounded() {
        let start = Instant::now();
        let (bucket, later) = (TokenBucket::new(1000, SECOND, start), start + 3600 * SECOND);
        assert_eq!(bucket.charge(3000, later), 2 * SECOND);
        assert_eq!(bucket.charge(usize::MAX, later), PAUSE_MAX);
    }

    #[test]
    fn a_full_table_makes_newcomers_share_and_forgets_only_idle_buckets() {
        let (buckets, start) = (TokenBuckets::new(SECOND), Instant::now());
        let get = |owner: usize, now| buckets.get("rule", owner, 1, now);
        let held = get(0, start);
        get(1, start).charge(100, start);
        (2..BUCKETS_MAX).for_each(|owner| drop(get(owner, start)));
        assert!(Arc::ptr_eq(&get(BUCKETS_MAX, start), &get(BUCKETS_MAX + 1, start)));

        let later = start + SWEEP_INTERVAL;
        assert!(!Arc::ptr_eq(&get(BUCKETS_MAX, later), &get(BUCKETS_MAX + 1, later)));
        assert!(Arc::ptr_eq(&held, &get(0, later)));
        assert_eq!(get(1, later).charge(0, later), 89 * SECOND);
    }
}
