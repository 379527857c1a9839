//! Produce requests with `acks=all`, in the shapes that the race compares.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use ringlog_benches::Sample;
use ringlog_protocol::messages::produce::{
    PartitionProduceData, ProduceRequest, ProduceResponse, TopicProduceData,
};
use ringlog_protocol::{Compression, frame};

use super::Workload;
use super::pipeline::{IN_FLIGHT, Pipeline, Script};
use crate::server::{Server, Topic};
use crate::wire::{self, TIMEOUT_MS, only};

pub const VERSION: i16 = 11;
/// A round ends early once it has sent this much, and a topic that holds half as much is replaced.
/// So no segment rolls and the kernel starts no write-back, whose cost would land on chance rounds.
const MAX_ROUND_BYTES: u64 = 512 << 20;

/// Who sends what where.
#[derive(Clone, Copy)]
pub struct Shape {
    pub batch: Sample,
    pub partitions: i32,
    pub connections: i32,
    pub in_flight: i32,
    /// Each request has one batch for each of so many consecutive partitions.
    pub partitions_per_request: i32,
    /// Connection `n` starts its requests at partition `n + step`, for each step in turn.
    pub steps: &'static [i32],
    pub topic_settings: &'static [(&'static str, &'static str)],
}

pub const SINGLE: Shape = Shape {
    batch: Sample::plain(1, 100),
    partitions: 16,
    connections: 16,
    in_flight: IN_FLIGHT,
    partitions_per_request: 1,
    steps: &[0],
    topic_settings: &[],
};
pub const BATCH_16K: Shape =
    Shape { batch: Sample::plain(16, 1000), partitions: 4, connections: 4, ..SINGLE };
pub const BATCH_1M: Shape = Shape { batch: Sample::plain(1000, 1000), ..BATCH_16K };
pub const LZ4: Shape = Shape { batch: Sample::json(Compression::Lz4), ..BATCH_16K };
pub const KEYED: Shape = Shape {
    batch: Sample::plain(10, 100).keyed(),
    partitions: 64,
    partitions_per_request: 64,
    ..BATCH_16K
};

/// Encodes a request that gives each of the partitions its batch.
pub fn request(topic: &Topic, batches: impl Iterator<Item = (i32, Bytes)>) -> Vec<u8> {
    let partition_data = batches
        .map(|(index, batch)| PartitionProduceData { index, records: batch.into() })
        .collect();
    let topic = TopicProduceData { name: topic.name.clone(), partition_data, ..Default::default() };
    let topic_data = vec![topic];
    let request =
        ProduceRequest { transactional_id: None, acks: -1, timeout_ms: TIMEOUT_MS, topic_data };
    wire::encode(VERSION, &request)
}

/// Returns how many batches an answer acknowledges, unless it refuses one.
pub fn acknowledged_batches(answer: &Bytes) -> Result<u64> {
    let response: ProduceResponse = frame::decode_response(answer, VERSION)?;
    let partitions = &only(&response.responses)?.partition_responses;
    for partition in partitions {
        partition.error_code.into_result().context("a batch was refused")?;
    }
    Ok(partitions.len() as u64)
}

struct Producer {
    requests: Vec<Vec<u8>>,
    current: usize,
    records_per_batch: u64,
}

impl Script for Producer {
    fn advance(&mut self) {
        self.current = (self.current + 1) % self.requests.len();
    }

    fn request(&mut self) -> &mut [u8] {
        &mut self.requests[self.current]
    }

    fn check(&mut self, answer: &Bytes) -> Result<u64> {
        Ok(acknowledged_batches(answer)? * self.records_per_batch)
    }
}

/// A new topic and the connections that write to it.
pub struct Feed {
    pub topic: Topic,
    /// Acknowledged so far.
    pub records: u64,
    pub shape: Shape,
    pub batch_bytes: u64,
    pipeline: Pipeline<Producer>,
}

