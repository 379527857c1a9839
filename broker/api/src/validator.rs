//! Where and when a producer's batch is validated. The connection's shard does it if that is sure to be brief, and lets
//! its other tasks run between slices of such work. A batch that is large, or proves to be, goes to a codec thread,
//! and one that is too large for those to a slow codec thread.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ringlog_common::clock::now_ms;
use ringlog_protocol::Compression;
use ringlog_protocol::batch::{BatchHeader, Scratch};
use ringlog_runtime::yield_now;
use ringlog_shard::Shard;
use ringlog_storage::{LogConfig, ValidatedBatch};

/// After validating for this long, a shard runs its other tasks.
const SLICE: Duration = Duration::from_micros(500);

/// The plain batches that one request may have validated without a look at the clock.
const UNTIMED_MAX_BYTES: usize = 2 << 20;

/// The most that a shard reads of one batch in this codec, and lets it inflate to. Each takes ordinary data about half a
/// slice. Data that is made of tiny blocks or records takes up to four.
fn decoding_limits(codec: Compression) -> (usize, usize) {
    match codec {
        Compression::None => (UNTIMED_MAX_BYTES, UNTIMED_MAX_BYTES),
        Compression::Snappy | Compression::Lz4 => (512 << 10, 1 << 20),
        Compression::Gzip | Compression::Zstd => (32 << 10, 256 << 10),
    }
}

/// The same for the records that it encodes in a topic's codec.
fn encoding_limit(codec: Compression) -> usize {
    if codec == Compression::Gzip { 20 << 10 } else { 128 << 10 }
}

/// A codec thread takes batches that are so many times as large as a shard's, which makes about 8 ms of ordinary data.
const CODEC_THREAD_SCALE: usize = 32;

/// The most that it lets one inflate to in any codec. Beyond this, a scratch needs fresh memory for each batch.
const CODEC_THREAD_INFLATED_MAX_BYTES: usize = 8 << 20;

/// What a batch's header says of the work that it needs.
#[derive(Clone, Copy)]
struct Effort {
    codec: Compression,
    /// The topic's codec, if that is another.
    new_codec: Option<Compression>,
}

impl Effort {
    #[inline]
    fn of(bytes: &[u8], config: &LogConfig) -> Self {
        // A batch without a codec is refused before anything is decoded.
        let codec =
            BatchHeader::parse(bytes).and_then(BatchHeader::compression).unwrap_or_default();
        Self { codec, new_codec: config.compression.filter(|&new_codec| new_codec != codec) }
    }

    /// What a batch may inflate to where the limits are `scale` times a shard's. `None` if it is too large as it is.
    #[inline]
    fn max_inflated_bytes(self, size_bytes: usize, scale: usize) -> Option<usize> {
        let (max_bytes, max_inflated_bytes) = decoding_limits(self.codec);
        let max_inflated_bytes = self.new_codec.map_or(max_inflated_bytes, encoding_limit);
        let max_inflated_bytes = (scale * max_inflated_bytes).min(CODEC_THREAD_INFLATED_MAX_BYTES);
        (size_bytes <= max_inflated_bytes.min(scale * max_bytes)).then_some(max_inflated_bytes)
    }
}

/// One shard's validator.
#[derive(Default)]
pub struct Validator {
    scratch: RefCell<Scratch>,
    /// Since the last slice ended.
    spent: Cell<Duration>,
}

impl Validator {
    /// Validates a batch without waiting, or hands it back. `untimed_bytes` is its request's count.
    #[inline]
    pub(super) fn try_now(
        &self,
        bytes: Bytes,
        config: &LogConfig,
        now_ms: i64,
        untimed_bytes: &mut usize,
    ) -> Result<ValidatedBatch, Bytes> {
        let effort = Effort::of(&bytes, config);
        // Another codec can make a batch far larger, and only those that wait have that counted.
        if effort.new_codec.is_some() {
            return Err(bytes);
        }
        if effort.codec != Compression::None {
            let has_time = self.spent.get() < SLICE;
            return if has_time {
                self.try_here(bytes, config, now_ms, effort)
            } else {
                Err(bytes)
            };
        }
        *untimed_bytes += bytes.len();
        if *untimed_bytes > UNTIMED_MAX_BYTES {
            return Err(bytes);
        }
        Ok(ValidatedBatch::from_producer(bytes, config, now_ms, &mut self.scratch.borrow_mut()))
    }

    pub(super) async fn validate(
        &self,
        shard: &Shard,
        bytes: Bytes,
        config: &Arc<LogConfig>,
    ) -> ValidatedBatch {
        if self.spent.get() >= SLICE {
            yield_now().await;
            self.spent.take();
        }
        let (effort, now_ms) = (Effort::of(&bytes, config), now_ms());
        let mut bytes = match self.try_here(bytes, config, now_ms, effort) {
            Ok(batch) => return batch,
            Err(bytes) => bytes,
        };
        let job = |bytes| {
            let config = config.clone();
            move |scratch: &mut Scratch| {
                ValidatedBatch::from_producer(bytes, &config, now_ms, scratch)
            }
        };
        if let Some(limit) = effort.max_inflated_bytes(bytes.len(), CODEC_THREAD_SCALE) {
            let batch = shard.on_codec_thread(limit, job(bytes)).await;
            if !batch.has_outgrown_scratch() {
                return batch;
            }
            bytes = batch.bytes().clone();
        }
        shard.on_slow_codec_thread(job(bytes)).await
    }

    fn try_here(
        &self,
        bytes: Bytes,
        config: &LogConfig,
        now_ms: i64,
        effort: Effort,
    ) -> Result<ValidatedBatch, Bytes> {
        let Some(max_inflated_bytes) = effort.max_inflated_bytes(bytes.len(), 1) else {
            return Err(bytes);
        };
        let (scratch, began) = (&mut self.scratch.borrow_mut(), Instant::now());
        scratch.set_limit(max_inflated_bytes);
        let batch = ValidatedBatch::from_producer(bytes, config, now_ms, scratch);
        self.spent.update(|spent| spent + began.elapsed());
        if batch.has_outgrown_scratch() { Err(batch.bytes().clone()) } else { Ok(batch) }
    }
}
