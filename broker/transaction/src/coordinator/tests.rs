//! What the wire tests cannot reach in reasonable time: the end of the epochs, markers that fail,
//! and the exact bytes and number of the records.

use ringlog_config::Config;
use ringlog_coordinator::Replay as _;
use ringlog_protocol::batch::{Batch, Scratch};
use ringlog_protocol::{ErrorCode, LeaderEpoch, Offset, ProducerEpoch};

use super::*;
use crate::limits::MAX_PARTITIONS;
use crate::{Partitions, Producer};

const ID: &str = "id";
const TIMEOUT_MS: i32 = 60_000;
const CONCURRENT: ErrorCode = ErrorCode::CONCURRENT_TRANSACTIONS;

struct Bench {
    coordinator: Coordinator,
    log: Vec<u8>,
    now: Now,
}

impl Bench {
    /// A coordinator whose one id has a producer at `epoch`.
    fn at_epoch(epoch: i16) -> (Self, Producer) {
        let config = Config::from_settings([("listeners", "PLAINTEXT://127.0.0.1:0")]).unwrap();
        let config = Arc::new(config.broker.transactions.clone());
        let now = Now { steady: Moment(0), wall_ms: 0x1000 };
        let mut coordinator = Coordinator::new(Replay::default(), config, LeaderEpoch(0), now);
        coordinator.initialise(now, ID, TIMEOUT_MS, None, Some(7)).unwrap();
        coordinator
            .change(ID, now, |transaction| transaction.producer.epoch = ProducerEpoch(epoch));
        (
            Self { coordinator, log: Vec::new(), now },
            Producer { id: 7, epoch: ProducerEpoch(epoch) },
        )
    }

    fn flush(&mut self) -> Output<Coordinator> {
        let output = self.coordinator.take_output(self.now);
        self.log.extend(output.batches.concat());
        output
    }

    fn fail_over(&mut self) {
        let mut replay = Replay::default();
        replay.apply_batches(Offset(0), &self.log).unwrap();
        let Coordinator { config, epoch, .. } = &self.coordinator;
        self.coordinator = Coordinator::new(replay, config.clone(), *epoch + 1, self.now);
    }

    fn pass(&mut self, delay_ms: i32) {
        self.now.steady = self.now.steady.after(delay_ms);
        self.now.wall_ms += i64::from(delay_ms);
        if self.coordinator.next_alarm() <= self.now.steady {
            self.coordinator.wake(self.now);
        }
    }

    fn add(&mut self, producer: Producer, indexes: &[i32]) -> Result<(), ErrorCode> {
        self.coordinator.add(self.now, ID, producer, &partitions(indexes))
    }

    fn commit(
        &mut self,
        producer: Producer,
        fresh_id: Option<i64>,
    ) -> Result<Producer, TransactionError> {
        let ending = EndTransaction { producer, committed: true, ends_epoch: true };
        self.coordinator.end(self.now, ID, ending, fresh_id)
    }

    fn init(
        &mut self,
        expected: Option<Producer>,
        fresh: Option<i64>,
    ) -> Result<Producer, TransactionError> {
        self.coordinator.initialise(self.now, ID, TIMEOUT_MS, expected, fresh)
    }

    /// Reports that the one dispatch has reached all but `unmarked`, and returns it as it left.
    fn deliver(&mut self, unmarked: &[i32]) -> PendingMarkers {
        let [pending] = <[_; 1]>::try_from(self.flush().effects).unwrap();
        let rest = PendingMarkers { partitions: partitions(unmarked), ..pending.clone() };
        self.coordinator.report(self.now, rest);
        pending
    }
}

fn partitions(indexes: &[i32]) -> Partitions {
    indexes.iter().map(|&index| ("t", index)).collect()
}

#[test]
fn a_record_is_laid_out_as_kafka_lays_it_out() {
    let (mut bench, producer) = Bench::at_epoch(3);
    bench.add(producer, &[5]).unwrap();
    bench.commit(producer, None).unwrap();
    let batches = bench.flush().batches;
    let scratch = &mut Scratch::new();
    let records = Batch::parse(&batches[0]).unwrap().records(scratch).unwrap();
    let [record] = records.map(Result::unwrap).collect::<Vec<_>>()[..] else { panic!("not one") };
    let value: String = record.value.unwrap().iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(record.key.unwrap(), b"\0\0\0\x02id");
    let expected = "0001 0000000000000007 0004 0000ea60 02 02 0274 02 00000005 00 \
                    0000000000001000 0000000000001000 03 0008 0000000000000007 0202 0002 6402 0003";
    assert_eq!(value, expected.replace(' ', ""));
}

