//! The producer's background task. It looks up topics and their leaders, starts a sender for each
//! leader, renews the producer id, gives up overdue batches, and ends the senders at the end.

use std::collections::BTreeSet;
use std::future::pending;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use ringlog_protocol::ProducerEpoch;
use ringlog_protocol::batch::ProducerStamp;
use ringlog_protocol::messages::init_producer_id::InitProducerIdRequest;
use ringlog_runtime::{sleep_until, spawn, timeout};

use super::sender::Sender;
use super::shared::Shared;
use crate::error::{Result, check};
use crate::net::{Cluster, Leaders};

/// Each look for overdue batches visits every partition, so nearby deadlines share one.
const EXPIRY_RESOLUTION: Duration = Duration::from_millis(50);

pub async fn run(shared: Rc<Shared>) {
    let is_finished = || shared.is_dropped.get() && shared.accumulator.borrow().is_empty();
    let tasks =
        refresh_leaders(&shared).or(expire(&shared)).or(add_partitions_to_transaction(&shared));
    shared.progress.until(is_finished).or(tasks).await;
    shared.accumulator.borrow_mut().retire_brokers();
}

/// Gets an id for an idempotent producer, as the stamp of its first batch.
pub async fn new_producer_id(cluster: &Cluster) -> Result<ProducerStamp> {
    let request = InitProducerIdRequest { transaction_timeout_ms: i32::MAX, ..Default::default() };
    let response = cluster.ask_any(&request).await?;
    check(response.error_code, "get a producer id")?;
    Ok(ProducerStamp {
        id: response.producer_id,
        epoch: ProducerEpoch(response.producer_epoch),
        base_sequence: 0,
    })
}

async fn expire(shared: &Shared) {
    loop {
        let cause = shared.last_error.borrow().clone();
        let (expired, next) =
            shared.accumulator.borrow_mut().expire(Instant::now(), cause.as_ref());
        shared.report(expired);
        sleep_until(next.max(Instant::now() + EXPIRY_RESOLUTION)).await;
    }
}

async fn refresh_leaders(shared: &Rc<Shared>) {
    let config = &shared.config.client;
    let metadata_update = shared.accumulator.borrow().metadata_update.clone();
    let mut failures = 0_u32;
    shared.new_lookup.wait().await;
    loop {
        let is_resolved = refresh_once(shared).await;
        failures = if is_resolved { 0 } else { failures.saturating_add(1) };
        let has_new_lookup =
            timeout(config.backoff(failures), shared.new_lookup.wait()).await.is_ok();
        if is_resolved && !has_new_lookup {
            let _ = timeout(
                config.metadata_max_age,
                metadata_update.wait().or(shared.new_lookup.wait()),
            )
            .await;
        }
    }
}

/// Says whether nothing is left waiting for a leader or an id.
async fn refresh_once(shared: &Rc<Shared>) -> bool {
    if shared.accumulator.borrow().needs_producer_id() {
        match new_producer_id(&shared.cluster).await {
            Ok(producer) => shared.accumulator.borrow_mut().set_producer_id(producer),
            Err(failure) => shared.request_metadata_update(&failure),
        }
    }
    let mut names = BTreeSet::from_iter(shared.accumulator.borrow_mut().topics.take_used());
    names.extend(shared.lookups.borrow().keys().cloned());
    if !names.is_empty() {
        let leaders = shared.cluster.leaders(&names, true).await;
        if let Ok(leaders) = &leaders {
            route(shared, &names, leaders);
        }
        complete_lookups(shared, &names, &leaders);
    }
    let accumulator = shared.accumulator.borrow();
    !accumulator.needs_producer_id()
        && !accumulator.topics.any_leaderless()
        && shared.lookups.borrow().is_empty()
}

fn route(shared: &Rc<Shared>, names: &BTreeSet<String>, leaders: &Leaders) {
    let topics = names.iter().map(|name| {
        let found =
            leaders.of_topic(name).map_err(|failure| shared.last_error.replace(Some(failure)));
        (name.as_str(), found.unwrap_or_default())
    });
    for broker in shared.accumulator.borrow_mut().route(topics) {
        spawn(Sender::new(shared.clone(), broker).run());
    }
}

fn complete_lookups(shared: &Shared, names: &BTreeSet<String>, leaders: &Result<Leaders>) {
    shared.lookups.borrow_mut().retain(|name, lookup| {
        if !names.contains(name) {
            return true;
        }
        let found = leaders.as_ref().map_err(Clone::clone).and_then(|all| all.of_topic(name));
        let may_pass = found.as_ref().is_err_and(|failure| failure.is_retriable());
        lookup.replace(Some(found.map(drop)));
        may_pass && Rc::strong_count(lookup) > 1
    });
    shared.lookup_done.notify();
}

/// Adds the partitions that batches are waiting for to the transaction, where brokers do not.
async fn add_partitions_to_transaction(shared: &Shared) {
    let Some(transactions) = &shared.transactions else { return pending().await };
    let wakeup = shared.accumulator.borrow().add_partitions.clone();
    loop {
        wakeup.wait().await;
        let (slots, names) = shared.accumulator.borrow_mut().take_new_partitions();
        if slots.is_empty() {
            continue;
        }
        transactions.mark_started();
        transactions.is_adding_partitions.set(true);
        match transactions.coordinator.add_partitions(&names).await {
            Ok(()) => shared.accumulator.borrow_mut().mark_added(&slots),
            Err(cause) => {
                transactions.record_failure(&cause, cause.is_timeout());
                shared.discard_unsent(&cause);
            }
        }
        transactions.is_adding_partitions.set(false);
        shared.progress.notify();
    }
}
