//! Logins that succeed and fail, in both forms of the handshake, and what is told about them.

use std::io::Write;
use std::time::{Duration, Instant};

use super::*;

#[test]
fn every_mechanism_lets_the_right_password_in_and_hangs_up_on_a_wrong_one() {
    let broker = secured(&[]);
    for mechanism in Mechanism::ALL {
        let mut connection = broker.connect();
        assert_eq!(log_in(&mut connection, mechanism, "admin", "admin-secret"), Ok(0));
        assert!(connection.is_served());

        let mut connection = broker.connect();
        let refusal = log_in(&mut connection, mechanism, "admin", "wrong-secret").unwrap_err();
        assert_eq!(refusal.error_code, ErrorCode::SASL_AUTHENTICATION_FAILED);
        connection.assert_closed();
    }
    assert!(can_log_in(&broker, Mechanism::Plain, "alice", "alice-secret"));
    assert!(!can_log_in(&broker, Mechanism::Plain, "alice", "bob-secret"));
    assert!(!can_log_in(&broker, SCRAM_256, "alice", "alice-secret"));
}

#[test]
fn after_handshake_version_0_the_messages_are_bare_frames() {
    let broker = secured(&[]);
    for (mechanism, password) in
        Mechanism::ALL.into_iter().flat_map(|it| [(it, "admin-secret"), (it, "no")])
    {
        let mut connection = broker.connect();
        assert_eq!(connection.call(0, &handshake(mechanism)).error_code, ErrorCode::NONE);
        let (mut login, first) = begin(mechanism, "admin", password);
        let mut next = Some(first);
        while let Some(message) = next {
            let frame = [&(message.len() as u32).to_be_bytes()[..], &message].concat();
            connection.stream().write_all(&frame).unwrap();
            next = bare_reply(&connection).and_then(|reply| login.step(&reply).unwrap());
        }
        assert_eq!(connection.is_served(), password != "no", "{mechanism}");
    }
}

/// `None` if the broker hangs up instead.
fn bare_reply(connection: &Connection) -> Option<Vec<u8>> {
    use std::io::Read;
    let mut size = [0; 4];
    connection.stream().read_exact(&mut size).ok()?;
    let mut reply = vec![0; u32::from_be_bytes(size) as usize];
    connection.stream().read_exact(&mut reply).ok().map(|()| reply)
}

#[test]
fn a_mechanism_that_is_not_enabled_is_answered_with_those_that_are() {
    let broker = secured(&[("listener.name.plaintext.sasl.enabled.mechanisms", " scram-sha-512 ")]);
    for name in ["PLAIN", "GSSAPI", ""] {
        let mut connection = broker.connect();
        let response = connection.ask(&handshake(name));
        assert_eq!(response.error_code, ErrorCode::UNSUPPORTED_SASL_MECHANISM);
        assert_eq!(response.mechanisms, ["SCRAM-SHA-512"]);
        connection.assert_closed();
    }
}

#[test]
fn an_unknown_user_looks_like_a_wrong_password_even_across_a_restart() {
    let mut broker = secured(&[("connection.failed.authentication.delay.ms", "200")]);
    for mechanism in [Mechanism::Plain, SCRAM_512] {
        let [known, unknown] = ["admin", "nobody"].map(|user| {
            let began = Instant::now();
            let refusal =
                log_in(&mut broker.connect(), mechanism, user, "wrong-secret").unwrap_err();
            assert!(began.elapsed() >= Duration::from_millis(200));
            refusal
        });
        assert_eq!(known, unknown);
    }

    let salt_and_iterations = |broker: &Broker, user: &str| {
        let mut connection = broker.connect();
        connection.ask(&handshake(SCRAM_256));
        let challenge = connection.ask(&authenticate(format!("n,,n={user},r=abc"))).auth_bytes;
        str::from_utf8(&challenge).unwrap().split_once(",s=").unwrap().1.to_owned()
    };
    let before = salt_and_iterations(&broker, "nobody");
    assert!(before.ends_with(",i=4096"), "{before}");
    assert_ne!(before, salt_and_iterations(&broker, "nobody else"));
    broker.restart();
    assert_eq!(before, salt_and_iterations(&broker, "nobody"));
}

#[test]
fn failures_are_logged_and_no_password_is_shown_or_stored() {
    let mut broker = secured(&[]);
    assert!(!can_log_in(&broker, Mechanism::Plain, "eve\n\u{1b}[2J", "wrong-secret"));
    let mut admin = connect_as(&broker, "admin");
    let carol = upsertion("carol", Hash::Sha256, "carol-secret");
    alter_users(&mut admin, vec![carol.clone()], &[]);

    let request = describe_configs(BROKER_RESOURCE, "1", None);
    let described = only(admin.ask(&request).results).configs;
    assert!(described.iter().any(|it| it.name == "sasl.scram.initial.users" && it.is_sensitive));
    assert!(!format!("{described:?}").contains("-secret"));

    broker.stop();
    let log = broker.log();
    assert!(log.lines().any(|line| line.contains("failed") && line.contains("eve")), "{log}");
    assert!(!log.contains("-secret") && !log.contains('\u{1b}'), "{log}");
    let holds = |bytes: &[u8]| any_file_contains(&broker.data_dir(), bytes);
    assert!(holds(&carol.salt) && !holds(&carol.salted_password) && !holds(b"-secret"));
}

#[test]
fn a_bad_setting_stops_the_start_without_being_quoted() {
    for (name, value, cause) in [
        ("sasl.scram.initial.users", "admin:admin-secret", "SCRAM-SHA-256=[name=NAME"),
        (
            "listener.name.plaintext.plain.sasl.jaas.config",
            "PlainLoginModule required user_a=\"a-secret;",
            "never closed",
        ),
        ("sasl.enabled.mechanisms", "GSSAPI", "SCRAM-SHA-512"),
        (
            "listener.name.plaintext.plain.sasl.server.callback.handler.class",
            "com.example.Ldap",
            "callback",
        ),
    ] {
        let said = Broker::unstarted(&[SECURED, &[(name, value)]].concat()).launch_refused();
        assert!(said.contains(cause) && !said.contains("-secret"), "{said}");
    }
}
