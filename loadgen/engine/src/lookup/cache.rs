//! Decides whether a target's logs are in the page cache when they are fetched from, and checks it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringlog_loadgen_probe::page_cache::{self, Evictor};

use super::files::LogFiles;
use super::log::Log;
use crate::interrupt;

/// Ringlog's segments are up to a second behind. Those of a topic that compresses never reach the size.
const WRITE_BEHIND: Duration = Duration::from_secs(5);

pub struct Cache {
    /// In the order of the logs.
    files: Vec<LogFiles>,
    evictor: Evictor,
    /// Since when no fetch has gone to a file.
    unread_since: Option<Instant>,
    /// Cleared once an index has stayed in memory.
    pub evicts_indexes: bool,
}

impl Cache {
    /// Finds the logs' files, and writes them back, so that the kernel does not during the test.
    pub async fn prepare(
        logs: &[Log],
        stored_bytes: u64,
        directories: &[PathBuf],
        pids: &[u32],
    ) -> Result<Self> {
        let (mut all, began) = (Vec::new(), Instant::now());
        for log in logs {
            let name = format!("{}-{}", log.topic, log.partition);
            let directory = directories.iter().map(|it| it.join(&name)).find(|it| it.is_dir());
            let directory = directory.context(match directories {
                [] => "it takes a broker on this machine, and --broker-pid or --log-dir",
                _ => "the topic's files were not found on this machine; see --log-dir",
            })?;
            let mut files = LogFiles::list(&directory)?;
            while files.log_bytes() < log.records * stored_bytes && began.elapsed() < WRITE_BEHIND {
                ringlog_runtime::sleep(WRITE_BEHIND / 50).await;
                files = LogFiles::list(&directory)?;
            }
            all.push(files);
        }
        let evictor = Evictor::new(pids)?;
        let cache = Self { files: all, evictor, unread_since: None, evicts_indexes: true };
        cache.for_each_file(page_cache::write_back)?;
        Ok(cache)
    }

    /// Brings back whatever of a log the kernel has reclaimed.
    pub fn load(&self, log: usize) -> Result<()> {
        for path in self.files[log].all().take_while(|_| !interrupt::is_requested()) {
            if page_cache::cached_bytes(path)? < path.metadata()?.len() {
                page_cache::load(path)?;
            }
        }
        Ok(())
    }

    pub fn cached_share(&self, log: usize) -> Result<f64> {
        self.files[log].cached_share()
    }

    pub fn evict_all(&self) -> Result<()> {
        self.for_each_file(page_cache::write_back)?;
        self.for_each_file(Evictor::evict_unmapped)
    }

    /// Evicts all that a fetch at `offset` reads. Without this before each, a small log would be
    /// cached again after a few.
    pub fn evict(&mut self, log: usize, offset: u64) -> Result<()> {
        let segment = self.files[log].segment_of(offset)?;
        segment.evict_log(&mut self.evictor)?;
        self.evicts_indexes = self.evicts_indexes && segment.evict_indexes(&mut self.evictor)?;
        Ok(())
    }

    /// Whether the fetch since [`Cache::evict`] went to the file. A broker may answer from its own
    /// memory just after writing, and it is an error if it goes on doing so.
    pub fn was_read(&mut self, log: usize, offset: u64) -> Result<bool> {
        let was_read = self.files[log].segment_of(offset)?.was_read()?;
        self.unread_since = self.unread_since.or(Some(Instant::now())).filter(|_| !was_read);
        ensure!(
            self.unread_since.is_none_or(|since| since.elapsed() < WRITE_BEHIND),
            "the broker answered without reading its segment through the page cache"
        );
        Ok(was_read)
    }

    fn for_each_file(&self, act: fn(&Path) -> Result<()>) -> Result<()> {
        let files = self.files.iter().flat_map(LogFiles::all);
        files.take_while(|_| !interrupt::is_requested()).try_for_each(act)
    }
}
