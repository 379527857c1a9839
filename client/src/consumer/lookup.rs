//! The task that gets partitions ready to be fetched: it finds their leaders, their committed
//! offsets and the offsets of seeks, and starts a fetcher for each leader.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures_lite::FutureExt;
use ringlog_runtime::{sleep, timeout};

use super::assignment::{FetchState, Partition};
use super::fetcher;
use super::shared::Shared;
use crate::TopicPartition;
use crate::error::Result;
use crate::net::look_up_offsets;

pub async fn run(shared: Rc<Shared>) {
    let config = &shared.config.client;
    let lookup_needed = async {
        let mut failures = 0_u32;
        loop {
            let mut is_settled = true;
            // One after the other, whatever fails: some partitions may get through all three.
            for step in [
                find_leaders(&shared).await,
                find_committed(&shared).await,
                find_offsets(&shared).await,
            ] {
                is_settled &= step.map_err(|failure| shared.record_failure(failure)).is_ok();
            }
            shared.fetcher_wake.notify();
            shared.poll_wake.notify();
            if is_settled {
                failures = 0;
                shared.lookup_needed.wait().await;
            } else {
                failures = failures.saturating_add(1);
                // New work cuts a long back-off short, though not to nothing.
                let _ = timeout(config.backoff(failures), shared.lookup_needed.wait()).await;
                sleep(config.backoff(1) / 2).await;
            }
        }
    };
    shared.until_dropped().or(lookup_needed).await;
}

fn partitions_where(shared: &Shared, test: impl Fn(&Partition) -> bool) -> Vec<TopicPartition> {
    let assignment = shared.assignment.borrow();
    let found = assignment.partitions.iter().filter(|(_, partition)| test(partition));
    found.map(|(name, _)| name.clone()).collect()
}

async fn find_leaders(shared: &Rc<Shared>) -> Result<()> {
    let leaderless = partitions_where(shared, |partition| partition.leader.is_none());
    if leaderless.is_empty() {
        return Ok(());
    }
    let topics: BTreeSet<_> = leaderless.iter().map(TopicPartition::topic).collect();
    let leaders = shared.cluster.leaders(topics, shared.config.auto_create_topics).await?;
    let mut outcome = Ok(());
    for name in &leaderless {
        let partitions = &mut shared.assignment.borrow_mut().partitions;
        match (partitions.get_mut(name), leaders.of(name)) {
            (Some(partition), Ok(leader)) => {
                fetcher::ensure(shared, partition.leader.insert(leader))
            }
            (Some(_), Err(failure)) => outcome = Err(failure),
            (None, _) => {}
        }
    }
    outcome
}

async fn find_committed(shared: &Shared) -> Result<()> {
    let wanted =
        partitions_where(shared, |partition| partition.fetch_state == FetchState::Committed);
    let Some(coordinator) = shared.coordinator.as_ref().filter(|_| !wanted.is_empty()) else {
        return Ok(());
    };
    let requested_at = shared.assignment.borrow().version;
    let committed = coordinator.committed(Some(&wanted)).await?;
    let assignment = &mut *shared.assignment.borrow_mut();
    for name in &wanted {
        match (assignment.unchanged_since(name, requested_at), committed.get(name)) {
            (Some(partition), Some(&offset)) => partition.fetch_state = FetchState::at(offset),
            (Some(_), None) => assignment.reset(name),
            (None, _) => {}
        }
    }
    Ok(())
}

async fn find_offsets(shared: &Shared) -> Result<()> {
    let (requested_at, wanted) = {
        let assignment = shared.assignment.borrow();
        let wanted = assignment.partitions.iter().filter_map(|(name, partition)| {
            let FetchState::Seeking(position) = partition.fetch_state else { return None };
            Some((partition.leader.clone()?, name.clone(), position))
        });
        (assignment.version, wanted.collect::<Vec<_>>())
    };
    let answers = look_up_offsets(&shared.cluster, shared.config.isolation, wanted).await;
    let assignment = &mut *shared.assignment.borrow_mut();
    let mut outcome = Ok(());
    for (name, answer) in answers {
        match (assignment.unchanged_since(&name, requested_at), answer) {
            (Some(partition), Ok(offset)) => partition.fetch_state = FetchState::at(offset),
            (Some(partition), Err(failure)) => {
                partition.leader = None;
                outcome = Err(failure);
            }
            (None, _) => {}
        }
    }
    outcome
}
