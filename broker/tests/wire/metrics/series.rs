//! What one node's series say.

use std::fs;

use super::*;

#[test]
fn requests_errors_and_traffic_are_counted_exactly() {
    let (broker, endpoint) = start(&[]);
    let mut connection = broker.connect();
    let topic = connection.create_topic("orders", 2, &[]);
    let (first, second) = (batch(&numbered(0..7)), batch(&numbered(7..10)));
    for partition in [0, 1] {
        connection.append(&topic, partition, &numbered(0..7));
        connection.append(&topic, partition, &numbered(7..10));
    }
    let refused = connection.produce(&topic, 9, first.clone());
    assert_eq!(refused, Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));

    // A fetch that waits reads twice, and must be counted once. It stops after the first batch.
    let mut request = topic.fetch_request([(0, 2)], first.len() as i32);
    (request.min_bytes, request.max_wait_ms) = (1_000_000, 100);
    assert_eq!(only(fetched(connection.ask(&request))).records.len(), first.len());

    let scrape = endpoint.scrape();
    let stored = (first.len() + second.len()) as i64;
    for (series, expected) in [
        (r#"ringlog_topic_appended_bytes_total{topic="orders"}"#, 2 * stored),
        (r#"ringlog_topic_appended_records_total{topic="orders"}"#, 20),
        (r#"ringlog_topic_fetched_bytes_total{topic="orders"}"#, first.len() as i64),
        (r#"ringlog_topic_fetched_records_total{topic="orders"}"#, 5),
        (r#"ringlog_partition_size_bytes{topic="orders",partition="1"}"#, stored),
        (r#"ringlog_partition_end_offset{topic="orders",partition="1"}"#, 10),
        (r#"ringlog_request_duration_seconds_count{api="Produce"}"#, 5),
        (r#"ringlog_request_duration_seconds_bucket{api="Fetch",le="0.05"}"#, 0),
        (r#"ringlog_request_duration_seconds_bucket{api="Fetch",le="+Inf"}"#, 1),
        (r#"ringlog_request_errors_total{api="Produce",error="UNKNOWN_TOPIC_OR_PARTITION"}"#, 1),
        ("ringlog_cluster_partitions", 2),
    ] {
        assert_eq!(scrape.get(series), Some(expected), "{series} in {scrape:#?}");
    }
    assert_eq!(scrape.sum("ringlog_request_errors_total"), 1);
    assert_eq!(scrape.sum("ringlog_shard_connections"), 1);
    assert!(scrape.sum("ringlog_shard_received_bytes_total") > 2 * stored);
    assert!(scrape.sum("process_resident_memory_bytes") > 1_000_000);

    connection.delete_topic(&topic);
    connection.stream().write_all(b"GET / HTTP/1.1\r\n").unwrap();
    eventually("the topic and the connection are gone", || {
        let scrape = endpoint.scrape();
        scrape.starting("ringlog_topic_").is_empty()
            && scrape.sum("ringlog_shard_connections") == 0
            && scrape.get("ringlog_dropped_connections_total") == Some(1)
    });
}

#[test]
fn lag_follows_commits_and_appends_and_a_hostile_group_is_one_harmless_label() {
    let (broker, endpoint) = start(&[]);
    let mut connection = broker.connect();
    let topic = connection.create_topic("orders", 3, &[]);
    for partition in 0..3 {
        connection.append(&topic, partition, &numbered(0..10));
    }
    commit(&connection, "billing", &topic, &[4, i64::MAX, -1]);
    commit(&connection, HOSTILE, &topic, &[9]);
    commit(&connection, &"x".repeat(1000), &topic, &[10]);
    connection.append(&topic, 0, &numbered(10..12));

    let scrape = endpoint.scrape();
    let partitions =
        scrape.starting(r#"ringlog_group_partition_lag{group="billing",topic="orders","#);
    assert_eq!(partitions, [(r#"partition="0"}"#, 8), (r#"partition="1"}"#, 0)]);
    let lags = scrape.starting("ringlog_group_lag{group=");
    assert_eq!(Vec::from_iter(lags.iter().map(|(_, lag)| *lag)), [3, 8, 2]);
    assert!(lags[0].0.starts_with(r#""a\\\"} 1\\nforged_total 1"#), "{lags:?}");
    assert!(lags[2].0.len() < 300 && scrape.starting("forged").is_empty());
}

#[test]
fn beyond_the_limit_on_series_the_worst_lags_are_kept() {
    let (broker, endpoint) = start(&[("metrics.max.series", "2")]);
    let mut connection = broker.connect();
    let topic = connection.create_topic("orders", 1, &[]);
    connection.append(&topic, 0, &numbered(0..10));
    for offset in [5, 1, 9, 2, 7] {
        commit(&connection, &format!("at-{offset}"), &topic, &[offset]);
    }
    let scrape = endpoint.scrape();
    let kept = [(r#""at-1",topic="orders"}"#, 9), (r#""at-2",topic="orders"}"#, 8)];
    assert_eq!(scrape.starting("ringlog_group_lag{group="), kept);
    assert!(scrape.sum("ringlog_omitted_series") >= 12, "{scrape:#?}");
}

#[test]
fn a_directory_that_has_gone_is_reported_as_failed() {
    let (broker, endpoint) = start(&[]);
    let scrape = endpoint.scrape();
    assert_eq!(only(scrape.starting("ringlog_log_dir_failed")).1, 0);
    let available = scrape.sum("ringlog_log_dir_available_bytes");
    assert!((1..scrape.sum("ringlog_log_dir_size_bytes")).contains(&available));
    fs::rename(broker.data_dir(), broker.data_dir().with_extension("gone")).unwrap();
    assert_eq!(endpoint.scrape().sum("ringlog_log_dir_failed"), 1);
}

#[test]
fn a_log_that_cannot_be_opened_is_counted_and_the_node_is_still_ready() {
    let (mut broker, _) = start(&[]);
    let topic = broker.connect().create_topic("orders", 2, &[]);
    broker.connect().append(&topic, 0, &numbered(0..1));
    broker.stop();
    let segment = only(broker.partition_files("orders", 0, ".log"));
    fs::remove_file(&segment).and_then(|()| fs::create_dir(&segment)).unwrap();
    broker.launch();
    let scrape = Endpoint::of(&broker).scrape();
    assert_eq!(scrape.get("ringlog_failed_replicas"), Some(1));
    assert_eq!((scrape.sum("ringlog_shard_replicas"), scrape.sum("ringlog_ready")), (1, 1));
}
