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

use ringlog_protocol::messages::{offset_commit::*, offset_fetch::*};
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
        ringlog_at(self.server, &format!("mirror {arguments} {}", self.name))
    }

    /// Expects this exit code, and returns all that the command said.
    #[track_caller]
    fn expect(self, arguments: &str, code: i32) -> String {
        self.command(arguments).run().exits(code).text
    }

    #[track_caller]
    fn succeed(self, arguments: &str) -> String {
        self.expect(arguments, 0)
    }

    #[track_caller]
    fn fail(self, arguments: &str, phrase: &str) {
        assert_says(&self.expect(arguments, 1), phrase);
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
            assert!(start.elapsed() < TIMEOUT, "gave up waiting until {what}: {status:#}");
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
    wait_for(&format!("the topic {name} exists"), || {
        let id = only(connection.ask(&metadata_request(&[name])).topics).topic_id;
        (!id.is_nil()).then(|| Topic { name: name.into(), id })
    })
}

/// Commits from outside the group, with a leader epoch and metadata.
#[track_caller]
fn commit(server: SocketAddr, group_id: &str, topic: &Topic, partition_index: i32, offset: i64) {
    let partition = OffsetCommitRequestPartition {
        committed_leader_epoch: 7,
        committed_metadata: Some(format!("at {offset}")),
        ..partition_offset(partition_index, offset)
    };
    commit_offsets(server, &topic.commit_request(group_id, [partition]));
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
    let response = wait_for("the coordinator answers", || {
        let response = connect_to_coordinator(server, group_id)?.call(7, &request);
        response.error_code.is_ok().then_some(response)
    });
    only(only(response.topics).partitions)
}

#[track_caller]
fn await_committed(server: SocketAddr, group_id: &str, topic: &str, partition: i32, offset: i64) {
    eventually(&format!("{group_id} is at {offset}"), || {
        committed(server, group_id, topic, partition).committed_offset == offset
    });
}
