//! The consumer. Background tasks find offsets and fetch; [`Consumer::poll`] hands out what they
//! have brought, and is the only place where the set of partitions changes under the application.

mod aborted;
mod assignment;
mod fetcher;
mod lookup;
mod poll;
mod rebalance;
mod records;
mod shared;
mod subscription;
mod truncation;

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;
use std::time::Instant;

use ringlog_runtime::{spawn, timeout};

pub use self::aborted::AbortedTransactions;
use self::assignment::FetchState;
pub use self::rebalance::{Rebalance, RebalanceKind};
pub use self::records::{Record, Records, RecordsIter};
use self::shared::{AutoCommit, Shared};
use crate::error::{Error, Result};
use crate::group::Membership;
use crate::net::Cluster;
use crate::{ConsumerConfig, Position, TopicPartition};

type RebalanceCallback = Box<dyn FnMut(&mut Rebalance<'_>)>;

/// Reads records, either from partitions that it is [assigned](Self::assign) or as a member of a
/// group that it [subscribes](Self::subscribe) with.
///
/// Fetches and heartbeats run on the same thread as the application. Work that blocks the thread
/// for long belongs in [`runtime::unblock`](crate::runtime::unblock).
///
/// ```
/// use std::time::Duration;
/// use ringlog_client::{Consumer, ConsumerConfig, Position, TopicPartition, runtime};
/// # use ringlog_client::{Producer, ProducerConfig, ProducerRecord};
/// # let data = tempfile::tempdir()?;
/// # let settings = [("listeners", "PLAINTEXT://127.0.0.1:0"), ("log.dirs", data.path().to_str().unwrap())];
/// # let broker = ringlog::Broker::start(ringlog::Config::from_settings(settings)?)?;
/// # let bootstrap_servers = &broker.address().to_string();
///
/// runtime::block_on(async {
/// #   let producer = Producer::connect(ProducerConfig::new(bootstrap_servers)?).await?;
/// #   producer.send(ProducerRecord::new("orders", "2 lamps")).await?.await?;
///     let mut consumer = Consumer::connect(ConsumerConfig::new(bootstrap_servers)?).await?;
///     let partition = TopicPartition::new("orders", 0);
///     consumer.assign([partition.clone()])?;
///     consumer.seek(&partition, Position::Beginning)?;
///
///     while consumer.lag(&partition) != Some(0) {
///         for record in &consumer.poll(Duration::from_secs(1)).await? {
///             println!("{}: {:?}", record.offset(), record.value());
///         }
///     }
///     assert_eq!(consumer.position(&partition).await?, 1);
///     consumer.close().await
/// })??;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Consumer {
    shared: Rc<Shared>,
    /// Present once it has subscribed.
    membership: Option<Rc<Membership>>,
    on_rebalance: Option<RebalanceCallback>,
    /// `None` if it makes no automatic commits.
    next_auto_commit: Option<Instant>,
    auto_commit: Rc<AutoCommit>,
}

impl Consumer {
    /// Connects to a bootstrap server. Fails without retrying if none can be reached.
    pub async fn connect(config: ConsumerConfig) -> Result<Self> {
        config.validate()?;
        let cluster = Cluster::connect(&config.client).await?;
        let commits = config.auto_commit && config.group_id.is_some();
        let next_auto_commit = commits.then(|| Instant::now() + config.auto_commit_interval);
        let shared = Rc::new(Shared::new(config, cluster));
        spawn(lookup::run(shared.clone()));
        let auto_commit = Rc::default();
        Ok(Self { shared, membership: None, on_rebalance: None, next_auto_commit, auto_commit })
    }

    /// Reads exactly these partitions from now on, without joining a group. A new one starts at the
    /// offset committed under `group.id` if there is one, or else as `auto.offset.reset` says.
    pub fn assign(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) -> Result<()> {
        if self.membership.is_some() {
            return Err(Error::Usage(
                "a consumer that has subscribed cannot use assign".to_owned(),
            ));
        }
        let partitions: Vec<_> = partitions.into_iter().collect();
        if let Some(negative) = partitions.iter().find(|partition| partition.partition() < 0) {
            return Err(Error::Usage(format!("{negative} has a negative partition number")));
        }
        self.shared.assignment.borrow_mut().assign(partitions);
        self.shared.positions_changed();
        Ok(())
    }

    /// The partitions that it reads at present, in order.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.shared.assignment.borrow().partitions.keys().cloned().collect()
    }

    /// Makes the next record of an assigned partition the one at `to`. Anything but an offset is
    /// looked up in the background; await [`position`](Self::position) to know that it has been.
    pub fn seek(&mut self, partition: &TopicPartition, to: Position) -> Result<()> {
        self.shared.assignment.borrow_mut().seek(partition, to)?;
        self.shared.positions_changed();
        Ok(())
    }

    /// The offset from which `poll` will go on in an assigned partition. If that has to be looked
    /// up, it waits for at most `default.api.timeout.ms`.
    pub async fn position(&self, partition: &TopicPartition) -> Result<i64> {
        let Shared { assignment, config, failure, poll_wake, last_error, .. } = &*self.shared;
        let found = async {
            loop {
                match assignment.borrow().get(partition)?.fetch_state {
                    FetchState::At { position, .. } => return Ok(position),
                    FetchState::NoOffset(_) => return Err(Error::NoOffset(partition.clone())),
                    FetchState::Committed | FetchState::Seeking(_) => {
                        failure.take().map_or(Ok(()), Err)?
                    }
                }
                poll_wake.notified().await;
            }
        };
        timeout(config.api_timeout.duration, found).await.unwrap_or_else(|_| {
            let waiting_for = format_args!("the position of {partition}");
            Err(config.api_timeout.exceeded(waiting_for, last_error.borrow().clone()))
        })
    }

    /// The [position](Self::position) in each assigned partition where it is known.
    pub fn positions(&self) -> BTreeMap<TopicPartition, i64> {
        self.shared.assignment.borrow().positions()
    }

    /// After [`Error::NoOffset`], the offset that the partition does not have, as when retention has overtaken it.
    /// `None` if there was no offset to begin with.
    pub fn out_of_range_offset(&self, partition: &TopicPartition) -> Option<i64> {
        let fetch_state = self.shared.assignment.borrow().partitions.get(partition)?.fetch_state;
        if let FetchState::NoOffset(offset) = fetch_state { offset } else { None }
    }

    /// The end of an assigned partition as of its last fetch, if there has been one.
    pub fn high_watermark(&self, partition: &TopicPartition) -> Option<i64> {
        self.shared.assignment.borrow().partitions.get(partition)?.high_watermark
    }

    /// How many offsets lie between the position and the [high watermark](Self::high_watermark),
    /// or with `read_committed` the start of the oldest open transaction.
    pub fn lag(&self, partition: &TopicPartition) -> Option<i64> {
        let assignment = self.shared.assignment.borrow();
        let partition = assignment.partitions.get(partition)?;
        Some(partition.readable_end?.saturating_sub(partition.fetch_state.position()?).max(0))
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.membership.iter().for_each(|membership| membership.leave());
        self.shared.is_dropped.set(true);
        self.shared.dropped.notify();
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Consumer").field("assignment", &self.assignment()).finish()
    }
}
