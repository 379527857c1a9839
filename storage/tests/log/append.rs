//! Appending: what it costs, what is refused, and idempotent producers.

use std::sync::Arc;

use ringlog_protocol::batch::{self, ProducerStamp};
use ringlog_protocol::{Offset, ProducerEpoch};
use ringlog_storage::{AppendError, Error, Log, stored_topic_id};

use crate::support::*;

fn from_producer(id: i64, epoch: i16, base_sequence: i32) -> Vec<u8> {
    let stamp = ProducerStamp { id, epoch: ProducerEpoch(epoch), base_sequence };
    batch_of(stamp, NOW_MS, &[("a", Some(b"1")), ("b", Some(b"2"))])
}

/// How many writes this thread has asked of the kernel.
fn write_calls() -> u64 {
    let text = std::fs::read_to_string("/proc/thread-self/io").unwrap();
    text.lines().find_map(|line| line.strip_prefix("syscw: ")).unwrap().parse().unwrap()
}

#[test]
fn a_queue_of_small_and_large_batches_takes_one_write() {
    let mut fixture = Fixture::new(|_| {});
    let batches: Vec<_> = [1, 2000, 3, 3000, 4000, 1].map(plain).into();
    let before = write_calls();
    assert_eq!(fixture.append(&batches), [0, 1, 2001, 2004, 5004, 9004]);
    assert_eq!(write_calls() - before, 1);
    assert_eq!(fixture.offsets(), Vec::from_iter(0..9005));
}

#[test]
fn a_queue_of_any_length_is_stored_in_order_across_segments() {
    let mut fixture = Fixture::new(|config| config.segment_bytes = 300_000);
    let batches: Vec<_> = (0..200).map(|number| plain(200 + number)).collect();
    fixture.append(&batches);
    assert!(fixture.log.segment_count() > 2);
    assert!(fixture.files("log").iter().all(|file| file.metadata().unwrap().len() <= 300_000));
    let stored: Vec<u8> =
        fixture.files("log").iter().flat_map(|file| std::fs::read(file).unwrap()).collect();
    let payloads = batch::batches(&stored).map(|batch| batch.unwrap().payload());
    assert!(payloads.eq(batches.iter().map(|sent| &sent[batch::HEADER_BYTES..])));
}

#[test]
fn a_refused_batch_takes_no_offset_and_spares_its_neighbours() {
    let mut fixture = Fixture::new(|config| config.segment_bytes = 1000);
    let results = fixture.try_append(&[plain(2), vec![7; 100], plain(100), plain(1)]);
    use AppendError::{Invalid, LargerThanSegment};
    assert!(matches!(results[..], [Ok(0), Err(Invalid(_)), Err(LargerThanSegment { .. }), Ok(2)]));
}

#[test]
fn the_last_five_batches_are_recognised_after_either_kind_of_restart() {
    let mut fixture = Fixture::new(|_| {});
    let batches: Vec<_> = (0..6).map(|number| from_producer(1, 0, 2 * number)).collect();
    fixture.append(&batches);
    for is_clean in [false, true] {
        if is_clean {
            fixture.log.checkpoint().unwrap();
        }
        fixture.reopen().unwrap();
        assert_eq!(fixture.append(&batches[1..]), [2, 4, 6, 8, 10]);
        for refused in fixture.try_append(&[batches[0].clone(), from_producer(1, 0, 13)]) {
            assert!(matches!(refused, Err(AppendError::OutOfOrderSequence { expected: 12, .. })));
        }
        assert_eq!(fixture.log.end_offset(), Offset(12));
    }
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let mut fixture = Fixture::new(|_| {});
    let batches =
        [(0, 0), (1, 2), (1, 0), (0, 2)].map(|(epoch, first)| from_producer(1, epoch, first));
    use AppendError::{OutOfOrderSequence, StaleProducerEpoch};
    assert!(matches!(
        fixture.try_append(&batches)[..],
        [Ok(0), Err(OutOfOrderSequence { .. }), Ok(2), Err(StaleProducerEpoch { .. })]
    ));
}

#[test]
fn sequence_numbers_wrap_to_zero() {
    let mut fixture = Fixture::new(|_| {});
    assert_eq!(fixture.append(&[from_producer(1, 0, i32::MAX), from_producer(1, 0, 1)]), [0, 2]);
}

#[test]
fn a_producer_carries_on_when_its_batches_since_the_checkpoint_are_deleted() {
    let mut fixture = Fixture::new(|_| {});
    fixture.append(&[from_producer(1, 0, 0)]);
    fixture.log.checkpoint().unwrap();
    fixture.append(&[from_producer(1, 0, 2)]);
    fixture.log.delete_records_before(&mut fixture.workspace, Offset(4)).unwrap().run().unwrap();
    fixture.reopen().unwrap();
    assert_eq!(fixture.append(&[from_producer(1, 0, 4)]), [4]);
}

#[test]
fn producers_are_bounded_and_expire_but_an_active_one_stays() {
    let mut fixture = Fixture::new(|config| config.max_producers = 50);
    for number in 0..500 {
        fixture.append(&[
            from_producer(1000 + i64::from(number), 0, 0),
            from_producer(1, 0, 2 * number),
        ]);
        assert!(fixture.log.producers().count() <= 50);
    }
    fixture.now_ms += 1;
    fixture.append(&[from_producer(1, 0, 1000)]);
    fixture.log.expire_producers(NOW_MS + fixture.log.config().producer_id_expiration_ms);
    let left: Vec<_> =
        fixture.log.producers().map(|left| (left.producer_id, left.last_sequence)).collect();
    assert_eq!(left, [(1, 1001)]);
}

#[test]
fn a_directory_is_refused_to_another_topic() {
    let fixture = Fixture::new(|_| {});
    assert_eq!(stored_topic_id(fixture.dir()).unwrap(), Some(TOPIC_ID));
    let opened = Log::open(fixture.dir(), uuid::Uuid::max(), Arc::default(), NOW_MS);
    assert!(matches!(opened, Err(Error::OtherTopic { found: TOPIC_ID, .. })));
}

#[test]
fn a_job_that_outlives_its_log_leaves_the_directory_alone() {
    let mut fixture = Fixture::new(|_| {});
    fixture.append(&[plain(1)]);
    let job = fixture.log.begin_checkpoint().unwrap();
    fixture.reopen().unwrap();
    drop(job.run());
    assert!(fixture.files("checkpoint").is_empty());
}

#[test]
fn a_start_checks_only_what_followed_the_checkpoint() {
    let mut fixture = Fixture::new(|config| config.segment_bytes = 10_000);
    fixture.append(&vec![plain(10); 500]);
    fixture.log.checkpoint().unwrap();
    fixture.reopen().unwrap();
    assert_eq!((fixture.log.unchecked_bytes(), fixture.log.needs_checkpoint()), (0, false));
    fixture.append(&vec![plain(10); 100]);
    fixture.reopen().unwrap();
    assert_eq!(fixture.log.unchecked_bytes(), 100 * plain(10).len() as u64);
    assert_eq!(
        (fixture.log.synced_offset(), fixture.log.end_offset()),
        (Offset(5000), Offset(6000))
    );
}
