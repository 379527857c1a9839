//! The consumer's settings, and the rules that tie them together.

use std::time::Duration;

use super::common::{ClientConfig, DEFAULT_API_TIMEOUT, Settings};
use super::properties::Properties;
use super::value::{self, Setting};
use crate::error::{Error, Result, TimeLimit};

/// Where to read from when there is no valid offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OffsetReset {
    Earliest,
    Latest,
    Fail,
}

/// Which records of transactions a consumer sees. The numbers are the protocol's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isolation {
    Uncommitted = 0,
    Committed = 1,
}

/// A way to share partitions among the members of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Assignor {
    Range,
    RoundRobin,
}

/// The settings of a [`Consumer`](crate::Consumer).
///
/// Names and units are those of Kafka 4's Java client; `docs/reference/client.md` lists them. So are the defaults,
/// except that it reads only committed records, and starts at the earliest where it has no valid offset.
#[derive(Clone, Debug)]
pub struct ConsumerConfig {
    pub(crate) client: ClientConfig,
    pub(crate) api_timeout: TimeLimit,
    pub(crate) assignors: Vec<Assignor>,
    pub(crate) auto_commit: bool,
    pub(crate) auto_commit_interval: Duration,
    pub(crate) auto_create_topics: bool,
    pub(crate) check_crcs: bool,
    pub(crate) fetch_max_bytes: usize,
    pub(crate) fetch_max_wait: Duration,
    pub(crate) fetch_min_bytes: usize,
    pub(crate) group_id: Option<String>,
    pub(crate) heartbeat_interval: Duration,
    pub(crate) isolation: Isolation,
    pub(crate) max_poll_interval: Duration,
    pub(crate) max_poll_records: usize,
    pub(crate) offset_reset: OffsetReset,
    pub(crate) partition_fetch_bytes: usize,
    pub(crate) session_timeout: Duration,
}

impl ConsumerConfig {
    /// The defaults, for the cluster behind a comma-separated list of `host:port`.
    pub fn new(bootstrap_servers: &str) -> Result<Self> {
        Ok(Self {
            client: ClientConfig::new(bootstrap_servers)?,
            api_timeout: DEFAULT_API_TIMEOUT,
            assignors: vec![Assignor::Range],
            auto_commit: true,
            auto_commit_interval: Duration::from_secs(5),
            auto_create_topics: true,
            check_crcs: true,
            fetch_max_bytes: 50 << 20,
            fetch_max_wait: Duration::from_millis(500),
            fetch_min_bytes: 1,
            group_id: None,
            heartbeat_interval: Duration::from_secs(3),
            isolation: Isolation::Committed,
            max_poll_interval: Duration::from_secs(300),
            max_poll_records: 500,
            offset_reset: OffsetReset::Earliest,
            partition_fetch_bytes: 1 << 20,
            session_timeout: Duration::from_secs(45),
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
        let broken_rule = if self.heartbeat_interval >= self.session_timeout {
            "heartbeat.interval.ms must be less than session.timeout.ms"
        } else if self.fetch_max_bytes >= self.client.connection.max_response_bytes {
            "fetch.max.bytes must be less than receive.message.max.bytes"
        } else {
            return Ok(());
        };
        Err(Error::Config(broken_rule.to_owned()))
    }
}

const RESETS: &[(&str, OffsetReset)] = &[
    ("earliest", OffsetReset::Earliest),
    ("latest", OffsetReset::Latest),
    ("none", OffsetReset::Fail),
];

const ISOLATIONS: &[(&str, Isolation)] =
    &[("read_uncommitted", Isolation::Uncommitted), ("read_committed", Isolation::Committed)];

const ASSIGNORS: &[(&str, Assignor)] = &[
    ("range", Assignor::Range),
    ("roundrobin", Assignor::RoundRobin),
    ("org.apache.kafka.clients.consumer.RangeAssignor", Assignor::Range),
    ("org.apache.kafka.clients.consumer.RoundRobinAssignor", Assignor::RoundRobin),
];

fn assignors(list: &str) -> Result<Vec<Assignor>, String> {
    let allowed = || "a comma-separated list of range and roundrobin".to_owned();
    let mut assignors = Vec::new();
    for name in value::list(list) {
        let assignor = value::choice(name, ASSIGNORS).map_err(|_| allowed())?;
        if !assignors.contains(&assignor) {
            assignors.push(assignor);
        }
    }
    if assignors.is_empty() { Err(allowed()) } else { Ok(assignors) }
}

impl Settings for ConsumerConfig {
    const KIND: &'static str = "consumer";
    const SETTINGS: &'static [Setting<Self>] = &[
        ("allow.auto.create.topics", |c, v| value::boolean(v).map(|v| c.auto_create_topics = v)),
        ("auto.commit.interval.ms", |c, v| value::millis(v, 1).map(|v| c.auto_commit_interval = v)),
        ("auto.offset.reset", |c, v| value::choice(v, RESETS).map(|v| c.offset_reset = v)),
        ("check.crcs", |c, v| value::boolean(v).map(|v| c.check_crcs = v)),
        ("default.api.timeout.ms", |c, v| value::millis(v, 1).map(|v| c.api_timeout.duration = v)),
        ("enable.auto.commit", |c, v| value::boolean(v).map(|v| c.auto_commit = v)),
        ("fetch.max.bytes", |c, v| value::count(v, 0).map(|v| c.fetch_max_bytes = v)),
        ("fetch.max.wait.ms", |c, v| value::millis(v, 0).map(|v| c.fetch_max_wait = v)),
        ("fetch.min.bytes", |c, v| value::count(v, 0).map(|v| c.fetch_min_bytes = v)),
        ("group.id", |c, v| value::text(v).map(|v| c.group_id = Some(v))),
        ("group.protocol", |_, v| value::choice(v, &[("classic", ())])),
        ("heartbeat.interval.ms", |c, v| value::millis(v, 1).map(|v| c.heartbeat_interval = v)),
        ("isolation.level", |c, v| value::choice(v, ISOLATIONS).map(|v| c.isolation = v)),
        ("max.partition.fetch.bytes", |c, v| {
            value::count(v, 0).map(|v| c.partition_fetch_bytes = v)
        }),
        ("max.poll.interval.ms", |c, v| value::millis(v, 1).map(|v| c.max_poll_interval = v)),
        ("max.poll.records", |c, v| value::count(v, 1).map(|v| c.max_poll_records = v)),
        ("partition.assignment.strategy", |c, v| assignors(v).map(|v| c.assignors = v)),
        ("session.timeout.ms", |c, v| value::millis(v, 1).map(|v| c.session_timeout = v)),
    ];

    fn shared(&mut self) -> &mut ClientConfig {
        &mut self.client
    }
}