#[test]
fn markers_are_sent_until_every_partition_has_one_and_again_by_a_successor() {
    let (mut bench, producer) = Bench::at_epoch(0);
    bench.add(producer, &[0, 1, 2]).unwrap();
    let next = bench.commit(producer, None).unwrap();
    bench.coordinator.await_markers(ID, RequestToken(1));
    bench.deliver(&[1]);
    assert_eq!(bench.flush().replies, [(RequestToken(1), ())]);
    assert_eq!(bench.add(next, &[0]), Err(CONCURRENT));
    bench.pass(1000);
    assert_eq!(bench.deliver(&[1]).partitions, partitions(&[1]));

    bench.fail_over();
    assert_eq!(bench.commit(producer, None), Ok(next));
    let PendingMarkers { marker, partitions: sent, ends_epoch, .. } = bench.deliver(&[]);
    assert_eq!((sent, ends_epoch), (partitions(&[0, 1, 2]), true));
    assert_eq!(
        (marker.producer_epoch, marker.coordinator_epoch, marker.committed),
        (ProducerEpoch(1), LeaderEpoch(1), true)
    );
    assert_eq!(bench.add(next, &[0]), Ok(()));
}

#[test]
fn the_end_of_the_markers_is_written_late_and_only_if_nothing_supersedes_it() {
    let (mut bench, producer) = Bench::at_epoch(0);
    bench.add(producer, &[0]).unwrap();
    bench.commit(producer, None).unwrap();
    bench.deliver(&[]);
    assert!(!bench.coordinator.has_output());
    bench.pass(LAZY_WRITE_DELAY_MS);
    assert_eq!(bench.flush().batches.len(), 1);
    bench.fail_over();
    assert!(!bench.coordinator.has_output());
    assert_eq!(bench.coordinator.describe(ID).unwrap().transaction_state, "CompleteCommit");
}

#[test]
fn the_last_epoch_of_a_transaction_leads_to_a_new_producer_id() {
    let (mut bench, last) = Bench::at_epoch(i16::MAX - 1);
    bench.add(last, &[0]).unwrap();
    assert_eq!(bench.commit(last, None), Err(TransactionError::NeedsProducerId));
    let next = Producer::new(8);
    assert_eq!(bench.commit(last, Some(8)), Ok(next));
    bench.flush();
    bench.fail_over();
    assert_eq!((bench.commit(last, None), bench.add(next, &[0])), (Ok(next), Err(CONCURRENT)));
    let marker = bench.deliver(&[]).marker;
    assert_eq!((marker.producer_id, marker.producer_epoch), (7, ProducerEpoch::MAX));
    assert_eq!(bench.commit(last, None), Ok(next));
    assert_eq!(bench.add(last, &[0]), Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING));
    assert_eq!(bench.add(next, &[0]), Ok(()));
}

#[test]
fn a_producer_that_times_out_in_the_last_epoch_starts_again_under_a_new_id() {
    let (mut bench, last) = Bench::at_epoch(i16::MAX - 1);
    bench.add(last, &[0]).unwrap();
    bench.flush();
    bench.pass(TIMEOUT_MS - 1);
    bench.fail_over();
    // The successor first looks after one interval, and does not begin the timeout anew.
    bench.pass(bench.coordinator.config.timeout_check_interval_ms - 1);
    assert!(!bench.coordinator.has_output());
    bench.pass(1);
    assert!(!bench.deliver(&[]).marker.committed);
    assert_eq!(bench.add(last.bumped(), &[0]), Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(bench.init(Some(last), None), Err(TransactionError::NeedsProducerId));
    assert_eq!(bench.init(Some(last), Some(8)), Ok(Producer::new(8)));
    assert_eq!(bench.init(Some(last), None), Ok(Producer::new(8)));
}

#[test]
fn a_producer_may_repeat_its_own_bump_until_another_takes_over() {
    let (mut bench, first) = Bench::at_epoch(0);
    let second = bench.init(Some(first), None).unwrap();
    bench.flush();
    bench.fail_over();
    assert_eq!(bench.init(Some(first), None), Ok(second));
    let usurper = bench.init(None, None).unwrap();
    bench.add(usurper, &[0]).unwrap();
    for zombie in [first, second] {
        assert_eq!(bench.init(Some(zombie), None), Err(ErrorCode::PRODUCER_FENCED.into()));
    }
    assert_eq!(bench.commit(usurper, None), Ok(usurper.bumped()));
}

#[test]
fn a_transaction_cannot_outgrow_its_record() {
    let (mut bench, producer) = Bench::at_epoch(0);
    let most: Vec<i32> = (0..MAX_PARTITIONS as i32).collect();
    assert_eq!(bench.add(producer, &most), Ok(()));
    assert_eq!(bench.add(producer, &[0]), Ok(()));
    assert_eq!(bench.add(producer, &[-1]), Err(ErrorCode::POLICY_VIOLATION));
}
