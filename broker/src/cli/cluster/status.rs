//! `ringlog cluster status`: the nodes, and each partition that is not as it should be, with what it waits for.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use ringlog_protocol::messages::describe_quorum::{
    DescribeQuorumRequest, QuorumPartition, QuorumRequestPartition, QuorumRequestTopic,
};

use super::remote::Remote;
use super::survey::{Survey, size_text};
use super::{Failure, listed, say};
use crate::metadata::{NO_LEADER, Partition};

/// When a node is down the list runs to thousands, and they all say the same.
const MAX_PARTITIONS_SHOWN: usize = 20;

/// Longer than an election takes.
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(5);

/// The command worked, and the cluster needs attention.
const DEGRADED: u8 = 2;

/// In the order of urgency.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trouble {
    Offline,
    UnderReplicated,
    Moving,
}

#[derive(Default)]
struct Share {
    leaders: usize,
    replicas: usize,
    bytes: u64,
}

pub(super) async fn run(remote: &mut Remote) -> Result<ExitCode, Failure> {
    let survey = Survey::take(remote).await?;
    say(format!("Cluster {}", survey.cluster_id));
    let quorum = quorum(remote).await;
    say(match &quorum {
        Some(quorum) => {
            let mut voters: Vec<_> = quorum.current_voters.iter().map(|it| it.replica_id).collect();
            voters.sort_unstable();
            format!("Active controller: node {}, of the voters {}", quorum.leader_id, listed(&voters))
        }
        None => "No active controller: most of the voters must be running. What follows may be out of date.".to_owned(),
    });
    say("");
    show_nodes(&survey).await;

    let mut troubled: Vec<_> = (survey.partitions())
        .filter_map(|(topic, index, partition)| Some((trouble(partition)?, topic, index)))
        .collect();
    troubled.sort_unstable();
    let count = |kind| troubled.iter().filter(|(trouble, ..)| *trouble == kind).count();
    let [offline, lacking, moving] =
        [Trouble::Offline, Trouble::UnderReplicated, Trouble::Moving].map(count);
    say("");
    say(format!(
        "Topics: {}. Partitions: {}, of which {offline} offline, {lacking} under-replicated and {moving} moving.",
        survey.topics.len(),
        survey.partitions().count(),
    ));
    for &(trouble, topic, index) in troubled.iter().take(MAX_PARTITIONS_SHOWN) {
        say(format!(
            "  {topic}-{index} {}",
            explain(trouble, &survey.topics[topic][index as usize])
        ));
    }
    if troubled.len() > MAX_PARTITIONS_SHOWN {
        say(format!("  and {} more", troubled.len() - MAX_PARTITIONS_SHOWN));
    }
    let is_well =
        quorum.is_some() && offline + lacking == 0 && survey.nodes.values().all(|node| node.is_up);
    Ok(if is_well { ExitCode::SUCCESS } else { DEGRADED.into() })
}

async fn quorum(remote: &mut Remote) -> Option<QuorumPartition> {
    let partitions = vec![QuorumRequestPartition { partition_index: 0 }];
    let topics =
        vec![QuorumRequestTopic { topic_name: "__cluster_metadata".to_owned(), partitions }];
    let request = DescribeQuorumRequest { topics };
    let response = ringlog_runtime::timeout(CONTROLLER_PATIENCE, remote.ask(&request)).await;
    response.ok()?.ok()?.topics.pop()?.partitions.pop().filter(|quorum| quorum.leader_id >= 0)
}

async fn show_nodes(survey: &Survey) {
    let mut shares: BTreeMap<i32, Share> =
        survey.nodes.keys().map(|&id| (id, Share::default())).collect();
    for (_, _, partition) in survey.partitions() {
        for &id in &partition.replicas {
            let share = shares.entry(id).or_default();
            share.replicas += 1;
            share.leaders += usize::from(partition.leader == id);
        }
    }
    for ((_, _, id), bytes) in survey.sizes().await {
        shares.entry(id).or_default().bytes += bytes;
    }
    let heading =
        ["NODE", "STATE", "ADDRESS", "RACK", "LEADERS", "REPLICAS", "SIZE"].map(str::to_owned);
    let rows = shares.iter().map(|(&id, share)| {
        let node = survey.nodes.get(&id);
        [
            id.to_string(),
            node.map_or("unregistered", |node| if node.is_up { "up" } else { "down" }).to_owned(),
            node.map_or("-", |node| &node.address).to_owned(),
            node.and_then(|node| node.rack.as_deref()).unwrap_or("-").to_owned(),
            share.leaders.to_string(),
            share.replicas.to_string(),
            if survey.is_up(id) { size_text(share.bytes) } else { "-".to_owned() },
        ]
    });
    let rows: Vec<_> = std::iter::once(heading).chain(rows).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    for row in &rows {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  "));
        say(cells.collect::<String>().trim_end());
    }
}

/// The replicas that should be in sync and are not. Those of a move that are still being filled are not expected to be.
fn lagging(partition: &Partition) -> Vec<i32> {
    let is_lagging = |id: &i32| !partition.isr.contains(id) && !partition.adding.contains(id);
    partition.replicas.iter().copied().filter(is_lagging).collect()
}

fn trouble(partition: &Partition) -> Option<Trouble> {
    if partition.leader == NO_LEADER {
        Some(Trouble::Offline)
    } else if !lagging(partition).is_empty() {
        Some(Trouble::UnderReplicated)
    } else {
        partition.is_moving().then_some(Trouble::Moving)
    }
}

fn explain(trouble: Trouble, partition: &Partition) -> String {
    match trouble {
        Trouble::Offline if !partition.eligible.is_empty() => {
            format!("is offline until one of these nodes is back: {}", listed(&partition.eligible))
        }
        Trouble::Offline if !partition.last_known.is_empty() => {
            format!("is offline until all of these nodes are back: {}", listed(&partition.last_known))
        }
        Trouble::Offline => {
            "is offline, and the replicas that held all its records are gone; it needs an unclean election".to_owned()
        }
        Trouble::UnderReplicated => format!(
            "is in sync on {}, but not on {}",
            listed(&partition.isr),
            listed(&lagging(partition))
        ),
        Trouble::Moving => format!("is moving to {}", listed(partition.target())),
    }
}
