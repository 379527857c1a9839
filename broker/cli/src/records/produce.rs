//! `ringlog produce`: sends standard input to a topic. It stops at the first failure, and exits with 0 only if every
//! record was acknowledged.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::rc::Rc;
use std::slice;
use std::time::Duration;

use futures_lite::future;
use ringlog_client::{BatchReport, Header, Producer, ProducerConfig, ProducerRecord};
use ringlog_format::units::counted;
use ringlog_protocol::ErrorCode;
use ringlog_runtime::sync::Notify;

use super::input::{self, Framing};
use super::json::{Data, Entry};
use super::{EscapedBytes, escaped_bytes, explain};
use crate::client::{Client, ConnectionArgs};
use crate::errors::{broker_error, check, wire_code};
use crate::output::eprint_line;
use crate::waiting::waiting_for;
use crate::{Failure, partitions, values};

/// A broker that creates topics on first use has done so well within this.
const CREATION_TIMEOUT: Duration = Duration::from_secs(10);

const ACKNOWLEDGEMENTS: &str =
    "acknowledgements. See whether nodes are down with `ringlog cluster status`";

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = values::name)]
    topic: String,
    /// Give every record this key
    #[arg(long, short)]
    key: Option<String>,
    /// Read each line as a key, this separator and a value
    #[arg(long, short = 'K', value_name = "TEXT", value_parser = separator, conflicts_with = "key")]
    key_separator: Option<EscapedBytes>,
    /// Give every record this header; may be repeated
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    /// Send to this partition [default: by the key, or else each in turn]
    #[arg(long, short, value_name = "NUMBER")]
    partition: Option<i32>,
    /// Send a null in place of a key or value that is this text
    #[arg(long, value_name = "TEXT", value_parser = escaped_bytes)]
    null_marker: Option<EscapedBytes>,
    /// End records at this byte, such as '\0', and take all other bytes as they are
    #[arg(long, short, value_name = "BYTE", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// Send all of the input as one record
    #[arg(long, conflicts_with = "delimiter")]
    whole: bool,
    /// Read lines of JSON, as `consume --json` writes them
    #[arg(long, conflicts_with_all = ["key_separator", "null_marker"])]
    json: bool,
    /// Send all records in one transaction, so that read_committed consumers see all or none
    #[arg(long, value_name = "ID", value_parser = values::name)]
    transactional_id: Option<String>,
    /// A producer setting, such as compression.type=zstd; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = values::setting)]
    settings: Vec<(String, String)>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

fn separator(text: &str) -> Result<EscapedBytes, &'static str> {
    if text.is_empty() { Err("it must not be empty") } else { escaped_bytes(text) }
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match *escaped_bytes(text)?.0 {
        [byte] => Ok(byte),
        _ => Err(r"it must be one byte, such as ';' or '\0'"),
    }
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it must be NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// What has become of the records so far.
#[derive(Default)]
struct DeliveryCounts {
    read: Cell<usize>,
    acknowledged: Cell<usize>,
    has_failed: Cell<bool>,
    failed: Notify,
}

impl DeliveryCounts {
    fn record(&self, report: &BatchReport<'_>) {
        if report.result.is_ok() {
            self.acknowledged.update(|count| count + report.tokens.len());
        } else {
            self.has_failed.set(true);
            self.failed.notify();
        }
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let counts = Rc::new(DeliveryCounts::default());
    arguments.connection.run(async |client| {
        let reported = counts.clone();
        let (config, is_transactional) = arguments.config(client)?;
        let producer =
            Producer::connect_with_reports(config, move |report| reported.record(report));
        let producer = waiting_for("a producer id", producer).await;
        let producer = producer.map_err(|error| arguments.explain_start(&error))?;
        let partition_count = arguments.find_topic(client, &producer).await?;
        if is_transactional {
            producer.begin_transaction()?;
        }
        let sent = arguments.send_all(&producer, partition_count, &counts).await;
        let flushed = waiting_for(ACKNOWLEDGEMENTS, producer.flush()).await;
        let mut outcome = flushed.map_err(|error| explain(&error)).and(sent);
        if is_transactional && outcome.is_ok() {
            outcome = producer.commit_transaction().await.map_err(|error| explain(&error));
        }
        // It aborts what was not committed; so would the coordinator, later.
        let _ = producer.close().await;
        outcome.map_err(|failure| {
            let (read, acknowledged) = (counts.read.get(), counts.acknowledged.get());
            match is_transactional {
                true => format!("{failure}\nThe transaction is not known to be committed."),
                false => format!("{failure}\nRecords read: {read}. Acknowledged: {acknowledged}."),
            }
            .into()
        })
    })?;
    if io::stderr().is_terminal() {
        eprint_line(format!("Sent {}.", counted(counts.acknowledged.get(), "record")));
    }
    Ok(ExitCode::SUCCESS)
}

impl Arguments {
    /// Also says whether the producer is transactional.
    fn config(&self, client: &Client) -> Result<(ProducerConfig, bool), Failure> {
        let mut config = ProducerConfig::new(&client.bootstrap_servers)?;
        config.set_all(&client.properties)?;
        for (name, value) in &self.settings {
            config.set(name, value)?;
        }
        if let Some(id) = &self.transactional_id {
            config.set("transactional.id", id)?;
        }
        let given = |name| client.setting(&self.settings, name);
        if given("acks") == Some("0") {
            return Err("with acks=0 nothing is acknowledged; use --set acks=1 or acks=all".into());
        }
        Ok((config, self.transactional_id.is_some() || given("transactional.id").is_some()))
    }

