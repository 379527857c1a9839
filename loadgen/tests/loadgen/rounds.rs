//! Repeated rounds, targets that take turns, thresholds, and a warm-up that ends by itself.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::broker::Broker;
use crate::generator::{BRIEF, Generator, await_measuring, finish, list, number};

#[test]
fn rounds_are_pooled_and_give_every_figure_an_interval() {
    let generator = Generator::new();
    generator.run(&format!("run {BRIEF} --repeat 3 --output out")).exits(0).says("95% interval");
    let result = generator.result("out");
    assert_eq!(number(&result, "latency/ack/count"), 600.0);
    assert_eq!(number(&result, "check/verified"), 600.0);
    let p50s = list(&result, "rounds").iter().map(|round| number(round, "latency/ack/p50_us"));
    let mean = p50s.product::<f64>().cbrt();
    let figures = list(&result, "figures");
    let p50 = figures.iter().find(|figure| figure["name"] == "ack.p50").unwrap();
    assert!((number(p50, "value") / mean - 1.0).abs() < 1e-9);
    assert!(
        figures.iter().all(|figure| number(figure, "interval/0") <= number(figure, "interval/1"))
    );
    let intervals =
        generator.read("out/ack.hlog").lines().filter(|it| !it.starts_with('#')).count();
    assert!(intervals >= 12, "the log has {intervals} intervals, and so not every round");
}

#[test]
fn targets_take_turns_and_are_compared_in_one_command() {
    let (broker, generator) = (Broker::start(), Generator::new());
    let targets =
        format!("--target given={} --target own=temporary,log.write.caching=true", broker.address);
    generator
        .run(&format!("run {BRIEF} {targets} --repeat 2 --output out"))
        .exits(0)
        .says("own is a temporary Ringlog")
        .says("Durability differs");
    let [given, own] = ["given", "own"].map(|name| generator.result(&format!("out/{name}")));
    assert_eq!(
        (&given["durability"]["synced"], &own["durability"]["synced"]),
        (&true.into(), &false.into())
    );
    assert!(given["turns"].is_string() && given["turns"] == own["turns"]);
    let starts = [(&given, 0), (&own, 0), (&own, 1), (&given, 1)]
        .map(|(result, round)| number(result, &format!("rounds/{round}/started_at_unix_ms")));
    assert!(starts.is_sorted(), "{starts:?}");
    assert!(generator.read("out/report.html").contains("given vs own"));
    assert!(generator.read("out/comparison.json").contains("\"verdict\""));
}

#[test]
fn one_command_gates_a_slow_broker_against_a_quick_one() {
    let quick = Broker::start();
    let slow = Broker::tampered(|_| {
        std::thread::sleep(Duration::from_millis(300));
        false
    });
    let targets = format!("--target quick={} --target slow={}", quick.address, slow.address);
    let load = "--rate 10 --partitions 1 --consumers 0 --idempotence false";
    Generator::new()
        .run(&format!("run {BRIEF} {load} {targets} --repeat 5 --max-regression ack.p50=50%"))
        .exits(1)
        .says("slow is worse than quick: ack.p50");
}

#[test]
fn a_run_is_held_to_absolute_thresholds() {
    let generator = Generator::new();
    let run = |limits| generator.run(&format!("run {BRIEF} --linger 20ms {limits}"));
    run("--max end-to-end.p99=1m --min produced=1 --max broker-memory=8GiB").exits(0);
    run("--max ack.p99=5 --min consumed=50k")
        .exits(1)
        .says("above the limit of 5,000")
        .says("below the limit of 50,000");
    run("--consumers 0 --max end-to-end.p99=1m").exits(1).says("was not measured");
}

#[test]
fn the_warm_up_lasts_for_as_long_as_the_broker_gets_quicker() {
    let mut start = None;
    let broker = Broker::tampered(move |_| {
        let seconds = start.get_or_insert_with(Instant::now).elapsed().as_secs_f64();
        std::thread::sleep(Duration::from_millis(if seconds < 0.8 { 150 } else { 0 }));
        seconds > 0.8
    });
    let flags = "--warmup auto --rate 20 --partitions 1 --idempotence false";
    let result =
        Generator::new().measure("out", &format!("run -b {} {BRIEF} {flags}", broker.address));
    assert!(number(&result, "workload/warmup_seconds") >= 4.0);
    assert_eq!(number(&result, "latency/ack/count"), 8.0);
}

#[test]
fn a_sweep_of_shards_starts_a_broker_for_each_count() {
    let generator = Generator::new();
    let finished =
        generator.run(&format!("sweep shards 1,2 {BRIEF} --repeat 2 --output out")).exits(0);
    assert!(finished.text.matches("Started a temporary").count() >= 3, "{}", finished.text);
    let result = generator.result("out");
    assert_eq!(result["broker"]["settings"]["shards"], "varied");
    for (point, shards) in list(&result, "points").iter().zip(["1", "2"]) {
        assert_eq!((&point["value"], list(&point["run"], "rounds").len()), (&shards.into(), 2));
        assert!(number(point, "run/usage/records_per_cpu_second") > 0.0);
    }
    assert_eq!(generator.path("tmp").read_dir().unwrap().count(), 0);
    let broker = Broker::start();
    generator
        .run(&format!("sweep shards -b {}", broker.address))
        .exits(2)
        .says("cannot change another");
}

#[test]
fn a_gate_refuses_unlike_brokers_before_it_measures_them() {
    let targets = "--target a=temporary --target b=temporary,log.write.caching=true";
    let refusal =
        Generator::new().run(&format!("run {targets} --duration 1h --max-regression 10%"));
    refusal.exits(2).says("--allow-difference durability");
}

#[test]
fn what_a_target_sets_is_recorded_and_does_not_quietly_undo_a_sweep() {
    let generator = Generator::new();
    let target = "--target x=temporary,shards=1,log.retention.check.interval.ms=7777";
    let result = generator.measure("out", &format!("run {BRIEF} {target}"));
    assert_eq!(result["broker"]["settings"]["log.retention.check.interval.ms"], "7777");
    generator.run(&format!("sweep shards 1,2 {target}")).exits(2).says("cannot change x");

    // Several targets replace that result whole.
    generator.run(&format!("run {BRIEF} {target} --target y=temporary --repeat 1 -o out")).exits(0);
    assert!(
        !generator.path("out/result.json").exists() && !generator.path("out/ack.hgrm").exists()
    );
}

#[test]
fn an_interruption_in_the_first_turn_keeps_that_turn() {
    let generator = Generator::new();
    let targets = "--target a=temporary --target b=temporary";
    let mut child = generator.start(&format!("run {BRIEF} {targets} --duration 2m --output out"));
    await_measuring(&mut child);
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    finish(child).exits(130);
    assert!(number(&generator.result("out/a"), "latency/ack/count") > 0.0);
}
