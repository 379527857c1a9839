//! The list of scenarios, in the order in which they run. Each family has a file of its own.

mod cluster;
mod fetch;
mod flush;
mod group;
mod latency;
mod metrics;
mod mirror;
mod produce;
mod scale;
mod shards;
mod start;
mod tenfold;
mod tls;
mod transaction;
mod upkeep;

use anyhow::{Result, ensure};

use crate::options::Contender;
use crate::server::Server;
use crate::server::broker::Broker;
use crate::server::cluster::Cluster;
use crate::server::secured::Secured;
use crate::stage::Stage;

const MEGABYTE: f64 = 1e6;
const GIBIBYTE: u64 = 1 << 30;

pub struct Scenario {
    pub name: &'static str,
    pub summary: &'static str,
    pub field: Field,
}

/// Who takes part in a scenario.
#[derive(Clone, Copy)]
pub enum Field {
    /// Kafka, Ringlog and the bare loop.
    Everyone(fn(&Stage, &dyn Server) -> Result<()>),
    /// Kafka and Ringlog.
    Brokers(fn(&Stage, &Broker) -> Result<()>),
    /// Kafka and Ringlog, at a TLS listener.
    OverTls(fn(&Stage, &dyn Server) -> Result<()>),
    /// Three nodes of Kafka, and three of Ringlog.
    Clusters(fn(&Stage, &mut Cluster) -> Result<()>),
    /// Ringlog, which the scenario starts for itself.
    Alone(fn(&Stage) -> Result<()>),
}

use Field::{Alone, Brokers, Clusters, Everyone, OverTls};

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
    scenario("latency", Brokers(latency::end_to_end), "end to end at 2,000 records a second"),
    scenario("memory", Brokers(latency::memory), "peak resident memory, if all of the above ran"),
    scenario("flush-each", Brokers(flush::each), "flush.messages=1"),
    scenario("transactions", Brokers(transaction::small), "transactions of two records"),
    scenario("group-commits", Brokers(group::commits), "offset commits"),
    scenario("group-settle", Brokers(group::settle), "100 members share out 1,000 partitions"),
    scenario("tls-single", OverTls(tls::single), "produce-single over TLS"),
    scenario("tls-16k", OverTls(tls::batch_16k), "produce-16k over TLS"),
    scenario("tls-fetch", OverTls(tls::fetch), "fetch-1m over TLS"),
    scenario("mirror", Brokers(mirror::copy), "a link against MirrorMaker 2: CPU time and lag"),
    scenario("cluster-produce", Clusters(cluster::produce), "16 KB batches to three replicas"),
    scenario("cluster-latency", Clusters(cluster::latency), "end to end with three replicas"),
    scenario("cluster-failover", Clusters(cluster::failover), "from a leader's SIGKILL to the next write"),
    scenario("flush-background", Alone(flush::background), "the cost of the default background flush"),
    scenario("metrics", Alone(metrics::cost), "the cost of metrics that are scraped"),
    scenario("scale-lookup", Alone(scale::lookup), "random fetches in 1 GiB against 1 MiB"),
    scenario("scale-connections", Alone(scale::connections), "a producer beside 5,000 idle connections"),
    scenario("scale-partitions", Alone(scale::partitions), "a producer beside 10,000 partitions; memory"),
    scenario("tenfold", Alone(tenfold::loads), "ten times the partitions, connections and groups"),
    scenario("shards-second", Alone(shards::second), "two shards against one"),
    scenario("shards-hop", Alone(shards::hop), "the cost of crossing shards"),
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

impl Scenario {
    fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.name.split('-').next() == Some(name)
    }
}

impl Field {
    /// Whether it runs on the server of `contender` that the scenarios share.
    pub fn has(self, contender: Contender) -> bool {
        match self {
            Everyone(_) => true,
            Brokers(_) | OverTls(_) => contender != Contender::Bare,
            Clusters(_) | Alone(_) => false,
        }
    }

    pub fn run_on(self, stage: &Stage, server: &dyn Server) -> Result<()> {
        match (self, server.broker()) {
            (Everyone(run), _) => run(stage, server),
            (Brokers(run), Some(broker)) => run(stage, broker),
            (OverTls(run), Some(broker)) => run(stage, &Secured(broker)),
            _ => unreachable!("a scenario runs only on servers that its field has"),
        }
    }
}
