//! What a cluster says of itself: its nodes, and where each partition is and is going.

use std::collections::BTreeMap;

use ringlog_config::host_and_port;
use ringlog_controller::balancer::{BrokerModel, ClusterModel};
use ringlog_metadata::PartitionState;
use ringlog_protocol::NodeId;
use ringlog_protocol::messages::describe_cluster::DescribeClusterRequest;
use ringlog_protocol::messages::describe_log_dirs::DescribeLogDirsRequest;
use ringlog_protocol::messages::describe_topic_partitions::DescribeTopicPartitionsRequest;
use ringlog_protocol::messages::list_partition_reassignments::{
    ListPartitionReassignmentsRequest, OngoingTopicReassignment,
};

use super::Failure;
use crate::client::Client;

#[derive(Default)]
pub(super) struct ClusterState {
    pub(super) cluster_id: String,
    pub(super) nodes: BTreeMap<NodeId, Node>,
    pub topics: BTreeMap<String, Vec<PartitionState>>,
}

pub(super) struct Node {
    pub(super) address: String,
    pub(super) rack: Option<String>,
    pub(super) is_up: bool,
    pub(super) disk_fault: Option<String>,
}

/// The bytes of each replica, by node and then by topic and partition.
pub(super) type Sizes = BTreeMap<NodeId, BTreeMap<(String, i32), u64>>;

impl ClusterState {
    pub(super) async fn fetch(client: &Client) -> Result<Self, Failure> {
        let request = DescribeClusterRequest { include_fenced_brokers: true, ..Default::default() };
        let response = client.call(&request, "describe the cluster").await?;
        // From here on the command outlasts the node that it was pointed at.
        client.metadata(Some(&[])).await?;
        let mut cluster = Self { cluster_id: response.cluster_id, ..Self::default() };
        for broker in response.brokers {
            let address = host_and_port(&broker.host, broker.port.try_into()?);
            let (rack, disk_fault) = (broker.rack, broker.disk_fault);
            let node = Node { address, rack, is_up: !broker.is_fenced, disk_fault };
            cluster.nodes.insert(NodeId(broker.broker_id), node);
        }
        cluster.read_partitions(client).await?;
        for topic in ongoing_reassignments(client).await? {
            for moving in topic.partitions {
                let partitions = cluster.topics.get_mut(&topic.name);
                if let Some(it) =
                    partitions.and_then(|all| all.get_mut(moving.partition_index as usize))
                {
                    it.adding = NodeId::from_wire(&moving.adding_replicas);
                    it.removing = NodeId::from_wire(&moving.removing_replicas);
                    it.replicas = NodeId::from_wire(&moving.replicas);
                }
            }
        }
        Ok(cluster)
    }

    async fn read_partitions(&mut self, client: &Client) -> Result<(), Failure> {
        let mut request = DescribeTopicPartitionsRequest::default();
        loop {
            let page = client.send(&request).await?;
            for topic in page.topics {
                let partitions = topic.partitions.into_iter().map(|partition| PartitionState {
                    leader: NodeId(partition.leader_id),
                    replicas: NodeId::from_wire(&partition.replica_nodes),
                    isr: NodeId::from_wire(&partition.isr_nodes),
                    eligible: NodeId::from_wire(
                        &partition.eligible_leader_replicas.unwrap_or_default(),
                    ),
                    last_known: NodeId::from_wire(&partition.last_known_elr.unwrap_or_default()),
                    ..PartitionState::default()
                });
                self.topics.entry(topic.name.unwrap_or_default()).or_default().extend(partitions);
            }
            request.cursor = page.next_cursor;
            if request.cursor.is_none() {
                return Ok(());
            }
        }
    }

    /// The balancer's view of it.
    pub(super) fn model(&self) -> ClusterModel<'_> {
        let brokers = (self.nodes.iter())
            .map(|(&id, node)| (id, BrokerModel { rack: node.rack.as_deref(), is_up: node.is_up }));
        let topics = self.topics.iter().map(|(name, all)| (name.as_str(), all.iter().collect()));
        ClusterModel { brokers: brokers.collect(), topics: topics.collect() }
    }

    /// Each partition, with its topic and number.
    pub(super) fn partitions(&self) -> impl Iterator<Item = (&str, i32, &PartitionState)> {
        self.topics.iter().flat_map(|(topic, partitions)| {
            (0..).zip(partitions).map(move |(index, partition)| (&**topic, index, partition))
        })
    }

    pub(super) fn is_up(&self, id: NodeId) -> bool {
        self.nodes.get(&id).is_some_and(|node| node.is_up)
    }

    /// Sizes are only shown, so a node that does not answer is left out.
    pub(super) async fn sizes(&self, client: &Client) -> Sizes {
        let mut sizes = Sizes::new();
        for (&id, node) in self.nodes.iter().filter(|(_, node)| node.is_up) {
            let request = DescribeLogDirsRequest::default();
            let Ok(response) = client.admin.send_to_broker(&node.address, &request).await else {
                continue;
            };
            let own = sizes.entry(id).or_default();
            for topic in response.results.into_iter().flat_map(|directory| directory.topics) {
                for it in topic.partitions.iter().filter(|it| !it.is_future_key) {
                    let key = (topic.name.clone(), it.partition_index);
                    own.insert(key, it.partition_size.try_into().unwrap_or(0));
                }
            }
        }
        sizes
    }
}

pub(super) async fn ongoing_reassignments(
    client: &Client,
) -> Result<Vec<OngoingTopicReassignment>, Failure> {
    let request = ListPartitionReassignmentsRequest::default();
    Ok(client.call(&request, "list the moves in progress").await?.topics)
}
