//! What a run does. A [`Workload`] starts from its defaults and is changed one named setting at a
//! time, by flags, by a file or by a sweep, so that all three accept the same names and values.

pub mod file;
mod open_messaging;
pub mod settings;
mod shares;
mod validation;
pub mod yaml;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use ringlog_format::units::{GIB, KIB};
use serde::{Deserialize, Serialize};

/// Each client costs connections and buffers.
const MAX_CLIENTS: u64 = 20_000;
/// Where topics must share clients, they leave so few that their connections find enough ports.
const SHARED_CLIENTS: u64 = 5_000;
/// What a run that only consumes reads from its new topics, unless it is given a count.
const READ_BYTES: u64 = GIB;

/// Brokers remember this many batches of a producer in each partition.
const MAX_IDEMPOTENT_IN_FLIGHT: u64 = 5;

const DEFAULT_ABORT_SHARE: f64 = 0.1;

/// Kafka properties or topic settings, by name.
pub type Properties = BTreeMap<String, String>;

/// Every setting of a run. [`settings::ALL`] describes them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub name: Option<String>,
    pub topic: Option<String>,
    pub topics: u32,
    pub partitions: u32,
    /// Unset means one, or as many as keep the clients within their limit.
    pub topics_per_client: Option<u32>,
    /// 0 stands for the cluster's default, until the topics exist.
    pub replication_factor: u32,
    pub topic_configs: Properties,

    /// 0 only consumes.
    pub producers: u32,
    pub consumers: u32,
    /// Unset means one, or none when there are groups.
    pub fan_out: Option<u32>,
    pub groups: u32,
    #[serde(rename = "churn_seconds", with = "seconds")]
    pub churn: Duration,

    pub record_size: SizeRange,
    pub compressibility: f64,
    pub payload_pool: Option<u32>,
    pub payload_file: Option<PathBuf>,
    pub payload_split: PayloadSplit,
    pub keys: Keys,
    pub key_count: u32,
    pub zipf_exponent: f64,

    #[serde(rename = "batch_size_bytes")]
    pub batch_size: u64,
    #[serde(rename = "linger_seconds", with = "seconds")]
    pub linger: Duration,
    pub acks: Acks,
    pub compression: Compression,
    /// Unset means on wherever the other settings allow it, as in Kafka.
    pub idempotence: Option<bool>,
    /// Records in each transaction; 0 means no transactions.
    pub transaction_size: u32,
    pub abort_share: Option<f64>,
    pub producer_properties: Properties,
    pub consumer_properties: Properties,

    /// Records a second over all producers; unset means flat out.
    pub rate: Option<u64>,
    /// Whether trial runs choose the rate, which is unset until they have.
    pub seeks_rate: bool,
    /// The rate at the end of the measured time, if it rises or falls evenly from `rate`.
    pub ramp_to: Option<u64>,
    pub burst: Option<Burst>,
    pub arrivals: Arrivals,
    /// How many records to measure, in place of a duration.
    pub count: Option<u64>,
    /// Whether the warm-up goes on until the figures settle. `warmup` is then the least that it
    /// takes, and in a result what it took.
    #[serde(default)]
    pub settles: bool,
    #[serde(rename = "warmup_seconds", with = "seconds")]
    pub warmup: Duration,
    #[serde(rename = "duration_seconds", with = "seconds")]
    pub duration: Duration,
    #[serde(rename = "backlog_bytes")]
    pub backlog: u64,
    pub backlog_drain: f64,
    #[serde(rename = "drain_timeout_seconds", with = "seconds")]
    pub drain_timeout: Duration,
    pub threads: Option<u32>,

    pub driver: Driver,
    pub partitions_per_request: u32,

    /// For the temporary broker.
    pub shards: Option<u32>,
    pub broker_settings: Properties,
}

/// The records of each period are all due in its first part.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Burst {
    #[serde(rename = "length_seconds", with = "seconds")]
    pub length: Duration,
    #[serde(rename = "period_seconds", with = "seconds")]
    pub period: Duration,
}

/// How the gaps between records are drawn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Arrivals {
    Even,
    Poisson,
}

/// What makes the requests.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Driver {
    /// The client library, which stamps and checks every record.
    Client,
    /// Requests that are encoded once and sent again and again, to saturate a broker.
    PreEncoded,
}

/// The smallest and largest size of a record's value, both included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SizeRange {
    pub min_bytes: u64,
    pub max_bytes: u64,
}

impl SizeRange {
    pub fn fixed(bytes: u64) -> Self {
        Self { min_bytes: bytes, max_bytes: bytes }
    }

    pub fn mean_bytes(self) -> u64 {
        self.min_bytes.midpoint(self.max_bytes)
    }
}

/// How a payload file is cut into values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum PayloadSplit {
    Lines,
    Whole,
}

/// How keys are drawn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Keys {
    None,
    Uniform,
    #[value(alias = "zipfian")]
    Zipf,
    RoundRobin,
}

/// Kafka's `acks`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
pub enum Acks {
    #[serde(rename = "0")]
    #[value(name = "0", alias = "none")]
    None,
    #[serde(rename = "1")]
    #[value(name = "1", alias = "leader")]
    Leader,
    #[serde(rename = "all")]
    #[value(alias = "-1")]
    All,
}

