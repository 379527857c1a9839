//! Producing with the load generator's pre-encoded requests, into topics that last from round to round.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use ringlog_benches::Sample;
use ringlog_loadgen_engine::encoded::{self, Batch, Batches, Requests, Route};
use ringlog_loadgen_model::workload::Workload;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::produce::{
    PartitionProduceData, ProduceRequest, ProduceResponse, TopicProduceData,
};

use super::Load;
use super::lanes::{Lane, Lanes};
use crate::driver::{TIMEOUT_MS, only};
use crate::server::{Server, Topic};

pub const VERSION: i16 = 11;
/// A round ends early once it has sent this much, and a topic that holds half as much is replaced.
/// So no segment rolls and the kernel starts no write-back, whose cost would land on chance rounds.
const MAX_ROUND_BYTES: u64 = 512 << 20;

/// For a script: a request that gives `batch` to each of the partitions.
pub fn request(topic: &Topic, partitions: &[i32], batch: &Bytes) -> ProduceRequest {
    let data = |&index| PartitionProduceData { index, records: batch.clone().into() };
    let (name, partition_data) = (topic.name.clone(), partitions.iter().map(data).collect());
    let topic_data = vec![TopicProduceData { name, partition_data, ..Default::default() }];
    ProduceRequest { transactional_id: None, acks: -1, timeout_ms: TIMEOUT_MS, topic_data }
}

/// One record of 100 bytes for the topic's first partition.
pub fn one_record(topic: &Topic) -> ProduceRequest {
    request(topic, &[0], &Sample::plain(1, 100).encode(0))
}

/// What an answer says of its only batch.
pub fn outcome(response: &ProduceResponse) -> Result<ErrorCode> {
    Ok(only(&only(&response.responses)?.partition_responses)?.error_code)
}

pub fn ensure_acknowledged(response: &ProduceResponse) -> Result<()> {
    outcome(response)?.into_result().context("a batch was refused")
}

impl Lane for Requests {
    type Request = ProduceRequest;
    const VERSION: i16 = VERSION;

    fn next(&mut self) -> &ProduceRequest {
        self.advance().0
    }

    fn check(&mut self, mut response: ProduceResponse) -> Result<u64> {
        self.answer(&mut response)?.try_fold(0, |records, (batch, answer)| {
            answer.error_code.into_result().context("a batch was refused")?;
            Ok(records + u64::from(batch.records))
        })
    }
}

/// A topic and the connections that write to it.
pub struct Feed {
    pub topic: Topic,
    /// Acknowledged so far.
    pub records: u64,
    /// The first of those that it sends.
    pub batch: Batch,
    batches_per_request: u64,
    lanes: Lanes<Requests>,
}

impl Feed {
    /// Into a new topic, with the partitions dealt out as the generator does.
    pub fn open(server: &dyn Server, workload: &Workload) -> Result<Self> {
        Self::open_along(server, workload, dealt_routes(workload))
    }

    fn open_along(server: &dyn Server, workload: &Workload, routes: Vec<Route>) -> Result<Self> {
        let settings = workload.topic_configs.iter().map(|(name, value)| (&**name, &**value));
        let topic = server.create_topic(workload.partitions as i32, &Vec::from_iter(settings))?;
        Self::connect(server, topic, workload, routes)
    }

    /// With a connection for each of `routes`.
    pub fn connect(
        server: &dyn Server,
        topic: Topic,
        workload: &Workload,
        routes: Vec<Route>,
    ) -> Result<Self> {
        let (batches, name, own) = (Batches::of(workload)?, topic.name.clone(), workload.clone());
        let batch = batches.get(0).clone();
        let lanes =
            Lanes::connect(server.endpoint(), encoded::max_in_flight(workload), move || {
                let batches = Rc::new(batches);
                routes
                    .iter()
                    .map(|route| Requests::new(&own, batches.clone(), &name, route))
                    .collect()
            })?;
        let batches_per_request = workload.partitions_per_request.into();
        Ok(Self { topic, records: 0, batch, batches_per_request, lanes })
    }

    /// Opens a feed and writes at least `bytes` through it.
    pub fn fill(server: &dyn Server, workload: &Workload, bytes: u64) -> Result<Self> {
        let mut feed = Self::open(server, workload)?;
        feed.send(Duration::MAX, feed.requests_for(bytes))?;
        Ok(feed)
    }

    /// Sends until `time` has passed or `requests` have gone. Returns the records acknowledged.
    pub fn send(&mut self, time: Duration, requests: u64) -> Result<u64> {
        let records = self.lanes.run(time, requests)?;
        self.records += records;
        Ok(records)
    }

    fn requests_for(&self, bytes: u64) -> u64 {
        bytes.div_ceil(self.batch.bytes.len() as u64 * self.batches_per_request)
    }

    pub fn bytes(&self) -> u64 {
        self.records / u64::from(self.batch.records) * self.batch.bytes.len() as u64
    }

    pub fn verify(&self, server: &dyn Server) -> Result<()> {
        verify(server, &self.topic, self.records)
    }
}

fn dealt_routes(workload: &Workload) -> Vec<Route> {
    let partitions = Vec::from_iter(0..workload.partitions as i32);
    let Workload { partitions_per_request, producers, .. } = *workload;
    (0..producers)
        .map(|it| encoded::deal(&partitions, partitions_per_request, producers, it))
        .collect()
}

/// Fails unless the topic holds exactly what was acknowledged.
fn verify(server: &dyn Server, topic: &Topic, acknowledged: u64) -> Result<()> {
    let stored = server.records_in(topic)?;
    ensure!(stored == acknowledged, "{acknowledged} records acknowledged, but {stored} stored");
    Ok(())
}

pub fn verify_and_delete(server: &dyn Server, topic: &Topic, acknowledged: u64) -> Result<()> {
    verify(server, topic, acknowledged).and_then(|()| server.delete_topic(topic))
}

/// Produces flat out.
pub struct Produce<'a> {
    server: &'a dyn Server,
    workload: Workload,
    routes: Vec<Route>,
    feed: Option<Feed>,
    last_round_bytes: u64,
    max_stored_bytes: u64,
}

impl<'a> Produce<'a> {
    pub fn new(server: &'a dyn Server, workload: &Workload) -> Self {
        Self {
            server,
            workload: workload.clone(),
            routes: dealt_routes(workload),
            feed: None,
            last_round_bytes: 0,
            max_stored_bytes: MAX_ROUND_BYTES,
        }
    }

    /// With a connection for each of these routes, in place of those that the generator would deal.
    pub fn along(self, routes: Vec<Route>) -> Self {
        Self { routes, ..self }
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
}

impl Load for Produce<'_> {
    fn prepare(&mut self) -> Result<u64> {
        if self.feed.as_ref().is_none_or(|feed| feed.bytes() > self.max_round_bytes() / 2) {
            self.finish()?;
            let feed = Feed::open_along(self.server, &self.workload, self.routes.clone())?;
            // Accepting connections and opening files are not what a round is about.
            let requests = self.routes.len() * encoded::max_in_flight(&self.workload);
            self.feed.insert(feed).send(Duration::MAX, requests as u64)?;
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
        let feed = self.feed.take();
        feed.map_or(Ok(()), |feed| verify_and_delete(self.server, &feed.topic, feed.records))
    }
}
