//! What `take` makes of fetched bytes that a healthy, idle Ringlog would not send.

use ringlog_protocol::batch::{BatchBuilder, BatchHeader, ProducerStamp, checksum};
use ringlog_protocol::{Compression, Offset};

use super::*;

const CRC_BYTES: std::ops::Range<usize> = 17..21;
const ATTRIBUTES_LOW_BYTE: usize = 22;
const CONTROL_BIT: u8 = 0x20;

fn batch(base_offset: i64, record_count: usize) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    (0..record_count).for_each(|_| builder.push(0, None, Some(b"value"), []));
    let mut bytes = builder.finish(Compression::None, ProducerStamp::NONE, &mut Scratch::new());
    BatchHeader::split_mut(&mut bytes).unwrap().0.set_base_offset(Offset(base_offset));
    bytes
}

fn marker(offset: i64) -> Vec<u8> {
    let mut bytes = batch(offset, 1);
    bytes[ATTRIBUTES_LOW_BYTE] |= CONTROL_BIT;
    let crc = checksum(&[&bytes[CRC_BYTES.end..]]);
    bytes[CRC_BYTES].copy_from_slice(&crc.to_be_bytes());
    bytes
}

fn name() -> TopicPartition {
    TopicPartition::new("t", 0)
}

fn fetched_from(offset: i64, batches: &[Vec<u8>]) -> Assignment {
    let mut assignment = Assignment::new(Rc::new(ConsumerConfig::new("broker:1").unwrap()));
    assignment.assign([name()]);
    assignment.seek(&name(), Position::Offset(offset)).unwrap();
    assignment.store(
        name(),
        assignment.version,
        batches.concat().into(),
        AbortedTransactions::default(),
        &Rc::new(()),
    );
    assignment
}

fn take_offsets(assignment: &mut Assignment) -> Vec<i64> {
    assignment.take().unwrap().iter().map(|record| record.offset()).collect()
}

#[test]
fn markers_are_skipped_and_the_position_passes_them() {
    let mut assignment = fetched_from(1, &[batch(0, 2), marker(2), batch(3, 1), marker(4)]);
    assert_eq!(take_offsets(&mut assignment), [1, 3]);
    assert_eq!(assignment.positions()[&name()], 5);
}

#[test]
fn a_batch_that_is_cut_off_is_left_for_the_next_fetch() {
    let mut assignment = fetched_from(0, &[batch(0, 2), batch(2, 2)[..70].to_vec()]);
    assert_eq!(take_offsets(&mut assignment), [0, 1]);
    assert_eq!(assignment.partitions[&name()].fetch_state, FetchState::at(2));
}

#[test]
fn records_that_two_leaders_both_sent_are_handed_out_once() {
    let mut assignment = fetched_from(0, &[batch(0, 2)]);
    let again = [batch(0, 2), batch(2, 1)].concat();
    assignment.store(
        name(),
        assignment.version,
        again.into(),
        AbortedTransactions::default(),
        &Rc::new(()),
    );
    assert_eq!(take_offsets(&mut assignment), [0, 1, 2]);
}

#[test]
fn a_damaged_batch_is_reported_after_the_records_before_it_and_until_a_seek() {
    let mut damaged = batch(2, 2);
    *damaged.last_mut().unwrap() ^= 1;
    let mut assignment = fetched_from(0, &[batch(0, 2), damaged, batch(4, 1)]);
    assert_eq!(take_offsets(&mut assignment), [0, 1]);
    for _ in 0..2 {
        assert!(matches!(assignment.take(), Err(Error::CorruptRecords { offset: 2, .. })));
    }
    assert_eq!(assignment.positions()[&name()], 2);
    assignment.seek(&name(), Position::Offset(4)).unwrap();
    assert_eq!(take_offsets(&mut assignment), []);
}

#[test]
fn what_was_fetched_beyond_a_cut_is_dropped_and_what_was_read_beyond_it_is_read_again() {
    let mut unread = fetched_from(1, &[batch(0, 5)]);
    unread.truncate(&name(), 3);
    assert_eq!(
        (take_offsets(&mut unread), unread.partitions[&name()].fetch_state),
        (vec![], FetchState::at(1))
    );

    let mut read = fetched_from(1, &[batch(0, 5)]);
    take_offsets(&mut read);
    read.truncate(&name(), 3);
    assert_eq!(read.partitions[&name()].fetch_state, FetchState::at(3));
}
