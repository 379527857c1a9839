//! Ringlog's client library behind the command line that `interop/README.md` describes.

use std::error::Error;
use std::time::Duration;
use std::{env, io, thread};

use ringlog_client::{
    Admin, AdminConfig, Consumer, ConsumerConfig, Header, Position, Producer, ProducerConfig,
    ProducerRecord, RebalanceKind, TopicPartition, runtime,
};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const NULL: &str = "<null>";
const POLL: Duration = Duration::from_millis(100);

fn main() -> Result {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let words: Vec<&str> = arguments.iter().map(String::as_str).collect();
    runtime::block_on(async {
        match words[..] {
            ["produce", bootstrap, topic, codec] => produce(bootstrap, topic, codec).await,
            ["consume", bootstrap, topic, count] => consume(bootstrap, topic, count.parse()?).await,
            ["member", bootstrap, topic, group, "classic"] => member(bootstrap, topic, group).await,
            _ => Err(format!("unknown command {words:?}").into()),
        }
    })?
}

async fn produce(bootstrap: &str, topic: &str, codec: &str) -> Result {
    let input = io::read_to_string(io::stdin())?;
    let mut config = ProducerConfig::new(bootstrap)?;
    config.set("compression.type", codec)?;
    let producer = Producer::connect(config).await?;

    let mut deliveries = Vec::new();
    for line in input.lines() {
        let fields: Vec<&str> = line.split('\t').collect();
        let [timestamp_ms, key, value, ref headers @ ..] = fields[..] else {
            return Err(format!("too few fields in {line:?}").into());
        };
        let headers: Vec<Header> = headers
            .iter()
            .filter_map(|header| header.split_once('='))
            .map(|(name, value)| Header::new(name, value.as_bytes()))
            .collect();
        let record = match (key, value) {
            (NULL, _) => ProducerRecord::new(topic, value.as_bytes()),
            (_, NULL) => ProducerRecord::tombstone(topic, key.as_bytes()),
            _ => ProducerRecord::new(topic, value.as_bytes()).key(key.as_bytes()),
        };
        let record = record.timestamp_ms(timestamp_ms.parse()?).headers(&headers);
        deliveries.push(producer.send(record).await?);
    }
    for delivery in deliveries {
        let place = delivery.await?;
        println!("acked\t{}\t{}", place.partition, place.offset.ok_or("no offset was given")?);
    }
    Ok(producer.close().await?)
}

async fn consume(bootstrap: &str, topic: &str, count: usize) -> Result {
    let admin = Admin::connect(AdminConfig::new(bootstrap)?).await?;
    let partitions = admin.describe_topic(topic).await?.partitions;
    let mut consumer = Consumer::connect(ConsumerConfig::new(bootstrap)?).await?;
    consumer.assign(partitions.iter().map(|each| TopicPartition::new(topic, each.partition)))?;
    for partition in consumer.assignment() {
        consumer.seek(&partition, Position::Beginning)?;
    }
    let mut printed = 0;
    while printed < count {
        printed += poll_and_print(&mut consumer).await?;
    }
    Ok(consumer.close().await?)
}

async fn member(bootstrap: &str, topic: &str, group: &str) -> Result {
    let mut config = ConsumerConfig::new(bootstrap)?;
    config.set("group.id", group)?.set("auto.offset.reset", "earliest")?;
    config.set("heartbeat.interval.ms", "200")?;
    let mut consumer = Consumer::connect(config).await?;
    consumer.on_rebalance(|rebalance| {
        let change = match rebalance.kind() {
            RebalanceKind::Assigned => "assigned",
            _ => "revoked",
        };
        for partition in rebalance.partitions() {
            println!("{change}\t{}", partition.partition());
        }
    });
    consumer.subscribe([topic])?;

    let input = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    while !input.is_finished() {
        poll_and_print(&mut consumer).await?;
    }
    Ok(consumer.close().await?)
}

async fn poll_and_print(consumer: &mut Consumer) -> Result<usize> {
    let text =
        |field: Option<&[u8]>| field.map_or(NULL.into(), String::from_utf8_lossy).to_string();
    let records = consumer.poll(POLL).await?;
    for record in &records {
        print!("record\t{}\t{}\t{}", record.partition(), record.offset(), record.timestamp_ms());
        print!("\t{}\t{}", text(record.key()), text(record.value()));
        for header in record.headers() {
            print!("\t{}={}", text(Some(header.name())), text(header.value()));
        }
        println!();
    }
    Ok(records.len())
}
