//! What more shards bring, and what they cost. With enough cores the speed-up is measured. On any
//! machine, brokers with more and more shards run on one core, where all that they add is cost.

use std::time::Instant;

use anyhow::Result;
use ringlog_loadgen_model::statistics::Estimate;

use super::client::warm_application;
use super::latency::record_percentiles;
use super::wide::whole_session;
use crate::load::Load;
use crate::load::application::{BUSY, LONE};
use crate::load::counted::{Counted, Counts};
use crate::load::latency;
use crate::load::parallel::Parallel;
use crate::load::produce::Produce;
use crate::load::shape::{self, KEYED, SINGLE};
use crate::server::Server;
use crate::server::broker::{Broker, Cores, Setup};
use crate::server::metrics::ShardCounters;
use crate::server::perf::SystemCalls;
use crate::stage::{Entrant, Round, Stage};

/// What the prediction charges for a cache line that passes between cores.
const LINE_SECONDS: f64 = 100e-9;

/// A broker, and its count of shards as the name of its side.
type Side = (String, Broker);

pub fn application(stage: &Stage) -> Result<()> {
    let sides = on_one_core(stage, Setup::default())?;
    compare(stage, "scaling-application", &sides, false, |it| warm_application(stage, it, BUSY))
}

pub fn keyed(stage: &Stage) -> Result<()> {
    let sides = on_one_core(stage, Setup::default())?;
    let keyed = shape::of(&[KEYED])?;
    compare(stage, "scaling-keyed", &sides, false, |broker| Ok(Produce::new(broker, &keyed)))
}

pub fn session(stage: &Stage) -> Result<()> {
    let sides = on_one_core(stage, Setup::default())?;
    compare(stage, "scaling-session", &sides, false, |broker| whole_session(stage, broker))?;
    // Removing thousands of directories mostly waits for the disk, so the brokers do it together.
    std::thread::scope(|scope| {
        for side in sides {
            scope.spawn(|| drop(side));
        }
    });
    Ok(())
}

pub fn lone(stage: &Stage) -> Result<()> {
    let sides = on_one_core(stage, Setup::default())?;
    let trial = SystemCalls::attach(&sides[0].1.process).map(drop);
    if let Err(error) = &trial {
        eprintln!(
            "  SYSTEM CALLS ARE NOT COUNTED. That takes `perf` and the right to use tracepoints, \
             which root has: {error:#}"
        );
    }
    compare(stage, "scaling-lone", &sides, trial.is_ok(), |it| warm_application(stage, it, LONE))
}

/// A wake is here a thread's, as the kernel counts it, so nothing needs to be scraped.
pub fn idle(stage: &Stage) -> Result<()> {
    const PARTITIONS: i32 = 200;
    // The race's short delay would wake every shard ten times a second.
    let settings = &["log.segment.delete.delay.ms=60000"];
    let sides = on_one_core(stage, Setup { background_flush: true, settings, ..Setup::default() })?;
    for (_, broker) in &sides {
        broker.create_topic(PARTITIONS, &[])?;
        broker.let_settle()?;
    }
    let read = || {
        let totals = sides.iter().map(|(_, Broker { process, .. })| {
            Ok([process.cpu_time()?.as_secs_f64() * 1000.0, process.sleeps()? as f64])
        });
        anyhow::Ok((Instant::now(), totals.collect::<Result<Vec<_>>>()?))
    };
    let rounds = stage.repeat(|| {
        let before = read()?;
        std::thread::sleep(stage.options.round_time);
        Ok((before, read()?))
    })?;
    for (index, (side, _)) in sides.iter().enumerate() {
        for (figure, name) in ["scaling-idle.cpu", "scaling-idle.wakes"].into_iter().enumerate() {
            let rates = rounds.iter().map(|((start, before), (end, after))| {
                (after[index][figure] - before[index][figure]).max(0.0)
                    / (*end - *start).as_secs_f64()
            });
            stage.record(name, side, rates.collect());
        }
    }
    Ok(())
}

/// A broker for each of `--shards`. Only the last is profiled.
fn on_one_core(stage: &Stage, setup: Setup) -> Result<Vec<Side>> {
    let counts = &stage.options.shards;
    let sides = counts.iter().map(|count| {
        let (shards, unprofiled) = (Some(usize::from(*count)), Some(count) != counts.last());
        let broker = stage.ringlog(Setup { shards, unprofiled, metrics: true, ..setup })?;
        eprintln!("  the broker with shards={count} is process {}", broker.process.pid());
        Ok((count.to_string(), broker))
    });
    sides.collect()
}

