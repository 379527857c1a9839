//! Transactions in one log: fencing, the stable offset, the aborted index, and what retention,
//! compaction, truncation and a follower make of them.

use ringlog_protocol::batch::{BatchBuilder, Compression, Marker, ProducerStamp, Scratch};
use ringlog_protocol::{LeaderEpoch, Offset, ProducerEpoch};
use ringlog_storage::{AppendError, CleanupPolicy, LogConfig, Origin, ValidatedBatch, inspect};

use crate::support::{Fixture, NOW_MS, batch_of, edit, plain};

const COMMIT: bool = true;
const ABORT: bool = false;

fn transactional(id: i64, epoch: i16, base_sequence: i32) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    builder.set_transactional();
    builder.push(NOW_MS, Some(b"account"), Some(b"value"), []);
    builder.finish(
        Compression::None,
        ProducerStamp { id, epoch: ProducerEpoch(epoch), base_sequence },
        &mut Scratch::new(),
    )
}

fn marker(producer_id: i64, producer_epoch: i16, committed: bool) -> Marker {
    Marker {
        producer_id,
        producer_epoch: ProducerEpoch(producer_epoch),
        coordinator_epoch: LeaderEpoch(5),
        committed,
    }
}

fn compacted(config: &mut LogConfig) {
    config.cleanup_policy = CleanupPolicy::COMPACT;
    config.min_cleanable_dirty_ratio = 0.0;
    config.delete_retention_ms = 1000;
}

impl Fixture {
    fn try_mark(&mut self, marker: Marker, ends_epoch: bool) -> Result<i64, AppendError> {
        let payload = ValidatedBatch::from_broker(
            marker.to_batch(NOW_MS).into(),
            Origin::Marker { ends_epoch },
        );
        let mut results = Vec::new();
        self.log.append(&mut self.workspace, &[payload], LeaderEpoch(0), self.now_ms, &mut results);
        results.remove(0).map(|appended| appended.base_offset.0)
    }

    /// Writes one record in epoch 0.
    fn write(&mut self, id: i64) {
        let sequence = self.log.producer(id).map_or(0, |producer| producer.last_sequence + 1);
        self.append(&[transactional(id, 0, sequence)]);
    }

    fn end(&mut self, id: i64, committed: bool) {
        self.try_mark(marker(id, 0, committed), false).unwrap();
    }

    fn roll(&mut self) {
        self.log.roll_if_old(i64::MAX).unwrap();
    }

    fn stable_offset(&self) -> i64 {
        self.log.last_stable_offset(self.log.end_offset()).0
    }

    /// The producer, first offset and marker of each.
    fn aborted(&mut self, offsets: std::ops::Range<i64>) -> Vec<(i64, i64, i64)> {
        let offsets = Offset(offsets.start)..Offset(offsets.end);
        let aborted = self.log.aborted_transactions(&mut self.workspace, offsets).unwrap();
        aborted.iter().map(|it| (it.producer_id, it.first_offset.0, it.last_offset.0)).collect()
    }

    /// Producer 1 aborts offsets 0 to 5 across three segments, and producer 2 aborts 1 to 2.
    fn with_two_aborts() -> Self {
        let mut fixture = Self::new(|_| {});
        fixture.write(1);
        fixture.write(2);
        fixture.end(2, ABORT);
        fixture.roll();
        fixture.append(&[plain(1)]);
        fixture.roll();
        fixture.write(1);
        fixture.end(1, ABORT);
        fixture.roll();
        fixture.write(3);
        fixture.log.checkpoint().unwrap();
        fixture
    }

    fn assert_two_aborts(&mut self) {
        assert_eq!(self.aborted(0..6), [(2, 1, 2), (1, 0, 5)]);
        assert_eq!(self.aborted(0..1), [(1, 0, 5)]);
        assert_eq!(self.aborted(3..4), [(1, 0, 5)]);
        assert_eq!(self.aborted(6..7), []);
        assert_eq!(self.stable_offset(), 6);
    }
}

