//! Moving a log to another disk while it is in use. With retention and compaction held off, its
//! files only grow, so a job can copy them in rounds until it has all but caught up. The caller then
//! freezes the log for a last round, gives the copy its final name, and points the log at it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::PathBuf;

use ringlog_protocol::Offset;
use uuid::Uuid;

use super::{Log, SegmentHold};
use crate::cleaner::Pace;
use crate::disk::{CHUNK_BYTES, Dir, Name};
use crate::error::{Error, Result};
use crate::files::CacheKey;
use crate::identity;
use crate::segment::Trust;
use crate::workspace::Workspace;

/// A run copies and syncs this much at most, so that it never keeps a thread or a disk for long.
const RUN_MAX_BYTES: u64 = 32 << 20;

/// See [`Log::begin_move`].
#[must_use]
pub struct MoveJob {
    source: Dir,
    target: Dir,
    topic_id: Uuid,
    files: BTreeMap<Name, Progress>,
    /// Known once the log is frozen.
    start_file: Option<Offset>,
}

#[derive(Default)]
struct Progress {
    /// `None` until the file has been created.
    copied_bytes: Option<u64>,
    wanted_bytes: u64,
    /// For a `.log`, the offset that `wanted_bytes` reach.
    end_offset: Offset,
}

impl Log {
    /// Starts copying the log into `target`, an existing directory. It must end in
    /// [`finish_move`](Self::finish_move) or [`abandon_move`](Self::abandon_move).
    pub fn begin_move(&mut self, target: PathBuf) -> Result<MoveJob> {
        self.dir.check_poison()?;
        if self.hold.is_some() || !self.holes.is_empty() {
            return Err(Error::Busy);
        }
        self.hold = Some(SegmentHold::Move);
        let (source, target, topic_id) = (self.dir.clone(), Dir::new(target), self.topic_id);
        let mut job =
            MoveJob { source, target, topic_id, files: BTreeMap::new(), start_file: None };
        self.extend_move(&mut job);
        Ok(job)
    }

    /// Adds to the job what has been appended since it was last told.
    pub fn extend_move(&self, job: &mut MoveJob) {
        for segment in self.segments.iter() {
            let files = Name::of_segment(segment.base_offset).into_iter().zip(segment.file_sizes());
            let aborts =
                (Name::AbortIndex(segment.base_offset), segment.aborts.written_bytes() as u64);
            for (name, size_bytes) in files.chain((aborts.1 > 0).then_some(aborts)) {
                let progress = job.files.entry(name).or_default();
                (progress.wanted_bytes, progress.end_offset) = (size_bytes, segment.next_offset);
            }
        }
        let active = job.files.entry(Name::Log(self.segments.active().base_offset));
        active.or_default().wanted_bytes = self.written_bytes();
    }

    /// Extends the job for the last time. From now until the move ends, the log can be read and
    /// synced, but whatever would change it gets [`Error::Busy`].
    pub fn freeze_for_move(&mut self, job: &mut MoveJob) -> Result<()> {
        self.write_tail(None)?;
        self.hold = Some(SegmentHold::Frozen);
        self.extend_move(job);
        job.start_file = self.start_file;
        Ok(())
    }

    /// Carries on in `dir`, where the complete copy now is. The old directory is no longer touched.
    pub fn finish_move(&mut self, workspace: &mut Workspace, job: MoveJob, dir: PathBuf) {
        assert!(
            self.hold == Some(SegmentHold::Frozen) && job.remaining_bytes() == 0,
            "an incomplete copy"
        );
        std::mem::replace(&mut self.dir, Dir::new(dir)).retire();
        for segment in self.segments.iter_mut() {
            workspace
                .shared
                .files
                .close(&std::mem::replace(&mut segment.cache_key, CacheKey::new()));
            (segment.sealed_ns, segment.reserved_bytes) = (None, 0);
            segment.trust = Trust::after(segment.size_bytes);
            segment.unsynced.synced_up_to(segment.size_bytes);
        }
        self.leave_journals();
        self.durability.moved(self.end_offset(), self.size_bytes());
        self.abandon_move();
    }

    /// Carries on as before, if a move is under way. Removing the copy is up to the caller.
    pub fn abandon_move(&mut self) {
        self.hold.take_if(|hold| *hold != SegmentHold::Compaction);
    }
}

impl MoveJob {
    pub fn remaining_bytes(&self) -> u64 {
        self.files.values().map(|file| file.wanted_bytes - file.copied_bytes.unwrap_or(0)).sum()
    }

    /// The size of the `.log` files that have been copied.
    pub fn copied_bytes(&self) -> u64 {
        self.logs().filter_map(|(_, file)| file.copied_bytes).sum()
    }

    /// An offset below which the copy has everything.
    pub fn copied_offset(&self) -> Offset {
        let is_behind = |file: &Progress| file.copied_bytes != Some(file.wanted_bytes);
        let behind = self.logs().find(|(_, file)| is_behind(file)).map(|(base, _)| base);
        behind.or(self.logs().last().map(|(_, file)| file.end_offset)).unwrap_or(Offset(0))
    }

    fn logs(&self) -> impl Iterator<Item = (Offset, &Progress)> {
        self.files.iter().filter_map(|(name, file)| match name {
            Name::Log(base_offset) => Some((*base_offset, file)),
            _ => None,
        })
    }

    /// Copies all that remains, at full speed.
    pub fn run_to_end(&mut self) -> Result<()> {
        loop {
            self.run(&mut |_| ControlFlow::Continue(()))?;
            if self.remaining_bytes() == 0 {
                return Ok(());
            }
        }
    }

    /// Copies some more. Once it leaves nothing remaining, the copy is a durable log.
    pub fn run(&mut self, pace: Pace<'_>) -> Result<()> {
        for name in self.source.list()? {
            if let Name::SetAside(..) | Name::Gap(..) | Name::Gaps = name {
                self.files.entry(name).or_default().wanted_bytes = self.source.open(name)?.len()?;
            }
        }
        let mut allowed_bytes = RUN_MAX_BYTES;
        for (&name, file) in &mut self.files {
            if file.copied_bytes == Some(file.wanted_bytes) {
                continue;
            }
            let start = file.copied_bytes.unwrap_or(0);
            let end = file.wanted_bytes.min(start + allowed_bytes);
            let copy = self.target.open_or_create(name)?;
            if start < end {
                let original = self.source.open(name)?;
                for position in (start..end).step_by(CHUNK_BYTES) {
                    let chunk = position..end.min(position + CHUNK_BYTES as u64);
                    if pace((chunk.end - position) as usize).is_break() {
                        return Err(Error::Cancelled);
                    }
                    copy.copy_from(&original, chunk, position)?;
                }
                copy.sync_data()?;
            }
            file.copied_bytes = Some(end);
            allowed_bytes -= end - start;
            if end < file.wanted_bytes {
                return Ok(());
            }
        }
        if let Some(offset) = self.start_file {
            self.target.create(Name::Start(offset))?;
        }
        identity::sync(&self.target, self.topic_id)?;
        self.target.sync()
    }
}
