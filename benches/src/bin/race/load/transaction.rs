//! Small transactions as Kafka 4's clients make them (KIP-890): one produce request with a record
//! for each of two partitions, then the commit, whose answer names the next epoch.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use ringlog_benches::now_ms;
use ringlog_protocol::batch::{BatchBuilder, ProducerStamp, Scratch};
use ringlog_protocol::messages::end_txn::{EndTxnRequest, EndTxnResponse};
use ringlog_protocol::messages::find_coordinator::FindCoordinatorRequest;
use ringlog_protocol::messages::init_producer_id::InitProducerIdRequest;
use ringlog_protocol::messages::produce::{
    PartitionProduceData, ProduceRequest, ProduceResponse, TopicProduceData,
};
use ringlog_protocol::{Compression, ProducerEpoch, frame};

use super::Workload;
use super::pipeline::{Pipeline, Script};
use crate::machine::wait_for;
use crate::server::broker::{ADMIN_POLL, Broker};
use crate::server::{Server, Topic, fresh_name};
use crate::wire::{self, Connection, TIMEOUT_MS, has_succeeded, only};

const PRODUCE_VERSION: i16 = 12;
const END_VERSION: i16 = 5;
const TRANSACTION_KEY_TYPE: i8 = 1;
/// With many more, Kafka's markers queue for longer than it lets a write wait for them.
const PRODUCERS: u64 = 32;
const PARTITIONS: i32 = 16;
const PARTITIONS_PER_TRANSACTION: i32 = 2;
const VALUE: [u8; 100] = [b'v'; 100];
/// Longer than any pause between two rounds, which a transaction may span.
const TRANSACTION_TIMEOUT_MS: i32 = 600_000;
/// A request is repeated at once, where a client would back off. So that this does not count against
/// the broker, two repeats count as a transaction, which is two requests. With more repeats per
/// transaction than this, the figure would measure something else.
const MAX_REPEATED_SHARE: f64 = 0.25;

#[derive(Default)]
struct Tally {
    commits: Cell<u64>,
    repeats: Cell<u64>,
    /// Once set, no transaction is begun.
    is_ending: Cell<bool>,
}

struct Transactor {
    id: String,
    topic: String,
    first_partition: i32,
    stamp: ProducerStamp,
    has_written: bool,
    request: Vec<u8>,
    scratch: Scratch,
    tally: Rc<Tally>,
}

impl Transactor {
    fn must_end(&self) -> bool {
        self.has_written || self.tally.is_ending.get()
    }

    /// The epoch lies inside a batch's checksum, so these requests cannot be encoded beforehand.
    fn produce_request(&mut self) -> ProduceRequest {
        let mut builder = BatchBuilder::new();
        builder.set_transactional();
        builder.push(now_ms(), None, Some(&VALUE), []);
        let batch = Bytes::from(builder.finish(Compression::None, self.stamp, &mut self.scratch));
        let partitions = (0..PARTITIONS_PER_TRANSACTION).map(|step| PartitionProduceData {
            index: (self.first_partition + step) % PARTITIONS,
            records: batch.clone().into(),
        });
        let (name, partition_data) = (self.topic.clone(), partitions.collect());
        ProduceRequest {
            transactional_id: Some(self.id.clone()),
            acks: -1,
            timeout_ms: TIMEOUT_MS,
            topic_data: vec![TopicProduceData { name, partition_data, ..Default::default() }],
        }
    }

    /// Whether the request has succeeded.
    fn take_in(&mut self, answer: &Bytes) -> Result<bool> {
        if self.must_end() {
            let response: EndTxnResponse = frame::decode_response(answer, END_VERSION)?;
            let has_ended = has_succeeded(response.error_code).context("a commit was refused")?;
            if has_ended {
                (self.stamp.id, self.stamp.epoch) =
                    (response.producer_id, ProducerEpoch(response.producer_epoch));
            }
            return Ok(has_ended);
        }
        let response: ProduceResponse = frame::decode_response(answer, PRODUCE_VERSION)?;
        only(&response.responses)?.partition_responses.iter().try_fold(true, |all, partition| {
            Ok(has_succeeded(partition.error_code).context("a batch was refused")? && all)
        })
    }
}

