//! Reading untrusted bytes. Every length is checked against what is left of the input, and every
//! allocation is charged to a budget first, so that a few bytes cannot claim much memory.

use std::borrow::Cow;

use bytes::Bytes;

use super::{MAX_STRING_BYTES, Wire};

/// Decoded bytes allowed per input byte. The worst honest case, an OffsetFetch for groups with
/// one-letter names, needs 21; a count that the input cannot back up could claim over 100.
const BUDGET_PER_INPUT_BYTE: usize = 24;
/// Lets a tiny message hold a few structures that are mostly defaults.
const BUDGET_FLOOR_BYTES: usize = 16 << 10;
/// The most by which a decoded message may outgrow its input: room for a million partitions.
const BUDGET_CEILING_BYTES: usize = 64 << 20;

/// Why bytes are not a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    #[error("the message ends before its contents do")]
    Truncated,
    #[error("a field that cannot be null is null")]
    UnexpectedNull,
    #[error("a variable-length integer does not fit in 32 bits")]
    VarintTooLong,
    #[error("a string is longer than {MAX_STRING_BYTES} bytes")]
    StringTooLong,
    #[error("the message has too many elements for its size")]
    OverBudget,
    #[error("version {0} of the message is unknown")]
    UnknownVersion(i16),
    #[error("{0} is not among the values that a field can have")]
    UnknownChoice(i8),
}

/// A position in one message.
pub struct Decoder<'a> {
    rest: &'a [u8],
    /// The buffer that `rest` lies in, when record sets may share it instead of being copied.
    frame: Option<&'a Bytes>,
    budget_bytes: usize,
    version: i16,
    flexible: bool,
}

impl<'a> Decoder<'a> {
    #[inline]
    pub fn new(input: &'a [u8], version: i16, flexible: bool) -> Self {
        let budget_bytes = (input.len().saturating_mul(BUDGET_PER_INPUT_BYTE))
            .saturating_add(BUDGET_FLOOR_BYTES)
            .min(input.len() + BUDGET_CEILING_BYTES);
        Self { rest: input, frame: None, budget_bytes, version, flexible }
    }

    /// A decoder whose record sets are slices of `frame`.
    #[inline]
    pub(crate) fn sharing(frame: &'a Bytes, version: i16, flexible: bool) -> Self {
        Self { frame: Some(frame), ..Self::new(frame, version, flexible) }
    }

    #[inline]
    pub fn version(&self) -> i16 {
        self.version
    }

    pub(crate) fn is_flexible(&self) -> bool {
        self.flexible
    }

    #[inline]
    pub(crate) fn take(&mut self, length: usize) -> Result<&'a [u8], DecodeError> {
        self.rest.split_off(..length).ok_or(DecodeError::Truncated)
    }

    #[inline]
    pub(crate) fn take_array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(*taken)
    }

    #[inline]
    pub(crate) fn take_copy(&mut self, length: usize) -> Result<Bytes, DecodeError> {
        let taken = self.take(length)?;
        self.charge(length)?;
        Ok(Bytes::copy_from_slice(taken))
    }

    #[inline]
    pub(crate) fn take_shared(&mut self, length: usize) -> Result<Bytes, DecodeError> {
        match self.frame {
            Some(frame) => Ok(frame.slice_ref(self.take(length)?)),
            None => self.take_copy(length),
        }
    }

    /// Invalid UTF-8 is replaced rather than refused, as Kafka does.
    #[inline]
    pub(crate) fn take_text(&mut self, length: usize) -> Result<Cow<'a, str>, DecodeError> {
        if length > MAX_STRING_BYTES {
            return Err(DecodeError::StringTooLong);
        }
        let taken = self.take(length)?;
        let text = str::from_utf8(taken).map_or_else(|_| String::from_utf8_lossy(taken), Cow::from);
        if text.len() > MAX_STRING_BYTES { Err(DecodeError::StringTooLong) } else { Ok(text) }
    }

    #[inline]
    pub(crate) fn charge(&mut self, bytes: usize) -> Result<(), DecodeError> {
        self.budget_bytes = self.budget_bytes.checked_sub(bytes).ok_or(DecodeError::OverBudget)?;
        Ok(())
    }

    #[inline]
    fn varint(&mut self) -> Result<u32, DecodeError> {
        let mut value = 0_u64;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.take_array()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| DecodeError::VarintTooLong);
            }
        }
        Err(DecodeError::VarintTooLong)
    }

    /// The length of a string, or `None` for null.
    #[inline]
    pub(crate) fn string_length(&mut self) -> Result<Option<usize>, DecodeError> {
        if self.flexible { self.length() } else { Ok(usize::try_from(i16::decode(self)?).ok()) }
    }

    /// The length of an array or of bytes, or `None` for null. No element is smaller than a byte,
    /// so a length beyond the input is refused here.
    #[inline]
    pub(crate) fn length(&mut self) -> Result<Option<usize>, DecodeError> {
        let length = if self.flexible {
            (self.varint()? as usize).checked_sub(1)
        } else {
            usize::try_from(i32::decode(self)?).ok()
        };
        match length {
            Some(length) if length > self.rest.len() => Err(DecodeError::Truncated),
            _ => Ok(length),
        }
    }

    /// Reads the tagged fields that end a flexible structure. `read_field` sees only the bytes of
    /// one field, and whatever it leaves of them is skipped.
    #[inline]
    pub fn tagged_fields(
        &mut self,
        mut read_field: impl FnMut(u32, &mut Self) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        if !self.flexible {
            return Ok(());
        }
        match self.varint()? {
            0 => Ok(()),
            count => self.read_tagged_fields(count, &mut read_field),
        }
    }

    #[cold]
    fn read_tagged_fields(
        &mut self,
        count: u32,
        read_field: &mut dyn FnMut(u32, &mut Self) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        for _ in 0..count {
            let tag = self.varint()?;
            let size = self.varint()? as usize;
            let field = self.take(size)?;
            let after = std::mem::replace(&mut self.rest, field);
            read_field(tag, self)?;
            self.rest = after;
        }
        Ok(())
    }

    /// Reads an `Option` field that only some versions allow to be null.
    #[inline]
    pub fn option<T: Wire>(&mut self, nullable: bool) -> Result<Option<T>, DecodeError> {
        if nullable { T::decode_nullable(self) } else { T::decode(self).map(Some) }
    }
}
