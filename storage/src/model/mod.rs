//! A seeded test of the real log against a list of records. Each seed picks settings, and then
//! appends, commits, aborts, syncs, deletes, compacts and truncates at random, with jobs run late
//! and out of order, on a disk that fills up, fails syncs, and loses power.
//! `RINGLOG_SEEDS` selects the seeds.

mod expected;
mod follower;
mod isolation;
mod pick;
mod scenario;

use ringlog_testkit::seeds;

use crate::simulated::Bug;

#[test]
fn the_log_agrees_with_the_model_through_faults_and_crashes() {
    for seed in seeds(0..60) {
        if let Err(violation) = scenario::run(seed, None) {
            panic!("seed {seed}: {violation}");
        }
    }
}

#[test]
fn a_followers_log_agrees_with_the_model_through_faults_and_crashes() {
    for seed in seeds(0..60) {
        if let Err(violation) = follower::run(seed, None) {
            panic!("seed {seed}: {violation}");
        }
    }
}

#[test]
fn the_followers_model_catches_a_missing_sync_of_the_directory() {
    assert!((0..500).any(|seed| follower::run(seed, Some(Bug::SkipsDirectorySync)).is_err()));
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
