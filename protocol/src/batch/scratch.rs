//! The buffers and codec contexts that work on batches needs, kept so that it does not allocate.

use super::{BatchError, BatchHeader, HEADER_BYTES};
use crate::Compression;
use crate::compression::{Compressor, Decompressor, InflateError, Strictness};

/// The most that one batch's records may decompress to. It stops compression bombs, and is above
/// the 100 MiB of Kafka's largest default request, so that what is legal plain is legal compressed.
pub const MAX_DECOMPRESSED_BYTES: usize = 128 << 20;

/// Working memory for one thread. A new one allocates nothing until it meets a compressed batch.
pub struct Scratch {
    pub(super) decompressor: Decompressor,
    pub(super) compressor: Compressor,
}

impl Scratch {
    pub fn new() -> Self {
        Self::with_limit(MAX_DECOMPRESSED_BYTES)
    }

    /// With a limit other than [`MAX_DECOMPRESSED_BYTES`].
    pub fn with_limit(max_decompressed_bytes: usize) -> Self {
        Self {
            decompressor: Decompressor::new(max_decompressed_bytes),
            compressor: Compressor::default(),
        }
    }

    /// Changes the limit, for the batches that follow.
    pub fn set_limit(&mut self, max_decompressed_bytes: usize) {
        self.decompressor.set_max_bytes(max_decompressed_bytes);
    }

    /// Gives back the memory that an unusually large batch has taken.
    pub fn trim(&mut self) {
        self.decompressor.trim();
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for Scratch {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Scratch").finish_non_exhaustive()
    }
}

#[inline]
pub(super) fn decompress<'a>(
    decompressor: &'a mut Decompressor,
    header: &BatchHeader,
    payload: &'a [u8],
    strictness: Strictness,
) -> Result<&'a [u8], BatchError> {
    let codec = header.compression()?;
    let max_bytes = decompressor.max_bytes();
    decompressor.decompress(codec, payload, strictness).map_err(|error| match error {
        InflateError::Malformed => BatchError::Undecompressible(codec),
        InflateError::TooLarge => BatchError::DecompressesTooLarge { max_bytes },
        InflateError::Unportable(oddity) => BatchError::Unportable(oddity),
    })
}

/// Appends a batch of `records` to `output`, with `header`'s codec, length and checksum made to
/// fit. No records at all, or more than a reader would decompress, are left uncompressed.
pub(super) fn write_batch(
    compressor: &mut Compressor,
    mut header: BatchHeader,
    codec: Compression,
    records: &[u8],
    output: &mut Vec<u8>,
) {
    let compressible = (1..=MAX_DECOMPRESSED_BYTES).contains(&records.len());
    let codec = if compressible { codec } else { Compression::None };
    let start = output.len();
    output.extend_from_slice(&[0; HEADER_BYTES]);
    compressor.compress(codec, records, output);
    let (header_bytes, payload) = output[start..].split_at_mut(HEADER_BYTES);
    header.set_compression(codec);
    header.seal(payload);
    header_bytes.copy_from_slice(header.as_bytes());
}
