//! `ringlog cluster status`: the nodes, and each partition that is not as it should be, with what it waits for.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use ringlog_format::units::fixed_size;
use ringlog_metadata::{FeatureLevel, NO_LEADER, PartitionState};
use ringlog_protocol::NodeId;
use ringlog_protocol::messages::api_versions::ApiVersionsRequest;
use ringlog_protocol::messages::describe_quorum::{
    DescribeQuorumRequest, QuorumPartition, QuorumRequestPartition, QuorumRequestTopic,
};
use serde::Serialize;

use super::state::{ClusterState, Sizes};
use super::{Failure, losses};
use crate::client::Client;
use crate::output::{Format, Table, comma_separated, print_line};

/// When a node is down the list runs to thousands, and they all say the same.
const MAX_PARTITIONS_SHOWN: usize = 20;

/// Longer than an election takes.
const QUORUM_TIMEOUT: Duration = Duration::from_secs(5);

/// The command worked, and the cluster needs attention.
const NEEDS_ATTENTION: u8 = 2;

/// In the order of urgency.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum ProblemKind {
    Lost,
    Offline,
    UnderReplicated,
    Moving,
}

#[derive(Serialize)]
struct Status<'a> {
    cluster_id: &'a str,
    feature_level: i16,
    healthy: bool,
    controller: Option<i32>,
    voters: Vec<i32>,
    nodes: Vec<NodeStatus<'a>>,
    topics: usize,
    partitions: usize,
    problems: Vec<Problem<'a>>,
}

#[derive(Default, Serialize)]
struct NodeStatus<'a> {
    id: i32,
    state: &'static str,
    address: Option<&'a str>,
    rack: Option<&'a str>,
    leaders: usize,
    replicas: usize,
    size_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    disk_fault: Option<&'a str>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Problem<'a> {
    kind: ProblemKind,
    topic: &'a str,
    partition: i32,
    explanation: String,
}

pub async fn run(client: &Client, format: Format) -> Result<ExitCode, Failure> {
    let cluster = ClusterState::fetch(client).await?;
    let lost = losses::list(client).await?;
    let sizes = cluster.sizes(client).await;
    let feature_level = feature_level(client).await?;
    // This comes last, since without a controller it holds up any later request on its connection.
    let quorum = quorum(client).await;
    let mut voters: Vec<_> =
        quorum.iter().flat_map(|it| &it.current_voters).map(|it| it.replica_id).collect();
    voters.sort_unstable();
    let mut problems: Vec<_> = (cluster.partitions())
        .filter_map(|(topic, partition, state)| {
            let kind = problem_kind(state)?;
            Some(Problem { kind, topic, partition, explanation: explain(kind, state, &cluster) })
        })
        .collect();
    problems.extend(lost.iter().map(|lost| Problem {
        kind: ProblemKind::Lost,
        topic: &lost.topic,
        partition: lost.partition,
        explanation: losses::explain(lost),
    }));
    problems.sort_unstable();
    let status = Status {
        cluster_id: &cluster.cluster_id,
        feature_level,
        healthy: quorum.is_some()
            && problems.iter().all(|problem| problem.kind == ProblemKind::Moving)
            && cluster.nodes.values().all(|node| node.is_up && node.disk_fault.is_none()),
        controller: quorum.map(|quorum| quorum.leader_id),
        voters,
        nodes: nodes(&cluster, &sizes),
        topics: cluster.topics.len(),
        partitions: cluster.partitions().count(),
        problems,
    };
    format.show(&status, || show(&status));
    Ok(if status.healthy { ExitCode::SUCCESS } else { NEEDS_ATTENTION.into() })
}

fn show(status: &Status<'_>) {
    let Status { cluster_id, feature_level, voters, topics, partitions, problems, .. } = status;
    print_line(format!("Cluster {cluster_id}, at feature level {feature_level}"));
    print_line(match status.controller {
        Some(id) => format!("Active controller: node {id}, of the voters {}", comma_separated(voters)),
        None => "No active controller: most of the voters must be running. What follows may be out of date.".to_owned(),
    });
    print_line("");
    let mut table = Table::new(["NODE", "STATE", "ADDRESS", "RACK", "LEADERS", "REPLICAS", "SIZE"]);
    for node in &status.nodes {
        table.row([
            node.id.to_string(),
            node.state.to_owned(),
            node.address.unwrap_or_default().to_owned(),
            node.rack.unwrap_or_default().to_owned(),
            node.leaders.to_string(),
            node.replicas.to_string(),
            node.size_bytes.map(fixed_size).unwrap_or_default(),
        ]);
    }
    table.print();
    for node in &status.nodes {
        node.disk_fault
            .inspect(|fault| print_line(format!("The disk of node {} {fault}.", node.id)));
    }

    let count = |kind| problems.iter().filter(|problem| problem.kind == kind).count();
    let [offline, lacking, moving] =
        [ProblemKind::Offline, ProblemKind::UnderReplicated, ProblemKind::Moving].map(count);
    print_line("");
    print_line(format!(
        "Topics: {topics}. Partitions: {partitions}, of which {offline} offline, {lacking} under-replicated and {moving} moving.",
    ));
    for Problem { topic, partition, explanation, .. } in problems.iter().take(MAX_PARTITIONS_SHOWN)
    {
        print_line(format!("  {topic}-{partition} {explanation}"));
    }
    if problems.len() > MAX_PARTITIONS_SHOWN {
        print_line(format!("  and {} more", problems.len() - MAX_PARTITIONS_SHOWN));
    }
    if count(ProblemKind::Lost) > 0 {
        print_line(
            "No replica has the lost records. Once you have dealt with that, run `ringlog cluster acknowledge`.",
        );
    }
}

