//! What links copy, record for record, and what they say when they cannot.

mod compaction;
mod exact;
mod fetching;
mod loss;
mod merge;
mod old_source;
mod transactions;
mod unverifiable;

use std::net::SocketAddr;

use super::{Link, await_committed, await_topic, commit, committed, problems, start};
use crate::support::*;

/// A source and a destination, and a connection to each.
struct Pair {
    source: Broker,
    /// Where links reach the source.
    front: SocketAddr,
    /// The proxy at that address, if there is one.
    _proxy: Option<Box<dyn Send + Sync>>,
    destination: Broker,
    there: Connection,
    here: Connection,
}

impl Pair {
    fn start() -> Self {
        Self::from(start(EAGER_MAINTENANCE))
    }

    fn from(source: Broker) -> Self {
        let destination = start(EAGER_MAINTENANCE);
        let (there, here) = (source.connect(), destination.connect());
        Self { front: source.address(), _proxy: None, source, destination, there, here }
    }

    /// Adds a link for `topic`, and returns it with the copy.
    #[track_caller]
    fn link(&mut self, topic: &Topic, options: &str) -> (Link, Topic) {
        let (from, to) = (self.front, self.destination.address());
        let link = Link::add("link", from, to, &format!("--topics {} {options}", topic.name));
        (link, await_topic(&mut self.here, &topic.name))
    }

    /// Waits until the first partition of an exact copy ends where that of its source does.
    #[track_caller]
    fn await_copied(&mut self, topic: &Topic, copy: &Topic) {
        let end_offset = self.there.offset_range(topic, 0).1;
        await_end(&mut self.here, copy, end_offset);
    }
}

#[track_caller]
fn await_end(connection: &mut Connection, topic: &Topic, end_offset: i64) {
    eventually(&format!("{} ends at {end_offset}", topic.name), || {
        connection.list_offset(7, topic, 0, -1).offset >= end_offset
    });
    assert_eq!(connection.offset_range(topic, 0).1, end_offset);
}

/// The first and the last offset that a problem in a link's status is about.
fn span(problem: &serde_json::Value) -> [Option<i64>; 2] {
    ["first_offset", "last_offset"].map(|field| problem[field].as_i64())
}

/// Keeps closing segments of a compacted topic until its first partition has no record below `offset`.
#[track_caller]
fn compact_away(connection: &mut Connection, topic: &Topic, offset: i64) {
    eventually(&format!("nothing is left below {offset}"), || {
        connection.append(topic, 0, &[Record::keyed("filler", "")]);
        connection.read_all(topic, 0)[0].offset >= offset
    });
}

const QUICKLY_COMPACTED: &[(&str, &str)] = &[
    ("cleanup.policy", "compact"),
    ("min.cleanable.dirty.ratio", "0"),
    ("segment.ms", "20"),
    ("delete.retention.ms", "1"),
];
