//! What Ringlog's shards have done, as its metrics count it.

use std::collections::BTreeMap;

use ringlog_loadgen_probe::Page;

const NAMES: [&str; 7] =
    ["messages", "message_batches", "wakes", "locks", "sleeps", "spin_seconds", "cpu_seconds"];

/// The counters `ringlog_shard_NAME_total`, by that name and their shard.
#[derive(Default)]
pub struct ShardCounters(BTreeMap<(&'static str, String), f64>);

impl ShardCounters {
    pub fn on(page: &Page) -> Self {
        let mut counters = BTreeMap::new();
        for name in NAMES {
            for series in page.series(&format!("ringlog_shard_{name}_total")) {
                let shard = series.label("shard").unwrap_or_default().to_owned();
                *counters.entry((name, shard)).or_default() += series.value;
            }
        }
        Self(counters)
    }

    pub fn minus(&self, other: &Self) -> Self {
        let rest = self.0.iter().map(|(series, value)| {
            (series.clone(), (value - other.0.get(series).unwrap_or(&0.0)).max(0.0))
        });
        Self(rest.collect())
    }

    /// The sum over the shards; `None` if the broker has no such counter.
    pub fn total(&self, name: &str) -> Option<f64> {
        self.values(name).reduce(|sum, value| sum + value)
    }

    /// The part of the shards' CPU time that the busiest of them used.
    pub fn busiest_share(&self) -> Option<f64> {
        let total = self.total("cpu_seconds").filter(|&total| total > 0.0)?;
        Some(self.values("cpu_seconds").reduce(f64::max)? / total)
    }

    fn values(&self, name: &str) -> impl Iterator<Item = f64> {
        self.0.iter().filter(move |((it, _), _)| *it == name).map(|(_, &value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpu_seconds(first: f64, second: f64) -> ShardCounters {
        ShardCounters::on(
            &Page::parse(format!(
                "# TYPE ringlog_shard_cpu_seconds counter\n\
             ringlog_shard_cpu_seconds_total{{shard=\"0\"}} {first}\n\
             ringlog_shard_cpu_seconds_total{{shard=\"1\"}} {second}\n"
            ))
            .unwrap(),
        )
    }

    #[test]
    fn the_busiest_shard_is_the_one_that_gained_most() {
        assert_eq!(
            cpu_seconds(11.0, 4.0).minus(&cpu_seconds(10.0, 1.0)).busiest_share(),
            Some(0.75)
        );
    }

    #[test]
    fn an_absent_counter_is_unknown_and_not_zero() {
        assert_eq!(cpu_seconds(0.0, 0.0).total("cpu_seconds"), Some(0.0));
        assert_eq!(cpu_seconds(0.0, 0.0).total("wakes"), None);
    }
}
