//! The record batches of the micro-benchmarks, and of those of the race's scripts that make their
//! own requests. Internal to this package.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use ringlog_protocol::Compression;
use ringlog_protocol::batch::{BatchBuilder, ProducerStamp, Scratch};

/// A kind of batch.
#[derive(Clone, Copy)]
pub struct Sample {
    pub records: u64,
    value_bytes: usize,
    value: fn(&mut fastrand::Rng, usize, usize) -> Vec<u8>,
    keyed: bool,
    compression: Compression,
}

impl Sample {
    /// Uncompressed records of random bytes, without keys.
    pub const fn plain(records: u64, value_bytes: usize) -> Self {
        Self { records, value_bytes, value: random, keyed: false, compression: Compression::None }
    }

    /// 160 JSON-like records of 100 bytes, which is what fills a producer's default batch.
    pub const fn json(compression: Compression) -> Self {
        Self { value: json, compression, ..Self::plain(160, 100) }
    }

    /// The same with keys of eight bytes.
    pub const fn keyed(self) -> Self {
        Self { keyed: true, ..self }
    }

    /// A batch at offset 0, stamped now. Batches of different seeds share no key.
    pub fn encode(&self, seed: u64) -> Bytes {
        self.encode_at(seed, now_ms())
    }

    /// The same, with this timestamp on every record.
    pub fn encode_at(&self, seed: u64, timestamp: i64) -> Bytes {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut builder = BatchBuilder::new();
        for index in 0..self.records {
            let key = (seed * self.records + index).to_be_bytes();
            let value = (self.value)(&mut random, index as usize, self.value_bytes);
            builder.push(timestamp, self.keyed.then_some(&key), Some(&value), []);
        }
        builder.finish(self.compression, ProducerStamp::NONE, &mut Scratch::new()).into()
    }
}

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as i64)
}

fn random(random: &mut fastrand::Rng, _: usize, length: usize) -> Vec<u8> {
    let mut value = vec![0; length];
    random.fill(&mut value);
    value
}

/// One of the events that the race compresses, whose names repeat and whose values do not.
fn json(_: &mut fastrand::Rng, index: usize, _: usize) -> Vec<u8> {
    include_str!("../events.jsonl").lines().nth(index).expect("there are enough events").into()
}
