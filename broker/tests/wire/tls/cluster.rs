//! Clusters in which every listener is secured, the controllers' too.

use ringlog_client::unstable::ConnectionConfig;
use ringlog_protocol::Request;
use ringlog_protocol::messages::delete_acls::*;

use super::*;

pub(super) const NODES: &str = "User:CN=node,O=Bank";

pub(super) fn jaas(password: &str) -> String {
    format!(
        "org.apache.kafka.common.security.plain.PlainLoginModule required username=\"node\" password=\"{password}\" user_node=\"{password}\";"
    )
}

/// Gives a node a certificate of `name` for its address.
fn certify(cluster: &mut Cluster, id: i32, authority: &Authority, name: &str) {
    let node = cluster.node(id);
    let identity = authority.issue(name, &[&node.address().ip().to_string()]);
    let keystore = authority.save(&format!("{id}.pem"), identity.both());
    node.set("ssl.keystore.location", &keystore);
}

pub(super) fn launched(
    authority: &Authority,
    protocol: &str,
    settings: &[(&str, &str)],
) -> Cluster {
    let (map, truststore) =
        (format!("PLAINTEXT:{protocol},CONTROLLER:{protocol}"), authority.truststore());
    let common = [
        ("listener.security.protocol.map", &*map),
        ("ssl.truststore.location", &*truststore),
        ("ssl.client.auth", "required"),
        ("transaction.state.log.num.partitions", "3"),
        AUTHORIZER,
    ];
    let mut cluster = Cluster::unstarted(&[&common, settings].concat());
    VOTERS.iter().for_each(|&id| certify(&mut cluster, id, authority, "node"));
    cluster.launch(&VOTERS);
    cluster
}

/// Two of the three partitions are away from the coordinator, so markers cross between nodes too.
fn assert_replicates_transactions(client: &TlsClient, topic: &str) {
    let new = NewTopic::new(topic, 3).replication_factor(3).config("min.insync.replicas", "3");
    eventually("three brokers can hold a topic", || client.create(&new).is_ok());
    let values = random_values([10, 100_000, 500_000]);
    for partition in 0..3 {
        client.with("transactional.id", "payments").produce(topic, partition, &values);
        assert!(client.consume(topic, partition, values.len()) == values);
    }
}

/// Starts a broker that cannot join, and waits until it has said why.
#[track_caller]
fn assert_kept_out(cluster: &mut Cluster, id: i32, phrase: &str) {
    let _announced = cluster.node(id).spawn();
    cluster.node(id).await_log(phrase);
    cluster.kill(id);
}

#[test]
fn a_cluster_runs_on_mutual_tls_and_keeps_other_nodes_out() {
    let authority = Authority::new();
    let mut cluster = launched(&authority, "SSL", &[("super.users", NODES)]);
    let client =
        TlsClient::of(cluster.node(1), &authority).with_identity(&authority.issue("node", &[]));
    assert_replicates_transactions(&client, "ledger");

    cluster.add_broker(4);
    let untrusted = Authority::new();
    certify(&mut cluster, 4, &untrusted, "node");
    assert_kept_out(&mut cluster, 4, "its truststore lacks the authority");
    cluster.node(4).set("listener.security.protocol.map", "PLAINTEXT:SSL,CONTROLLER:PLAINTEXT");
    assert_kept_out(&mut cluster, 4, "only the other end speaks TLS");

    // A client's certificate is good, but not a node's. Replaced, it is used without a restart.
    cluster.add_broker(5);
    certify(&mut cluster, 5, &authority, "alice");
    let announced = cluster.node(5).spawn();
    cluster.node(5).await_log("is denied ClusterAction");
    certify(&mut cluster, 5, &authority, "node");
    assert!(cluster.node(5).await_listening(&announced));
}

#[test]
fn an_acl_lets_a_broker_join_until_it_is_deleted() {
    fn ask<R: Request<Response: Default>>(client: &TlsClient, request: &R) -> R::Response {
        let config = ConnectionConfig::default().set_all(&client.properties()).unwrap().clone();
        let open = ringlog_client::unstable::Connection::open(&client.address, &config);
        block_on(async { open.await?.send(request).await }).unwrap().unwrap()
    }
    let authority = Authority::new();
    let mut cluster = launched(&authority, "SSL", &[("super.users", NODES)]);
    let admin =
        TlsClient::of(cluster.node(1), &authority).with_identity(&authority.issue("node", &[]));
    let (resource_type, operation, permission_type) = (4, 9, 3);
    let resource = (resource_type, "kafka-cluster");
    let created = ask(&admin, &create_acl("User:CN=extra,O=Bank", operation, resource));
    assert_eq!(only(created.results).error_code, ErrorCode::NONE);
    cluster.add_broker(4);
    certify(&mut cluster, 4, &authority, "extra");
    cluster.launch(&[4]);

    let filter = DeleteAclsFilter {
        resource_type_filter: resource_type,
        resource_name_filter: None,
        pattern_type_filter: 3,
        principal_filter: None,
        host_filter: None,
        operation,
        permission_type,
    };
    ask(&admin, &DeleteAclsRequest { filters: vec![filter] });
    let brokers =
        || admin.administer(async |admin| admin.describe_cluster().await).unwrap().brokers;
    eventually("the broker has lost its session", || brokers().iter().all(|broker| broker.id != 4));
    cluster.node(4).await_log("is denied ClusterAction");
}

#[test]
fn a_cluster_runs_on_sasl_over_tls_and_keeps_other_nodes_out() {
    for mechanism in ["PLAIN", "SCRAM-SHA-512"] {
        let (authority, login) = (Authority::new(), jaas("hunter2"));
        let for_controllers =
            format!("listener.name.controller.{mechanism}.sasl.jaas.config").to_lowercase();
        let settings = [
            ("super.users", "User:node"),
            ("sasl.enabled.mechanisms", "PLAIN"),
            ("sasl.mechanism.inter.broker.protocol", "PLAIN"),
            ("sasl.mechanism.controller.protocol", mechanism),
            ("listener.name.plaintext.plain.sasl.jaas.config", &login),
            (&for_controllers, &login),
        ];
        let mut cluster = launched(&authority, "SASL_SSL", &settings);
        let client = TlsClient::of(cluster.node(1), &authority)
            .with("security.protocol", "SASL_SSL")
            .with("sasl.mechanism", "PLAIN")
            .with("sasl.jaas.config", &login);
        assert_replicates_transactions(&client, "ledger");

        cluster.add_broker(4).set(&for_controllers, &jaas("hunter3"));
        certify(&mut cluster, 4, &authority, "node");
        assert_kept_out(&mut cluster, 4, "the user name or the password is wrong");
        cluster.node(4).set("listener.security.protocol.map", "PLAINTEXT:SASL_SSL,CONTROLLER:SSL");
        assert_kept_out(&mut cluster, 4, "the listener has SASL, and the caller has not");
        (1..=4).for_each(|id| assert!(!cluster.node(id).log().contains("hunter")));
    }
}
