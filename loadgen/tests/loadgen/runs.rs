//! Runs and sweeps against a broker that works.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ringlog_client::NewTopic;

use crate::broker::Broker;
use crate::generator::{BRIEF, Generator, await_measuring, finish, list, number};

#[test]
fn without_a_broker_it_starts_one_and_leaves_nothing_behind() {
    let generator = Generator::new();
    generator
        .run(&format!("run {BRIEF} --warmup 200ms --output out"))
        .exits(0)
        .says("temporary Ringlog")
        .says("p99.9");
    let result = generator.result("out");
    assert_eq!(
        (number(&result, "sends/acknowledged"), number(&result, "check/verified")),
        (300.0, 300.0)
    );
    assert_eq!(
        (number(&result, "latency/ack/count"), number(&result, "latency/end_to_end/count")),
        (200.0, 200.0)
    );
    assert_eq!(generator.path("tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn every_subscription_reads_every_record_whatever_the_workload() {
    let generator = Generator::new();
    generator.write("events.txt", "{\"a\":1}\n{\"b\":22}\n");
    generator
        .write("lines.yaml", "payload-file: events.txt\nrate: 500\nwarmup: 0\nduration: 400ms");
    for flags in [
        format!(
            "{BRIEF} --topics 2 --partitions 3 --producers 2 --consumers 4 --threads 3 --keys zipf --compression zstd"
        ),
        format!(
            "{BRIEF} --record-size 0..40 --keys uniform --compression gzip --acks 1 --linger 5ms"
        ),
        format!("{BRIEF} --record-size 1k..20k --compressibility 90% --compression lz4 --acks 0"),
        format!(
            "{BRIEF} --rate max --compression snappy --producer-property buffer.memory=100000 --producer-property partitioner.class=sticky"
        ),
        "--workload lines.yaml".to_owned(),
    ] {
        let result = generator.measure("out", &format!("run --fan-out 3 {flags}"));
        let acknowledged = number(&result, "sends/acknowledged");
        assert!(acknowledged > 0.0, "{flags}");
        assert_eq!(number(&result, "check/verified"), 3.0 * acknowledged, "{flags}");
        assert_eq!(number(&result, "sends/failed"), 0.0, "{flags}");
        for (latency, copies) in
            [("ack_from_send", 1.0), ("ack_from_write", 1.0), ("end_to_end_from_send", 3.0)]
        {
            let count = number(&result, &format!("latency/{latency}/count"));
            assert_eq!(count, copies * acknowledged, "{latency} with {flags}");
        }
    }
}

#[test]
fn only_its_own_topics_are_removed() {
    let (broker, generator) = (Broker::start(), Generator::new());
    for name in ["orders", "ringlog-loadgen-00000000-0"] {
        broker.administer(async |admin| admin.create_topic(&NewTopic::new(name, 2)).await.unwrap());
    }
    for flags in [
        "--topics 2",
        "--topic fresh",
        "--topic kept --keep-topics",
        "--topic orders",
        "--topic orders --append",
    ] {
        let result =
            generator.measure("out", &format!("run -b {} {BRIEF} {flags}", broker.address));
        assert_eq!(
            (number(&result, "check/verified"), number(&result, "check/foreign")),
            (200.0, 0.0),
            "{flags}"
        );
    }
    assert_eq!(generator.result("out")["workload"]["partitions"], 2);
    let unasked = generator.run(&format!("run -b {} {BRIEF} --topic orders", broker.address));
    unasked.exits(2).says("the topic orders is in use").says("--append");
    assert_eq!(broker.records_in("orders"), 400);
    let mut topics = broker.topics();
    topics.sort();
    assert_eq!(topics, ["kept", "orders", "ringlog-loadgen-00000000-0"]);
}

#[test]
fn ctrl_c_reports_what_was_measured_and_cleans_up() {
    let (broker, generator) = (Broker::start(), Generator::new());
    let mut child =
        generator.start(&format!("run -b {} {BRIEF} --duration 2m --output out", broker.address));
    await_measuring(&mut child);
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    finish(child).exits(130).says("Interrupted").says("p99.9");
    let result = generator.result("out");
    assert!(
        number(&result, "latency/ack/count") > 0.0 && number(&result, "measured_seconds") < 100.0
    );
    assert!(broker.topics().is_empty());
}

#[test]
fn a_backlog_is_built_and_drained_while_producers_go_on() {
    let result = Generator::new().measure("out", &format!("run {BRIEF} --backlog 30000"));
    assert!(number(&result, "backlog/records") >= 300.0);
    assert!(number(&result, "backlog/drain_seconds") > 0.0);
    assert!(number(&result, "latency/end_to_end/max_us") > 400_000.0);
    assert!(list(&result, "timeline").iter().any(|interval| number(interval, "lag/0") >= 200.0));
    assert_eq!(result["check"]["verified"], result["sends"]["acknowledged"]);
}

#[test]
fn records_that_retention_removed_first_are_not_called_lost() {
    let backlog = "--rate 50 --record-size 64k --partitions 1 --backlog 12m --backlog-drain 0";
    let retention = "--topic-config retention.bytes=1 --topic-config segment.bytes=1048576";
    let result = Generator::new().measure("out", &format!("run {BRIEF} {backlog} {retention}"));
    let expired = number(&result, "check/expired");
    assert!(expired > 0.0);
    assert_eq!(number(&result, "check/verified") + expired, number(&result, "sends/acknowledged"));
}

#[test]
fn groups_that_churn_report_their_pauses_and_miss_nothing() {
    // Without commits, every rebalance makes the new owners read everything again.
    let consumers =
        "--consumer-property heartbeat.interval.ms=50 --consumer-property enable.auto.commit=false";
    let result = Generator::new().measure(
        "out",
        &format!("run {BRIEF} --duration 4s --groups 2 --consumers 2 --churn 900ms {consumers}"),
    );
    assert_eq!(number(&result, "check/verified"), 2.0 * number(&result, "sends/acknowledged"));
    assert!(number(&result, "check/redelivered") > 0.0);
    for group in ["group 1", "group 2"] {
        let mut rebalances =
            list(&result, "rebalances").iter().filter(|rebalance| rebalance["group"] == group);
        assert!(
            rebalances
                .any(|rebalance| rebalance["cause"] != "other"
                    && number(rebalance, "pause_us") > 0.0),
            "{}",
            result["rebalances"]
        );
    }
    assert_eq!(list(&list(&result, "timeline")[0], "lag").len(), 2);
}

#[test]
fn a_sweep_of_linger_shows_batches_growing() {
    let generator = Generator::new();
    let result = generator.measure(
        "out",
        &format!("sweep linger 0,300ms {BRIEF} --partitions 1 --duration 1s --batch-size 64k"),
    );
    assert_eq!(
        [0, 1].map(|index| result["points"][index]["value"].as_str().unwrap()),
        ["0 ms", "300 ms"]
    );
    assert!(
        number(&result, "points/0/run/sends/batches")
            > number(&result, "points/1/run/sends/batches")
    );
    assert!(generator.read("out/report.html").contains("Records in the average batch"));
}

#[test]
fn no_rate_holds_a_p99_below_the_linger() {
    let generator = Generator::new();
    let flags = format!("{BRIEF} --rate 100 --linger 50ms --max-p99 10ms --repeat 2 --output out");
    generator
        .run(&format!("sweep rate {flags}"))
        .exits(0)
        .says("No rate that was tried held a p99 of 10 ms");
    let result = generator.result("out");
    assert_eq!(
        Vec::from_iter(
            list(&result, "points").iter().map(|point| number(point, "run/workload/rate"))
        ),
        [50.0, 100.0]
    );
    assert_eq!(result["target"]["highest_rates"], serde_json::json!([0, 0]));
}

#[test]
fn a_sustainable_rate_is_found_by_trials_and_then_measured() {
    let generator = Generator::new();
    let slow = "--batch-size 0 --partitions 1 --consumers 0 --producer-property buffer.memory=2000";
    let finished =
        generator.run(&format!("run {BRIEF} --rate sustainable {slow} --output out")).exits(0);
    let rate = number(&generator.result("out"), "workload/rate") as u64;
    let tried = finished.text.lines().filter_map(|line| line.strip_prefix("Trying "));
    let tried: Vec<u64> = tried
        .map(|line| line.replace(|c: char| !c.is_ascii_digit(), "").parse().unwrap())
        .collect();
    let held = tried.iter().find(|tried| *tried * 9 / 10 == rate).expect("it is 90% of a trial");
    assert!(tried.iter().any(|tried| tried > held), "{tried:?}");
}

#[test]
fn a_sweep_names_the_values_that_were_really_used() {
    let generator = Generator::new();
    generator
        .run(&format!("sweep threads 8 {BRIEF} --output out"))
        .exits(0)
        .says("threads was 2, not 8 as asked");
    assert_eq!(generator.result("out")["points"][0]["value"], "2");
}
