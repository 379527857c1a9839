//! A log that copies another's batches.

use std::sync::Arc;

use ringlog_protocol::batch::{BatchBuilder, BatchHeader, Compression, ProducerStamp, Scratch};
use ringlog_protocol::{LeaderEpoch, Offset, ProducerEpoch};
use ringlog_storage::{EpochEnd, Error, Found, Journal, JournalSizes, Log};

use crate::support::*;

fn placed(mut batch: Vec<u8>, base_offset: i64, epoch: i32) -> Vec<u8> {
    let (header, _) = BatchHeader::split_mut(&mut batch).unwrap();
    header.set_base_offset(Offset(base_offset));
    header.set_partition_leader_epoch(LeaderEpoch(epoch));
    batch
}

fn copy(fixture: &mut Fixture, batches: &[Vec<u8>]) -> Result<(), Error> {
    fixture.log.append_copies(&mut fixture.workspace, &batches.concat(), LeaderEpoch(5), NOW_MS)
}

#[test]
fn a_copy_stops_at_the_first_batch_that_cannot_be_the_leaders() {
    let mut damaged = placed(plain(1), 2, 5);
    *damaged.last_mut().unwrap() ^= 1;
    let bad =
        [damaged, placed(plain(1), 2, 6), placed(plain(1), 1, 5), placed(plain(2), i64::MAX, 5)];
    for bad in bad {
        let mut fixture = Fixture::new(|_| {});
        let copied = copy(&mut fixture, &[placed(plain(2), 0, 5), bad, placed(plain(1), 3, 5)]);
        assert!(matches!(copied, Err(Error::BadCopy { .. } | Error::Overlap { .. })), "{copied:?}");
        assert_eq!(fixture.offsets(), [0, 1]);
    }
}

#[test]
fn a_gap_wider_than_a_segment_can_span_is_copied() {
    let mut fixture = Fixture::new(|_| {});
    copy(&mut fixture, &[placed(plain(1), 1 << 33, 1), placed(plain(1), 1 << 34, 2)]).unwrap();
    fixture.reopen().unwrap();
    assert_eq!(fixture.offsets(), [1 << 33, 1 << 34]);
}

#[test]
fn a_follower_that_comes_to_lead_recognises_a_repeated_batch() {
    let stamp = ProducerStamp { id: 9, epoch: ProducerEpoch(0), base_sequence: 0 };
    let batch = batch_of(stamp, NOW_MS, &[("key", None)]);
    let mut fixture = Fixture::new(|_| {});
    copy(&mut fixture, &[placed(batch.clone(), 7, 0)]).unwrap();
    assert_eq!(fixture.append(&[batch]), [7]);
    assert_eq!(fixture.log.end_offset(), Offset(8));
}

#[test]
fn a_checkpoint_stores_the_high_watermark_and_an_epoch_without_records() {
    let mut fixture = Fixture::new(|_| {});
    copy(&mut fixture, &[placed(plain(3), 0, 1), placed(plain(3), 3, 2)]).unwrap();
    fixture.log.set_high_watermark(Offset(3));
    fixture.log.begin_epoch(LeaderEpoch(4));
    fixture.log.checkpoint().unwrap();
    fixture.reopen().unwrap();
    assert_eq!(fixture.log.high_watermark(), Offset(3));
    assert_eq!(
        fixture.log.epochs().end_of(LeaderEpoch(3), Offset(6)),
        Some(EpochEnd { epoch: LeaderEpoch(2), end_offset: Offset(6) })
    );
}

#[test]
fn compaction_lets_no_record_above_the_high_watermark_replace_one_below() {
    let mut fixture = Fixture::new(|config| {
        config.cleanup_policy.compact = true;
        config.min_cleanable_dirty_ratio = 0.0;
    });
    for _ in 0..3 {
        fixture.append(&[plain(1)]);
        fixture.log.roll_if_old(i64::MAX).unwrap();
    }
    fixture.log.set_high_watermark(Offset(2));
    fixture.compact(1 << 20).unwrap();
    assert_eq!(fixture.offsets(), [1, 2]);
}

