//! `ringlog cluster rebalance` and `drain`: starts the planned moves, follows them to their end, and tidies up. The
//! cluster does the work, so the command can be interrupted, and run again to carry on.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use ringlog_controller::balancer::{Goal, Move, plan};
use ringlog_format::units::{counted, fixed_size};
use ringlog_metadata::{NO_LEADER, PartitionState};
use ringlog_protocol::messages::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use ringlog_protocol::messages::elect_leaders::{ElectLeadersRequest, TopicPartitions};
use ringlog_protocol::messages::unregister_broker::UnregisterBrokerRequest;
use ringlog_protocol::{ErrorCode, NodeId};

use super::state::{ClusterState, Sizes, ongoing_reassignments};
use super::{Failure, comma_separated, print_line, throttle};
use crate::client::Client;
use crate::errors::{check, check_response};
use crate::output::Confirmation;

/// Keeps the controller's work on each request to some milliseconds.
const PARTITIONS_PER_REQUEST: usize = 5000;
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(super) struct Options {
    /// Copy no more than this many bytes a second to or from any node, as in 50M
    #[arg(long, value_name = "RATE", value_parser = throttle::parse_rate)]
    throttle: Option<u64>,
    /// Show the moves, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

pub async fn run(client: &Client, goal: &Goal, options: &Options) -> Result<ExitCode, Failure> {
    let cluster = ClusterState::fetch(client).await?;
    let moves = plan(&cluster.model(), goal)?;
    if let Some(Move { topic, index, .. }) = moves.iter().find(|it| it.from.leader == NO_LEADER) {
        return Err(format!(
            "{topic}-{index} has no leader to copy it from. See: ringlog cluster status"
        )
        .into());
    }
    if options.dry_run {
        for Move { topic, index, from, to } in &moves {
            print_line(format!(
                "{topic}-{index}: {} -> {}",
                comma_separated(&from.replicas),
                comma_separated(to)
            ));
        }
    }
    let (_, bytes) = copied(&moves, &cluster, &cluster.sizes(client).await);
    print_line(format!("Partitions to change: {}. To copy: {}.", moves.len(), fixed_size(bytes)));
    if options.dry_run {
        return Ok(ExitCode::SUCCESS);
    }

    confirm_fewer_replicas(&moves, options.confirmation)?;
    if options.throttle.is_some() {
        let topics: BTreeSet<_> = moves.iter().map(|it| it.topic).collect();
        throttle::set(client, &cluster, topics.into_iter(), options.throttle).await?;
    }
    for moves in moves.chunks(PARTITIONS_PER_REQUEST) {
        start(client, moves).await?;
    }
    let after = await_reassignments(client, &moves).await?;
    if options.throttle.is_some() {
        // An interrupted run may have throttled topics whose moves have ended since.
        let topics = after.topics.keys().map(String::as_str).filter(|name| goal.covers(name));
        throttle::set(client, &after, topics, None).await?;
    }
    if let Some(Move { topic, index, .. }) =
        moves.iter().find(|it| current_state(it, &after).is_some_and(|now| now.replicas != it.to))
    {
        return Err(format!(
            "the move of {topic}-{index} was cancelled or changed by someone else"
        )
        .into());
    }
    match *goal {
        Goal::Balance { .. } => elect_preferred_leaders(client, &after, goal).await?,
        Goal::Drain(id) => unregister(client, &after, id).await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Asks before copies are deleted that nothing replaces. Those that an earlier run is already deleting do not count.
fn confirm_fewer_replicas(moves: &[Move<'_>], confirmation: Confirmation) -> Result<(), Failure> {
    let count_before = |it: &Move<'_>| it.from.target().len();
    let shrinking: Vec<_> = moves.iter().filter(|it| it.to.len() < count_before(it)).collect();
    if shrinking.is_empty() {
        return Ok(());
    }
    let lines = shrinking.chunk_by(|a, b| a.topic == b.topic).map(|of_topic| {
        let (topic, partitions) = (of_topic[0].topic, counted(of_topic.len(), "partition"));
        let (before, after) = (count_before(of_topic[0]), of_topic[0].to.len());
        format!("  {topic}: {partitions}, from {before} replicas to {after}")
    });
    confirmation
        .confirm(["This deletes copies of records, for good:".to_owned()].into_iter().chain(lines))
}

async fn start(client: &Client, moves: &[Move<'_>]) -> Result<(), Failure> {
    let topics = moves.chunk_by(|a, b| a.topic == b.topic).map(|moves| ReassignableTopic {
        name: moves[0].topic.to_owned(),
        partitions: (moves.iter())
            .map(|it| ReassignablePartition {
                partition_index: it.index,
                replicas: Some(NodeId::to_wire(&it.to)),
            })
            .collect(),
    });
    let request =
        AlterPartitionReassignmentsRequest { topics: topics.collect(), ..Default::default() };
    let response = client.call(&request, "start the moves").await?;
    for topic in response.responses {
        for it in topic
            .partitions
            .iter()
            .filter(|it| it.error_code != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
        {
            let action = format!("move {}-{}", topic.name, it.partition_index);
            check(it.error_code, it.error_message.as_deref(), &action)?;
        }
    }
    Ok(())
}

/// Waits until none of `moves` is in progress, and returns the cluster as it is then.
async fn await_reassignments(client: &Client, moves: &[Move<'_>]) -> Result<ClusterState, Failure> {
    let ours: BTreeSet<_> = moves.iter().map(|it| (it.topic, it.index)).collect();
    let (mut reported_at, mut last_report) = (Instant::now(), String::new());
    loop {
        let in_progress = ongoing_reassignments(client).await?;
        let all = in_progress
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|it| (&*topic.name, it.partition_index)));
        let left = all.filter(|key| ours.contains(key)).count();
        if left == 0 {
            return ClusterState::fetch(client).await;
        }
        if reported_at.elapsed() >= PROGRESS_INTERVAL {
            let cluster = ClusterState::fetch(client).await?;
            let report = progress(client, moves, left, &cluster).await;
            if report != last_report {
                print_line(&report);
            }
            (reported_at, last_report) = (Instant::now(), report);
        }
        ringlog_runtime::sleep(POLL_INTERVAL).await;
    }
}

async fn progress(
    client: &Client,
    moves: &[Move<'_>],
    left: usize,
    cluster: &ClusterState,
) -> String {
    let (done, total) = copied(moves, cluster, &cluster.sizes(client).await);
    let (count, done, total) = (moves.len(), fixed_size(done), fixed_size(total));
    let report = format!("{} of {count} partitions done, {done} of {total} copied", count - left);
    let waiting = moves
        .iter()
        .filter(|it| current_state(it, cluster).is_some_and(PartitionState::is_reassigning));
    let down: BTreeSet<_> =
        waiting.flat_map(|it| &it.to).copied().filter(|&id| !cluster.is_up(id)).collect();
    match down.is_empty() {
        true => report,
        false => {
            format!("{report}; these nodes are down: {}", comma_separated(&Vec::from_iter(down)))
        }
    }
}

/// The bytes that the new replicas have, and those that they are to have.
fn copied(moves: &[Move<'_>], cluster: &ClusterState, sizes: &Sizes) -> (u64, u64) {
    let (mut done, mut total) = (0, 0);
    for it in moves {
        let key = (it.topic.to_owned(), it.index);
        let size_on = |id| sizes.get(&id).and_then(|own| own.get(&key)).copied().unwrap_or(0);
        let whole = current_state(it, cluster).map_or(0, |now| size_on(now.leader));
        for id in it.added_replicas() {
            done += size_on(id).min(whole);
            total += whole;
        }
    }
    (done, total)
}

/// `None` if the topic has been deleted meanwhile.
fn current_state<'a>(planned: &Move<'_>, cluster: &'a ClusterState) -> Option<&'a PartitionState> {
    cluster.topics.get(planned.topic)?.get(planned.index as usize)
}

async fn elect_preferred_leaders(
    client: &Client,
    cluster: &ClusterState,
    goal: &Goal,
) -> Result<(), Failure> {
    let displaced: Vec<_> = cluster
        .partitions()
        .filter(|(topic, _, it)| goal.covers(topic) && it.is_imbalanced())
        .collect();
    let mut waiting = 0;
    for displaced in displaced.chunks(PARTITIONS_PER_REQUEST) {
        let topics = displaced.chunk_by(|a, b| a.0 == b.0).map(|of_topic| TopicPartitions {
            topic: of_topic[0].0.to_owned(),
            partitions: of_topic.iter().map(|&(_, index, _)| index).collect(),
        });
        let request =
            ElectLeadersRequest { topic_partitions: Some(topics.collect()), ..Default::default() };
        let response = client.call(&request, "elect the preferred leaders").await?;
        let results = response.replica_election_results.iter().flat_map(|it| &it.partition_result);
        waiting +=
            results.filter(|it| it.error_code == ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE).count();
    }
    match waiting {
        0 => print_line("Balanced."),
        _ => print_line(format!(
            "Balanced, but the preferred leaders of {waiting} partitions are not in sync yet."
        )),
    }
    Ok(())
}

async fn unregister(client: &Client, cluster: &ClusterState, id: NodeId) -> Result<(), Failure> {
    if let Some((topic, index, _)) =
        cluster.partitions().find(|(_, _, it)| it.replicas.contains(&id))
    {
        return Err(
            format!("{topic}-{index} was placed on node {id} meanwhile; run this again").into()
        );
    }
    if cluster.is_up(id) {
        print_line(format!(
            "Node {id} holds no replicas. To take it out of the cluster, stop it and run this again."
        ));
        return Ok(());
    }
    let response = client.send(&UnregisterBrokerRequest { broker_id: id.0 }).await?;
    if response.error_code != ErrorCode::BROKER_ID_NOT_REGISTERED {
        check_response(response, &format!("unregister node {id}"))?;
    }
    print_line(format!("Node {id} holds no replicas, and is no longer a broker of the cluster."));
    Ok(())
}
