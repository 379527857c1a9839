//! Field types that stand in for a plain one, whose own equality or printed form would not do.

use std::fmt;
use std::ops::Deref;

use bytes::Bytes;

use super::{Buffer, DecodeError, Decoder, Encoder, Wire};

/// A floating-point number that compares by its bits, so that a message holding one equals itself.
#[derive(Clone, Copy, Default)]
pub struct Float64(pub f64);

impl PartialEq for Float64 {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Float64 {}

impl fmt::Debug for Float64 {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Wire for Float64 {
    fn encode<B: Buffer>(&self, encoder: &mut Encoder<'_, B>) {
        encoder.put(&self.0.to_be_bytes());
    }

    fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
        decoder.take_array().map(f64::from_be_bytes).map(Self)
    }
}

/// Bytes that hold a password, or something as good as one. They never print.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SecretBytes(pub Bytes);

impl From<Vec<u8>> for SecretBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl Deref for SecretBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for SecretBytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Hidden")
    }
}

impl Wire for SecretBytes {
    fn encode<B: Buffer>(&self, encoder: &mut Encoder<'_, B>) {
        self.0.encode(encoder);
    }

    fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
        Bytes::decode(decoder).map(Self)
    }
}
