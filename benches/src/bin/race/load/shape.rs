//! The producing loads, as settings of the load generator. `ringlog-loadgen run` takes the same as flags.

use anyhow::{Context, Result};
use ringlog_loadgen_model::workload::Workload;

use crate::options::repository;

/// Lists of `setting=value`, each of which overrides those before it.
pub type Settings = &'static [&'static str];

const COMMON: &str = "driver=pre-encoded rate=max consumers=0";

pub const SINGLE: &str = "record-size=100 batch-size=1 partitions=16 producers=16";
/// Sixteen records.
pub const BATCH_16K: &str = "record-size=1000 batch-size=16384 partitions=4 producers=4";
/// A thousand records.
pub const BATCH_1M: &str = "record-size=1000 batch-size=1010000 partitions=4 producers=4";
/// Ten records for each partition.
pub const KEYED: &str = "record-size=100 keys=round-robin key-count=10 batch-size=1300 \
    partitions=64 partitions-per-request=64 producers=4";
/// 160 records of 100 bytes, which is what fills a producer's default batch.
pub const JSON: &str =
    "payload-file=benches/events.jsonl batch-size=17600 partitions=4 producers=4";

pub const LZ4: &str = "compression=lz4";
pub const ONE_IN_FLIGHT: &str = "producer-property=max.in.flight.requests.per.connection=1";
pub const ONE_PARTITION: &str = "partitions=1";

pub fn each<'a>(settings: &'a [&str]) -> impl Iterator<Item = &'a str> {
    [COMMON].iter().chain(settings).flat_map(|list| list.split_whitespace())
}

pub fn of(settings: &[&str]) -> Result<Workload> {
    let mut workload = Workload::default();
    for setting in each(settings) {
        let (name, value) = setting.split_once('=').context("a setting has no value")?;
        workload.set(name, value)?;
    }
    workload.payload_file = workload.payload_file.map(|file| repository().join(file));
    ringlog_loadgen_engine::validate(&workload).map(|()| workload)
}

/// One producer whose every request has a batch for each of so many partitions.
pub fn across(partitions: u64, settings: &str) -> Result<Workload> {
    let spread = format!("producers=1 partitions={partitions} partitions-per-request={partitions}");
    of(&[settings, &spread])
}

#[cfg(test)]
mod tests {
    use ringlog_loadgen_engine::encoded::Batches;

    use super::*;

    #[test]
    fn batches_hold_as_many_records_as_the_manual_says() {
        let cases = [(SINGLE, 1), (BATCH_16K, 16), (BATCH_1M, 1000), (KEYED, 10), (JSON, 160)];
        for (settings, records) in cases {
            let batches = Batches::of(&of(&[settings]).unwrap()).unwrap();
            assert_eq!(batches.get(0).records, records, "{settings}");
            // The bare loop takes all requests of a connection to be alike.
            assert_eq!(batches.get(0).bytes, batches.get(1).bytes, "{settings}");
        }
    }
}
