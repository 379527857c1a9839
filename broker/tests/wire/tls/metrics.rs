//! What the metrics say of a listener's certificate and handshakes, and the endpoint's own TLS.

use std::io::{Read, Write};
use std::net::TcpStream;

use ringlog_security::tls::{ClientTls, RECORD_MAX_BYTES, TlsError};
use ringlog_testkit::certificates::params;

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

    let mut plaintext = TcpStream::connect(broker.address()).unwrap();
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
    assert_eq!(sample["shards"].as_array().unwrap().len(), shards());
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
    let client = TlsClient::of(cluster.node(1), &authority)
        .with("security.protocol", "SASL_SSL")
        .with("sasl.mechanism", "PLAIN")
        .with("sasl.jaas.config", &login);
    // Each node leads one partition, so whichever coordinates the group must ask the other two.
    let topic = NewTopic::new("orders", 3).replication_factor(3);
    eventually("three brokers can hold a topic", || client.create(&topic).is_ok());
    (0..3).for_each(|partition| client.produce("orders", partition, &random_values([1; 5])));

    let mut config = ConsumerConfig::new(&client.address).unwrap();
    config.set_all(&client.with("group.id", "billing").properties()).unwrap();
    let offsets = (0..3).map(|partition| (TopicPartition::new("orders", partition), 1));
    let commit = async { Consumer::connect(config).await?.commit_offsets(offsets).await };
    block_on(commit).unwrap().unwrap();

    let endpoints = VOTERS.map(|id| Endpoint::of(cluster.node(id)));
    eventually("one node has the whole lag", || {
        let lag = r#"ringlog_group_lag{group="billing",topic="orders"}"#;
        endpoints.iter().filter_map(|endpoint| endpoint.scrape().get(lag)).eq([12])
    });
}

/// The whole response, which must end with TLS's own notice.
fn get(endpoint: Endpoint, client: &TlsClient, path: &str) -> Result<String, TlsError> {
    let mut tls = ClientTls::default();
    for (name, value) in client.settings.iter().filter(|(name, _)| name.starts_with("ssl.")) {
        tls.set(name, value).unwrap();
    }
    let (mut stream, mut session) = (endpoint.open(), tls.connect("127.0.0.1")?);
    let (mut request, mut response) = (Some(format!("GET {path} HTTP/1.1\r\n\r\n")), Vec::new());
    while !session.has_peer_closed() {
        let (mut buffer, mut output) = ([0; RECORD_MAX_BYTES], session.take_output());
        if let Some(request) = request.take_if(|_| !session.is_handshaking()) {
            let length = session.encrypt(request.as_bytes(), &mut buffer)?;
            output.extend(&buffer[..length]);
        }
        stream.write_all(&output).unwrap();
        match stream.read(&mut buffer) {
            Ok(count @ 1..) => session.absorb(&mut buffer[..count])?,
            _ => return Err(TlsError::HungUp),
        }
        session.take_surplus(&mut response);
    }
    Ok(String::from_utf8(response).unwrap())
}

#[test]
fn the_endpoint_speaks_tls_and_asks_for_certificates_as_it_is_told() {
    let authority = Authority::new();
    let [scraper, revoked] = ["scraper", "revoked"].map(|name| authority.issue(name, &[]));
    let keystore = authority.save("own.pem", authority.issue("node", &["127.0.0.1"]).both());
    let lists = authority.save("lists", authority.revoking(&[&revoked]).der());
    for (client_auth, for_metrics, for_probes) in [
        ("none", Some("200"), Some("200")),
        ("requested", Some("403"), Some("200")),
        ("required", None, None),
    ] {
        // No other listener has TLS.
        let broker = Broker::with(&[
            ("metrics.listener", "https://127.0.0.1:0"),
            ("ssl.truststore.location", &authority.truststore()),
            ("ssl.crl.location", &lists),
            ("listener.name.metrics.ssl.keystore.location", &keystore),
            ("listener.name.metrics.ssl.client.auth", client_auth),
        ]);
        let (endpoint, anybody) = (Endpoint::of(&broker), TlsClient::of(&broker, &authority));
        let status = |client: &TlsClient, path| {
            get(endpoint, client, path).ok().map(|response| response[9..12].to_owned())
        };
        assert_eq!(status(&anybody, "/metrics").as_deref(), for_metrics);
        assert_eq!(status(&anybody, "/health").as_deref(), for_probes);
        let page = get(endpoint, &anybody.with_identity(&scraper), "/metrics").unwrap();
        assert_says(&page, "ringlog_certificate_expiry_timestamp_seconds{listener=\"METRICS\"}");
        assert_says(&page, "crl_next_update_timestamp_seconds{listener=\"METRICS\"} 4102444800");
        for unwelcome in [&revoked, &Authority::new().issue("scraper", &[])] {
            let is_served = status(&anybody.with_identity(unwelcome), "/metrics").is_some();
            assert_eq!(is_served, client_auth == "none");
        }
        endpoint.open().write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
        broker.await_log("to metrics.listener: the other end does not speak TLS");
        assert!(!broker.log().contains("nothing is encrypted"), "{}", broker.log());
    }
    let mut keyless = Broker::unstarted(&[("metrics.listener", "https://127.0.0.1:0")]);
    assert_says(&keyless.launch_refused(), "set ssl.keystore.location");
}
