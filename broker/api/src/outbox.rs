//! Answers on their way to a socket: encoded bytes, with gaps that ranges of records fill.

use ringlog_protocol::frame::encode_spliced_response;
use ringlog_protocol::{ErrorCode, Gap, Response};
use ringlog_shard::PinnedRange;

/// An outbox that has grown beyond this gives its memory back, so idle connections stay small.
const KEPT_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    gaps: Vec<Gap>,
    /// What fills each gap.
    loans: Vec<PinnedRange>,
    lent_bytes: usize,
}

/// A part of an outbox, in the order of sending.
pub enum Piece<'a> {
    /// Bytes that records follow.
    Framing(&'a [u8]),
    Records(&'a PinnedRange),
    Last(&'a [u8]),
}

impl Piece<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Framing(bytes) | Self::Last(bytes) => bytes.len(),
            Self::Records(range) => range.len(),
        }
    }
}

impl Outbox {
    /// Adds a response, and a loan for each of its spliced record sets. Returns the first error in it.
    pub(super) fn push<R: Response>(
        &mut self,
        correlation_id: i32,
        version: i16,
        response: &R,
        loans: Vec<PinnedRange>,
    ) -> ErrorCode {
        let error = encode_spliced_response(
            &mut self.bytes,
            &mut self.gaps,
            correlation_id,
            version,
            response,
        );
        self.lent_bytes += loans.iter().map(PinnedRange::len).sum::<usize>();
        self.loans.extend(loans);
        assert_eq!(self.gaps.len(), self.loans.len(), "each gap has one loan");
        error
    }

    /// Adds a frame that is no response: a message of a login.
    pub(super) fn push_bare(&mut self, message: &[u8]) {
        self.bytes.extend((message.len() as u32).to_be_bytes());
        self.bytes.extend(message);
    }

    /// How many bytes sending it takes.
    pub fn len(&self) -> usize {
        self.bytes.len() + self.lent_bytes
    }

    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let mut start = 0;
        let spliced = self.gaps.iter().zip(&self.loans).flat_map(move |(gap, loan)| {
            let framing = &self.bytes[start..gap.position];
            start = gap.position;
            [Piece::Framing(framing), Piece::Records(loan)]
        });
        let rest = &self.bytes[self.gaps.last().map_or(0, |gap| gap.position)..];
        spliced.chain((!rest.is_empty()).then_some(Piece::Last(rest)))
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        self.gaps.clear();
        self.loans.clear();
        self.lent_bytes = 0;
    }
}
