//! Turns what the threads of a run left behind into its result, with the warnings that a reader needs.

use super::conductor::Conducted;
use super::meter::{Counts, Sample, Volume};
use super::shared::{Shared, lock};
use super::worker::WorkerReport;
use crate::check::Findings;
use crate::result::{Generator, Interval, Latencies, Latency, Rebalance, Run, Sends, Throughput};
use crate::units::{self, count};

/// A thread this busy can no longer be trusted to send on time or to notice answers at once.
const SATURATED_LOAD: f64 = 0.9;
/// The generator's own p99 delay matters once it is this long, and half of the p99 that it reports.
const NOTICEABLE_DELAY_US: f64 = 1_000.0;
/// Below this share of the rate asked for, the rate was not reached.
const KEPT_UP_SHARE: f64 = 0.95;

pub fn assemble(shared: &Shared, conducted: Conducted, mut reports: Vec<WorkerReport>) -> Run {
    let workload = &shared.workload;
    let measured_seconds = shared.end_ns().saturating_sub(shared.warmup_ns) as f64 / 1e9;
    let per_second = |of: fn(&WorkerReport) -> Volume, part: fn(Volume) -> u64| {
        reports.iter().map(|report| part(of(report))).sum::<u64>() as f64
            / measured_seconds.max(1e-9)
    };
    let throughput = Throughput {
        produced_records_per_second: per_second(
            |report| report.meter.produced,
            |volume| volume.records,
        ),
        produced_bytes_per_second: per_second(
            |report| report.meter.produced,
            |volume| volume.bytes,
        ),
        consumed_records_per_second: per_second(
            |report| report.meter.consumed,
            |volume| volume.records,
        ),
        consumed_bytes_per_second: per_second(
            |report| report.meter.consumed,
            |volume| volume.bytes,
        ),
    };
    let mut sends = Sends::default();
    reports.iter().for_each(|report| sends.add(&report.meter.sends));
    let latencies: Vec<_> = reports.iter().map(|report| &report.meter.latencies).collect();
    let names = |noun, count| (1..=count).map(move |number| format!("{noun} {number}"));
    let mut run = Run {
        started_at_unix_ms: shared.started_at_unix_ms(),
        workload: workload.clone(),
        interrupted: conducted.interrupted,
        measured_seconds,
        throughput,
        sends,
        check: findings(shared, &conducted, &reports),
        latency: Latencies::combine(&latencies, |parts| Latency::sum(parts)),
        generator: Generator {
            thread_load: reports.iter().map(|report| report.load).collect(),
            was_the_limit: false,
        },
        warnings: conducted.warnings,
        backlog: conducted.backlog,
        rebalances: rebalances(shared),
        subscriptions: names("subscription", workload.assigned_subscriptions())
            .chain(names("group", workload.groups))
            .collect(),
        timeline: timeline(shared, &mut reports),
    };
    let limit = generator_limit(&run);
    run.generator.was_the_limit = limit.is_some();
    run.warnings.extend(limit);
    run.warnings.extend(warnings(&run));
    let read_error = reports.iter().find_map(|report| report.read_error.as_ref());
    run.warnings.extend(read_error.map(|error| format!("A consumer met an error: {error}.")));
    run
}

fn findings(shared: &Shared, conducted: &Conducted, reports: &[WorkerReport]) -> Findings {
    let mut sent: Vec<_> = reports.iter().flat_map(|report| &report.sent).collect();
    sent.sort_by_key(|(topic, number, _)| (*topic, *number));
    let partitions = shared.workload.partitions as usize;
    let mut findings = Findings::default();
    for subscription in 0..shared.workload.subscriptions() as usize {
        for (topic, producers) in sent.chunks(shared.workload.producers as usize).enumerate() {
            for (partition, check) in shared.checks(subscription, topic).iter().enumerate() {
                let bounds =
                    conducted.bounds.as_ref().map(|bounds| bounds[topic * partitions + partition]);
                findings += lock(check)
                    .conclude(producers.iter().map(|(_, _, streams)| &streams[partition]), bounds);
            }
        }
    }
    findings
}

fn rebalances(shared: &Shared) -> Vec<Rebalance> {
    let topics = shared.topics.len();
    let mut rebalances = Vec::new();
    for (index, watch) in shared.groups.iter().enumerate() {
        let of_topic =
            if topics > 1 { format!(", topic {}", index % topics + 1) } else { String::new() };
        rebalances.extend(lock(watch).pauses.iter().map(|pause| Rebalance {
            group: format!("group {}{of_topic}", index / topics + 1),
            at_seconds: pause.start_ns as f64 / 1e9,
            cause: pause.cause,
            pause_us: (pause.end_ns.unwrap_or(shared.end_ns()).saturating_sub(pause.start_ns)
                / 1_000) as f64,
            settled: pause.end_ns.is_some(),
        }));
    }
    rebalances.sort_by(|a, b| a.at_seconds.total_cmp(&b.at_seconds));
    rebalances
}

