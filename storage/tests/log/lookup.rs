//! Finding batches by offset and by time, in logs long enough to have many blocks and segments.

use std::os::unix::fs::FileExt;

use ringlog_protocol::Offset;
use ringlog_protocol::batch::{self, ProducerStamp};
use ringlog_storage::{Error, Workspace};

use crate::support::*;

/// Where a batch is: its offsets, size and timestamp.
struct Placed {
    offsets: std::ops::Range<i64>,
    size_bytes: usize,
    timestamp: i64,
}

fn long_log(segment_bytes: u64) -> (Fixture, Vec<Placed>) {
    let mut fixture = Fixture::new(|config| config.segment_bytes = segment_bytes);
    let mut random = fastrand::Rng::with_seed(1);
    let placed = (0..3000).map(|number| {
        let (count, timestamp) = (random.usize(1..6), NOW_MS + number - random.i64(0..300));
        let batch = batch_of(ProducerStamp::NONE, timestamp, &vec![("key", None); count]);
        let (size_bytes, base_offset) = (batch.len(), fixture.append(&[batch])[0]);
        Placed { offsets: base_offset..base_offset + count as i64, size_bytes, timestamp }
    });
    let placed = placed.collect();
    (fixture, placed)
}

#[test]
fn every_offset_and_time_is_found_live_and_after_either_kind_of_restart() {
    for segment_bytes in [4_000, 100_000] {
        let (mut fixture, placed) = long_log(segment_bytes);
        for round in 0..3 {
            let mut bytes_left = fixture.log.size_bytes();
            for Placed { offsets, size_bytes, .. } in &placed {
                for offset in [offsets.start, offsets.end - 1] {
                    let bytes = fixture.read(offset, 1);
                    let header = batch::BatchHeader::parse(&bytes).unwrap();
                    assert_eq!(
                        (header.base_offset(), bytes.len()),
                        (Offset(offsets.start), *size_bytes)
                    );
                    assert_eq!(
                        fixture.log.bytes_from(&mut fixture.workspace, Offset(offset)).unwrap(),
                        bytes_left
                    );
                }
                bytes_left -= *size_bytes as u64;
            }
            for timestamp in (NOW_MS - 400..NOW_MS + 3100).step_by(37) {
                let mut lookup =
                    fixture.log.find_by_time(&mut fixture.workspace, timestamp).unwrap();
                let expected = placed.iter().find(|batch| batch.timestamp >= timestamp);
                fixture.log.search_page_cache(&mut lookup);
                let is_trusted = round == 0;
                assert_eq!(lookup.is_done(), is_trusted || expected.is_none(), "round {round}");
                let found = lookup.run().unwrap().finish().unwrap().map(|found| found.offset);
                assert_eq!(found, expected.map(|batch| batch.offsets.start).map(Offset));
            }
            if round == 1 {
                fixture.log.checkpoint().unwrap();
            }
            fixture.reopen().unwrap();
        }
    }
}

#[test]
fn a_lookup_in_the_page_cache_leaves_large_and_damaged_batches_to_its_job() {
    let mut fixture = Fixture::new(|_| {});
    for (later_ms, value_bytes) in (0..).zip([2000, 100_000, 2000, 2000]) {
        let value = vec![b'v'; value_bytes];
        fixture.append(&[batch_of(
            ProducerStamp::NONE,
            NOW_MS + later_ms,
            &[("key", Some(&value))],
        )]);
    }
    let file = std::fs::File::options().write(true).open(&fixture.files("log")[0]).unwrap();
    file.write_all_at(b"w", fixture.log.size_bytes() - 100).unwrap();
    let mut find = |later_ms| {
        let mut lookup =
            fixture.log.find_by_time(&mut fixture.workspace, NOW_MS + later_ms).unwrap();
        fixture.log.search_page_cache(&mut lookup);
        (lookup.is_done(), lookup.run().and_then(|step| step.finish()).map(|it| it.unwrap().offset))
    };
    assert!(matches!(find(1), (false, Ok(Offset(1)))));
    assert!(matches!(find(2), (true, Ok(Offset(2)))));
    assert!(matches!(find(3), (false, Err(Error::Damaged(_)))));
}

