//! The wire form of the primitive types, of arrays and of nullable values.

use bytes::Bytes;
use uuid::Uuid;

use super::{Buffer, DecodeError, Decoder, Encoder, MAX_STRING_BYTES, Wire};
use crate::ErrorCode;

macro_rules! fixed_width {
    ($($type:ty: $to_bytes:expr, $from_bytes:expr;)*) => {$(
        impl Wire for $type {
            #[inline]
            fn encode<B: Buffer>(&self, encoder: &mut Encoder<'_, B>) {
                encoder.put(&$to_bytes(*self));
            }

            #[inline]
            fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
                decoder.take_array().map($from_bytes)
            }
        }
    )*};
}

fixed_width! {
    bool: |value| [u8::from(value)], |[byte]: [u8; 1]| byte != 0;
    i8: i8::to_be_bytes, i8::from_be_bytes;
    i16: i16::to_be_bytes, i16::from_be_bytes;
    u16: u16::to_be_bytes, u16::from_be_bytes;
    i32: i32::to_be_bytes, i32::from_be_bytes;
    i64: i64::to_be_bytes, i64::from_be_bytes;
    Uuid: Uuid::into_bytes, Uuid::from_bytes;
}

impl Wire for ErrorCode {
    #[inline]
    fn encode<B: Buffer>(&self, encoder: &mut Encoder<'_, B>) {
        encoder.note_outcome(*self);
        self.0.encode(encoder);
    }

    #[inline]
    fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
        i16::decode(decoder).map(Self)
    }
}

/// For types that spell null as a length: the plain form is the nullable one, less null.
macro_rules! never_null {
    () => {
        #[inline]
        fn encode<B: Buffer>(&self, encoder: &mut Encoder<'_, B>) {
            Self::encode_nullable(Some(self), encoder);
        }

        #[inline]
        fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
            Self::decode_nullable(decoder)?.ok_or(DecodeError::UnexpectedNull)
        }
    };
}

/// As much of `text` as fits on the wire.
#[inline]
pub(crate) fn fit(text: &str) -> &[u8] {
    let mut length = text.len().min(MAX_STRING_BYTES);
    while !text.is_char_boundary(length) {
        length -= 1;
    }
    &text.as_bytes()[..length]
}

impl Wire for String {
    never_null!();

    #[inline]
    fn encode_nullable<B: Buffer>(value: Option<&Self>, encoder: &mut Encoder<'_, B>) {
        let bytes = value.map(|text| fit(text));
        encoder.string_length(bytes.map(<[u8]>::len));
        encoder.put(bytes.unwrap_or_default());
    }

    #[inline]
    fn decode_nullable(decoder: &mut Decoder<'_>) -> Result<Option<Self>, DecodeError> {
        let Some(length) = decoder.string_length()? else { return Ok(None) };
        let text = decoder.take_text(length)?;
        decoder.charge(text.len())?;
        Ok(Some(text.into_owned()))
    }
}

/// Copied out of the frame, because such fields are kept for long and would pin all of it.
impl Wire for Bytes {
    never_null!();

    #[inline]
    fn encode_nullable<B: Buffer>(value: Option<&Self>, encoder: &mut Encoder<'_, B>) {
        encoder.length(value.map(Bytes::len));
        encoder.put(value.map_or(&[], |bytes| bytes));
    }

    #[inline]
    fn decode_nullable(decoder: &mut Decoder<'_>) -> Result<Option<Self>, DecodeError> {
        decoder.length()?.map(|length| decoder.take_copy(length)).transpose()
    }
}

impl<T: Wire> Wire for Vec<T> {
    never_null!();

    #[inline]
    fn encode_nullable<B: Buffer>(value: Option<&Self>, encoder: &mut Encoder<'_, B>) {
        let Some(elements) = value else { return encoder.length(None) };
        encoder.length(Some(elements.len()));
        for element in elements {
            element.encode(encoder);
        }
    }

    #[inline]
    fn decode_nullable(decoder: &mut Decoder<'_>) -> Result<Option<Self>, DecodeError> {
        let Some(count) = decoder.length()? else { return Ok(None) };
        decoder.charge(count.saturating_mul(size_of::<T>()))?;
        let mut elements = Vec::with_capacity(count);
        for _ in 0..count {
            elements.push(T::decode(decoder)?);
        }
        Ok(Some(elements))
    }
}

impl<T: Wire> Wire for Option<T> {
    #[inline]
    fn encode<B: Buffer>(&self, encoder: &mut Encoder<'_, B>) {
        T::encode_nullable(self.as_ref(), encoder);
    }

    #[inline]
    fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
        T::decode_nullable(decoder)
    }
}
