//! Grows one partition in steps, and at each step times single fetches at random offsets. Every
//! record holds its own offset, so a fast but wrong answer is caught.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use ringlog_client::unstable::Connection;
use ringlog_client::{Producer, ProducerRecord};
use ringlog_format::units::{self, KIB};
use ringlog_protocol::batch::{BatchBuilder, HEADER_BYTES, Scratch, batches};
use ringlog_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic};
use ringlog_protocol::{Offset, Records};

use super::clock::nanoseconds;
use super::space::SpaceWatch;
use super::target::Target;
use super::topics::Topics;
use crate::interrupt;
use crate::records::RunId;
use ringlog_loadgen_model::console;
use ringlog_loadgen_model::result::{Fetches, Latency, Lookup, LookupPoint, new_histogram};
use ringlog_loadgen_model::workload::Workload;

pub const MIN_RECORD_BYTES: u64 = size_of::<u64>() as u64;
/// Well within what brokers accept by default.
pub const MAX_RECORD_BYTES: u64 = 512 * KIB;
/// The log is written in pieces of this many records, so that Ctrl-C is not kept waiting.
const RECORDS_PER_FLUSH: u64 = 2_048;

pub struct Plan {
    /// Gives the topic its shape and settings.
    pub topic: Workload,
    pub log_sizes: Vec<u64>,
    pub record_bytes: u64,
    pub duration: Duration,
}

pub async fn run(target: &Target, plan: Plan) -> Result<Lookup> {
    let mut topics = Topics::new(target, RunId(fastrand::u32(..)));
    let outcome = async {
        topics.create(&mut plan.topic.clone()).await?;
        // Waits until the partition has a leader.
        topics.bounds().await?;
        grow_and_measure(target, &topics.names[0], &plan).await
    };
    let outcome = outcome.await;
    topics.remove().await;
    outcome
}

async fn grow_and_measure(target: &Target, topic: &str, plan: &Plan) -> Result<Lookup> {
    let started_at_unix_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
    let mut lookup = Lookup {
        started_at_unix_ms,
        record_bytes: plan.record_bytes,
        points: Vec::new(),
        warnings: Vec::new(),
    };
    let mut config = target.bootstrap.producer()?;
    config.set("batch.size", "0")?;
    config.set("linger.ms", "0")?;
    let producer = Producer::connect(config).await?;
    let connection = connect_to_leader(target, topic).await?;
    let mut value = vec![0; plan.record_bytes as usize];
    fastrand::fill(&mut value);
    // With small records, most of the log is the batches around them.
    let stored_bytes =
        HEADER_BYTES + BatchBuilder::new().record_size_bytes(0, None, Some(&value), []);

    let space = SpaceWatch::start(&target.broker, &target.bootstrap.connection()?);
    let mut records = 0;
    for &log_bytes in &plan.log_sizes {
        let wanted = (log_bytes / stored_bytes as u64).max(1);
        while records < wanted && !interrupt::is_requested() {
            if let Some(shortage) = space.shortage() {
                bail!("the log cannot grow, as {shortage}");
            }
            let piece = records..wanted.min(records + RECORDS_PER_FLUSH);
            records = piece.end;
            for offset in piece {
                value[..size_of::<u64>()].copy_from_slice(&offset.to_be_bytes());
                producer
                    .send(ProducerRecord::new(topic, value.as_slice()).partition(0))
                    .await
                    .context("cannot fill the log")?;
            }
            producer.flush().await.context("cannot fill the log")?;
        }
        let warmup = measure(&connection, topic, records, plan.duration / 4).await?;
        let point = measure(&connection, topic, records, plan.duration).await?;
        if point.latency.count > 0 {
            let [p50, p99] = [point.latency.p50_us, point.latency.p99_us].map(units::microseconds);
            console::eprint_line(&format!(
                "{:>9}  p50 {p50}  p99 {p99}",
                units::size(log_bytes as f64)
            ));
            let cached = Fetches { wrong: warmup.wrong + point.wrong, ..point };
            lookup.points.push(LookupPoint {
                log_bytes,
                records,
                segments: None,
                cached,
                cold: None,
            });
        }
        if interrupt::is_requested() {
            lookup.warnings.push("Interrupted before every size was measured.".to_owned());
            break;
        }
    }
    Ok(lookup)
}

async fn connect_to_leader(target: &Target, topic: &str) -> Result<Connection> {
    let leader = target
        .admin
        .describe_topic(topic)
        .await?
        .partitions
        .first()
        .and_then(|partition| partition.leader);
    let brokers = target.admin.describe_cluster().await?.brokers;
    let broker = brokers
        .iter()
        .find(|broker| Some(broker.id) == leader)
        .context("the partition has no leader")?;
    let host =
        if broker.host.contains(':') { format!("[{}]", broker.host) } else { broker.host.clone() };
    Ok(Connection::open(&format!("{host}:{}", broker.port), &target.bootstrap.connection()?)
        .await?)
}

async fn measure(
    connection: &Connection,
    topic: &str,
    records: u64,
    duration: Duration,
) -> Result<Fetches> {
    // A broker always returns the first batch whole, so a limit of one byte asks for exactly one.
    let partition = FetchPartition { partition_max_bytes: 1, ..FetchPartition::default() };
    let topics = vec![FetchTopic {
        topic: topic.to_owned(),
        partitions: vec![partition],
        ..FetchTopic::default()
    }];
    let mut request = FetchRequest { topics, ..FetchRequest::default() };
    let (mut histogram, mut wrong, mut scratch) = (new_histogram(), 0, Scratch::new());
    let start = Instant::now();
    while !interrupt::is_requested() && (histogram.is_empty() || start.elapsed() < duration) {
        let offset = fastrand::u64(..records);
        request.topics[0].partitions[0].fetch_offset = offset as i64;
        let sent = Instant::now();
        let response = connection.send(&request).await.context("a fetch failed")?;
        histogram.saturating_record(nanoseconds(sent.elapsed()));
        let Some(answer) = response.responses.first().and_then(|topic| topic.partitions.first())
        else {
            bail!("a fetch was answered without its partition: {}", response.error_code);
        };
        ensure!(
            answer.error_code.is_ok(),
            "a fetch at offset {offset} failed: {}",
            answer.error_code
        );
        wrong += u64::from(!holds_its_offset(&answer.records, offset, &mut scratch));
    }
    let fetches_per_second = histogram.len() as f64 / start.elapsed().as_secs_f64();
    Ok(Fetches {
        cpu_us: None,
        rounds: Vec::new(),
        fetches_per_second,
        wrong,
        latency: Latency::of(&histogram),
    })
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
