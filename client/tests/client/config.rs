//! Settings as users type them.

use ringlog_client::{AdminConfig, ConsumerConfig, ProducerConfig};

use crate::support::assert_mentions;

#[test]
fn a_bad_setting_is_named_with_what_is_allowed() {
    let mut config = ProducerConfig::new("broker:9092").unwrap();
    for (name, value, words) in [
        ("lingerms", "5", &["unknown producer setting", "\"lingerms\"", "linger.ms"][..]),
        ("group.id", "g", &["unknown producer setting"]),
        ("linger.ms", "-1", &["linger.ms", "whole number from 0", "\"-1\""]),
        ("batch.size", "99999999999", &["batch.size", "2147483647"]),
        ("acks", "2", &["all or -1 or 1 or 0"]),
        ("compression.type", "brotli", &["zstd"]),
        ("security.protocol", "TLS", &["PLAINTEXT", "SASL_SSL"]),
    ] {
        assert_mentions(&config.set(name, value).unwrap_err(), words);
    }
}

#[test]
fn spaces_letter_case_and_the_java_spellings_are_accepted() {
    let mut producer = ProducerConfig::new(" PLAINTEXT://a:1 , [::1]:2,").unwrap();
    producer.set(" acks", "ALL\r").unwrap().set("max.block.ms", &i64::MAX.to_string()).unwrap();
    assert!(format!("{producer:?}").contains(r#"["a:1", "[::1]:2"]"#));
    let mut consumer = ConsumerConfig::new("a:1").unwrap();
    let strategy = "org.apache.kafka.clients.consumer.RoundRobinAssignor, Range";
    consumer.set("partition.assignment.strategy", strategy).unwrap();
    assert!(format!("{consumer:?}").contains("[RoundRobin, Range]"));
}

#[test]
fn bootstrap_servers_need_a_host_and_a_port() {
    for servers in ["", "localhost", ":9092", "a:0", "a:70000", "a:1,b", "http://a:1"] {
        assert_mentions(
            &AdminConfig::new(servers).unwrap_err(),
            &["bootstrap.servers", "HOST:PORT"],
        );
    }
}

#[test]
fn settings_that_contradict_each_other_are_refused() {
    let mut config = ProducerConfig::new("a:1").unwrap();
    config
        .set("acks", "1")
        .unwrap()
        .validate()
        .expect("idempotence yields unless it was asked for");
    let error = config.set("enable.idempotence", "true").unwrap().validate().unwrap_err();
    assert_mentions(&error, &["enable.idempotence", "acks=all"]);

    let mut config = ProducerConfig::new("a:1").unwrap();
    let error = config.set("delivery.timeout.ms", "1000").unwrap().validate().unwrap_err();
    assert_mentions(&error, &["delivery.timeout.ms", "request.timeout.ms"]);

    let mut config = ConsumerConfig::new("a:1").unwrap();
    let error = config.set("session.timeout.ms", "3000").unwrap().validate().unwrap_err();
    assert_mentions(&error, &["heartbeat.interval.ms"]);
}