#[test]
fn a_copied_batch_that_claims_a_transaction_without_a_producer_opens_none() {
    let mut builder = BatchBuilder::new();
    builder.set_transactional();
    builder.push(NOW_MS, None, None, []);
    let batch = builder.finish(Compression::None, ProducerStamp::NONE, &mut Scratch::new());
    let mut fixture = Fixture::new(|_| {});
    copy(&mut fixture, &[placed(batch, 0, 0)]).unwrap();
    assert_eq!(fixture.append(&[plain(1)]), [1]);
    assert_eq!(fixture.log.last_stable_offset(Offset(2)), Offset(2));
}

#[test]
fn a_copy_is_bound_by_none_of_the_topics_limits() {
    let mut fixture = Fixture::new(|config| {
        (config.max_message_bytes, config.segment_bytes) = (100, 200);
        config.compression = Some(ringlog_protocol::Compression::Gzip);
    });
    let large = placed(plain(50), 0, 5);
    copy(&mut fixture, &[large.clone(), placed(plain(1), 50, 5)]).unwrap();
    fixture.reopen().unwrap();
    assert_eq!(fixture.read(0, 1), large);
    assert_eq!(fixture.offsets().len(), 51);
}

#[test]
fn records_that_are_being_kept_outlast_retention_and_compaction() {
    let mut fixture = Fixture::new(|config| {
        config.cleanup_policy.compact = true;
        (config.min_cleanable_dirty_ratio, config.retention_bytes) = (0.0, Some(0));
    });
    for _ in 0..4 {
        fixture.append(&[plain(1)]);
        fixture.log.roll_if_old(i64::MAX).unwrap();
    }
    fixture.log.keep_from(Some(Offset(2)));
    fixture.compact(1 << 20).unwrap();
    assert_eq!(fixture.offsets(), [1, 2, 3]);
    for (kept_offset, left) in [(Some(2), &[2, 3][..]), (None, &[])] {
        fixture.log.keep_from(kept_offset.map(Offset));
        let job = fixture.log.enforce_retention(&mut fixture.workspace, NOW_MS).unwrap();
        job.unwrap().run().unwrap();
        assert_eq!(fixture.offsets(), left);
    }
}

#[test]
fn a_reader_at_the_end_gets_recent_writes_from_memory_but_none_that_were_truncated() {
    fn recent(Fixture { log, workspace, .. }: &mut Fixture, offset: i64) -> Option<Vec<u8>> {
        match log.fetch(workspace, Offset(offset)..Offset::MAX, (4096, 4096), true).unwrap()? {
            Found::Recent(bytes) => Some(bytes),
            Found::InFile(_) => None,
        }
    }
    let (mut fixture, data_dir) = (Fixture::new(|_| {}), tempfile::tempdir().unwrap());
    fixture.log = Log::open(data_dir.path().join("log"), TOPIC_ID, Arc::default(), NOW_MS).unwrap();
    fixture.workspace.journals().push(Journal::new(data_dir.path(), JournalSizes::default(), 0));
    fixture.append(&[plain(1)]);
    assert_eq!(recent(&mut fixture, 0), None, "the journal has no file yet");
    let journal = &mut fixture.workspace.journals()[0];
    let outcome = journal.begin_job().unwrap().run();
    journal.finish_job(Some(outcome));
    for count in [2, 3] {
        fixture.append(&[plain(count)]);
    }
    let found = [1, 3].map(|offset| recent(&mut fixture, offset));
    assert_eq!(fixture.files("log")[0].metadata().unwrap().len(), plain(1).len() as u64);
    assert_eq!(found, [1, 3].map(|offset| Some(fixture.read(offset, 4096))));

    fixture.log.truncate(&mut fixture.workspace, Offset(0)).unwrap();
    let others = [placed(plain(1), 0, 5), placed(plain(2), 1, 5)];
    copy(&mut fixture, &others).unwrap();
    assert_eq!(recent(&mut fixture, 1).as_ref(), Some(&others[1]));
}
