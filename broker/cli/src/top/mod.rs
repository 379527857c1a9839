//! `ringlog top`: a live view of a cluster's shards, topics and lag. It asks every node over the Kafka port, so it needs
//! no `metrics.listener`, and passes through the same security as any client.

mod sample;
mod screen;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use ringlog_common::text::safe_json;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::describe_load::DescribeLoadRequest;
use ringlog_runtime::{sleep, timeout};

use super::Failure;
use super::client::{Client, ConnectionArgs};
use super::errors::check_response;
use super::output::Format;
use sample::Answers;
use sample::Sample;
use screen::Size;

/// Longer than a node waits for its shards and for other nodes.
const NODE_TIMEOUT: Duration = Duration::from_secs(10);

/// Below this the rates are noise, and the asking becomes a load itself.
const INTERVALS_SECONDS: std::ops::RangeInclusive<f64> = 0.1..=3600.0;

#[derive(clap::Args)]
pub struct Arguments {
    /// The time over which each sample's rates are taken
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = interval)]
    interval: Duration,

    /// Print one sample and exit. This is the default with --json, and when the output is not a terminal
    #[arg(long, conflicts_with = "count")]
    once: bool,

    /// Print so many samples, one after another; 0 for no end
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    connection: ConnectionArgs,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|seconds| INTERVALS_SECONDS.contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("it must be a number of seconds from 0.1 to 3600")
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let Arguments { interval, once, count, format, connection } = arguments;
    let is_live = !once && count.is_none() && !format.json && Size::of_terminal().is_some();
    let count = match count {
        Some(0) => u64::MAX,
        None if is_live => u64::MAX,
        count => count.unwrap_or(1),
    };
    connection.run(async |client| {
        let mut earlier = poll_brokers(client).await?;
        if let Some((id, Err(cause))) = earlier.first_key_value()
            && earlier.values().all(Result::is_err)
        {
            return Err(format!("cannot ask node {id} for its load: {cause}").into());
        }
        for number in 0..count {
            sleep(interval).await;
            let later = poll_brokers(client).await?;
            let sample = Sample::between(&earlier, &later);
            earlier = later;
            let text = match Size::of_terminal() {
                _ if format.json => safe_json(&serde_json::to_string(&sample)?) + "\n",
                Some(size) if is_live => screen::frame(&sample, size),
                size => screen::listing(&sample, size, number == 0),
            };
            let mut out = io::stdout();
            match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                written => written.map_err(|error| format!("cannot write the output: {error}"))?,
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}

async fn poll_brokers(client: &Client) -> Result<Answers, Failure> {
    let mut answers = Answers::new();
    for (id, address) in client.brokers().await? {
        let answer = client.admin.send_to_broker(&address, &DescribeLoadRequest {});
        let answer = match timeout(NODE_TIMEOUT, answer).await {
            Ok(Ok(load)) if load.error_code == ErrorCode::REQUEST_TIMED_OUT => {
                Err("a shard is stuck".to_owned())
            }
            Ok(Ok(load)) => Ok(check_response(load, "see the cluster's load")?),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err(format!("{address} does not answer")),
        };
        answers.insert(id, answer);
    }
    Ok(answers)
}
