//! Connecting, to brokers and to things that are not.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::rc::Rc;
use std::thread;

use futures_lite::future::zip;
use ringlog_client::unstable::{Connection, ConnectionConfig, ConnectionPool};
use ringlog_client::{Admin, AdminConfig, Error, runtime};
use ringlog_protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic};
use ringlog_testkit::refusing_address;

use crate::support::{TestEnv, assert_mentions, run};

/// A server that answers its first request with `reply`, then waits for the client to hang up.
fn fake_server(reply: &'static [u8]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        let (mut client, _) = listener.accept()?;
        client.read_exact(&mut [0; 4])?;
        client.write_all(reply)?;
        client.read_to_end(&mut Vec::new())
    });
    address
}

fn failure_to_connect(config: AdminConfig) -> Error {
    runtime::block_on(Admin::connect(config)).unwrap().unwrap_err()
}

#[test]
fn a_refused_connection_is_reported_without_retrying() {
    let (address, _held) = refusing_address();
    let error = failure_to_connect(AdminConfig::new(&address).unwrap());
    assert!(matches!(error, Error::Network { .. }));
    assert_mentions(&error, &[&address, "refused"]);
}

#[test]
fn a_pool_shares_one_connection_and_replaces_it_once_it_has_closed() {
    let mut env = TestEnv::behind_proxy();
    run(async {
        let pool = ConnectionPool::new(ConnectionConfig::default());
        let (first, second) = zip(pool.get(&env.address), pool.get(&env.address)).await;
        let first = first.unwrap();
        assert!(Rc::ptr_eq(&first, &second.unwrap()));

        env.stop();
        first.send(&MetadataRequest::default()).await.unwrap_err();
        pool.get(&env.address).await.unwrap_err();
        env.restart();
        pool.get(&env.address).await.unwrap().send(&MetadataRequest::default()).await.unwrap();
    });
}

#[test]
fn one_live_bootstrap_server_is_enough() {
    let (env, (dead, _held)) = (TestEnv::new(), refusing_address());
    run(async {
        for _ in 0..8 {
            let config = AdminConfig::new(&format!("{dead},{}", env.address)).unwrap();
            Admin::connect(config).await.unwrap();
        }
    });
}

#[test]
fn a_server_that_does_not_speak_the_protocol_is_named_as_such() {
    for (reply, words) in [
        (&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], "not a Kafka listener"),
        (b"\xff\xff\xff\xff", "announces -1 bytes"),
        (b"\0\0\0\x04\0\0\0\x63", "answers no request"),
        (b"\0\0\0\x0a\0\0\0\x01\0\0\x7f\xff\xff\xff", "garbled its ApiVersions"),
    ] {
        assert_mentions(
            &failure_to_connect(AdminConfig::new(&fake_server(reply)).unwrap()),
            &[words],
        );
    }
}

#[test]
fn a_silent_server_runs_into_the_nearer_time_limit() {
    for setting in ["socket.connection.setup.timeout.ms", "request.timeout.ms"] {
        let mut config = AdminConfig::new(&fake_server(b"")).unwrap();
        config.set(setting, "50").unwrap();
        let error = failure_to_connect(config);
        assert!(error.is_timeout());
        assert_mentions(&error, &[setting]);
    }
}

#[test]
fn pipelined_requests_get_their_own_responses_in_any_order_of_waiting() {
    let env = TestEnv::new();
    run(async {
        let connection =
            Connection::open(&env.address, &ConnectionConfig::default()).await.unwrap();
        let ask = |index| {
            let name = Some(format!("absent-{index}"));
            let topics =
                Some(vec![MetadataRequestTopic { name: name.clone(), ..Default::default() }]);
            let request =
                MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() };
            (name, connection.send(&request))
        };
        let replies: Vec<_> = (0..200).map(ask).collect();
        for (name, reply) in replies.into_iter().rev().step_by(2) {
            assert_eq!(reply.await.unwrap().topics[0].name, name);
        }
    });
}
