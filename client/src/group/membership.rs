//! A consumer's place in its group. A background task joins and sends heartbeats; `poll` picks up
//! the changes that it announces. The task never gives up partitions of its own accord while the
//! application may be working on their records: it asks, and waits for `poll` to release them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::mem;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::heartbeat::HeartbeatRequest;
use ringlog_protocol::messages::leave_group::LeaveGroupRequest;
use ringlog_runtime::sync::Notify;
use ringlog_runtime::{sleep, spawn, timeout, timeout_at};

use super::join::{PartitionCounts, count_partitions, join};
use super::{Coordinator, Generation, Offsets};
use crate::error::{Error, Result};
use crate::{ConsumerConfig, TopicPartition};

enum Phase {
    /// The task's turn: commit these last offsets, then join.
    Joining(Offsets),
    /// `poll` has yet to see these partitions.
    Assigned(Vec<TopicPartition>),
    Stable,
    /// The group is rebalancing, and `poll` has yet to release the partitions.
    Revoking,
    /// The group has gone on without this member, and `poll` has yet to hear of it.
    Lost,
    Left,
}

/// What `poll` must act on. After `Revoked` and `Lost` it calls [`Membership::rejoin`].
pub enum Change {
    Assigned(Vec<TopicPartition>),
    Revoked,
    Lost,
}

pub struct Membership {
    coordinator: Rc<Coordinator>,
    config: Rc<ConsumerConfig>,
    topics: RefCell<BTreeSet<String>>,
    generation: RefCell<Generation>,
    phase: RefCell<Phase>,
    failure: Cell<Option<Error>>,
    /// When `poll` last returned; `None` while it runs.
    idle_since: Cell<Option<Instant>>,
    leaving: Cell<bool>,
    task_wake: Notify,
    poll_wake: Rc<Notify>,
}

impl Membership {
    pub fn start(
        coordinator: Rc<Coordinator>,
        config: Rc<ConsumerConfig>,
        topics: BTreeSet<String>,
        poll_wake: Rc<Notify>,
    ) -> Rc<Self> {
        let membership = Rc::new(Self {
            coordinator,
            config,
            topics: RefCell::new(topics),
            generation: RefCell::new(Generation::NONE),
            phase: RefCell::new(Phase::Joining(Offsets::new())),
            failure: Cell::new(None),
            idle_since: Cell::new(Some(Instant::now())),
            leaving: Cell::new(false),
            task_wake: Notify::new(),
            poll_wake,
        });
        spawn(membership.clone().run());
        membership
    }

    pub fn subscribe(&self, topics: BTreeSet<String>) {
        if *self.topics.borrow() != topics {
            self.topics.replace(topics);
            self.request_rejoin();
        }
    }

    pub fn set_polling(&self, polling: bool) {
        self.idle_since.set((!polling).then(Instant::now));
    }

