//! Files that something other than a crash has changed: what a start finds, and how a log is mended.

use ringlog_protocol::batch::ProducerStamp;
use ringlog_protocol::{LeaderEpoch, Offset};
use ringlog_storage::inspect::{self, Report};
use ringlog_storage::{Expectations, Log};

use crate::support::*;

const BATCHES_PER_SEGMENT: usize = 4;

/// Three segments of four batches of two records.
fn filled(with_checkpoint: bool) -> (Fixture, usize) {
    let batch_bytes = plain(2).len();
    let mut fixture =
        Fixture::new(|config| config.segment_bytes = (BATCHES_PER_SEGMENT * batch_bytes) as u64);
    fixture.append(&vec![plain(2); 3 * BATCHES_PER_SEGMENT]);
    if with_checkpoint {
        fixture.log.checkpoint().unwrap();
    }
    (fixture, batch_bytes)
}

fn verify(fixture: &Fixture) -> Report {
    inspect::verify(fixture.dir(), &mut |_, _, _| {}).unwrap()
}

fn holes(fixture: &Fixture) -> Vec<(i64, i64)> {
    fixture.log.holes().iter().map(|hole| (hole.start.0, hole.end.0)).collect()
}

/// The positions in a batch whose damage loses it: all but the leader epoch's.
fn guarded_positions(batch_bytes: usize) -> impl Iterator<Item = usize> {
    (0..batch_bytes).filter(|position| !(12..16).contains(position))
}

#[test]
fn a_flipped_bit_before_the_last_batch_costs_one_batch_until_that_is_patched() {
    let mut random = fastrand::Rng::with_seed(3);
    // Every byte of the offset and the length, which the checksum does not cover, and some others.
    let positions =
        guarded_positions(plain(2).len()).filter(|position| *position < 18 || position % 16 == 0);
    for position in positions {
        let (mut fixture, batch_bytes) = filled(random.bool());
        let (batch, bit) = (random.usize(..3 * BATCHES_PER_SEGMENT - 1), 1 << random.u8(..8));
        let file = fixture.files("log").remove(batch / BATCHES_PER_SEGMENT);
        let batch_position = batch % BATCHES_PER_SEGMENT * batch_bytes;
        let original = fixture.read(2 * batch as i64, 1);
        edit(&file, |bytes| bytes[batch_position + position] ^= bit);
        let (case, lost) =
            (format!("byte {position} of batch {batch}"), 2 * batch as i64..2 * batch as i64 + 2);

        let report = verify(&fixture);
        let losses: Vec<_> =
            report.losses().map(|loss| (loss.damage.offset, loss.end_offset)).collect();
        assert_eq!(losses, [(Offset(lost.start), Some(Offset(lost.end)))], "{case}");

        if random.bool() {
            inspect::repair(fixture.dir(), &report, NOW_MS).unwrap();
        }
        fixture.reopen().unwrap();
        assert_eq!(holes(&fixture), [(lost.start, lost.end)], "{case}");
        assert_eq!(fixture.files("damaged")[0].metadata().unwrap().len(), batch_bytes as u64);
        assert!(verify(&fixture).losses().next().is_none());
        fixture.reopen().unwrap();
        assert_eq!(
            fixture.offsets(),
            Vec::from_iter((0..24).filter(|offset| !lost.contains(offset))),
            "{case}"
        );

        fixture.log.patcher().patch(Offset(lost.start)..Offset(lost.end), &original).unwrap();
        fixture.reopen().unwrap();
        assert_eq!((holes(&fixture), fixture.offsets()), (vec![], Vec::from_iter(0..24)), "{case}");
        assert_eq!(fixture.append(&[plain(1)]), [24]);
    }
}

#[test]
fn a_last_batch_that_is_cut_or_changed_anywhere_is_dropped() {
    for position in guarded_positions(plain(2).len()).step_by(3) {
        for is_cut in [false, true] {
            let was_synced = position % 4 == 0;
            let (mut fixture, batch_bytes) = filled(was_synced);
            let position = (BATCHES_PER_SEGMENT - 1) * batch_bytes + position;
            edit(&fixture.files("log")[2], |bytes| {
                if is_cut { bytes.truncate(position) } else { bytes[position] ^= 4 }
            });
            fixture.reopen().unwrap();
            assert_eq!(holes(&fixture), Vec::from_iter(was_synced.then_some((22, 24))));
            fixture.log.forget_holes().unwrap();
            assert_eq!(fixture.append(&[plain(1)]), [22], "byte {position}");
            fixture.reopen().unwrap();
            assert_eq!(fixture.offsets(), Vec::from_iter(0..23));
        }
    }
}

