//! The producer's settings, and the rules that tie them together.

use std::time::Duration;

use ringlog_protocol::Compression;

use super::common::{ClientConfig, Settings};
use super::properties::Properties;
use super::value::{self, Setting};
use crate::error::{Error, Result, TimeLimit};

/// A broker recognises a repeat of only a producer's last five batches in each partition.
pub(crate) const MAX_IDEMPOTENT_IN_FLIGHT: usize = 5;

/// Far more than any producer can use, and small enough that sums of sizes cannot overflow.
const MAX_BUFFER_BYTES: u64 = 1 << 40;

/// Who must have a batch before it counts as delivered. The numbers are the protocol's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Acks {
    None = 0,
    Leader = 1,
    All = -1,
}

/// Where records without a key or a partition go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeylessPartitioning {
    RoundRobin,
    Sticky,
}

/// The settings of a [`Producer`](crate::Producer).
///
/// Names, units and defaults are those of Kafka 4's Java client; `docs/reference/client.md` lists them.
#[derive(Clone, Debug)]
pub struct ProducerConfig {
    pub(crate) client: ClientConfig,
    pub(crate) acks: Acks,
    pub(crate) batch_bytes: usize,
    pub(crate) buffer_bytes: usize,
    pub(crate) compression: Compression,
    pub(crate) linger: Duration,
    pub(crate) max_block: TimeLimit,
    pub(crate) max_in_flight: usize,
    pub(crate) max_request_bytes: usize,
    pub(crate) partitioning: KeylessPartitioning,
    pub(crate) retries: usize,
    pub(crate) transaction_timeout: Duration,
    pub(crate) transactional_id: Option<String>,
    delivery_timeout: Option<Duration>,
    idempotence: Option<bool>,
}

impl ProducerConfig {
    /// Kafka's defaults, for the cluster behind a comma-separated list of `host:port`.
    pub fn new(bootstrap_servers: &str) -> Result<Self> {
        Ok(Self {
            client: ClientConfig::new(bootstrap_servers)?,
            acks: Acks::All,
            batch_bytes: 16 << 10,
            buffer_bytes: 32 << 20,
            compression: Compression::None,
            linger: Duration::from_millis(5),
            max_block: TimeLimit::new("max.block.ms", 60_000),
            max_in_flight: MAX_IDEMPOTENT_IN_FLIGHT,
            max_request_bytes: 1 << 20,
            partitioning: KeylessPartitioning::RoundRobin,
            retries: i32::MAX as usize,
            transaction_timeout: Duration::from_secs(60),
            transactional_id: None,
            delivery_timeout: None,
            idempotence: None,
        })
    }

    /// Changes a setting by its Kafka name. An unknown name or a bad value is an error.
    pub fn set(&mut self, name: &str, value: &str) -> Result<&mut Self> {
        self.apply(name, value)
    }

    /// Takes those of `properties` that this kind of client has, apart from `bootstrap.servers`, and
    /// loads the certificates that they name.
    pub fn set_all(&mut self, properties: &Properties) -> Result<&mut Self> {
        self.apply_all(properties)
    }

    /// Checks that the settings agree with each other. Connecting does this too.
    pub fn validate(&self) -> Result<()> {
        if let (Some(true), Some(needed)) = (self.idempotence, self.obstacle_to_idempotence()) {
            return Err(Error::Config(format!("enable.idempotence=true needs {needed}")));
        }
        if self.transactional_id.is_some() && !self.is_idempotent() {
            let needed = self.obstacle_to_idempotence().unwrap_or("enable.idempotence=true");
            return Err(Error::Config(format!("transactional.id needs {needed}")));
        }
        if self.delivery_timeout().duration < self.one_attempt() {
            return Err(Error::Config(format!(
                "delivery.timeout.ms must be at least linger.ms + request.timeout.ms ({})",
                self.one_attempt().as_millis()
            )));
        }
        Ok(())
    }

    /// As in Kafka, idempotence is on unless it was turned off or another setting rules it out.
    pub(crate) fn is_idempotent(&self) -> bool {
        self.idempotence.unwrap_or_else(|| self.obstacle_to_idempotence().is_none())
    }

    pub(crate) fn delivery_timeout(&self) -> TimeLimit {
        let default = Duration::from_secs(120).max(self.one_attempt());
        TimeLimit {
            setting: "delivery.timeout.ms",
            duration: self.delivery_timeout.unwrap_or(default),
        }
    }

    fn one_attempt(&self) -> Duration {
        self.linger + self.client.connection.request_timeout.duration
    }

    fn obstacle_to_idempotence(&self) -> Option<&'static str> {
        if self.acks != Acks::All {
            Some("acks=all")
        } else if self.retries == 0 {
            Some("retries above 0")
        } else if self.max_in_flight > MAX_IDEMPOTENT_IN_FLIGHT {
            Some("max.in.flight.requests.per.connection of at most 5")
        } else {
            None
        }
    }
}

const ACKS: &[(&str, Acks)] =
    &[("all", Acks::All), ("-1", Acks::All), ("1", Acks::Leader), ("0", Acks::None)];

const CODECS: &[(&str, Compression)] = &[
    ("none", Compression::None),
    ("gzip", Compression::Gzip),
    ("snappy", Compression::Snappy),
    ("lz4", Compression::Lz4),
    ("zstd", Compression::Zstd),
];

const PARTITIONERS: &[(&str, KeylessPartitioning)] =
    &[("round-robin", KeylessPartitioning::RoundRobin), ("sticky", KeylessPartitioning::Sticky)];

impl Settings for ProducerConfig {
    const KIND: &'static str = "producer";
    const SETTINGS: &'static [Setting<Self>] = &[
        ("acks", |c, v| value::choice(v, ACKS).map(|v| c.acks = v)),
        ("batch.size", |c, v| value::count(v, 0).map(|v| c.batch_bytes = v)),
        ("buffer.memory", |c, v| {
            value::number(v, 1, MAX_BUFFER_BYTES).map(|v| c.buffer_bytes = v as usize)
        }),
        ("compression.type", |c, v| value::choice(v, CODECS).map(|v| c.compression = v)),
        ("delivery.timeout.ms", |c, v| value::millis(v, 1).map(|v| c.delivery_timeout = Some(v))),
        ("enable.idempotence", |c, v| value::boolean(v).map(|v| c.idempotence = Some(v))),
        ("linger.ms", |c, v| value::millis(v, 0).map(|v| c.linger = v)),
        ("max.block.ms", |c, v| value::millis(v, 0).map(|v| c.max_block.duration = v)),
        ("max.in.flight.requests.per.connection", |c, v| {
            value::count(v, 1).map(|v| c.max_in_flight = v)
        }),
        ("max.request.size", |c, v| value::count(v, 1).map(|v| c.max_request_bytes = v)),
        ("partitioner.class", |c, v| value::choice(v, PARTITIONERS).map(|v| c.partitioning = v)),
        ("retries", |c, v| value::count(v, 0).map(|v| c.retries = v)),
        ("transaction.timeout.ms", |c, v| value::millis(v, 1).map(|v| c.transaction_timeout = v)),
        ("transactional.id", |c, v| value::text(v).map(|v| c.transactional_id = Some(v))),
    ];

    fn shared(&mut self) -> &mut ClientConfig {
        &mut self.client
    }
}
