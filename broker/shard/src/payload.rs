//! The records that a read has found, as responses and sockets see them. They need not know where
//! the records are kept.

use std::io;
use std::os::unix::fs::FileExt;

use ringlog_common::semaphore::Permit;
use ringlog_protocol::Records;
use ringlog_runtime::Socket;
use ringlog_storage::FileRange;

use super::page_cache;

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
/// until this is dropped.
pub struct PinnedRange {
    range: FileRange,
    /// A range can keep a file open after the cache has let go of it, so ranges are counted.
    _descriptor: Option<Permit>,
}

impl PinnedRange {
    pub(super) fn new(range: FileRange, descriptor: Option<Permit>) -> Self {
        Self { range, _descriptor: descriptor }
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

    /// A job that reads `count` bytes from `at` bytes into the range, for a thread that may wait.
    pub fn begin_read(
        &self,
        at: usize,
        count: usize,
    ) -> impl FnOnce() -> io::Result<Vec<u8>> + use<> {
        let (file, position) = (self.range.file.clone(), self.range.position + at as u64);
        move || {
            let mut bytes = vec![0; count];
            file.read_exact_at(&mut bytes, position).map(|()| bytes)
        }
    }
}
