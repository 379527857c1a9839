//! The client library on a listener with SASL.

use std::time::{Duration, Instant};

use ringlog_client::{
    Admin, AdminConfig, Error, Producer, ProducerConfig, ProducerRecord, Properties, runtime,
};

use super::*;

fn settings(mechanism: &str, more: &[(&str, &str)]) -> Properties {
    let common = [("security.protocol", "sasl_plaintext"), ("sasl.mechanism", mechanism)];
    common.iter().chain(more).copied().collect()
}

fn connect(broker: &Broker, settings: &Properties) -> Result<(), Error> {
    let mut config = AdminConfig::new(&broker.address().to_string())?;
    config.set_all(settings)?;
    assert!(!format!("{config:?}").contains("-secret"));
    runtime::block_on(async { Admin::connect(config).await.map(drop) }).unwrap()
}

#[test]
fn the_library_logs_in_with_a_jaas_line_or_a_name_and_password() {
    let broker = secured(&[]);
    let line = "org.apache.kafka.common.security.scram.ScramLoginModule required \
                username=\"admin\" password=\"admin-secret\";";
    for mechanism in Mechanism::NAMES {
        connect(&broker, &settings(mechanism, &[("sasl.jaas.config", line)])).unwrap();
        let plain = [("sasl.username", "admin"), ("sasl.password", "admin-secret")];
        connect(&broker, &settings(mechanism, &plain)).unwrap();
    }
}

#[test]
fn a_refused_login_is_reported_and_not_tried_again() {
    let (broker, open) =
        (secured(&[("sasl.enabled.mechanisms", "SCRAM-SHA-256")]), Broker::start());
    let wrong = [("sasl.username", "admin"), ("sasl.password", "wrong-secret")];
    for (broker, mechanism, cause) in [
        (&broker, "SCRAM-SHA-256", "the user name or the password is wrong"),
        (&broker, "PLAIN", "it takes [\"SCRAM-SHA-256\"]"),
        (&open, "PLAIN", "that listener has no SASL"),
    ] {
        let error = connect(broker, &settings(mechanism, &wrong)).unwrap_err();
        let text = error.to_string();
        assert!(matches!(error, Error::Authentication(_)), "{text}");
        assert!(text.contains(cause) && !text.contains("-secret"), "{text}");
    }
    assert_eq!(broker.log().matches("password is wrong").count(), 1);

    let unquoted = [("sasl.jaas.config", "PlainLoginModule required password=\"a-secret")];
    for (more, cause) in [(&unquoted[..], "never closed"), (&[], "sasl.username")] {
        let text = connect(&broker, &settings("PLAIN", more)).unwrap_err().to_string();
        assert!(text.contains(cause) && !text.contains("-secret"), "{text}");
    }
}

#[test]
fn a_producer_logs_in_again_in_mid_stream_until_its_user_is_deleted() {
    let broker =
        secured(&[("listener.name.plaintext.scram-sha-256.connections.max.reauth.ms", "2000")]);
    let mut alice = connect_as(&broker, "alice");
    let topic = alice.create_topic("t", 1, &[]);
    let mut config = ProducerConfig::new(&broker.address().to_string()).unwrap();
    let login = [("sasl.username", "admin"), ("sasl.password", "admin-secret"), ("linger.ms", "0")];
    config.set_all(&settings("SCRAM-SHA-256", &login)).unwrap();
    runtime::block_on(async {
        let producer = Producer::connect(config).await.unwrap();
        let send = async || producer.send(ProducerRecord::new("t", "x")).await?.await;
        let (began, mut count) = (Instant::now(), 0);
        while began.elapsed() < Duration::from_millis(2500) {
            send().await.unwrap();
            count += 1;
        }
        assert_eq!(alice.offset_range(&topic, 0), (0, count));
        assert!(!broker.log().contains("did not log in again"), "{}", broker.log());

        alter_users(&mut alice, vec![], &[("admin", Hash::Sha256)]);
        let error = loop {
            assert!(began.elapsed() < PATIENCE, "the deleted user is still served");
            if let Err(error) = send().await {
                break error;
            }
        };
        assert!(error.to_string().contains("password is wrong"), "{error}");
    })
    .unwrap();
}
