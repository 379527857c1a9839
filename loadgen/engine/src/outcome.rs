//! Turns what the threads of a run left behind into its result.

use std::time::Duration;

use super::driver::DriverReport;
use super::meter::{Counts, Sample, Volume};
use super::producer::Sent;
use super::shared::{Shared, lock};
use super::slowest::{Place, Slow};
use super::warnings;
use super::worker_loop::WorkerReport;
use ringlog_loadgen_model::result::{Findings, SlowRecord, Stages, Tail};
use ringlog_loadgen_model::result::{
    Generator, Interval, Latencies, Latency, Rebalance, Run, Sends, Throughput,
};
use ringlog_loadgen_model::workload::Workload;

/// `sent` is what the run's producers wrote, or those that filled the topics for it.
pub fn assemble(
    shared: &Shared,
    driver_report: DriverReport,
    mut reports: Vec<WorkerReport>,
    sent: &[Sent],
    round_trip_us: impl Fn(Place) -> f64,
) -> Run {
    let workload = &shared.workload;
    let warmup_ns = shared.warmup_ns().min(shared.end_ns());
    let measured_seconds = (shared.end_ns() - warmup_ns) as f64 / 1e9;
    let mut sends = Sends::default();
    reports.iter().for_each(|report| sends.add(&report.meter.sends));
    let latencies: Vec<_> = reports.iter().map(|report| &report.meter.latencies).collect();
    let names = |noun, count| (1..=count).map(move |number| format!("{noun} {number}"));
    let mut run = Run {
        started_at_unix_ms: shared.started_at_unix_ms(),
        workload: Workload { warmup: Duration::from_nanos(warmup_ns), ..workload.clone() },
        interrupted: driver_report.interrupted,
        measured_seconds,
        throughput: Throughput::default(),
        sends,
        check: findings(shared, &driver_report, sent),
        latency: Latencies::combine(&latencies, Latency::sum),
        generator: Generator {
            thread_load: reports.iter().map(|report| report.load).collect(),
            was_the_limit: false,
        },
        warnings: driver_report.warnings,
        backlog: driver_report.backlog,
        rebalances: rebalances(shared),
        subscriptions: names("subscription", workload.assigned_subscriptions())
            .chain(names("group", workload.groups))
            .collect(),
        timeline: timeline(shared, &mut reports),
        durability: None,
        topic_settings: Default::default(),
        usage: None,
        tail: tail(shared, &reports, round_trip_us),
        rounds: Vec::new(),
        error: None,
    };
    run.throughput = throughput(&run, &reports);
    run.trim_tail();
    warnings::add(&mut run);
    let read_error = reports.iter().find_map(|report| report.read_error.as_ref());
    run.warnings.extend(read_error.map(|error| format!("A consumer met an error: {error}.")));
    run
}

fn tail(shared: &Shared, reports: &[WorkerReport], round_trip_us: impl Fn(Place) -> f64) -> Tail {
    let record = |slow: Slow| {
        let latency_us = slow.latency_ns as f64 / 1e3;
        let stages = slow.parts_ns.map(|parts_ns| {
            let [generator_us, client_us] = parts_ns.map(|part_ns| part_ns as f64 / 1e3);
            let generator_us = generator_us.min(latency_us);
            let client_us = client_us.min(latency_us - generator_us);
            let answer_us = latency_us - generator_us - client_us;
            let network_us = round_trip_us(slow.place).min(answer_us);
            Stages { generator_us, client_us, network_us, broker_us: answer_us - network_us }
        });
        let due_seconds = slow.due_ns.saturating_sub(shared.warmup_ns()) as f64 / 1e9;
        let Place { topic, partition } = slow.place;
        SlowRecord { round: 0, due_seconds, topic, partition, latency_us, stages }
    };
    let meters = || reports.iter().map(|report| &report.meter);
    Tail {
        ack: meters().flat_map(|it| it.slowest_acks.iter()).map(record).collect(),
        end_to_end: meters().flat_map(|it| it.slowest_deliveries.iter()).map(record).collect(),
    }
}

