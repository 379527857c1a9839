//! Answers on their way to a socket: encoded bytes, with gaps that ranges of records fill.

use std::cell::Cell;
use std::mem;

use ringlog_protocol::frame::encode_spliced_response;
use ringlog_protocol::{ErrorCode, Gap, Response};
use ringlog_shard::PinnedRange;

/// A connection gives up a buffer that has grown beyond this, so idle connections stay small.
const KEPT_BYTES: usize = 16 * 1024;

/// Up to this size, its shard keeps the buffer for the next answer, which then need not grow one.
const SPARE_MAX_BYTES: usize = 256 * 1024;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

#[derive(Default)]
pub struct SendBuffer {
    bytes: Vec<u8>,
    gaps: Vec<Gap>,
    /// What fills each gap.
    ranges: Vec<PinnedRange>,
    range_bytes: usize,
}

/// A part of a send buffer, in the order of sending.
pub enum Chunk<'a> {
    /// Bytes that records follow.
    Framing(&'a [u8]),
    Records(&'a PinnedRange),
    Last(&'a [u8]),
}

impl Chunk<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Framing(bytes) | Self::Last(bytes) => bytes.len(),
            Self::Records(range) => range.len(),
        }
    }
}

impl SendBuffer {
    /// Adds a response, and a pinned range for each of its spliced record sets. Returns the first error in it.
    pub(super) fn push<R: Response>(
        &mut self,
        correlation_id: i32,
        version: i16,
        response: &R,
        ranges: Vec<PinnedRange>,
    ) -> ErrorCode {
        if self.bytes.capacity() == 0 {
            self.bytes = SPARE.take();
        }
        let error = encode_spliced_response(
            &mut self.bytes,
            &mut self.gaps,
            correlation_id,
            version,
            response,
        );
        self.range_bytes += ranges.iter().map(PinnedRange::len).sum::<usize>();
        self.ranges.extend(ranges);
        assert_eq!(self.gaps.len(), self.ranges.len(), "each gap has one range");
        error
    }

    /// Adds a frame that is no response: a message of a login.
    pub(super) fn push_bare(&mut self, message: &[u8]) {
        self.bytes.extend((message.len() as u32).to_be_bytes());
        self.bytes.extend(message);
    }

    /// How many bytes sending it takes.
    pub fn len(&self) -> usize {
        self.bytes.len() + self.range_bytes
    }

    pub fn chunks(&self) -> impl Iterator<Item = Chunk<'_>> {
        let mut start = 0;
        let spliced = self.gaps.iter().zip(&self.ranges).flat_map(move |(gap, range)| {
            let framing = &self.bytes[start..gap.position];
            start = gap.position;
            [Chunk::Framing(framing), Chunk::Records(range)]
        });
        let rest = &self.bytes[self.gaps.last().map_or(0, |gap| gap.position)..];
        spliced.chain((!rest.is_empty()).then_some(Chunk::Last(rest)))
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        if self.bytes.capacity() > KEPT_BYTES {
            let bytes = mem::take(&mut self.bytes);
            if bytes.capacity() <= SPARE_MAX_BYTES {
                SPARE.set(bytes);
            }
        }
        self.gaps.clear();
        self.ranges.clear();
        self.range_bytes = 0;
    }
}
