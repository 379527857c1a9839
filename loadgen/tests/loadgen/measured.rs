//! What a result says about the broker: what it is, what it promised, and what it used.

use std::process::Command;

use ringlog_loadgen_launcher::Child;
use ringlog_loadgen_probe::proc_field;
use ringlog_testkit::{
    assert_says, eventually, free_addresses, private_loopback_address, refusing_address,
};
use serde_json::json;

use crate::broker::Broker;
use crate::generator::{BRIEF, Generator, list, number};

#[test]
fn ringlog_is_named_with_its_version_its_node_and_its_settings() {
    let broker = Broker::with_settings(&[("broker.rack", "east"), ("max.connections", "777")]);
    let result = Generator::new().measure("out", &format!("run {BRIEF} -b {}", broker.address));
    let (described, version) = (&result["broker"], env!("CARGO_PKG_VERSION"));
    assert_eq!(
        (&described["product"], &described["version"]),
        (&json!("Ringlog"), &json!(version))
    );
    let [node] = list(described, "members") else { panic!("{described}") };
    assert_eq!((&node["address"], &node["rack"]), (&json!(broker.address), &json!("east")));
    assert!(number(node, "round_trip_us") > 0.0);
    assert_eq!(described["settings"]["max.connections"], "777");
    assert_eq!(described["settings"]["shards"], "1");
    assert!(result["usage"].is_null());
}

#[test]
fn an_acknowledgement_means_on_disk_as_the_topic_and_the_acks_have_it() {
    let (broker, generator) = (Broker::start(), Generator::new());
    let cases = [
        ("", true),
        ("--acks 1", false),
        ("--topic-config write.caching=true", false),
        ("--acks 1 --topic-config write.caching=true --topic-config flush.messages=1", true),
    ];
    for (index, (flags, synced)) in cases.into_iter().enumerate() {
        let arguments = format!("run {BRIEF} -b {} {flags}", broker.address);
        let result = generator.measure(&format!("out{index}"), &arguments);
        assert_eq!(result["durability"]["synced"], synced, "{flags}");
    }
}

#[test]
fn a_broker_is_watched_by_its_process_or_its_metrics() {
    let [metrics] = free_addresses(private_loopback_address()).map(|it| it.to_string());
    let (broker, generator) =
        (Broker::with_settings(&[("metrics.listener", &metrics)]), Generator::new());
    let address = &broker.address;
    let cases = [
        ("temporary", String::new(), true),
        ("process", format!("-b {address} --broker-pid {}", std::process::id()), false),
        ("metrics", format!("-b {address} --metrics http://{metrics}/metrics"), true),
    ];
    for (name, flags, has_stages) in cases {
        let result = generator.measure(name, &format!("run {BRIEF} --duration 1s {flags}"));
        let usage = &result["usage"];
        for figure in ["cpu_seconds", "records_per_cpu_second", "peak_memory_bytes"] {
            assert!(number(usage, figure) > 0.0, "{name}: {figure}");
        }
        let sampled: f64 = list(usage, "samples").iter().map(|it| number(it, "cpu_seconds")).sum();
        assert!(sampled >= number(usage, "cpu_seconds") * 0.999, "{name}: {usage}");
        let has_appends = list(usage, "stages").iter().any(|stage| stage["name"] == "append");
        assert_eq!(has_appends, has_stages, "{name}");
        assert!(list(usage, "stages").iter().all(|stage| stage["name"] != "replication"), "{name}");
        let warnings = result["warnings"].to_string();
        assert!(!warnings.contains("cluster") && !warnings.contains("no CPU"), "{warnings}");
    }
}

#[test]
fn a_broker_that_cannot_be_watched_is_not_measured() {
    let (broker, generator) = (Broker::start(), Generator::new());
    let (refusing, _held) = refusing_address();
    for subcommand in ["run --duration 1h", "lookup --max-size 1MiB"] {
        let run = |flag: &str| generator.run(&format!("{subcommand} -b {} {flag}", broker.address));
        run("--broker-pid 4294967295").exits(2).says("there is no process 4294967295");
        run(&format!("--metrics {refusing}")).exits(2).says("cannot read the metrics at");
    }
    assert!(broker.topics().is_empty());
}

#[test]
fn a_process_that_is_not_the_broker_is_doubted_and_gives_a_lookup_no_cpu_time() {
    let (broker, generator) = (Broker::start(), Generator::new());
    let wrapper = Child::spawn(Command::new("sleep").arg("600"), &[]).unwrap();
    let state = || proc_field(format!("/proc/{}/status", wrapper.pid()), "State").unwrap();
    eventually("it sleeps", || state().starts_with('S'));
    let flags = format!("-b {} --broker-pid {}", broker.address, wrapper.pid());
    let finished = generator.run(&format!("run {BRIEF} {flags}")).exits(0);
    finished.says("listens on none of the cluster's ports").says("used next to no CPU");

    let lookup = "lookup --min-size 16k --max-size 64k --duration 20ms --repeat 2 --cached-only";
    let result = generator.measure("out", &format!("{lookup} {flags}"));
    assert_says(&result["warnings"].to_string(), "CPU time is left out. Process");
    for point in list(&result, "points") {
        assert!(point["cpu_us"].is_null() && point["rounds"][1]["cpu_us"].is_null(), "{point}");
    }
}
