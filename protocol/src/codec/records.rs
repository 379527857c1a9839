//! The field type that carries record batches without copying them.

use bytes::Bytes;

use super::{Buffer, DecodeError, Decoder, Encoder, Wire};

/// A partition's record batches in a Produce request or a Fetch response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Records {
    Null,
    /// The batches themselves. After decoding, a slice that keeps the whole frame alive.
    Inline(Bytes),
    /// So many bytes that the sender supplies, for instance by `sendfile`. Only
    /// [`encode_spliced_response`](crate::frame::encode_spliced_response) says where they go.
    /// Decoding never yields this.
    Spliced(usize),
}

impl Records {
    /// The size on the wire, without the length prefix.
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Null => 0,
            Self::Inline(bytes) => bytes.len(),
            Self::Spliced(length) => *length,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The inline bytes; empty for the other kinds.
    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        match self {
            Self::Inline(bytes) => bytes,
            Self::Null | Self::Spliced(_) => &[],
        }
    }

    /// The inline bytes; empty for the other kinds.
    #[inline]
    pub fn into_bytes(self) -> Bytes {
        match self {
            Self::Inline(bytes) => bytes,
            Self::Null | Self::Spliced(_) => Bytes::new(),
        }
    }
}

/// Empty rather than null, which some clients cannot read.
impl Default for Records {
    #[inline]
    fn default() -> Self {
        Self::Inline(Bytes::new())
    }
}

impl From<Bytes> for Records {
    #[inline]
    fn from(bytes: Bytes) -> Self {
        Self::Inline(bytes)
    }
}

impl From<Vec<u8>> for Records {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self::Inline(bytes.into())
    }
}

impl Wire for Records {
    #[inline]
    fn encode<B: Buffer>(&self, encoder: &mut Encoder<'_, B>) {
        match self {
            Self::Null => encoder.length(None),
            Self::Inline(bytes) => bytes.encode(encoder),
            Self::Spliced(length) => {
                encoder.length(Some(*length));
                encoder.gap(*length);
            }
        }
    }

    #[inline]
    fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
        match decoder.length()? {
            None => Ok(Self::Null),
            Some(length) => decoder.take_shared(length).map(Self::Inline),
        }
    }
}
