//! A client library flat out, Ringlog's or Java's. Here the client's CPU time counts, and not the
//! broker's. Each round has a new client, with default settings but for idempotence and linger.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::time::ClockId;
use ringlog_benches::Sample;
use ringlog_client::{
    Consumer, ConsumerConfig, Position, Producer, ProducerConfig, ProducerRecord, TopicPartition,
    runtime,
};

use super::Workload;
use super::java::Java;
use super::produce::{BATCH_16K, Feed, Shape};
use crate::machine::PATIENCE;
use crate::server::{Server, Topic};

const VALUE_BYTES: usize = 100;
/// Records that are sent between two looks at the clock.
const BURST: u64 = 1000;
/// The topic that consumers read, and the count of partitions that producers write to.
pub const LOG: Shape = Shape {
    batch: Sample::plain(140, VALUE_BYTES).keyed(),
    partitions: 16,
    partitions_per_request: 16,
    connections: 1,
    ..BATCH_16K
};

pub enum Library {
    Ringlog,
    Java(Java),
}

impl Library {
    fn cpu_time(&self) -> Result<Duration> {
        match self {
            Self::Ringlog => Ok(ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?.into()),
            Self::Java(java) => java.cpu_time(),
        }
    }
}

/// Keyed records, into a new topic for each round.
pub struct Producing<'a> {
    library: &'a Library,
    server: &'a dyn Server,
    feed: Option<Feed>,
}

impl<'a> Producing<'a> {
    pub fn new(library: &'a Library, server: &'a dyn Server) -> Self {
        Self { library, server, feed: None }
    }
}

impl Workload for Producing<'_> {
    fn prepare(&mut self) -> Result<u64> {
        self.finish()?;
        self.feed = Some(Feed::open(self.server, Shape { connections: 0, ..LOG })?);
        Ok(0)
    }

    fn run(&mut self, time: Duration) -> Result<u64> {
        let feed = self.feed.as_mut().expect("a round is prepared before it is run");
        feed.records = match self.library {
            Library::Ringlog => runtime::block_on(produce(self.server, &feed.topic, time))??,
            Library::Java(java) => {
                let numbers = [VALUE_BYTES as u64, BURST, milliseconds(time)];
                java.call("produce", self.server, &feed.topic, &numbers)?
            }
        };
        Ok(feed.records)
    }

    fn cpu_time(&self, _: &dyn Server) -> Result<Duration> {
        self.library.cpu_time()
    }

    fn finish(&mut self) -> Result<()> {
        self.feed.take().map_or(Ok(()), |feed| feed.close(self.server))
    }
}

async fn produce(server: &dyn Server, topic: &Topic, time: Duration) -> Result<u64> {
    let mut config = ProducerConfig::new(&server.address().to_string())?;
    config.set("enable.idempotence", "true")?.set("linger.ms", "5")?;
    let producer = Producer::connect(config).await?;
    let (start, mut sent) = (Instant::now(), 0);
    while start.elapsed() < time {
        for key in (sent..sent + BURST).map(u64::to_be_bytes) {
            producer.send(ProducerRecord::new(&topic.name, &[1; VALUE_BYTES]).key(&key)).await?;
        }
        sent += BURST;
    }
    producer.close().await?;
    Ok(sent)
}

/// Reads all of a feed's topic, again and again.
pub struct Consuming<'a> {
    pub library: &'a Library,
    pub server: &'a dyn Server,
    pub feed: &'a Feed,
}

impl Consuming<'_> {
    async fn consume(&self, time: Duration) -> Result<u64> {
        let Feed { topic, records, .. } = self.feed;
        let config = ConsumerConfig::new(&self.server.address().to_string())?;
        let mut consumer = Consumer::connect(config).await?;
        consumer.assign((0..topic.partitions).map(|it| TopicPartition::new(&topic.name, it)))?;
        let (start, mut read) = (Instant::now(), 0);
        while start.elapsed() < time {
            for partition in consumer.assignment() {
                consumer.seek(&partition, Position::Beginning)?;
            }
            let end = read + records;
            while read < end {
                let polled = consumer.poll(PATIENCE).await?;
                ensure!(!polled.is_empty(), "the topic ended early");
                for record in &polled {
                    let bytes = record.value().map(<[u8]>::len);
                    ensure!(bytes == Some(VALUE_BYTES), "a record has the wrong size");
                    read += 1;
                }
            }
        }
        consumer.close().await?;
        Ok(read)
    }
}

impl Workload for Consuming<'_> {
    fn run(&mut self, time: Duration) -> Result<u64> {
        match self.library {
            Library::Ringlog => runtime::block_on(self.consume(time))?,
            Library::Java(java) => {
                let numbers = [VALUE_BYTES as u64, self.feed.records, milliseconds(time)];
                java.call("consume", self.server, &self.feed.topic, &numbers)
            }
        }
    }

    fn cpu_time(&self, _: &dyn Server) -> Result<Duration> {
        self.library.cpu_time()
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

fn milliseconds(time: Duration) -> u64 {
    time.as_millis().max(1) as u64
}
