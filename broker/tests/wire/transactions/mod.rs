//! Transactions, and the shorthands that their tests share.

mod admin;
mod delays;
mod failover;
mod fencing;
mod offsets;
mod reading;

use std::collections::{HashMap, HashSet};

use ringlog_protocol::batch::{self, Marker, ProducerStamp};
use ringlog_protocol::messages::add_offsets_to_txn::*;
use ringlog_protocol::messages::add_partitions_to_txn::*;
use ringlog_protocol::messages::describe_transactions::*;
use ringlog_protocol::messages::end_txn::*;
use ringlog_protocol::messages::fetch::*;
use ringlog_protocol::messages::init_producer_id::*;
use ringlog_protocol::messages::list_offsets::*;
use ringlog_protocol::messages::offset_fetch::*;
use ringlog_protocol::messages::produce::ProduceRequest;
use ringlog_protocol::messages::txn_offset_commit::*;
use ringlog_protocol::{Offset, ProducerEpoch};

use crate::support::*;

const READ_COMMITTED: i8 = 1;

/// A transaction timeout that no test sits out.
const LONG_MS: i32 = 600_000;

/// Few coordinators, but some on each shard.
const SMALL: &[(&str, &str)] =
    &[("transaction.state.log.num.partitions", "4"), ("offsets.topic.num.partitions", "4")];

/// A broker with both of its internal topics in place.
fn start(settings: &[(&str, &str)]) -> (Broker, Connection) {
    let broker = Broker::with(&[SMALL, settings].concat());
    let mut client = broker.connect();
    client.coordinator(GROUP_KEY, "any");
    client.coordinator(TRANSACTION_KEY, "any");
    (broker, client)
}

/// Repeats a request for as long as it gets an error on which clients do.
#[track_caller]
fn persist<T>(mut attempt: impl FnMut() -> Result<T, ErrorCode>) -> Result<T, ErrorCode> {
    wait_for("a request has a final answer", || {
        Some(attempt()).filter(|outcome| !outcome.as_ref().is_err_and(|code| code.is_retriable()))
    })
}

/// The two generations of transactional clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// It adds partitions itself, and keeps its epoch from one transaction to the next.
    Old,
    /// KIP-890: its writes add their partitions, and each transaction has an epoch of its own.
    New,
}

const KINDS: [Kind; 2] = [Kind::Old, Kind::New];

/// A transactional producer. Each of its requests goes to whichever connection it is given.
#[derive(Clone, Debug)]
pub(crate) struct Producer {
    name: String,
    kind: Kind,
    id: i64,
    epoch: i16,
    sequences: HashMap<(String, i32), i32>,
}

fn init_request(name: &str, timeout_ms: i32) -> InitProducerIdRequest {
    InitProducerIdRequest {
        transactional_id: Some(name.into()),
        transaction_timeout_ms: timeout_ms,
        ..Default::default()
    }
}

impl Producer {
    #[track_caller]
    pub(crate) fn start(client: &mut Connection, name: &str, kind: Kind) -> Self {
        Self::init(client, kind, &init_request(name, LONG_MS)).unwrap()
    }

    #[track_caller]
    fn init(
        client: &mut Connection,
        kind: Kind,
        request: &InitProducerIdRequest,
    ) -> Result<Self, ErrorCode> {
        persist(|| {
            let response = client.ask(request);
            response.error_code.into_result().map(|()| Self {
                name: request.transactional_id.clone().unwrap(),
                kind,
                id: response.producer_id,
                epoch: response.producer_epoch,
                sequences: HashMap::new(),
            })
        })
    }

    fn version(&self, old: i16, new: i16) -> i16 {
        if self.kind == Kind::Old { old } else { new }
    }