#[test]
fn a_transaction_is_decided_only_once_its_marker_is_below_the_high_watermark() {
    let mut fixture = Fixture::new(|_| {});
    fixture.append(&[plain(1)]);
    fixture.write(1);
    fixture.write(2);
    fixture.end(1, COMMIT);
    fixture.end(2, ABORT);
    let stable =
        [0, 1, 2, 3, 4, 5].map(|watermark| fixture.log.last_stable_offset(Offset(watermark)).0);
    assert_eq!(stable, [0, 1, 1, 1, 2, 5]);
}

#[test]
fn a_marker_fences_earlier_producers_and_coordinators() {
    let mut fixture = Fixture::new(|_| {});
    fixture.try_mark(marker(1, 3, ABORT), false).unwrap();
    for _ in 0..2 {
        let late = fixture.try_append(&[transactional(1, 2, 0)]).remove(0);
        assert!(matches!(
            late,
            Err(AppendError::StaleProducerEpoch { current: ProducerEpoch(3), .. })
        ));
        let late = fixture.try_mark(marker(1, 2, COMMIT), false);
        assert!(matches!(
            late,
            Err(AppendError::StaleProducerEpoch { current: ProducerEpoch(3), .. })
        ));
        let deposed = fixture
            .try_mark(Marker { coordinator_epoch: LeaderEpoch(4), ..marker(1, 3, COMMIT) }, false);
        assert!(matches!(
            deposed,
            Err(AppendError::StaleCoordinatorEpoch {
                current: LeaderEpoch(5),
                found: LeaderEpoch(4)
            })
        ));
        fixture.reopen().unwrap();
    }
}

#[test]
fn a_new_epoch_starts_at_sequence_zero_and_a_late_marker_cannot_end_it() {
    let mut fixture = Fixture::new(|_| {});
    fixture.write(1);
    fixture.try_mark(marker(1, 1, COMMIT), true).unwrap();
    let results = fixture.try_append(&[transactional(1, 1, 1), transactional(1, 1, 0)]);
    assert!(matches!(
        results[..],
        [Err(AppendError::OutOfOrderSequence { expected: 0, .. }), Ok(2)]
    ));
    let late = fixture.try_mark(marker(1, 1, COMMIT), true);
    assert!(matches!(late, Err(AppendError::StaleProducerEpoch { .. })));
    assert!(
        fixture.log.has_open_transaction(1, ProducerEpoch(1))
            && !fixture.log.has_open_transaction(1, ProducerEpoch(0))
    );
}

#[test]
fn a_late_marker_cannot_end_a_transaction_that_begins_in_the_same_write() {
    let mut fixture = Fixture::new(|_| {});
    fixture.write(1);
    fixture.try_mark(marker(1, 1, COMMIT), true).unwrap();
    let late = marker(1, 1, COMMIT).to_batch(NOW_MS);
    let payloads = [
        fixture.validated(&transactional(1, 1, 0)),
        ValidatedBatch::from_broker(late.into(), Origin::Marker { ends_epoch: true }),
    ];
    let mut results = Vec::new();
    fixture.log.append(&mut fixture.workspace, &payloads, LeaderEpoch(0), NOW_MS, &mut results);
    assert!(matches!(results[..], [Ok(_), Err(AppendError::StaleProducerEpoch { .. })]));
    assert!(fixture.log.has_open_transaction(1, ProducerEpoch(1)));
}

#[test]
fn an_open_transaction_takes_neither_plain_batches_nor_a_later_epoch() {
    let mut fixture = Fixture::new(|_| {});
    fixture.write(1);
    let stamp = ProducerStamp { id: 1, epoch: ProducerEpoch(0), base_sequence: 1 };
    let results =
        fixture.try_append(&[batch_of(stamp, NOW_MS, &[("key", None)]), transactional(1, 1, 0)]);
    assert!(matches!(results[0], Err(AppendError::TransactionIsOpen { producer_id: 1 })));
    assert!(matches!(results[1], Err(AppendError::MarkerIsMissing { producer_id: 1 })));
}

