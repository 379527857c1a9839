//! A client library flat out, Ringlog's or Java's. Here the client's CPU time counts, and not the
//! broker's. Each round has a new client, with default settings but for idempotence and linger.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::time::ClockId;
use ringlog_client::{
    Consumer, ConsumerConfig, Position, Producer, ProducerConfig, ProducerRecord, TopicPartition,
    runtime,
};

use super::Load;
use super::java::Java;
use super::produce::{Feed, verify_and_delete};
use crate::machine::PATIENCE;
use crate::server::{Server, Topic};

const VALUE_BYTES: usize = 100;
/// Records that are sent between two looks at the clock.
const BURST: u64 = 1000;
/// Of the topic that producers write to, and of the one that consumers read.
pub const PARTITIONS: u64 = 16;
/// What consumers read: batches of 140 records.
pub const LOG: &str = "record-size=100 keys=round-robin key-count=140 batch-size=16600";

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
    /// With the records that were sent to it.
    written: Option<(Topic, u64)>,
}

impl<'a> Producing<'a> {
    pub fn new(library: &'a Library, server: &'a dyn Server) -> Self {
        Self { library, server, written: None }
    }
}

impl Load for Producing<'_> {
    fn prepare(&mut self) -> Result<u64> {
        self.finish()?;
        self.written = Some((self.server.create_topic(PARTITIONS as i32, &[])?, 0));
        Ok(0)
    }

    fn run(&mut self, time: Duration) -> Result<u64> {
        let (topic, records) = self.written.as_mut().expect("a round is prepared before it is run");
        *records = match self.library {
            Library::Ringlog => runtime::block_on(produce(self.server, topic, time))??,
            Library::Java(java) => {
                let numbers = [VALUE_BYTES as u64, BURST, milliseconds(time)];
                java.call("produce", self.server, topic, &numbers)?
            }
        };
        Ok(*records)
    }

    fn cpu_time(&self, _: &dyn Server) -> Result<Duration> {
        self.library.cpu_time()
    }

    fn finish(&mut self) -> Result<()> {
        let written = self.written.take();
        written.map_or(Ok(()), |(topic, records)| verify_and_delete(self.server, &topic, records))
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

impl Load for Consuming<'_> {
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
