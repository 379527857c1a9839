//! The list of scenarios, in the order in which they run. A load that is only settings of the load
//! generator is a row here. Each family of the others has a file of its own.

mod client;
mod cluster;
mod durable;
mod fetch;
mod flush;
mod group;
mod hop;
mod latency;
mod metrics;
mod mirror;
mod scale;
mod scaling;
mod serial;
mod start;
mod tenfold;
mod transaction;
mod upkeep;
mod wide;

use anyhow::{Context, Result, ensure};

use crate::load::produce::Produce;
use crate::load::shape::{
    self, BATCH_1M, BATCH_16K, JSON, KEYED, LZ4, ONE_IN_FLIGHT, SINGLE, Settings,
};
use crate::options::Contender::{self, Caching, Syncing};
use crate::server::Server;
use crate::server::broker::Broker;
use crate::server::cluster::Cluster;
use crate::server::secured::Secured;
use crate::stage::{Entrant, Stage};

const MEGABYTE: f64 = 1e6;
const GIBIBYTE: u64 = 1 << 30;

pub struct Scenario {
    pub name: &'static str,
    pub summary: &'static str,
    pub field: Field,
    /// Those in which Ringlog takes part.
    pub modes: &'static [Contender],
}

/// Sets a server up for its rounds.
#[derive(Clone, Copy)]
pub enum Entry {
    /// Producing flat out.
    Writes(Settings),
    /// The same, and the bytes that reach the device are counted.
    Metered(Settings),
    Script(for<'a> fn(&Stage, &'a dyn Server) -> Result<Entrant<'a>>),
    /// One that needs more of a broker than the bare loop has.
    BrokerScript(for<'a> fn(&Stage, &'a Broker) -> Result<Entrant<'a>>),
}

/// Who takes part in a scenario.
#[derive(Clone, Copy)]
pub enum Field {
    /// Kafka, Ringlog and the bare loop, in turns.
    Everyone(Entry),
    /// Kafka and Ringlog, in turns.
    Brokers(Entry),
    /// Kafka and Ringlog, in turns, at a TLS listener.
    OverTls(Entry),
    /// Looks at each broker as the scenarios before it have left it.
    Inspection(fn(&Stage, &Broker) -> Result<()>),
    /// Kafka and then Ringlog, which an idle JVM on its core would disturb.
    EachBroker(fn(&Stage, &Broker) -> Result<()>),
    /// Three nodes of Kafka, and three of Ringlog.
    Clusters(fn(&Stage, &mut Cluster) -> Result<()>),
    /// Ringlog with write caching, which the scenario starts for itself.
    Alone(fn(&Stage) -> Result<()>),
    /// The same, once for each mode.
    EachMode(fn(&Stage, Contender) -> Result<()>),
}

use Entry::{BrokerScript, Metered, Script, Writes};
use Field::{Alone, Brokers, Clusters, EachBroker, EachMode, Everyone, Inspection, OverTls};

const fn caching(name: &'static str, field: Field, summary: &'static str) -> Scenario {
    Scenario { name, summary, field, modes: &[Caching] }
}

const fn syncing(name: &'static str, field: Field, summary: &'static str) -> Scenario {
    Scenario { modes: &[Syncing], ..caching(name, field, summary) }
}

const fn both(name: &'static str, field: Field, summary: &'static str) -> Scenario {
    Scenario { modes: &[Syncing, Caching], ..caching(name, field, summary) }
}

/// These fill the same tables as the family `durable`, which therefore selects them too.
const ALSO_DURABLE: [&str; 4] = ["application", "memory", "latency", "start-killed"];

