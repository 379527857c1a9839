//! Revocation lists: who is kept out by one, and what happens when it changes or cannot be used.

use ringlog_client::unstable::{Connection, ConnectionConfig};

use super::cluster::{NODES, launched};
use super::*;

const REQUIRED: (&str, &str) = ("ssl.client.auth", "required");
const LISTS: &str = "ssl.crl.location";

/// Waits for the end of a connection that is opened before the `change`.
fn await_closing(client: &TlsClient, change: impl FnOnce()) {
    let config = ConnectionConfig::default().set_all(&client.properties()).unwrap().clone();
    let ask_until_closed = async {
        let connection = Connection::open(&client.address, &config).await.unwrap();
        connection.send(&metadata_request(&[])).await.unwrap();
        change();
        while connection.send(&metadata_request(&[])).await.is_ok() {
            ringlog_client::runtime::sleep(Duration::from_millis(20)).await;
        }
    };
    block_on(ringlog_client::runtime::timeout(TIMEOUT, ask_until_closed)).unwrap().unwrap();
}

#[test]
fn a_revoked_client_is_refused_and_loses_its_open_connections() {
    let authority = Authority::new();
    let [alice, bob] = ["alice", "bob"].map(|name| authority.issue(name, &[]));
    let lists = authority.save("lists", authority.revoking(&[]).pem().unwrap());
    let broker = serving(&authority, &[REQUIRED, (LISTS, &lists)]);
    let client = TlsClient::of(&broker, &authority);
    let across_the_change = async |admin: Admin| {
        let revoke = || drop(authority.save("lists", authority.revoking(&[&alice]).der()));
        std::thread::scope(|scope| {
            scope.spawn(|| await_closing(&client.with_identity(&alice), revoke));
        });
        admin.describe_cluster().await
    };
    client.with_identity(&bob).administer(across_the_change).unwrap();
    broker.await_log("\"CN=alice,O=Bank\", which has been revoked");
    for version in ["TLSv1.2", "TLSv1.3"] {
        let client = client.with("ssl.enabled.protocols", version);
        assert_says(&client.with_identity(&alice).refusal(), "has been revoked");
        client.with_identity(&bob).connect().unwrap();
    }
}

#[test]
fn a_bad_file_neither_lifts_a_revocation_nor_holds_one_up() {
    let authority = Authority::new();
    let alice = authority.issue("alice", &[]);
    let lists = authority.save("lists", authority.revoking(&[]).der());
    let broker = serving(&authority, &[REQUIRED, (LISTS, &lists)]);
    let client = TlsClient::of(&broker, &authority);
    authority.save("broker.pem", "half written");
    authority.save("lists", authority.revoking(&[&alice]).der());
    assert_says(&client.with_identity(&alice).refusal(), "has been revoked");
    authority.save("lists", "");
    assert_says(&client.with_identity(&alice).refusal(), "has been revoked");
    std::fs::remove_file(lists).unwrap();
    assert_says(&client.with_identity(&alice).refusal(), "has been revoked");
    client.with_identity(&authority.issue("bob", &[])).connect().unwrap();
    broker.await_log("keeping the TLS certificates that were in use: ssl.crl.location");
}

#[test]
fn a_client_refuses_a_broker_that_is_revoked_or_that_no_list_covers() {
    let (authority, untrusted) = (Authority::new(), Authority::new());
    let own = authority.issue("broker", &[]);
    let keystore = authority.save("own.pem", own.both());
    let broker = serving(&authority, &[("ssl.keystore.location", &keystore)]);
    let client =
        TlsClient::of(&broker, &authority).with("ssl.endpoint.identification.algorithm", "");
    let heeding = |content: &[u8]| client.with(LISTS, &authority.save("lists", content));
    let (foreign, clean) = (untrusted.revoking(&[]), authority.revoking(&[]));
    assert_says(&heeding(foreign.der()).refusal(), "has no list for it");
    heeding(&[&foreign.der()[..], clean.der()].concat()).connect().unwrap();
    let as_text = [foreign.pem().unwrap(), clean.pem().unwrap()].concat().replace('\n', "\r\n");
    let revoking = authority.revoking(&[&own]);
    await_closing(&heeding(format!("\u{feff}{as_text}").as_bytes()), || {
        authority.save("lists", revoking.der());
    });
    assert_says(&client.with("ssl.crl.pem", &revoking.pem().unwrap()).refusal(), "been revoked");
}

#[test]
fn a_revoked_node_is_put_out_of_its_cluster() {
    let authority = Authority::new();
    let lists = authority.save("lists", authority.revoking(&[]).der());
    let mut cluster = launched(&authority, "SSL", &[("super.users", NODES), (LISTS, &lists)]);
    let admin =
        TlsClient::of(cluster.node(1), &authority).with_identity(&authority.issue("node", &[]));
    let node = cluster.add_broker(4);
    let identity = authority.issue("node", &[&node.address().ip().to_string()]);
    node.set("ssl.keystore.location", &authority.save("4.pem", identity.both()));
    cluster.launch(&[4]);
    let is_listed = || {
        let described = admin.administer(async |admin| admin.describe_cluster().await);
        described.map(|cluster| cluster.brokers.iter().any(|broker| broker.id == 4)).ok()
    };
    eventually("it has joined", || is_listed() == Some(true));
    authority.save("lists", authority.revoking(&[&identity]).der());
    eventually("it has lost its session", || is_listed() == Some(false));
    cluster.node(4).await_log("has been revoked");
}

#[test]
fn lists_that_cannot_be_used_stop_start_up_and_idle_ones_get_a_warning() {
    let authority = Authority::new();
    let list = authority.revoking(&[]);
    let (der, pem) = (&list.der()[..], list.pem().unwrap());
    for (content, phrase) in [
        (&b""[..], "holds no revocation list"),
        (authority.certificate().as_bytes(), "holds no revocation list"),
        (&der[..der.len() - 1], "is cut short"),
        (&pem.as_bytes()[..100], "is cut short"),
        (&[pem.as_bytes(), der].concat(), "mixes PEM and DER"),
        (&[0x30, 0], "holds a list that cannot be read"),
    ] {
        let settings = [REQUIRED, (LISTS, &*authority.save("lists", content))];
        assert_says(&secured(&authority, &settings).launch_refused(), phrase);
    }
    let broker = serving(&authority, &[(LISTS, &authority.save("lists", der))]);
    assert_says(&broker.log(), "no listener asks for certificates");
}

#[test]
fn a_revoked_authority_counts_although_one_below_it_is_trusted_too() {
    let root = Authority::new();
    let (middle, revoked) = root.subordinate();
    let (issuing, _) = middle.subordinate();
    root.save("ca.pem", [&root, &middle, &issuing].map(Authority::certificate).concat());
    let lists = [root.revoking(&[&revoked]), middle.revoking(&[]), issuing.revoking(&[])];
    let lists = root.save("lists", lists.map(|list| list.pem().unwrap()).concat());
    let broker = serving(&root, &[REQUIRED, (LISTS, &lists)]);
    let client = TlsClient::of(&broker, &root);
    assert_says(&client.with_identity(&issuing.issue("alice", &[])).refusal(), "has been revoked");
    client.with_identity(&root.issue("bob", &[])).connect().unwrap();
}
