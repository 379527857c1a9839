//! The list of scenarios, in the order in which they run. Each family has a file of its own.

mod client;
mod cluster;
mod codec;
mod durable;
mod fetch;
mod flush;
mod group;
mod hop;
mod latency;
mod metrics;
mod mirror;
mod produce;
mod scale;
mod scaling;
mod serial;
mod start;
mod tenfold;
mod transaction;
mod upkeep;
mod wide;

use anyhow::{Result, ensure};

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
type Entry = for<'a> fn(&Stage, &'a dyn Server) -> Result<Entrant<'a>>;

/// Who takes part in a scenario.
#[derive(Clone, Copy)]
pub enum Field {
    /// Kafka, Ringlog and the bare loop, in turns.
    Everyone(Entry),
    /// Kafka and Ringlog, in turns.
    Brokers(for<'a> fn(&Stage, &'a Broker) -> Result<Entrant<'a>>),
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
#[rustfmt::skip]
pub const ALL: &[Scenario] = &[
    caching("fetch-random", Brokers(fetch::random), "one 1 KB batch at a random offset in 1 GiB"),
    caching("fetch-1m", Everyone(fetch::bulk), "1 MiB fetches of cached 1 KB records"),
    caching("produce-single", Everyone(produce::single), "one 100 B record per request"),
    caching("produce-keyed", Everyone(produce::keyed), "64 partitions per request, ten records each"),
    caching("produce-16k", Everyone(produce::batch_16k), "16 KB batches of 1 KB records"),
    caching("produce-lz4", Brokers(produce::lz4), "lz4 batches of 160 JSON records"),
    caching("produce-1m", Everyone(produce::batch_1m), "1 MB batches of 1 KB records"),
    syncing("transactions", Brokers(transaction::small), "transactions of two records"),
    syncing("group-commits", Brokers(group::commits), "offset commits"),
    caching("tls-single", OverTls(produce::single), "produce-single over TLS"),
    caching("tls-16k", OverTls(produce::batch_16k), "produce-16k over TLS"),
    caching("tls-fetch", OverTls(fetch::bulk), "fetch-1m over TLS"),
    both("durable-single", Brokers(durable::single), "produce-single, with the bytes written"),
    both("durable-keyed", Brokers(durable::keyed), "the same for produce-keyed"),
    both("durable-16k", Brokers(durable::batch_16k), "the same for produce-16k"),
    both("durable-1m", Brokers(durable::batch_1m), "the same for produce-1m"),
    both("application", Brokers(client::application), "Java clients: two producers and three groups"),
    both("memory", Inspection(latency::memory), "peak resident memory, if the five above ran"),
    syncing("durable-equal", Brokers(durable::equal), "against Kafka with flush.messages=1"),
    both("serial-single", Everyone(serial::single), "produce-single with one request in flight"),
    both("serial-16k", Everyone(serial::batch_16k), "produce-16k with one request in flight"),
    syncing("serial-fetch", Brokers(serial::fetch), "random 1 KB fetches with one in flight"),
    syncing("serial-reconnect", Brokers(serial::reconnect), "a new connection for each record"),
    syncing("serial-time", Brokers(serial::time_lookup), "offsets for random times"),
    syncing("codec-gzip", Brokers(codec::gzip), "gzip batches of 160 JSON records"),
    syncing("codec-snappy", Brokers(codec::snappy), "the same in snappy"),
    syncing("codec-zstd", Brokers(codec::zstd), "the same in zstd"),
    caching("disk", Brokers(fetch::from_disk), "a log that is not cached; the whole machine's CPU"),
    syncing("session-one", Brokers(wide::narrow_session), "a waiting fetch in a session of one partition"),
    syncing("session-wide", Brokers(wide::session), "the same in a session of 2,000"),
    syncing("metadata", Brokers(wide::metadata), "Metadata for 2,000 partitions"),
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

impl Field {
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
            Everyone(enter) => servers().map(|server| enter(stage, &**server)).collect(),
            Brokers(enter) => brokers().map(|broker| enter(stage, broker)).collect(),
            OverTls(enter) => secured.iter().map(|server| enter(stage, server)).collect(),
            Inspection(look) => return brokers().try_for_each(|broker| look(stage, broker)),
            EachBroker(_) | Clusters(_) | Alone(_) | EachMode(_) => {
                unreachable!("these take no turns")
            }
        };
        stage.race(self.name, &mut entrants?).map(drop)
    }
}