/// Filling the log for `fetch-random` takes a million requests, so it comes first and warms the JVM.
/// The bare loop stays out of compressed loads: it would not decompress, which is most of the work.
#[rustfmt::skip]
pub const ALL: &[Scenario] = &[
    caching("fetch-random", Brokers(BrokerScript(fetch::random)), "one 1 KB batch at a random offset in 1 GiB"),
    caching("fetch-1m", Everyone(Script(fetch::bulk)), "1 MiB fetches of cached 1 KB records"),
    caching("produce-single", Everyone(Writes(&[SINGLE])), "one 100 B record per request"),
    caching("produce-keyed", Everyone(Writes(&[KEYED])), "64 partitions per request, ten records each"),
    caching("produce-16k", Everyone(Writes(&[BATCH_16K])), "16 KB batches of 1 KB records"),
    caching("produce-lz4", Brokers(Writes(&[JSON, LZ4])), "lz4 batches of 160 JSON records"),
    caching("produce-1m", Everyone(Writes(&[BATCH_1M])), "1 MB batches of 1 KB records"),
    syncing("transactions", Brokers(BrokerScript(transaction::small)), "transactions of two records"),
    syncing("group-commits", Brokers(BrokerScript(group::commits)), "offset commits"),
    caching("tls-single", OverTls(Writes(&[SINGLE])), "produce-single over TLS"),
    caching("tls-16k", OverTls(Writes(&[BATCH_16K])), "produce-16k over TLS"),
    caching("tls-fetch", OverTls(Script(fetch::bulk)), "fetch-1m over TLS"),
    both("durable-single", Brokers(Metered(&[SINGLE])), "produce-single, with the bytes written"),
    both("durable-keyed", Brokers(Metered(&[KEYED])), "the same for produce-keyed"),
    both("durable-16k", Brokers(Metered(&[BATCH_16K])), "the same for produce-16k"),
    both("durable-1m", Brokers(Metered(&[BATCH_1M])), "the same for produce-1m"),
    both("application", Brokers(BrokerScript(client::application)), "Java clients: two producers and three groups"),
    both("memory", Inspection(latency::memory), "peak resident memory, if the five above ran"),
    syncing("durable-equal", Brokers(BrokerScript(durable::equal)), "against Kafka with flush.messages=1"),
    both("serial-single", Everyone(Writes(&[SINGLE, ONE_IN_FLIGHT])), "produce-single with one request in flight"),
    both("serial-16k", Everyone(Writes(&[BATCH_16K, ONE_IN_FLIGHT])), "produce-16k with one request in flight"),
    syncing("serial-fetch", Brokers(BrokerScript(serial::fetch)), "random 1 KB fetches with one in flight"),
    syncing("serial-reconnect", Brokers(BrokerScript(serial::reconnect)), "a new connection for each record"),
    syncing("serial-time", Brokers(BrokerScript(serial::time_lookup)), "offsets for random times"),
    syncing("codec-gzip", Brokers(Writes(&[JSON, "compression=gzip"])), "gzip batches of 160 JSON records"),
    syncing("codec-snappy", Brokers(Writes(&[JSON, "compression=snappy"])), "the same in snappy"),
    syncing("codec-zstd", Brokers(Writes(&[JSON, "compression=zstd"])), "the same in zstd"),
    caching("disk", Brokers(BrokerScript(fetch::from_disk)), "a log that is not cached; the whole machine's CPU"),
    syncing("session-one", Brokers(BrokerScript(wide::narrow_session)), "a waiting fetch in a session of one partition"),
    syncing("session-wide", Brokers(BrokerScript(wide::session)), "the same in a session of 2,000"),
    syncing("metadata", Brokers(BrokerScript(wide::metadata)), "Metadata for 2,000 partitions"),
    both("latency", EachBroker(latency::end_to_end), "end to end at 2,000 records a second"),
    both("durable-sustained", EachBroker(durable::sustained), "8 GiB until it is on disk; the whole machine's CPU"),
    caching("group-settle", EachBroker(group::settle), "100 members share out 1,000 partitions"),
    caching("mirror", EachBroker(mirror::copy), "a link against MirrorMaker 2: CPU time and lag"),
    both("durable-replicas", Clusters(durable::replicas), "three replicas until on disk; the whole machine's CPU"),
    caching("cluster-produce", Clusters(cluster::produce), "16 KB batches to three replicas"),
    caching("cluster-latency", Clusters(cluster::latency), "end to end with three replicas"),
    caching("cluster-failover", Clusters(cluster::failover), "from a leader's SIGKILL to the next write"),
    syncing("durable-sync", Alone(durable::sync), "the time of one sync on this machine"),
    caching("flush-background", Alone(flush::background), "the cost of the background flush"),
    caching("metrics", Alone(metrics::cost), "the cost of metrics that are scraped"),
    caching("scale-lookup", Alone(scale::lookup), "random fetches in 1 GiB against 1 MiB"),
    caching("scale-connections", Alone(scale::connections), "a producer beside 5,000 idle connections"),
    caching("scale-partitions", Alone(scale::partitions), "a producer beside 10,000 partitions; memory"),
    caching("tenfold", Alone(tenfold::loads), "ten times the partitions, connections and groups"),
    caching("session-cost", Alone(wide::session_cost), "a session of 2,000 against a session of one"),
    caching("client-produce", Alone(client::produce), "Ringlog's producer against Java's; the client's CPU"),
    caching("client-consume", Alone(client::consume), "the same for the consumers"),
    caching("scaling-cores", Alone(scaling::cores), "throughput and latency on 1, 2, 4... cores"),
    caching("scaling-application", Alone(scaling::application), "many shards on one core: the application"),
    caching("scaling-keyed", Alone(scaling::keyed), "the same for produce-keyed"),
    caching("scaling-session", Alone(scaling::session), "the same for session-wide"),
    caching("scaling-lone", Alone(scaling::lone), "the same for a lone record, with its system calls"),
    caching("scaling-idle", Alone(scaling::idle), "the same with no load: CPU time and wakes"),
    caching("scaling-second", Alone(hop::second), "two shards on two cores against one"),
    caching("scaling-hop", Alone(hop::hop), "the cost of crossing between them"),
    caching("upkeep", Alone(upkeep::latency), "p99 beside retention, compaction and a cold reader"),
    caching("start-clean", Alone(start::clean), "time to serve, and idle memory"),
    both("start-killed", EachMode(start::killed), "restart after SIGKILL with 10 GiB"),
];

