//! The client library on a listener with SASL.

use std::time::Duration;

use ringlog_client::unstable::{self, ConnectionConfig};
use ringlog_client::{Admin, AdminConfig, Error, Properties, runtime};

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
fn a_connection_logs_in_again_by_itself_unless_its_password_has_been_changed() {
    const SESSION: Duration = Duration::from_secs(4);
    let setting = "listener.name.plaintext.scram-sha-256.connections.max.reauth.ms";
    let broker = secured(&[(setting, &SESSION.as_millis().to_string())]);
    let mut admin = connect_as(&broker, "admin");
    alter_users(&mut admin, vec![upsertion("leaver", Hash::Sha256, "leaver-secret")], &[]);
    let open = async |user: &str| {
        let login = [("sasl.username", user), ("sasl.password", &format!("{user}-secret"))];
        let mut config = ConnectionConfig::default();
        config.set_all(&settings("SCRAM-SHA-256", &login)).unwrap();
        unstable::Connection::open(&broker.address().to_string(), &config).await.unwrap()
    };
    runtime::block_on(async {
        let (stayer, leaver) = (open("admin").await, open("leaver").await);
        alter_users(&mut admin, vec![upsertion("leaver", Hash::Sha256, "another")], &[]);
        runtime::sleep(SESSION).await;

        let request = metadata_request(&[]);
        for reply in [(); 3].map(|()| stayer.send(&request)) {
            assert_eq!(reply.await.unwrap().brokers.len(), 1);
        }
        // On a busy executor, the refusal and the end of the connection are read together.
        runtime::spawn(async {
            loop {
                std::thread::sleep(Duration::from_millis(50));
                runtime::yield_now().await;
            }
        });
        let error = leaver.send(&request).await.unwrap_err();
        assert!(matches!(error, Error::Authentication(_)), "{error}");
    })
    .unwrap();
}