fn timeline(shared: &Shared, reports: &mut [WorkerReport]) -> Vec<Interval> {
    let samples: Vec<Vec<Sample>> = shared
        .boards
        .iter()
        .zip(reports)
        .map(|(board, report)| {
            lock(board).samples.drain(..).chain(report.meter.samples.drain(..)).collect()
        })
        .collect();
    let mut timeline = Vec::new();
    let mut before = Counts::new(&shared.workload);
    for index in 0..samples.iter().map(Vec::len).max().unwrap_or(0) {
        let mut counts = Counts::new(&shared.workload);
        samples
            .iter()
            .filter_map(|worker| worker.get(index).or(worker.last()))
            .for_each(|sample| counts.add(&sample.counts));
        let now = || samples.iter().filter_map(|worker| worker.get(index));
        timeline.push(Interval {
            start_seconds: (index as u64 * shared.interval_ns) as f64 / 1e9,
            seconds: shared.interval_ns as f64 / 1e9,
            produced: counts.acknowledged - before.acknowledged,
            consumed: counts.total_consumed() - before.total_consumed(),
            failed: counts.failed - before.failed,
            lag: counts.lags().collect(),
            ack: Latency::sum(&now().map(|sample| sample.ack.unpack()).collect::<Vec<_>>()),
            end_to_end: Latency::sum(
                &now().map(|sample| sample.end_to_end.unpack()).collect::<Vec<_>>(),
            ),
        });
        before = counts;
    }
    let with_load = shared.end_ns().div_ceil(shared.interval_ns) as usize;
    let last_active = timeline
        .iter()
        .rposition(|interval| interval.produced + interval.consumed + interval.failed > 0);
    timeline.truncate(with_load.max(last_active.map_or(0, |index| index + 1)));
    timeline
}

fn generator_limit(run: &Run) -> Option<String> {
    let load = run.generator.thread_load.iter().copied().fold(0.0, f64::max);
    let delay_us = run.latency.generator_delay.p99_us;
    let sign = if load >= SATURATED_LOAD {
        format!("one of its threads was busy or waiting for a CPU {:.0}% of the time", load * 100.0)
    } else if delay_us >= NOTICEABLE_DELAY_US.max(run.latency.ack.p99_us / 2.0) {
        format!(
            "it sent 1% of the records {} or more late, with nothing holding it back",
            units::microseconds(delay_us)
        )
    } else {
        return None;
    };
    Some(format!(
        "The generator, not the broker, was the limit: {sign}. Give it more clients and threads on idle CPUs, or merge the results of several generators."
    ))
}

fn warnings(run: &Run) -> Vec<String> {
    let Run { sends, check, workload, .. } = run;
    let mut warnings = Vec::new();
    if run.interrupted {
        warnings.push(match run.measured_seconds {
            0.0 => "Interrupted during the warm-up, so nothing was measured.".to_owned(),
            seconds => format!("Interrupted: the figures cover {} s.", units::figure(seconds)),
        });
    }
    let reached = run.throughput.produced_records_per_second;
    // A record or two at the edges of a short, slow run are not a shortfall.
    let is_short =
        |rate: &u64| (*rate as f64 * KEPT_UP_SHARE - reached) * run.measured_seconds > 2.0;
    if let Some(rate) = workload.rate.filter(is_short) {
        warnings.push(format!(
            "Only {} of the {} records a second asked for were acknowledged.",
            units::figure(reached),
            count(rate)
        ));
    }
    if sends.unsent > 0 {
        warnings.push(format!("{} records were due but never sent. They are in no histogram, so the true latency is higher.", count(sends.unsent)));
    }
    if let Some(error) = &sends.first_error {
        warnings.push(format!(
            "{} sends failed and {} timed out. The first error: {error}.",
            count(sends.failed),
            count(sends.timed_out)
        ));
    }
    if check.expired > 0 {
        warnings.push(format!(
            "Retention removed {} records before the consumers reached them.",
            count(check.expired)
        ));
    }
    if workload.backlog > 0 && run.backlog.is_none_or(|backlog| backlog.drain_seconds.is_none()) {
        warnings.push("The run ended before its backlog was built and drained.".to_owned());
    }
    warnings
}
