//! Made-up results.

use std::time::Duration;

use ringlog_loadgen_model::result::*;
use ringlog_loadgen_model::workload::Workload;
use serde_json::json;

pub const RATE: u64 = 1_000;

/// A second's records, which all took the same time.
pub fn latency(value_us: u64) -> Latency {
    let mut histogram = new_histogram();
    histogram.record_n(value_us * 1_000, RATE).unwrap();
    Latency::of(&histogram)
}

/// Its records take 30 s in the warm-up. After it, acks take `ack_us`, and reads twice that.
pub fn round(warmup_seconds: u64, seconds: u64, ack_us: u64) -> Run {
    let (cold, ack, end_to_end) = (latency(30_000_000), latency(ack_us), latency(ack_us * 2));
    let interval = |second| Interval {
        start_seconds: second as f64,
        seconds: 1.0,
        produced: if second < warmup_seconds { 900 * RATE } else { RATE },
        consumed: RATE,
        failed: 0,
        lag: vec![3],
        ack: if second < warmup_seconds { &cold } else { &ack }.clone(),
        end_to_end: if second < warmup_seconds { &cold } else { &end_to_end }.clone(),
    };
    let workload = Workload {
        rate: None,
        warmup: Duration::from_secs(warmup_seconds),
        duration: Duration::from_secs(seconds),
        ..Workload::default()
    };
    let throughput = Throughput {
        produced_records_per_second: RATE as f64,
        consumed_records_per_second: RATE as f64,
        ..Throughput::default()
    };
    // Just the fields that the first release wrote.
    let run = json!({
        "started_at_unix_ms": 0,
        "workload": workload,
        "interrupted": false,
        "measured_seconds": seconds,
        "throughput": throughput,
        "sends": Sends { acknowledged: RATE * seconds, batches: seconds, ..Sends::default() },
        "check": {},
        "latency": Latencies::from_fn(Latency::default),
        "generator": { "thread_load": [0.1], "was_the_limit": false },
        "warnings": [],
        "rebalances": [],
        "subscriptions": ["subscription 1"],
        "timeline": Vec::from_iter((0..warmup_seconds + seconds).map(interval)),
    });
    let mut run: Run = serde_json::from_value(run).unwrap();
    (run.latency.ack, run.latency.end_to_end) = (ack, end_to_end);
    run
}

/// The broker uses half a core, and stalls in the third second after the warm-up.
pub fn watched(mut run: Run) -> Run {
    let sample = |interval: &Interval| UsageSample {
        start_seconds: interval.start_seconds,
        seconds: 1.0,
        cpu_seconds: Some(0.5),
        memory_bytes: Some(64 << 20),
        disk_written_bytes: Some(1 << 20),
        stages: [("sync".to_owned(), StageSample { p99_us: 300.0, max_us: 700.0 })].into(),
        stalls: u64::from(interval.start_seconds == run.workload.warmup.as_secs_f64() + 2.0),
        stall_seconds: 0.0,
    };
    let mut usage = Usage {
        cpu_seconds: Some(run.measured_seconds / 2.0),
        stages: vec![BrokerStage { name: "sync".to_owned(), latency: latency(300) }],
        samples: run.timeline.iter().map(sample).collect(),
        ..Usage::default()
    };
    usage.count_records(run.measured_records());
    run.usage = Some(usage);
    run
}

pub fn sweep(setting: &str, points: Vec<(&str, Run)>) -> Measurement {
    let point = |(value, run): (&str, Run)| SweepPoint { value: value.to_owned(), run };
    let (setting, points) = (setting.to_owned(), points.into_iter().map(point).collect());
    Measurement::Sweep(Sweep { setting, points, target: None, error: None, warnings: Vec::new() })
}
