//! A broker that pauses, loses records, or cannot be reached.

use std::net::TcpListener;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ringlog_testkit::{Run, in_mount_namespace, refusing_address};

use crate::broker::Broker;
use crate::generator::{BRIEF, Generator, await_measuring, finish, list, number};

/// The proxy may change the number of records in a batch, which would upset sequence numbers.
const THROUGH_PROXY: &str = "--idempotence false --partitions 1";

#[test]
fn a_pause_of_a_second_shows_from_the_due_time_but_hardly_from_the_send() {
    let mut seen = 0;
    let broker = Broker::tampered(move |values| {
        seen += values.len();
        (seen >= 100).then(|| std::thread::sleep(Duration::from_secs(1))).is_some()
    });
    // The buffer holds a few records, so the producer soon blocks, as a closed-loop tool would.
    let flags = "--duration 3s --batch-size 512 --producer-property buffer.memory=4096";
    let result = Generator::new()
        .measure("out", &format!("run -b {} {BRIEF} {THROUGH_PROXY} {flags}", broker.address));

    // A third of the records fell due in the pause, so a tenth waited for 700 ms or more.
    for latency in ["ack", "end_to_end"] {
        let from_due = |percentile| number(&result, &format!("latency/{latency}/{percentile}_us"));
        assert!(
            from_due("p90") > 650_000.0 && from_due("p99") > 900_000.0,
            "{}",
            result["latency"]
        );
        assert!(
            number(&result, &format!("latency/{latency}_from_send/p90_us"))
                < from_due("p90") - 300_000.0
        );
    }
    assert!(list(&result, "timeline").iter().any(|interval| interval["produced"] == 0));
    // Those that waited behind the first unanswered requests were also held up by the broker.
    let slowest = list(&result["tail"], "ack");
    assert!(
        !slowest.is_empty() && slowest.iter().all(|it| number(it, "stages/client_us") <= 1_000.0)
    );
    assert!(number(&slowest[0], "stages/broker_us") > 500_000.0);
    assert_eq!(result["check"]["verified"], result["sends"]["acknowledged"]);
}

#[track_caller]
fn assert_caught(finding: &str, message: &str, fault: fn(&mut Vec<Vec<u8>>)) {
    let broker =
        Broker::tampered(move |values| (values.len() >= 3).then(|| fault(values)).is_some());
    let generator = Generator::new();
    let flags = format!("{BRIEF} {THROUGH_PROXY} --linger 50ms --fan-out 2 --output out");
    generator.run(&format!("run -b {} {flags}", broker.address)).exits(1).says(message);
    let result = generator.result("out");
    for kind in ["lost", "duplicated", "reordered", "corrupt", "unread"] {
        assert_eq!(result["check"][kind], if kind == finding { 2 } else { 0 }, "{kind}");
    }
    assert!(generator.read("out/report.html").contains(message));
}

#[test]
fn a_lost_record_fails_the_run() {
    assert_caught("lost", "2 lost", |values| drop(values.remove(1)));
}

#[test]
fn a_duplicate_fails_the_run() {
    assert_caught("duplicated", "2 duplicated", |values| values.push(values[0].clone()));
}

#[test]
fn records_out_of_order_fail_the_run() {
    assert_caught("reordered", "2 out of order", |values| values.swap(0, 1));
}

#[test]
fn one_changed_bit_fails_the_run() {
    assert_caught("corrupt", "2 corrupt", |values| values[1][99] ^= 1);
}

#[test]
fn sends_that_time_out_are_counted_and_timed() {
    let mut seen = 0;
    let broker = Broker::tampered(move |values| {
        seen += values.len();
        (seen >= 100).then(|| std::thread::sleep(Duration::from_secs(2))).is_some()
    });
    let limits = "--batch-size 512 --producer-property buffer.memory=4096 --producer-property max.block.ms=200";
    let result = Generator::new().measure(
        "out",
        &format!(
            "run -b {} {BRIEF} {THROUGH_PROXY} {limits} --duration 3s --max-failed 100%",
            broker.address
        ),
    );
    let [acknowledged, timed_out, unsent] = ["acknowledged", "timed_out", "unsent"]
        .map(|name| number(&result, &format!("sends/{name}")));
    assert!(timed_out > 0.0);
    assert_eq!(acknowledged + timed_out + unsent, 1_500.0);
    assert_eq!(number(&result, "latency/failed/count"), timed_out);
    assert!(number(&result, "latency/failed/p50_us") >= 200_000.0);
    assert_eq!(result["check"]["lost"], 0);
}

#[test]
fn a_broker_that_stops_answering_fails_the_run() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let mut batches = 0;
    let broker = Broker::tampered(move |_| {
        batches += 1;
        batches > 1 && released.recv().is_err()
    });
    let generator = Generator::new();
    let flags = "--consumers 0 --batch-size 512 --drain-timeout 1s --keep-topics --output out";
    generator
        .run(&format!("run -b {} {BRIEF} {THROUGH_PROXY} {flags}", broker.address))
        .exits(1)
        .says("the broker stopped answering");
    let result = generator.result("out");
    assert_eq!(
        number(&result, "sends/acknowledged") + number(&result, "latency/failed/count"),
        200.0
    );
    drop(release);
}

