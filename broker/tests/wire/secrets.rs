//! The secrets of links, as they lie in a node's files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::sasl::{connect_as, secured};
use crate::support::*;

const SECRET: &str = "password.encoder.secret";
const OLD_SECRET: &str = "password.encoder.old.secret";
const PASSWORD: &str = "alice-secret";

fn key_file(broker: &Broker) -> PathBuf {
    broker.data_dir().join("secrets.key")
}

/// A broker that demands a login, with a topic of three partitions.
struct Source {
    broker: Broker,
    topic: Topic,
    login: tempfile::NamedTempFile,
}

impl Source {
    fn start() -> Self {
        let broker = secured(&[]);
        let topic = connect_as(&broker, "alice").create_topic("orders", 3, &[]);
        let login = tempfile::NamedTempFile::new().unwrap();
        let settings =
            "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=alice";
        fs::write(&login, format!("{settings}\nsasl.password={PASSWORD}\n")).unwrap();
        Self { broker, topic, login }
    }

    #[track_caller]
    fn give_login(&self, destination: &Broker, command: &str) {
        let (from, file) = (self.broker.address(), self.login.path().display());
        mirror(destination, &format!("{command} --from {from} --source-config {file}"));
    }

    /// Writes to each partition, and waits until all is copied.
    #[track_caller]
    fn assert_is_followed_by(&self, destination: &Broker) {
        let mut writer = connect_as(&self.broker, "alice");
        let ends = [0, 1, 2].map(|index| writer.append(&self.topic, index, &numbered(0..1)) + 1);
        eventually("the link has copied the records", || {
            let status = mirror(destination, "status --json");
            let status: serde_json::Value = serde_json::from_str(&status).unwrap();
            (0..3).all(|index| status["partitions"][index]["copied_offset"] == ends[index])
        });
    }

    fn linked(settings: &[(&str, &str)]) -> (Self, Broker) {
        let (source, destination) = (Self::start(), Broker::with(settings));
        source.give_login(&destination, "add --topics orders");
        (source, destination)
    }
}

#[track_caller]
fn mirror(destination: &Broker, arguments: &str) -> String {
    let output =
        ringlog_at(destination.address(), &format!("mirror {arguments} prod")).output().unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_hidden(broker: &Broker) {
    assert!(!any_file_contains(&broker.data_dir(), PASSWORD) && !broker.log().contains(PASSWORD));
}

#[track_caller]
fn await_complaint(broker: &Broker) {
    eventually("the link says what to do", || {
        mirror(broker, "status").contains("cannot be decrypted. Start the node with")
    });
}

#[test]
fn by_default_a_password_is_stored_under_a_private_key_outside_the_journal() {
    let (source, mut broker) = Source::linked(&[]);
    assert_hidden(&broker);
    let key = fs::read_to_string(key_file(&broker)).unwrap();
    assert!(!any_file_contains(&broker.data_dir().join("metadata.journal"), key.trim()));
    let mode =
        |broker: &Broker| fs::metadata(key_file(broker)).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&broker), 0o600);

    // As a backup and an editor may leave it.
    broker.kill();
    fs::write(key_file(&broker), format!("\u{feff}{}\r\n", key.trim())).unwrap();
    fs::set_permissions(key_file(&broker), fs::Permissions::from_mode(0o644)).unwrap();
    broker.launch();
    source.assert_is_followed_by(&broker);
    assert_eq!(mode(&broker), 0o600);
}

#[test]
fn a_password_stays_encrypted_when_the_journal_is_shortened() {
    let (source, mut broker) = Source::linked(&[]);
    let journal = broker.data_dir().join("metadata.journal");
    let (mut client, mut longest, mut round) = (broker.connect(), 0, 0);
    let topic = client.create_topic("t", 1, &[]);
    eventually("the journal is shortened", || {
        round += 1;
        let replicas = format!("{}0:{round}", "0:1,".repeat(8000));
        client.alter_topic(&topic, "leader.replication.throttled.replicas", &replicas);
        let length = fs::metadata(&journal).unwrap().len();
        longest = longest.max(length);
        length < longest
    });
    assert_hidden(&broker);
    broker.crash();
    source.assert_is_followed_by(&broker);
}

#[test]
fn the_encoder_secret_can_be_set_changed_and_removed() {
    let (source, mut broker) = Source::linked(&[]);
    for (secret, old) in [
        ("first passphrase", ""),
        ("second passphrase", "first passphrase"),
        ("", "second passphrase"),
    ] {
        broker.set(SECRET, secret);
        // The second start shows that one was enough.
        for old in [old, ""] {
            broker.set(OLD_SECRET, old);
            broker.restart();
        }
        source.assert_is_followed_by(&broker);
        assert_eq!(key_file(&broker).exists(), secret.is_empty());
        assert_hidden(&broker);
        assert!(
            !any_file_contains(&broker.data_dir(), "passphrase")
                && !broker.log().contains("passphrase")
        );
    }
}

#[test]
fn a_wrong_secret_stops_only_the_link_and_only_until_the_right_one_is_back() {
    let (source, mut broker) = Source::linked(&[(SECRET, "right")]);
    broker.set(SECRET, "wrong");
    let mut client = broker.restart();
    await_complaint(&broker);
    assert!(broker.log().contains("link prod cannot be decrypted"));
    let topic = client.create_topic("t", 1, &[]);
    assert_eq!(client.append(&topic, 0, &numbered(0..1)), 0);
    // These store the link again, with what could not be read.
    mirror(&broker, "pause");
    mirror(&broker, "resume");

    broker.set(SECRET, "right");
    broker.restart();
    source.assert_is_followed_by(&broker);
}

#[test]
fn after_the_key_is_lost_the_password_can_be_given_again() {
    let (source, mut broker) = Source::linked(&[]);
    source.assert_is_followed_by(&broker);
    fs::remove_file(key_file(&broker)).unwrap();
    broker.restart();
    await_complaint(&broker);
    source.give_login(&broker, "alter");
    broker.restart();
    source.assert_is_followed_by(&broker);
    assert_hidden(&broker);
}

#[test]
fn a_node_of_a_cluster_that_has_lost_its_key_gets_the_password_from_the_others() {
    let (source, mut cluster) =
        (Source::start(), Cluster::with(&[("leader.imbalance.check.interval.seconds", "1")]));
    source.give_login(cluster.node(1), "add --topics orders");
    source.assert_is_followed_by(cluster.node(1));
    // Node 1 plans the link, so nothing is copied unless it can log in.
    cluster.stop(1);
    fs::remove_file(key_file(cluster.node(1))).unwrap();
    cluster.launch(&[1]);
    eventually("the password is stored again", || key_file(cluster.node(1)).exists());
    source.assert_is_followed_by(cluster.node(1));
    eventually("the link has no problem", || {
        !mirror(cluster.node(1), "status").contains("decrypted")
    });
    VOTERS.into_iter().for_each(|id| assert_hidden(cluster.node(id)));
}