fn throughput(run: &Run, reports: &[WorkerReport]) -> Throughput {
    let (workload, seconds) = (&run.workload, run.measured_seconds);
    // Working off a queue left by the warm-up must not make a slow broker look faster than asked.
    let per_second = |of: fn(&WorkerReport) -> Volume, copies: u32| {
        let records = reports.iter().map(|report| of(report).records).sum::<u64>() as f64;
        let bytes = reports.iter().map(|report| of(report).bytes).sum::<u64>() as f64;
        let offered = run.offered_per_second().map_or(f64::MAX, |rate| rate * f64::from(copies));
        let rate = offered.min(records / seconds.max(1e-9));
        (rate, rate * bytes / records.max(1.0))
    };
    let (produced_records_per_second, produced_bytes_per_second) =
        per_second(|report| report.meter.produced, 1);
    let (consumed_records_per_second, consumed_bytes_per_second) =
        per_second(|report| report.meter.consumed, workload.subscriptions());
    Throughput {
        produced_records_per_second,
        produced_bytes_per_second,
        consumed_records_per_second,
        consumed_bytes_per_second,
    }
}

fn findings(shared: &Shared, driver_report: &DriverReport, sent: &[Sent]) -> Findings {
    let mut findings = match (&shared.plan, &driver_report.bounds) {
        (None, _) => findings_by_stamp(shared, driver_report, sent),
        (Some(_), Some(bounds)) => crate::encoded::findings(shared, bounds, sent),
        (Some(_), None) => Findings::default(),
    };
    if shared.workload.only_consumes() && !driver_report.has_stalled {
        // It stops when its time is up, however much is left.
        findings.unread = 0;
    }
    findings
}

fn findings_by_stamp(shared: &Shared, driver_report: &DriverReport, sent: &[Sent]) -> Findings {
    let mut findings = Findings::default();
    for subscription in 0..shared.workload.subscriptions() as usize {
        for set in 0..shared.sets.len() {
            let [start, end] = [set, set + 1].map(|set| sent.partition_point(|it| it.set < set));
            let producers = &sent[start..end];
            let bounds = driver_report.bounds.as_ref().map(|all| &all[shared.slots_in_all(set)]);
            let mut has_read_all = true;
            for (slot, check) in shared.checks(subscription, set).iter().enumerate() {
                let bounds = bounds.map(|bounds| bounds[slot]);
                let mut check = lock(check);
                let found =
                    check.conclude(producers.iter().map(|sent| &sent.streams[slot]), bounds);
                has_read_all &= found.expired == 0
                    && bounds.is_some_and(|log| check.next_offset() >= log.end_offset);
                findings += found;
            }
            if let Some(check) = shared.transaction_check(subscription, set) {
                findings += lock(check)
                    .conclude(producers.iter().map(|sent| &sent.transactions), has_read_all);
            }
        }
    }
    findings
}

fn rebalances(shared: &Shared) -> Vec<Rebalance> {
    let sets = shared.sets.len();
    let mut rebalances = Vec::new();
    for (index, tracker) in shared.groups.iter().enumerate() {
        let of_topic = if sets > 1 {
            format!(", topic {}", shared.sets[index % sets].start + 1)
        } else {
            String::new()
        };
        rebalances.extend(lock(tracker).pauses.iter().map(|pause| Rebalance {
            group: format!("group {}{of_topic}", index / sets + 1),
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
        .worker_statuses
        .iter()
        .zip(reports)
        .map(|(status, report)| {
            lock(status).samples.drain(..).chain(report.meter.samples.drain(..)).collect()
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
            ack: Latency::sum(&now().map(|sample| sample.ack.decode()).collect::<Vec<_>>()),
            end_to_end: Latency::sum(
                &now().map(|sample| sample.end_to_end.decode()).collect::<Vec<_>>(),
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
