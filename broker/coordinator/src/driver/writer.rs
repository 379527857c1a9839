//! The one task that reads and writes a coordinator's log. It loads a coordinator whenever the partition
//! is led here, and stores its output until the leader changes or a write fails. The coordinator is
//! then ahead of the log, so it is given up, and the next one is read back from what was stored.

use std::mem;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::FutureExt;
use ringlog_common::log_limited;
use ringlog_protocol::{ErrorCode, LeaderEpoch};
use ringlog_replica::ReplicaError;
use ringlog_runtime::{sleep, timeout};
use ringlog_shard::{Acks, PartitionError, Shard};
use ringlog_storage::Origin;

use super::context::{ActiveCoordinator, CoordinatorContext, DeferredReply, State};
use super::hosted::HostedCoordinator;
use super::load::{LoadError, load};

/// How long requests wait for a load before they are told that it is in progress. Most loads take
/// far less, and then no client has to back off.
const LOAD_TIMEOUT: Duration = Duration::from_secs(2);

/// Keeps a full disk from turning into a loop of failed writes and reloads.
const PAUSE_AFTER_FAILED_WRITE: Duration = Duration::from_millis(250);

/// A log that cannot be read usually needs an operator.
const PAUSE_AFTER_FAILED_LOAD: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("cannot load it: {0}")]
    Load(LoadError),
    #[error("cannot write to it: {0}")]
    Write(PartitionError),
}

impl<M: HostedCoordinator> CoordinatorContext<M> {
    pub(super) async fn keep_serving(self: Rc<Self>, shard: Rc<Shard>) {
        while !shard.is_stopping() {
            self.changed.until(|| self.leader_epoch.get().is_some()).await;
            let Some(leader_epoch) = self.leader_epoch.get() else { continue };
            let generation = self.generation.get();
            let served = match self.load(&shard, leader_epoch, generation).await {
                Ok(()) => {
                    self.write(&shard, leader_epoch, generation).await.map_err(Failure::Write)
                }
                Err(error) => Err(Failure::Load(error)),
            };
            // In a new generation, a failure was only the news of it arriving early.
            if let Err(failure) = served
                && self.generation.get() == generation
            {
                self.recover(&shard, leader_epoch, failure).await;
            }
        }
    }

    /// Gives the coordinator up, and pauses unless the partition's leader changes.
    async fn recover(&self, shard: &Shard, leader_epoch: LeaderEpoch, failure: Failure) {
        self.start_over();
        let pause = match failure {
            Failure::Write(_) => PAUSE_AFTER_FAILED_WRITE,
            Failure::Load(_) => {
                self.enter(State::Refusing(ErrorCode::COORDINATOR_NOT_AVAILABLE));
                PAUSE_AFTER_FAILED_LOAD
            }
        };
        if self.check_leads(shard, leader_epoch).is_ok() && !shard.is_stopping() {
            log_limited!(error, "the coordinator of {}-{} {failure}", M::TOPIC, self.key.index);
        }
        let generation = self.generation.get();
        let _ = timeout(pause, self.changed.until(|| self.generation.get() != generation)).await;
    }

    async fn load(
        &self,
        shard: &Shard,
        leader_epoch: LeaderEpoch,
        generation: u64,
    ) -> Result<(), LoadError> {
        let time_out = async {
            sleep(LOAD_TIMEOUT).await;
            if self.leader_epoch.get().is_some() {
                self.enter(State::Refusing(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS));
            }
            std::future::pending().await
        };
        let replay = load(shard, self.key).or(time_out).await?;
        self.check_leads(shard, leader_epoch)?;
        if self.generation.get() == generation {
            let machine = M::take_over(replay, shard, leader_epoch, self.now());
            self.enter(State::Serving(Box::new(machine)));
        }
        Ok(())
    }

    /// Ends with the generation, or with the first write that fails.
    async fn write(
        self: &Rc<Self>,
        shard: &Rc<Shard>,
        leader_epoch: LeaderEpoch,
        generation: u64,
    ) -> Result<(), PartitionError> {
        // Swapped with `self.deferred` in each round, so that neither has to grow again.
        let mut released = Vec::new();
        let is_over = || self.generation.get() != generation;
        loop {
            self.changed.until(|| self.is_busy.get() || is_over()).await;
            let Some(output) = self.if_serving(M::take_output) else { return Ok(()) };
            mem::swap(&mut released, &mut self.deferred.borrow_mut());

            let stored = self.append(shard, leader_epoch, output.batches).await;
            let result = stored.as_ref().copied().or(Err(ErrorCode::NOT_COORDINATOR));
            released.drain(..).for_each(|deferred: DeferredReply| deferred(result));
            if stored.is_err() || is_over() {
                return stored;
            }
            for effect in output.effects {
                (self.run_effect)(effect, ActiveCoordinator { context: self.clone(), generation });
            }
            for (token, reply) in output.replies {
                let parked = self.parked.borrow_mut().remove(&token);
                parked.expect("a token is answered once").send(Ok(reply));
            }
            // More may have come during the write.
            self.is_busy.set(!self.deferred.borrow().is_empty());
            self.if_serving(|_, _| {});
        }
    }

    /// One batch at a time, because a later one must not be stored if an earlier one is refused.
    /// The replicas that have the last have them all.
    async fn append(
        &self,
        shard: &Rc<Shard>,
        leader_epoch: LeaderEpoch,
        batches: Vec<Bytes>,
    ) -> Result<(), PartitionError> {
        let mut batches = batches.into_iter();
        while let Some(batch) = batches.next() {
            self.check_leads(shard, leader_epoch)?;
            let acks = if batches.len() == 0 { Acks::INTERNAL } else { Acks::Leader };
            let mut results =
                shard.append_own([(self.key, batch, Origin::Coordinator)], acks).await.results;
            results.pop().expect("one result for each batch")?;
        }
        Ok(())
    }

    /// The replica learns of a new leader before its context does.
    fn check_leads(&self, shard: &Shard, leader_epoch: LeaderEpoch) -> Result<(), PartitionError> {
        match shard.led_partition(self.key)?.leader_epoch() == leader_epoch {
            true => Ok(()),
            false => Err(ReplicaError::NotLeader.into()),
        }
    }
}
