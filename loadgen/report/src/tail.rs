//! Where the tail came from: the slowest records by stage, partition and time, and the client's
//! stages beside those that Ringlog times itself.

use std::collections::BTreeMap;

use ringlog_format::units::{self, count};
use ringlog_loadgen_model::result::{Latency, Run, SlowRecord, Stages, UsageSample};

use crate::table::Table;

const MAX_ROWS: usize = 6;
/// Slow records that were due closer together than this belong to one episode.
const EPISODE_GAP_SECONDS: f64 = 0.05;

/// The time of `records` in each stage.
fn stage_sums_us<'a>(records: impl IntoIterator<Item = &'a SlowRecord>) -> [f64; 4] {
    let stages = records.into_iter().filter_map(|record| record.stages);
    stages.fold([0.0; 4], |sums, it| std::array::from_fn(|index| sums[index] + it.each_us()[index]))
}

/// The stage with the most time, and its share.
fn longest_stage(times_us: [f64; 4]) -> Option<(&'static str, f64)> {
    let total_us: f64 = times_us.iter().sum();
    let (name, time_us) =
        Stages::NAMES.into_iter().zip(times_us).max_by(|a, b| a.1.total_cmp(&b.1))?;
    (total_us > 0.0).then_some((name, time_us / total_us))
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

pub fn by_stage(run: &Run) -> Table {
    let mut table = Table::new("Slowest acks by stage", ["mean", "share", "longest stage of"]);
    let all: Vec<_> = run.tail.ack.iter().filter_map(|record| record.stages).collect();
    let sums_us = stage_sums_us(&run.tail.ack);
    for (name, sum_us) in Stages::NAMES.into_iter().zip(sums_us).filter(|_| !all.is_empty()) {
        let led =
            all.iter().filter(|it| longest_stage(it.each_us()).is_some_and(|it| it.0 == name));
        let values = [
            units::microseconds(sum_us / all.len() as f64),
            percent(sum_us / sums_us.iter().sum::<f64>().max(f64::MIN_POSITIVE)),
            format!("{} of {}", led.count(), all.len()),
        ];
        table.push(name, values);
    }
    table
}

/// For each partition, how many of `records` it has and the slowest; the fullest first.
fn partitions(records: &[SlowRecord]) -> Vec<((usize, i32), (usize, f64))> {
    let mut all = BTreeMap::<_, (usize, f64)>::new();
    for record in records {
        let (count, slowest_us) = all.entry((record.topic, record.partition)).or_default();
        (*count, *slowest_us) = (*count + 1, slowest_us.max(record.latency_us));
    }
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
    all
}

fn kinds(run: &Run) -> [(&'static str, &[SlowRecord]); 2] {
    [("ack", &run.tail.ack), ("end to end", &run.tail.end_to_end)]
}

pub fn by_partition(run: &Run) -> Table {
    let mut table = Table::new("Slowest by partition", ["latency", "share", "slowest"]);
    let has_topics = kinds(run).iter().flat_map(|(_, all)| *all).any(|record| record.topic > 0);
    for (kind, records) in kinds(run) {
        for ((topic, partition), (count, slowest_us)) in
            partitions(records).into_iter().take(MAX_ROWS)
        {
            let of_topic = if has_topics {
                format!("topic {}, ", topic.saturating_add(1))
            } else {
                String::new()
            };
            let share = percent(count as f64 / records.len() as f64);
            table.push(
                format!("{of_topic}partition {partition}"),
                [kind.to_owned(), share, units::microseconds(slowest_us)],
            );
        }
    }
    table
}

/// Runs of records that were due close together; the one with the slowest record first.
fn episodes(records: &[SlowRecord]) -> Vec<Vec<&SlowRecord>> {
    let mut records = Vec::from_iter(records);
    records.sort_by(|a, b| a.round.cmp(&b.round).then(a.due_seconds.total_cmp(&b.due_seconds)));
    let are_close = |a: &&SlowRecord, b: &&SlowRecord| {
        a.round == b.round && b.due_seconds - a.due_seconds < EPISODE_GAP_SECONDS
    };
    let mut episodes: Vec<_> = records.chunk_by(are_close).map(<[_]>::to_vec).collect();
    episodes.iter_mut().for_each(|it| it.sort_by(|a, b| b.latency_us.total_cmp(&a.latency_us)));
    episodes.sort_by(|a, b| b[0].latency_us.total_cmp(&a[0].latency_us));
    episodes
}

/// The stage that Ringlog found slowest while `record` was under way.
fn broker_view(run: &Run, record: &SlowRecord) -> Option<String> {
    let round = run.each_round().get(record.round)?;
    let from = round.workload.warmup.as_secs_f64() + record.due_seconds;
    let to = from + record.latency_us / 1e6;
    let samples = round.usage.as_ref()?.samples.iter();
    let during: Vec<_> = samples
        .filter(|it| it.start_seconds <= to && it.start_seconds + it.seconds >= from)
        .collect();
    let stages = during.iter().flat_map(|sample| &sample.stages);
    let (name, stage) = stages.max_by(|a, b| a.1.max_us.total_cmp(&b.1.max_us))?;
    let mut stalls = round.usage.iter().flat_map(|it| &it.samples).filter_map(UsageSample::stalled);
    let stall =
        if stalls.any(|it| it.start <= to && it.end >= from) { ", a shard stalled" } else { "" };
    Some(format!("{name} {}{stall}", units::microseconds(stage.max_us)))
}

pub fn by_time(run: &Run) -> Table {
    let has_stages = run.usage.as_ref().is_some_and(|usage| !usage.stages.is_empty());
    let columns = ["latency", "share", "slowest", "mostly in"].into_iter();
    let mut table = Table::new(
        "Slowest by time",
        columns.chain(has_stages.then_some("Ringlog's longest then")),
    );
    for (kind, records) in kinds(run) {
        for episode in episodes(records).into_iter().take(MAX_ROWS / 2) {
            let slowest = episode[0];
            let round = match run.rounds.is_empty() {
                true => String::new(),
                false => format!("round {}, ", slowest.round.saturating_add(1)),
            };
            let stage = longest_stage(stage_sums_us(episode.iter().copied()));
            let values = [
                kind.to_owned(),
                percent(episode.len() as f64 / records.len() as f64),
                units::microseconds(slowest.latency_us),
                stage.map_or("-", |(name, _)| name).to_owned(),
            ];
            let view = has_stages.then(|| broker_view(run, slowest).unwrap_or_else(|| "-".into()));
            table.push(
                format!("{round}{:.2} s", slowest.due_seconds),
                values.into_iter().chain(view),
            );
        }
    }
    table
}

/// The stages of an acknowledgement in their order, with Ringlog's own inside the last.
pub fn stages(run: &Run) -> Table {
    let percentiles = ["p50", "p99", "p99.9", "max"];
    let mut table = Table::new("Stages of an ack (µs)", percentiles);
    let mut push = |name: &str, latency: &Latency| {
        let values: Option<Vec<_>> =
            percentiles.iter().map(|it| latency.percentile_us(it)).collect();
        if let Some(values) = values {
            table.push(name, values.into_iter().map(units::figure));
        }
    };
    if run.latency.client_delay.count > 0 {
        push("generator", &run.latency.generator_delay);
        push("client, and behind earlier requests", &run.latency.client_delay);
        push("network and broker", &run.latency.ack_from_write);
    }
    for stage in run.usage.iter().flat_map(|usage| &usage.stages) {
        push(&format!("in Ringlog: {}", stage.name), &stage.latency);
    }
    table
}

pub fn notes(run: &Run) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some((stage, share)) = longest_stage(stage_sums_us(&run.tail.ack)) {
        let batches = match run.tail.ack.len() {
            1 => "slowest batch".to_owned(),
            batches => format!("{batches} slowest batches"),
        };
        let stages = run.usage.iter().flat_map(|usage| &usage.stages).filter(|_| stage == "broker");
        let inside = stages.max_by(|a, b| a.latency.p999_us.total_cmp(&b.latency.p999_us));
        notes.push(format!(
            "The {batches} spent {} of the time in the {stage}.{}",
            percent(share),
            inside.map_or(String::new(), |it| format!(
                " Ringlog's slowest stage was {}, with a p99.9 of {}.",
                it.name,
                units::microseconds(it.latency.p999_us)
            ))
        ));
    }
    if let Some(usage) = run.usage.as_ref().filter(|usage| usage.stalls > 0) {
        notes.push(format!(
            "Stalled shards: {}, for {} in all. The broker's log says why.",
            count(usage.stalls),
            units::microseconds(usage.stall_seconds * 1e6)
        ));
    }
    notes
}
