//! Sends each line of standard input as a record.

use std::error::Error;
use std::io::stdin;
use std::process::ExitCode;

use ringlog_client::{Producer, ProducerConfig, ProducerRecord, runtime};

async fn produce(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    let [servers, topic, settings @ ..] = arguments else {
        return Err("usage: produce HOST:PORT TOPIC [SETTING=VALUE]...".into());
    };
    let mut config = ProducerConfig::new(servers)?;
    for setting in settings {
        let (name, value) = setting.split_once('=').ok_or("a setting is written NAME=VALUE")?;
        config.set(name, value)?;
    }
    // Reading blocks, so it happens on another thread, and before there is anything to send.
    let input = runtime::unblock(|| std::io::read_to_string(stdin())).await?;

    let producer = Producer::connect(config).await?;
    for line in input.trim_start_matches('\u{feff}').lines() {
        producer.send(ProducerRecord::new(topic, line)).await?;
    }
    Ok(producer.close().await?)
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = runtime::block_on(produce(&arguments)).unwrap_or_else(|error| Err(error.into()));
    outcome
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
