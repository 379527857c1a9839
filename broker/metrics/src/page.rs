//! The series of one scrape, on their way to Prometheus's text format. This is where their number is bounded, and where
//! names that clients have chosen become harmless.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use ringlog_common::text::safe;

use super::catalog::{self, Family, Kind, Metric};

/// Room for any topic's name. A group's may take 1 KiB, and stands in many series.
const LABEL_MAX_BYTES: usize = 255;

/// A label's value: short, on one line, and without anything that a terminal would act on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Label(Arc<str>);

/// Text that has to be changed ends in a checksum of what it was, so that different names stay different series.
pub(super) fn label(value: impl Display) -> Label {
    let text = value.to_string();
    let shown = safe(&text);
    if shown == text && text.len() <= LABEL_MAX_BYTES {
        return Label(text.into());
    }
    let kept = shown.char_indices().take_while(|&(at, _)| at < LABEL_MAX_BYTES).map(|(_, it)| it);
    Label(format!("{}~{:08x}", String::from_iter(kept), crc32c::crc32c(text.as_bytes())).into())
}

#[derive(Debug)]
pub(super) struct Page {
    max_series: usize,
    omitted: usize,
    families: BTreeMap<&'static str, (&'static Family, Vec<Series>)>,
}

#[derive(Debug)]
struct Series {
    labels: Vec<Label>,
    value: f64,
    /// In place of the value.
    histogram: Option<Box<Histogram>>,
}

#[derive(Debug)]
pub(super) struct Histogram {
    /// Each with its upper bound, in seconds.
    buckets: Vec<(f64, u64)>,
    count: u64,
    sum_seconds: f64,
}

impl Histogram {
    /// `counts` has one more than `bounds_ns`, for what lies beyond them all.
    pub(super) fn new(bounds_ns: impl Iterator<Item = u64>, counts: &[u64], sum_ns: u128) -> Self {
        let buckets = bounds_ns.map(|ns| ns as f64 / 1e9).zip(counts.iter().copied()).collect();
        Self { buckets, count: counts.iter().sum(), sum_seconds: sum_ns as f64 / 1e9 }
    }
}

impl Page {
    pub(super) fn new(max_series: usize) -> Self {
        Self { max_series, omitted: 0, families: BTreeMap::new() }
    }

    pub(super) fn add<const N: usize>(
        &mut self,
        metric: Metric<N>,
        labels: [&Label; N],
        value: impl Number,
    ) {
        let labels = labels.into_iter().cloned().collect();
        self.push(metric.0, Series { labels, value: value.to_f64(), histogram: None });
    }

    pub(super) fn add_histogram(&mut self, metric: Metric<1>, label: Label, histogram: Histogram) {
        self.push(
            metric.0,
            Series { labels: vec![label], value: 0.0, histogram: Some(histogram.into()) },
        );
    }

    fn push(&mut self, family: &'static Family, series: Series) {
        let (_, all) = self.families.entry(family.name).or_insert((family, Vec::new()));
        all.push(series);
        // Waiting for twice the limit makes each series cost a constant, and still bounds the memory.
        if all.len() > 2 * self.max_series {
            self.omitted += keep_highest(family, all, self.max_series);
        }
    }

    pub(super) fn into_text(mut self) -> String {
        for (family, all) in self.families.values_mut() {
            self.omitted += keep_highest(family, all, self.max_series);
            all.sort_by(|a, b| a.labels.cmp(&b.labels));
            // Checksums can be made to clash, and a series that came twice would spoil the whole scrape.
            all.dedup_by(|a, b| a.labels == b.labels);
        }
        self.add(catalog::OMITTED, [], self.omitted);
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}

/// Says how many were dropped. Ties go by label, so that the same ones are kept from one scrape to the next.
fn keep_highest(family: &Family, all: &mut Vec<Series>, count: usize) -> usize {
    if all.len() <= count || !family.can_grow() {
        return 0;
    }
    all.select_nth_unstable_by(count, |a, b| {
        b.value.total_cmp(&a.value).then_with(|| a.labels.cmp(&b.labels))
    });
    all.drain(count..).len()
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (family, all) in self.families.values().filter(|(_, all)| !all.is_empty()) {
            let (name, kind) = match family.kind {
                // The encoder puts the suffix back.
                Kind::Counter => (family.name.trim_end_matches("_total"), MetricType::Counter),
                Kind::Gauge => (family.name, MetricType::Gauge),
                Kind::Histogram => (family.name, MetricType::Histogram),
            };
            let mut encoder = encoder.encode_descriptor(name, family.help, None, kind)?;
            for series in all {
                let values = series.labels.iter().map(|label| &*label.0);
                let labels: Vec<_> = family.labels.iter().copied().zip(values).collect();
                let mut encoder = encoder.encode_family(&labels)?;
                match (series.histogram.as_deref(), family.kind) {
                    (Some(Histogram { buckets, count, sum_seconds }), _) => encoder
                        .encode_histogram::<NoLabelSet>(*sum_seconds, *count, buckets, None)?,
                    (None, Kind::Counter) => {
                        encoder.encode_counter::<NoLabelSet, _, f64>(&series.value, None)?
                    }
                    (None, _) => encoder.encode_gauge(&series.value)?,
                }
            }
        }
        Ok(())
    }
}

/// What can be a series' value.
pub(super) trait Number {
    fn to_f64(self) -> f64;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )*};
}
numbers!(f64, i64, u64, usize);

impl Number for bool {
    fn to_f64(self) -> f64 {
        u8::from(self).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_look_alike_once_escaped_or_cut_stay_apart() {
        let long = "é".repeat(200);
        let names = ["a\n".to_owned(), r"a\n".to_owned(), format!("{long}1"), format!("{long}2")];
        let labels = names.map(label);
        assert_eq!(&*labels[1].0, r"a\n");
        assert!(labels[0].0.starts_with(r"a\n~") && labels[2] != labels[3], "{labels:?}");
        assert!(labels.iter().all(|label| label.0.len() < LABEL_MAX_BYTES + 16));
    }

    #[test]
    fn beyond_the_limit_the_highest_values_are_kept_and_the_rest_are_counted() {
        let mut page = Page::new(2);
        for value in [3_u64, 9, 1, 0, 4, 8, 2, 5, 7, 6] {
            page.add(catalog::GROUP_MEMBERS, [&label(value)], value);
            page.add(catalog::SHARD_LEADERS, [&label(value)], value);
        }
        let text = page.into_text();
        let series = |name| Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix(name)));
        assert_eq!(series("ringlog_group_members"), [r#"{group="8"} 8.0"#, r#"{group="9"} 9.0"#]);
        assert_eq!(series("ringlog_omitted_series"), [" 8.0"]);
        assert_eq!(series("ringlog_shard_leaders").len(), 10);
    }
}
