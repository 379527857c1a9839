//! An array that is encoded once, and then copied into any number of messages.

use std::marker::PhantomData;

use bytes::Bytes;

use super::{Buffer, DecodeError, Decoder, Encoder, Message, Wire};
use crate::ErrorCode;

/// Stands for a `Vec<T>`, in messages of the type and version that it was made for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EncodedArray<T> {
    count: usize,
    elements: Bytes,
    first_error: ErrorCode,
    element_type: PhantomData<T>,
}

impl<T: Wire + Default> EncodedArray<T> {
    /// Has one element for each of `sources`. `describe` overwrites the previous one, whose allocations it can reuse.
    pub fn new<M: Message, S>(
        version: i16,
        sources: impl IntoIterator<Item = S>,
        describe: impl FnMut(S, &mut T),
    ) -> Self {
        Self::in_form(version, M::is_flexible(version), sources, describe)
    }

    fn in_form<S>(
        version: i16,
        flexible: bool,
        sources: impl IntoIterator<Item = S>,
        mut describe: impl FnMut(S, &mut T),
    ) -> Self {
        let (mut elements, mut element, mut count) = (Vec::new(), T::default(), 0);
        let encoder = &mut Encoder::new(&mut elements, version, flexible);
        for source in sources {
            describe(source, &mut element);
            element.encode(encoder);
            count += 1;
        }
        let first_error = encoder.first_error();
        let elements = elements.into_boxed_slice().into();
        Self { count, elements, first_error, element_type: PhantomData }
    }

    pub fn size_bytes(&self) -> usize {
        self.elements.len()
    }
}

impl<T: Wire + Default> Wire for EncodedArray<T> {
    #[inline]
    fn encode<B: Buffer>(&self, encoder: &mut Encoder<'_, B>) {
        encoder.length(Some(self.count));
        encoder.note_outcome(self.first_error);
        encoder.put(&self.elements);
    }

    fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
        let (elements, assign) =
            (Vec::decode(decoder)?, |source, element: &mut T| *element = source);
        Ok(Self::in_form(decoder.version(), decoder.is_flexible(), elements, assign))
    }
}
