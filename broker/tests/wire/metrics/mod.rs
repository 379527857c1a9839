//! The metrics endpoint, the log's formats and `ringlog top`.

mod cluster;
mod endpoint;
mod logs;
mod node;
mod series;
mod stages;
mod stalls;
pub mod top;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::support::*;

pub const LISTENER: (&str, &str) = ("metrics.listener", "127.0.0.1:0");
const FEW_COORDINATORS: (&str, &str) = ("offsets.topic.num.partitions", "3");

/// A name that tries to end its label, forge a series and a line of the log, and clear the screen.
const HOSTILE: &str =
    "a\\\"} 1\nforged_total 1\r\n2026-01-01T00:00:00Z ERROR forged\x1b[2J\u{9b}\u{202e}";

fn start(settings: &[(&str, &str)]) -> (Broker, Endpoint) {
    let broker = Broker::with(&[&[LISTENER, FEW_COORDINATORS], settings].concat());
    let endpoint = Endpoint::of(&broker);
    (broker, endpoint)
}

fn is_plain(text: &str) -> bool {
    text.chars().all(|it| it == '\n' || !(it.is_control() || it == '\u{202e}'))
}

#[derive(Clone, Copy)]
pub struct Endpoint(SocketAddr);

impl Endpoint {
    /// That of the broker's latest launch.
    pub fn of(broker: &Broker) -> Self {
        wait_for("the log says where the metrics are", || {
            let log = broker.log();
            let (_, rest) = log.rsplit_once("serving metrics on ")?.1.split_once("://")?;
            rest.split_once('/')?.0.parse().ok().map(Self)
        })
    }

    pub fn open(self) -> TcpStream {
        let stream = TcpStream::connect(self.0).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream
    }

    /// The status and the body.
    fn exchange(self, request: &[u8]) -> (u16, String) {
        let (mut stream, mut response) = (self.open(), String::new());
        stream.write_all(request).unwrap();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), body.to_owned())
    }

    pub fn get(self, path: &str) -> (u16, String) {
        self.exchange(format!("GET {path} HTTP/1.1\r\nHost: broker\r\n\r\n").as_bytes())
    }

    #[track_caller]
    fn await_answer(self, path: &str, status: u16, body: &str) {
        let wanted = (status, format!("{body}\n"));
        eventually(&format!("{path} answers {wanted:?}"), || self.get(path) == wanted);
    }

    /// A scrape that has the shards' series, which on a starved machine the first may not.
    pub fn scrape(self) -> Scrape {
        wait_for("every shard answers", || {
            Some(self.scrape_once()).filter(|it| it.get("ringlog_failed_replicas").is_some())
        })
    }

    fn scrape_once(self) -> Scrape {
        self.scrape_path("/metrics")
    }

    /// [`scrape`](Self::scrape), with `scope=node`.
    fn scrape_node(self) -> Scrape {
        wait_for("every shard answers", || {
            let scrape = self.scrape_path("/metrics?scope=node");
            scrape.get("ringlog_replication_sent_bytes_total").map(|_| scrape)
        })
    }

    fn scrape_path(self, path: &str) -> Scrape {
        let (status, body) = self.get(path);
        assert!(status == 200 && is_plain(&body), "{status} {body:?}");
        let mut all = BTreeMap::new();
        for line in body.lines().filter(|line| !line.starts_with('#')) {
            let (series, value) = line.rsplit_once(' ').unwrap();
            assert_eq!(all.insert(series.to_owned(), value.parse().unwrap()), None, "{series}");
        }
        Scrape(all)
    }
}

/// Values by their series, as in `name{label="value"}`.
#[derive(Debug, Default)]
pub struct Scrape(BTreeMap<String, f64>);

impl Scrape {
    pub fn get(&self, series: &str) -> Option<i64> {
        self.0.get(series).map(|value| *value as i64)
    }

    fn starting(&self, start: &str) -> Vec<(&str, i64)> {
        let found = self.0.iter().filter(|(series, _)| series.starts_with(start));
        found.map(|(series, value)| (&series[start.len()..], *value as i64)).collect()
    }

    pub fn sum(&self, start: &str) -> i64 {
        self.starting(start).iter().map(|(_, value)| value).sum()
    }
}

/// Commits an offset for each of the topic's first partitions, at whichever node coordinates the group.
fn commit(any_node: &Connection, group: &str, topic: &Topic, offsets: &[i64]) {
    let partitions = (0..).zip(offsets).map(|(index, &offset)| partition_offset(index, offset));
    commit_offsets(
        any_node.stream().peer_addr().unwrap(),
        &topic.commit_request(group, partitions),
    );
}
