//! Three nodes of Kafka or Ringlog, each both broker and controller, all on the brokers' core.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;

use super::broker::{ADMIN_POLL, Broker, Setup, beside, free_address};
use super::{Server, Topic};
use crate::machine::{Machine, wait_for};
use crate::options::{Contender, Options};

pub const NODE_IDS: [i32; 3] = [1, 2, 3];

/// As a server it is its first node, which leads every topic made through that trait.
pub struct Cluster {
    nodes: Vec<Broker>,
}

impl Cluster {
    pub fn start(machine: &Machine, options: &Options, contender: Contender) -> Result<Self> {
        let mut addresses: Vec<SocketAddr> = Vec::new();
        while addresses.len() < NODE_IDS.len() {
            let address = free_address()?;
            if addresses.iter().all(|other| other.port().abs_diff(address.port()) > 1) {
                addresses.push(address);
            }
        }
        let controller = |address: &SocketAddr| beside(*address, 1);
        let members = || NODE_IDS.iter().zip(&addresses);
        let voters: Vec<_> = members().map(|(id, at)| format!("{id}@{}", controller(at))).collect();

        let spawn = |(id, address): (&i32, &SocketAddr)| {
            let membership = [
                format!("node.id={id}"),
                format!("listeners=PLAINTEXT://{address},CONTROLLER://{}", controller(address)),
                format!("controller.quorum.voters={}", voters.join(",")),
                "controller.listener.names=CONTROLLER".to_owned(),
                "process.roles=broker,controller".to_owned(),
                "min.insync.replicas=2".to_owned(),
                "replica.socket.receive.buffer.bytes=-1".to_owned(),
            ];
            match contender {
                Contender::Kafka => Broker::spawn_kafka(machine, *address, &membership),
                _ => Broker::spawn_ringlog(
                    machine,
                    options,
                    Setup::of(contender),
                    *address,
                    &membership,
                ),
            }
        };
        let spawned = members().map(spawn).collect::<Result<Vec<_>>>()?;
        let mut nodes = spawned.into_iter().map(Broker::serving).collect::<Result<Vec<_>>>()?;
        if contender != Contender::Kafka {
            nodes[0].profile(options)?;
        }
        Ok(Self { nodes })
    }

    pub fn node(&self, id: i32) -> &Broker {
        &self.nodes[id as usize - 1]
    }

    pub fn node_mut(&mut self, id: i32) -> &mut Broker {
        &mut self.nodes[id as usize - 1]
    }

    /// Returns once `leader` takes requests for every partition, with all replicas in sync.
    pub fn create_topic_led_by(
        &self,
        leader: i32,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> Result<Topic> {
        let admin = self.node(leader).admin();
        wait_for("all nodes to be listed", ADMIN_POLL, || {
            Ok((admin.metadata()?.brokers.len() == NODE_IDS.len()).then_some(()))
        })?;
        let mut replicas = NODE_IDS;
        replicas.rotate_left(leader as usize - 1);
        let topic = admin.create_topic(partitions, &replicas, settings)?;
        self.node(leader).records_in(&topic)?;
        self.wait_until_in_sync()?;
        Ok(topic)
    }

    fn wait_until_in_sync(&self) -> Result<()> {
        wait_for("all replicas to be in sync", ADMIN_POLL, || {
            let topics = self.nodes[0].admin().metadata()?.topics;
            let mut partitions = topics.iter().flat_map(|topic| &topic.partitions);
            Ok(partitions.all(|it| it.isr_nodes.len() == it.replica_nodes.len()).then_some(()))
        })
    }
}

impl Server for Cluster {
    fn contender(&self) -> Contender {
        self.nodes[0].contender()
    }

    fn address(&self) -> SocketAddr {
        self.nodes[0].address()
    }

    fn cpu_time(&self) -> Result<Duration> {
        self.nodes.iter().map(Broker::cpu_time).sum()
    }

    fn create_topic(&self, partitions: i32, settings: &[(&str, &str)]) -> Result<Topic> {
        self.create_topic_led_by(NODE_IDS[0], partitions, settings)
    }

    fn records_in(&self, topic: &Topic) -> Result<u64> {
        self.wait_until_in_sync()?;
        self.nodes[0].records_in(topic)
    }

    fn delete_topic(&self, topic: &Topic) -> Result<()> {
        self.nodes[0].admin().delete_topic(topic)?;
        self.nodes.iter().try_for_each(|node| node.wait_until_removed(topic))
    }

    fn broker(&self) -> Option<&Broker> {
        None
    }

    fn nodes(&self) -> &[Broker] {
        &self.nodes
    }
}
