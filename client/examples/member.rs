//! Joins a group and prints its records as lines of `partition offset value`, and its rebalances on
//! standard error. It commits and leaves after ten quiet seconds.

use std::error::Error;
use std::io::{Write, stdout};
use std::process::ExitCode;
use std::time::Duration;

use ringlog_client::{Consumer, ConsumerConfig, TopicPartition, runtime};

const QUIET_TIME: Duration = Duration::from_secs(10);

async fn take_part(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    let [servers, topic, group, settings @ ..] = arguments else {
        return Err("usage: member HOST:PORT TOPIC GROUP [SETTING=VALUE]...".into());
    };
    let mut config = ConsumerConfig::new(servers)?;
    config.set("group.id", group)?.set("auto.offset.reset", "earliest")?;
    for setting in settings {
        let (name, value) = setting.split_once('=').ok_or("a setting is written NAME=VALUE")?;
        config.set(name, value)?;
    }
    let mut consumer = Consumer::connect(config).await?;
    consumer.on_rebalance(|change| {
        let numbers: Vec<_> = change.partitions().iter().map(TopicPartition::partition).collect();
        eprintln!("{:?} {numbers:?}", change.kind());
    });
    consumer.subscribe([topic])?;
    loop {
        let records = consumer.poll(QUIET_TIME).await?;
        if records.is_empty() {
            return Ok(consumer.close().await?);
        }
        for record in &records {
            let value = record.value().unwrap_or_default().escape_ascii();
            writeln!(stdout(), "{} {} {value}", record.partition(), record.offset())?;
        }
    }
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome =
        runtime::block_on(take_part(&arguments)).unwrap_or_else(|error| Err(error.into()));
    outcome
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