async fn feature_level(client: &Client) -> Result<i16, Failure> {
    let request = ApiVersionsRequest {
        client_software_name: env!("CARGO_PKG_NAME").to_owned(),
        client_software_version: env!("CARGO_PKG_VERSION").to_owned(),
        ..Default::default()
    };
    let features = client.send(&request).await?.finalized_features;
    let own = features.iter().find(|feature| feature.name == FeatureLevel::NAME);
    Ok(own.map_or(0, |feature| feature.max_version_level))
}

async fn quorum(client: &Client) -> Option<QuorumPartition> {
    let partitions = vec![QuorumRequestPartition { partition_index: 0 }];
    let topics =
        vec![QuorumRequestTopic { topic_name: "__cluster_metadata".to_owned(), partitions }];
    let request = DescribeQuorumRequest { topics };
    let response = ringlog_runtime::timeout(QUORUM_TIMEOUT, client.send(&request)).await;
    response.ok()?.ok()?.topics.pop()?.partitions.pop().filter(|quorum| quorum.leader_id >= 0)
}

fn nodes<'a>(cluster: &'a ClusterState, sizes: &Sizes) -> Vec<NodeStatus<'a>> {
    let registered = cluster.nodes.iter().map(|(&id, node)| NodeStatus {
        id: id.0,
        state: match (node.is_up, sizes.contains_key(&id)) {
            (true, true) => "up",
            // Without a controller, nobody marks a dead node as down.
            (true, false) => "silent",
            (false, _) => "down",
        },
        address: Some(&node.address),
        rack: node.rack.as_deref(),
        disk_fault: node.disk_fault.as_deref(),
        size_bytes: sizes.get(&id).map(|own| own.values().sum()),
        ..NodeStatus::default()
    });
    let mut nodes: BTreeMap<_, _> = registered.map(|node| (node.id, node)).collect();
    for (_, _, partition) in cluster.partitions() {
        for &id in &partition.replicas {
            let unregistered =
                NodeStatus { id: id.0, state: "unregistered", ..NodeStatus::default() };
            let node = nodes.entry(id.0).or_insert(unregistered);
            node.replicas += 1;
            node.leaders += usize::from(partition.leader == id);
        }
    }
    nodes.into_values().collect()
}

/// The replicas that should be in sync and are not. Those of a move that are still being filled are not expected to be.
fn lagging(partition: &PartitionState) -> Vec<NodeId> {
    let is_lagging = |id: &NodeId| !partition.isr.contains(id) && !partition.adding.contains(id);
    partition.replicas.iter().copied().filter(is_lagging).collect()
}

fn problem_kind(partition: &PartitionState) -> Option<ProblemKind> {
    if partition.leader == NO_LEADER {
        Some(ProblemKind::Offline)
    } else if !lagging(partition).is_empty() {
        Some(ProblemKind::UnderReplicated)
    } else {
        partition.is_reassigning().then_some(ProblemKind::Moving)
    }
}

fn explain(
    problem_kind: ProblemKind,
    partition: &PartitionState,
    cluster: &ClusterState,
) -> String {
    let down: Vec<_> =
        partition.replicas.iter().copied().filter(|&id| !cluster.is_up(id)).collect();
    let are_last_known_up = partition.last_known.iter().all(|id| !down.contains(id));
    match problem_kind {
        ProblemKind::Lost => unreachable!("losses are listed apart"),
        ProblemKind::Offline if !partition.eligible.is_empty() => {
            format!("is offline until one of these nodes is back: {}", comma_separated(&partition.eligible))
        }
        ProblemKind::Offline if !partition.last_known.is_empty() && are_last_known_up => match down.is_empty() {
            true => "is offline while its replicas compare and repair their logs".to_owned(),
            false => format!("is offline until these nodes are back, which may have records that the others lost: {}", comma_separated(&down)),
        },
        ProblemKind::Offline if !partition.last_known.is_empty() => {
            format!("is offline until all of these nodes are back: {}", comma_separated(&partition.last_known))
        }
        ProblemKind::Offline => {
            "is offline, and the replicas that held all its records are gone; it needs an unclean election".to_owned()
        }
        ProblemKind::UnderReplicated => format!(
            "is in sync on {}, but not on {}",
            comma_separated(&partition.isr),
            comma_separated(&lagging(partition))
        ),
        ProblemKind::Moving => format!("is moving to {}", comma_separated(partition.target())),
    }
}
