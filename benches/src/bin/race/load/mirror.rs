//! Loads that are written to a source and awaited at a destination. They see only the two brokers,
//! so every kind of mirror is measured in the same way.

use std::iter;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringlog_protocol::batch::{BatchHeader, batches};
use ringlog_protocol::messages::list_offsets::LATEST_TIMESTAMP;

use super::produce::{self, Feed, SINGLE};
use super::{Workload, fetch};
use crate::machine::{Machine, PATIENCE, wait_for};
use crate::server::broker::ADMIN_POLL;
use crate::server::{Server, Topic};
use crate::wire::Connection;

/// The source takes records faster than MirrorMaker does, so it gets only so many at a time.
const INSTALMENT_RECORDS: u64 = 64_000;
/// A round ends early after this much, which both brokers hold in the page cache.
const MAX_ROUND_BYTES: u64 = 256 << 20;

/// Writes to the source flat out, and counts records once the destination has them.
pub struct Bulk<'a> {
    machine: &'a Machine,
    feed: Feed,
    destination: Connection,
    copy: &'a Topic,
    last_round_bytes: u64,
}

impl<'a> Bulk<'a> {
    pub fn new(
        machine: &'a Machine,
        feed: Feed,
        destination: &dyn Server,
        copy: &'a Topic,
    ) -> Result<Self> {
        let destination = Connection::open(destination.address())?;
        Ok(Self { machine, feed, destination, copy, last_round_bytes: 0 })
    }

    fn wait_until_copied(&mut self) -> Result<()> {
        let (Topic { name, partitions, .. }, written) = (self.copy, self.feed.records);
        let copied = wait_for("the copy to catch up", ADMIN_POLL, || {
            let sum = self.destination.sum_of_offsets(name, *partitions, LATEST_TIMESTAMP)?;
            Ok(sum.filter(|&copied| copied >= written))
        })?;
        ensure!(copied == written, "{written} records written, but {copied} copied");
        Ok(())
    }
}

impl Workload for Bulk<'_> {
    fn prepare(&mut self) -> Result<u64> {
        // The topics grow from round to round, and their write-back must not fall into one.
        self.machine.sync()?;
        Ok(self.last_round_bytes * 5 / 2)
    }

    fn run(&mut self, time: Duration) -> Result<u64> {
        let (start, bytes_before, mut records) = (Instant::now(), self.feed.bytes(), 0);
        let requests = INSTALMENT_RECORDS / self.feed.shape.batch.records;
        self.last_round_bytes = 0;
        while start.elapsed() < time && self.last_round_bytes < MAX_ROUND_BYTES {
            records += self.feed.send(Duration::MAX, requests)?;
            self.wait_until_copied()?;
            self.last_round_bytes = self.feed.bytes() - bytes_before;
        }
        Ok(records)
    }

    fn finish(&mut self) -> Result<()> {
        let codec = |batch: &[u8]| anyhow::Ok(BatchHeader::parse(batch)?.compression()?);
        let answer = self.destination.exchange(&fetch::consumer_request(self.copy, 0))?;
        let copied = codec(fetch::records_of(&answer)?.as_slice())?;
        let written = codec(&self.feed.shape.batch.encode(0))?;
        ensure!(copied == written, "batches of {written:?} were copied as {copied:?}");
        Ok(())
    }
}

/// Single records at a steady rate, through a topic of one partition.
pub struct Trickle<'a> {
    pub source: &'a dyn Server,
    pub topic: &'a Topic,
    pub destination: &'a dyn Server,
    pub copy: &'a Topic,
}

impl Trickle<'_> {
    /// For each record, the time from when it was due at the source until a consumer of the
    /// destination had it; shortest first.
    pub fn lags(&self, rate: u32, time: Duration) -> Result<Vec<Duration>> {
        let records = (time.as_secs_f64() * f64::from(rate)).ceil() as u32;
        let request = produce::request(self.topic, iter::once((0, SINGLE.batch.encode(0))));
        let source = Connection::open(self.source.address())?;
        let destination = Connection::open(self.destination.address())?;
        let (copy, first_offset) = (self.copy, self.destination.records_in(self.copy)? as i64);

        let start = Instant::now();
        let due = |record: u32| start + Duration::from_secs(record.into()) / rate;
        let arrivals = std::thread::scope(|scope| {
            let consumer = scope.spawn(|| arrivals(destination, copy, first_offset, records));
            // Apart from the sending, so that one slow answer does not hold up the next records.
            let acknowledgements = scope.spawn(|| {
                (0..records).map(|_| produce::acknowledged_batches(&source.receive()?)).sum()
            });
            for record in 0..records {
                std::thread::sleep(due(record).saturating_duration_since(Instant::now()));
                source.send(&request)?;
            }
            let acknowledged: Result<u64> = acknowledgements.join().expect("it does not panic");
            ensure!(acknowledged? == u64::from(records), "the source left records unacknowledged");
            if start.elapsed() > time + time / 10 {
                eprintln!("  the source did not keep the pace, which adds to the lag");
            }
            consumer.join().expect("the consumer does not panic")
        })?;
        let mut lags: Vec<_> =
            iter::zip(0.., arrivals).map(|(index, at)| at - due(index)).collect();
        lags.sort();
        Ok(lags)
    }
}

/// When each of the next `records` came.
fn arrivals(
    mut destination: Connection,
    copy: &Topic,
    first_offset: i64,
    records: u32,
) -> Result<Vec<Instant>> {
    let (start, mut arrivals) = (Instant::now(), Vec::new());
    while arrivals.len() < records as usize {
        let request = fetch::consumer_request(copy, first_offset + arrivals.len() as i64);
        let answer = destination.exchange(&request)?;
        let (now, fetched) = (Instant::now(), fetch::records_of(&answer)?);
        if let Some(last) = batches(fetched.as_slice()).last() {
            let next_offset = last.context("reading the copy")?.header().next_offset().0;
            arrivals.resize(usize::try_from(next_offset - first_offset)?, now);
        }
        let silence = now - arrivals.last().copied().unwrap_or(start);
        ensure!(silence < PATIENCE, "nothing was copied within {PATIENCE:?}");
    }
    ensure!(arrivals.len() == records as usize, "more records were copied than written");
    Ok(arrivals)
}