    fn add_request(&self, topic: &Topic, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topic =
            AddPartitionsToTxnTopic { name: topic.name.clone(), partitions: partitions.into() };
        AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.name.clone(),
            v3_and_below_producer_id: self.id,
            v3_and_below_producer_epoch: self.epoch,
            v3_and_below_topics: vec![topic],
            transactions: vec![],
        }
    }

    #[track_caller]
    pub(crate) fn add(
        &self,
        client: &mut Connection,
        topic: &Topic,
        partition: i32,
    ) -> Result<(), ErrorCode> {
        persist(|| {
            only(added(client.call(3, &self.add_request(topic, &[partition])))).into_result()
        })
    }

    /// A request for the next sequence number, which it does not use up.
    fn produce_request(&self, topic: &Topic, partition: i32, record: &Record) -> ProduceRequest {
        let base_sequence = *self.sequences.get(&(topic.name.clone(), partition)).unwrap_or(&0);
        let stamp = ProducerStamp { id: self.id, epoch: ProducerEpoch(self.epoch), base_sequence };
        let batch = transactional_batch(stamp, std::slice::from_ref(record));
        let transactional_id = Some(self.name.clone());
        ProduceRequest { transactional_id, ..topic.produce_request([(partition, batch)]) }
    }

    fn advance(&mut self, topic: &Topic, partition: i32) {
        *self.sequences.entry((topic.name.clone(), partition)).or_default() += 1;
    }

    /// Produce alone, whatever the kind.
    #[track_caller]
    pub(crate) fn produce(
        &mut self,
        client: &mut Connection,
        (topic, partition): (&Topic, i32),
        record: &Record,
    ) -> Result<i64, ErrorCode> {
        let (version, request) =
            (self.version(9, 13), self.produce_request(topic, partition, record));
        let offset = persist(|| {
            let answer = only(produced(client.call(version, &request)));
            answer.error_code.into_result().map(|()| answer.base_offset)
        })?;
        self.advance(topic, partition);
        Ok(offset)
    }

    /// Writes a record in the open transaction, or in a new one, and returns its offset.
    #[track_caller]
    pub(crate) fn write_record(
        &mut self,
        client: &mut Connection,
        to: (&Topic, i32),
        record: &Record,
    ) -> i64 {
        if self.kind == Kind::Old {
            assert_eq!(self.add(client, to.0, to.1), Ok(()));
        }
        self.produce(client, to, record).unwrap()
    }

    #[track_caller]
    pub(crate) fn write(&mut self, client: &mut Connection, topic: &Topic, value: &str) -> i64 {
        self.write_record(client, (topic, 0), &Record::of(value))
    }

    /// Sends all the writes before it reads an answer. None may fail, not even with an error that clients retry.
    #[track_caller]
    pub(crate) fn write_pipelined(
        &mut self,
        client: &mut Connection,
        topic: &Topic,
        values: &[String],
    ) {
        if self.kind == Kind::Old {
            assert_eq!(self.add(client, topic, 0), Ok(()));
        }
        let mut pending = Vec::new();
        for value in values {
            let request = self.produce_request(topic, 0, &Record::of(value.as_str()));
            pending.push(client.send(self.version(9, 13), &request));
            self.advance(topic, 0);
        }
        for sent in pending {
            assert_eq!(only(produced(client.receive(sent))).error_code, ErrorCode::NONE);
        }
    }

    fn end_request(&self, committed: bool) -> EndTxnRequest {
        let (transactional_id, producer_id) = (self.name.clone(), self.id);
        EndTxnRequest { transactional_id, producer_id, producer_epoch: self.epoch, committed }
    }

    #[track_caller]
    fn end(&mut self, client: &mut Connection, committed: bool) -> Result<(), ErrorCode> {
        let response = persist(|| {
            let response = client.call(self.version(3, 5), &self.end_request(committed));
            response.error_code.into_result().map(|()| response)
        })?;
        if self.kind == Kind::New {
            (self.id, self.epoch) = (response.producer_id, response.producer_epoch);
            self.sequences.clear();
        }
        Ok(())
    }

    /// Ends the transaction, and waits until all its markers are written.
    #[track_caller]
    pub(crate) fn finish(&mut self, client: &mut Connection, committed: bool) {
        assert_eq!(self.end(client, committed), Ok(()));
        client.await_state(&self.name, if committed { "CompleteCommit" } else { "CompleteAbort" });
    }

    fn offset_request(
        &self,
        group: &str,
        at: (&Topic, i32),
        offset: i64,
    ) -> TxnOffsetCommitRequest {
        let commit = TxnOffsetCommitRequestPartition {
            partition_index: at.1,
            committed_offset: offset,
            ..Default::default()
        };
        let (name, topic_id) = (at.0.name.clone(), at.0.id);
        TxnOffsetCommitRequest {
            transactional_id: self.name.clone(),
            group_id: group.into(),
            producer_id: self.id,
            producer_epoch: self.epoch,
            topics: vec![TxnOffsetCommitRequestTopic { name, topic_id, partitions: vec![commit] }],
            ..Default::default()
        }
    }

    #[track_caller]
    fn add_offsets(&self, client: &mut Connection, group: &str) -> Result<(), ErrorCode> {
        let request = AddOffsetsToTxnRequest {
            transactional_id: self.name.clone(),
            producer_id: self.id,
            producer_epoch: self.epoch,
            group_id: group.into(),
        };
        persist(|| client.ask(&request).error_code.into_result())
    }

    /// Puts an offset into the open transaction, or into a new one.
    #[track_caller]
    fn send_offset(
        &self,
        client: &mut Connection,
        request: &TxnOffsetCommitRequest,
    ) -> Result<(), ErrorCode> {
        if self.kind == Kind::Old {
            self.add_offsets(client, &request.group_id)?;
        }
        client.commit_in_transaction(self.version(3, 6), request)
    }
}

fn added(response: AddPartitionsToTxnResponse) -> Vec<ErrorCode> {
    let results = only(response.results_by_topic_v3_and_below).results_by_partition;
    results.iter().map(|result| result.partition_error_code).collect()
}

fn committed_fetch(topic: &Topic, partition: i32, offset: i64) -> FetchRequest {
    let request = topic.fetch_request([(partition, offset)], 1 << 20);
    FetchRequest { isolation_level: READ_COMMITTED, ..request }
}

