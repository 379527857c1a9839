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
use crate::tail::Tail;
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

/// What [`Log::fetch`] has found.
#[derive(Debug)]
pub enum Found {
    /// A copy from the log's tail, which needs no check.
    Recent(Vec<u8>),
    InFile(FileRange),
}

impl Log {
    /// Whole batches of one segment, from the first that ends at or after `offset`; `None` if there
    /// are none. They all end below `limit_offset` and together fit in `max_bytes`, except that
    /// with `at_least_one` the first may be larger.
    #[inline]
    pub fn read(
        &mut self,
        workspace: &mut Workspace,
        offset: Offset,
        limit_offset: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Option<FileRange>> {
        let range = self.locate(workspace, offset..limit_offset, max_bytes, at_least_one)?;
        range.iter().try_for_each(|range| self.write_range(workspace, offset, range))?;
        Ok(range)
    }

    /// Like [`read`](Self::read) within `offsets`, but copies batches that are still in memory and take no more than
    /// `copied_max_bytes`. So a reader that follows the log causes no write.
    #[inline]
    pub fn fetch(
        &mut self,
        workspace: &mut Workspace,
        offsets: Range<Offset>,
        (max_bytes, copied_max_bytes): (usize, usize),
        at_least_one: bool,
    ) -> Result<Option<Found>> {
        let offset = offsets.start;
        let Some(range) = self.locate(workspace, offsets, max_bytes, at_least_one)? else {
            return Ok(None);
        };
        let copy =
            |log: &Self| Some(Found::Recent(log.tail_at(offset)?.get(range.bytes())?.into()));
        if let Some(copy) = (range.length <= copied_max_bytes).then(|| copy(self)).flatten() {
            return Ok(Some(copy));
        }
        if self.write_range(workspace, offset, &range).is_ok() {
            return Ok(Some(Found::InFile(range)));
        }
        // The disk takes no writes, but each record is either in the file or in the tail.
        let tail_start = self.tail.as_ref().map_or(0, |tail| tail.positions().start);
        let in_file = || range.split_at((tail_start - range.position) as usize).0;
        Ok(Some(copy(self).unwrap_or_else(|| Found::InFile(in_file()))))
    }

    /// The range that a read stands for, of which the file may yet lack some.
    #[inline]
    pub(super) fn locate(
        &self,
        workspace: &mut Workspace,
        offsets: Range<Offset>,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Option<FileRange>> {
        let offset = offsets.start;
        self.check_in_range(offset)?;
        if offset >= offsets.end.min(self.end_offset()) {
            return Ok(None);
        }
        let files = &mut workspace.shared.files;
        let view = self.segments.holding(offset).view(files, &self.dir, offset)?;
        let range = view.range(offsets, max_bytes as u64, at_least_one);
        Ok((!range.is_empty()).then(|| FileRange {
            file: view.log.shared(),
            position: range.start,
            length: (range.end - range.start) as usize,
        }))
    }

    /// The tail of the segment that holds `offset`.
    #[inline]
    fn tail_at(&self, offset: Offset) -> Option<&Tail> {
        let is_active = || std::ptr::eq(self.segments.holding(offset), self.segments.active());
        self.tail.as_ref().filter(|_| is_active())
    }

    #[inline]
    fn write_range(
        &mut self,
        workspace: &mut Workspace,
        offset: Offset,
        range: &FileRange,
    ) -> Result<()> {
        if self.tail_at(offset).is_some_and(|tail| tail.written() < range.bytes().end) {
            self.write_tail(Some(&mut workspace.shared.files))?;
        }
        Ok(())
    }

    /// The offset that follows the first `length` bytes of a [`read`](Self::read) at `offset`, which must have found
    /// at least that many.
    pub fn offset_after(
        &self,
        workspace: &mut Workspace,
        offset: Offset,
        length: usize,
    ) -> Result<Offset> {
        let view =
            self.segments.holding(offset).view(&mut workspace.shared.files, &self.dir, offset)?;
        Ok(view.offset_at(offset, view.position_of(offset) + length as u64))
    }

    /// How many bytes a reader at `offset` has yet to read, in all segments.
    pub fn bytes_from(&self, workspace: &mut Workspace, offset: Offset) -> Result<u64> {
        self.check_in_range(offset)?;
        if offset == self.end_offset() {
            return Ok(0);
        }
        let segment = self.segments.holding(offset);
        let position =
            segment.view(&mut workspace.shared.files, &self.dir, offset)?.position_of(offset);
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
        let (name, length) =
            self.segments.holding(offset).idle_index(&workspace.shared.files, offset)?;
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
