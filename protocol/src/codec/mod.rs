//! Kafka's serialisation: fixed-width integers, length-prefixed strings and arrays, and the
//! "flexible" form with varint lengths and tagged fields. Structures get their codec from
//! [`wire_structs!`](crate::wire_structs), which states each field's versions once.

mod declare;
mod decoder;
mod encoded;
mod encoder;
mod opaque;
mod records;
mod types;

use std::ops::RangeInclusive;

use bytes::Bytes;

pub use decoder::{DecodeError, Decoder};
pub use encoded::EncodedArray;
pub use encoder::{Buffer, Encoder, Gap};
pub use opaque::{Float64, SecretBytes};
pub use records::Records;
pub(crate) use types::fit;

/// The longest string on the wire. Old versions cannot express more, and Kafka refuses more in
/// the others. Decoding a longer one fails; encoding cuts it at a character boundary, so bound
/// any string that you compose and that must survive whole.
pub const MAX_STRING_BYTES: usize = i16::MAX as usize;

/// A value that can be a field of a message.
pub trait Wire: Sized {
    fn encode<B: Buffer>(&self, encoder: &mut Encoder<'_, B>);

    fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError>;

    /// A nullable structure is preceded by a marker byte. Types with a length override this,
    /// since they spell null as a length of -1.
    #[inline]
    fn encode_nullable<B: Buffer>(value: Option<&Self>, encoder: &mut Encoder<'_, B>) {
        match value {
            None => (-1_i8).encode(encoder),
            Some(value) => {
                1_i8.encode(encoder);
                value.encode(encoder);
            }
        }
    }

    #[inline]
    fn decode_nullable(decoder: &mut Decoder<'_>) -> Result<Option<Self>, DecodeError> {
        if i8::decode(decoder)? < 0 { Ok(None) } else { Self::decode(decoder).map(Some) }
    }
}

/// An outermost structure, which fixes the version and form of everything inside it.
/// Implemented by [`message!`](crate::message).
pub trait Message: Wire {
    const VERSIONS: RangeInclusive<i16>;

    /// Whether `version` has varint lengths and tagged fields.
    fn is_flexible(version: i16) -> bool;

    /// Appends the message alone, without size or header. Fields that `version` lacks are left
    /// out.
    #[inline]
    fn write_to<B: Buffer>(&self, output: &mut B, version: i16) {
        self.encode(&mut Encoder::new(output, version, Self::is_flexible(version)));
    }

    /// Reads what [`write_to`](Self::write_to) wrote. Like Kafka, it ignores trailing bytes.
    #[inline]
    fn read_from(input: &[u8], version: i16) -> Result<Self, DecodeError> {
        check_version::<Self>(version)?;
        Self::decode(&mut Decoder::new(input, version, Self::is_flexible(version)))
    }

    /// The message preceded by its 16-bit version: the form of messages that are stored in
    /// records or carried inside other messages.
    fn to_versioned_bytes(&self, version: i16) -> Bytes {
        let mut output = version.to_be_bytes().to_vec();
        self.write_to(&mut output, version);
        output.into()
    }

    /// Reads what [`to_versioned_bytes`](Self::to_versioned_bytes) wrote, with its version.
    fn from_versioned_bytes(input: &[u8]) -> Result<(i16, Self), DecodeError> {
        let (version, body) = split_version(input)?;
        Ok((version, Self::read_from(body, version)?))
    }
}

/// Separates a leading 16-bit version from the message that follows it.
pub(crate) fn split_version(input: &[u8]) -> Result<(i16, &[u8]), DecodeError> {
    let (version, body) = input.split_first_chunk().ok_or(DecodeError::Truncated)?;
    Ok((i16::from_be_bytes(*version), body))
}

#[inline]
pub(crate) fn check_version<M: Message>(version: i16) -> Result<(), DecodeError> {
    if M::VERSIONS.contains(&version) { Ok(()) } else { Err(DecodeError::UnknownVersion(version)) }
}
