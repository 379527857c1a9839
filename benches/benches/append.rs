//! What it costs to validate a batch and append it to a log in the page cache, alone and with
//! others that were queued for the same partition.

use std::time::{Duration, Instant};

use bytes::Bytes;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ringlog_benches::{Sample, now_ms};
use ringlog_protocol::LeaderEpoch;
use ringlog_protocol::batch::Scratch;
use ringlog_storage::{Log, ValidatedBatch, Workspace};
use uuid::Uuid;

/// A log is replaced at this size, before the kernel would start to write it back.
const MAX_LOG_BYTES: u64 = 256 << 20;
const OPEN_FILES: usize = 16;

fn append(criterion: &mut Criterion) {
    let cases = [
        ("1 x 100 B", Sample::plain(1, 100), 1),
        ("1 x 100 B, five batches at once", Sample::plain(1, 100), 5),
        ("16 x 1 KB", Sample::plain(16, 1000), 1),
        ("16 x 1 KB, five batches at once", Sample::plain(16, 1000), 5),
        ("1000 x 1 KB", Sample::plain(1000, 1000), 1),
    ];
    let mut group = criterion.benchmark_group("append");
    for (name, sample, batches) in cases {
        let batch = sample.encode(0);
        let payloads = vec![batch.clone(); batches];
        let appends_per_log = MAX_LOG_BYTES / (batch.len() * batches) as u64;
        group.throughput(Throughput::Elements(sample.records * batches as u64));
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|appends| {
                let starts = (0..appends).step_by(appends_per_log as usize);
                starts.map(|done| fill_a_log(&payloads, appends_per_log.min(appends - done))).sum()
            });
        });
    }
}

/// Times the appends alone, after a first one that creates the files.
fn fill_a_log(payloads: &[Bytes], appends: u64) -> Duration {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (mut workspace, mut results, now_ms) = (Workspace::new(OPEN_FILES), Vec::new(), now_ms());
    let mut log = Log::open(directory.path(), Uuid::new_v4(), Default::default(), now_ms).unwrap();
    let (mut batches, mut scratch) = (Vec::new(), Scratch::new());
    let mut append = || {
        batches.clear();
        batches.extend(payloads.iter().map(|bytes| {
            ValidatedBatch::from_producer(bytes.clone(), log.config(), now_ms, &mut scratch)
        }));
        log.append(&mut workspace, &batches, LeaderEpoch(0), now_ms, &mut results);
        assert!(results.drain(..).all(|result| result.is_ok()));
    };
    append();
    let start = Instant::now();
    (0..appends).for_each(|_| append());
    start.elapsed()
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .sample_size(10)
        .nresamples(10_000);
    targets = append
}
criterion_main!(benches);
