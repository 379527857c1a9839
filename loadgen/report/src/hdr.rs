//! The two file formats of the standard HdrHistogram tools.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::IntervalLogWriterBuilder;

use ringlog_loadgen_model::result::{Histogram, Interval, Latency, Run};

const NS_PER_MS: f64 = 1e6;
/// Rows for each halving of the distance to 100%, as the Java library prints by default.
const TICKS_PER_HALF_DISTANCE: u32 = 5;

/// A `.hgrm` table, in milliseconds.
pub fn percentile_distribution(histogram: &Histogram) -> String {
    let mut text = format!(
        "{:>12} {:>14} {:>10} {:>14}\n\n",
        "Value", "Percentile", "TotalCount", "1/(1-Percentile)"
    );
    let mut total = 0;
    for step in histogram.iter_quantiles(TICKS_PER_HALF_DISTANCE).filter(|_| !histogram.is_empty())
    {
        total += step.count_since_last_iteration();
        let quantile = step.quantile_iterated_to();
        text += &format!(
            "{:12.3} {quantile:2.12} {total:10}",
            step.value_iterated_to() as f64 / NS_PER_MS
        );
        if quantile < 1.0 {
            text += &format!(" {:14.2}", 1.0 / (1.0 - quantile));
        }
        text.push('\n');
    }
    let [mean, deviation, max] =
        [histogram.mean(), histogram.stdev(), histogram.max() as f64].map(|ns| ns / NS_PER_MS);
    let buckets = usize::from(histogram.buckets());
    let sub_buckets = 2 * histogram.distinct_values() / (buckets + 1);
    text += &format!("#[Mean    = {mean:12.3}, StdDeviation   = {deviation:12.3}]\n");
    text += &format!("#[Max     = {max:12.3}, Total count    = {:12}]\n", histogram.len());
    text + &format!("#[Buckets = {buckets:12}, SubBuckets     = {sub_buckets:12}]\n")
}

/// A `.hlog` of the intervals after each round's warm-up, with values in nanoseconds.
pub fn interval_log(run: &Run, latency: fn(&Interval) -> &Latency) -> Result<Vec<u8>> {
    let start = UNIX_EPOCH + Duration::from_millis(run.started_at_unix_ms);
    let (mut log, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let mut writer = IntervalLogWriterBuilder::new()
        .add_comment("[Histogram log format version 1.3]")
        .with_start_time(start)
        .with_base_time(start)
        .with_max_value_divisor(NS_PER_MS)
        .begin_log_with(&mut log, &mut serializer)?;
    let intervals = run.each_round().iter().flat_map(|round| {
        let warmup_seconds = round.workload.warmup.as_secs_f64();
        let later_seconds =
            round.started_at_unix_ms.saturating_sub(run.started_at_unix_ms) as f64 / 1e3;
        let measured = round
            .timeline
            .iter()
            .filter(move |it| it.start_seconds + it.seconds / 2.0 > warmup_seconds);
        measured.map(move |interval| (later_seconds, interval))
    });
    for (later_seconds, interval) in intervals {
        let time =
            |seconds| Duration::try_from_secs_f64(seconds).context("the timeline is damaged");
        writer.write_histogram(
            &latency(interval).histogram()?,
            time(later_seconds + interval.start_seconds)?,
            time(interval.seconds)?,
            None,
        )?;
    }
    Ok(log)
}