#[test]
fn a_generator_that_was_held_up_says_that_it_was_the_limit() {
    let (broker, generator) = (Broker::start(), Generator::new());
    // Records this large make the client give way to other tasks, which is not back-pressure.
    let flags = "--rate 50 --record-size 64k --duration 4s --output out";
    let mut child = generator.start(&format!("run -b {} {BRIEF} {flags}", broker.address));
    await_measuring(&mut child);
    let process = Pid::from_raw(child.id() as i32);
    kill(process, Signal::SIGSTOP).unwrap();
    std::thread::sleep(Duration::from_secs(2));
    kill(process, Signal::SIGCONT).unwrap();
    finish(child).exits(0).says("The generator, not the broker, was the limit");
    assert_eq!(generator.result("out")["generator"]["was_the_limit"], true);
    assert!(number(&generator.result("out"), "latency/generator_delay/p90_us") > 500_000.0);
    assert!(number(&generator.result("out"), "tail/ack/0/stages/generator_us") > 1_500_000.0);
}

#[test]
fn a_second_ctrl_c_does_not_wait_for_a_broker_that_hangs() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let broker = Broker::tampered(move |_| released.recv().is_err());
    let generator = Generator::new();
    let mut child = generator.start(&format!("run -b {} {BRIEF} --duration 1h", broker.address));
    await_measuring(&mut child);
    while child.try_wait().unwrap().is_none() {
        kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
        std::thread::sleep(Duration::from_millis(100));
    }
    finish(child).exits(130).says("may be left on the broker");
    drop(release);
}

#[test]
fn an_unreachable_broker_is_named() {
    let (address, _held) = refusing_address();
    for subcommand in ["run", "lookup", "sweep linger"] {
        Generator::new()
            .run(&format!("{subcommand} -b {address}"))
            .exits(2)
            .says(&format!("cannot reach a broker at {address}"))
            .says("refused");
    }
}

#[test]
fn a_server_that_never_answers_is_given_up_on() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    Generator::new()
        .run(&format!("run -b {}", silent.local_addr().unwrap()))
        .exits(2)
        .says("no answer within");
}

#[test]
fn a_workload_that_the_broker_cannot_take_ends_early_with_the_reason() {
    let (broker, generator) = (Broker::start(), Generator::new());
    let run = |flags| {
        generator
            .run(&format!("run -b {} --duration 1h --rate 50 {flags}", broker.address))
            .exits(2)
    };
    run("--replication-factor 3").says("the cluster has 1 broker");
    run("--topic-config retention.ms=soon").says("retention.ms");
    run("--record-size 64k --topic-config max.message.bytes=2000").says("no record can be sent");
    assert!(broker.topics().is_empty());
}

#[test]
fn a_run_fails_when_more_of_its_sends_do_than_is_allowed() {
    let (broker, generator) = (Broker::start(), Generator::new());
    let half_too_large =
        "--record-size 100..4000 --batch-size 0 --topic-config max.message.bytes=2000";
    let run = format!("run -b {} {BRIEF} {half_too_large} --idempotence false", broker.address);
    generator.run(&format!("{run} --output out")).exits(1).says("--max-failed allows 1%");
    assert!(generator.read("out/report.html").contains("of the sends failed"));
    generator.run(&format!("{run} --max-failed 90%")).exits(0);
}

#[test]
fn a_broker_that_takes_too_few_connections_is_named_as_the_cause() {
    for limit in ["max.connections", "max.connections.per.ip"] {
        let broker = Broker::with_settings(&[(limit, "12")]);
        for clients in ["--groups 2 --consumers 10", "--producers 30", "--groups 1 --consumers 7"] {
            Generator::new()
                .run(&format!("run -b {} {BRIEF} --duration 1h {clients}", broker.address))
                .exits(2)
                .says("takes no more connections")
                .says(&format!("{limit}=12"));
        }
        assert!(broker.topics().iter().all(|name| name.starts_with("__")));
    }
}

#[test]
fn a_long_run_bounds_its_topics_on_any_broker() {
    let (broker, generator) = (Broker::start(), Generator::new());
    let retention = |flags: &str| {
        let run = format!("run -b {} {BRIEF} --consumers 0 {flags}", broker.address);
        generator.measure("out", &run)["topic_settings"]["retention.bytes"].clone()
    };
    assert_eq!(retention("--rate max"), (512 << 20).to_string());
    assert_eq!(retention("--rate max --topic-config retention.bytes=-1"), "-1");
    assert_eq!(retention(""), "-1");
}

#[test]
fn a_run_stops_before_it_fills_the_brokers_disk() {
    let load = "--rate 20 --record-size 900k --warmup 0s --duration 3m --consumers 0";
    let script = format!(r#"mount -t tmpfs -o size=200m small "$TMPDIR" && exec "$0" run {load}"#);
    let Some(mut command) = in_mount_namespace(&script) else { return };
    let generator = Generator::new();
    command.arg(env!("CARGO_BIN_EXE_ringlog-loadgen")).env("TMPDIR", generator.path("tmp"));
    command.run().says("cut short, as a disk of broker 1 was nearly full");
}
