//! One partition in which every record holds its own offset, so that a fast but wrong answer is caught.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use ringlog_client::unstable::{Connection, ConnectionConfig};
use ringlog_format::units::MIB;
use ringlog_protocol::batch::{BatchBuilder, Compression, ProducerStamp, Scratch, batches};
use ringlog_protocol::messages::api_versions::ApiVersionsRequest;
use ringlog_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic};
use ringlog_protocol::messages::produce::{
    PartitionProduceData, ProduceRequest, ProduceResponse, TopicProduceData,
};
use ringlog_protocol::{Offset, Records};

/// A batch is a request, so filling a log is fast only with many in flight.
const MAX_WRITES_IN_FLIGHT: u64 = 256;
const MAX_BYTES_IN_FLIGHT: u64 = 4 * MIB;
const WRITE_TIMEOUT_MS: i32 = 30_000;

pub struct Log {
    pub topic: String,
    pub partition: i32,
    pub records: u64,
    leader: (String, ConnectionConfig),
    /// One of its own, which a broker with shards may move to the shard that has the partition.
    connection: Connection,
    fetch: FetchRequest,
    scratch: Scratch,
}

/// The outcome of one fetch.
pub struct Fetched {
    pub took: Duration,
    pub is_right: bool,
}

impl Log {
    pub async fn open(
        leader: (String, ConnectionConfig),
        topic: &str,
        partition: i32,
        records: u64,
    ) -> Result<Self> {
        let connection = Connection::open(&leader.0, &leader.1).await?;
        // A broker always returns the first batch whole, so a limit of one byte asks for exactly one.
        let partitions =
            vec![FetchPartition { partition, partition_max_bytes: 1, ..Default::default() }];
        let topics = vec![FetchTopic { topic: topic.to_owned(), partitions, ..Default::default() }];
        let fetch = FetchRequest { topics, ..Default::default() };
        let (topic, scratch) = (topic.to_owned(), Scratch::new());
        Ok(Self { topic, partition, records, leader, connection, fetch, scratch })
    }

    /// A broker closes a connection that is idle while other logs are being filled or measured.
    async fn stay_connected(&mut self) -> Result<()> {
        if self.connection.is_closed() {
            self.connection = Connection::open(&self.leader.0, &self.leader.1).await?;
        }
        Ok(())
    }

    /// Writes all its records, as long as `may_go_on` lets it.
    pub async fn fill(
        &mut self,
        record_bytes: u64,
        may_go_on: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let mut value = vec![0; record_bytes as usize];
        fastrand::fill(&mut value);
        let window = (MAX_BYTES_IN_FLIGHT / record_bytes).clamp(1, MAX_WRITES_IN_FLIGHT);
        let (mut in_flight, mut sent) = (VecDeque::new(), 0);
        for offset in 0..self.records {
            may_go_on()?;
            while sent < self.records.min(offset + window) {
                value[..size_of::<u64>()].copy_from_slice(&sent.to_be_bytes());
                let request = self.write_of(&value)?;
                in_flight.push_back(self.connection.send(&request));
                sent += 1;
            }
            let reply = in_flight.pop_front().expect("this offset has been sent");
            check_written(&reply.await?, offset)?;
        }
        Ok(())
    }

    fn write_of(&mut self, value: &[u8]) -> Result<ProduceRequest> {
        let mut batch = BatchBuilder::new();
        batch.push(SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64, None, Some(value), []);
        let records = batch.finish(Compression::None, ProducerStamp::NONE, &mut self.scratch);
        let partition_data =
            vec![PartitionProduceData { index: self.partition, records: records.into() }];
        let topic =
            TopicProduceData { name: self.topic.clone(), partition_data, ..Default::default() };
        Ok(ProduceRequest {
            transactional_id: None,
            acks: 1,
            timeout_ms: WRITE_TIMEOUT_MS,
            topic_data: vec![topic],
        })
    }

    /// The broker's socket holds the pages of the last answer until that is acknowledged, which
    /// takes another request or a long wait.
    pub async fn acknowledge(&mut self) -> Result<()> {
        self.stay_connected().await?;
        self.connection.send_as(&ApiVersionsRequest::default(), 0, Duration::ZERO).await?;
        Ok(())
    }

    pub async fn fetch(&mut self, offset: u64) -> Result<Fetched> {
        self.stay_connected().await?;
        self.fetch.topics[0].partitions[0].fetch_offset = offset as i64;
        let sent = Instant::now();
        let response = self.connection.send(&self.fetch).await.context("a fetch failed")?;
        let took = sent.elapsed();
        let Some(answer) = response.responses.first().and_then(|topic| topic.partitions.first())
        else {
            bail!("a fetch was answered without its partition: {}", response.error_code);
        };
        let error_code = answer.error_code;
        ensure!(error_code.is_ok(), "a fetch at offset {offset} failed: {error_code}");
        Ok(Fetched { took, is_right: holds_its_offset(&answer.records, offset, &mut self.scratch) })
    }
}

fn check_written(response: &ProduceResponse, offset: u64) -> Result<()> {
    let answer = response.responses.first().and_then(|topic| topic.partition_responses.first());
    let answer = answer.context("a write was answered without its partition")?;
    ensure!(answer.error_code.is_ok(), "a write failed: {}", answer.error_code);
    let stored_at = answer.base_offset;
    ensure!(stored_at == offset as i64, "record {offset} was stored at offset {stored_at}");
    Ok(())
}

fn holds_its_offset(records: &Records, offset: u64, scratch: &mut Scratch) -> bool {
    let batch = batches(records.as_slice())
        .next()
        .and_then(Result::ok)
        .filter(|batch| batch.verify_checksum().is_ok());
    let records = batch.and_then(|batch| batch.records(scratch).ok());
    let record = records.and_then(|records| {
        records.map_while(Result::ok).find(|record| record.offset == Offset(offset as i64))
    });
    record
        .and_then(|record| record.value)
        .is_some_and(|value| value.starts_with(&offset.to_be_bytes()))
}
