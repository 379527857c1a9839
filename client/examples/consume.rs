//! Prints what a topic holds, as lines of `partition offset value`, and ends.

use std::error::Error;
use std::io::{Write, stdout};
use std::process::ExitCode;
use std::time::Duration;

use ringlog_client::{Admin, AdminConfig, Consumer, ConsumerConfig, TopicPartition, runtime};

async fn consume(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    let [servers, topic] = arguments else { return Err("usage: consume HOST:PORT TOPIC".into()) };
    let admin = Admin::connect(AdminConfig::new(servers)?).await?;
    let described = admin.describe_topic(topic).await?.partitions;
    let partitions: Vec<_> =
        described.iter().map(|found| TopicPartition::new(topic, found.partition)).collect();

    let mut config = ConsumerConfig::new(servers)?;
    config.set("auto.offset.reset", "earliest")?;
    let mut consumer = Consumer::connect(config).await?;
    consumer.assign(partitions.clone())?;
    while partitions.iter().any(|partition| consumer.lag(partition) != Some(0)) {
        for record in &consumer.poll(Duration::from_millis(100)).await? {
            let value = record.value().unwrap_or_default().escape_ascii();
            writeln!(stdout(), "{} {} {value}", record.partition(), record.offset())?;
        }
    }
    Ok(consumer.close().await?)
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = runtime::block_on(consume(&arguments)).unwrap_or_else(|error| Err(error.into()));
    outcome
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
