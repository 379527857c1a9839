//! Reading a `.log` file batch by batch without trusting it, for recovery, compaction and
//! inspection; and finding where intact batches resume after damage.

use ringlog_protocol::batch::{Batch, BatchError, BatchHeader, HEADER_BYTES};
use ringlog_protocol::{LeaderEpoch, Offset};

use super::MAX_RELATIVE_OFFSET;
use crate::disk::{CHUNK_BYTES, DiskFile, SECTOR_BYTES};
use crate::error::{Damage, Error, Result};

/// A place in a segment between two batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub(crate) position: u64,
    /// No batch from here on starts below this offset.
    pub(crate) offset: Offset,
}

pub(crate) struct Scanner {
    file: DiskFile,
    end_position: u64,
    max_offset: Offset,
    cursor: Cursor,
    allow_gaps: bool,
    buffer: Vec<u8>,
    /// How much of `buffer` holds the file's bytes from `buffer_position` on.
    buffered_bytes: usize,
    buffer_position: u64,
}

impl Scanner {
    /// A scanner for the first `end_position` bytes of the segment that starts at `base_offset`.
    pub(crate) fn new(file: DiskFile, base_offset: Offset, end_position: u64) -> Self {
        Self {
            file,
            end_position,
            max_offset: Offset(base_offset.0.saturating_add(MAX_RELATIVE_OFFSET)),
            cursor: Cursor { position: 0, offset: base_offset },
            allow_gaps: true,
            buffer: Vec::new(),
            buffered_bytes: 0,
            buffer_position: 0,
        }
    }

    pub(crate) fn starting_at(mut self, cursor: Cursor) -> Self {
        self.seek(cursor);
        self
    }

    /// Has a new scanner read into `buffer`, whose pages an earlier one has touched already.
    pub(crate) fn reusing(mut self, buffer: Vec<u8>) -> Self {
        self.buffer = buffer;
        self
    }

    pub(crate) fn into_buffer(self) -> Vec<u8> {
        self.buffer
    }

    /// The checksum does not cover a batch's base offset. Where nothing was ever compacted,
    /// insisting on consecutive offsets catches damage to it.
    pub(crate) fn allowing_gaps(mut self, allow_gaps: bool) -> Self {
        self.allow_gaps = allow_gaps;
        self
    }

    /// Takes batches that reach `offset`, where the next segment starts, for damaged.
    pub(crate) fn ending_before(mut self, offset: Offset) -> Self {
        self.max_offset = self.max_offset.min(offset - 1);
        self
    }

    pub(crate) fn file(&self) -> &DiskFile {
        &self.file
    }

    pub(crate) fn cursor(&self) -> Cursor {
        self.cursor
    }

    pub(crate) fn is_at_end(&self) -> bool {
        self.cursor.position >= self.end_position
    }

    pub(crate) fn seek(&mut self, cursor: Cursor) {
        self.cursor = cursor;
    }

