//! A link between clusters in which every listener is secured, by a user who has only the rights that the manual names.

use super::cluster::{jaas, launched};
use super::*;

const NODE_PASSWORD: &str = "hunter2";
const LOGIN_MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";
const PLAIN_USERS: &str = "listener.name.plaintext.plain.sasl.jaas.config";

impl TlsClient {
    fn logged_in(&self, user: &str, password: &str) -> Self {
        let login = format!("{LOGIN_MODULE} username=\"{user}\" password=\"{password}\";");
        self.with("security.protocol", "SASL_SSL")
            .with("sasl.mechanism", "PLAIN")
            .with("sasl.jaas.config", &login)
    }

    /// Saves the settings as an editor on Windows would, and returns the path.
    fn save(&self, authority: &Authority, name: &str) -> String {
        let lines = self.settings.iter().map(|(name, value)| format!("{name} = {value}\r\n"));
        authority.save(name, format!("\u{feff}{}", lines.collect::<String>()))
    }

    /// Whether `ringlog` succeeds with these arguments, and all that it says.
    fn run(&self, authority: &Authority, arguments: &str) -> (bool, String) {
        let mut command =
            ringlog(&format!("{arguments} --bootstrap-server {} --command-config", self.address));
        let Finished { code, text: said } =
            command.arg(self.save(authority, "command.properties")).run();
        assert!(!said.contains("hunter") && !said.contains("sesame"), "{said}");
        (code == Some(0), said)
    }

    #[track_caller]
    fn expect(&self, authority: &Authority, arguments: &str, succeeds: bool) -> String {
        let (has_succeeded, said) = self.run(authority, arguments);
        assert_eq!(has_succeeded, succeeds, "{arguments}: {said}");
        said
    }
}

fn users(link_password: &str) -> String {
    jaas(NODE_PASSWORD).replace(';', &format!(" user_link=\"{link_password}\";"))
}

#[test]
fn a_link_runs_between_secured_clusters_and_takes_a_new_password() {
    let authority = &Authority::new();
    let login = jaas(NODE_PASSWORD);
    let logins = [
        ("super.users", "User:node"),
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("sasl.mechanism.inter.broker.protocol", "PLAIN"),
        ("offsets.topic.num.partitions", "3"),
        (PLAIN_USERS, &login),
    ];
    let mut source = secured(authority, &[&logins[..], &[AUTHORIZER]].concat());
    source.set("listener.security.protocol.map", "PLAINTEXT:SASL_SSL");
    source.set("listener.name.plaintext.ssl.client.auth", "required");
    source.set(PLAIN_USERS, &users("sesame1"));
    source.launch();
    let controllers = [
        ("sasl.mechanism.controller.protocol", "PLAIN"),
        ("listener.name.controller.plain.sasl.jaas.config", &login),
    ];
    let mut destination = launched(authority, "SASL_SSL", &[&logins[..], &controllers].concat());

    let keystore = authority.save("client.pem", authority.issue("client", &[]).both());
    let at_source = TlsClient::of(&source, authority).with("ssl.keystore.location", &keystore);
    let owner = at_source.logged_in("node", NODE_PASSWORD);
    let operator = TlsClient::of(destination.node(2), authority).logged_in("node", NODE_PASSWORD);
    let values = random_values([10, 100_000]);
    for name in ["ledger", "private"] {
        owner.create(&NewTopic::new(name, 3)).unwrap();
    }
    (0..3).for_each(|partition| owner.produce("ledger", partition, &values));
    for arguments in [
        "acl add --user link --topic ledger --operation Read --operation DescribeConfigs",
        "acl add --user link --group billing --operation Describe",
        "group reset billing --topic ledger --to-offset 1 --yes",
    ] {
        owner.expect(authority, arguments, true);
    }

    // The files that the link's settings name are gone by the time that most nodes need them.
    let with_password = |command: &str, password: &str, succeeds: bool| {
        let truststore = authority.save("trusted-once.pem", authority.certificate());
        let link = at_source.with("ssl.truststore.location", &truststore);
        let file = link.logged_in("link", password).save(authority, "source.properties");
        let said =
            operator.expect(authority, &format!("{command} --source-config {file}"), succeeds);
        std::fs::remove_file(truststore).unwrap();
        said
    };
    let add = format!("mirror add a --from {} --topics .* --groups .*", source.address());
    assert_says(&with_password(&add, "sesame0", false), "password is wrong");
    with_password(&add, "sesame1", true);
    let await_status = |phrase: &str| {
        eventually(phrase, || operator.run(authority, "mirror status a --json").1.contains(phrase))
    };
    await_status("\"copied_offset\": 2");

    source.set(PLAIN_USERS, &users("sesame2"));
    source.stop();
    source.launch();
    (0..3).for_each(|partition| owner.produce("ledger", partition, &values));
    await_status("\"kind\": \"refused\"");
    with_password("mirror alter a", "sesame3", false);
    with_password("mirror alter a", "sesame2", true);
    operator.expect(authority, "mirror promote a", true);

    for partition in 0..3 {
        assert!(operator.consume("ledger", partition, 4) == [&values[..], &values].concat());
    }
    let group = operator.expect(authority, "group describe billing", true);
    assert_eq!(group.matches("ledger").count(), 3, "{group}");
    assert!(!operator.expect(authority, "topic list", true).contains("private"));
    let logs = VOTERS.map(|id| destination.node(id).log()).concat();
    assert!(logs.contains("promote link \"a\"") && !logs.contains("sesame"), "{logs}");
}

#[test]
fn a_link_holds_its_revocation_lists_and_refuses_a_revoked_source() {
    let authority = &Authority::new();
    let [mut source, destination] = ["source.pem", "destination.pem"].map(|name| {
        let mut broker = secured(authority, &[]);
        let identity = authority.issue("broker", &[&broker.address().ip().to_string()]);
        broker.set("ssl.keystore.location", &authority.save(name, identity.both()));
        broker.launch();
        broker
    });
    let own = authority.issue("source", &[&source.address().ip().to_string()]);
    let (owner, operator) =
        (TlsClient::of(&source, authority), TlsClient::of(&destination, authority));
    owner.create(&NewTopic::new("ledger", 1)).unwrap();
    owner.produce("ledger", 0, &random_values([10]));
    let lists = authority.save("lists.der", authority.revoking(&[&own]).der());
    let file = owner.with("ssl.crl.location", &lists).save(authority, "source.properties");
    let add =
        format!("mirror add a --from {} --topics ledger --source-config {file}", source.address());
    operator.expect(authority, &add, true);
    let await_status = |phrase: &str| {
        eventually(phrase, || operator.run(authority, "mirror status a --json").1.contains(phrase))
    };
    await_status("\"copied_offset\": 1");

    std::fs::remove_file(lists).unwrap();
    authority.save("source.pem", own.both());
    source.stop();
    source.launch();
    await_status("has been revoked");
}