/// Kafka's `compression.type`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            name: None,
            topic: None,
            topics: 1,
            partitions: 4,
            topics_per_client: None,
            replication_factor: 0,
            topic_configs: Properties::new(),
            producers: 1,
            consumers: 1,
            fan_out: None,
            groups: 0,
            churn: Duration::ZERO,
            record_size: SizeRange::fixed(KIB),
            compressibility: 0.0,
            payload_pool: None,
            payload_file: None,
            payload_split: PayloadSplit::Lines,
            keys: Keys::None,
            key_count: 10_000,
            zipf_exponent: 1.0,
            batch_size: 16 * KIB,
            linger: Duration::ZERO,
            acks: Acks::All,
            compression: Compression::None,
            idempotence: None,
            transaction_size: 0,
            abort_share: None,
            producer_properties: Properties::new(),
            consumer_properties: Properties::new(),
            rate: Some(10_000),
            seeks_rate: false,
            ramp_to: None,
            burst: None,
            arrivals: Arrivals::Even,
            count: None,
            settles: true,
            warmup: Duration::from_secs(2),
            duration: Duration::from_secs(8),
            backlog: 0,
            backlog_drain: 1.0,
            drain_timeout: Duration::from_secs(30),
            threads: None,
            driver: Driver::Client,
            partitions_per_request: 1,
            shards: None,
            broker_settings: Properties::new(),
        }
    }
}

impl Workload {
    /// Subscriptions whose consumers are given their partitions, with no group.
    pub fn assigned_subscriptions(&self) -> u32 {
        match self.fan_out {
            _ if self.consumers == 0 => 0,
            Some(fan_out) => fan_out,
            None => u32::from(self.groups == 0),
        }
    }

    /// How many times each record is read. Assigned subscriptions are numbered before groups.
    pub fn subscriptions(&self) -> u32 {
        self.assigned_subscriptions() + self.groups
    }

    /// Records a second over the whole measured time, if there is a schedule.
    pub fn mean_rate(&self) -> Option<f64> {
        let rate = self.rate.filter(|_| self.producers > 0)?;
        Some((rate as f64).midpoint(self.ramp_to.unwrap_or(rate) as f64))
    }

    /// Producers and consumers of one set of topics, with the member that churn adds to each group.
    fn clients_per_set(&self) -> u64 {
        let churning_consumers = if self.churn.is_zero() { 0 } else { self.groups };
        let consumers = u64::from(self.subscriptions()) * u64::from(self.consumers);
        u64::from(self.producers + churning_consumers) + consumers
    }

    /// How many sets the topics fall into, each with its own clients. A set is usually one topic.
    pub fn topic_sets(&self) -> u32 {
        match self.topics_per_client {
            Some(each) => self.topics.div_ceil(each),
            None if u64::from(self.topics) * self.clients_per_set() <= MAX_CLIENTS => self.topics,
            None => {
                let most_sets = (SHARED_CLIENTS / self.clients_per_set()).max(1) as u32;
                self.topics.div_ceil(self.topics.div_ceil(most_sets))
            }
        }
    }

    /// The size of the largest set. The others have that many topics, or one fewer.
    pub fn topics_per_set(&self) -> u32 {
        self.topics.div_ceil(self.topic_sets())
    }

    pub fn clients(&self) -> u64 {
        u64::from(self.topic_sets()) * self.clients_per_set()
    }

    /// Whether the run reads what is there already, and so ends with its logs.
    pub fn only_consumes(&self) -> bool {
        self.producers == 0
    }

    /// Whether the warm-up has no fixed length. A run with an end of its own has no time to spare.
    pub fn awaits_settling(&self) -> bool {
        self.settles && self.count.is_none() && !self.only_consumes()
    }

    /// The least that the warm-up takes.
    pub fn least_warmup(&self) -> Duration {
        match self.only_consumes() || self.settles && self.count.is_some() {
            true => Duration::ZERO,
            false => self.warmup,
        }
    }

    /// The unmeasured run that gives one that only consumes its records.
    pub fn filling(&self) -> Self {
        let usual = (READ_BYTES / self.record_size.mean_bytes().max(100)).max(1);
        Self {
            producers: 1,
            consumers: 0,
            groups: 0,
            churn: Duration::ZERO,
            rate: None,
            count: Some(self.count.unwrap_or(usual)),
            topics_per_client: Some(self.topics_per_set()),
            warmup: Duration::ZERO,
            ..self.clone()
        }
    }

    /// The producer's Kafka properties.
    pub fn producer_properties(&self) -> Properties {
        let mut properties = self.producer_properties.clone();
        let mut set = |name: &str, value: String| properties.insert(name.to_owned(), value);
        set("acks", settings::choice_name(self.acks));
        set("batch.size", self.batch_size.to_string());
        set("linger.ms", self.linger.as_millis().to_string());
        set("compression.type", settings::choice_name(self.compression));
        set("enable.idempotence", self.is_idempotent().to_string());
        properties
    }

    /// Decided here and not left to the client, so that a report names what was really used.
    pub fn is_idempotent(&self) -> bool {
        let in_flight = self.producer_number("max.in.flight.requests.per.connection");
        self.idempotence.unwrap_or(
            self.driver == Driver::Client
                && self.acks == Acks::All
                && self.producer_number("retries") != Some(0)
                && in_flight.is_none_or(|requests| requests <= MAX_IDEMPOTENT_IN_FLIGHT),
        )
    }

    pub fn is_transactional(&self) -> bool {
        self.transaction_size > 0
    }

    /// The share of all transactions that are aborted on purpose.
    pub fn abort_share(&self) -> f64 {
        self.abort_share.unwrap_or(DEFAULT_ABORT_SHARE)
    }

    fn producer_number(&self, property: &str) -> Option<u64> {
        self.producer_properties.get(property)?.parse().ok()
    }
}

/// Durations as plain seconds in JSON.
mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(value: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(value.as_secs_f64())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        Duration::try_from_secs_f64(f64::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

/// Whether a client property is one of those that `--command-config` gives.
pub fn is_about_security(name: &str) -> bool {
    ["security.", "ssl.", "sasl."].iter().any(|prefix| name.starts_with(prefix))
}
