//! Whether background work stays in the background: live p99 on a quiet broker, and again while
//! retention, compaction and a reader of cold data are all at work.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use ringlog_benches::Sample;
use ringlog_protocol::messages::list_offsets::EARLIEST_TIMESTAMP;

use super::GIBIBYTE;
use crate::load::fetch::{Pattern, Reader};
use crate::load::latency::{self, RATE};
use crate::load::pipeline::Script;
use crate::load::produce::{self, BATCH_16K};
use crate::machine::{evict, log_bytes, wait_for};
use crate::server::broker::{ADMIN_POLL, Broker, Setup};
use crate::server::{Server, Topic};
use crate::stage::Stage;

/// Each of the two topics gets a 16 KB batch this often: about 3 MB a second.
const WRITE_INTERVAL: Duration = Duration::from_millis(5);
/// The cold reader takes 1 MiB this often: about 40 MB a second.
const READ_INTERVAL: Duration = Duration::from_millis(25);
/// The compacted topic's keys come round again after so many batches: 15,000 keys.
const DISTINCT_BATCHES: u64 = 100;
const KEYED_BATCH: Sample = Sample::plain(150, 100).keyed();

pub fn latency(stage: &Stage) -> Result<()> {
    let settings = &["log.retention.check.interval.ms=500", "log.cleaner.backoff.ms=500"];
    let broker = stage.ringlog(Setup { background_flush: true, settings, ..Setup::default() })?;
    let (cold, reader) =
        Reader::of_new_log(&broker, Pattern::Bulk, stage.options.shrunk(GIBIBYTE))?;
    let segments = ("segment.bytes", "4194304");
    let chores = Chores {
        broker: &broker,
        cold,
        expiring: broker.create_topic(1, &[segments, ("retention.bytes", "8388608")])?,
        compacted: broker.create_topic(1, &[segments, ("cleanup.policy", "compact")])?,
        compacted_bytes_written: AtomicU64::new(0),
        stop: AtomicBool::new(false),
    };
    stage.machine.sync()?;

    let options = stage.options;
    let p99_ms = || stage.repeat(|| Ok(latency::round(options, &broker, RATE)?.p99_us / 1000.0));
    stage.record("upkeep.p99", "without", p99_ms()?);
    let busy = std::thread::scope(|scope| {
        let threads = [scope.spawn(|| chores.write()), scope.spawn(|| chores.read_cold(reader))];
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
    fn write(&self) -> Result<()> {
        let request = |topic, batch| produce::request(topic, [(0, batch)].into_iter());
        let plain = request(&self.expiring, BATCH_16K.batch.encode(0));
        let keyed: Vec<_> = (0..DISTINCT_BATCHES)
            .map(|seed| request(&self.compacted, KEYED_BATCH.encode(seed)))
            .collect();
        let mut connection = self.broker.connect()?;
        for keyed in keyed.iter().cycle().take_while(|_| !self.stop.load(Relaxed)) {
            for request in [&plain, keyed] {
                produce::acknowledged_batches(&connection.exchange(request)?)?;
            }
            self.compacted_bytes_written.fetch_add(keyed.len() as u64, Relaxed);
            std::thread::sleep(WRITE_INTERVAL);
        }
        Ok(())
    }

    fn read_cold(&self, mut reader: Reader) -> Result<()> {
        let (mut connection, mut fetched_bytes) = (self.broker.connect()?, 0);
        let disk_bytes_before = self.broker.process.disk_read_bytes()?;
        while !self.stop.load(Relaxed) {
            if reader.is_at_start() {
                evict(&self.broker.partition_directory(&self.cold, 0))?;
            }
            reader.advance();
            let answer = connection.exchange(reader.request())?;
            reader.check(&answer)?;
            fetched_bytes += answer.len() as u64;
            std::thread::sleep(READ_INTERVAL);
        }
        let disk_bytes = self.broker.process.disk_read_bytes()? - disk_bytes_before;
        ensure!(disk_bytes > fetched_bytes / 2, "the cold reader was served from the page cache");
        Ok(())
    }

    /// The comparison means nothing unless retention and compaction are both seen to remove data.
    fn wait_until_at_work(&self) -> Result<()> {
        let mut connection = self.broker.connect()?;
        let compacted = self.broker.partition_directory(&self.compacted, 0);
        wait_for("retention and compaction to remove data", ADMIN_POLL, || {
            let start = connection.sum_of_offsets(&self.expiring.name, 1, EARLIEST_TIMESTAMP)?;
            let written = self.compacted_bytes_written.load(Relaxed);
            Ok((start > Some(0) && log_bytes(&compacted)? < written * 3 / 4).then_some(()))
        })
    }
}
