//! The shapes of load: ramps, bursts, random arrivals, a count, consuming only, and shared clients.

use serde_json::Value;

use crate::broker::Broker;
use crate::generator::{BRIEF, Generator, list, number};

fn run(flags: &str) -> Value {
    Generator::new().measure("out", &format!("run {BRIEF} {flags}"))
}

#[test]
fn a_ramp_and_bursts_send_what_their_schedules_hold() {
    let ramp = run("--rate 100 --ramp-to 900 --warmup 500ms --duration 1s");
    assert_eq!(
        (number(&ramp, "latency/ack/count"), number(&ramp, "check/verified")),
        (500.0, 550.0)
    );

    let bursts = run("--rate 100 --burst 100ms/1s --duration 2s --producers 3");
    assert_eq!((number(&bursts, "check/verified"), number(&bursts, "sends/unsent")), (200.0, 0.0));
}

#[test]
fn poisson_arrivals_differ_from_run_to_run_around_their_rate() {
    let result = run("--arrivals poisson --rate 2500 --producers 2 --repeat 5");
    let counts: Vec<_> =
        list(&result, "rounds").iter().map(|it| number(it, "check/verified")).collect();
    assert!(counts.iter().all(|count| (800.0..1_200.0).contains(count)), "{counts:?}");
    assert!(counts.iter().any(|count| *count != counts[0]), "{counts:?}");
}

#[test]
fn a_count_is_sent_exactly_whatever_the_rate() {
    let (broker, generator) = (Broker::start(), Generator::new());
    for (index, (flags, warm_up)) in [
        ("--rate max --producers 3", 0),
        ("--rate 2k --producers 7 --transaction-size 10 --abort-share 0", 0),
        ("--rate 2k --warmup 100ms", 200),
    ]
    .into_iter()
    .enumerate()
    {
        let topic = format!("--topic t{index} --keep-topics");
        let result = generator
            .measure("out", &format!("run -b {} {topic} --count 1001 {flags}", broker.address));
        assert_eq!(number(&result, "latency/ack/count"), 1_001.0, "{flags}");
        assert_eq!(number(&result, "check/verified"), f64::from(1_001 + warm_up), "{flags}");
        let produced = number(&result, "throughput/produced_records_per_second");
        assert!((produced * number(&result, "measured_seconds") - 1_001.0).abs() < 0.01, "{flags}");
    }
    assert_eq!(broker.records_in("t0"), 1_001);
}

#[test]
fn consuming_only_reads_and_checks_what_it_first_wrote() {
    for (flags, subscriptions) in
        [("--fan-out 2 --consumers 3", 2.0), ("--groups 1 --consumers 2 --topics 2", 1.0)]
    {
        let result = run(&format!("--producers 0 --count 5000 --duration 1m {flags}"));
        assert_eq!(number(&result, "check/verified"), subscriptions * 5_000.0, "{flags}");
        let read = number(&result, "throughput/consumed_records_per_second")
            * number(&result, "measured_seconds");
        assert!((read - subscriptions * 5_000.0).abs() < 0.01, "{read} with {flags}");
        assert_eq!(number(&result, "sends/acknowledged"), 0.0);
        assert!(number(&result, "measured_seconds") < 50.0);
    }
}

#[test]
fn consuming_only_reads_somebodys_topic_and_leaves_it_as_it_is() {
    let (broker, generator) = (Broker::start(), Generator::new());
    let at = format!("run -b {} --topic orders", broker.address);
    generator.run(&format!("{at} --producers 0")).exits(2).says("orders");
    generator.run(&format!("{at} {BRIEF} --keep-topics --transaction-size 10")).exits(0);
    let before = broker.records_in("orders");
    let reading = "--producers 0 --duration 1m --consumer-property isolation.level=read_committed";
    generator.run(&format!("{at} {reading} --output out")).exits(0).says("written by others");
    let result = generator.result("out");
    assert_eq!(number(&result, "check/foreign"), 200.0);
    assert!(number(&result, "measured_seconds") < 50.0);
    assert_eq!(broker.records_in("orders"), before);
}

#[test]
fn clients_that_share_topics_write_to_all_and_miss_nothing() {
    let (broker, generator) = (Broker::start(), Generator::new());
    let topics = "--topics 7 --partitions 2 --topics-per-client 3 --producers 2 --consumers 2";
    for (flags, subscriptions) in
        [("--fan-out 1 --groups 1", 2.0), ("--transaction-size 5 --keep-topics", 1.0)]
    {
        let result = generator
            .measure("out", &format!("run -b {} {BRIEF} {topics} {flags}", broker.address));
        assert_eq!(number(&result, "check/verified"), subscriptions * 200.0, "{flags}");
    }
    let kept: Vec<_> = broker.topics().into_iter().filter(|name| !name.starts_with("__")).collect();
    assert_eq!(kept.len(), 7);
    assert!(kept.iter().all(|topic| broker.records_in(topic) >= 10));
}
