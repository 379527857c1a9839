//! Writing messages in one pass onto the end of the caller's buffer. Encoding cannot fail: sizes
//! that are not known in advance are patched in afterwards.

use bytes::BytesMut;

use super::Wire;
use crate::ErrorCode;

/// A growable byte buffer: `Vec<u8>` or `BytesMut`.
pub trait Buffer: std::ops::DerefMut<Target = [u8]> {
    fn append_bytes(&mut self, bytes: &[u8]);
}

impl Buffer for Vec<u8> {
    #[inline]
    fn append_bytes(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

impl Buffer for BytesMut {
    #[inline]
    fn append_bytes(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// Where the sender must supply the bytes of a [`Records::Spliced`](super::Records::Spliced).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    /// The bytes go before this index of the output buffer.
    pub position: usize,
    pub length: usize,
}

/// The end of one message that is being written.
pub struct Encoder<'a, B> {
    output: &'a mut B,
    gaps: Option<&'a mut Vec<Gap>>,
    spliced_bytes: usize,
    first_error: ErrorCode,
    version: i16,
    flexible: bool,
}

impl<'a, B: Buffer> Encoder<'a, B> {
    #[inline]
    pub fn new(output: &'a mut B, version: i16, flexible: bool) -> Self {
        Self {
            output,
            gaps: None,
            spliced_bytes: 0,
            first_error: ErrorCode::NONE,
            version,
            flexible,
        }
    }

    #[inline]
    pub(crate) fn reporting_gaps(self, gaps: &'a mut Vec<Gap>) -> Self {
        Self { gaps: Some(gaps), ..self }
    }

    #[inline]
    pub fn version(&self) -> i16 {
        self.version
    }

    #[inline]
    pub(crate) fn put(&mut self, bytes: &[u8]) {
        self.output.append_bytes(bytes);
    }

    /// Leaves `length` bytes for the sender to supply.
    #[inline]
    pub(crate) fn gap(&mut self, length: usize) {
        self.spliced_bytes = self.spliced_bytes.saturating_add(length);
        if let Some(gaps) = &mut self.gaps {
            gaps.push(Gap { position: self.output.len(), length });
        }
    }

    #[inline]
    pub(crate) fn note_outcome(&mut self, code: ErrorCode) {
        if self.first_error.is_ok() {
            self.first_error = code;
        }
    }

    pub(crate) fn first_error(&self) -> ErrorCode {
        self.first_error
    }

    /// Writes what `contents` writes, preceded by its size, gaps included. Returns the first error in it.
    #[inline]
    pub(crate) fn sized(mut self, contents: impl FnOnce(&mut Self)) -> ErrorCode {
        self.put(&[0; 4]);
        let start = self.output.len();
        contents(&mut self);
        let size = (self.output.len() - start).saturating_add(self.spliced_bytes);
        self.output[start - 4..start].copy_from_slice(&clamp(size).to_be_bytes());
        self.first_error
    }

    #[inline]
    fn varint(&mut self, mut value: u32) {
        while value >= 0x80 {
            self.put(&[value as u8 | 0x80]);
            value >>= 7;
        }
        self.put(&[value as u8]);
    }

    /// The length, at most `i16::MAX`, of a string; `None` for null.
    #[inline]
    pub(crate) fn string_length(&mut self, length: Option<usize>) {
        if self.flexible {
            self.length(length);
        } else {
            length.map_or(-1, |length| length as i16).encode(self);
        }
    }

    /// The length of an array or of bytes; `None` for null.
    #[inline]
    pub(crate) fn length(&mut self, length: Option<usize>) {
        let length = length.map_or(-1, clamp);
        if self.flexible {
            self.varint(length.wrapping_add(1) as u32);
        } else {
            length.encode(self);
        }
    }

    /// Writes an `Option` field. In versions that have no null for it, `None` goes out empty.
    #[inline]
    pub fn option<T: Wire + Default>(&mut self, value: &Option<T>, nullable: bool) {
        match value {
            _ if nullable => T::encode_nullable(value.as_ref(), self),
            Some(value) => value.encode(self),
            None => T::default().encode(self),
        }
    }

    /// Ends a flexible structure. `write_fields` calls [`tagged_field`](Self::tagged_field) in
    /// ascending order of tags, and returns how often it did.
    #[inline]
    pub fn tagged_fields(&mut self, write_fields: impl FnOnce(&mut Self) -> u32) {
        if self.flexible {
            let position = self.output.len();
            self.put(&[0]);
            let count = write_fields(self);
            if count > 0 {
                self.patch_varint(position, count);
            }
        }
    }

    pub fn tagged_field(&mut self, tag: u32, value: &impl Wire) {
        self.varint(tag);
        let position = self.output.len();
        self.put(&[0]);
        value.encode(self);
        self.patch_varint(position, clamp(self.output.len() - position - 1) as u32);
    }

    /// Replaces the one placeholder byte at `position`, moving what follows if `value` needs
    /// more. No tagged field holds records, so no gap is moved.
    fn patch_varint(&mut self, position: usize, value: u32) {
        if value < 0x80 {
            self.output[position] = value as u8;
            return;
        }
        self.output[position] = value as u8 | 0x80;
        let end = self.output.len();
        self.varint(value >> 7);
        let added = self.output.len() - end;
        self.output[position + 1..].rotate_right(added);
    }
}

/// No peer accepts a frame of 2 GiB, so a size that saturates is refused like any too large.
#[inline]
fn clamp(size: usize) -> i32 {
    i32::try_from(size).unwrap_or(i32::MAX)
}
