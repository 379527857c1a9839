//! Record values, prepared before a run so that sending one costs a copy and nothing else.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use ringlog_format::units::{self, MIB};

use super::STAMP_BYTES;
use ringlog_loadgen_model::workload::file::read_bounded;
use ringlog_loadgen_model::workload::settings::MAX_RECORD_BYTES;
use ringlog_loadgen_model::workload::{PayloadSplit, SizeRange, Workload};

/// Larger than any usual batch, so that a codec never meets the same random bytes twice in one.
const DEFAULT_POOL_BYTES: usize = 4 * MIB as usize;
/// A payload file is held in memory.
const MAX_FILE_BYTES: u64 = 256 * MIB;

/// The values of a workload, shared by all its producers.
pub enum Payloads {
    Generated { random: Vec<u8>, sizes: SizeRange, random_share: f64 },
    Given { bytes: Vec<u8>, values: Vec<Range<u32>> },
}

impl Payloads {
    pub fn new(workload: &Workload) -> Result<Self> {
        if let Some(path) = &workload.payload_file {
            return Self::read(path, workload.payload_split)
                .with_context(|| format!("payload file {}", path.display()));
        }
        let slot_bytes = (workload.record_size.max_bytes as usize).max(1);
        let slots = workload
            .payload_pool
            .map_or(DEFAULT_POOL_BYTES.div_ceil(slot_bytes), |slots| slots as usize);
        let mut random = vec![0; slots * slot_bytes];
        Rng::new().fill(&mut random);
        Ok(Self::Generated {
            random,
            sizes: workload.record_size,
            random_share: 1.0 - workload.compressibility,
        })
    }

    fn read(path: &Path, split: PayloadSplit) -> Result<Self> {
        let bytes = read_bounded(path, MAX_FILE_BYTES)?;
        let mut values = Vec::new();
        match split {
            PayloadSplit::Whole => values.push(0..bytes.len() as u32),
            PayloadSplit::Lines => {
                let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
                let mut start = (bytes.len() - text.len()) as u32;
                for line in text.split(|byte| *byte == b'\n') {
                    let value = line.strip_suffix(b"\r").unwrap_or(line);
                    values.extend(
                        (!value.trim_ascii().is_empty()).then(|| start..start + value.len() as u32),
                    );
                    start += line.len() as u32 + 1;
                }
            }
        }
        ensure!(values.iter().any(|value| !value.is_empty()), "it is empty");
        let payloads = Self::Given { bytes, values };
        ensure!(
            payloads.sizes().max_bytes <= MAX_RECORD_BYTES,
            "it has a value larger than {}",
            units::exact_size(MAX_RECORD_BYTES)
        );
        Ok(payloads)
    }

    pub fn sizes(&self) -> SizeRange {
        match self {
            Self::Generated { sizes, .. } => *sizes,
            Self::Given { values, .. } => {
                let lengths = || values.iter().map(|value| value.len() as u64);
                SizeRange {
                    min_bytes: lengths().min().unwrap_or(0),
                    max_bytes: lengths().max().unwrap_or(0),
                }
            }
        }
    }

    /// Whether the stamp takes the start of each value. Otherwise it travels in a header.
    pub fn hold_the_stamp(&self) -> bool {
        matches!(self, Self::Generated { sizes, .. } if sizes.min_bytes >= STAMP_BYTES as u64)
    }

    /// Replaces `value` with the value for a producer's record number `index`.
    pub fn fill(&self, index: u64, rng: &mut Rng, value: &mut Vec<u8>) {
        value.clear();
        match self {
            Self::Generated { random, sizes, random_share } => {
                let length = rng.u64(sizes.min_bytes..=sizes.max_bytes) as usize;
                let slot_bytes = sizes.max_bytes.max(1);
                let start = (index % (random.len() as u64 / slot_bytes) * slot_bytes) as usize;
                value
                    .extend_from_slice(&random[start..][..(length as f64 * random_share) as usize]);
                value.resize(length, 0);
            }
            Self::Given { bytes, values } => {
                let range = &values[(index % values.len() as u64) as usize];
                value.extend_from_slice(&bytes[range.start as usize..range.end as usize]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(workload: &Workload, count: u64) -> Vec<Vec<u8>> {
        let payloads = Payloads::new(workload).unwrap();
        let mut rng = Rng::with_seed(1);
        let value = |index| {
            let mut value = Vec::new();
            payloads.fill(index, &mut rng, &mut value);
            value
        };
        (0..count).map(value).collect()
    }

    #[test]
    fn generated_values_span_their_range_and_end_in_their_share_of_zeros() {
        let record_size = SizeRange { min_bytes: 400, max_bytes: 403 };
        let values =
            values(&Workload { record_size, compressibility: 0.75, ..Workload::default() }, 100);
        let lengths: std::collections::BTreeSet<_> = values.iter().map(Vec::len).collect();
        assert!(lengths.into_iter().eq(400..=403));
        for value in values {
            assert!(value[100..].iter().all(|byte| *byte == 0));
            assert!(value[..100].iter().filter(|byte| **byte == 0).count() < 20);
        }
    }

    #[test]
    fn a_payload_file_saved_on_windows_gives_the_same_lines() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}one\r\n\r\n  \r\ntwo").unwrap();
        let workload = Workload { payload_file: Some(file.path().into()), ..Workload::default() };
        assert_eq!(values(&workload, 3), [b"one", b"two", b"one"]);
    }
}