    /// The next batch, checksum verified. After [`Error::Damaged`] the cursor is at the damage.
    pub(crate) fn next(&mut self) -> Result<Option<Batch<'_>>> {
        let Cursor { position, offset } = self.cursor;
        if self.is_at_end() {
            return Ok(None);
        }
        let header = match self.check(position)? {
            Ok(header) => header,
            Err(defect) => return Err(damage(&self.file, self.cursor, defect)),
        };
        let size_bytes = header.size_bytes();
        let next = Cursor { position: position + size_bytes as u64, offset: header.next_offset() };
        if header.base_offset() != offset && !self.is_credible_gap(&header, next)? {
            return Err(damage(&self.file, self.cursor, Defect::Offsets(header.base_offset())));
        }
        self.cursor = next;
        let batch = Batch::parse(self.bytes(position, size_bytes)?);
        Ok(Some(batch.expect("the batch was just checked")))
    }

    /// The leader epoch that the next batch claims.
    pub(crate) fn peek_epoch(&mut self) -> Result<Option<LeaderEpoch>> {
        let header = self.header(self.cursor.position)?.ok();
        let header = header.filter(|header| header.base_offset() == self.cursor.offset);
        Ok(header.map(|header| header.partition_leader_epoch()))
    }

    /// Moves the cursor to the next defect, or to the end.
    pub(crate) fn skip_intact_batches(&mut self) -> Result<()> {
        loop {
            match self.next() {
                Ok(Some(_)) => {}
                Ok(None) | Err(Error::Damaged(_)) => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    /// The offset after the last intact batch, whatever lies before that.
    pub(crate) fn last_intact_offset(&mut self) -> Result<Offset> {
        self.skip_intact_batches()?;
        while let Some(resumed) = self.find_intact_batch()? {
            self.seek(resumed);
            self.skip_intact_batches()?;
        }
        Ok(self.cursor.offset)
    }

    /// Whether the defect at the cursor, which lasts until `resumed`, is what a write leaves that never reached the disk:
    /// a file that ends early, or zeros to the end of a sector. A journal may have put the next batch back into that sector.
    pub(crate) fn has_unwritten_sector(&mut self, resumed: Option<Cursor>) -> Result<bool> {
        // An intact batch begins with these, in its offset.
        let leading_zeros = u64::from(self.cursor.offset.0.leading_zeros() / 8).min(6);
        let (defect, sector_bytes) = (self.cursor.position, SECTOR_BYTES as u64);
        if resumed.is_none()
            && matches!(self.check(defect)?, Err(Defect::Batch(BatchError::Truncated)))
        {
            return Ok(true);
        }
        let (mut start, limit) = (defect, resumed.map_or(self.end_position, |it| it.position));
        while start < limit {
            let end = (start + 1).next_multiple_of(sector_bytes).min(limit);
            if (start > defect || end - start > leading_zeros)
                && self.bytes(start, (end - start) as usize)?.iter().all(|&byte| byte == 0)
            {
                return Ok(true);
            }
            start = end;
        }
        Ok(false)
    }

    /// If the batch after a gap is followed by one that belongs in the gap, the first is to blame.
    fn is_credible_gap(&mut self, header: &BatchHeader, next: Cursor) -> Result<bool> {
        let gap = self.cursor.offset + i64::from(header.last_offset_delta()) + 1..next.offset;
        let following = self.header(next.position)?;
        Ok(self.allow_gaps && !following.is_ok_and(|batch| gap.contains(&batch.base_offset())))
    }

    /// The first intact batch after the damaged one at the cursor.
    pub(crate) fn find_intact_batch(&mut self) -> Result<Option<Cursor>> {
        // A record's value may itself be a batch. Inside a batch whose header looks right, as a
        // torn one's does, only its true successor counts: its length may be what is damaged.
        if self.is_at_end() {
            return Ok(None);
        }
        let damaged = self.header(self.cursor.position)?.ok();
        let damaged = damaged.filter(|header| header.base_offset() == self.cursor.offset);
        for position in self.cursor.position + 1..self.end_position {
            let Ok(header) = self.header(position)? else { continue };
            let is_embedded = damaged.is_some_and(|outer| {
                position - self.cursor.position < outer.size_bytes() as u64
                    && (header.base_offset() < outer.next_offset()
                        || header.base_offset() > outer.next_offset() && !self.allow_gaps)
            });
            if !is_embedded && self.check(position)?.is_ok() {
                return Ok(Some(Cursor { position, offset: header.base_offset() }));
            }
        }
        Ok(None)
    }

    fn header(&mut self, position: u64) -> Result<Result<BatchHeader, BatchError>> {
        let length = HEADER_BYTES.min((self.end_position - position) as usize);
        Ok(BatchHeader::parse(self.bytes(position, length)?).copied())
    }

    /// The header at `position`, if a whole batch with possible offsets and its checksum is there.
    fn check(&mut self, position: u64) -> Result<Result<BatchHeader, Defect>> {
        let header = match self.header(position)? {
            Ok(header) => header,
            Err(error) => return Ok(Err(Defect::Batch(error))),
        };
        let possible = self.cursor.offset..=self.max_offset;
        if header.last_offset_delta() < 0
            || !possible.contains(&header.base_offset())
            || !possible.contains(&header.last_offset())
        {
            return Ok(Err(Defect::Offsets(header.base_offset())));
        }
        if header.size_bytes() as u64 > self.end_position - position {
            return Ok(Err(Defect::Batch(BatchError::Truncated)));
        }
        let batch = Batch::parse(self.bytes(position, header.size_bytes())?);
        Ok(batch.and_then(|batch| batch.verify_checksum()).map(|()| header).map_err(Defect::Batch))
    }

    /// Bytes that lie before `end_position`.
    fn bytes(&mut self, position: u64, length: usize) -> Result<&[u8]> {
        let buffered = self.buffer_position..=self.buffer_position + self.buffered_bytes as u64;
        if !buffered.contains(&position) || !buffered.contains(&(position + length as u64)) {
            // What there is of them moves to the front, so that nothing is read twice.
            let kept = if buffered.contains(&position) { buffered.end() - position } else { 0 };
            self.buffer.copy_within(self.buffered_bytes - kept as usize..self.buffered_bytes, 0);
            let wanted = length.max(CHUNK_BYTES).min((self.end_position - position) as usize);
            if self.buffer.len() < wanted {
                self.buffer.resize(wanted, 0);
            }
            (self.buffer_position, self.buffered_bytes) = (position, 0);
            self.file.read_at(&mut self.buffer[kept as usize..wanted], position + kept)?;
            self.buffered_bytes = wanted;
        }
        Ok(&self.buffer[(position - self.buffer_position) as usize..][..length])
    }
}

#[derive(Debug, thiserror::Error)]
enum Defect {
    #[error(transparent)]
    Batch(BatchError),
    #[error("a batch that starts at offset {0} cannot come next")]
    Offsets(Offset),
}

#[cold]
pub(crate) fn damage(file: &DiskFile, at: Cursor, reason: impl ToString) -> Error {
    let Cursor { position, offset } = at;
    Error::Damaged(Damage { file: file.path(), position, offset, reason: reason.to_string() })
}