    pub fn next_change(&self) -> Result<Option<Change>> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        let phase = &mut *self.phase.borrow_mut();
        Ok(match phase {
            Phase::Assigned(partitions) => {
                let partitions = mem::take(partitions);
                *phase = Phase::Stable;
                Some(Change::Assigned(partitions))
            }
            Phase::Revoking => Some(Change::Revoked),
            Phase::Lost => Some(Change::Lost),
            Phase::Joining(_) | Phase::Stable | Phase::Left => None,
        })
    }

    /// The partitions are released: commit `last_offsets`, and join again.
    pub fn rejoin(&self, last_offsets: Offsets) {
        self.enter(Phase::Joining(last_offsets));
    }

    /// The generation to commit in, while this member owns its partitions.
    pub fn owning_generation(&self) -> Result<Generation> {
        let code = match *self.phase.borrow() {
            Phase::Stable | Phase::Revoking => return Ok(self.generation.borrow().clone()),
            Phase::Joining(_) | Phase::Assigned(_) => ErrorCode::REBALANCE_IN_PROGRESS,
            Phase::Lost | Phase::Left => ErrorCode::UNKNOWN_MEMBER_ID,
        };
        let action = format_args!("commit for group {:?}", self.coordinator.group_id);
        Err(Error::broker(action, code, Some("the consumer no longer owns its partitions")))
    }

    /// Makes the task leave the group and end.
    pub fn leave(&self) {
        self.leaving.set(true);
        self.task_wake.notify();
    }

    pub async fn left(&self) {
        self.poll_wake.until(|| matches!(*self.phase.borrow(), Phase::Left)).await;
    }

    fn enter(&self, phase: Phase) {
        self.phase.replace(phase);
        self.task_wake.notify();
        self.poll_wake.notify();
    }

    fn is_joining(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Joining(_))
    }

    fn request_rejoin(&self) {
        let next = match *self.phase.borrow() {
            Phase::Stable => Phase::Revoking,
            Phase::Assigned(_) => Phase::Joining(Offsets::new()),
            _ => return,
        };
        self.enter(next);
    }

    async fn run(self: Rc<Self>) {
        let take_part = async {
            loop {
                self.task_wake.until(|| self.is_joining()).await;
                let assigned_counts = self.join().await;
                self.send_heartbeats(assigned_counts).await;
            }
        };
        self.task_wake.until(|| self.leaving.get()).or(take_part).await;
        if self.is_joining() {
            // The coordinator would not read LeaveGroup until it had answered the join.
            self.coordinator.disconnect();
        }
        self.commit_last_offsets().await;
        self.leave_group().await;
        self.enter(Phase::Left);
    }

    /// The offsets stay in place until the attempt ends, so leaving meanwhile does not lose them.
    async fn commit_last_offsets(&self) {
        let offsets = match &*self.phase.borrow() {
            Phase::Joining(offsets) if !offsets.is_empty() => offsets.clone(),
            _ => return,
        };
        let generation = self.generation.borrow().clone();
        let commit = async || self.coordinator.commit(&generation, &offsets).await;
        let cluster = &self.coordinator.cluster;
        let limit = cluster.config.connection.request_timeout;
        if let Err(failure) = cluster.retry(limit, "a commit", commit).await {
            tracing::warn!("records may be read again after this rebalance: {failure}");
        }
        self.phase.replace(Phase::Joining(Offsets::new()));
    }

    async fn join(&self) -> PartitionCounts {
        self.commit_last_offsets().await;
        let mut failures = 0_u32;
        loop {
            let topics = self.topics.borrow().clone();
            let failure =
                match join(&self.coordinator, &self.config, &topics, &self.generation).await {
                    Ok(_) if topics != *self.topics.borrow() => continue,
                    Ok(joined) => {
                        self.enter(Phase::Assigned(joined.partitions));
                        return joined.assigned_counts;
                    }
                    Err(failure) => failure,
                };
            match failure.wire_code() {
                Some(ErrorCode::REBALANCE_IN_PROGRESS | ErrorCode::ILLEGAL_GENERATION) => continue,
                Some(ErrorCode::UNKNOWN_MEMBER_ID) => {
                    drop(self.generation.replace(Generation::NONE))
                }
                _ if failure.is_retriable() => tracing::debug!("will try again: {failure}"),
                _ => {
                    self.failure.set(Some(failure));
                    self.poll_wake.notify();
                }
            }
            failures = failures.saturating_add(1);
            sleep(self.config.client.backoff(failures)).await;
        }
    }

    /// Sends heartbeats until `poll` releases the partitions, or they are lost.
    async fn send_heartbeats(&self, assigned_counts: PartitionCounts) {
        let config = &self.config;
        let (mut heard_at, mut counted_at) = (Instant::now(), Instant::now());
        let mut pause = config.heartbeat_interval;
        while timeout(pause, self.task_wake.until(|| self.is_joining())).await.is_err() {
            if self.idle_since.get().is_some_and(|since| since.elapsed() > config.max_poll_interval)
            {
                tracing::warn!(
                    "leaving the group: poll was not called within max.poll.interval.ms"
                );
                self.enter(Phase::Lost);
                return self.leave_group().await;
            }
            pause = config.heartbeat_interval;
            let session_end = heard_at + config.session_timeout;
            match timeout_at(session_end, self.heartbeat()).await {
                Ok(Ok(())) => heard_at = Instant::now(),
                Ok(Err(failure)) if failure.is_retriable() => pause = config.client.backoff(1),
                Ok(Err(failure)) => return self.lose(&failure),
                Err(_) => return self.lose(&"no heartbeat was answered within session.timeout.ms"),
            }
            // The leader alone knows what was assigned, so it alone can notice new partitions.
            let awaits_topic = assigned_counts.values().any(|&count| count == 0);
            if awaits_topic || counted_at.elapsed() >= config.client.metadata_max_age {
                counted_at = Instant::now();
                self.rebalance_if_changed(&assigned_counts).await;
            }
        }
    }

    fn lose(&self, reason: &dyn std::fmt::Display) {
        tracing::warn!("the consumer's partitions are lost: {reason}");
        self.coordinator.disconnect();
        if !self.is_joining() {
            self.enter(Phase::Lost);
        }
    }

    async fn heartbeat(&self) -> Result<()> {
        let Generation { id, member_id } = self.generation.borrow().clone();
        let request = HeartbeatRequest {
            group_id: self.coordinator.group_id.clone(),
            generation_id: id,
            member_id,
            ..Default::default()
        };
        let code = self.coordinator.ask(&request, Duration::ZERO).await?.error_code;
        if code == ErrorCode::REBALANCE_IN_PROGRESS {
            self.request_rejoin();
            return Ok(());
        }
        self.coordinator.check(code, "stay in")
    }

    async fn rebalance_if_changed(&self, assigned_counts: &PartitionCounts) {
        if assigned_counts.is_empty() {
            return;
        }
        let counting = count_partitions(&self.coordinator, &self.config, assigned_counts.keys());
        if let Ok(Ok(counts)) = timeout(self.config.heartbeat_interval, counting).await
            && counts != *assigned_counts
        {
            self.request_rejoin();
        }
    }

    /// One attempt: if it fails, the session runs out instead.
    async fn leave_group(&self) {
        let member_id = self.generation.replace(Generation::NONE).member_id;
        if member_id.is_empty() {
            return;
        }
        let group_id = self.coordinator.group_id.clone();
        let request = LeaveGroupRequest { group_id, member_id, ..Default::default() };
        if let Err(failure) = self.coordinator.ask(&request, Duration::ZERO).await {
            tracing::warn!("the group keeps this member until its session ends: {failure}");
        }
    }
}
