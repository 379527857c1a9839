//! `ringlog cluster rebalance` and `drain`: starts the planned moves, follows them to their end, and tidies up. The
//! cluster does the work, so the command can be interrupted, and run again to carry on.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use ringlog_format::units::{counted, fixed_size};
use ringlog_metadata::{NO_LEADER, Partition};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use ringlog_protocol::messages::elect_leaders::{ElectLeadersRequest, TopicPartitions};
use ringlog_protocol::messages::unregister_broker::UnregisterBrokerRequest;

use super::plan::{Goal, Move, plan, without};
use super::survey::{Sizes, Survey, moves_in_progress};
use super::{Failure, listed, say, throttle};
use crate::advice::{check, check_response};
use crate::output::Consent;
use crate::remote::Remote;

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
    consent: Consent,
}

pub async fn run(remote: &Remote, goal: &Goal, options: &Options) -> Result<ExitCode, Failure> {
    let survey = Survey::take(remote).await?;
    let moves = plan(&survey, goal)?;
    if let Some(Move { topic, index, .. }) = moves.iter().find(|it| it.from.leader == NO_LEADER) {
        return Err(format!(
            "{topic}-{index} has no leader to copy it from. See: ringlog cluster status"
        )
        .into());
    }
    if options.dry_run {
        for Move { topic, index, from, to } in &moves {
            say(format!("{topic}-{index}: {} -> {}", listed(&from.replicas), listed(to)));
        }
    }
    let (_, bytes) = copied(&moves, &survey, &survey.sizes(remote).await);
    say(format!("Partitions to change: {}. To copy: {}.", moves.len(), fixed_size(bytes)));
    if options.dry_run {
        return Ok(ExitCode::SUCCESS);
    }

    confirm_fewer_replicas(&moves, options.consent)?;
    if options.throttle.is_some() {
        let topics: BTreeSet<_> = moves.iter().map(|it| it.topic).collect();
        throttle::set(remote, &survey, topics.into_iter(), options.throttle).await?;
    }
    for moves in moves.chunks(PARTITIONS_PER_REQUEST) {
        start(remote, moves).await?;
    }
    let after = follow(remote, &moves).await?;
    if options.throttle.is_some() {
        // An interrupted run may have throttled topics whose moves have ended since.
        let topics = after.topics.keys().map(String::as_str).filter(|name| goal.covers(name));
        throttle::set(remote, &after, topics, None).await?;
    }
    if let Some(Move { topic, index, .. }) =
        moves.iter().find(|it| state(it, &after).is_some_and(|now| now.replicas != it.to))
    {
        return Err(format!(
            "the move of {topic}-{index} was cancelled or changed by someone else"
        )
        .into());
    }
    match *goal {
        Goal::Balance { .. } => prefer_leaders(remote, &after, goal).await?,
        Goal::Drain(id) => retire(remote, &after, id).await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Asks before copies are deleted that nothing replaces. Those that an earlier run is already deleting do not count.
fn confirm_fewer_replicas(moves: &[Move<'_>], consent: Consent) -> Result<(), Failure> {
    let count_before = |it: &Move<'_>| without(&it.from.replicas, &it.from.removing).len();
    let shrinking: Vec<_> = moves.iter().filter(|it| it.to.len() < count_before(it)).collect();
    if shrinking.is_empty() {
        return Ok(());
    }
    let lines = shrinking.chunk_by(|a, b| a.topic == b.topic).map(|of_topic| {
        let (topic, partitions) = (of_topic[0].topic, counted(of_topic.len(), "partition"));
        let (before, after) = (count_before(of_topic[0]), of_topic[0].to.len());
        format!("  {topic}: {partitions}, from {before} replicas to {after}")
    });
    consent
        .confirm(["This deletes copies of records, for good:".to_owned()].into_iter().chain(lines))
}

async fn start(remote: &Remote, moves: &[Move<'_>]) -> Result<(), Failure> {
    let topics = moves.chunk_by(|a, b| a.topic == b.topic).map(|moves| ReassignableTopic {
        name: moves[0].topic.to_owned(),
        partitions: (moves.iter())
            .map(|it| ReassignablePartition {
                partition_index: it.index,
                replicas: Some(it.to.clone()),
            })
            .collect(),
    });
    let request =
        AlterPartitionReassignmentsRequest { topics: topics.collect(), ..Default::default() };
    let response = remote.call(&request, "start the moves").await?;
    for topic in response.responses {
        for it in topic
            .partitions
            .iter()
            .filter(|it| it.error_code != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
        {
            let what = format!("move {}-{}", topic.name, it.partition_index);
            check(it.error_code, it.error_message.as_deref(), &what)?;
        }
    }
    Ok(())
}

/// Waits until none of `moves` is in progress, and returns the cluster as it is then.
async fn follow(remote: &Remote, moves: &[Move<'_>]) -> Result<Survey, Failure> {
    let ours: BTreeSet<_> = moves.iter().map(|it| (it.topic, it.index)).collect();
    let (mut reported_at, mut last_report) = (Instant::now(), String::new());
    loop {
        let in_progress = moves_in_progress(remote).await?;
        let all = in_progress
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|it| (&*topic.name, it.partition_index)));
        let left = all.filter(|key| ours.contains(key)).count();
        if left == 0 {
            return Survey::take(remote).await;
        }
        if reported_at.elapsed() >= PROGRESS_INTERVAL {
            let survey = Survey::take(remote).await?;
            let report = progress(remote, moves, left, &survey).await;
            if report != last_report {
                say(&report);
            }
            (reported_at, last_report) = (Instant::now(), report);
        }
        ringlog_runtime::sleep(POLL_INTERVAL).await;
    }
}

async fn progress(remote: &Remote, moves: &[Move<'_>], left: usize, survey: &Survey) -> String {
    let (done, total) = copied(moves, survey, &survey.sizes(remote).await);
    let (count, done, total) = (moves.len(), fixed_size(done), fixed_size(total));
    let report = format!("{} of {count} partitions done, {done} of {total} copied", count - left);
    let waiting = moves.iter().filter(|it| state(it, survey).is_some_and(Partition::is_moving));
    let down: BTreeSet<_> =
        waiting.flat_map(|it| &it.to).copied().filter(|&id| !survey.is_up(id)).collect();
    match down.is_empty() {
        true => report,
        false => format!("{report}; these nodes are down: {}", listed(&Vec::from_iter(down))),
    }
}

/// The bytes that the new replicas have, and those that they are to have.
fn copied(moves: &[Move<'_>], survey: &Survey, sizes: &Sizes) -> (u64, u64) {
    let (mut done, mut total) = (0, 0);
    for it in moves {
        let key = (it.topic.to_owned(), it.index);
        let size_on = |id| sizes.get(&id).and_then(|own| own.get(&key)).copied().unwrap_or(0);
        let whole = state(it, survey).map_or(0, |now| size_on(now.leader));
        for id in without(&it.to, &without(&it.from.replicas, &it.from.adding)) {
            done += size_on(id).min(whole);
            total += whole;
        }
    }
    (done, total)
}

/// `None` if the topic has been deleted meanwhile.
fn state<'a>(planned: &Move<'_>, survey: &'a Survey) -> Option<&'a Partition> {
    survey.topics.get(planned.topic)?.get(planned.index as usize)
}

async fn prefer_leaders(remote: &Remote, survey: &Survey, goal: &Goal) -> Result<(), Failure> {
    let displaced: Vec<_> = survey
        .partitions()
        .filter(|(topic, _, it)| goal.covers(topic) && it.is_displaced())
        .collect();
    let mut waiting = 0;
    for displaced in displaced.chunks(PARTITIONS_PER_REQUEST) {
        let topics = displaced.chunk_by(|a, b| a.0 == b.0).map(|of_topic| TopicPartitions {
            topic: of_topic[0].0.to_owned(),
            partitions: of_topic.iter().map(|&(_, index, _)| index).collect(),
        });
        let request =
            ElectLeadersRequest { topic_partitions: Some(topics.collect()), ..Default::default() };
        let response = remote.call(&request, "elect the preferred leaders").await?;
        let results = response.replica_election_results.iter().flat_map(|it| &it.partition_result);
        waiting +=
            results.filter(|it| it.error_code == ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE).count();
    }
    match waiting {
        0 => say("Balanced."),
        _ => say(format!(
            "Balanced, but the preferred leaders of {waiting} partitions are not in sync yet."
        )),
    }
    Ok(())
}

async fn retire(remote: &Remote, survey: &Survey, id: i32) -> Result<(), Failure> {
    if let Some((topic, index, _)) =
        survey.partitions().find(|(_, _, it)| it.replicas.contains(&id))
    {
        return Err(
            format!("{topic}-{index} was placed on node {id} meanwhile; run this again").into()
        );
    }
    if survey.is_up(id) {
        say(format!(
            "Node {id} holds no replicas. To take it out of the cluster, stop it and run this again."
        ));
        return Ok(());
    }
    let response = remote.send(&UnregisterBrokerRequest { broker_id: id }).await?;
    if response.error_code != ErrorCode::BROKER_ID_NOT_REGISTERED {
        check_response(response, &format!("unregister node {id}"))?;
    }
    say(format!("Node {id} holds no replicas, and is no longer a broker of the cluster."));
    Ok(())
}
