//! Fetches at random offsets, in logs of several sizes.

use std::io::{BufRead, BufReader};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ringlog_loadgen_probe::page_cache::{cached_bytes, load};
use ringlog_testkit::{Tmpfs, files_under, skip};
use serde_json::Value;

use crate::broker::Broker;
use crate::generator::{Generator, finish, list, number};

const SMALL: &str = "lookup --min-size 16k --max-size 100k --record-size 1k --duration 20ms";

fn each(result: &Value, path: &str) -> Vec<f64> {
    list(result, "points").iter().map(|point| number(point, path)).collect()
}

/// A temporary directory may be in memory, from where nothing can be evicted.
fn can_evict() -> bool {
    let kind = nix::sys::statfs::statfs(&std::env::temp_dir()).unwrap().filesystem_type();
    kind != nix::sys::statfs::TMPFS_MAGIC
}

#[test]
fn each_size_is_measured_in_rounds_cached_and_cold() {
    if !can_evict() {
        return skip("the temporary directory is in memory");
    }
    let generator = Generator::new();
    let flags = "--repeat 2 --topic-config segment.bytes=8192 --output out";
    generator.run(&format!("{SMALL} {flags}")).exits(0).says("The CPU time of a cached lookup");
    let result = generator.result("out");
    // With its batch, a record of 1 KiB takes 1,094 bytes of the log, and seven fit in a segment.
    assert_eq!(each(&result, "records"), [14.0, 59.0, 93.0]);
    assert_eq!(each(&result, "segments"), [2.0, 9.0, 14.0]);
    for fetches in ["", "cold/"] {
        assert_eq!(each(&result, &format!("{fetches}wrong")), [0.0; 3]);
        assert!(each(&result, &format!("{fetches}rounds/1/cpu_us")).iter().all(|it| *it > 0.0));
    }
    generator.run("compare out out").exits(0).says("100 KiB: fetch.cpu");
}

#[test]
fn targets_take_turns_and_their_growth_is_compared() {
    let (broker, generator) = (Broker::start(), Generator::new());
    let targets = format!("--target own=temporary --target other={}", broker.address);
    let finished = generator.run(&format!("{SMALL} {targets} --repeat 2")).exits(0);
    let turns = finished.text.lines().filter(|line| line.contains(", cached: p50"));
    let turns: Vec<_> = turns.map(|line| line.split(':').next().unwrap()).collect();
    assert_eq!(turns, ["own", "other", "other", "own"]);
    // One of them is not watched, so they are compared by what both have.
    finished
        .says("median time of a cached lookup grows")
        .says("other's factor is")
        .says("other: The broker's CPU time was not measured")
        .says("other: Cold lookups could not be measured: it takes a broker on this machine");
    assert!(broker.topics().is_empty());
}

#[test]
fn only_the_tests_own_files_are_evicted() {
    if !can_evict() {
        return skip("the temporary directory is in memory");
    }
    let generator = Generator::new();
    let logs = generator.path("logs");
    let broker = Broker::with_settings(&[("log.dirs", logs.to_str().unwrap())]);
    let flags = format!("{SMALL} --repeat 1 -b {} --keep-topics", broker.address);
    let first = generator
        .measure("first", &format!("{flags} --cached-only --broker-pid {}", std::process::id()));
    assert!(first["points"][0]["cold"].is_null());
    let mut others = files_under(&logs);
    others.retain(|path| {
        path.to_str().unwrap().contains("loadgen") && path.extension() == Some("log".as_ref())
    });
    assert_eq!(others.len(), 3);

    // The kernel may reclaim them by itself, but not every time.
    let spares_others = |attempt| {
        others.iter().for_each(|path| load(path).unwrap());
        let result =
            generator.measure(&format!("out{attempt}"), &format!("{flags} --log-dir logs"));
        assert!(number(&result, "points/2/cold/latency/count") > 0.0);
        others.iter().all(|path| cached_bytes(path).unwrap() == path.metadata().unwrap().len())
    };
    assert!((0..5).any(spares_others));
}

#[test]
fn a_record_that_is_not_the_one_at_its_offset_fails_the_test() {
    let broker = Broker::tampered(|values| {
        values[0][7] ^= 1;
        true
    });
    Generator::new()
        .run(&format!("{SMALL} --repeat 1 -b {}", broker.address))
        .exits(1)
        .says("did not bring the record at their offset");
}

#[test]
fn logs_of_too_many_segments_or_bytes_are_refused_before_they_are_written() {
    let generator = Generator::new();
    generator
        .run("lookup --max-size 32MiB --record-size 8 --topic-config segment.bytes=1024")
        .exits(2)
        .says("raise segment.bytes");
    let Some(disk) = Tmpfs::mount("size=256m") else { return };
    let broker = Broker::with_settings(&[("log.dirs", disk.path().to_str().unwrap())]);
    let flags = format!("lookup -b {} --max-size 256MiB", broker.address);
    generator.run(&flags).exits(2).says("lower --max-size");
    assert!(broker.topics().is_empty());

    let flags =
        format!("{SMALL} --repeat 1 -b {} --log-dir {}", broker.address, disk.path().display());
    generator
        .run(&flags)
        .exits(0)
        .says("Cold lookups could not be measured")
        .says("stays in memory");
}

#[test]
fn an_interruption_keeps_the_whole_rounds_and_removes_the_topic() {
    let (broker, generator) = (Broker::start(), Generator::new());
    let flags = format!("{SMALL} --repeat 1000 -b {} --output out", broker.address);
    let mut child = generator.start(&flags);
    let mut progress = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(progress.any(|line| line.unwrap().starts_with("Round 2 of")));
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    finish(child).exits(130);
    let result = generator.result("out");
    let rounds = Vec::from_iter(list(&result, "points").iter().map(|it| list(it, "rounds").len()));
    assert!(rounds[0] >= 2 && rounds == [rounds[0]; 3], "{rounds:?}");
    assert!(broker.topics().is_empty());
}
