//! What the metrics say of a listener's certificate and handshakes.

use std::io::Write;

use super::certificates::params;
use super::*;
use crate::metrics::{Endpoint, LISTENER, top};

#[test]
fn the_expiry_follows_a_renewed_certificate_and_a_failed_handshake_is_counted() {
    let authority = Authority::new();
    let install = |year| {
        let mut params = params("broker", &["localhost"]);
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        authority.save("renewed.pem", authority.sign(params).both())
    };
    let broker = serving(&authority, &[LISTENER, ("ssl.keystore.location", &install(2040))]);
    let endpoint = Endpoint::of(&broker);
    let expiry = || endpoint.scrape().sum("ringlog_certificate_expiry_timestamp_seconds");
    assert_eq!(expiry(), 2_208_988_800);
    // From 2050 on, certificates spell their dates in another way.
    install(2100);
    assert_eq!(expiry(), 4_102_444_800);

    let mut plaintext = std::net::TcpStream::connect(broker.address()).unwrap();
    plaintext.write_all(b"\0\0\0\x0a\0\x12\0\0\0\0\0\x01\xff\xff").unwrap();
    eventually("it is counted", || {
        endpoint.scrape().sum("ringlog_failed_authentications_total") == 1
    });
}

#[test]
fn top_connects_with_the_settings_of_a_client_file() {
    let authority = Authority::new();
    let broker = serving(&authority, &[]);
    let settings =
        format!("security.protocol=SSL\nssl.truststore.location={}", authority.truststore());
    let sample = top::sample(&broker, &["--command-config", &authority.save("client", settings)]);
    assert_eq!(sample["shards"].as_array().unwrap().len(), 2);
}

#[test]
fn a_groups_lag_is_gathered_over_secured_listeners() {
    let (authority, login) = (Authority::new(), cluster::jaas("hunter2"));
    let settings = [
        LISTENER,
        ("super.users", "User:node"),
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("sasl.mechanism.inter.broker.protocol", "PLAIN"),
        ("sasl.mechanism.controller.protocol", "SCRAM-SHA-256"),
        ("sasl.jaas.config", &login),
    ];
    let mut cluster = cluster::launched(&authority, "SASL_SSL", &settings);
    let visitor = Visitor::of(cluster.node(1), &authority)
        .with("security.protocol", "SASL_SSL")
        .with("sasl.mechanism", "PLAIN")
        .with("sasl.jaas.config", &login);
    // Each node leads one partition, so whichever coordinates the group must ask the other two.
    let topic = NewTopic::new("orders", 3).replication_factor(3);
    eventually("three brokers can hold a topic", || visitor.create(&topic).is_ok());
    (0..3).for_each(|partition| visitor.produce("orders", partition, &random_values([1; 5])));

    let mut config = ConsumerConfig::new(&visitor.address).unwrap();
    config.set_all(&visitor.with("group.id", "billing").properties()).unwrap();
    let offsets = (0..3).map(|partition| (TopicPartition::new("orders", partition), 1));
    let commit = async { Consumer::connect(config).await?.commit_offsets(offsets).await };
    block_on(commit).unwrap().unwrap();

    let endpoints = VOTERS.map(|id| Endpoint::of(cluster.node(id)));
    eventually("one node has the whole lag", || {
        let lag = r#"ringlog_group_lag{group="billing",topic="orders"}"#;
        endpoints.iter().filter_map(|endpoint| endpoint.scrape().get(lag)).eq([12])
    });
}
