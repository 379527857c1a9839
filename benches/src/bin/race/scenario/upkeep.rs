//! Whether background work stays in the background: live p99 on a quiet broker, and again while
//! retention, compaction and a reader of cold data are all at work.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use ringlog_protocol::messages::list_offsets::EARLIEST_TIMESTAMP;

use super::GIBIBYTE;
use crate::load::fetch::{BULK_FETCH_BYTES, Pattern, Reader};
use crate::load::latency::{self, RATE};
use crate::load::produce::Feed;
use crate::load::shape::{self, BATCH_16K};
use crate::machine::{evict, log_bytes, wait_for};
use crate::server::Topic;
use crate::server::broker::{ADMIN_POLL, Broker, Setup};
use crate::stage::Stage;

/// Each of the two topics gets a 16 KB batch this often: about 3 MB a second.
const WRITE_INTERVAL: Duration = Duration::from_millis(5);
/// The cold reader takes 1 MiB this often: about 40 MB a second.
const READ_INTERVAL: Duration = Duration::from_millis(25);
const SMALL_SEGMENTS: &str = "partitions=1 producers=1 topic-config=segment.bytes=4194304";
const EXPIRING: &[&str] = &[BATCH_16K, SMALL_SEGMENTS, "topic-config=retention.bytes=8388608"];
/// Batches of 150 records, whose keys come round again after a hundred.
const COMPACTED: &[&str] = &[
    "record-size=100 keys=round-robin key-count=15000 batch-size=17700",
    SMALL_SEGMENTS,
    "topic-config=cleanup.policy=compact",
];

pub fn latency(stage: &Stage) -> Result<()> {
    let settings = &["log.retention.check.interval.ms=500", "log.cleaner.backoff.ms=500"];
    let broker = stage.ringlog(Setup { background_flush: true, settings, ..Setup::default() })?;
    let (cold, reader) =
        Reader::of_new_log(&broker, Pattern::Bulk, stage.options.shrunk(GIBIBYTE))?;
    let expiring = Feed::open(&broker, &shape::of(EXPIRING)?)?;
    let compacted = Feed::open(&broker, &shape::of(COMPACTED)?)?;
    let chores = Chores {
        broker: &broker,
        cold,
        expiring: expiring.topic.clone(),
        compacted: compacted.topic.clone(),
        compacted_bytes_written: AtomicU64::new(0),
        stop: AtomicBool::new(false),
    };
    stage.machine.sync()?;

    let options = stage.options;
    let p99_ms = || stage.repeat(|| Ok(latency::round(options, &broker, RATE)?.p99_us / 1000.0));
    stage.record("upkeep.p99", "without", p99_ms()?);
    let busy = std::thread::scope(|scope| {
        let threads = [
            scope.spawn(|| chores.write(expiring, compacted)),
            scope.spawn(|| chores.read_cold(reader)),
        ];
        let busy = chores.wait_until_at_work().and_then(|()| p99_ms());
        chores.stop.store(true, Relaxed);
        threads.into_iter().try_for_each(|thread| thread.join().expect("chores do not panic"))?;
        busy
    })?;
    stage.record("upkeep.p99", "with", busy);
    Ok(())
}

/// The traffic that gives the broker its background work.
struct Chores<'a> {
    broker: &'a Broker,
    cold: Topic,
    expiring: Topic,
    compacted: Topic,
    compacted_bytes_written: AtomicU64,
    stop: AtomicBool,
}

impl Chores<'_> {
    fn write(&self, mut expiring: Feed, mut compacted: Feed) -> Result<()> {
        while !self.stop.load(Relaxed) {
            expiring.send(Duration::MAX, 1)?;
            compacted.send(Duration::MAX, 1)?;
            self.compacted_bytes_written.store(compacted.bytes(), Relaxed);
            std::thread::sleep(WRITE_INTERVAL);
        }
        Ok(())
    }

    fn read_cold(&self, reader: Reader) -> Result<()> {
        let (stretches, mut fetched_bytes) = (reader.stretches, 0);
        let (lanes, disk_bytes_before) =
            (reader.connect(self.broker)?, self.broker.disk_read_bytes()?);
        for stretch in (0..stretches).cycle().take_while(|_| !self.stop.load(Relaxed)) {
            if stretch == 0 {
                evict(&self.broker.partition_directory(&self.cold, 0))?;
            }
            lanes.run(Duration::MAX, 1)?;
            fetched_bytes += BULK_FETCH_BYTES;
            std::thread::sleep(READ_INTERVAL);
        }
        let disk_bytes = self.broker.disk_read_bytes()? - disk_bytes_before;
        ensure!(disk_bytes > fetched_bytes / 2, "the cold reader was served from the page cache");
        Ok(())
    }

    /// The comparison means nothing unless retention and compaction are both seen to remove data.
    fn wait_until_at_work(&self) -> Result<()> {
        let compacted = self.broker.partition_directory(&self.compacted, 0);
        wait_for("retention and compaction to remove data", ADMIN_POLL, || {
            let start = self.broker.admin().sum_of_offsets(&self.expiring, EARLIEST_TIMESTAMP)?;
            let written = self.compacted_bytes_written.load(Relaxed);
            Ok((start > Some(0) && log_bytes(&compacted)? < written * 3 / 4).then_some(()))
        })
    }
}
