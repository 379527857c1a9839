//! Loads that are written to a source and awaited at a destination. They see only the two brokers,
//! so every kind of mirror is measured in the same way.

use std::iter;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_lite::future::try_zip;
use ringlog_client::unstable::Connection;
use ringlog_loadgen_engine::encoded::{Pipeline, Script};
use ringlog_protocol::batch::{BatchHeader, batches};
use ringlog_protocol::messages::list_offsets::LATEST_TIMESTAMP;
use ringlog_protocol::messages::produce::{ProduceRequest, ProduceResponse};

use super::produce::{self, Feed};
use super::{Load, fetch};
use crate::driver::{Driver, ask};
use crate::machine::{Machine, PATIENCE, wait_for};
use crate::server::admin::sum_of_offsets;
use crate::server::broker::ADMIN_POLL;
use crate::server::{Server, Topic};

/// The source takes records faster than MirrorMaker does, so it gets only so many at a time.
const INSTALMENT_RECORDS: u64 = 64_000;
/// A round ends early after this much, which both brokers hold in the page cache.
const MAX_ROUND_BYTES: u64 = 256 << 20;

/// Writes to the source flat out, and counts records once the destination has them.
pub struct Bulk<'a> {
    machine: &'a Machine,
    feed: Feed,
    destination: Driver<Connection>,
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
        let endpoint = destination.endpoint();
        let destination = Driver::start(async move || endpoint.connect().await)?;
        Ok(Self { machine, feed, destination, copy, last_round_bytes: 0 })
    }

    fn wait_until_copied(&mut self) -> Result<()> {
        let written = self.feed.records;
        let copied = wait_for("the copy to catch up", ADMIN_POLL, || {
            let copy = self.copy.clone();
            let sum = self
                .destination
                .call(async move |it| sum_of_offsets(it, &copy, LATEST_TIMESTAMP).await)?;
            Ok(sum.filter(|&copied| copied >= written))
        })?;
        ensure!(copied == written, "{written} records written, but {copied} copied");
        Ok(())
    }
}

impl Load for Bulk<'_> {
    fn prepare(&mut self) -> Result<u64> {
        // The topics grow from round to round, and their write-back must not fall into one.
        self.machine.sync()?;
        Ok(self.last_round_bytes * 5 / 2)
    }

    fn run(&mut self, time: Duration) -> Result<u64> {
        let (start, bytes_before, mut records) = (Instant::now(), self.feed.bytes(), 0);
        let requests = INSTALMENT_RECORDS / u64::from(self.feed.batch.records);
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
        let request = fetch::consumer_request(self.copy, 0);
        let answer =
            self.destination.call(async move |it| ask(it, fetch::VERSION, &request).await)?;
        let copied = codec(fetch::records_of(&answer)?.as_slice())?;
        let written = codec(&self.feed.batch.bytes)?;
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
        let (copy, first_offset) = (self.copy, self.destination.records_in(self.copy)? as i64);
        let (pace, arrivals) = ringlog_runtime::block_on(async {
            // Without a limit, so that one slow answer does not hold up the next records.
            let source = Pipeline::new(self.source.endpoint().connect().await?, usize::MAX);
            let destination = self.destination.endpoint().connect().await?;
            let (request, start) = (produce::one_record(self.topic), Instant::now());
            let mut pace = Pace { request, start, rate, records, sent: 0 };
            let sending = async {
                source.run(&mut pace).await?;
                if start.elapsed() > time + time / 10 {
                    eprintln!("  the source did not keep the pace, which adds to the lag");
                }
                Ok(())
            };
            let ((), arrivals) =
                try_zip(sending, arrivals(&destination, copy, first_offset, records)).await?;
            anyhow::Ok((pace, arrivals))
        })??;
        let mut lags: Vec<_> =
            iter::zip(0.., arrivals).map(|(index, at)| at - pace.due(index)).collect();
        lags.sort();
        Ok(lags)
    }
}

/// Sends one request again and again, each time when it is due.
struct Pace {
    request: ProduceRequest,
    start: Instant,
    rate: u32,
    records: u32,
    sent: u32,
}

impl Pace {
    fn due(&self, record: u32) -> Instant {
        self.start + Duration::from_secs(record.into()) / self.rate
    }
}

impl Script for Pace {
    type Request = ProduceRequest;

    fn next(&mut self) -> Option<&ProduceRequest> {
        let is_due = self.sent < self.records && self.due(self.sent) <= Instant::now();
        self.sent += u32::from(is_due);
        is_due.then_some(&self.request)
    }

    async fn wait(&mut self) -> bool {
        ringlog_runtime::sleep_until(self.due(self.sent)).await;
        self.sent < self.records
    }

    fn check(&mut self, response: ProduceResponse, _: Option<Instant>, _: bool) -> Result<()> {
        produce::ensure_acknowledged(&response)
    }
}

/// When each of the next `records` came.
async fn arrivals(
    destination: &Connection,
    copy: &Topic,
    first_offset: i64,
    records: u32,
) -> Result<Vec<Instant>> {
    let (start, mut arrivals) = (Instant::now(), Vec::new());
    while arrivals.len() < records as usize {
        let request = fetch::consumer_request(copy, first_offset + arrivals.len() as i64);
        let answer = ask(destination, fetch::VERSION, &request).await?;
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
