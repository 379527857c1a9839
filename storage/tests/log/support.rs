//! A log in a temporary directory, with shorthand for writing to it and reading it back.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringlog_protocol::batch::{self, BatchBuilder, Compression, ProducerStamp, Scratch};
use ringlog_protocol::{LeaderEpoch, Offset};
use ringlog_storage::{AppendError, Error, Log, LogConfig, ValidatedBatch, Workspace};
use tempfile::TempDir;
use uuid::Uuid;

pub const NOW_MS: i64 = 1_700_000_000_000;
pub const TOPIC_ID: Uuid = Uuid::from_u128(0x0123_4567_89ab_cdef);

pub struct Fixture {
    pub log: Log,
    pub workspace: Workspace,
    pub now_ms: i64,
    dir: TempDir,
}

/// A batch of records, each a key and a value.
pub fn batch_of(
    stamp: ProducerStamp,
    timestamp: i64,
    records: &[(&str, Option<&[u8]>)],
) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    for (key, value) in records {
        builder.push(timestamp, Some(key.as_bytes()), *value, []);
    }
    builder.finish(Compression::None, stamp, &mut Scratch::new())
}

/// A batch of `count` small records.
pub fn plain(count: usize) -> Vec<u8> {
    batch_of(ProducerStamp::NONE, NOW_MS, &vec![("key", Some(&b"value"[..])); count])
}

pub fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = std::fs::read(file).unwrap();
    change(&mut bytes);
    std::fs::write(file, bytes).unwrap();
    // The clock that stamps files is coarse enough to miss an edit that follows a write at once.
    let later = file.metadata().unwrap().modified().unwrap() + std::time::Duration::from_secs(1);
    std::fs::File::open(file).unwrap().set_modified(later).unwrap();
}

impl Fixture {
    pub fn new(configure: impl FnOnce(&mut LogConfig)) -> Self {
        let (dir, mut config) = (tempfile::tempdir().unwrap(), LogConfig::default());
        configure(&mut config);
        let log = Log::open(dir.path(), TOPIC_ID, Arc::new(config), NOW_MS).unwrap();
        Self { log, workspace: Workspace::new(4), now_ms: NOW_MS, dir }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Opens the log again, as after a kill.
    pub fn reopen(&mut self) -> Result<(), Error> {
        self.log = Log::open(self.log.dir(), TOPIC_ID, self.log.config().clone(), self.now_ms)?;
        Ok(())
    }

    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        let paths = self.log.dir().read_dir().unwrap().map(|entry| entry.unwrap().path());
        let mut paths: Vec<_> =
            paths.filter(|path| path.extension() == Some(extension.as_ref())).collect();
        paths.sort();
        paths
    }

    pub fn validated(&self, batch: &[u8]) -> ValidatedBatch {
        let (bytes, scratch) = (batch.to_vec().into(), &mut Scratch::new());
        ValidatedBatch::from_producer(bytes, self.log.config(), self.now_ms, scratch)
    }

    /// The base offset of each batch, or why it has none.
    pub fn try_append(&mut self, batches: &[Vec<u8>]) -> Vec<Result<i64, AppendError>> {
        let mut results = Vec::new();
        let batches: Vec<_> = batches.iter().map(|batch| self.validated(batch)).collect();
        self.log.append(&mut self.workspace, &batches, LeaderEpoch(0), self.now_ms, &mut results);
        results.into_iter().map(|result| result.map(|appended| appended.base_offset.0)).collect()
    }

    pub fn append(&mut self, batches: &[Vec<u8>]) -> Vec<i64> {
        self.try_append(batches).into_iter().map(Result::unwrap).collect()
    }

    pub fn read(&mut self, offset: i64, max_bytes: usize) -> Vec<u8> {
        let range =
            self.log.read(&mut self.workspace, Offset(offset), Offset::MAX, max_bytes, true);
        range.unwrap().map_or(Vec::new(), |range| range.to_vec().unwrap())
    }

    /// The offset of every record, read as a consumer would.
    pub fn offsets(&mut self) -> Vec<i64> {
        let (mut offsets, mut next, mut scratch) =
            (Vec::new(), self.log.start_offset(), Scratch::new());
        loop {
            let bytes = self.read(next.0, 1 << 20);
            if bytes.is_empty() {
                return offsets;
            }
            for batch in batch::batches(&bytes).map(Result::unwrap) {
                batch.verify_checksum().unwrap();
                let records = batch.records(&mut scratch).unwrap();
                offsets.extend(
                    records
                        .map(|record| record.unwrap().offset)
                        .filter(|&offset| offset >= next)
                        .map(|offset| offset.0),
                );
                next = batch.header().next_offset();
            }
        }
    }

    /// Closes the active segment, and compacts until nothing is due. Returns the number of passes.
    pub fn compact(&mut self, memory_bytes: usize) -> Result<usize, Error> {
        self.log.roll_if_old(i64::MAX)?;
        self.log.checkpoint()?;
        let mut passes = 0;
        while let mut next @ Some(_) = self.log.begin_compaction(memory_bytes, self.now_ms) {
            while let Some(job) = next {
                let outcome = job.run(&mut |_| ControlFlow::Continue(()));
                next = self.log.finish_compaction(&mut self.workspace, outcome)?;
            }
            passes += 1;
        }
        Ok(passes)
    }
}
