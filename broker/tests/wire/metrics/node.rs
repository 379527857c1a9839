//! The series about the node as a whole, which a load test reads every second.

use std::os::unix::fs::MetadataExt;

use nix::sys::stat::{major, minor};

use super::*;

const WRITTEN: &str = "ringlog_disk_written_bytes_total";

#[test]
fn the_node_scope_has_nothing_of_topics_or_groups_and_asks_no_other_node() {
    let mut cluster = Cluster::with(&[LISTENER]);
    let topic = cluster.create_topic("t", 3, &[]);
    commit(&cluster.connect(1), "g", &topic, &[0, 0, 0]);
    let endpoints = VOTERS.map(|id| Endpoint::of(cluster.node(id)));
    let asked = || {
        let series = r#"ringlog_request_duration_seconds_count{api="ListOffsets"}"#;
        endpoints.iter().filter_map(|it| it.scrape_node().get(series)).sum::<i64>()
    };
    let grows = |series: &String| series.contains("topic=") || series.contains("group=");
    for endpoint in endpoints {
        let scrape = endpoint.scrape_node();
        assert!(!scrape.0.keys().any(grows), "{scrape:#?}");
        assert!(scrape.sum("process_resident_memory_bytes") > 0);
    }
    assert_eq!(asked(), 0);

    eventually("a whole scrape asks for the ends of partitions", || {
        endpoints.iter().all(|it| it.scrape().0.keys().any(grows)) && asked() > 0
    });
    assert_eq!(
        endpoints[0].get("/metrics?scope=shard"),
        (400, "the scopes are all and node\n".into())
    );
}

#[test]
fn written_bytes_are_those_that_the_device_took() {
    const BATCH_BYTES: usize = 500_000;
    let Some(disk) = LoopDisk::mount(64, &[]) else { return };
    let (broker, endpoint) = start(&[("log.dirs", disk.path().join("data").to_str().unwrap())]);
    let (_broker, mut client, topic) = broker.with_topic(1, &[]);
    let device = disk.path().metadata().unwrap().dev();
    let device = format!("{}:{}", major(device), minor(device));
    let read = |path: &str| std::fs::read_to_string(path).unwrap();
    let boot_id = read("/proc/sys/kernel/random/boot_id");
    let series = format!(r#"{WRITTEN}{{device="{device}",boot_id="{}"}}"#, boot_id.trim());
    let written = || endpoint.scrape_node().get(&series).unwrap() as u64;
    let taken = || {
        let statistics = read(&format!("/sys/dev/block/{device}/stat"));
        statistics.split_whitespace().nth(6).unwrap().parse::<u64>().unwrap() * 512
    };
    let before = written();
    for seed in 0..8 {
        client.append(&topic, 0, &[Record::of(noise(seed, BATCH_BYTES))]);
    }
    let (least, after, most) = (taken(), written(), taken());
    assert!((least..=most).contains(&after), "{least} {after} {most}");
    assert!(after >= before + 8 * BATCH_BYTES as u64, "{before} {after}");
}

#[test]
fn a_directory_without_a_block_device_has_no_written_bytes() {
    let Some(disk) = ringlog_testkit::Tmpfs::mount("size=16m") else { return };
    let (_broker, endpoint) = start(&[("log.dirs", disk.path().to_str().unwrap())]);
    assert!(!endpoint.scrape_node().0.keys().any(|series| series.starts_with(WRITTEN)));
}

#[test]
fn cpu_time_is_finer_than_a_tick() {
    let (_broker, endpoint) = start(&[]);
    let microseconds =
        || (endpoint.scrape_node().0["process_cpu_seconds_total"] * 1e6).round() as u64;
    assert!((0..5).any(|_| microseconds() % 1000 != 0));
}

#[test]
fn open_descriptors_are_counted() {
    let (broker, endpoint) = start(&[]);
    eventually("the count is about that of the process", || {
        let listed = std::fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap().count();
        endpoint.scrape_node().sum("process_open_fds").abs_diff(listed as i64) <= 3
    });
}