#[test]
fn a_batch_inside_a_torn_ones_value_is_not_taken_for_a_good_record() {
    let mut fixture = Fixture::new(|_| {});
    let value = [plain(1), vec![0; 50]].concat();
    fixture.append(&[batch_of(ProducerStamp::NONE, NOW_MS, &[("key", Some(&value))])]);
    edit(&fixture.files("log")[0], |bytes| bytes.truncate(bytes.len() - 10));
    fixture.reopen().unwrap();
    assert_eq!(fixture.log.end_offset(), Offset(0));
}

#[test]
fn a_plain_sync_is_remembered_and_its_offsets_can_be_skipped() {
    let (mut fixture, _) = filled(false);
    let job = fixture.log.begin_sync().unwrap();
    fixture.log.finish_sync(job.run()).unwrap();
    edit(&fixture.files("log")[2], |bytes| *bytes.last_mut().unwrap() ^= 1);
    for _ in 0..2 {
        fixture.reopen().unwrap();
        assert_eq!(holes(&fixture), [(22, 24)]);
    }
    fixture.log.skip_to(&mut fixture.workspace, Offset(24), LeaderEpoch(0), NOW_MS).unwrap();
    fixture.reopen().unwrap();
    assert_eq!((holes(&fixture), fixture.append(&[plain(1)])), (vec![], vec![24]));
}

#[test]
fn writes_that_never_reached_the_disk_cut_the_log_however_long_the_machine_has_been_up() {
    let (mut fixture, batch_bytes) = filled(false);
    edit(&fixture.files("log")[1], |bytes| bytes[batch_bytes..].fill(0));
    fixture.reopen().unwrap();
    assert_eq!((holes(&fixture), fixture.offsets()), (vec![(10, 24)], Vec::from_iter(0..10)));
}

#[test]
fn holes_that_are_given_up_stay_so() {
    for is_checkpointed in [false, true] {
        let (mut fixture, _) = filled(true);
        fixture.files("log")[..2].iter().for_each(|file| std::fs::remove_file(file).unwrap());
        fixture.reopen().unwrap();
        assert_eq!((holes(&fixture), fixture.log.start_offset()), (vec![(0, 16)], Offset(0)));
        fixture.log.forget_holes().unwrap();
        if is_checkpointed {
            fixture.log.checkpoint().unwrap();
        }
        fixture.reopen().unwrap();
        assert_eq!((holes(&fixture), fixture.offsets()), (vec![], Vec::from_iter(16..24)));
    }
}

#[test]
fn a_hole_that_was_given_up_is_not_found_again_after_further_damage() {
    for first_byte in [70, plain(2).len() + 70] {
        let (mut fixture, _) = filled(true);
        edit(&fixture.files("log")[1], |bytes| bytes[first_byte] ^= 1);
        fixture.reopen().unwrap();
        fixture.log.forget_holes().unwrap();
        fixture.log.checkpoint().unwrap();
        edit(&fixture.files("log").pop().unwrap(), |bytes| *bytes.last_mut().unwrap() ^= 1);
        for _ in 0..3 {
            fixture.reopen().unwrap();
            assert_eq!((holes(&fixture), fixture.offsets().len()), (vec![(22, 24)], 20));
        }
    }
}

#[test]
fn a_patch_from_a_log_that_compaction_has_emptied_there_closes_the_hole_for_good() {
    let (mut fixture, _) = filled(true);
    let kept = fixture.read(12, 1);
    edit(&fixture.files("log")[1], Vec::clear);
    fixture.reopen().unwrap();
    assert_eq!(holes(&fixture), [(8, 16)]);
    fixture.log.patcher().patch(Offset(8)..Offset(14), &kept).unwrap();
    fixture.log.patcher().patch(Offset(14)..Offset(16), &[]).unwrap();
    for _ in 0..2 {
        fixture.reopen().unwrap();
        assert_eq!((holes(&fixture), fixture.offsets().len()), (vec![], 18));
    }
}

#[test]
fn a_lost_segment_of_a_compacted_log_is_not_taken_for_compaction() {
    let mut fixture = Fixture::new(|config| {
        (config.segment_bytes, config.cleanup_policy) =
            (200, ringlog_storage::CleanupPolicy::COMPACT);
    });
    for key in ["a", "b", "a", "c", "d", "e"] {
        fixture.append(&[batch_of(ProducerStamp::NONE, NOW_MS, &[(key, Some(&[1; 100]))])]);
    }
    fixture.compact(1 << 20).unwrap();
    fixture.reopen().unwrap();
    assert_eq!(holes(&fixture), []);
    std::fs::remove_file(fixture.dir().join("00000000000000000003.log")).unwrap();
    fixture.reopen().unwrap();
    assert_eq!(holes(&fixture), [(3, 4)]);
}