#[test]
fn a_read_takes_as_many_whole_batches_as_its_limits_allow() {
    let (mut fixture, placed) = long_log(1 << 30);
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..2000 {
        let first = random.usize(..placed.len());
        let offset = random.i64(placed[first].offsets.clone());
        let scale = 1 << random.u32(0..14);
        let (limit_offset, max_bytes) =
            (offset + random.i64(0..scale), random.usize(..30 * scale as usize));
        let at_least_one = random.bool();
        let mut expected = 0;
        for batch in placed[first..].iter().take_while(|batch| batch.offsets.end <= limit_offset) {
            if expected + batch.size_bytes > max_bytes && !(at_least_one && expected == 0) {
                break;
            }
            expected += batch.size_bytes;
        }
        let range = fixture.log.read(
            &mut fixture.workspace,
            Offset(offset),
            Offset(limit_offset),
            max_bytes,
            at_least_one,
        );
        assert_eq!(range.unwrap().map_or(0, |range| range.length), expected);
    }
}

#[test]
fn only_offsets_from_the_start_to_the_end_can_be_read() {
    let mut fixture = Fixture::new(|_| {});
    fixture.append(&[plain(3)]);
    fixture.log.delete_records_before(&mut fixture.workspace, Offset(2)).unwrap().run().unwrap();
    let mut read = |offset| fixture.log.read(&mut fixture.workspace, offset, Offset::MAX, 1, true);
    assert!(matches!((read(Offset(2)), read(Offset(3))), (Ok(Some(_)), Ok(None))));
    for offset in [i64::MIN, -1, 1, 4, i64::MAX] {
        assert!(matches!(
            read(Offset(offset)),
            Err(Error::OutOfRange { start: Offset(2), end: Offset(3), .. })
        ));
    }
}

#[test]
fn an_index_counts_as_idle_until_it_is_read_and_again_once_released() {
    let (mut fixture, _) = long_log(1 << 30);
    let is_idle =
        |fixture: &Fixture, offset| fixture.log.idle_index(&fixture.workspace, offset).is_some();
    assert!(is_idle(&fixture, Offset(0)) && !is_idle(&fixture, fixture.log.end_offset() - 1));
    fixture.read(0, 1);
    fixture.workspace.release_idle();
    assert!(!is_idle(&fixture, Offset(0)));
    fixture.workspace.release_idle();
    assert!(is_idle(&fixture, Offset(0)));
}

#[test]
fn no_more_indexes_are_mapped_than_allowed_however_many_segments_are_open() {
    let (mut fixture, placed) = long_log(20_000);
    fixture.log.checkpoint().unwrap();
    fixture.reopen().unwrap();
    fixture.workspace = Workspace::within(Box::new(|_| true), Box::new(|count| count <= 3));
    let dir = format!("{}/", fixture.dir().canonicalize().unwrap().display());
    let mapped_count = || std::fs::read_to_string("/proc/self/maps").unwrap().matches(&dir).count();
    let (mut random, mut most_mapped) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..200 {
        let offset = random.choice(&placed).unwrap().offsets.start;
        let bytes = fixture.read(offset, 1);
        assert_eq!(batch::BatchHeader::parse(&bytes).unwrap().base_offset(), Offset(offset));
        most_mapped = most_mapped.max(mapped_count());
    }
    assert!(fixture.files("index").len() > 6);
    assert_eq!(most_mapped, 3);
}

#[test]
fn a_range_stays_readable_when_its_records_are_truncated_or_deleted() {
    let mut fixture = Fixture::new(|_| {});
    fixture.append(&[plain(1), plain(2), plain(3)]);
    let range = fixture
        .log
        .read(&mut fixture.workspace, Offset(0), Offset(6), 1 << 20, true)
        .unwrap()
        .unwrap();
    let served = range.to_vec().unwrap();
    fixture.log.truncate(&mut fixture.workspace, Offset(2)).unwrap();
    assert_eq!(fixture.append(&[plain(9)]), [1]);
    assert_eq!(range.to_vec().unwrap(), served);
    fixture.log.delete_records_before(&mut fixture.workspace, Offset(10)).unwrap().run().unwrap();
    assert_eq!(fixture.files("log").len(), 1);
    assert_eq!(range.to_vec().unwrap(), served);
}

