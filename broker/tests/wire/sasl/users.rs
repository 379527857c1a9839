//! The credential APIs, and a cluster's first users.

use ringlog_protocol::messages::describe_user_scram_credentials::*;

use super::*;

const OK: ErrorCode = ErrorCode::NONE;

/// Each user's name, outcome and mechanisms.
fn describe(connection: &mut Connection, names: &[&str]) -> Vec<(String, ErrorCode, Vec<i8>)> {
    let users = Some(names.iter().map(|&name| UserName { name: name.into() }).collect());
    let results = connection.ask(&DescribeUserScramCredentialsRequest { users }).results;
    let summary = |result: DescribeUserScramCredentialsResult| {
        let mechanisms = result.credential_infos.iter().map(|info| info.mechanism).collect();
        (result.user, result.error_code, mechanisms)
    };
    results.into_iter().map(summary).collect()
}

#[test]
fn a_user_logs_in_from_creation_to_deletion_and_a_restart_changes_nothing() {
    let mut broker = secured(&[("super.users", "User:alice")]);
    let mut admin = connect_as(&broker, "alice");
    assert_eq!(alter_users(&mut admin, vec![upsertion("c=,d", Hash::Sha512, "one")], &[]), [OK]);
    let logins = |broker: &Broker, user, password| {
        Mechanism::ALL.map(|mechanism| can_log_in(broker, mechanism, user, password))
    };
    assert_eq!(logins(&broker, "c=,d", "one"), [true, false, true]);

    let both = Hash::ALL.map(|hash| upsertion("c=,d", hash, "two")).to_vec();
    let first_user = Hash::ALL.map(|hash| ("admin", hash));
    assert_eq!(alter_users(&mut admin, both, &first_user), [OK, OK]);
    assert_eq!(logins(&broker, "c=,d", "one"), [false; 3]);
    broker.crash();
    assert_eq!(logins(&broker, "c=,d", "two"), [true; 3]);
    let mut admin = connect_as(&broker, "alice");
    assert_eq!(describe(&mut admin, &[]), [("c=,d".into(), OK, vec![1, 2])]);

    assert_eq!(alter_users(&mut admin, vec![], &Hash::ALL.map(|hash| ("c=,d", hash))), [OK]);
    assert!(!can_log_in(&broker, SCRAM_256, "c=,d", "two"));
    broker.restart();
    assert_eq!(describe(&mut connect_as(&broker, "alice"), &[]), [], "first users come only once");
}

#[test]
fn a_bad_change_leaves_its_user_alone_and_the_others_are_made() {
    let broker = Broker::start();
    let mut admin = broker.connect();
    let good = upsertion("", Hash::Sha256, "x");
    let named = |name: &str| ScramCredentialUpsertion { name: name.into(), ..good.clone() };
    let upsertions = vec![
        good.clone(),
        ScramCredentialUpsertion { iterations: 4095, ..named("a") },
        ScramCredentialUpsertion { iterations: 16_385, ..named("b") },
        ScramCredentialUpsertion { salt: vec![0; 257].into(), ..named("c") },
        ScramCredentialUpsertion { mechanism: 2, ..named("d") },
        ScramCredentialUpsertion { mechanism: 3, ..named("e") },
        named("f"),
        named("f"),
        named("g"),
        named("h"),
    ];
    let others = [
        ErrorCode::UNSUPPORTED_SASL_MECHANISM,
        ErrorCode::DUPLICATE_RESOURCE,
        ErrorCode::RESOURCE_NOT_FOUND,
        OK,
    ];
    assert_eq!(
        alter_users(&mut admin, upsertions, &[("g", Hash::Sha512)]),
        [&[ErrorCode::UNACCEPTABLE_CREDENTIAL; 5][..], &others].concat()
    );
    assert_eq!(describe(&mut admin, &[]), [("h".into(), OK, vec![1])]);
    let outcomes = describe(&mut admin, &["g", "h", "h"]).into_iter().map(|(_, code, _)| code);
    assert!(outcomes.eq([ErrorCode::RESOURCE_NOT_FOUND, ErrorCode::DUPLICATE_RESOURCE]));
}

#[test]
fn a_fresh_cluster_with_scram_on_every_listener_replicates_and_shares_its_users() {
    let line = "ScramLoginModule required username=node password=node-secret;";
    let mut cluster = Cluster::unstarted(&[
        ("listener.security.protocol.map", "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT"),
        ("sasl.mechanism.inter.broker.protocol", "SCRAM-SHA-512"),
        ("sasl.mechanism.controller.protocol", "SCRAM-SHA-512"),
        ("sasl.jaas.config", line),
        ("sasl.scram.initial.users", "SCRAM-SHA-512=[name=node,password=node-secret]"),
    ]);
    cluster.launch(&VOTERS);
    let mut connections = VOTERS.map(|id| cluster.connect(id));
    for connection in &mut connections {
        log_in(connection, SCRAM_512, "node", "node-secret").unwrap();
        eventually("it knows all", || connection.ask(&metadata_request(&[])).brokers.len() == 3);
    }
    assert_eq!(
        alter_users(&mut connections[0], vec![upsertion("a", Hash::Sha256, "x")], &[]),
        [OK]
    );
    for id in VOTERS {
        eventually("the user is known", || can_log_in(cluster.node(id), SCRAM_256, "a", "x"));
    }

    let mut request = ringlog_protocol::messages::create_topics::CreateTopicsRequest::default();
    request.topics.push(creatable("t", 1, &[("min.insync.replicas", "3")]));
    request.topics[0].replication_factor = 3;
    let topic = Topic { name: "t".into(), id: only(connections[0].ask(&request).topics).topic_id };
    eventually("all replicas have a record", || {
        connections.iter_mut().any(|it| it.produce(&topic, 0, batch(&numbered(0..1))).is_ok())
    });
}

