//! The real coordinator on simulated time. In the seeded runs members join, stall, leave, crash and
//! repeat themselves, topics come and go, and the coordinator restarts from a compacted log. No
//! partition may have two owners, every group must settle, and no acknowledged commit may be lost.
//! `RINGLOG_SEEDS` sets how many runs each test makes.

mod client;
mod host;
mod scenarios;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use client::Style::{self, Consumer, Cooperative, Eager};
use host::Bug;
use world::World;

/// Alternates faults and calm. The error is what the check that failed has to say.
fn live_through(world: &mut World) -> Result<(), String> {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        for _ in 0..3 {
            world.run_with_faults(10_000);
            world.settle();
        }
    }));
    outcome.map_err(|panic| panic.downcast_ref::<String>().cloned().unwrap_or_default())
}

/// Returns how often, over all runs, a group with members changed its protocol.
fn simulate(styles: &'static [Style]) -> usize {
    let seeds = std::env::var("RINGLOG_SEEDS").map_or(6, |count| count.parse().unwrap());
    let run = |seed| {
        let mut world = World::new(seed, styles);
        assert!(live_through(&mut world).is_ok(), "with seed {seed}");
        assert!(world.acknowledged_partitions() > 0, "seed {seed} never got to commit");
        world.types_seen.len() - 1
    };
    (0..seeds).map(run).sum()
}

#[test]
fn eager_groups_stay_safe_and_settle() {
    assert_eq!(simulate(&[Eager]), 0);
}

#[test]
fn cooperative_groups_stay_safe_and_settle() {
    assert_eq!(simulate(&[Cooperative]), 0);
}

#[test]
fn groups_on_the_consumer_protocol_stay_safe_and_settle() {
    assert_eq!(simulate(&[Consumer]), 0);
}

#[test]
fn eager_groups_stay_safe_and_settle_while_they_migrate_both_ways() {
    assert!(simulate(&[Eager, Eager, Consumer]) > 3);
}

#[test]
fn cooperative_groups_stay_safe_and_settle_while_they_migrate_both_ways() {
    assert!(simulate(&[Cooperative, Cooperative, Consumer]) > 3);
}

#[test]
fn each_check_catches_a_bug_planted_for_it() {
    for (bug, styles, complaint) in [
        (Bug::EarlyAcknowledgement, &[Cooperative], "a commit is lost"),
        (Bug::EarlyHandover, &[Consumer], "has two owners"),
        (Bug::LostAlarms, &[Eager], "not settled"),
    ] {
        let is_caught = |seed| {
            let mut world = World::new(seed, styles);
            world.host.bug = Some(bug);
            live_through(&mut world).is_err_and(|message| message.contains(complaint))
        };
        assert!((0..6).any(is_caught), "{bug:?} went unnoticed");
    }
}
