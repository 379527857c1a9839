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
