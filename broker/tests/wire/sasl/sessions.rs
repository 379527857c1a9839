//! What a connection may do before it has logged in, and after its session has run out.

use std::io::Write;

use ringlog_protocol::messages::api_versions::ApiVersionsRequest;

use super::*;

#[test]
fn nothing_but_api_versions_is_served_before_the_login_is_complete() {
    let broker = secured(&[]);
    for steps in 0..3 {
        let mut connection = broker.connect();
        assert_eq!(connection.call(0, &ApiVersionsRequest::default()).error_code, ErrorCode::NONE);
        if steps > 0 {
            connection.ask(&handshake(SCRAM_256));
        }
        if steps > 1 {
            connection.ask(&authenticate(begin(SCRAM_256, "admin", "admin-secret").1));
        }
        assert!(!connection.is_served(), "after {steps} steps");
    }
    broker.await_log("without having logged in");
}

#[test]
fn a_request_sent_behind_a_login_is_served_only_if_the_login_succeeds() {
    let broker = secured(&[("sasl.server.max.receive.size", "1024")]);
    let topic = connect_as(&broker, "admin").create_topic("t", 1, &[]);
    let large = topic.produce_request([(0, batch(&[Record::of(noise(1, 5000))]))]);
    for password in ["wrong", "admin-secret"] {
        let (mut connection, mut bytes) = (broker.connect(), Vec::new());
        let chosen = connection.encode(&mut bytes, 1, &handshake("PLAIN"));
        let judged =
            connection.encode(&mut bytes, 2, &authenticate(format!("\0admin\0{password}")));
        let small = connection.encode(
            &mut bytes,
            12,
            &topic.produce_request([(0, batch(&numbered(0..1)))]),
        );
        let large = connection.encode(&mut bytes, 12, &large);
        connection.stream().write_all(&bytes).unwrap();
        let _ = (connection.try_receive(chosen), connection.try_receive(judged));
        let answered = [small, large].map(|pending| connection.try_receive(pending).is_ok());
        assert_eq!(answered, [password != "wrong"; 2]);
    }
    assert_eq!(connect_as(&broker, "admin").offset_range(&topic, 0), (0, 2));
}

#[test]
fn a_large_frame_is_refused_by_its_size_alone() {
    let broker = secured(&[("connection.authentication.timeout.ms", "3600000")]);
    let connection = broker.connect();
    connection.stream().write_all(&16_385_u32.to_be_bytes()).unwrap();
    connection.assert_closed();
    broker.await_log("sasl.server.max.receive.size");
}

#[test]
fn a_connection_that_does_not_log_in_is_closed_however_busy_it_is() {
    let broker = secured(&[("connection.authentication.timeout.ms", "3000")]);
    let mut member = connect_as(&broker, "alice");
    let (silent, mut chatty) = (broker.connect(), broker.connect());
    eventually("the broker hangs up", || {
        let pending = chatty.try_send(0, &ApiVersionsRequest::default());
        pending.and_then(|pending| chatty.try_receive(pending)).is_err()
    });
    silent.assert_closed();
    assert!(member.is_served());
    broker.await_log("authentication.timeout.ms");
}

#[test]
fn sasl_requests_out_of_turn_are_refused() {
    let (broker, open) = (secured(&[]), Broker::start());
    let illegal = ErrorCode::ILLEGAL_SASL_STATE;
    for mut connection in [open.connect(), connect_as(&broker, "alice")] {
        assert_eq!(connection.ask(&handshake("PLAIN")).error_code, illegal);
        assert_eq!(connection.ask(&authenticate("\0bob\0bob-secret")).error_code, illegal);
        assert!(connection.is_served());
    }

    let mut early = broker.connect();
    assert_eq!(early.ask(&authenticate("\0bob\0bob-secret")).error_code, illegal);
    early.assert_closed();

    let mut repeating = broker.connect();
    repeating.ask(&handshake("PLAIN"));
    assert_eq!(repeating.ask(&handshake("PLAIN")).error_code, illegal);
    repeating.assert_closed();
}

#[test]
fn a_session_runs_out_unless_the_same_user_logs_in_again() {
    let broker = secured(&[
        ("connections.max.reauth.ms", "3600000"),
        ("listener.name.plaintext.scram-sha-256.connections.max.reauth.ms", "300"),
    ]);
    let mut brief = broker.connect();
    assert_eq!(log_in(&mut brief, SCRAM_256, "admin", "admin-secret"), Ok(300));
    eventually("the session runs out", || !brief.is_served());

    let mut lingering = broker.connect();
    log_in(&mut lingering, SCRAM_256, "admin", "admin-secret").unwrap();
    eventually("not even ApiVersions keeps it open", || {
        let pending = lingering.try_send(0, &ApiVersionsRequest::default());
        pending.and_then(|pending| lingering.try_receive(pending)).is_err()
    });

    let mut lasting = connect_as(&broker, "alice");
    assert_eq!(log_in(&mut lasting, Mechanism::Plain, "alice", "alice-secret"), Ok(3_600_000));
    assert!(lasting.is_served());
    assert!(log_in(&mut lasting, Mechanism::Plain, "bob", "bob-secret").is_err());
    lasting.assert_closed();

    let mut fickle = connect_as(&broker, "admin");
    assert_eq!(fickle.ask(&handshake(SCRAM_512)).error_code, ErrorCode::ILLEGAL_SASL_STATE);
    fickle.assert_closed();
}
