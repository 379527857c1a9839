//! The segments of one of the test's own partitions, where a broker on this machine keeps them.
//! No other file is ever touched.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ringlog_loadgen_probe::page_cache::{self, Evictor};

/// By base offset, which is how both Ringlog and Kafka name them.
pub struct LogFiles(BTreeMap<u64, Segment>);

#[derive(Default)]
pub struct Segment {
    log: PathBuf,
    indexes: Vec<PathBuf>,
}

impl LogFiles {
    pub fn list(directory: &Path) -> Result<Self> {
        let mut segments = BTreeMap::<u64, Segment>::new();
        let unreadable = || format!("cannot list {}", directory.display());
        for entry in fs::read_dir(directory).with_context(unreadable)? {
            let path = entry.with_context(unreadable)?.path();
            let name = path.file_name().and_then(|name| name.to_str()?.split_once('.'));
            match name.map(|(offset, kind)| (offset.parse(), kind)) {
                Some((Ok(offset), "log")) => segments.entry(offset).or_default().log = path,
                Some((Ok(offset), "index" | "timeindex")) => {
                    segments.entry(offset).or_default().indexes.push(path)
                }
                _ => {}
            }
        }
        segments.retain(|_, segment| segment.log.is_file());
        Ok(Self(segments))
    }

    pub fn log_bytes(&self) -> u64 {
        self.0.values().filter_map(|it| it.log.metadata().ok()).map(|it| it.len()).sum()
    }

    /// The share of the records that is in the page cache.
    pub fn cached_share(&self) -> Result<f64> {
        let cached = self.0.values().map(|it| page_cache::cached_bytes(&it.log));
        Ok(cached.sum::<Result<u64>>()? as f64 / self.log_bytes().max(1) as f64)
    }

    pub fn all(&self) -> impl Iterator<Item = &Path> {
        self.0.values().flat_map(|it| it.indexes.iter().chain([&it.log])).map(PathBuf::as_path)
    }

    pub fn segment_of(&self, offset: u64) -> Result<&Segment> {
        let found = self.0.range(..=offset).next_back().map(|(_, segment)| segment);
        found.context("its segments are not laid out as Ringlog's and Kafka's are")
    }
}

impl Segment {
    pub fn evict_log(&self, evictor: &mut Evictor) -> Result<()> {
        ensure!(
            evictor.evict(&self.log)?,
            "{} stays in memory, or only its owner can tell that it does not",
            self.log.display()
        );
        Ok(())
    }

    /// Returns whether they are gone from the page cache.
    pub fn evict_indexes(&self, evictor: &mut Evictor) -> Result<bool> {
        self.indexes.iter().try_fold(true, |are_gone, index| Ok(are_gone && evictor.evict(index)?))
    }

    /// Whether anybody has read from it since it was evicted.
    pub fn was_read(&self) -> Result<bool> {
        Ok(page_cache::cached_bytes(&self.log)? > 0)
    }
}
