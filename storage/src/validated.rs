//! The checks of a batch that need nothing of the log but its settings. They are most of the work of an append, and any
//! thread can do them. A log takes only batches that have been through here.

use bytes::Bytes;
use ringlog_protocol::batch::{self, Batch, BatchError, Scratch};

use crate::config::LogConfig;
use crate::origin::Origin;

/// A batch and the verdict on it. One that was refused still goes to its partition, whose own reasons for refusing a
/// write, such as a new leader, come first.
#[derive(Clone, Debug)]
pub struct ValidatedBatch {
    bytes: Bytes,
    origin: Origin,
    validity: Validity,
}

#[derive(Clone, Debug)]
pub(crate) enum Validity {
    Sound,
    /// Sound, once its header has this max timestamp.
    WrongMaxTimestamp(i64),
    Refused(Box<BatchError>),
}

impl ValidatedBatch {
    /// Checks what a producer sent against the topic's settings, and applies the topic's codec to it.
    #[inline]
    pub fn from_producer(
        mut bytes: Bytes,
        config: &LogConfig,
        now_ms: i64,
        scratch: &mut Scratch,
    ) -> Self {
        let validity = validate(&mut bytes, config, now_ms, scratch);
        Self::new(bytes, Origin::Producer, validity)
    }

    /// A batch of the broker's own making, which the topic's settings do not apply to.
    pub fn from_broker(bytes: Bytes, origin: Origin) -> Self {
        assert_ne!(origin, Origin::Producer, "a producer's batch is checked in full");
        let validity = Batch::parse(&bytes).and_then(|batch| {
            let is_whole = batch.as_bytes().len() == bytes.len();
            is_whole.then_some(Validity::Sound).ok_or(BatchError::NotOneBatch)
        });
        Self::new(bytes, origin, validity)
    }

    #[inline]
    fn new(bytes: Bytes, origin: Origin, validity: Result<Validity, BatchError>) -> Self {
        let validity = validity.unwrap_or_else(|error| Validity::Refused(error.into()));
        Self { bytes, origin, validity }
    }

    /// As they will be stored, but for the header. Those of a refused batch are as they came.
    #[inline]
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    #[inline]
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// Whether it was refused for inflating beyond the limit of the scratch that it was given.
    #[inline]
    pub fn has_outgrown_scratch(&self) -> bool {
        matches!(&self.validity, Validity::Refused(error) if matches!(**error, BatchError::DecompressesTooLarge { .. }))
    }

    #[inline]
    pub(crate) fn validity(&self) -> &Validity {
        &self.validity
    }
}

#[inline]
fn validate(
    bytes: &mut Bytes,
    config: &LogConfig,
    now_ms: i64,
    scratch: &mut Scratch,
) -> Result<Validity, BatchError> {
    let summary = batch::validate(bytes, &config.rules(now_ms), scratch)?;
    let codec = config.compression.filter(|&codec| codec != summary.compression);
    let mut rewritten = Vec::new();
    if let Some(codec) = codec {
        batch::recompress(Batch::parse(bytes)?, codec, scratch, &mut rewritten)?;
        let (size_bytes, max_bytes) = (rewritten.len(), config.max_message_bytes);
        if size_bytes > max_bytes {
            return Err(BatchError::TooLarge { size_bytes, max_bytes });
        }
    } else if let Some(window_bytes) = summary.needed_window_bytes {
        batch::widen_window(Batch::parse(bytes)?, window_bytes, &mut rewritten);
    }
    if !rewritten.is_empty() {
        // Compressing has made room for the worst case, which must not wait in a queue.
        *bytes = rewritten.into_boxed_slice().into();
    }
    Ok(match summary.max_timestamp_needs_correction {
        true => Validity::WrongMaxTimestamp(summary.max_timestamp),
        false => Validity::Sound,
    })
}
