//! Real power cuts under load: a node keeps only what its block device had, and must still hold all
//! that it promised. Each seed is one cut, so `RINGLOG_SEEDS=0..200` gives 200. A seed fixes the
//! load and the victims, but not the timing.

mod audit;
mod load;
mod promises;
mod routes;
mod site;

use std::ops::Range;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::support::*;
use load::Load;
use promises::Promises;
use site::{BACKGROUND_FLUSH, Site};

/// Each cut meets what the earlier ones left, but a seed that this divides starts on new disks.
const CUTS_PER_SITE: u64 = 10;
/// One cut in so many follows a flood of records. It comes late, since each later cut reads them all.
const CUTS_PER_FLOOD: u64 = 40;

/// Cuts the power under load, restores it, and returns which promised batches are lost.
/// Transactions and commits must hold in any case.
fn cut_power(site: &mut Site, promises: &mut Mutex<Promises>, seed: u64) -> Vec<String> {
    let (rng, routes, start) = (&mut Rng::with_seed(seed), site.routes(), Instant::now());
    let load = Load::new(&routes, promises, seed % CUTS_PER_FLOOD == CUTS_PER_SITE - 2, rng);
    let waves = waves(site.ids(), seed, rng);
    println!("seed {seed} cuts the power of {waves:?}");
    thread::scope(|scope| {
        let finish = SetOnDrop(&load.finishing);
        load.start(scope, rng);
        for (index, victims) in waves.iter().enumerate() {
            if index > 0 {
                load.await_more();
            }
            thread::sleep(Duration::from_micros(rng.u64(..60_000)));
            site.cut_power(victims);
        }
        drop(finish);
        site.restore_power(rng);
    });

    let promises = promises.get_mut().unwrap();
    let lost = audit::lost_batches(&routes, promises);
    lost.iter().for_each(|line| println!("  {line}"));
    audit::assert_commits_hold(&routes, promises);
    audit::assert_transactions_hold(&routes, promises);
    println!("  and took {:.1?}", start.elapsed());
    lost
}

/// The nodes that lose power together. Before a second wave, the others take over from the first.
fn waves(ids: &[i32], seed: u64, rng: &mut Rng) -> Vec<Vec<i32>> {
    let mut ids = ids.to_vec();
    rng.shuffle(&mut ids);
    match (&ids[..], seed % 7) {
        (&[first, ..], 1 | 4) => vec![vec![first]],
        (&[first, second, third], 2) => vec![vec![first], vec![second, third]],
        (&[first, second, _], 3) => vec![vec![first, second]],
        _ => vec![ids],
    }
}

fn nothing_promised_is_lost(nodes: usize, default_seeds: Range<u64>) {
    let mut current = None;
    for seed in seeds(default_seeds) {
        if seed % CUTS_PER_SITE == 0 || current.is_none() {
            drop(current.take());
            current = Site::start(nodes, &[]).map(|site| (site, Mutex::default()));
        }
        let Some((site, promises)) = &mut current else { return };
        let lost = cut_power(site, promises, seed);
        assert!(lost.is_empty(), "{lost:#?}");
        audit::assert_no_loss_is_reported(&site.routes());
        site.assert_no_damage_was_found();
    }
}

#[test]
fn one_node_loses_nothing() {
    nothing_promised_is_lost(1, 5..10);
}

#[test]
fn three_nodes_lose_nothing_whichever_are_cut() {
    nothing_promised_is_lost(3, 2..6);
}

/// This also shows that the cuts are real.
#[test]
fn write_caching_loses_plain_records_but_no_transaction_or_commit() {
    let settings = [("log.write.caching", "true"), (BACKGROUND_FLUSH, "-1")];
    let Some(mut site) = Site::start(1, &settings) else { return };
    assert!(!cut_power(&mut site, &mut Mutex::default(), 0).is_empty(), "nothing was lost");
}
