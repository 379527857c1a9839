//! Fetches from one partition that is full of equal batches, in order or at random. The
//! generator's consumers cannot do this: they read each record once, with one fetch in flight.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringlog_protocol::Records;
use ringlog_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchResponse, FetchTopic};

use super::Load;
use super::lanes::{Lane, Lanes};
use super::produce::Feed;
use super::shape::{self, BATCH_16K, ONE_PARTITION};
use crate::driver::only;
use crate::machine::load_into_page_cache;
use crate::server::{Server, Topic};

pub const VERSION: i16 = 16;
/// A consumer's default `max.partition.fetch.bytes`.
pub const BULK_FETCH_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Pattern {
    /// 1 MiB at a time through 16 KB batches, round and round.
    Bulk,
    /// One batch of one 1 KB record, from anywhere.
    Random,
}

/// One connection's fetches.
#[derive(Clone)]
pub struct Reader {
    request: FetchRequest,
    pattern: Pattern,
    batch_bytes: u64,
    records_per_batch: u64,
    /// The log is read in stretches of so many records, one for each fetch.
    stretch_records: u64,
    pub stretches: u64,
    /// The stretch that the current request asks for.
    stretch: u64,
    offsets_in_flight: VecDeque<i64>,
}

impl Reader {
    /// Writes a log of at least `log_bytes` and returns it with a reader for it.
    pub fn of_new_log(
        server: &dyn Server,
        pattern: Pattern,
        log_bytes: u64,
    ) -> Result<(Topic, Self)> {
        let size = match pattern {
            Pattern::Bulk => "",
            Pattern::Random => "batch-size=1",
        };
        let workload = shape::of(&[BATCH_16K, ONE_PARTITION, size])?;
        let feed = Feed::fill(server, &workload, log_bytes.max(BULK_FETCH_BYTES))?;
        feed.verify(server)?;
        let (batch_bytes, records_per_batch) =
            (feed.batch.bytes.len() as u64, feed.batch.records.into());
        let fetch_bytes = match pattern {
            Pattern::Bulk => BULK_FETCH_BYTES,
            Pattern::Random => batch_bytes,
        };
        let stretch_records = fetch_bytes / batch_bytes * records_per_batch;
        let reader = Self {
            request: request(&feed.topic, 0, fetch_bytes as i32),
            pattern,
            batch_bytes,
            records_per_batch,
            stretch_records,
            stretches: feed.records / stretch_records,
            stretch: 0,
            offsets_in_flight: VecDeque::new(),
        };
        Ok((feed.topic, reader))
    }

    /// A connection that reads alone, with one fetch in flight.
    pub fn connect(self, server: &dyn Server) -> Result<Lanes<Self>> {
        Lanes::connect(server.endpoint(), 1, || vec![self])
    }
}

fn request(topic: &Topic, fetch_offset: i64, partition_max_bytes: i32) -> FetchRequest {
    let partitions =
        vec![FetchPartition { fetch_offset, partition_max_bytes, ..Default::default() }];
    of_partitions(topic, partitions)
}

pub fn of_partitions(topic: &Topic, partitions: Vec<FetchPartition>) -> FetchRequest {
    let topics = vec![FetchTopic { topic_id: topic.id, partitions, ..Default::default() }];
    // The limits of a Java consumer that has been given no settings.
    let (max_wait_ms, min_bytes, max_bytes) = (500, 1, 50 << 20);
    FetchRequest { max_wait_ms, min_bytes, max_bytes, topics, ..Default::default() }
}

/// What a consumer of the topic's first partition asks for.
pub fn consumer_request(topic: &Topic, offset: i64) -> FetchRequest {
    request(topic, offset, BULK_FETCH_BYTES as i32)
}

/// The batches in an answer about one partition, unless it is a refusal.
pub fn records_of(response: &FetchResponse) -> Result<&Records> {
    response.error_code.into_result().context("a fetch was refused")?;
    let partition = only(&only(&response.responses)?.partitions)?;
    partition.error_code.into_result().context("a fetch was refused")?;
    Ok(&partition.records)
}

/// The same, if they begin at `offset`.
pub fn records_at(offset: i64, answer: &FetchResponse) -> Result<&Records> {
    let records = records_of(answer)?;
    let is_right = records.as_slice().starts_with(&offset.to_be_bytes());
    ensure!(is_right, "a fetch at {offset} began elsewhere");
    Ok(records)
}

impl Lane for Reader {
    type Request = FetchRequest;
    const VERSION: i16 = VERSION;

    fn next(&mut self) -> &FetchRequest {
        self.stretch = match self.pattern {
            Pattern::Bulk => (self.stretch + 1) % self.stretches,
            Pattern::Random => fastrand::u64(..self.stretches),
        };
        let offset = (self.stretch * self.stretch_records) as i64;
        self.request.topics[0].partitions[0].fetch_offset = offset;
        self.offsets_in_flight.push_back(offset);
        &self.request
    }

    fn check(&mut self, answer: FetchResponse) -> Result<u64> {
        let offset = self.offsets_in_flight.pop_front().context("an answer to no request")?;
        let batches = records_at(offset, &answer)?;
        // A batch that the limit has cut short is of no use to a consumer, and does not count.
        Ok(batches.len() as u64 / self.batch_bytes * self.records_per_batch)
    }
}

/// Fetches flat out.
pub struct Fetch<'a> {
    server: &'a dyn Server,
    topic: Topic,
    lanes: Lanes<Reader>,
}

impl<'a> Fetch<'a> {
    pub fn new(
        server: &'a dyn Server,
        pattern: Pattern,
        log_bytes: u64,
        in_flight: usize,
    ) -> Result<Self> {
        const CONNECTIONS: u64 = 4;
        let (topic, reader) = Reader::of_new_log(server, pattern, log_bytes)?;
        // Spread out, so that no reader finds its bytes in the processor's cache thanks to another.
        let readers = (0..CONNECTIONS).map(move |index| Reader {
            stretch: index * reader.stretches / CONNECTIONS,
            ..reader.clone()
        });
        let lanes = Lanes::connect(server.endpoint(), in_flight, || readers.collect())?;
        Ok(Self { server, topic, lanes })
    }
}

impl Load for Fetch<'_> {
    /// Some kernels reclaim pages that have not been used for a while, however much memory is free.
    fn prepare(&mut self) -> Result<u64> {
        for node in self.server.nodes() {
            load_into_page_cache(&node.partition_directory(&self.topic, 0))?;
        }
        Ok(0)
    }

    fn run(&mut self, time: Duration) -> Result<u64> {
        self.lanes.run_for(time)
    }

    fn finish(&mut self) -> Result<()> {
        self.server.delete_topic(&self.topic)
    }
}
