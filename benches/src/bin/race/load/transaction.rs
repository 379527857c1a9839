//! Small transactions as Kafka 4's clients make them (KIP-890): one produce request with a record
//! for each of two partitions, then the commit, whose answer names the next epoch.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringlog_benches::now_ms;
use ringlog_client::unstable::Connection;
use ringlog_protocol::batch::{BatchBuilder, ProducerStamp, Scratch};
use ringlog_protocol::messages::end_txn::EndTxnRequest;
use ringlog_protocol::messages::find_coordinator::FindCoordinatorRequest;
use ringlog_protocol::messages::init_producer_id::InitProducerIdRequest;
use ringlog_protocol::messages::produce::ProduceRequest;
use ringlog_protocol::{Compression, ProducerEpoch};

use super::{Load, produce};
use crate::driver::{Driver, TIMEOUT_MS, ask, has_succeeded, only, together};
use crate::machine::{PATIENCE, wait_for};
use crate::server::broker::{ADMIN_POLL, Broker};
use crate::server::{Server, Topic, fresh_name};

const PRODUCE_VERSION: i16 = 12;
const END_VERSION: i16 = 5;
const TRANSACTION_KEY_TYPE: i8 = 1;
/// With many more, Kafka's markers queue for longer than it lets a write wait for them.
const PRODUCERS: i32 = 32;
const PARTITIONS: i32 = 16;
const PARTITIONS_PER_TRANSACTION: u64 = 2;
const VALUE: [u8; 100] = [b'v'; 100];
/// A request is repeated at once, where a client would back off. So that this does not count against
/// the broker, two repeats count as a transaction, which is two requests. With more repeats per
/// transaction than this, the figure would measure something else.
const MAX_REPEATED_SHARE: f64 = 0.25;

struct Transactor {
    connection: Connection,
    id: String,
    topic: Topic,
    partitions: [i32; PARTITIONS_PER_TRANSACTION as usize],
    stamp: ProducerStamp,
    scratch: Scratch,
    repeats: u64,
}

impl Transactor {
    /// Returns how many transactions it has committed, of which the last began before `end`.
    async fn run_until(&mut self, end: Instant) -> Result<u64> {
        let mut commits = 0;
        while Instant::now() < end {
            let write = self.produce_request();
            while !self.write(&write).await? {
                self.repeat(end)?;
            }
            while !self.commit().await? {
                self.repeat(end)?;
            }
            commits += 1;
        }
        Ok(commits)
    }

    fn repeat(&mut self, end: Instant) -> Result<()> {
        self.repeats += 1;
        ensure!(end.elapsed() < PATIENCE, "a transaction has not ended within {PATIENCE:?}");
        Ok(())
    }

    /// The epoch lies inside a batch's checksum, so these requests cannot be encoded beforehand.
    fn produce_request(&mut self) -> ProduceRequest {
        let mut builder = BatchBuilder::new();
        builder.set_transactional();
        builder.push(now_ms(), None, Some(&VALUE), []);
        let batch = builder.finish(Compression::None, self.stamp, &mut self.scratch).into();
        let request = produce::request(&self.topic, &self.partitions, &batch);
        ProduceRequest { transactional_id: Some(self.id.clone()), ..request }
    }

    async fn write(&self, request: &ProduceRequest) -> Result<bool> {
        let response = ask(&self.connection, PRODUCE_VERSION, request).await?;
        only(&response.responses)?.partition_responses.iter().try_fold(true, |all, partition| {
            Ok(has_succeeded(partition.error_code).context("a batch was refused")? && all)
        })
    }

    async fn commit(&mut self) -> Result<bool> {
        let request = EndTxnRequest {
            transactional_id: self.id.clone(),
            producer_id: self.stamp.id,
            producer_epoch: self.stamp.epoch.0,
            committed: true,
        };
        let response = ask(&self.connection, END_VERSION, &request).await?;
        let has_ended = has_succeeded(response.error_code).context("a commit was refused")?;
        if has_ended {
            (self.stamp.id, self.stamp.epoch) =
                (response.producer_id, ProducerEpoch(response.producer_epoch));
        }
        Ok(has_ended)
    }
}

fn first_epoch(broker: &Broker, id: &str) -> Result<ProducerStamp> {
    let (key, key_type) = (id.to_owned(), TRANSACTION_KEY_TYPE);
    let find = FindCoordinatorRequest { key, key_type, ..Default::default() };
    let init = InitProducerIdRequest {
        transactional_id: Some(id.to_owned()),
        transaction_timeout_ms: TIMEOUT_MS,
        ..Default::default()
    };
    wait_for("a transaction coordinator", ADMIN_POLL, || {
        if !has_succeeded(broker.admin().call(find.clone())?.error_code)? {
            return Ok(None);
        }
        let response = broker.admin().call(init.clone())?;
        let (id, epoch) = (response.producer_id, response.producer_epoch);
        Ok(has_succeeded(response.error_code)?.then_some(ProducerStamp {
            id,
            epoch: ProducerEpoch(epoch),
            base_sequence: 0,
        }))
    })
}

/// Commits transactions flat out.
pub struct Transact<'a> {
    broker: &'a Broker,
    topic: Topic,
    driver: Driver<Vec<Transactor>>,
    commits: u64,
    repeats: u64,
}

impl<'a> Transact<'a> {
    pub fn new(broker: &'a Broker) -> Result<Self> {
        let (topic, endpoint) = (broker.create_topic(PARTITIONS, &[])?, broker.endpoint());
        let identities = (0..PRODUCERS).map(|number| {
            let id = fresh_name();
            Ok((first_epoch(broker, &id)?, id, topic.clone(), number))
        });
        let identities = identities.collect::<Result<Vec<_>>>()?;
        let driver = Driver::start(async move || {
            let mut all = Vec::new();
            for (stamp, id, topic, number) in identities {
                let partitions = std::array::from_fn(|step| (number + step as i32) % PARTITIONS);
                let (connection, scratch) = (endpoint.connect().await?, Scratch::new());
                all.push(Transactor {
                    connection,
                    id,
                    topic,
                    partitions,
                    stamp,
                    scratch,
                    repeats: 0,
                });
            }
            Ok(all)
        })?;
        Ok(Self { broker, topic, driver, commits: 0, repeats: 0 })
    }
}

impl Load for Transact<'_> {
    fn run(&mut self, time: Duration) -> Result<u64> {
        let (commits, repeats) = self.driver.call(async move |all| {
            let end = Instant::now() + time;
            let commits =
                together(all, async move |it: &mut Transactor| it.run_until(end).await).await?;
            Ok((commits, all.iter_mut().map(|it| std::mem::take(&mut it.repeats)).sum::<u64>()))
        })?;
        (self.commits, self.repeats) = (self.commits + commits, self.repeats + repeats);
        Ok(commits + repeats / 2)
    }

    fn finish(&mut self) -> Result<()> {
        let Self { broker, ref topic, commits, repeats, .. } = *self;
        eprintln!("  {repeats} requests were repeated in {commits} transactions");
        ensure!(
            repeats as f64 / commits as f64 <= MAX_REPEATED_SHARE,
            "too many requests were repeated"
        );
        // A record and a marker in each partition. Markers may follow the answer to their commit.
        let expected = commits * 2 * PARTITIONS_PER_TRANSACTION;
        wait_for("the last markers", ADMIN_POLL, || {
            Ok((broker.records_in(topic)? >= expected).then_some(()))
        })?;
        produce::verify_and_delete(broker, topic, expected)
    }
}
