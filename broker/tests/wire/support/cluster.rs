//! Several broker processes that form one cluster, and ways to hurt them and to wait for them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use nix::sys::signal::Signal;
use ringlog_protocol::messages::create_topics::*;
use ringlog_protocol::messages::metadata::{MetadataRequest, MetadataResponse};
use ringlog_testkit::{eventually, free_addresses, wait_for};

use super::broker::Broker;
use super::connection::Connection;
use super::topics::{Topic, creatable, creatable_on};

/// The nodes that a cluster starts with, each both broker and controller.
pub const VOTERS: [i32; 3] = [1, 2, 3];

/// Who holds a partition, as Metadata tells it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// -1 if there is none.
    pub leader: i32,
    pub leader_epoch: i32,
    pub replicas: Vec<i32>,
    /// Sorted.
    pub isr: Vec<i32>,
}

impl Placement {
    fn is_in_sync(&self) -> bool {
        self.leader >= 0 && self.isr.len() == self.replicas.len()
    }
}

/// Three nodes, whose topics have three replicas and `min.insync.replicas=2` by default.
pub struct Cluster {
    nodes: BTreeMap<i32, Broker>,
    paused: BTreeSet<i32>,
    /// What every node is given.
    settings: Vec<(String, String)>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::with(&[])
    }

    #[track_caller]
    pub fn with(settings: &[(&str, &str)]) -> Self {
        let mut cluster = Self::unstarted(settings);
        cluster.launch(&VOTERS);
        cluster.await_brokers(&VOTERS);
        cluster
    }

    pub fn unstarted(settings: &[(&str, &str)]) -> Self {
        let mut nodes = BTreeMap::new();
        let mut voters = Vec::new();
        for id in VOTERS {
            let mut node = Broker::unstarted(&[("process.roles", "broker,controller")]);
            let [clients, controllers] = free_addresses(node.address().ip());
            node.set("listeners", &format!("PLAINTEXT://{clients},CONTROLLER://{controllers}"));
            voters.push(format!("{id}@{controllers}"));
            nodes.insert(id, node);
        }
        let defaults = [
            ("controller.quorum.voters", &*voters.join(",")),
            ("controller.listener.names", "CONTROLLER"),
            ("offsets.topic.num.partitions", "3"),
        ];
        let owned = |&(name, value): &(&str, &str)| (name.to_owned(), value.to_owned());
        let settings = defaults.iter().chain(settings).map(owned).collect();
        let mut cluster = Self { nodes: BTreeMap::new(), paused: BTreeSet::new(), settings };
        nodes.into_iter().for_each(|(id, node)| cluster.insert(id, node));
        cluster
    }

    /// Adds a broker that is not a voter, without launching it.
    pub fn add_broker(&mut self, id: i32) -> &mut Broker {
        let mut node = Broker::unstarted(&[("process.roles", "broker")]);
        let [clients] = free_addresses(node.address().ip());
        node.set("listeners", &format!("PLAINTEXT://{clients}"));
        self.insert(id, node);
        self.node(id)
    }

    fn insert(&mut self, id: i32, mut node: Broker) {
        node.set("node.id", &id.to_string());
        self.settings.iter().for_each(|(name, value)| node.set(name, value));
        self.nodes.insert(id, node);
    }

    pub fn node(&mut self, id: i32) -> &mut Broker {
        self.nodes.get_mut(&id).expect("the cluster has this node")
    }

    #[track_caller]
    pub fn connect(&self, id: i32) -> Connection {
        self.nodes[&id].connect()
    }

    /// The nodes that are neither down nor paused.
    pub fn live(&self) -> Vec<i32> {
        let is_live = |id: &i32| self.nodes[id].is_running() && !self.paused.contains(id);
        self.nodes.keys().copied().filter(is_live).collect()
    }

    /// Starts these nodes together, and waits until they all serve.
    #[track_caller]
    pub fn launch(&mut self, ids: &[i32]) {
        let starting: Vec<_> = ids.iter().map(|&id| (id, self.node(id).spawn())).collect();
        for (id, announced) in starting {
            assert!(self.node(id).await_listening(&announced), "node {id} did not start");
        }
    }

    #[track_caller]
    pub fn kill(&mut self, id: i32) {
        self.node(id).kill();
        self.paused.remove(&id);
    }

    /// Ends a node with SIGTERM, and expects it to exit cleanly.
    #[track_caller]
    pub fn stop(&mut self, id: i32) {
        self.node(id).stop();
    }

    #[track_caller]
    pub fn pause(&mut self, id: i32) {
        self.node(id).signal(Signal::SIGSTOP);
        self.paused.insert(id);
    }

    #[track_caller]
    pub fn resume(&mut self, id: i32) {
        self.node(id).signal(Signal::SIGCONT);
        self.paused.remove(&id);
    }

    /// Gives a node that is down an empty disk.
    #[track_caller]
    pub fn wipe(&mut self, id: i32) {
        let node = self.node(id);
        assert!(!node.is_running(), "node {id} is running");
        fs::remove_dir_all(node.data_dir()).unwrap();
    }

    /// Creates a topic with the default number of replicas, and waits until all are in sync.
    #[track_caller]
    pub fn create_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        self.create(CreatableTopic {
            replication_factor: -1,
            ..creatable(name, partitions, settings)
        })
    }

    /// Creates a topic with one partition on these nodes, led by the first.
    #[track_caller]
    pub fn create_topic_on(&self, name: &str, ids: &[i32], settings: &[(&str, &str)]) -> Topic {
        self.create(creatable_on(name, ids, settings))
    }

    #[track_caller]
    fn create(&self, topic: CreatableTopic) -> Topic {
        let topic = self.connect(self.live()[0]).create(topic);
        self.await_in_sync(&topic);
        topic
    }

    /// Waits until every live node lists exactly these brokers.
    #[track_caller]
    pub fn await_brokers(&self, ids: &[i32]) {
        eventually(&format!("the brokers are {ids:?}"), || {
            self.views().all(|view| {
                let listed: BTreeSet<_> =
                    view.brokers.iter().map(|broker| broker.node_id).collect();
                listed == ids.iter().copied().collect()
            })
        });
    }

    /// Waits until the live nodes agree on the topic's partitions, and these pass `wanted`.
    #[track_caller]
    pub fn await_placements(
        &self,
        topic: &Topic,
        what: &str,
        wanted: impl Fn(&[Placement]) -> bool,
    ) -> Vec<Placement> {
        wait_for(what, || {
            let mut views = self.views().map(|view| placements(&view, topic));
            let first = views.next().expect("a node is live");
            (!first.is_empty() && wanted(&first) && views.all(|it| it == first)).then_some(first)
        })
    }

    /// Waits until every partition has a leader, and all its replicas in sync.
    #[track_caller]
    pub fn await_in_sync(&self, topic: &Topic) -> Vec<Placement> {
        self.await_placements(topic, "all replicas are in sync", |all| {
            all.iter().all(Placement::is_in_sync)
        })
    }

    /// Waits until a live node leads the partition.
    #[track_caller]
    pub fn await_leader(&self, topic: &Topic, partition: i32) -> Placement {
        let (live, index) = (self.live(), partition as usize);
        let is_led = |all: &[Placement]| live.contains(&all[index].leader);
        self.await_placements(topic, "a live node leads", is_led).swap_remove(index)
    }

    /// A connection to the partition's leader, once that answers for its end offset.
    #[track_caller]
    pub fn connect_to_leader(&self, topic: &Topic, partition: i32) -> Connection {
        wait_for("the leader serves", || {
            let mut leader = self.connect(self.await_leader(topic, partition).leader);
            leader.list_offset(7, topic, partition, -1).error_code.is_ok().then_some(leader)
        })
    }

    fn views(&self) -> impl Iterator<Item = MetadataResponse> {
        self.live().into_iter().map(|id| self.connect(id).ask(&MetadataRequest::default()))
    }
}

fn placements(view: &MetadataResponse, topic: &Topic) -> Vec<Placement> {
    let listed = view.topics.iter().filter(|listed| listed.topic_id == topic.id);
    let mut partitions: Vec<_> = listed.flat_map(|listed| &listed.partitions).collect();
    partitions.sort_by_key(|partition| partition.partition_index);
    (partitions.into_iter())
        .map(|partition| Placement {
            leader: partition.leader_id,
            leader_epoch: partition.leader_epoch,
            replicas: partition.replica_nodes.clone(),
            isr: BTreeSet::from_iter(partition.isr_nodes.clone()).into_iter().collect(),
        })
        .collect()
}
