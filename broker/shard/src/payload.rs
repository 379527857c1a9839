//! The records that a read has found, as responses and sockets see them. They need not know where
//! the records are kept.

use std::io;

use ringlog_protocol::Records;
use ringlog_runtime::Socket;
use ringlog_storage::FileRange;

use super::pinned_files::Pin;
use super::{Shard, page_cache};

pub enum Payload {
    Nothing,
    Copied(Vec<u8>),
    Pinned(PinnedRange),
}

impl Payload {
    pub fn len(&self) -> usize {
        match self {
            Self::Nothing => 0,
            Self::Copied(bytes) => bytes.len(),
            Self::Pinned(range) => range.len(),
        }
    }

    /// Its field in a response. A pinned range leaves a gap there, and goes onto `ranges` to fill it.
    pub fn into_records(self, ranges: &mut Vec<PinnedRange>) -> Records {
        match self {
            Self::Nothing => Records::default(),
            Self::Copied(bytes) => bytes.into(),
            Self::Pinned(range) => {
                let records = Records::Spliced(range.len());
                ranges.push(range);
                records
            }
        }
    }
}

/// Records that can be sent without a copy. They stay readable, whatever happens to their segment,
/// until this is dropped or `log.segment.delete.delay.ms` has passed since its deletion.
pub struct PinnedRange {
    /// It is dropped first, so that a file never has more pins than references.
    _pin: Pin,
    range: FileRange,
}

impl PinnedRange {
    pub(super) fn new(range: FileRange, pin: Pin) -> Self {
        Self { range, _pin: pin }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.range.length
    }

    /// Sends at most `max_bytes`, from `at` bytes into the range, and returns how many it has sent.
    #[inline]
    pub fn send(
        &self,
        socket: &Socket,
        at: usize,
        max_bytes: usize,
    ) -> impl Future<Output = io::Result<usize>> {
        let FileRange { file, position, length } = &self.range;
        socket.sendfile(file, position + at as u64, max_bytes.min(length - at))
    }

    /// Fills `buffer` from `at` bytes into the range, unless that would have to wait.
    #[inline]
    pub fn try_read(&self, at: usize, buffer: &mut [u8]) -> bool {
        page_cache::read_if_cached(&self.range, at, buffer)
    }

    /// Reads `count` bytes from `at` bytes into the range, on a thread that may wait.
    pub async fn read(&self, shard: &Shard, at: usize, count: usize) -> io::Result<Vec<u8>> {
        let position = self.range.position + at as u64;
        let part = FileRange { file: self.range.file.clone(), position, length: count };
        let read = shard.disk_at(part.file.dir()).read(move || part.to_vec());
        read.await.map_err(io::Error::other)?
    }
}