impl Script for Transactor {
    fn advance(&mut self) {
        self.request = if self.must_end() {
            let request = EndTxnRequest {
                transactional_id: self.id.clone(),
                producer_id: self.stamp.id,
                producer_epoch: self.stamp.epoch.0,
                committed: self.has_written,
            };
            wire::encode(END_VERSION, &request)
        } else {
            wire::encode(PRODUCE_VERSION, &self.produce_request())
        };
    }

    fn request(&mut self) -> &mut [u8] {
        &mut self.request
    }

    fn check(&mut self, answer: &Bytes) -> Result<u64> {
        if !self.take_in(answer)? {
            self.tally.repeats.update(|count| count + 1);
            return Ok(u64::from(self.tally.repeats.get().is_multiple_of(2)));
        }
        let commits = u64::from(self.has_written);
        self.has_written = !self.must_end();
        self.tally.commits.update(|count| count + commits);
        Ok(commits)
    }
}

fn first_epoch(connection: &mut Connection, id: &str) -> Result<ProducerStamp> {
    let (key, key_type) = (id.to_owned(), TRANSACTION_KEY_TYPE);
    let find = FindCoordinatorRequest { key, key_type, ..Default::default() };
    let init = InitProducerIdRequest {
        transactional_id: Some(id.to_owned()),
        transaction_timeout_ms: TRANSACTION_TIMEOUT_MS,
        ..Default::default()
    };
    wait_for("a transaction coordinator", ADMIN_POLL, || {
        if !has_succeeded(connection.call(3, &find)?.error_code)? {
            return Ok(None);
        }
        let response = connection.call(5, &init)?;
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
    tally: Rc<Tally>,
    pipeline: Pipeline<Transactor>,
}

impl<'a> Transact<'a> {
    pub fn new(broker: &'a Broker) -> Result<Self> {
        let (topic, tally) = (broker.create_topic(PARTITIONS, &[])?, Rc::<Tally>::default());
        let mut connection = broker.connect()?;
        let transactors = (0..PRODUCERS as i32).map(|first_partition| {
            let id = fresh_name();
            Ok(Transactor {
                stamp: first_epoch(&mut connection, &id)?,
                id,
                topic: topic.name.clone(),
                first_partition,
                has_written: false,
                request: Vec::new(),
                scratch: Scratch::new(),
                tally: tally.clone(),
            })
        });
        let transactors = transactors.collect::<Result<Vec<_>>>()?;
        let pipeline = Pipeline::connect(&broker.endpoint(), 1, transactors.into_iter())?;
        Ok(Self { broker, topic, tally, pipeline })
    }
}

impl Workload for Transact<'_> {
    fn run(&mut self, time: Duration) -> Result<u64> {
        self.pipeline.run_for(time)
    }

    fn finish(&mut self) -> Result<()> {
        let Tally { commits, repeats, is_ending } = &*self.tally;
        let repeated = repeats.get();
        let share = repeated as f64 / commits.get() as f64;
        eprintln!("  {repeated} requests were repeated in {} transactions", commits.get());
        ensure!(share <= MAX_REPEATED_SHARE, "too many requests were repeated");
        is_ending.set(true);
        wait_for("every transaction to end", ADMIN_POLL, || {
            repeats.set(0);
            self.pipeline.run(Duration::MAX, PRODUCERS)?;
            Ok((repeats.get() == 0).then_some(()))
        })?;
        // A record and a marker in each partition. Markers may follow the answer to their commit,
        // and a write that was being repeated at the end is aborted, with its own.
        let per_transaction = 2 * PARTITIONS_PER_TRANSACTION as u64;
        let least = commits.get() * per_transaction;
        let most = least + repeated.min(PRODUCERS) * per_transaction;
        let stored = wait_for("the last markers", ADMIN_POLL, || {
            Ok(Some(self.broker.records_in(&self.topic)?).filter(|&stored| stored >= least))
        })?;
        ensure!(
            stored <= most,
            "{stored} records and markers are stored, and {least} were expected"
        );
        self.broker.delete_topic(&self.topic)
    }
}
