//! A whole cluster in one thread, on simulated time: the real quorum nodes, controller and replicas,
//! over a network and disks that fail as a seed dictates. [`ledger`] says what must hold meanwhile.
//!
//! `RINGLOG_CLUSTER_SEEDS=30000` runs that many seeds, and `RINGLOG_CLUSTER_SEED=17` replays one and
//! prints all that happens in it.

#![cfg(test)]

mod admin;
mod damage;
mod disk_traps;
mod host;
mod ledger;
mod log;
mod mending;
mod scale;
mod shard;
mod storm;
mod surroundings;
mod transactions;
mod traps;
mod world;

use std::hash::{DefaultHasher, Hasher};
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, thread};

use storm::Storm;
use surroundings::{Surroundings, Trace};

const DEFAULT_SEEDS: u64 = 300;

/// Returns how many writes were acknowledged, or what went wrong.
fn simulate(seed: u64, trace: fn() -> Trace) -> Result<usize, String> {
    let outcome = catch_unwind(|| {
        let mut storm = Storm::new(Surroundings::new(seed, trace()));
        storm.run().map(|()| storm.world.around.ledger.acknowledged).map_err(|it| it.to_string())
    });
    let outcome = outcome.unwrap_or_else(|_| Err("a node panicked".to_owned()));
    outcome.map_err(|reason| format!("RINGLOG_CLUSTER_SEED={seed}: {reason}"))
}

fn number_in(variable: &str) -> Option<u64> {
    env::var(variable).ok().map(|text| text.parse().expect(variable))
}

#[test]
fn random_faults_lose_nothing_and_the_cluster_recovers() {
    if let Some(seed) = number_in("RINGLOG_CLUSTER_SEED") {
        simulate(seed, || Trace::Printed).unwrap();
        return;
    }
    let (count, next) =
        (number_in("RINGLOG_CLUSTER_SEEDS").unwrap_or(DEFAULT_SEEDS), AtomicU64::new(0));
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let seeds = seeds.take_while(|&seed| seed < count);
        seeds.map(|seed| simulate(seed, || Trace::Off)).collect::<Vec<_>>()
    };
    let outcomes: Vec<_> = thread::scope(|scope| {
        let threads = 0..thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = threads.map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });

    let failures: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.clone().err()).collect();
    assert!(failures.is_empty(), "{} seeds failed:\n{}", failures.len(), failures.join("\n"));
    let acknowledged: usize = outcomes.into_iter().flatten().sum();
    println!("{count} seeds passed, with {acknowledged} acknowledged writes");
    assert!(acknowledged as u64 > 20 * count, "the faults left too little time for writing");
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let digest = |seed| {
        let mut storm = Storm::new(Surroundings::new(seed, Trace::Digested(DefaultHasher::new())));
        storm.run().unwrap();
        let Trace::Digested(digest) = storm.world.around.trace else { unreachable!() };
        digest.finish()
    };
    let seeds = [0, 1, 2, 3];
    let digests = seeds.map(digest);
    assert_eq!(digests, seeds.map(digest));
    assert!(digests.windows(2).all(|pair| pair[0] != pair[1]));
}
