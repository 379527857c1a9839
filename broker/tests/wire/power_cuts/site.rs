//! One node or three, each on a disk of its own whose power can be cut.

use fastrand::Rng;
use nix::sys::signal::Signal;

use super::promises::{BULK, CACHED, FLOODED, ROLLING, WIDE};
use super::routes::Routes;
use crate::metrics::{Endpoint, LISTENER};
use crate::support::*;

/// None of these bears on what is durable. They make a cut quick to recover from.
const SETTINGS: &[(&str, &str)] = &[
    LISTENER,
    ("offsets.topic.num.partitions", "2"),
    ("transaction.state.log.num.partitions", "2"),
    ("auto.leader.rebalance.enable", "false"),
    ("broker.heartbeat.interval.ms", "100"),
    ("broker.session.timeout.ms", "1500"),
    ("controller.quorum.fetch.timeout.ms", "600"),
    ("controller.quorum.election.timeout.ms", "400"),
    ("replica.fetch.backoff.ms", "50"),
];

pub const BACKGROUND_FLUSH: &str = "log.flush.background.interval.ms";

enum Nodes {
    One(Broker),
    Three(Cluster),
}

pub struct Site {
    // Dropped before their disks.
    nodes: Nodes,
    disks: Vec<LoopDisk>,
    topics: Vec<Topic>,
}

impl Site {
    /// Starts one node or three, and creates the topics. Gives `None` where no disk can be mounted.
    pub fn start(count: usize, settings: &[(&str, &str)]) -> Option<Self> {
        let disks = (0..count).map(|_| LoopDisk::mount(1024, &["-b", "4096"]));
        let (disks, settings) = (disks.collect::<Option<_>>()?, [SETTINGS, settings].concat());
        let nodes = match count {
            1 => Nodes::One(Broker::unstarted(&settings)),
            _ => Nodes::Three(Cluster::unstarted(&settings)),
        };
        let mut site = Self { nodes, disks, topics: Vec::new() };
        for &id in site.ids() {
            let data = site.disk(id).path().join("data");
            site.node(id).set("log.dirs", data.to_str().unwrap());
        }
        site.launch(site.ids());
        site.topics = vec![
            site.create_topic(WIDE, 24, &[]),
            site.create_topic(BULK, 3, &[("segment.bytes", "8000000")]),
            site.create_topic(FLOODED, 1, &[]),
            site.create_topic(ROLLING, 3, &[("segment.bytes", "16000")]),
            site.create_topic(CACHED, 3, &[("write.caching", "true")]),
        ];
        Some(site)
    }

    pub fn ids(&self) -> &'static [i32] {
        &VOTERS[..self.disks.len()]
    }

    pub fn routes(&mut self) -> Routes {
        Routes(self.ids().iter().map(|&id| self.node(id).address()).collect())
    }

    /// The signal comes first, since a node without power does not live to see its disk fail.
    pub fn cut_power(&mut self, ids: &[i32]) {
        ids.iter().for_each(|&id| self.node(id).signal(Signal::SIGKILL));
        ids.iter().for_each(|&id| self.disk(id).cut_power());
        for &id in ids {
            self.node(id).wait();
        }
    }

    /// Starts the nodes that are down, some with another number of shards, and waits until all
    /// replicas are in sync.
    pub fn restore_power(&mut self, rng: &mut Rng) {
        let down: Vec<_> =
            self.ids().iter().copied().filter(|&id| !self.node(id).is_running()).collect();
        for &id in &down {
            self.disk(id).restore_power();
            if rng.u8(..3) == 0 {
                self.node(id).set("shards", &rng.u8(1..=3).to_string());
            }
            // A flush frees journal files, so frequent ones have them used again without a flood.
            match rng.u8(..4) {
                0 => self.node(id).set(BACKGROUND_FLUSH, "30"),
                _ => self.node(id).unset(BACKGROUND_FLUSH),
            }
        }
        self.launch(&down);
        if let Nodes::Three(cluster) = &self.nodes {
            for topic in &self.topics {
                cluster.await_in_sync(topic);
            }
        }
    }

    /// A log with write caching may have a hole, where only later writes have reached the disk.
    pub fn assert_no_damage_was_found(&mut self) {
        for &id in self.ids() {
            let node = self.node(id);
            let found = Endpoint::of(node).scrape().get("ringlog_damaged_logs_total").unwrap();
            let log = node.log();
            let (_, since_launch) = log.rsplit_once("serving metrics on").unwrap();
            let excused = since_launch.matches(&format!("ERROR {CACHED}-")).count() as i64;
            assert!(found <= excused, "node {id} has found {found} damaged logs");
        }
    }

    fn launch(&mut self, ids: &[i32]) {
        match &mut self.nodes {
            Nodes::One(broker) => broker.launch(),
            Nodes::Three(cluster) => {
                cluster.launch(ids);
                cluster.await_brokers(&VOTERS);
            }
        }
    }

    fn create_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        match &self.nodes {
            Nodes::One(broker) => broker.connect().create_topic(name, partitions, settings),
            Nodes::Three(cluster) => cluster.create_topic(name, partitions, settings),
        }
    }

    fn node(&mut self, id: i32) -> &mut Broker {
        match &mut self.nodes {
            Nodes::One(broker) => broker,
            Nodes::Three(cluster) => cluster.node(id),
        }
    }

    fn disk(&self, id: i32) -> &LoopDisk {
        &self.disks[id as usize - 1]
    }
}
