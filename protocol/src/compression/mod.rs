//! The four codecs of record batches. Contexts and the output buffer are kept between batches, and
//! no input, whatever size it claims or inflates to, can grow that buffer past a limit.

mod deflate_header;
mod gzip;
mod libdeflate;
mod lz4;
mod lz4_ending;
mod oddity;
mod snappy;
mod zstd;

use std::fmt;
use std::str::FromStr;

use ::zstd::zstd_safe::{CCtx, DCtx};

pub use oddity::Oddity;
pub(crate) use zstd::{narrow_windows, widen_windows};

/// A buffer that one unusual batch grew beyond this is given back, not kept for the next.
const RETAINED_BUFFER_BYTES: usize = 8 << 20;
/// The first guess at the size of output whose size is not announced.
const FIRST_GUESS_BYTES: usize = 64 << 10;

/// How the records of a batch are compressed. The values are those of the batch's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// The value of a producer's `compression.type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected one of none, gzip, snappy, lz4 or zstd")]
#[non_exhaustive]
pub struct UnknownCompression;

impl FromStr for Compression {
    type Err = UnknownCompression;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = |codec: &Self| codec.name().eq_ignore_ascii_case(text.trim());
        Self::ALL.into_iter().find(named).ok_or(UnknownCompression)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InflateError {
    Malformed,
    TooLarge,
    Unportable(Oddity),
}

/// Whose batch is being decompressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Strictness {
    /// One that is stored already, here or elsewhere. Whatever can be read is read.
    Lenient,
    /// A producer's, which every client must be able to read.
    Portable,
}

/// Decompressed bytes. The vector stays initialised past `filled`, so reuse clears nothing.
struct Inflated {
    bytes: Vec<u8>,
    filled: usize,
    max_bytes: usize,
    strictness: Strictness,
}

impl Inflated {
    /// Room for `wanted` more bytes, or for as many as the limit leaves.
    #[inline]
    fn room(&mut self, wanted: usize) -> &mut [u8] {
        let end = self.filled.saturating_add(wanted).min(self.max_bytes);
        if self.bytes.len() < end && self.filled == 0 {
            // With nothing to keep, fresh zero pages spare both the copy and the clearing.
            self.bytes = vec![0; end];
        } else if self.bytes.len() < end {
            self.bytes.resize(end, 0);
        }
        &mut self.bytes[self.filled..end]
    }

    /// Room for exactly `length` more bytes.
    #[inline]
    fn exact_room(&mut self, length: usize) -> Result<&mut [u8], InflateError> {
        if length > self.max_bytes - self.filled {
            return Err(InflateError::TooLarge);
        }
        Ok(self.room(length))
    }

    fn as_slice(&self) -> &[u8] {
        &self.bytes[..self.filled]
    }

    /// `is_odd` is given the output so far, and is asked only about a batch that must be portable.
    #[inline]
    fn refuse_if(
        &self,
        is_odd: impl FnOnce(&[u8]) -> bool,
        oddity: Oddity,
    ) -> Result<(), InflateError> {
        match self.strictness == Strictness::Portable && is_odd(self.as_slice()) {
            true => Err(InflateError::Unportable(oddity)),
            false => Ok(()),
        }
    }
}

pub(crate) struct Decompressor {
    output: Inflated,
    gzip: gzip::Decoders,
    zstd: Option<DCtx<'static>>,
}

impl Decompressor {
    pub(crate) fn new(max_bytes: usize) -> Self {
        let strictness = Strictness::Lenient;
        Self {
            output: Inflated { bytes: Vec::new(), filled: 0, max_bytes, strictness },
            gzip: gzip::Decoders::default(),
            zstd: None,
        }
    }

    pub(crate) fn max_bytes(&self) -> usize {
        self.output.max_bytes
    }

    pub(crate) fn set_max_bytes(&mut self, max_bytes: usize) {
        self.output.max_bytes = max_bytes;
    }

    #[inline]
    pub(crate) fn decompress<'a>(
        &'a mut self,
        codec: Compression,
        input: &'a [u8],
        strictness: Strictness,
    ) -> Result<&'a [u8], InflateError> {
        self.trim();
        let output = &mut self.output;
        (output.filled, output.strictness) = (0, strictness);
        match codec {
            Compression::None => return Ok(input),
            Compression::Gzip => gzip::decompress(&mut self.gzip, input, output),
            Compression::Snappy => snappy::decompress(input, output),
            Compression::Lz4 => lz4::decompress(input, output),
            Compression::Zstd => zstd::decompress(self.zstd.get_or_insert_default(), input, output),
        }?;
        Ok(output.as_slice())
    }

    #[inline]
    pub(crate) fn trim(&mut self) {
        if self.output.bytes.len() > RETAINED_BUFFER_BYTES {
            self.output.bytes = Vec::new();
        }
    }
}

#[derive(Default)]
pub(crate) struct Compressor {
    lz4: Option<lz4_flex::block::CompressTable>,
    snappy: Option<Box<snap::raw::Encoder>>,
    zstd: Option<CCtx<'static>>,
}

impl Compressor {
    /// Appends `input` to `output`, compressed at the codec's default level, as Kafka's are.
    pub(crate) fn compress(&mut self, codec: Compression, input: &[u8], output: &mut Vec<u8>) {
        match codec {
            Compression::None => output.extend_from_slice(input),
            Compression::Gzip => gzip::compress(input, output),
            Compression::Snappy => {
                let encoder = self.snappy.get_or_insert_with(|| snap::raw::Encoder::new().into());
                snappy::compress(encoder, input, output);
            }
            Compression::Lz4 => lz4::compress(self.lz4.get_or_insert_default(), input, output),
            Compression::Zstd => zstd::compress(self.zstd.get_or_insert_default(), input, output),
        }
    }
}

/// Lends `write` room for `max_bytes` at the end of `output`, and keeps the length that it returns.
fn append_with(output: &mut Vec<u8>, max_bytes: usize, write: impl FnOnce(&mut [u8]) -> usize) {
    let start = output.len();
    output.resize(start + max_bytes, 0);
    let length = write(&mut output[start..]);
    output.truncate(start + length);
}

#[inline]
fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8], InflateError> {
    input.split_off(..length).ok_or(InflateError::Malformed)
}

#[inline]
fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], InflateError> {
    let (taken, rest) = input.split_first_chunk().ok_or(InflateError::Malformed)?;
    *input = rest;
    Ok(*taken)
}

#[inline]
fn require(condition: bool) -> Result<(), InflateError> {
    if condition { Ok(()) } else { Err(InflateError::Malformed) }
}
