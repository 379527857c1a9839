//! What a link's other partitions know, wherever they are led. A partition asks when its own
//! records do not tell whether the source's topic is still the same, or how a transaction ended.

use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringlog_metadata::PartitionKey;
use ringlog_runtime::timeout;
use uuid::Uuid;

use super::registry::MirrorRegistry;
use super::reports;
use crate::wire::{InspectLinksRequest, MirrorPartitionReport, TransactionOutcome};

/// This is short, because the rest of a fetcher's partitions wait meanwhile.
const TIMEOUT: Duration = Duration::from_secs(1);

/// A result is reused for this many times as long as it took to collect, so that many partitions
/// share it.
const REUSE_FACTOR: u32 = 4;

pub(super) struct OtherPartitions {
    asked_at: Instant,
    fresh_until: Instant,
    by_topic: HashMap<Uuid, Vec<MirrorPartitionReport>>,
}

impl OtherPartitions {
    pub(super) async fn ask(registry: &Rc<MirrorRegistry>, link_id: Uuid) -> Self {
        let request = InspectLinksRequest {
            link_ids: vec![link_id],
            asks_outcomes: true,
            ..Default::default()
        };
        let (asked_at, mut by_topic) = (Instant::now(), HashMap::<_, Vec<_>>::default());
        for copy in timeout(TIMEOUT, reports::collect(registry, request)).await.unwrap_or_default()
        {
            by_topic.entry(copy.topic_id).or_default().push(copy);
        }
        Self { asked_at, fresh_until: Instant::now() + asked_at.elapsed() * REUSE_FACTOR, by_topic }
    }

    pub(super) fn is_fresh(&self) -> bool {
        Instant::now() < self.fresh_until
    }

    fn of(&self, key: PartitionKey) -> impl Iterator<Item = &MirrorPartitionReport> {
        let copies = self.by_topic.get(&key.topic_id).into_iter().flatten();
        copies.filter(move |copy| copy.partition != key.index)
    }

    /// Whether another partition of the topic has verified the source's topic within `period`.
    pub(super) fn have_verified(&self, key: PartitionKey, period: Duration) -> bool {
        let limit_ms = period.saturating_sub(self.asked_at.elapsed()).as_millis() as i64;
        self.of(key).any(|copy| (0..limit_ms).contains(&copy.verified_age_ms))
    }

    /// Whether all `count` other partitions of the topic have answered that they have no records.
    pub(super) fn are_empty(&self, key: PartitionKey, count: usize) -> bool {
        self.of(key).filter(|copy| !copy.has_records).count() >= count
    }

    /// The transaction outcomes that were seen in any of the link's topics.
    pub(super) fn outcomes(&self) -> impl Iterator<Item = &TransactionOutcome> {
        self.by_topic.values().flatten().flat_map(|copy| &copy.outcomes)
    }
}