#[test]
fn an_open_transaction_outlasts_expiry_and_eviction_and_does_not_hold_up_retention() {
    let mut fixture =
        Fixture::new(|config| (config.max_producers, config.retention_ms) = (2, Some(1)));
    fixture.write(1);
    for id in 2..10 {
        fixture.write(id);
        fixture.end(id, COMMIT);
    }
    fixture.log.checkpoint().unwrap();
    fixture.log.expire_producers(i64::MAX);
    let producers = fixture.log.producers().map(|it| (it.producer_id, it.transaction_start_offset));
    assert_eq!(producers.collect::<Vec<_>>(), [(1, Some(Offset(0)))]);

    let job = fixture.log.enforce_retention(&mut fixture.workspace, NOW_MS + 10).unwrap();
    job.unwrap().run().unwrap();
    fixture.write(1);
    let (start_offset, end_offset) = (fixture.log.start_offset(), fixture.log.end_offset());
    assert_eq!(
        (start_offset, fixture.log.last_stable_offset(end_offset)),
        (Offset(17), Offset(17))
    );
    fixture.end(1, ABORT);
    fixture.reopen().unwrap();
    assert_eq!(
        fixture
            .log
            .aborted_transactions(&mut fixture.workspace, Offset(17)..Offset(18))
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn the_aborted_index_is_in_kafkas_format_and_only_where_there_are_aborts() {
    let mut fixture = Fixture::with_two_aborts();
    fixture.assert_two_aborts();
    let entry = |fields: [i64; 4]| [&[0, 0], fields.map(i64::to_be_bytes).as_flattened()].concat();
    let files = fixture.files("txnindex").into_iter().map(|file| std::fs::read(file).unwrap());
    assert_eq!(files.collect::<Vec<_>>(), [entry([2, 1, 2, 0]), entry([1, 0, 5, 6])]);
}

#[test]
fn a_lost_or_damaged_aborted_index_is_rebuilt() {
    let mut fixture = Fixture::with_two_aborts();
    let file = fixture.files("txnindex").remove(1);
    let original = std::fs::read(&file).unwrap();
    edit(&file, |bytes| bytes[9] ^= 8);
    let report = inspect::verify(fixture.dir(), &mut |_, _, _| {}).unwrap();
    assert_eq!(report.bad_side_files, std::slice::from_ref(&file));

    for lost in [
        vec![],
        fixture.files("txnindex"),
        vec![file.clone(), fixture.files("checkpoint").remove(0)],
    ] {
        lost.iter().for_each(|file| std::fs::remove_file(file).unwrap());
        fixture.reopen().unwrap();
        fixture.assert_two_aborts();
        assert_eq!(std::fs::read(&file).unwrap(), original);
    }
}

#[test]
fn a_lookup_of_aborts_touches_no_segment_beyond_the_transactions_in_its_range() {
    let mut fixture = Fixture::new(|_| {});
    for _ in 0..3 {
        fixture.write(1);
        fixture.end(1, ABORT);
        fixture.roll();
    }
    let files = fixture.files("txnindex");
    [&files[0], &files[2]].map(std::fs::remove_file).into_iter().for_each(Result::unwrap);
    assert_eq!(fixture.aborted(2..4), [(1, 2, 3)]);
}

#[test]
fn a_follower_learns_the_same_transactions_from_the_leaders_bytes() {
    let (mut leader, mut follower) = (Fixture::with_two_aborts(), Fixture::new(|_| {}));
    while follower.log.end_offset() < leader.log.end_offset() {
        let bytes = leader.read(follower.log.end_offset().0, 1 << 20);
        follower
            .log
            .append_copies(&mut follower.workspace, &bytes, LeaderEpoch(0), NOW_MS)
            .unwrap();
    }
    follower.assert_two_aborts();
    assert!((1..4).all(|id| follower.log.producer(id) == leader.log.producer(id)));
}

#[test]
fn truncating_a_marker_opens_its_transaction_again() {
    let mut fixture = Fixture::new(|_| {});
    fixture.write(1);
    fixture.roll();
    fixture.append(&[plain(1)]);
    fixture.try_mark(marker(1, 1, ABORT), true).unwrap();
    fixture.log.truncate(&mut fixture.workspace, Offset(2)).unwrap();
    assert_eq!((fixture.stable_offset(), fixture.aborted(0..2)), (0, vec![]));
    assert_eq!(fixture.try_mark(marker(1, 1, ABORT), true).unwrap(), 2);
    assert_eq!((fixture.stable_offset(), fixture.aborted(0..2)), (3, vec![(1, 0, 2)]));
}

#[test]
fn compaction_keeps_the_last_committed_value_and_waits_for_an_open_transaction() {
    let mut fixture = Fixture::new(compacted);
    for committed in [COMMIT, COMMIT, ABORT, ABORT] {
        fixture.write(1);
        fixture.end(1, committed);
    }
    fixture.roll();
    fixture.write(1);
    fixture.compact(1 << 20).unwrap();
    // Markers have the odd offsets.
    assert_eq!(fixture.offsets(), [1, 2, 3, 5, 7, 8]);

    fixture.end(1, ABORT);
    fixture.compact(1 << 20).unwrap();
    assert_eq!(fixture.offsets(), [1, 2, 3, 5, 7, 9]);

    fixture.now_ms += 1000;
    fixture.compact(1 << 20).unwrap();
    for _ in 0..2 {
        // The producer's last batch stays as a bare header, and with it the marker that ends it.
        assert_eq!(fixture.offsets(), [2, 3, 9]);
        assert_eq!((fixture.stable_offset(), fixture.aborted(0..10)), (10, vec![(1, 8, 9)]));
        fixture.reopen().unwrap();
    }
}

#[test]
fn compaction_does_not_act_on_a_commit_that_may_yet_be_lost() {
    let mut fixture = Fixture::new(compacted);
    fixture.write(1);
    fixture.end(1, COMMIT);
    fixture.write(1);
    fixture.roll();
    fixture.log.checkpoint().unwrap();
    fixture.end(1, COMMIT);
    fixture.log.set_high_watermark(Offset(4));
    assert_eq!(fixture.log.compaction_urgency(NOW_MS), None);
    fixture.log.checkpoint().unwrap();
    assert!(fixture.log.compaction_urgency(NOW_MS).is_some());
}

#[test]
fn a_lost_marker_changes_the_outcome_of_no_transaction() {
    for (lost, removes_segment) in [(1, false), (3, false), (1, true), (3, true)] {
        let segment_bytes = if removes_segment { 80 } else { 1 << 20 };
        let mut fixture = Fixture::new(|config| config.segment_bytes = segment_bytes);
        for outcome in [ABORT, COMMIT, ABORT, COMMIT] {
            fixture.write(1);
            fixture.end(1, outcome);
        }
        fixture.log.checkpoint().unwrap();
        if removes_segment {
            std::fs::remove_file(&fixture.files("log")[lost as usize]).unwrap();
        } else {
            let from_marker = fixture.read(lost, usize::MAX).len();
            edit(&fixture.files("log")[0], |bytes| {
                *bytes.iter_mut().nth_back(from_marker - 70).unwrap() ^= 1
            });
        }
        for step in 0..4 {
            fixture.reopen().unwrap();
            let Fixture { log, workspace, .. } = &mut fixture;
            let mut is_aborted = |offset| {
                let range = log.read(workspace, offset, Offset(8), 1, true).unwrap().unwrap();
                !log.aborted_among(workspace, offset, range.length).unwrap().is_empty()
            };
            assert_eq!(
                [0, 2, 4, 6].map(Offset).map(&mut is_aborted),
                [true, false, true, false],
                "offset {lost}, step {step}"
            );
            match step {
                1 => log.forget_holes().unwrap(),
                2 => log.checkpoint().unwrap(),
                _ => {}
            }
        }
    }
}
