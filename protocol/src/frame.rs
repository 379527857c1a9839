//! Whole requests and responses as they cross a socket: a 32-bit size, a header, the message.
//! The encoders write the size; the decoders take the "frame" that follows it.

use std::borrow::Cow;

use bytes::{Buf, Bytes, BytesMut};

use crate::codec::{self, Buffer, DecodeError, Decoder, Encoder, Gap, Wire};
use crate::{ApiKey, ErrorCode, Request, Response};

/// The width of the size that precedes every frame.
pub const SIZE_BYTES: usize = 4;

/// A frame whose announced size is not acceptable. Nothing after it can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a frame announces {size} bytes, where 1 to {max_bytes} are allowed")]
#[non_exhaustive]
pub struct FrameSizeError {
    pub size: i32,
    pub max_bytes: usize,
}

/// The size of the frame that `input` begins with, not counting the size itself; `None` until
/// four bytes have arrived.
#[inline]
pub fn frame_size(input: &[u8], max_bytes: usize) -> Result<Option<usize>, FrameSizeError> {
    let Some(&prefix) = input.first_chunk() else { return Ok(None) };
    let size = i32::from_be_bytes(prefix);
    match usize::try_from(size) {
        Ok(size) if (1..=max_bytes).contains(&size) => Ok(Some(size)),
        _ => Err(FrameSizeError { size, max_bytes }),
    }
}

/// Takes the first frame off `input` without copying it; `None` until all of it has arrived.
#[inline]
pub fn split_frame(
    input: &mut BytesMut,
    max_bytes: usize,
) -> Result<Option<Bytes>, FrameSizeError> {
    match frame_size(input, max_bytes)? {
        Some(size) if input.len() - SIZE_BYTES >= size => {
            input.advance(SIZE_BYTES);
            Ok(Some(input.split_to(size).freeze()))
        }
        _ => Ok(None),
    }
}

/// The start of every request, which reads the same whatever the API and version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestHeader<'a> {
    pub api_key: ApiKey,
    pub api_version: i16,
    pub correlation_id: i32,
    /// Empty if the client sent null.
    pub client_id: Cow<'a, str>,
}

impl<'a> RequestHeader<'a> {
    #[inline]
    pub fn decode(frame: &'a [u8]) -> Result<Self, DecodeError> {
        let decoder = &mut Decoder::new(frame, 0, false);
        Ok(Self {
            api_key: ApiKey(i16::decode(decoder)?),
            api_version: i16::decode(decoder)?,
            correlation_id: i32::decode(decoder)?,
            client_id: {
                let length = decoder.string_length()?.unwrap_or(0);
                decoder.take_text(length)?
            },
        })
    }
}

/// Appends a request with its size and header.
#[inline]
pub fn encode_request<R: Request>(
    output: &mut impl Buffer,
    correlation_id: i32,
    client_id: &str,
    version: i16,
    request: &R,
) {
    Encoder::new(output, version, R::is_flexible(version)).sized(|encoder| {
        R::KEY.0.encode(encoder);
        version.encode(encoder);
        correlation_id.encode(encoder);
        // The client id keeps its old form even in flexible versions.
        let client_id = codec::fit(client_id);
        (client_id.len() as i16).encode(encoder);
        encoder.put(client_id);
        encoder.tagged_fields(|_| 0);
        request.encode(encoder);
    });
}

/// Decodes the body of a request frame, header included, in the version that its header states.
/// Record sets are slices of `frame`.
#[inline]
pub fn decode_request<R: Request>(frame: &Bytes) -> Result<R, DecodeError> {
    let &[_, _, high, low] = frame.first_chunk().ok_or(DecodeError::Truncated)?;
    let version = i16::from_be_bytes([high, low]);
    codec::check_version::<R>(version)?;
    let decoder = &mut Decoder::sharing(frame, version, R::is_flexible(version));
    let _key_version_and_correlation_id = decoder.take(8)?;
    let client_id_length = usize::try_from(i16::decode(decoder)?).unwrap_or(0);
    decoder.take(client_id_length)?;
    decoder.tagged_fields(|_, _| Ok(()))?;
    R::decode(decoder)
}

/// Appends a response with its size and header.
#[inline]
pub fn encode_response<R: Response>(
    output: &mut impl Buffer,
    correlation_id: i32,
    version: i16,
    response: &R,
) {
    let encoder = Encoder::new(output, version, R::is_flexible(version));
    write_response(encoder, correlation_id, response);
}

/// Like [`encode_response`], and pushes a [`Gap`] for each
/// [`Records::Spliced`](crate::Records::Spliced), in order. The frame's size counts the gaps.
///
/// Returns the first error code that the response holds, at any depth.
#[inline]
pub fn encode_spliced_response<R: Response>(
    output: &mut impl Buffer,
    gaps: &mut Vec<Gap>,
    correlation_id: i32,
    version: i16,
    response: &R,
) -> ErrorCode {
    let encoder = Encoder::new(output, version, R::is_flexible(version)).reporting_gaps(gaps);
    write_response(encoder, correlation_id, response)
}

#[inline]
fn write_response<R: Response, B: Buffer>(
    encoder: Encoder<'_, B>,
    correlation_id: i32,
    response: &R,
) -> ErrorCode {
    encoder.sized(|encoder| {
        correlation_id.encode(encoder);
        if may_have_header_tags::<R>() {
            encoder.tagged_fields(|_| 0);
        }
        response.encode(encoder);
    })
}

/// The correlation id of a response frame.
#[inline]
pub fn correlation_id(frame: &[u8]) -> Result<i32, DecodeError> {
    frame.first_chunk().map(|&id| i32::from_be_bytes(id)).ok_or(DecodeError::Truncated)
}

/// Decodes the body of a response frame, header included. Record sets are slices of `frame`.
#[inline]
pub fn decode_response<R: Response>(frame: &Bytes, version: i16) -> Result<R, DecodeError> {
    codec::check_version::<R>(version)?;
    let decoder = &mut Decoder::sharing(frame, version, R::is_flexible(version));
    let _correlation_id = i32::decode(decoder)?;
    if may_have_header_tags::<R>() {
        decoder.tagged_fields(|_, _| Ok(()))?;
    }
    R::decode(decoder)
}

/// A client reads ApiVersions before it knows what the broker speaks, so that header never changes.
#[inline]
fn may_have_header_tags<R: Response>() -> bool {
    R::KEY != ApiKey::API_VERSIONS
}
