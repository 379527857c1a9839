//! What it costs to turn an offset into a range of a file, as a log grows from a thousand records
//! to a hundred million. Random offsets miss the processor's caches more as the index grows; a
//! few offsets spread over the same log do not, and so show the work of the lookup alone.

use std::sync::Arc;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use ringlog_benches::{Sample, now_ms};
use ringlog_protocol::batch::Scratch;
use ringlog_protocol::{LeaderEpoch, Offset};
use ringlog_storage::{Log, LogConfig, ValidatedBatch, Workspace};
use tempfile::TempDir;
use uuid::Uuid;

/// With empty values, the largest log is a million batches and 800 MB.
const BATCH: Sample = Sample::plain(100, 0);
/// Small enough for the larger logs to have many segments.
const SEGMENT_BYTES: u64 = 16 << 20;
/// Room for the files of every segment.
const OPEN_FILES: usize = 256;
const FEW_OFFSETS: usize = 64;

struct Filled {
    log: Log,
    workspace: Workspace,
    _directory: TempDir,
}

impl Filled {
    fn new(records: i64) -> Self {
        const BATCHES_PER_APPEND: usize = 10;
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (mut config, now_ms) = (LogConfig::default(), now_ms());
        config.segment_bytes = SEGMENT_BYTES;
        let mut log =
            Log::open(directory.path(), Uuid::new_v4(), Arc::new(config), now_ms).unwrap();
        let (mut workspace, mut results) = (Workspace::new(OPEN_FILES), Vec::new());
        let batch = ValidatedBatch::from_producer(
            BATCH.encode(0),
            log.config(),
            now_ms,
            &mut Scratch::new(),
        );
        let batches = vec![batch; BATCHES_PER_APPEND];
        while log.end_offset() < Offset(records) {
            log.append(&mut workspace, &batches, LeaderEpoch(0), now_ms, &mut results);
            assert!(results.drain(..).all(|result| result.is_ok()));
        }
        Self { log, workspace, _directory: directory }
    }

    /// The length of the batch that holds `offset`.
    fn find(&mut self, offset: i64) -> usize {
        let end = self.log.end_offset();
        self.log.read(&mut self.workspace, Offset(offset), end, 1, true).unwrap().unwrap().length
    }
}

fn lookup(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("lookup");
    let mut random = fastrand::Rng::with_seed(0);
    for exponent in 3..=8 {
        let (records, size) = (10i64.pow(exponent), format!("10^{exponent} records"));
        // Written only if a filter leaves one of its benchmarks in.
        let mut filled = None;
        group.bench_function(BenchmarkId::new("random offsets", &size), |bencher| {
            let filled = filled.get_or_insert_with(|| Filled::new(records));
            bencher.iter(|| filled.find(random.i64(0..records)));
        });
        let few: [i64; FEW_OFFSETS] = std::array::from_fn(|_| random.i64(0..records));
        group.bench_function(BenchmarkId::new("a few offsets", &size), |bencher| {
            let filled = filled.get_or_insert_with(|| Filled::new(records));
            bencher.iter(|| filled.find(few[random.usize(..FEW_OFFSETS)]));
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_millis(700))
        .nresamples(10_000);
    targets = lookup
}
criterion_main!(benches);
