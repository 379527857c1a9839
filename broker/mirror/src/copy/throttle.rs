//! A link's limit on bytes per second. The nodes divide it by the number of the link's partitions
//! that each leads. A node's shards use its share together, so that one busy partition can use what
//! the others leave.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use foldhash::HashMap;
use ringlog_metadata::Image;
use ringlog_protocol::NodeId;
use ringlog_shard::ReplicationThrottle;
use uuid::Uuid;

/// A throttled fetch asks for this fraction of a second's bytes, which keeps the flow even.
const FETCHES_PER_SECOND: u64 = 10;

/// A node's throttles, by link.
#[derive(Clone, Default)]
pub struct LinkThrottles(Arc<Mutex<HashMap<Uuid, Weak<LinkThrottle>>>>);

pub(super) struct LinkThrottle {
    /// This node's share, or 0 for no limit.
    bytes_per_second: AtomicU64,
    bucket: ReplicationThrottle,
}

impl LinkThrottles {
    pub(super) fn of(&self, link_id: Uuid) -> Arc<LinkThrottle> {
        let mut throttles = self.0.lock().expect("never poisoned");
        throttles.retain(|_, throttle| throttle.strong_count() > 0);
        throttles.get(&link_id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let throttle = Arc::new(LinkThrottle {
                bytes_per_second: 0.into(),
                bucket: ReplicationThrottle::default(),
            });
            throttles.insert(link_id, Arc::downgrade(&throttle));
            throttle
        })
    }
}

impl LinkThrottle {
    pub(super) fn update_share(&self, image: &Image, link_id: Uuid, node_id: NodeId) {
        let whole = image.links().get(link_id).map_or(0, |link| link.throttle_bytes_per_second);
        let mut share = 0;
        if whole > 0 {
            let partitions =
                (image.mirrored_by(link_id)).filter(|(_, origin)| origin.halt.is_none()).flat_map(
                    |(topic, origin)| topic.partitions.iter().take(origin.partitions as usize),
                );
            let (led, all) = partitions.fold((0, 0), |(led, all), partition| {
                (led + u128::from(partition.leader == node_id), all + 1)
            });
            share = (whole as u128 * led / u128::max(all, 1)).max(1) as u64;
        }
        self.bytes_per_second.store(share, Ordering::Relaxed);
    }

    fn rate(&self) -> Option<u64> {
        Some(self.bytes_per_second.load(Ordering::Relaxed)).filter(|&rate| rate > 0)
    }

    /// How long the next fetch has to wait.
    pub(super) fn delay(&self) -> Duration {
        self.rate().map_or(Duration::ZERO, |rate| self.bucket.delay(rate))
    }

    /// How much a fetch should ask for, if it could take `max_bytes`.
    pub(super) fn fetch_max_bytes(&self, max_bytes: i32) -> i32 {
        let fetch_max_bytes =
            |rate: u64| (rate / FETCHES_PER_SECOND).clamp(1, max_bytes as u64) as i32;
        self.rate().map_or(max_bytes, fetch_max_bytes)
    }

    pub(super) fn charge(&self, bytes: usize) {
        // The bucket is refilled first, so that the time for which a fetch was held does not pay
        // for its bytes.
        if let Some(rate) = self.rate() {
            self.bucket.delay(rate);
            self.bucket.charge(bytes);
        }
    }
}
