//! What it costs to check a produced batch: checksum, decompression and a walk over its records.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ringlog_benches::Sample;
use ringlog_protocol::Compression;
use ringlog_protocol::batch::{Rules, Scratch, validate};

/// With fewer, the processor learns the decoder's branches by heart.
const DISTINCT_RECORDS: u64 = 10_000;

fn validation(criterion: &mut Criterion) {
    let plain = [
        ("1 x 100 B", Sample::plain(1, 100)),
        ("16 x 1 KB", Sample::plain(16, 1000)),
        ("1000 x 1 KB", Sample::plain(1000, 1000)),
    ];
    let plain = plain.map(|(name, sample)| (name.to_owned(), sample));
    let json = [10, 160, 9000].into_iter().flat_map(|records| {
        Compression::ALL.map(|codec| {
            let mut sample = Sample::json(codec);
            sample.records = records;
            (format!("{records} x JSON, {codec}"), sample)
        })
    });

    let mut group = criterion.benchmark_group("validate");
    let (rules, mut scratch) = (Rules::default(), Scratch::new());
    for (name, sample) in plain.into_iter().chain(json) {
        let seeds = 0..DISTINCT_RECORDS.div_ceil(sample.records);
        let batches: Vec<_> = seeds.map(|seed| sample.encode(seed)).collect();
        let mut batches = batches.iter().cycle();
        group.throughput(Throughput::Elements(sample.records));
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                validate(black_box(batches.next().unwrap()), &rules, &mut scratch).unwrap()
            });
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .nresamples(10_000);
    targets = validation
}
criterion_main!(benches);
