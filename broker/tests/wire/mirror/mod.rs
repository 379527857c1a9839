//! Mirroring between Ringlog clusters, driven by `ringlog mirror`, and the shorthands that its tests share.

mod copying;
mod failover;
mod groups;
mod links;
mod loops;
mod metrics;
mod promote;
mod topics;
mod unmatched;

use std::net::SocketAddr;
use std::process::{Command, Stdio};

use ringlog_protocol::messages::{find_coordinator::*, offset_commit::*, offset_fetch::*};
use serde_json::Value;

use crate::support::*;

/// A cluster of one, whose internal topics are small and whose groups form at once.
fn start(settings: &[(&str, &str)]) -> Broker {
    let small = [
        ("offsets.topic.num.partitions", "2"),
        ("transaction.state.log.num.partitions", "2"),
        ("group.initial.rebalance.delay.ms", "0"),
    ];
    Broker::with(&[&small, settings].concat())
}

/// A link, and the node of its destination that commands go to.
#[derive(Clone, Copy)]
struct Link {
    name: &'static str,
    server: SocketAddr,
}

impl Link {
    /// `arguments` are split at spaces, as in `"--topics orders --merge"`.
    #[track_caller]
    fn add(name: &'static str, from: SocketAddr, to: SocketAddr, arguments: &str) -> Self {
        let link = Self { name, server: to };
        link.succeed(&format!("add --from {from} {arguments}"));
        link
    }

    /// `ringlog mirror` with the link's name and the server after `arguments`.
    fn command(self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringlog"));
        command.arg("mirror").args(arguments.split_whitespace()).arg(self.name);
        command.arg(format!("--bootstrap-server={}", self.server)).stdin(Stdio::null());
        command
    }

    /// Expects this exit code, and returns all that the command said.
    #[track_caller]
    fn expect(self, arguments: &str, code: i32) -> String {
        let output = self.command(arguments).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(code), "{arguments}: {said}");
        said
    }

    #[track_caller]
    fn succeed(self, arguments: &str) -> String {
        self.expect(arguments, 0)
    }

    #[track_caller]
    fn fail(self, arguments: &str, phrase: &str) {
        let said = self.expect(arguments, 1);
        assert!(said.contains(phrase), "{arguments}: {said}");
    }

    #[track_caller]
    fn status(self) -> Value {
        serde_json::from_str(&self.succeed("status --json")).unwrap()
    }

    #[track_caller]
    fn await_status(self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let start = std::time::Instant::now();
        loop {
            let status = self.status();
            if wanted(&status) {
                return status;
            }
            assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}: {status:#}");
        }
    }

    /// Waits until all that the source has now is copied.
    #[track_caller]
    fn await_caught_up(self) -> Value {
        self.await_status("there is no lag", |status| status["lag_records"] == 0)
    }

    /// Waits for a problem of this kind, and returns the first.
    #[track_caller]
    fn await_problem(self, kind: &str) -> Value {
        let status = self.await_status(kind, |status| !problems(status, kind).is_empty());
        problems(&status, kind).remove(0)
    }
}

fn problems(status: &Value, kind: &str) -> Vec<Value> {
    let all = status["problems"].as_array().unwrap().iter();
    all.filter(|problem| problem["kind"] == kind).cloned().collect()
}

/// Waits until the topic exists.
#[track_caller]
fn await_topic(connection: &mut Connection, name: &str) -> Topic {
    let mut id = uuid::Uuid::nil();
    eventually(&format!("the topic {name} exists"), || {
        id = only(connection.ask(&metadata_request(&[name])).topics).topic_id;
        !id.is_nil()
    });
    Topic { name: name.into(), id }
}

/// A connection to the group's coordinator, as the node at `server` names it.
#[track_caller]
fn coordinator(server: SocketAddr, group_id: &str) -> Option<Connection> {
    let request =
        FindCoordinatorRequest { coordinator_keys: vec![group_id.into()], ..Default::default() };
    let found = only(Connection::open(server).unwrap().ask(&request).coordinators);
    Connection::open(format!("{}:{}", found.host, found.port).parse().ok()?).ok()
}

/// Commits from outside the group, with a leader epoch and metadata.
#[track_caller]
fn commit(server: SocketAddr, group_id: &str, topic: &Topic, partition_index: i32, offset: i64) {
    let partitions = vec![OffsetCommitRequestPartition {
        partition_index,
        committed_offset: offset,
        committed_leader_epoch: 7,
        committed_metadata: Some(format!("at {offset}")),
        ..Default::default()
    }];
    let topics =
        vec![OffsetCommitRequestTopic { topic_id: topic.id, partitions, ..Default::default() }];
    let request = OffsetCommitRequest { group_id: group_id.into(), topics, ..Default::default() };
    eventually("the offset is committed", || {
        coordinator(server, group_id).is_some_and(|mut connection| {
            only(only(connection.ask(&request).topics).partitions).error_code.is_ok()
        })
    });
}

/// The offset is -1 if there is none.
#[track_caller]
fn committed(
    server: SocketAddr,
    group_id: &str,
    topic: &str,
    partition: i32,
) -> OffsetFetchResponsePartition {
    let topics =
        vec![OffsetFetchRequestTopic { name: topic.into(), partition_indexes: vec![partition] }];
    let request = OffsetFetchRequest {
        group_id: group_id.into(),
        topics: Some(topics),
        ..Default::default()
    };
    let mut response = None;
    eventually("the coordinator answers", || {
        response = coordinator(server, group_id).map(|mut connection| connection.call(7, &request));
        response.as_ref().is_some_and(|response| response.error_code.is_ok())
    });
    only(only(response.unwrap().topics).partitions)
}

#[track_caller]
fn await_committed(server: SocketAddr, group_id: &str, topic: &str, partition: i32, offset: i64) {
    eventually(&format!("{group_id} is at {offset}"), || {
        committed(server, group_id, topic, partition).committed_offset == offset
    });
}