#[test]
fn every_flipped_bit_fails_a_check_and_opening_the_log_again_deals_with_it() {
    let batch_bytes = plain(2).len();
    for position in
        (0..3 * batch_bytes).filter(|position| position % batch_bytes < 24 || position % 9 == 0)
    {
        let (mut fixture, _) = filled(true);
        let file = fixture.files("log").remove(1);
        let modified = file.metadata().unwrap().modified().unwrap();
        edit(&file, |bytes| bytes[position] ^= 1 << (position % 8));
        std::fs::File::open(&file).unwrap().set_modified(modified).unwrap();

        let Fixture { log, workspace, .. } = &mut fixture;
        let range = log.read(workspace, Offset(8), Offset(14), 1 << 20, true).unwrap().unwrap();
        assert!(
            log.check_copy(workspace, Offset(8), &range, &range.to_vec().unwrap()).is_err(),
            "byte {position}"
        );
        assert!(
            log.begin_check(workspace, Offset(8), &range).unwrap().run().is_err(),
            "byte {position}"
        );
        let error =
            log.begin_scrub(workspace, Offset(8), 1 << 20).unwrap().unwrap().run().unwrap_err();

        let expected = Expectations {
            damaged_file: error.damaged_file().map(Into::into),
            ..Default::default()
        };
        *log = Log::open_expecting(log.dir(), TOPIC_ID, log.config().clone(), &expected, NOW_MS)
            .unwrap();
        let first = 8 + 2 * (position / batch_bytes) as i64;
        let is_in_epoch = (12..16).contains(&(position % batch_bytes));
        assert_eq!(
            holes(&fixture),
            Vec::from_iter((!is_in_epoch).then_some((first, first + 2))),
            "byte {position}"
        );
        let mut offset = Offset(0);
        while let Some(check) =
            fixture.log.begin_scrub(&mut fixture.workspace, offset, 1 << 20).unwrap()
        {
            check.run().unwrap();
            offset = check.end_offset().unwrap();
        }
        assert_eq!(offset, Offset(24));
    }
}

#[test]
fn what_was_written_through_a_file_that_has_been_closed_is_read_back_after_its_sync() {
    let (mut fixture, _) = filled(false);
    fixture.log.close_files(&mut fixture.workspace);
    // This is what the disk holds after a write that failed in the background, and that the kernel has forgotten.
    edit(&fixture.files("log")[0], |bytes| bytes.fill(0));
    let job = fixture.log.begin_sync().unwrap();
    assert!(fixture.log.finish_sync(job.run()).is_err());
    assert!(fixture.log.is_poisoned() && fixture.log.synced_offset() == Offset(0));
}

#[test]
fn a_topic_id_with_a_flipped_bit_does_not_disown_the_log() {
    let (mut fixture, _) = filled(true);
    edit(&fixture.files("metadata")[0], |bytes| bytes[25] ^= 2);
    assert_eq!(ringlog_storage::stored_topic_id(fixture.dir()).unwrap(), Some(TOPIC_ID));
    fixture.reopen().unwrap();
    assert_eq!(fixture.offsets().len(), 24);
}

#[test]
fn any_side_file_can_be_lost_or_garbled() {
    let changes: [fn(&mut Vec<u8>); 5] = [
        Vec::clear,
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.fill(0),
        |bytes| bytes.extend([0xff; 24]),
        |bytes| bytes.iter_mut().step_by(7).for_each(|byte| *byte ^= 0x90),
    ];
    for extension in ["index", "timeindex", "checkpoint", "synced", "metadata"] {
        for change in changes.map(Some).into_iter().chain([None]) {
            let (mut fixture, _) = filled(true);
            for file in fixture.files(extension) {
                change.map_or_else(
                    || std::fs::remove_file(&file).unwrap(),
                    |change| edit(&file, change),
                );
            }
            fixture.reopen().unwrap();
            assert_eq!(fixture.offsets(), Vec::from_iter(0..24));
            let lookup = fixture.log.find_by_time(&mut fixture.workspace, NOW_MS).unwrap();
            assert_eq!(lookup.run().unwrap().finish().unwrap().unwrap().offset, Offset(0));
            fixture.log.checkpoint().unwrap();
            let wrong = verify(&fixture).bad_side_files;
            assert!(wrong.is_empty(), "{wrong:?} were not rebuilt");
        }
    }
}

#[test]
fn a_hole_grows_when_the_segment_before_it_loses_its_end() {
    let (mut fixture, batch_bytes) = filled(true);
    let segments = fixture.files("log");
    std::fs::remove_file(&segments[1]).unwrap();
    fixture.reopen().unwrap();
    assert_eq!(holes(&fixture), [(8, 16)]);
    edit(&segments[0], |bytes| bytes.truncate(3 * batch_bytes));
    fixture.reopen().unwrap();
    assert_eq!(holes(&fixture), [(6, 16)]);
}
