//! A listener with TLS: records through it, who is let in, and as whom.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use rcgen::DnType;
use ringlog_testkit::certificates::{expired, params};

use super::*;

#[test]
fn records_of_every_size_come_back_intact_in_both_versions() {
    let authority = Authority::new();
    // So small a buffer leaves most writes unfinished.
    let broker = serving(&authority, &[("socket.send.buffer.bytes", "65536")]);
    let values = random_values([0, 1, 4000, 16_383, 16_384, 16_385, 262_144, 900_000, 5, 700_001]);
    for version in ["TLSv1.2", "TLSv1.3"] {
        let client = TlsClient::of(&broker, &authority).with("ssl.enabled.protocols", version);
        client.create(&NewTopic::new(version, 1)).unwrap();
        client.produce(version, 0, &values);
        assert!(client.consume(version, 0, values.len()) == values);
    }
}

#[test]
fn a_request_that_is_mostly_framing_is_read_over_several_turns() {
    use ringlog_security::tls::{ClientTls, RECORD_MAX_BYTES, TlsSession};

    let authority = Authority::new();
    let (broker, mut tls) = (serving(&authority, &[]), ClientTls::default());
    tls.set("ssl.truststore.location", &authority.truststore()).unwrap();
    let mut session = tls.connect(&broker.address().ip().to_string()).unwrap();
    let (mut connection, mut request) = (broker.connect(), Vec::new());
    connection.encode(&mut request, 12, &metadata_request(&[&"n".repeat(20_000)]));
    let (mut stream, mut records) = (connection.stream(), [0; RECORD_MAX_BYTES]);
    let receive = |session: &mut TlsSession| {
        let mut input = [0; RECORD_MAX_BYTES];
        let count = connection.stream().read(&mut input).unwrap();
        assert!(count > 0, "{}", broker.log());
        session.absorb(&mut input[..count]).unwrap();
    };
    while session.is_handshaking() {
        stream.write_all(&session.take_output()).unwrap();
        receive(&mut session);
    }
    let mut output = session.take_output();
    for byte in request {
        let length = session.encrypt(&[byte], &mut records).unwrap();
        output.extend(&records[..length]);
    }
    stream.write_all(&output).unwrap();
    let mut response = Vec::new();
    while response.len() < 20_000 {
        receive(&mut session);
        session.take_surplus(&mut response);
    }
    assert!(response.iter().filter(|&&byte| byte == b'n').count() >= 20_000);
}

#[test]
fn records_that_have_left_the_page_cache_come_back_intact() {
    let authority = Authority::new();
    let broker = serving(&authority, &[]);
    let (client, values) = (TlsClient::of(&broker, &authority), random_values([300_000; 8]));
    client.create(&NewTopic::new("cold", 1)).unwrap();
    client.produce("cold", 0, &values);
    let segment = File::open(&broker.partition_files("cold", 0, ".log")[0]).unwrap();
    segment.sync_all().unwrap();
    // A hole between the places that a fetch probes is found only while sending.
    posix_fadvise(&segment, 64 << 10, 384 << 10, PosixFadviseAdvice::POSIX_FADV_DONTNEED).unwrap();
    assert!(client.consume("cold", 0, values.len()) == values);
}

#[test]
fn a_connection_keeps_its_session_and_its_principal_when_it_moves_between_shards() {
    let authority = Authority::new();
    let users = ("super.users", "User:CN=alice,O=Bank");
    let broker = serving(&authority, &[("ssl.client.auth", "required"), AUTHORIZER, users]);
    let alice = TlsClient::of(&broker, &authority).with_identity(&authority.issue("alice", &[]));
    alice.create(&NewTopic::new("moving", 2)).unwrap();
    let mut config = ProducerConfig::new(&alice.address).unwrap();
    config.set_all(&alice.with("batch.size", "0").properties()).unwrap();
    let values = random_values([5000; 200]);
    let produce = async {
        let producer = Producer::connect(config).await?;
        // Each partition has a shard of its own, and so many requests in a row draw the connection there.
        for partition in [0, 1, 0] {
            for value in &values {
                producer
                    .send(ProducerRecord::new("moving", &value[..]).partition(partition))
                    .await?;
            }
            producer.flush().await?;
        }
        producer.close().await
    };
    block_on(produce).unwrap().unwrap();
    assert!(alice.consume("moving", 0, 400) == [&values[..], &values[..]].concat());
    assert!(!broker.log().contains("closed the connection"), "{}", broker.log());
}

#[test]
fn a_required_certificate_must_be_there_and_be_trusted_and_current() {
    let (authority, untrusted) = (Authority::new(), Authority::new());
    let broker = serving(&authority, &[("listener.name.plaintext.ssl.client.auth", "REQUIRED")]);
    for version in ["TLSv1.2", "TLSv1.3"] {
        let client = TlsClient::of(&broker, &authority).with("ssl.enabled.protocols", version);
        client.with_identity(&authority.issue("alice", &[])).connect().unwrap();
        assert_says(&client.refusal(), "wants a client certificate");
        assert_says(
            &client.with_identity(&untrusted.issue("alice", &[])).refusal(),
            "truststore lacks",
        );
        let old = authority.sign(expired(params("alice", &[])));
        assert_says(&client.with_identity(&old).refusal(), "has expired");
    }
    broker.await_log("the client showed no certificate");
    broker.await_log("not signed by a trusted authority");
}