impl Feed {
    pub fn open(server: &dyn Server, shape: Shape) -> Result<Self> {
        let topic = server.create_topic(shape.partitions, shape.topic_settings)?;
        let batch = shape.batch.encode(0);
        let producers = (0..shape.connections).map(|connection| {
            let requests = shape.steps.iter().map(|step| {
                let first = connection + step;
                let partitions = first..first + shape.partitions_per_request;
                request(&topic, partitions.map(|index| (index % shape.partitions, batch.clone())))
            });
            let records_per_batch = shape.batch.records;
            Producer { requests: requests.collect(), current: 0, records_per_batch }
        });
        let pipeline = Pipeline::connect(&server.endpoint(), shape.in_flight, producers)?;
        Ok(Self { topic, records: 0, shape, batch_bytes: batch.len() as u64, pipeline })
    }

    /// Opens a feed and writes at least `bytes` through it.
    pub fn fill(server: &dyn Server, shape: Shape, bytes: u64) -> Result<Self> {
        let mut feed = Self::open(server, shape)?;
        feed.send(Duration::MAX, feed.requests_for(bytes))?;
        Ok(feed)
    }

    /// Sends until `time` has passed or `requests` have gone. Returns the records acknowledged.
    pub fn send(&mut self, time: Duration, requests: u64) -> Result<u64> {
        let records = self.pipeline.run(time, requests)?;
        self.records += records;
        Ok(records)
    }

    fn requests_for(&self, bytes: u64) -> u64 {
        bytes.div_ceil(self.batch_bytes * self.shape.partitions_per_request as u64)
    }

    pub fn bytes(&self) -> u64 {
        self.records / self.shape.batch.records * self.batch_bytes
    }

    /// Fails unless the topic holds exactly what was acknowledged.
    pub fn verify(&self, server: &dyn Server) -> Result<()> {
        let (stored, acknowledged) = (server.records_in(&self.topic)?, self.records);
        ensure!(stored == acknowledged, "{acknowledged} records acknowledged, but {stored} stored");
        Ok(())
    }

    /// Verifies the topic and deletes it.
    pub fn close(&self, server: &dyn Server) -> Result<()> {
        self.verify(server)?;
        server.delete_topic(&self.topic)
    }
}

/// Produces flat out.
pub struct Produce<'a> {
    server: &'a dyn Server,
    shape: Shape,
    feed: Option<Feed>,
    last_round_bytes: u64,
    max_stored_bytes: u64,
}

impl<'a> Produce<'a> {
    pub fn new(server: &'a dyn Server, shape: Shape) -> Self {
        Self { server, shape, feed: None, last_round_bytes: 0, max_stored_bytes: MAX_ROUND_BYTES }
    }

    pub fn with_rounds_of_at_most(self, bytes: u64) -> Self {
        Self { max_stored_bytes: self.max_stored_bytes.min(bytes), ..self }
    }

    /// For a load that is meant to roll segments and to be written back.
    pub fn with_rounds_of(self, bytes: u64) -> Self {
        Self { max_stored_bytes: bytes, ..self }
    }

    fn copies(&self) -> u64 {
        self.server.nodes().len().max(1) as u64
    }

    fn max_round_bytes(&self) -> u64 {
        self.max_stored_bytes / self.copies()
    }

    fn close_feed(&mut self) -> Result<()> {
        self.feed.take().map_or(Ok(()), |feed| feed.close(self.server))
    }
}

impl Workload for Produce<'_> {
    fn prepare(&mut self) -> Result<u64> {
        if self.feed.as_ref().is_none_or(|feed| feed.bytes() > self.max_round_bytes() / 2) {
            self.close_feed()?;
            let feed = self.feed.insert(Feed::open(self.server, self.shape)?);
            // Accepting connections and opening files are not what a round is about.
            feed.send(Duration::MAX, (self.shape.connections * self.shape.in_flight) as u64)?;
        }
        Ok((self.last_round_bytes + self.last_round_bytes / 4) * self.copies())
    }

    fn run(&mut self, time: Duration) -> Result<u64> {
        let max_bytes = self.max_round_bytes();
        let feed = self.feed.as_mut().expect("a round is prepared before it is run");
        let bytes_before = feed.bytes();
        let records = feed.send(time, feed.requests_for(max_bytes))?;
        self.last_round_bytes = feed.bytes() - bytes_before;
        Ok(records)
    }

    fn finish(&mut self) -> Result<()> {
        self.close_feed()
    }
}
