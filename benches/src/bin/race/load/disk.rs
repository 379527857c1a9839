//! One consumer reads a log that is not in the page cache. The kernel does much of that work
//! outside the broker's process, so the whole machine's CPU time counts.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::fetch::{Pattern, Reader};
use super::lanes::Lanes;
use super::{Load, repeat_for};
use crate::machine::{self, evict};
use crate::server::broker::Broker;
use crate::server::{Server, Topic};

pub struct ColdFetch<'a> {
    broker: &'a Broker,
    topic: Topic,
    lanes: Lanes<Reader>,
    log_bytes: u64,
    fetches: u64,
}

impl<'a> ColdFetch<'a> {
    /// The log must be written back before the first round.
    pub fn new(broker: &'a Broker, log_bytes: u64) -> Result<Self> {
        let (topic, reader) = Reader::of_new_log(broker, Pattern::Bulk, log_bytes)?;
        let fetches = reader.stretches;
        Ok(Self { broker, topic, lanes: reader.connect(broker)?, log_bytes, fetches })
    }

    fn evict(&self) -> Result<()> {
        evict(&self.broker.partition_directory(&self.topic, 0))
    }
}

impl Load for ColdFetch<'_> {
    fn prepare(&mut self) -> Result<u64> {
        self.evict()?;
        Ok(self.log_bytes)
    }

    /// Freeing the pages counts too, as it would for a log that is larger than memory.
    fn run(&mut self, time: Duration) -> Result<u64> {
        repeat_for(time, || {
            let before = self.broker.disk_read_bytes()?;
            let records = self.lanes.run(Duration::MAX, self.fetches)?;
            let disk_bytes = self.broker.disk_read_bytes()? - before;
            ensure!(disk_bytes > self.log_bytes / 4 * 3, "the log came from the page cache");
            self.evict()?;
            Ok(records)
        })
    }

    fn cpu_time(&self, _: &dyn Server) -> Result<Duration> {
        machine::busy_time()
    }

    fn finish(&mut self) -> Result<()> {
        self.broker.delete_topic(&self.topic)
    }
}
