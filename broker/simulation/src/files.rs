//! A log's files, seen from outside the node, whether or not the log is open: what they hold, and how they are damaged.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use ringlog_metadata::PartitionKey;
use ringlog_protocol::Offset;
use ringlog_protocol::batch::{self, Batch};
use ringlog_storage::simulated::Disk;
use ringlog_testkit::batches::field;

use crate::records::{Records, offsets_of};

pub fn log_dir(disk: &Disk, key: PartitionKey) -> PathBuf {
    disk.root().join(format!("{}-{}", key.topic_id, key.index))
}

pub struct LogFiles {
    pub start_offset: Offset,
    /// As far as the log itself could tell after a start.
    pub synced_offset: Offset,
    has_holes: bool,
    /// Without those that lie before the start.
    segments: Vec<(PathBuf, Vec<u8>)>,
}

impl LogFiles {
    pub fn read(dir: &Path) -> Option<Self> {
        let mut paths: Vec<_> = fs::read_dir(dir).ok()?.map(|it| it.unwrap().path()).collect();
        paths.sort();
        let named = |extension| {
            let found =
                paths.iter().filter(move |it| it.extension().is_some_and(|it| it == extension));
            found.map(|path| (offset_in_name(path), path))
        };
        let first = named("log").take(1).chain(named("start"));
        let start_offset = first.map(|(offset, _)| offset).max().unwrap_or(Offset(0));
        let deleted = named("log").skip(1).take_while(|&(base, _)| base <= start_offset).count();
        let segments =
            named("log").skip(deleted).map(|(_, it)| (it.clone(), fs::read(it).unwrap()));
        let mark = fs::read(dir.join("ringlog.synced")).unwrap_or_default();
        Some(Self {
            start_offset,
            synced_offset: Offset(mark.first_chunk().map_or(0, |&it| i64::from_le_bytes(it))),
            has_holes: named("hole").next().is_some(),
            segments: segments.collect(),
        })
    }

    fn batches(&self) -> impl Iterator<Item = Batch<'_>> {
        let all = self.segments.iter().flat_map(|(_, it)| batch::batches(it).map_while(Result::ok));
        all.filter(|batch| batch.header().next_offset() > self.start_offset)
    }

    pub fn end_offset(&self) -> Offset {
        self.batches().last().map_or(self.start_offset, |last| last.header().next_offset())
    }

    pub fn records(&self) -> Records {
        Records::new(self.start_offset..self.end_offset(), &[], self.batches())
    }

    pub fn is_intact(&self) -> bool {
        let is_whole = |bytes: &[u8]| located(bytes).last().map_or(0, |it| it.1.end) == bytes.len();
        !self.has_holes
            && self.segments.iter().all(|(_, bytes)| is_whole(bytes))
            && self.batches().all(|batch| batch.verify_checksum().is_ok())
    }

    /// Spoils the checksums of the batches at `offsets`, which only a read of them shows.
    pub fn corrupt(&self, disk: &Disk, offsets: &Range<Offset>) {
        for (path, bytes) in &self.segments {
            for (batch, place) in located_at(bytes, offsets) {
                let position = place.start + field::CRC;
                if batch.verify_checksum().is_ok() {
                    disk.damage(path, |it| {
                        it.get_mut(position).into_iter().for_each(|it| *it ^= 1)
                    });
                }
            }
        }
    }

    /// Removes, shortens or blanks the segments that have `offsets`. Their indexes go too, so that a start reads them.
    pub fn lose(&self, disk: &Disk, offsets: &Range<Offset>) {
        for (path, bytes) in &self.segments {
            let places = located_at(bytes, offsets).map(|(_, place)| place);
            let Some(lost) = places.reduce(|first, last| first.start..last.end) else { continue };
            disk.erase(&path.with_extension("index"));
            match (lost.start == 0, lost.end == bytes.len()) {
                (true, true) => disk.erase(path),
                (false, true) => disk.damage(path, |it| it.truncate(lost.start)),
                (_, false) => disk.damage(path, |it| {
                    it.iter_mut().take(lost.end).skip(lost.start).for_each(|byte| *byte = 0);
                }),
            }
        }
    }
}

fn offset_in_name(path: &Path) -> Offset {
    Offset(path.file_name().unwrap().to_string_lossy()[..20].parse().unwrap())
}

/// The batches of a segment, each with its place there.
fn located(bytes: &[u8]) -> impl Iterator<Item = (Batch<'_>, Range<usize>)> {
    batch::batches(bytes).map_while(Result::ok).scan(0, |position, batch| {
        let start = *position;
        *position += batch.as_bytes().len();
        Some((batch, start..*position))
    })
}

fn located_at<'a>(
    bytes: &'a [u8],
    offsets: &Range<Offset>,
) -> impl Iterator<Item = (Batch<'a>, Range<usize>)> {
    located(bytes).filter(|&(batch, _)| {
        let own = offsets_of(batch);
        own.start < offsets.end && offsets.start < own.end
    })
}
