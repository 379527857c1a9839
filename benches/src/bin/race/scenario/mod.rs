//! The list of scenarios, in the order in which they run. Each family has a file of its own.

mod client;
mod cluster;
mod codec;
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

use crate::options::Contender;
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
    /// Ringlog, which the scenario starts for itself.
    Alone(fn(&Stage) -> Result<()>),
}

use Field::{Alone, Brokers, Clusters, EachBroker, Everyone, Inspection, OverTls};

const fn scenario(name: &'static str, field: Field, summary: &'static str) -> Scenario {
    Scenario { name, summary, field }
}

/// Filling the log for `fetch-random` takes a million requests, so it comes first and warms the JVM.
#[rustfmt::skip]
pub const ALL: &[Scenario] = &[
    scenario("fetch-random", Brokers(fetch::random), "one 1 KB batch at a random offset in 1 GiB"),
    scenario("fetch-1m", Everyone(fetch::bulk), "1 MiB fetches of cached 1 KB records"),
    scenario("produce-single", Everyone(produce::single), "one 100 B record per request"),
    scenario("produce-keyed", Everyone(produce::keyed), "64 partitions per request, ten records each"),
    scenario("produce-16k", Everyone(produce::batch_16k), "16 KB batches of 1 KB records"),
    scenario("produce-lz4", Brokers(produce::lz4), "lz4 batches of 160 JSON records"),
    scenario("produce-1m", Everyone(produce::batch_1m), "1 MB batches of 1 KB records"),
    scenario("flush-each", Brokers(flush::each), "flush.messages=1"),
    scenario("transactions", Brokers(transaction::small), "transactions of two records"),
    scenario("group-commits", Brokers(group::commits), "offset commits"),
    scenario("tls-single", OverTls(produce::single), "produce-single over TLS"),
    scenario("tls-16k", OverTls(produce::batch_16k), "produce-16k over TLS"),
    scenario("tls-fetch", OverTls(fetch::bulk), "fetch-1m over TLS"),
    scenario("memory", Inspection(latency::memory), "peak resident memory, if produce and fetch ran"),
    scenario("serial-single", Everyone(serial::single), "produce-single with one request in flight"),
    scenario("serial-16k", Everyone(serial::batch_16k), "produce-16k with one request in flight"),
    scenario("serial-fetch", Brokers(serial::fetch), "random 1 KB fetches with one in flight"),
    scenario("serial-reconnect", Brokers(serial::reconnect), "a new connection for each record"),
    scenario("serial-time", Brokers(serial::time_lookup), "offsets for random times"),
    scenario("codec-gzip", Brokers(codec::gzip), "gzip batches of 160 JSON records"),
    scenario("codec-snappy", Brokers(codec::snappy), "the same in snappy"),
    scenario("codec-zstd", Brokers(codec::zstd), "the same in zstd"),
    scenario("disk", Brokers(fetch::from_disk), "a log that is not cached; the whole machine's CPU"),
    scenario("application", Brokers(client::application), "Java clients: two producers and three groups"),
    scenario("session-one", Brokers(wide::narrow_session), "a waiting fetch in a session of one partition"),
    scenario("session-wide", Brokers(wide::session), "the same in a session of 2,000"),
    scenario("metadata", Brokers(wide::metadata), "Metadata for 2,000 partitions"),
    scenario("latency", EachBroker(latency::end_to_end), "end to end at 2,000 records a second"),
    scenario("group-settle", EachBroker(group::settle), "100 members share out 1,000 partitions"),
    scenario("mirror", EachBroker(mirror::copy), "a link against MirrorMaker 2: CPU time and lag"),
    scenario("cluster-produce", Clusters(cluster::produce), "16 KB batches to three replicas"),
    scenario("cluster-latency", Clusters(cluster::latency), "end to end with three replicas"),
    scenario("cluster-failover", Clusters(cluster::failover), "from a leader's SIGKILL to the next write"),
    scenario("flush-background", Alone(flush::background), "the cost of the default background flush"),
    scenario("metrics", Alone(metrics::cost), "the cost of metrics that are scraped"),
    scenario("scale-lookup", Alone(scale::lookup), "random fetches in 1 GiB against 1 MiB"),
    scenario("scale-connections", Alone(scale::connections), "a producer beside 5,000 idle connections"),
    scenario("scale-partitions", Alone(scale::partitions), "a producer beside 10,000 partitions; memory"),
    scenario("tenfold", Alone(tenfold::loads), "ten times the partitions, connections and groups"),
    scenario("session-cost", Alone(wide::session_cost), "a session of 2,000 against a session of one"),
    scenario("client-produce", Alone(client::produce), "Ringlog's producer against Java's; the client's CPU"),
    scenario("client-consume", Alone(client::consume), "the same for the consumers"),
    scenario("scaling-cores", Alone(scaling::cores), "throughput and latency on 1, 2, 4... cores"),
    scenario("scaling-application", Alone(scaling::application), "many shards on one core: the application"),
    scenario("scaling-keyed", Alone(scaling::keyed), "the same for produce-keyed"),
    scenario("scaling-session", Alone(scaling::session), "the same for session-wide"),
    scenario("scaling-lone", Alone(scaling::lone), "the same for a lone record, with its system calls"),
    scenario("scaling-idle", Alone(scaling::idle), "the same with no load: CPU time and wakes"),
    scenario("scaling-second", Alone(hop::second), "two shards on two cores against one"),
    scenario("scaling-hop", Alone(hop::hop), "the cost of crossing between them"),
    scenario("upkeep", Alone(upkeep::latency), "p99 beside retention, compaction and a cold reader"),
    scenario("start-clean", Alone(start::clean), "time to serve, and idle memory"),
    scenario("start-killed", Alone(start::killed), "restart after SIGKILL with 10 GiB"),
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
    /// Whether it runs on the server of `contender` that the scenarios share.
    pub fn has(self, contender: Contender) -> bool {
        match self {
            Everyone(_) => true,
            Brokers(_) | OverTls(_) | Inspection(_) | EachBroker(_) => contender != Contender::Bare,
            Clusters(_) | Alone(_) => false,
        }
    }

    pub fn is_in_turns(self) -> bool {
        matches!(self, Everyone(_) | Brokers(_) | OverTls(_) | Inspection(_))
    }
}

impl Scenario {
    fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.name.split('-').next() == Some(name)
    }

    /// Lets those of `servers` that its field has take turns.
    pub fn race(&self, stage: &Stage, servers: &[Box<dyn Server>]) -> Result<()> {
        let brokers = || servers.iter().filter_map(|server| server.broker());
        let secured: Vec<_> = brokers().map(Secured).collect();
        let entrants: Result<Vec<_>> = match self.field {
            Everyone(enter) => servers.iter().map(|server| enter(stage, &**server)).collect(),
            Brokers(enter) => brokers().map(|broker| enter(stage, broker)).collect(),
            OverTls(enter) => secured.iter().map(|server| enter(stage, server)).collect(),
            Inspection(look) => return brokers().try_for_each(|broker| look(stage, broker)),
            EachBroker(_) | Clusters(_) | Alone(_) => unreachable!("these take no turns"),
        };
        stage.race(self.name, &mut entrants?).map(drop)
    }
}
