//! The read path: an offset becomes a range of a file, in constant time and, once the segment is
//! open, without a system call. No file is read here.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use ringlog_protocol::Offset;

use super::Log;
use crate::disk::OpenFile;
use crate::error::{Error, Result};
use crate::workspace::Workspace;

/// Bytes of a file that never change, and stay readable even if the file is deleted meanwhile.
#[derive(Clone, Debug)]
pub struct FileRange {
    pub file: Arc<OpenFile>,
    pub position: u64,
    pub length: usize,
}

impl FileRange {
    #[inline]
    pub(super) fn bytes(&self) -> Range<u64> {
        self.position..self.position + self.length as u64
    }

    /// Its first `length` bytes, and the rest.
    #[inline]
    pub fn split_at(&self, length: usize) -> (Self, Self) {
        let (position, rest) = (self.position + length as u64, self.length - length);
        (Self { length, ..self.clone() }, Self { position, length: rest, ..self.clone() })
    }

    /// Reads the bytes, which may block on the disk.
    pub fn to_vec(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length];
        self.file.read_exact_at(&mut bytes, self.position)?;
        Ok(bytes)
    }
}

impl Log {
    /// Whole batches of one segment, from the first that ends at or after `offset`; `None` if there
    /// are none. They all end below `limit_offset` and together fit in `max_bytes`, except that
    /// with `at_least_one` the first may be larger.
    #[inline]
    pub fn read(
        &self,
        workspace: &mut Workspace,
        offset: Offset,
        limit_offset: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Option<FileRange>> {
        self.check_in_range(offset)?;
        if offset >= limit_offset.min(self.end_offset()) {
            return Ok(None);
        }
        let view = self.segments.holding(offset).view(&mut workspace.files, &self.dir, offset)?;
        let range = view.range(offset..limit_offset, max_bytes as u64, at_least_one);
        Ok((!range.is_empty()).then(|| FileRange {
            file: view.log.shared(),
            position: range.start,
            length: (range.end - range.start) as usize,
        }))
    }

    /// The bytes of the `range` that a [`read`](Self::read) at `offset` has just found, if they were appended so
    /// lately that the workspace still has them. They need no check.
    #[inline]
    pub fn copy_if_recent(
        &mut self,
        workspace: &Workspace,
        offset: Offset,
        range: &FileRange,
    ) -> Option<Vec<u8>> {
        let active = Some(self.segments.active_mut()).filter(|it| it.base_offset <= offset)?;
        workspace.recent_writes.copy(active.tail(), range.position, range.length)
    }

    /// The offset that follows the first `length` bytes of a [`read`](Self::read) at `offset`, which must have found
    /// at least that many.
    pub fn offset_after(
        &self,
        workspace: &mut Workspace,
        offset: Offset,
        length: usize,
    ) -> Result<Offset> {
        let view = self.segments.holding(offset).view(&mut workspace.files, &self.dir, offset)?;
        Ok(view.offset_at(offset, view.position_of(offset) + length as u64))
    }

    /// How many bytes a reader at `offset` has yet to read, in all segments.
    pub fn bytes_from(&self, workspace: &mut Workspace, offset: Offset) -> Result<u64> {
        self.check_in_range(offset)?;
        if offset == self.end_offset() {
            return Ok(0);
        }
        let segment = self.segments.holding(offset);
        let position = segment.view(&mut workspace.files, &self.dir, offset)?.position_of(offset);
        Ok(self.size_bytes() - segment.preceding_bytes - position)
    }

    /// The index file that a read at `offset` would consult, if it has not been in use lately. A
    /// thread that must not wait for the disk has another bring it into the page cache first; the
    /// read that follows puts it in use. Where the answer is `None`, it costs no system call.
    #[inline]
    pub fn idle_index(&self, workspace: &Workspace, offset: Offset) -> Option<FileRange> {
        if !(self.start_offset..self.end_offset()).contains(&offset) {
            return None;
        }
        let (name, length) = self.segments.holding(offset).idle_index(&workspace.files, offset)?;
        Some(FileRange { file: self.dir.open(name).ok()?.shared(), position: 0, length })
    }

    #[inline]
    pub(super) fn check_in_range(&self, offset: Offset) -> Result<()> {
        let (start, end) = (self.start_offset, self.end_offset());
        if offset < start || offset > end {
            return Err(Error::OutOfRange { offset, start, end });
        }
        Ok(())
    }
}
