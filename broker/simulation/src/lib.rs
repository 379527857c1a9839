//! A deterministic simulation of a whole cluster in one thread, on simulated time.
//!
//! It runs the real quorum, controller, partition and transaction coordinator state machines, and the real logs on
//! simulated disks. The `driver` takes the place of a shard's executor and threads, and the `environment` that of the
//! network and the clock. The `simulator` injects the faults that a seed dictates, `scenarios` script known ways to lose
//! data, and the `checker` verifies the safety properties throughout.
//!
//! `RINGLOG_SEEDS=0..30000` runs those seeds, and `RINGLOG_SEEDS=17` replays one and prints all that happens in it.

#![cfg(test)]

mod admin;
mod checker;
mod cluster;
mod damage;
mod disk_scenarios;
mod driver;
mod environment;
mod event;
mod files;
mod host;
mod power_cuts;
mod records;
mod scale;
mod scenarios;
mod simulator;
mod transactions;

use std::hash::{DefaultHasher, Hasher};
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::{iter, thread};

use ringlog_testkit::seeds;

use environment::{Environment, Trace};
use simulator::Simulator;

/// Returns how many writes were acknowledged, or what went wrong.
fn simulate(seed: u64, trace: fn() -> Trace) -> Result<usize, String> {
    let outcome = catch_unwind(|| {
        let mut simulator = Simulator::new(Environment::new(seed, trace()));
        simulator
            .run()
            .map(|()| simulator.cluster.env.checker.acknowledged)
            .map_err(|it| it.to_string())
    });
    let outcome = outcome.unwrap_or_else(|_| Err("a node panicked".to_owned()));
    outcome.map_err(|reason| format!("RINGLOG_SEEDS={seed}: {reason}"))
}

#[test]
fn random_faults_lose_nothing_and_the_cluster_recovers() {
    let mut seeds = seeds(0..250);
    if seeds.is_replay() {
        simulate(seeds.next().unwrap(), || Trace::Printed).unwrap();
        return;
    }
    let seeds = Mutex::new(seeds);
    let work = || {
        let taken = iter::from_fn(|| seeds.lock().unwrap().next());
        taken.map(|seed| simulate(seed, || Trace::Off)).collect::<Vec<_>>()
    };
    let outcomes: Vec<_> = thread::scope(|scope| {
        let threads = 0..thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = threads.map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });

    let failures: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.clone().err()).collect();
    assert!(failures.is_empty(), "{} seeds failed:\n{}", failures.len(), failures.join("\n"));
    let count = outcomes.len();
    let acknowledged: usize = outcomes.into_iter().flatten().sum();
    println!("{count} seeds passed, with {acknowledged} acknowledged writes");
    assert!(acknowledged > 20 * count, "the faults left too little time for writing");
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let digest = |seed| {
        let mut simulator =
            Simulator::new(Environment::new(seed, Trace::Digested(DefaultHasher::new())));
        simulator.run().unwrap();
        let Trace::Digested(digest) = simulator.cluster.env.trace else { unreachable!() };
        digest.finish()
    };
    let seeds = [0, 1, 2, 3];
    let digests = seeds.map(digest);
    assert_eq!(digests, seeds.map(digest));
    assert!(digests.windows(2).all(|pair| pair[0] != pair[1]));
}
