//! The real coordinator on simulated time. In the seeded runs members join, stall, leave, crash and
//! repeat themselves, topics come and go, and the coordinator restarts from a compacted log. No
//! partition may have two owners, every group must settle, and no acknowledged commit may be lost.
//! `RINGLOG_SEEDS` selects the seeds.

mod client;
mod host;
mod scenarios;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use client::Style::{self, Consumer, Cooperative, Eager};
use host::Bug;
use ringlog_testkit::seeds;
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

/// A group with members must change its protocol now and then if its clients use both, and never otherwise.
fn simulate(styles: &'static [Style]) {
    let (seeds, mut migrations) = (seeds(0..6), 0);
    for seed in seeds.clone() {
        let mut world = World::new(seed, styles);
        assert_eq!(live_through(&mut world), Ok(()));
        assert!(world.acknowledged_partitions() > 0, "nothing was committed");
        migrations += world.types_seen.len() - 1;
    }
    if styles.len() == 1 {
        assert_eq!(migrations, 0);
    } else if !seeds.is_replay() {
        assert!(migrations > seeds.count() / 2, "only {migrations} migrations");
    }
}

#[test]
fn eager_groups_stay_safe_and_settle() {
    simulate(&[Eager]);
}

#[test]
fn cooperative_groups_stay_safe_and_settle() {
    simulate(&[Cooperative]);
}

#[test]
fn groups_on_the_consumer_protocol_stay_safe_and_settle() {
    simulate(&[Consumer]);
}

#[test]
fn eager_groups_stay_safe_and_settle_while_they_migrate_both_ways() {
    simulate(&[Eager, Eager, Consumer]);
}

#[test]
fn cooperative_groups_stay_safe_and_settle_while_they_migrate_both_ways() {
    simulate(&[Cooperative, Cooperative, Consumer]);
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