#[test]
fn the_principal_is_the_subject_as_java_writes_it_or_anonymous() {
    let authority = Authority::new();
    let mut params = params("Zoë, \"Z\"+1 ", &[]);
    let email = DnType::CustomDnType(vec![1, 2, 840, 113_549, 1, 9, 1]);
    params.distinguished_name.push(email, rcgen::DnValue::Ia5String("z@b".try_into().unwrap()));
    let user = r#"User:1.2.840.113549.1.9.1=#16037a4062,CN=Zoë\, \"Z\"\+1\ ,O=Bank"#;
    let broker =
        serving(&authority, &[("ssl.client.auth", "requested"), AUTHORIZER, ("super.users", user)]);
    let (client, topic) = (TlsClient::of(&broker, &authority), NewTopic::new("guarded", 1));
    client.create(&topic).unwrap_err();
    broker.await_log("User:ANONYMOUS");
    client.with_identity(&authority.sign(params)).create(&topic).unwrap();
    client.with_identity(&Authority::new().issue("mallory", &[])).refusal();
}

#[test]
fn mapping_rules_name_the_user_and_a_subject_that_none_matches_is_refused() {
    let authority = Authority::new();
    let rules = ("ssl.principal.mapping.rules", "RULE:^CN=(A.*),O=Bank$/$1/L");
    let settings =
        [("ssl.client.auth", "required"), rules, AUTHORIZER, ("super.users", "User:alice")];
    let broker = serving(&authority, &settings);
    let client = TlsClient::of(&broker, &authority);
    client.with_identity(&authority.issue("ALICE", &[])).create(&NewTopic::new("hers", 1)).unwrap();
    client.with_identity(&authority.issue("bob\n", &[])).connect().unwrap_err();
    broker.await_log(r#"matches the certificate of "CN=bob\n,O=Bank""#);
}

#[test]
fn a_client_checks_the_authority_and_the_host() {
    let authority = Authority::new();
    let elsewhere =
        authority.save("other.pem", authority.issue("broker", &["other.example"]).both());
    let broker = serving(&authority, &[("ssl.keystore.location", &elsewhere)]);
    let client = TlsClient::of(&broker, &authority);
    assert_says(&client.refusal(), "is for another host");
    let lenient = client.with("ssl.endpoint.identification.algorithm", "");
    lenient.connect().unwrap();
    let untrusted = Authority::new();
    let doubter = lenient.with("ssl.ca.location", &untrusted.truststore());
    assert_says(&doubter.refusal(), "not signed by a trusted authority");
}

#[test]
fn a_pinned_certificate_stands_for_itself_and_signs_for_nobody() {
    let (authority, untrusted) = (Authority::new(), Authority::new());
    let mut own = params("alice", &[]);
    own.is_ca = rcgen::IsCa::ExplicitNoCa;
    let (alice, bob) = (Identity::new(own.clone(), None), untrusted.issue("bob", &[]));
    let hers = rcgen::Issuer::new(own, rcgen::KeyPair::from_pem(&alice.key).unwrap());
    let admin = Identity::new(params("admin", &[]), Some(&hers));
    let trusted = authority.save("trusted.pem", [&*alice.certificate, &*bob.certificate].concat());
    let settings = [("ssl.truststore.location", &*trusted), ("ssl.client.auth", "required")];
    let broker = serving(&authority, &settings);
    let client = TlsClient::of(&broker, &authority);
    client.with_identity(&alice).connect().unwrap();
    client.with_identity(&bob).connect().unwrap();
    client.with_identity(&untrusted.issue("bob", &[])).refusal();
    client.with_identity(&admin).refusal();
    broker.await_log("\"CN=alice,O=Bank\", which is no authority");

    // Nor can she pose as a broker.
    authority.save("broker.pem", admin.both());
    let caller = client.with_identity(&bob).with("ssl.truststore.location", &trusted);
    assert_says(&caller.refusal(), "which is no authority");
}

#[test]
fn ends_without_a_version_or_a_suite_in_common_are_told_so() {
    let authority = Authority::new();
    let suites = ("ssl.cipher.suites", "TLS_RSA_WITH_RC4_128_MD5, tls_aes_256_gcm_sha384");
    let broker = serving(&authority, &[("ssl.enabled.protocols", "TLSv1.3,TLSv1"), suites]);
    let client = TlsClient::of(&broker, &authority);
    client.connect().unwrap();
    for (name, value) in
        [("ssl.enabled.protocols", "TLSv1.2"), ("ssl.cipher.suites", "TLS_AES_128_GCM_SHA256")]
    {
        assert_says(&client.with(name, value).refusal(), name);
    }
}

#[test]
fn both_ends_say_so_when_only_one_speaks_tls() {
    let authority = Authority::new();
    let broker = serving(&authority, &[]);
    let plain = TlsClient::of(&broker, &authority).with("security.protocol", "PLAINTEXT");
    assert_says(&plain.refusal(), "set security.protocol to SSL");
    broker.await_log("does not speak TLS");

    let broker = Broker::start();
    let error = TlsClient::of(&broker, &authority).connect().unwrap_err();
    assert_says(&error.to_string(), "security.protocol and the listener's protocol must agree");
    broker.await_log("the client speaks TLS, and this listener does not");
}

#[test]
fn unfinished_handshakes_hold_nobody_up_and_are_closed() {
    let authority = Authority::new();
    let mut broker = serving(&authority, &[("connections.max.idle.ms", "1000")]);
    let stall = |_| {
        let mut stream = TcpStream::connect(broker.address()).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.write_all(&[0x16, 3, 1, 2, 0, 1]).unwrap();
        stream
    };
    let stalled: Vec<_> = (0..20).map(stall).collect();
    eventually("another gets in", || TlsClient::of(&broker, &authority).connect().is_ok());
    stalled
        .iter()
        .for_each(|mut stream| assert_eq!(stream.read_to_end(&mut Vec::new()).unwrap(), 0));
    let _another = stall(0);
    broker.stop();
}
