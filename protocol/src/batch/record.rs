//! The records inside a batch: their layout, and iteration that borrows keys, values and headers.

use super::{BatchError, BatchHeader, Oddity, TimestampType, varint};
use crate::Offset;

/// One record, borrowed from its batch or from the buffer that the batch was decompressed into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    /// `None` in a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

/// A record's header. Its key is UTF-8 if it has been validated, and may be anything if Kafka stored it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

/// The headers of one record, whose framing has been checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers<'a> {
    count: usize,
    bytes: &'a [u8],
}

impl<'a> Headers<'a> {
    #[inline]
    pub fn len(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Header<'a>> + Clone + use<'a> {
        let mut rest = self.bytes;
        std::iter::from_fn(move || read_header(&mut rest))
    }
}

/// A record as it is laid out, relative to its batch.
#[derive(Clone, Copy)]
pub(super) struct RawRecord<'a> {
    pub(super) timestamp_delta: i64,
    pub(super) offset_delta: i32,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) headers: Headers<'a>,
}

impl<'a> RawRecord<'a> {
    /// Takes one record off `input`; `None` unless its fields fill its length exactly.
    #[inline(always)]
    pub(super) fn read(input: &mut &'a [u8]) -> Option<Self> {
        Self::read_noting::<false>(input, &mut None)
    }

    /// [`read`](Self::read), which if `NOTES` also puts in `oddity` what some client could not read. Looking for that
    /// in the same pass makes it nearly free.
    #[inline(always)]
    pub(super) fn read_noting<const NOTES: bool>(
        input: &mut &'a [u8],
        oddity: &mut Option<Oddity>,
    ) -> Option<Self> {
        if NOTES && !varint::is_canonical(input) {
            *oddity = Some(Oddity::Varint);
        }
        let (&attributes, mut body) = read_bytes(input)??.split_first()?;
        if NOTES && attributes >= 0x80 {
            *oddity = Some(Oddity::RecordAttributes);
        }
        if NOTES && !varint::is_canonical(body) {
            *oddity = Some(Oddity::Varint);
        }
        let timestamp_delta = varint::read_i64(&mut body)?;
        let offset_delta = varint::read_i32(&mut body)?;
        let key = read_bytes(&mut body)?;
        let value = read_bytes(&mut body)?;
        let headers =
            if let [0] = body { Headers::default() } else { read_headers::<NOTES>(body, oddity)? };
        Some(Self { timestamp_delta, offset_delta, key, value, headers })
    }
}

/// The outer `None` means malformed, the inner one null.
#[inline(always)]
fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::read_i32(input)? {
        -1 => Some(None),
        length => input.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

#[inline]
fn read_header<'a>(input: &mut &'a [u8]) -> Option<Header<'a>> {
    Some(Header { key: read_bytes(input)??, value: read_bytes(input)? })
}

#[inline]
fn read_headers<'a, const NOTES: bool>(
    mut bytes: &'a [u8],
    oddity: &mut Option<Oddity>,
) -> Option<Headers<'a>> {
    let count = usize::try_from(varint::read_i32(&mut bytes)?).ok()?;
    let mut rest = bytes;
    for _ in 0..count {
        let key = read_header(&mut rest)?.key;
        if NOTES && !key.is_ascii() && str::from_utf8(key).is_err() {
            *oddity = Some(Oddity::HeaderName);
        }
    }
    rest.is_empty().then_some(Headers { count, bytes })
}

/// A record that is about to be written.
pub(super) struct NewRecord<'a, H> {
    pub(super) timestamp_delta: i64,
    pub(super) offset_delta: i32,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) headers: H,
}

impl<'h, H: Iterator<Item = Header<'h>> + Clone> NewRecord<'_, H> {
    /// The size without the leading length, and the number of headers.
    #[inline]
    fn measure(&self) -> (usize, i64) {
        let (header_count, header_bytes) =
            self.headers.clone().fold((0, 0), |(count, bytes), header| {
                (count + 1, bytes + field_size(Some(header.key)) + field_size(header.value))
            });
        let size = 1
            + varint::size(self.timestamp_delta)
            + varint::size(self.offset_delta.into())
            + field_size(self.key)
            + field_size(self.value)
            + varint::size(header_count)
            + header_bytes;
        (size, header_count)
    }

    #[inline]
    pub(super) fn size_bytes(&self) -> usize {
        let (size, _) = self.measure();
        varint::size(size as i64) + size
    }

    #[inline]
    pub(super) fn write(self, output: &mut Vec<u8>) {
        let (size, header_count) = self.measure();
        varint::write(output, size as i64);
        output.push(0); // No attribute of a record is defined.
        varint::write(output, self.timestamp_delta);
        varint::write(output, self.offset_delta.into());
        write_field(output, self.key);
        write_field(output, self.value);
        varint::write(output, header_count);
        for header in self.headers {
            write_field(output, Some(header.key));
            write_field(output, header.value);
        }
    }
}

#[inline]
fn field_size(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint::size(bytes.len() as i64) + bytes.len())
}

#[inline]
fn write_field(output: &mut Vec<u8>, field: Option<&[u8]>) {
    varint::write(output, field.map_or(-1, |bytes| bytes.len() as i64));
    output.extend_from_slice(field.unwrap_or_default());
}

/// The records of one batch. It ends after the first error.
#[derive(Clone, Debug)]
pub struct RecordIter<'a> {
    header: BatchHeader,
    rest: &'a [u8],
    index: i32,
    failed: bool,
}

impl<'a> RecordIter<'a> {
    /// Iterates over `records`, the decompressed payload of the batch that has `header`.
    #[inline]
    pub fn new(header: &BatchHeader, records: &'a [u8]) -> Self {
        Self { header: *header, rest: records, index: 0, failed: false }
    }

    /// The bytes of the records that are still to come.
    #[inline]
    pub fn remainder(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    fn read(&mut self) -> Result<Option<Record<'a>>, BatchError> {
        let Self { header, index, .. } = self;
        match (*index == header.record_count(), self.rest.is_empty()) {
            (true, true) => return Ok(None),
            (false, false) => {}
            _ => return Err(BatchError::WrongCount(header.record_count())),
        }
        let RawRecord { timestamp_delta, offset_delta, key, value, headers } =
            RawRecord::read(&mut self.rest).ok_or(BatchError::MalformedRecord { index: *index })?;
        *index += 1;
        let timestamp = match header.timestamp_type() {
            TimestampType::CreateTime => header.base_timestamp().wrapping_add(timestamp_delta),
            TimestampType::LogAppendTime => header.max_timestamp(),
        };
        let offset = header.base_offset().0.wrapping_add(offset_delta.into());
        Ok(Some(Record { offset: Offset(offset), timestamp, key, value, headers }))
    }
}

impl<'a> Iterator for RecordIter<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let outcome = self.read();
        self.failed = outcome.is_err();
        outcome.transpose()
    }
}
