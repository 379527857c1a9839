//! Compaction: when it runs, and what it leaves.

use std::os::unix::fs::MetadataExt;

use ringlog_protocol::Offset;
use ringlog_protocol::batch::ProducerStamp;
use ringlog_storage::{CleanupPolicy, Error, LogConfig};

use crate::support::*;

fn compacted(configure: impl FnOnce(&mut LogConfig)) -> Fixture {
    Fixture::new(|config| {
        (config.cleanup_policy, config.min_cleanable_dirty_ratio) = (CleanupPolicy::COMPACT, 0.0);
        config.segment_bytes = 20_000;
        configure(config);
    })
}

fn put(fixture: &mut Fixture, key: &str, value: Option<&[u8]>) {
    fixture.append(&[batch_of(ProducerStamp::NONE, fixture.now_ms, &[(key, value)])]);
}

#[test]
fn more_keys_than_memory_holds_take_more_passes_and_end_the_same() {
    for (memory_bytes, allowed_passes) in [(1 << 20, 1..2), (10_000, 5..20)] {
        let mut fixture = compacted(|_| {});
        for number in 0..1500 {
            put(&mut fixture, &format!("key {}", number % 500), Some(b"value"));
        }
        assert!(allowed_passes.contains(&fixture.compact(memory_bytes).unwrap()));
        assert_eq!(fixture.offsets(), Vec::from_iter(1000..1500));
    }
}

#[test]
fn segments_and_indexes_shrink_to_what_is_kept() {
    let mut fixture = compacted(|_| {});
    put(&mut fixture, "first", Some(b"kept"));
    fixture.append(&vec![plain(1000); 100]);
    assert_eq!(fixture.log.segment_count(), 100);
    fixture.compact(1 << 20).unwrap();
    assert_eq!(fixture.offsets(), [0, 100_000]);
    assert_eq!((fixture.files("log").len(), fixture.log.start_offset()), (2, Offset(0)));
    assert_eq!(fixture.files("index")[0].metadata().unwrap().len(), 16);
    assert_eq!(fixture.read(1, 1), fixture.read(100_000, 1));
}

#[test]
fn a_tombstone_stays_for_its_time_even_across_a_restart_and_then_goes_unprompted() {
    let mut fixture = compacted(|config| config.delete_retention_ms = 1000);
    put(&mut fixture, "key", Some(b"value"));
    put(&mut fixture, "key", None);
    fixture.compact(1 << 20).unwrap();
    fixture.log.checkpoint().unwrap();
    fixture.reopen().unwrap();
    fixture.now_ms += 999;
    assert_eq!((fixture.compact(1 << 20).unwrap(), fixture.offsets()), (0, vec![1]));
    fixture.now_ms += 1;
    assert_eq!((fixture.compact(1 << 20).unwrap(), fixture.offsets()), (1, vec![]));
    assert!(!fixture.read(0, 1).is_empty(), "a reader needs a batch to reach the end");
}

#[test]
fn the_dirty_ratio_holds_a_pass_back_until_the_maximum_lag() {
    let mut fixture = compacted(|config| {
        (config.min_cleanable_dirty_ratio, config.max_compaction_lag_ms) = (0.5, Some(1000));
    });
    (0..10).for_each(|number| put(&mut fixture, &number.to_string(), Some(b"old")));
    assert_eq!(fixture.compact(1 << 20).unwrap(), 1);
    put(&mut fixture, "0", Some(b"new"));
    assert_eq!(fixture.compact(1 << 20).unwrap(), 0);
    fixture.now_ms += 1000;
    assert_eq!(fixture.compact(1 << 20).unwrap(), 1);
    assert_eq!(fixture.offsets(), Vec::from_iter(1..11));
}

#[test]
fn the_minimum_lag_spares_young_records() {
    let mut fixture = compacted(|config| config.min_compaction_lag_ms = 1000);
    fixture.append(&[plain(2)]);
    fixture.now_ms += 999;
    assert_eq!((fixture.compact(1 << 20).unwrap(), fixture.offsets()), (0, vec![0, 1]));
    fixture.now_ms += 1;
    assert_eq!((fixture.compact(1 << 20).unwrap(), fixture.offsets()), (1, vec![1]));
}

#[test]
fn damage_stops_a_pass_and_nothing_is_dropped() {
    let mut fixture = compacted(|_| {});
    fixture.append(&vec![plain(1); 3]);
    let file = fixture.files("log").remove(0);
    edit(&file, |bytes| bytes[plain(1).len() + 65] ^= 1);
    let before = std::fs::read(&file).unwrap();
    assert!(
        matches!(fixture.compact(1 << 20), Err(Error::Damaged(damage)) if damage.offset == Offset(1))
    );
    assert_eq!(std::fs::read(&file).unwrap(), before);
    assert!(fixture.files("new").is_empty());
}

#[test]
fn a_segment_that_would_not_change_is_not_rewritten() {
    let mut fixture = compacted(|_| {});
    (0..15).for_each(|number| put(&mut fixture, &number.to_string(), Some(&[0; 1000])));
    fixture.compact(1 << 20).unwrap();
    let inode = |fixture: &Fixture| fixture.files("log")[0].metadata().unwrap().ino();
    let before = inode(&fixture);
    put(&mut fixture, "other", Some(b"old"));
    put(&mut fixture, "other", Some(b"new"));
    assert_eq!(fixture.compact(1 << 20).unwrap(), 1);
    assert_eq!(fixture.offsets(), Vec::from_iter((0..15).chain([16])));
    assert_eq!(inode(&fixture), before);
}
