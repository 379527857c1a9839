//! Passwords that the settings take from the environment or from files.

use std::fs;

use super::*;

const JAAS: &str = "listener.name.plaintext.plain.sasl.jaas.config";

#[test]
fn the_password_behind_a_placeholder_logs_in_and_the_placeholder_does_not() {
    let vault = tempfile::tempdir().unwrap();
    let path = vault.path().display();
    fs::write(vault.path().join("list"), "bob=bob-secret\n").unwrap();
    fs::write(vault.path().join("carol"), "carol-secret\n").unwrap();
    let users = [
        ("alice", "${env:CARGO_PKG_NAME}".to_owned(), "ringlog"),
        ("bob", format!("${{vault:{path}/list:bob}}"), "bob-secret"),
        ("carol", format!("${{directory:{path}:carol}}"), "carol-secret"),
    ];
    let listed = users.each_ref().map(|(user, text, _)| format!("user_{user}=\"{text}\""));
    let broker = secured(&[
        ("config.providers", "env,vault,directory"),
        (
            "config.providers.vault.class",
            "org.apache.kafka.common.config.provider.FileConfigProvider",
        ),
        (JAAS, &format!("PlainLoginModule required {};", listed.join(" "))),
    ]);
    for (user, placeholder, password) in &users {
        assert!(can_log_in(&broker, Mechanism::Plain, user, password), "{user}");
        assert!(!can_log_in(&broker, Mechanism::Plain, user, placeholder), "{user}");
    }

    let file = vault.path().join("client.properties");
    let list_topics = |protocol_name: &str, password: Option<&str>| {
        let settings = format!(
            "config.providers=env\n{protocol_name}=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n\
             sasl.jaas.config=PlainLoginModule required username=\"bob\" password=\"${{env:OF_BOB}}\";"
        );
        fs::write(&file, settings).unwrap();
        let mut command = ringlog_at(broker.address(), "topic list");
        command.arg("--command-config");
        let output = command.arg(&file).envs(password.map(|it| ("OF_BOB", it))).output().unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    let (is_listed, said) = list_topics("security.protocol", Some("bob-secret"));
    assert!(is_listed && !said.contains("warning"), "{said}");
    let (is_listed, said) = list_topics("security.protocol", None);
    assert!(!is_listed && said.contains("\"OF_BOB\" is not set"), "{said}");
    let (is_listed, said) = list_topics("security.protocl", Some("bob-secret"));
    assert!(!is_listed && said.contains("did you mean security.protocol?"), "{said}");
}

#[test]
fn a_placeholder_that_cannot_be_expanded_stops_start_up() {
    let line = "PlainLoginModule required user_a=\"${env:NOT_SET_ANYWHERE}\" user_b=\"b-secret\";";
    for (providers, cause) in [("env", "is not set"), ("", "does not list its provider")] {
        let settings = [SECURED, &[("config.providers", providers), (JAAS, line)]].concat();
        let said = Broker::unstarted(&settings).launch_refused();
        assert!(said.contains(JAAS) && said.contains(cause) && !said.contains("-secret"), "{said}");
    }
}