const DENIED: ErrorCode = ErrorCode::CLUSTER_AUTHORIZATION_FAILED;

fn set_password(connection: &mut Connection, user: &str, password: &str) -> ErrorCode {
    only(alter_users(connection, vec![upsertion(user, Hash::Sha256, password)], &[]))
}

#[test]
fn without_an_authorizer_users_change_themselves_and_super_users_anybody() {
    for (super_users, boss, other) in [("", "admin", "bob"), ("User:bob", "bob", "admin")] {
        let broker = secured(&[("super.users", super_users)]);
        assert_eq!(set_password(&mut connect_as(&broker, boss), "eve", "eve-secret"), OK);
        assert_eq!(set_password(&mut connect_as(&broker, other), "eve", "taken"), DENIED);
        assert_eq!(set_password(&mut connect_as(&broker, "alice"), "alice", "lasting"), DENIED);

        let mut eve = connect_as(&broker, "eve");
        for victim in ["admin", "bob", "newcomer"] {
            assert_eq!(set_password(&mut eve, victim, "taken"), DENIED);
            assert!(!can_log_in(&broker, SCRAM_256, victim, "taken"));
        }
        let own = vec![upsertion("eve", Hash::Sha256, "mixed")];
        assert_eq!(alter_users(&mut eve, own, &[("admin", Hash::Sha256)]), [DENIED; 2]);
        assert_eq!(set_password(&mut eve, "eve", "changed"), OK);
        assert!(eve.is_served() && can_log_in(&broker, SCRAM_256, "eve", "changed"));
        assert!(can_log_in(&broker, SCRAM_256, "admin", "admin-secret"));
        assert!(broker.log().contains("\"User:eve\" from"), "{}", broker.log());
    }
}

#[test]
fn a_listener_without_logins_changes_no_administrator() {
    let first_user = ("sasl.scram.initial.users", "SCRAM-SHA-256=[name=admin,password=own]");
    let mut broker = Broker::with(&[first_user]);
    let outcomes =
        |broker: &Broker| ["admin", "new"].map(|it| set_password(&mut broker.connect(), it, "x"));
    assert_eq!(outcomes(&broker), [DENIED, OK]);
    broker.set("super.users", "User:admin");
    broker.restart();
    assert_eq!(outcomes(&broker), [DENIED, DENIED]);
}

#[test]
fn deleting_a_user_closes_its_connections_and_no_others() {
    let broker = secured(&[]);
    let mut admin = connect_as(&broker, "admin");
    let topic = admin.create_topic("t", 1, &[]);
    for user in ["eve", "bob"] {
        assert_eq!(set_password(&mut admin, user, "stored"), OK);
    }
    let [idle, mut polling] = [SCRAM_256, Mechanism::Plain].map(|mechanism| {
        let mut connection = broker.connect();
        log_in(&mut connection, mechanism, "eve", "stored").unwrap();
        connection
    });
    let mut fetch = topic.fetch_request([(0, 0)], 1024);
    (fetch.max_wait_ms, fetch.min_bytes) = (60_000, 1);
    let pending = polling.send(12, &fetch);
    let mut listed = connect_as(&broker, "bob");

    let deletions = [("bob", Hash::Sha256), ("eve", Hash::Sha256)];
    assert_eq!(alter_users(&mut admin, vec![], &deletions), [OK; 2]);
    assert_eq!(set_password(&mut admin, "eve", "stored"), OK);
    admin.append(&topic, 0, &numbered(0..1));
    assert!(polling.try_receive(pending).is_err());
    idle.assert_closed();
    assert!(listed.is_served(), "the settings still list bob");

    let own = Hash::ALL.map(|hash| ("admin", hash));
    assert_eq!(alter_users(&mut admin, vec![], &own), [OK], "it is told before it is closed");
    admin.assert_closed();
}

#[test]
fn a_listener_with_only_plain_admits_only_the_users_of_its_own_line() {
    let broker = secured(&[("listener.name.plaintext.sasl.enabled.mechanisms", "PLAIN")]);
    assert!(can_log_in(&broker, Mechanism::Plain, "alice", "alice-secret"));
    assert!(!can_log_in(&broker, Mechanism::Plain, "admin", "admin-secret"));
}

#[test]
fn a_first_user_who_still_has_the_manuals_password_gets_the_one_of_the_settings() {
    let mut broker = secured(&[]);
    assert_eq!(set_password(&mut connect_as(&broker, "admin"), "admin", "CHANGE-ME"), OK);
    broker.restart();
    assert!(!can_log_in(&broker, SCRAM_256, "admin", "CHANGE-ME"));
    assert_eq!(set_password(&mut connect_as(&broker, "admin"), "admin", "chosen"), OK);
    broker.restart();
    assert!(can_log_in(&broker, SCRAM_256, "admin", "chosen"));
}
