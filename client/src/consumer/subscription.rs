//! The half of [`Consumer`] that needs a `group.id`: subscribing, rebalances and commits.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Instant;

use ringlog_runtime::{spawn, timeout};

use super::{Consumer, Rebalance, RebalanceKind};
use crate::TopicPartition;
use crate::error::{Error, Result};
use crate::group::{
    Change, Coordinator, Generation, GroupMetadata, Membership, Offsets, checked_offsets,
};

impl Consumer {
    /// Joins the group named by `group.id`, to share the partitions of `topics` with its other
    /// members. It replaces an earlier subscription. Partitions arrive during [`poll`](Self::poll).
    ///
    /// ```
    /// use std::time::Duration;
    /// use ringlog_client::{Consumer, ConsumerConfig, runtime};
    /// # use ringlog_client::{Producer, ProducerConfig, ProducerRecord};
    /// # let data = tempfile::tempdir()?;
    /// # let settings = [("listeners", "PLAINTEXT://127.0.0.1:0"), ("log.dirs", data.path().to_str().unwrap()),
    /// #     ("group.initial.rebalance.delay.ms", "0")];
    /// # let broker = ringlog::Broker::start(ringlog::Config::from_settings(settings)?)?;
    /// # let bootstrap_servers = &broker.address().to_string();
    ///
    /// let mut config = ConsumerConfig::new(bootstrap_servers)?;
    /// config.set("group.id", "billing")?.set("auto.offset.reset", "earliest")?;
    /// config.set("enable.auto.commit", "false")?;
    ///
    /// runtime::block_on(async {
    /// #   let producer = Producer::connect(ProducerConfig::new(bootstrap_servers)?).await?;
    /// #   producer.send(ProducerRecord::new("orders", "2 lamps")).await?.await?;
    ///     let mut consumer = Consumer::connect(config).await?;
    ///     consumer.on_rebalance(|change| println!("{:?}: {:?}", change.kind(), change.partitions()));
    ///     consumer.subscribe(["orders"])?;
    ///
    ///     let records = consumer.poll(Duration::from_secs(60)).await?;
    ///     assert_eq!(records.iter().next().unwrap().value(), Some(&b"2 lamps"[..]));
    ///     consumer.commit().await?;
    ///     consumer.close().await
    /// })??;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn subscribe(&mut self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let coordinator = self.coordinator("subscribe")?.clone();
        let topics: BTreeSet<_> = topics.into_iter().map(|name| name.as_ref().to_owned()).collect();
        if topics.is_empty() {
            return Err(Error::Usage("subscribe needs at least one topic".to_owned()));
        }
        if let Some(membership) = &self.membership {
            membership.subscribe(topics);
        } else if self.shared.assignment.borrow().partitions.is_empty() {
            let (config, wake) = (self.shared.config.clone(), self.shared.poll_wake.clone());
            self.membership = Some(Membership::start(coordinator, config, topics, wake));
        } else {
            return Err(Error::Usage("a consumer that used assign cannot subscribe".to_owned()));
        }
        Ok(())
    }

    /// Sets what to call, from within [`poll`](Self::poll) and [`close`](Self::close), when the
    /// group gives or takes partitions. A rebalance revokes all of them and then assigns anew.
    pub fn on_rebalance(&mut self, callback: impl FnMut(&mut Rebalance<'_>) + 'static) {
        self.on_rebalance = Some(Box::new(callback));
    }

    /// Commits the position in each assigned partition: all that `poll` has returned.
    ///
    /// If the group has moved on meanwhile, the error's [code](Error::code) is
    /// `REBALANCE_IN_PROGRESS`, `ILLEGAL_GENERATION` or `UNKNOWN_MEMBER_ID`; carry on polling.
    pub async fn commit(&mut self) -> Result<()> {
        self.commit_offsets(self.positions()).await
    }

    /// What a producer needs to [commit this consumer's
    /// offsets](crate::Producer::send_offsets_to_transaction) in a transaction. It fails as
    /// [`commit`](Self::commit) does if the consumer no longer owns its partitions.
    pub fn group_metadata(&self) -> Result<GroupMetadata> {
        let group_id = self.coordinator("commit")?.group_id.clone();
        Ok(GroupMetadata { group_id, generation: self.generation()? })
    }

    /// Commits these offsets. Each is that of the next record to read, one past the last processed.
    pub async fn commit_offsets(
        &mut self,
        offsets: impl IntoIterator<Item = (TopicPartition, i64)>,
    ) -> Result<()> {
        let coordinator = self.coordinator("commit")?;
        let offsets = checked_offsets(offsets)?;
        if offsets.is_empty() {
            return Ok(());
        }
        let commit = async || {
            self.auto_commit.ended.until(|| !self.auto_commit.is_running.get()).await;
            coordinator.commit(&self.generation()?, &offsets).await
        };
        self.shared.cluster.retry(self.shared.config.api_timeout, "a commit", commit).await
    }

    /// Commits the positions if `enable.auto.commit` is on, and leaves the group, so that the other
    /// members take over at once. A consumer that is merely dropped commits nothing.
    pub async fn close(mut self) -> Result<()> {
        let mut outcome = Ok(());
        if self.shared.coordinator.is_some() {
            let last_offsets = match self.generation() {
                Ok(_) => self.release(RebalanceKind::Revoked),
                Err(_) => self.release(RebalanceKind::Lost),
            };
            outcome = self.commit_offsets(last_offsets).await;
        }
        if let Some(membership) = &self.membership {
            membership.leave();
            let limit = self.shared.config.client.connection.request_timeout;
            let left = timeout(limit.duration, membership.left()).await;
            outcome = outcome.and(left.map_err(|_| limit.exceeded("the group's leave", None)));
        }
        outcome
    }

    fn coordinator(&self, action: &str) -> Result<&Rc<Coordinator>> {
        let missing = || Error::Usage(format!("a consumer needs a group.id to {action}"));
        self.shared.coordinator.as_ref().ok_or_else(missing)
    }

    fn generation(&self) -> Result<Generation> {
        self.membership.as_ref().map_or(Ok(Generation::NONE), |m| m.owning_generation())
    }

    /// Acts on what the membership has announced.
    pub(super) fn follow_group(&mut self) -> Result<()> {
        let Some(membership) = self.membership.clone() else { return Ok(()) };
        match membership.next_change()? {
            Some(Change::Assigned(partitions)) => {
                self.shared.assignment.borrow_mut().assign(partitions.iter().cloned());
                self.call_back(RebalanceKind::Assigned, &partitions);
                self.shared.positions_changed();
            }
            Some(Change::Revoked) => membership.rejoin(self.release(RebalanceKind::Revoked)),
            Some(Change::Lost) => membership.rejoin(self.release(RebalanceKind::Lost)),
            None => {}
        }
        Ok(())
    }

    /// Drops all partitions, and gives the offsets to commit for them.
    fn release(&mut self, kind: RebalanceKind) -> Offsets {
        let mut offsets = Offsets::new();
        if self.shared.config.auto_commit {
            offsets = self.shared.assignment.borrow().positions();
        }
        let partitions = self.assignment();
        if self.membership.is_some() && !partitions.is_empty() {
            offsets.extend(self.call_back(kind, &partitions));
        }
        self.shared.assignment.borrow_mut().assign([]);
        self.shared.positions_changed();
        if kind == RebalanceKind::Revoked { offsets } else { Offsets::new() }
    }

    fn call_back(&mut self, kind: RebalanceKind, partitions: &[TopicPartition]) -> Offsets {
        let Some(callback) = &mut self.on_rebalance else { return Offsets::new() };
        let assignment = &mut self.shared.assignment.borrow_mut();
        let mut rebalance = Rebalance { kind, partitions, assignment, commits: Offsets::new() };
        callback(&mut rebalance);
        rebalance.commits
    }

    /// Starts an automatic commit if one is due. Calling `poll` again is the application's word
    /// that it has dealt with all that was returned before, so this runs before records are taken.
    pub(super) fn auto_commit_if_due(&mut self, now: Instant) {
        if self.next_auto_commit.is_none_or(|due| now < due) {
            return;
        }
        self.next_auto_commit = Some(now + self.shared.config.auto_commit_interval);
        let positions = self.shared.assignment.borrow().positions();
        let (Some(coordinator), Ok(generation)) =
            (self.shared.coordinator.clone(), self.generation())
        else {
            return;
        };
        if positions.is_empty() || self.auto_commit.is_running.replace(true) {
            return;
        }
        let auto_commit = self.auto_commit.clone();
        spawn(async move {
            if let Err(failure) = coordinator.commit(&generation, &positions).await {
                tracing::warn!("an automatic commit failed: {failure}");
            }
            auto_commit.is_running.set(false);
            auto_commit.ended.notify();
        });
    }
}
