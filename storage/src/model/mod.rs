//! A seeded test of the real log against a list of records. Each seed picks settings, and then
//! appends, commits, aborts, syncs, deletes, compacts and truncates at random, with jobs run late
//! and out of order, on a disk that fills up, fails syncs, and loses power. Most seeds have journals.
//! `RINGLOG_SEEDS` selects the seeds.

mod expected;
mod follower;
mod isolation;
mod journal;
mod node;
mod pick;
mod process;
mod scenario;

use ringlog_testkit::seeds;

use self::process::Ending;
use crate::simulated::Bug;

#[test]
fn the_log_agrees_with_the_model_through_faults_and_crashes() {
    for seed in seeds(0..50) {
        if let Err(violation) = scenario::run(seed, None) {
            panic!("seed {seed}: {violation}");
        }
    }
}

#[test]
fn a_followers_log_agrees_with_the_model_through_faults_and_crashes() {
    for seed in seeds(0..50) {
        if let Err(violation) = node::run(seed, None) {
            panic!("seed {seed}: {violation}");
        }
    }
}

#[test]
fn the_followers_model_catches_a_missing_sync_of_the_directory() {
    assert!((0..500).any(|seed| node::run(seed, Some(Bug::SkipsDirectorySync)).is_err()));
}

fn assert_survives_every_operation(ending: Ending) {
    for seed in seeds(0..1) {
        let swept = node::sweep(seed, ending, None);
        let operations = swept.unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
        println!("seed {seed} has {operations} operations");
        assert!(operations > 50, "seed {seed} has hardly used the disk");
    }
}

#[test]
fn a_power_cut_at_any_operation_of_the_disk_loses_nothing_synced() {
    assert_survives_every_operation(Ending::PowerCut);
}

#[test]
fn a_kill_at_any_operation_of_the_disk_loses_nothing_stored() {
    assert_survives_every_operation(Ending::Kill);
}

#[test]
fn the_sweep_catches_a_missing_sync_of_the_journal() {
    let bug = Some(Bug::SkipsSyncOf("journal"));
    assert!((0..20).any(|seed| node::sweep(seed, Ending::PowerCut, bug).is_err()));
}

#[test]
fn the_followers_model_catches_entries_that_outlive_a_truncation() {
    let bug = Some(Bug::SkipsRemovalOf("journaled"));
    assert!((0..500).any(|seed| node::run(seed, bug).is_err()));
}

fn assert_caught(bug: Bug) {
    let caught = (0..500).any(|seed| scenario::run(seed, Some(bug)).is_err());
    assert!(caught, "no seed noticed {bug:?}");
}

#[test]
fn the_model_catches_a_missing_sync_of_the_log() {
    assert_caught(Bug::SkipsSyncOf("log"));
}

#[test]
fn the_model_catches_a_missing_sync_of_the_journal() {
    assert_caught(Bug::SkipsSyncOf("journal"));
}

#[test]
fn the_model_catches_a_missing_sync_of_a_rewritten_segment() {
    assert_caught(Bug::SkipsSyncOf("log.new"));
}

#[test]
fn the_model_catches_a_missing_sync_of_the_directory() {
    assert_caught(Bug::SkipsDirectorySync);
}

#[test]
fn the_model_catches_a_failed_sync_that_is_taken_for_success() {
    assert_caught(Bug::IgnoresFailedSync);
}