#[test]
fn a_reader_that_goes_through_a_log_has_each_byte_checked_once_and_in_few_steps() {
    let mut fixture = Fixture::new(|_| {});
    fixture.append(&Vec::from_iter((0..2000).map(|number| plain(1 + number % 7))));
    fixture.reopen().unwrap();
    let (log, workspace) = (&mut fixture.log, &mut fixture.workspace);
    let (mut offset, mut reads, mut checks, mut checked_bytes) = (Offset(0), 0, 0, 0);
    while let Some(range) = log.read(workspace, offset, log.end_offset(), 1000, true).unwrap() {
        if log.trusted_bytes(offset, &range) < range.length {
            let check = log.begin_check_ahead(workspace, offset, &range, 20_000).unwrap();
            assert!(checks > 0 || check.size_bytes() == range.length as u64, "it may not go on");
            log.finish_check(&check, check.run()).unwrap();
            (checks, checked_bytes) = (checks + 1, checked_bytes + check.size_bytes());
        }
        assert_eq!(log.trusted_bytes(offset, &range), range.length);
        (offset, reads) = (log.offset_after(workspace, offset, range.length).unwrap(), reads + 1);
    }
    assert_eq!(checked_bytes, log.size_bytes());
    assert!(checks * 10 < reads, "{checks} checks for {reads} reads");

    let range = log.read(workspace, Offset(1000), log.end_offset(), 1000, true).unwrap().unwrap();
    log.distrust_range(Offset(1000), &range);
    let all = log.read(workspace, Offset(0), log.end_offset(), 1 << 30, true).unwrap().unwrap();
    assert_eq!(log.trusted_bytes(Offset(0), &all) as u64, range.position);
}

#[test]
fn a_reader_that_has_found_a_log_cold_trusts_nothing_that_the_kernel_may_have_read_ahead() {
    let mut fixture = Fixture::new(|_| {});
    let batches = vec![plain(5000); 10];
    while fixture.log.size_bytes() < 40 << 20 {
        fixture.append(&batches);
    }
    let (log, workspace) = (&mut fixture.log, &mut fixture.workspace);
    assert_eq!(log.segment_of(log.end_offset()), Offset(0));
    let (mut offset, mut checked_bytes) = (Offset(0), 0);
    while let Some(range) = log.read(workspace, offset, log.end_offset(), 1 << 20, true).unwrap() {
        if offset == Offset(0) {
            log.distrust_range(offset, &range);
        }
        if log.trusted_bytes(offset, &range) < range.length {
            let check = log.begin_check_ahead(workspace, offset, &range, 4 << 20).unwrap();
            log.finish_check(&check, check.run()).unwrap();
            checked_bytes += check.size_bytes();
        }
        offset = log.offset_after(workspace, offset, range.length).unwrap();
    }
    assert_eq!(checked_bytes, log.size_bytes());
}

#[test]
fn a_lookup_among_large_batches_reads_only_those_near_its_answer() {
    let (mut fixture, value) = (Fixture::new(|_| {}), vec![b'v'; 100_000]);
    for later_ms in 0..30 {
        fixture.append(&[batch_of(ProducerStamp::NONE, NOW_MS + later_ms, &[("", Some(&value))])]);
    }
    let file = std::fs::File::options().write(true).open(&fixture.files("log")[0]).unwrap();
    file.write_all_at(b"w", 2_050_000).unwrap();
    let mut find = |later_ms| {
        let lookup = fixture.log.find_by_time(&mut fixture.workspace, NOW_MS + later_ms).unwrap();
        lookup.run().and_then(|step| step.finish()).map(|found| found.unwrap().offset)
    };
    assert!(matches!(find(20), Err(Error::Damaged(_))));
    assert!(matches!(find(27), Ok(Offset(27))));
}

#[test]
fn a_time_index_may_lack_entries_but_not_have_wrong_ones() {
    const ENTRY_BYTES: usize = 12;
    let (mut fixture, value) = (Fixture::new(|_| {}), vec![b'v'; 600_000]);
    for later_ms in 0..3 {
        fixture.append(&[batch_of(ProducerStamp::NONE, NOW_MS + later_ms, &[("", Some(&value))])]);
    }
    fixture.log.checkpoint().unwrap();
    let bad_files = || ringlog_storage::inspect::verify(fixture.dir(), &mut |_, _, _| {});
    let index = &fixture.files("timeindex")[0];
    edit(index, |bytes| drop(bytes.drain(..2 * ENTRY_BYTES)));
    assert!(bad_files().unwrap().bad_side_files.is_empty());
    edit(index, |bytes| bytes[ENTRY_BYTES - 1] ^= 1);
    assert_eq!(bad_files().unwrap().bad_side_files.len(), 1);
}