    /// A producer id is asked for before any topic is named, so a broker refuses it in the cluster's name, although what
    /// is missing is nearly always the right to write.
    fn explain_start(&self, error: &ringlog_client::Error) -> Failure {
        let denied = ErrorCode::CLUSTER_AUTHORIZATION_FAILED;
        if wire_code(error) != Some(denied) {
            return explain(error);
        }
        let cause =
            "the user lacks Write on it or, with Kafka before 2.8, IdempotentWrite on the cluster";
        broker_error(denied, Some(cause), &format!("produce to topic {:?}", self.topic))
    }

    /// Returns its number of partitions.
    async fn find_topic(&self, client: &Client, producer: &Producer) -> Result<i32, Failure> {
        let (name, action) = (&self.topic, format!("find topic {:?}", self.topic));
        let topics = client.metadata(Some(slice::from_ref(name))).await?.topics;
        match topics.first().map_or(ErrorCode::NONE, |topic| topic.error_code) {
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => {
                eprint_line(format!(
                    "Topic {name} does not exist. Asking the broker to create it."
                ));
            }
            code if !code.is_retriable() => check(code, None, &action)?,
            _ => {}
        }
        let count =
            ringlog_runtime::timeout(CREATION_TIMEOUT, producer.partition_count(name)).await;
        let count =
            count.map_err(|_| format!("cannot {action}\nCreate it with: ringlog topic create"))?;
        let count = count.map_err(|error| explain(&error))?;
        self.partition
            .iter()
            .try_for_each(|&index| partitions::check_exists(name, index, count))?;
        Ok(count)
    }

    /// Ends early, and well, if a delivery has failed: flushing tells of that.
    async fn send_all(
        &self,
        producer: &Producer,
        partition_count: i32,
        counts: &DeliveryCounts,
    ) -> Result<(), Failure> {
        if io::stdin().is_terminal() {
            eprint_line("Type the records, and end with Ctrl-D.");
        }
        let framing = self.delimiter.map_or(Framing::Lines, Framing::Delimited);
        let chunks = input::read_stdin(if self.whole { Framing::Whole } else { framing });
        let noun = if self.whole || self.delimiter.is_some() { "record" } else { "line" };
        let mut number = 0_u64;
        loop {
            let failure = async {
                counts.failed.until(|| counts.has_failed.get()).await;
                None
            };
            let Some(chunk) = future::or(failure, async { chunks.recv_async().await.ok() }).await
            else {
                return Ok(());
            };
            let chunk = chunk.map_err(|error| format!("{noun} {}: {error}", number + 1))?;
            for text in chunk.records().take_while(|_| !counts.has_failed.get()) {
                number += 1;
                // Without a structure to break, a blank line is an empty record.
                if (self.json || self.key_separator.is_some()) && text.trim_ascii().is_empty() {
                    continue;
                }
                counts.read.update(|count| count + 1);
                let sent = async { self.send(producer, partition_count, &self.parse(text)?).await };
                sent.await.map_err(|failure| format!("{noun} {number}: {failure}"))?;
            }
        }
    }

    fn parse<'a>(&self, text: &'a [u8]) -> Result<Entry<'a>, Failure> {
        if self.json {
            return Ok(serde_json::from_slice(text)?);
        }
        let (key, value) = match &self.key_separator {
            Some(EscapedBytes(separator)) => {
                let at = text.windows(separator.len()).position(|it| it == separator);
                let at = at.ok_or("it has no key separator")?;
                (Some(&text[..at]), &text[at + separator.len()..])
            }
            None => (None, text),
        };
        let data = |bytes: &'a [u8]| {
            self.null_marker.as_ref().is_none_or(|null| null.0 != bytes).then(|| Data::of(bytes))
        };
        Ok(Entry { key: key.and_then(data), value: data(value), ..Entry::default() })
    }

    async fn send(
        &self,
        producer: &Producer,
        partition_count: i32,
        entry: &Entry<'_>,
    ) -> Result<(), Failure> {
        let key = self.key.as_ref().map(String::as_bytes).or(entry.key.as_ref().map(|it| &*it.0));
        let value = entry.value.as_ref().map(|it| &*it.0);
        let mut record = ProducerRecord::from_bytes(&self.topic, key, value);
        if let Some(index) = self.partition.or(entry.partition) {
            partitions::check_exists(&self.topic, index, partition_count)?;
            record = record.partition(index);
        }
        // A record that was stored without a time has -1.
        if let Some(timestamp_ms) = entry.timestamp_ms.filter(|&it| it >= 0) {
            record = record.timestamp_ms(timestamp_ms);
        }
        let own = entry.headers.iter().map(|header| {
            Header::from_bytes(&header.name.0, header.value.as_ref().map(|it| &*it.0))
        });
        let common = self.headers.iter().map(|(name, value)| Header::new(name, value.as_bytes()));
        let headers = Vec::from_iter(own.chain(common));
        producer.send(record.headers(&headers)).await.map(drop).map_err(|error| explain(&error))
    }
}
