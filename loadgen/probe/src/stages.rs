//! Ringlog's histograms of the stages that a request passes.

use std::collections::BTreeMap;

use ringlog_loadgen_model::result::{Histogram, new_histogram};

use crate::metrics::Page;

/// In the order that a request passes them.
const NAMES: [&str; 6] = ["queue", "hop", "append", "sync", "replication", "send"];
const BUCKETS: &str = "ringlog_stage_duration_seconds_bucket";
/// The bound of the first bucket, where a stage that a request skips is counted.
const SKIPPED_NS: u64 = 1024;
/// For each stage. Ringlog has far fewer.
const MAX_BUCKETS: usize = 1024;
/// Small enough that the counts of all buckets and nodes can be added up.
const MAX_COUNT: f64 = (1u64 << 46) as f64;

/// For each stage, the buckets that are not empty: their upper bounds in nanoseconds, and their counts.
#[derive(Clone, Debug, Default)]
pub struct Stages([Vec<(u64, u64)>; NAMES.len()]);

impl Stages {
    pub fn on(page: &Page) -> Self {
        let mut cumulative: [BTreeMap<u64, f64>; NAMES.len()] = Default::default();
        for series in page.series(BUCKETS) {
            let stage = NAMES.iter().position(|name| series.label("stage") == Some(name));
            let bound = series.label("le").and_then(|bound| bound.parse::<f64>().ok());
            if let (Some(stage), Some(bound)) = (stage, bound)
                && cumulative[stage].len() < MAX_BUCKETS
            {
                *cumulative[stage].entry((bound * 1e9).round() as u64).or_default() += series.value;
            }
        }
        Self(cumulative.map(own_counts))
    }

    /// Whether any count has fallen since `earlier`.
    pub fn has_fallen_since(&self, earlier: &Self) -> bool {
        let total = |buckets: &[(u64, u64)]| buckets.iter().map(|it| it.1).sum::<u64>();
        self.0.iter().zip(&earlier.0).any(|(now, then)| total(now) < total(then))
    }
}

fn own_counts(cumulative: BTreeMap<u64, f64>) -> Vec<(u64, u64)> {
    let (mut buckets, mut below, mut last_bound) = (Vec::new(), 0, 0u64);
    for (bound, count) in cumulative {
        let count = count.min(MAX_COUNT) as u64;
        // The last bucket has no upper bound, so all that is known is that it lies above the others.
        let bound = if bound == u64::MAX { last_bound.saturating_add(1) } else { bound };
        if count > below {
            buckets.push((bound, count - below));
        }
        (below, last_bound) = (below.max(count), bound);
    }
    buckets.shrink_to_fit();
    buckets
}

/// What the stages of any number of nodes took in a stretch of time. Each duration counts as the
/// upper bound of its bucket.
#[derive(Default)]
pub struct StageTimes([Option<Histogram>; NAMES.len()]);

impl StageTimes {
    pub fn add(&mut self, earlier: &Stages, later: &Stages) {
        for ((times, earlier), later) in self.0.iter_mut().zip(&earlier.0).zip(&later.0) {
            for &(bound, count) in later {
                let index = earlier.binary_search_by_key(&bound, |bucket| bucket.0);
                let added = count.saturating_sub(index.map_or(0, |index| earlier[index].1));
                if added > 0 {
                    times.get_or_insert_with(new_histogram).saturating_record_n(bound, added);
                }
            }
        }
    }

    /// The stages that some request did not skip, in their order.
    pub fn named(&self) -> impl Iterator<Item = (String, &Histogram)> {
        let all = NAMES.iter().zip(&self.0);
        let all = all.filter_map(|(name, times)| Some((name.to_string(), times.as_ref()?)));
        all.filter(|(_, times)| times.max() > times.highest_equivalent(SKIPPED_NS))
    }
}
