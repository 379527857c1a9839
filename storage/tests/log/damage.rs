//! Files that something other than a crash has changed: what a start does, and what a repair does.

use ringlog_protocol::batch::ProducerStamp;
use ringlog_storage::Error;
use ringlog_storage::inspect::{self, Report};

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

/// The positions in a batch that anything can tell are damaged: all but the leader epoch's.
fn guarded_positions(batch_bytes: usize) -> impl Iterator<Item = usize> {
    (0..batch_bytes).filter(|position| !(12..16).contains(position))
}

#[test]
fn a_flipped_bit_before_the_last_batch_is_reported_and_its_repair_loses_one_batch() {
    let mut random = fastrand::Rng::with_seed(3);
    // Every byte of the offset and the length, which the checksum does not cover, and some others.
    let positions =
        guarded_positions(plain(2).len()).filter(|position| *position < 18 || position % 16 == 0);
    for position in positions {
        let (mut fixture, batch_bytes) = filled(random.bool());
        let (batch, bit) = (random.usize(..3 * BATCHES_PER_SEGMENT - 1), 1 << random.u8(..8));
        let file = fixture.files("log").remove(batch / BATCHES_PER_SEGMENT);
        let batch_position = batch % BATCHES_PER_SEGMENT * batch_bytes;
        edit(&file, |bytes| bytes[batch_position + position] ^= bit);
        let (case, lost) =
            (format!("byte {position} of batch {batch}"), 2 * batch as i64..2 * batch as i64 + 2);

        let Err(Error::Damaged(damage)) = fixture.reopen() else { panic!("{case} went unnoticed") };
        assert_eq!(
            (damage.file, damage.position, damage.offset),
            (file, batch_position as u64, lost.start),
            "{case}"
        );
        let report = verify(&fixture);
        let losses: Vec<_> =
            report.losses().map(|loss| (loss.damage.offset, loss.end_offset)).collect();
        assert_eq!(losses, [(lost.start, Some(lost.end))], "{case}");

        inspect::repair(fixture.dir(), &report, NOW_MS).unwrap();
        assert_eq!(fixture.files("damaged")[0].metadata().unwrap().len(), batch_bytes as u64);
        assert!(
            verify(&fixture).losses().next().is_none()
                && verify(&fixture).bad_side_files.is_empty()
        );
        fixture.reopen().unwrap();
        assert_eq!(
            fixture.offsets(),
            Vec::from_iter((0..24).filter(|offset| !lost.contains(offset))),
            "{case}"
        );
        assert_eq!(fixture.append(&[plain(1)]), [24]);
    }
}

#[test]
fn a_last_batch_that_is_cut_or_changed_anywhere_is_dropped() {
    for position in guarded_positions(plain(2).len()).step_by(3) {
        for is_cut in [false, true] {
            let (mut fixture, batch_bytes) = filled(position % 4 == 0);
            let position = (BATCHES_PER_SEGMENT - 1) * batch_bytes + position;
            edit(&fixture.files("log")[2], |bytes| {
                if is_cut { bytes.truncate(position) } else { bytes[position] ^= 4 }
            });
            fixture.reopen().unwrap();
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
    assert_eq!(fixture.log.end_offset(), 0);
}

#[test]
fn a_repair_does_not_hand_out_synced_offsets_again() {
    let (mut fixture, _) = filled(true);
    edit(&fixture.files("log")[2], |bytes| *bytes.last_mut().unwrap() ^= 1);
    inspect::repair(fixture.dir(), &verify(&fixture), NOW_MS).unwrap();
    fixture.reopen().unwrap();
    assert_eq!(fixture.append(&[plain(1)]), [24]);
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
    for extension in ["index", "timeindex", "checkpoint", "metadata"] {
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
            assert_eq!(lookup.run().unwrap().unwrap().offset, 0);
            fixture.log.checkpoint().unwrap();
            let wrong = verify(&fixture).bad_side_files;
            assert!(wrong.is_empty(), "{wrong:?} were not rebuilt");
        }
    }
}
