//! A seeded simulation of one queue against a model of a broker that fails in every way it can.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use ringlog_protocol::ProducerEpoch;
use ringlog_protocol::batch::Batch as BatchView;

use super::*;
use crate::Error;
use crate::producer::batch::Body;

const PRODUCER: ProducerStamp = ProducerStamp { id: 7, epoch: ProducerEpoch(0), base_sequence: 0 };
const BATCH_COUNT: u64 = 60;
const MAX_IN_FLIGHT: usize = 5;

fn refusal(code: ErrorCode) -> Result<Option<i64>> {
    Err(Error::broker("produce", code, None))
}

/// Kafka's rules for one producer in one partition. Each batch is one record, stamped with its id.
#[derive(Default)]
struct Broker {
    log: Vec<u64>,
    /// The epoch, sequence number and offset of the last five batches.
    recent: VecDeque<(i16, i32, i64)>,
}

impl Broker {
    fn append(&mut self, bytes: &[u8]) -> Result<Option<i64>> {
        let batch = BatchView::parse(bytes).unwrap();
        batch.verify_checksum().unwrap();
        let (epoch, sequence) = (batch.header().producer_epoch(), batch.header().base_sequence());
        if let Some(repeat) = self.recent.iter().find(|r| (r.0, r.1) == (epoch.0, sequence)) {
            return Ok(Some(repeat.2));
        }
        match self.recent.back() {
            Some(last) if epoch < ProducerEpoch(last.0) => {
                return refusal(ErrorCode::INVALID_PRODUCER_EPOCH);
            }
            Some(last)
                if sequence != if epoch == ProducerEpoch(last.0) { last.1 + 1 } else { 0 } =>
            {
                return refusal(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
            }
            _ => {}
        }
        let offset = self.log.len() as i64;
        self.log.push(batch.header().base_timestamp() as u64);
        self.recent.push_back((epoch.0, sequence, offset));
        if self.recent.len() > MAX_IN_FLIGHT {
            self.recent.pop_front();
        }
        Ok(Some(offset))
    }
}

fn one_record_batch(id: u64, now: Instant) -> Batch {
    let mut batch = Batch::new(id, 0, 0, now);
    let Body::Open(builder) = &mut batch.body else { unreachable!() };
    builder.push(id as i64, None, None, []);
    batch.record_count = 1;
    batch
}

fn simulate(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (config, now) = (ProducerConfig::new("broker:1").unwrap(), Instant::now());
    let (mut queue, mut broker) = (Queue::default(), Broker::default());
    queue.batches.extend((0..BATCH_COUNT).map(|id| one_record_batch(id, now)));
    let mut wire = VecDeque::new();
    let mut acknowledged = BTreeMap::new();
    let mut doomed = BTreeSet::new();
    // Stored by a leader that has been replaced, whose connection has yet to time out.
    let mut unanswered = Vec::new();

    while !queue.batches.is_empty() {
        if wire.len() < MAX_IN_FLIGHT && queue.next_to_send(true).is_some() && random.u8(..4) > 0 {
            wire.push_back(queue.send(PRODUCER, Compression::None, &mut Scratch::new()));
            continue;
        }
        if random.u8(..100) == 0 {
            doomed.insert(queue.batches.pop_front().unwrap().id);
        }
        if random.u8(..20) == 0 {
            for attempt in unanswered.drain(..) {
                queue.complete(attempt, refusal(ErrorCode::REQUEST_TIMED_OUT), None, &config, now);
            }
        }
        let Some((attempt, bytes)) = wire.pop_front() else { continue };
        let result = match random.u8(..30) {
            0 => refusal(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            1 if !broker.log.contains(&attempt.batch_id) => {
                doomed.insert(attempt.batch_id);
                refusal(ErrorCode::MESSAGE_TOO_LARGE)
            }
            2 | 3 => broker.append(&bytes).and(refusal(ErrorCode::REQUEST_TIMED_OUT)),
            4 => broker.append(&bytes).and(Err(Error::network("", io::ErrorKind::Other.into()))),
            5 => {
                drop(broker.append(&bytes));
                unanswered.push(attempt);
                continue;
            }
            _ => broker.append(&bytes),
        };
        if let Some((batch, Ok(offset))) = queue.complete(attempt, result, None, &config, now) {
            acknowledged.insert(batch.id, offset.unwrap());
        }
    }

    assert!(broker.log.is_sorted_by(|a, b| a < b), "seed {seed}: {:?}", broker.log);
    for id in 0..BATCH_COUNT {
        match acknowledged.get(&id) {
            Some(&offset) => assert_eq!(broker.log[offset as usize], id, "seed {seed}"),
            None => assert!(doomed.contains(&id), "seed {seed}: batch {id} failed needlessly"),
        }
    }
}

#[test]
fn batches_are_stored_once_and_in_order_whatever_fails() {
    (0..1000).for_each(simulate);
}

#[test]
fn sequence_numbers_wrap_to_zero() {
    let last = ProducerStamp { base_sequence: i32::MAX, ..PRODUCER };
    let mut queue = Queue { next_stamp: Some(last), ..Queue::default() };
    queue.batches.push_back(one_record_batch(0, Instant::now()));
    queue.send(PRODUCER, Compression::None, &mut Scratch::new());
    assert_eq!(queue.next_stamp, Some(PRODUCER));
}

#[test]
fn a_producer_id_whose_epochs_have_run_out_is_replaced() {
    let (config, now) = (ProducerConfig::new("broker:1").unwrap(), Instant::now());
    let mut queue = Queue::default();
    queue.batches.push_back(one_record_batch(0, now));
    let old = ProducerStamp { epoch: ProducerEpoch::MAX, ..PRODUCER };
    let (attempt, _) = queue.send(old, Compression::None, &mut Scratch::new());
    queue.complete(attempt, refusal(ErrorCode::UNKNOWN_PRODUCER_ID), None, &config, now);
    assert_eq!(queue.spent_producer_id, Some(old.id));

    let new = ProducerStamp { id: 8, ..PRODUCER };
    let (_, bytes) = queue.send(new, Compression::None, &mut Scratch::new());
    assert_eq!(BatchView::parse(&bytes).unwrap().header().producer_id(), new.id);
}
