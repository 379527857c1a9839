//! What `poll` returns. Each batch is checked and parsed once, into a table of where its records'
//! parts lie; keys and values are then borrowed from the bytes that came off the socket.

use std::ops::Range;
use std::rc::Rc;
use std::{fmt, slice};

use bytes::Bytes;
use ringlog_protocol::batch::{Batch, BatchError, BatchHeader, RecordIter, Scratch};
use ringlog_protocol::{Compression, Offset};

use crate::{Header, TopicPartition};

/// The size of a record with no key, value or header. It bounds what a batch's count can claim.
const MIN_RECORD_BYTES: usize = 7;

/// A key or value within a batch's bytes.
#[derive(Clone, Copy)]
struct Field {
    start: u32,
    /// `u32::MAX` for null.
    length: u32,
}

impl Field {
    #[inline]
    fn new(bytes: &[u8], part: Option<&[u8]>) -> Self {
        part.map_or(Self { start: 0, length: u32::MAX }, |part| Self {
            start: (part.as_ptr().addr() - bytes.as_ptr().addr()) as u32,
            length: part.len() as u32,
        })
    }

    #[inline]
    fn of(self, bytes: &[u8]) -> Option<&[u8]> {
        (self.length != u32::MAX).then(|| &bytes[self.start as usize..][..self.length as usize])
    }
}

struct Entry {
    offset: i64,
    timestamp_ms: i64,
    key: Field,
    value: Field,
    /// Where the record begins, to read its headers from.
    start: u32,
}

pub(super) struct ParsedBatch {
    partition: TopicPartition,
    header: BatchHeader,
    /// The records, decompressed.
    bytes: Bytes,
    entries: Vec<Entry>,
}

impl ParsedBatch {
    /// Parses `batch`, which lies in `fetched`, leaving out the records before `from_offset`.
    pub fn new(
        partition: &TopicPartition,
        fetched: &Bytes,
        batch: Batch<'_>,
        from_offset: i64,
        scratch: &mut Scratch,
    ) -> Result<Self, BatchError> {
        let header = *batch.header();
        let bytes = match header.compression()? {
            Compression::None => fetched.slice_ref(batch.payload()),
            _ => Bytes::copy_from_slice(batch.decompress(scratch)?),
        };
        let capacity = (header.record_count().max(0) as usize).min(bytes.len() / MIN_RECORD_BYTES);
        let mut entries = Vec::with_capacity(capacity);
        let mut records = RecordIter::new(&header, &bytes);
        loop {
            let start = (bytes.len() - records.remainder().len()) as u32;
            let Some(record) = records.next().transpose()? else { break };
            if record.offset >= Offset(from_offset) {
                entries.push(Entry {
                    offset: record.offset.0,
                    timestamp_ms: record.timestamp,
                    key: Field::new(&bytes, record.key),
                    value: Field::new(&bytes, record.value),
                    start,
                });
            }
        }
        Ok(Self { partition: partition.clone(), header, bytes, entries })
    }

    pub fn record_count(&self) -> usize {
        self.entries.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// The position after `count` records. Past the last one it skips offsets that were compacted.
    pub fn position_after(&self, count: usize) -> i64 {
        self.entries.get(count).map_or(self.header.next_offset().0, |next| next.offset)
    }
}

/// The records of one [`poll`](crate::Consumer::poll), in order within each partition.
#[derive(Default)]
pub struct Records {
    runs: Vec<(Rc<ParsedBatch>, Range<usize>)>,
    count: usize,
}

impl Records {
    /// The number of records.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Goes through the records.
    pub fn iter(&self) -> RecordsIter<'_> {
        RecordsIter { runs: self.runs.iter(), current: None }
    }

    pub(super) fn push(&mut self, batch: &Rc<ParsedBatch>, range: Range<usize>) {
        if !range.is_empty() {
            self.count += range.len();
            self.runs.push((batch.clone(), range));
        }
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self).finish()
    }
}

impl<'a> IntoIterator for &'a Records {
    type Item = Record<'a>;
    type IntoIter = RecordsIter<'a>;

    fn into_iter(self) -> RecordsIter<'a> {
        self.iter()
    }
}

/// An iterator over [`Records`].
#[derive(Clone)]
pub struct RecordsIter<'a> {
    runs: slice::Iter<'a, (Rc<ParsedBatch>, Range<usize>)>,
    current: Option<(&'a ParsedBatch, slice::Iter<'a, Entry>)>,
}

impl<'a> Iterator for RecordsIter<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        loop {
            if let Some((batch, entries)) = &mut self.current
                && let Some(entry) = entries.next()
            {
                return Some(Record { batch, entry });
            }
            let (batch, range) = self.runs.next()?;
            self.current = Some((batch, batch.entries[range.clone()].iter()));
        }
    }
}

/// One record, borrowed from [`Records`].
#[derive(Clone, Copy)]
pub struct Record<'a> {
    batch: &'a ParsedBatch,
    entry: &'a Entry,
}

impl<'a> Record<'a> {
    /// The topic and partition together.
    #[inline]
    pub fn topic_partition(&self) -> &'a TopicPartition {
        &self.batch.partition
    }

    /// The topic's name.
    #[inline]
    pub fn topic(&self) -> &'a str {
        self.batch.partition.topic()
    }

    /// The partition's number.
    #[inline]
    pub fn partition(&self) -> i32 {
        self.batch.partition.partition()
    }

    /// The record's place in its partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.entry.offset
    }

    /// Milliseconds since the Unix epoch, by the producer's clock or, if the topic says so, the
    /// broker's.
    #[inline]
    pub fn timestamp_ms(&self) -> i64 {
        self.entry.timestamp_ms
    }

    /// The key, unless it is null.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.entry.key.of(&self.batch.bytes)
    }

    /// The value; `None` in a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.entry.value.of(&self.batch.bytes)
    }

    /// The headers, in order.
    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        let bytes = &self.batch.bytes[self.entry.start as usize..];
        let record = RecordIter::new(&self.batch.header, bytes).next().and_then(Result::ok);
        let headers = record.expect("the record was parsed before").headers;
        headers.iter().map(|header| Header { name: header.key, value: header.value })
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}@{}", self.batch.partition, self.offset())
    }
}