/// The records that a read_committed consumer takes from a fetch, and where it goes on.
fn committed_part(data: &PartitionData, mut position: i64) -> (Vec<Record>, i64) {
    let mut listed = data.aborted_transactions.clone().expect("read_committed has a list");
    let (mut records, mut aborting, start) = (Vec::new(), HashSet::new(), position);
    for batch in batch::batches(data.records.as_slice()).map(Result::unwrap) {
        let header = batch.header();
        assert!(
            header.last_offset() < Offset(data.last_stable_offset),
            "an unstable batch was sent"
        );
        let begun = listed.extract_if(.., |aborted| aborted.first_offset <= header.last_offset().0);
        aborting.extend(begun.map(|aborted| aborted.producer_id));
        if Marker::parse(&batch).is_some_and(|marker| !marker.committed) {
            aborting.remove(&header.producer_id());
        }
        let is_aborted = header.is_transactional() && aborting.contains(&header.producer_id());
        if !header.is_control() && !is_aborted {
            records.extend(records_of(batch.as_bytes()));
        }
        position = header.next_offset().0;
    }
    records.retain(|record| record.offset >= start);
    (records, position)
}

pub(crate) fn values(records: &[Record]) -> Vec<String> {
    records.iter().map(|record| String::from_utf8(record.value.clone().unwrap()).unwrap()).collect()
}

impl Connection {
    /// The id of the node that coordinates `key`.
    #[track_caller]
    pub(crate) fn coordinator(&mut self, key_type: i8, key: &str) -> i32 {
        let request = find_coordinator(key_type, key);
        let find = || {
            let found = only(self.ask(&request).coordinators);
            found.error_code.into_result().map(|()| found.node_id)
        };
        persist(find).unwrap()
    }

    #[track_caller]
    fn describe_transaction(&mut self, name: &str) -> Result<TransactionState, ErrorCode> {
        let request = DescribeTransactionsRequest { transactional_ids: vec![name.into()] };
        persist(|| {
            let state = only(self.ask(&request).transaction_states);
            state.error_code.into_result().map(|()| state)
        })
    }

    #[track_caller]
    fn await_state(&mut self, name: &str, state: &str) {
        eventually(&format!("{name} is in {state}"), || {
            self.describe_transaction(name).unwrap().transaction_state == state
        });
    }

    /// All that a read_committed consumer gets, up to the last stable offset.
    #[track_caller]
    pub(crate) fn read_committed(&mut self, topic: &Topic, partition: i32) -> Vec<Record> {
        let (mut records, mut position) = (Vec::new(), self.offset_range(topic, partition).0);
        loop {
            let data = only(fetched(self.ask(&committed_fetch(topic, partition, position))));
            assert_eq!(data.error_code, ErrorCode::NONE);
            if position >= data.last_stable_offset {
                return records;
            }
            let (more, next) = committed_part(&data, position);
            assert!(next > position, "each fetch lets a reader advance");
            records.extend(more);
            position = next;
        }
    }

    /// All records but markers.
    #[track_caller]
    fn read_uncommitted(&mut self, topic: &Topic, partition: i32) -> Vec<Record> {
        let is_marker = |record: &Record| matches!(record.key.as_deref(), Some([0, 0, 0, 0 | 1]));
        self.read_all(topic, partition).into_iter().filter(|record| !is_marker(record)).collect()
    }

    /// What ListOffsets tells a read_committed consumer.
    #[track_caller]
    fn committed_offset_at(&mut self, topic: &Topic, timestamp: i64) -> i64 {
        let partitions = vec![ListOffsetsPartition { timestamp, ..Default::default() }];
        let topics = vec![ListOffsetsTopic { name: topic.name.clone(), partitions }];
        let request = ListOffsetsRequest {
            replica_id: -1,
            isolation_level: READ_COMMITTED,
            topics,
            ..Default::default()
        };
        let list = || {
            let answer = only(only(self.call(7, &request).topics).partitions);
            answer.error_code.into_result().map(|()| answer.offset)
        };
        persist(list).unwrap()
    }

    #[track_caller]
    pub(crate) fn stable_offset(&mut self, topic: &Topic) -> i64 {
        self.committed_offset_at(topic, LATEST_TIMESTAMP)
    }

    #[track_caller]
    fn commit_in_transaction(
        &mut self,
        version: i16,
        request: &TxnOffsetCommitRequest,
    ) -> Result<(), ErrorCode> {
        persist(|| {
            only(only(self.call(version, request).topics).partitions).error_code.into_result()
        })
    }

    /// A group's committed offset, once its coordinator has loaded.
    #[track_caller]
    fn group_offset(
        &mut self,
        group: &str,
        (topic, partition): (&Topic, i32),
        require_stable: bool,
    ) -> Result<i64, ErrorCode> {
        let topic = OffsetFetchRequestTopic {
            name: topic.name.clone(),
            partition_indexes: vec![partition],
        };
        let request = OffsetFetchRequest {
            group_id: group.into(),
            topics: Some(vec![topic]),
            require_stable,
            groups: vec![],
        };
        let response = persist(|| {
            let response = self.call(7, &request);
            response.error_code.into_result().map(|()| response)
        })?;
        let answer = only(only(response.topics).partitions);
        answer.error_code.into_result().map(|()| answer.committed_offset)
    }
}
