//! The series about the node as a whole, which a load test reads every second.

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
fn written_bytes_follow_the_records_and_never_fall() {
    const BYTES: i64 = 8 * 500_000;
    let Some(disk) = LoopDisk::mount(64, &[]) else { return };
    let data = disk.path().join("data");
    let (broker, endpoint) = start(&[
        ("log.dirs", data.to_str().unwrap()),
        ("log.flush.background.interval.ms", "-1"),
        ("log.segment.delete.delay.ms", "0"),
    ]);
    let (broker, mut client, topic) = broker.with_topic(1, &[("write.caching", "true")]);
    let written = || endpoint.scrape_node().get(WRITTEN).unwrap();
    let before = written();
    for seed in 0..8 {
        client.append(&topic, 0, &[Record::of(noise(seed, BYTES as usize / 8))]);
    }
    let highest = written();
    assert!(highest >= before + BYTES, "{before} {highest}");

    let cancelled = broker.statistic("io", "cancelled_write_bytes:");
    client.delete_topic(&topic);
    eventually("the segment is gone", || subdirectories(&data) == 0);
    let now_cancelled = broker.statistic("io", "cancelled_write_bytes:");
    assert!(written() >= highest, "{cancelled} then {now_cancelled} were cancelled");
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