fn compare<'a, W: Load + 'a>(
    stage: &Stage,
    name: &str,
    sides: &'a [Side],
    counts_system_calls: bool,
    load: impl Fn(&'a Broker) -> Result<W>,
) -> Result<()> {
    let mut counts: Vec<_> = sides.iter().map(|_| Vec::new()).collect();
    let entrants = sides.iter().zip(&mut counts).map(|((side, broker), counts)| {
        let counted = Counted::new(broker, Box::new(load(broker)?), counts_system_calls, counts);
        Ok(Entrant::new(side, broker, counted))
    });
    let rounds = stage.race(name, &mut entrants.collect::<Result<Vec<_>>>()?)?;
    let one_shard = sides.iter().position(|(side, _)| side == "1").map(|index| &rounds[index]);

    for (((side, _), rounds), counts) in sides.iter().zip(&rounds).zip(&counts) {
        // The warm-up was counted too.
        let counts = &counts[counts.len() - rounds.len()..];
        let record = |figure: &str, value: &dyn Fn(usize, &Counts) -> Option<f64>| {
            let values = counts.iter().enumerate().map(|(turn, counts)| value(turn, counts));
            if let Some(values) = values.collect() {
                stage.record(&format!("{name}.{figure}"), side, values);
            }
        };
        let records = |turn: usize| rounds[turn].units as f64;
        let cost =
            |turn: usize| Some(one_shard?[turn].per_cpu_second() / rounds[turn].per_cpu_second());
        record("cost", &|turn, _| cost(turn));
        record("calls", &|turn, counts| Some(counts.system_calls? as f64 / records(turn)));
        for counter in ["messages", "message_batches", "wakes", "locks", "sleeps"] {
            record(counter, &|turn, counts| Some(counts.shards.total(counter)? / records(turn)));
        }
        record("spin", &|turn, it| Some(it.shards.total("spin_seconds")? * 1e6 / records(turn)));
        let lines = |turn: usize, counts: &Counts| match side.as_str() {
            "1" => Some(0.0),
            _ => Some(shared_lines(&counts.shards)? / records(turn)),
        };
        record("lines", &lines);
        record("busiest", &|_, counts| Some(counts.shards.busiest_share()? * 100.0));
        // With a core for each shard, the busiest one would set the pace.
        record("predicted", &|turn, counts| {
            let seconds =
                rounds[turn].per_cpu_second().recip() + lines(turn, counts)? * LINE_SECONDS;
            let alone = one_shard?[turn].per_cpu_second().recip();
            Some(alone / (seconds * counts.shards.busiest_share()?))
        });
    }
    Ok(())
}

/// The cache lines that would pass between cores, apart from those of the records. Every lock counts,
/// though its last holder is often the same shard.
fn shared_lines(shards: &ShardCounters) -> Option<f64> {
    let lines_per_event = [
        // The lock with what it guards.
        ("locks", 1.0),
        // The closure, its items, their results and the place for those.
        ("messages", 4.0),
        // The vector, the receiver's bitmap and its waker.
        ("message_batches", 3.0),
        // The receiver's list of woken tasks, and its flag.
        ("wakes", 2.0),
    ];
    lines_per_event.into_iter().map(|(counter, lines)| Some(shards.total(counter)? * lines)).sum()
}

/// Each shard has a core, and a driver thread on another. The brokers run one after the other, so
/// that only one has data in the page cache.
pub fn cores(stage: &Stage) -> Result<()> {
    let most = stage.machine.broker_cpus.len();
    if most == 1 {
        eprintln!("  NO SPEED-UP IS MEASURED: two shards and their drivers take four CPUs");
    }
    let doubled = |&count: &usize| (count < most).then(|| (count * 2).min(most));
    let mut one_shard = [None; 2];
    for count in std::iter::successors(Some(1), doubled) {
        let setup =
            Setup { cores: Cores::Own(count), unprofiled: count < most, ..Setup::default() };
        let (broker, side) = (stage.ringlog(setup)?, count.to_string());
        let drivers = &stage.machine.driver_cpus[..count];
        let loads = [("scaling-cores.keyed", KEYED), ("scaling-cores.single", SINGLE)];
        for ((name, settings), one_shard) in loads.into_iter().zip(&mut one_shard) {
            let load = Parallel::new(&broker, &shape::of(&[settings])?, drivers)?;
            let entrant = Entrant::new(&side, &broker, load);
            let rounds = stage.race(name, &mut [entrant])?;
            let rates: Vec<_> = rounds[0].iter().map(Round::per_second).collect();
            let first = *one_shard.get_or_insert(Estimate::of(&rates).value);
            let speed_ups = rates.iter().map(|rate| rate / first).collect();
            stage.record(&format!("{name}.speed-up"), &side, speed_ups);
        }
        stage.machine.sync()?;
        let rounds = stage.repeat(|| latency::round_on(drivers, stage.options, &broker))?;
        record_percentiles(stage, "scaling-cores", &side, &rounds);
    }
    Ok(())
}