/// The scenarios with these names or of these families; all of them if there is no name.
pub fn select(names: &[String]) -> Result<Vec<&'static Scenario>> {
    for name in names {
        let known = ALL.iter().any(|scenario| scenario.answers_to(name));
        ensure!(known, "there is no scenario or family {name:?}; --list shows them");
    }
    let chosen = |it: &&Scenario| names.is_empty() || names.iter().any(|name| it.answers_to(name));
    Ok(ALL.iter().filter(chosen).collect())
}

impl Entry {
    fn enter<'a>(self, stage: &Stage, server: &'a dyn Server) -> Result<Entrant<'a>> {
        match self {
            Writes(settings) => {
                Ok(Entrant::of(server, Produce::new(server, &shape::of(settings)?)))
            }
            Metered(settings) => Writes(settings).enter(stage, server).map(Entrant::metered),
            Script(enter) => enter(stage, server),
            BrokerScript(enter) => enter(stage, server.broker().context("it needs a broker")?),
        }
    }
}

impl Field {
    /// The flags with which `ringlog-loadgen run` makes the same load, if it is only settings.
    pub fn flags(self) -> Option<String> {
        let (Everyone(entry) | Brokers(entry) | OverTls(entry)) = self else { return None };
        let (Writes(settings) | Metered(settings)) = entry else { return None };
        Some(Vec::from_iter(shape::each(settings).map(|setting| format!("--{setting}"))).join(" "))
    }

    pub fn is_in_turns(self) -> bool {
        matches!(self, Everyone(_) | Brokers(_) | OverTls(_) | Inspection(_))
    }
}

impl Scenario {
    fn answers_to(&self, name: &str) -> bool {
        self.name == name
            || self.name.split('-').next() == Some(name)
            || name == "durable" && ALSO_DURABLE.contains(&self.name)
    }

    pub fn has(&self, contender: Contender) -> bool {
        match contender.mode() {
            Some(mode) => self.modes.contains(&mode),
            None if contender == Contender::Bare => matches!(self.field, Everyone(_)),
            None => !matches!(self.field, Alone(_) | EachMode(_)),
        }
    }

    /// Whether it runs on the server of `contender` that the scenarios share.
    pub fn shares(&self, contender: Contender) -> bool {
        self.has(contender) && !matches!(self.field, Clusters(_) | Alone(_) | EachMode(_))
    }

    /// Lets those of `servers` that it has take turns.
    pub fn race(&self, stage: &Stage, servers: &[Box<dyn Server>]) -> Result<()> {
        let servers = || servers.iter().filter(|server| self.has(server.contender()));
        let brokers = || servers().filter_map(|server| server.broker());
        let secured: Vec<_> = brokers().map(Secured).collect();
        let entrants: Result<Vec<_>> = match self.field {
            Everyone(entry) => servers().map(|server| entry.enter(stage, &**server)).collect(),
            Brokers(entry) => brokers().map(|broker| entry.enter(stage, broker)).collect(),
            OverTls(entry) => secured.iter().map(|server| entry.enter(stage, server)).collect(),
            Inspection(look) => return brokers().try_for_each(|broker| look(stage, broker)),
            EachBroker(_) | Clusters(_) | Alone(_) | EachMode(_) => {
                unreachable!("these take no turns")
            }
        };
        stage.race(self.name, &mut entrants?).map(drop)
    }
}
