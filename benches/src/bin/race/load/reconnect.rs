//! A client that connects, produces one record and hangs up, as a short-lived script does.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Workload;
use super::produce::{self, Feed, SINGLE, Shape};
use crate::server::Server;
use crate::wire::Connection;

/// A closed connection keeps its port for a while, and there are only some 28,000.
const MAX_ROUND_CONNECTIONS: u64 = 5000;

pub struct Reconnect<'a> {
    server: &'a dyn Server,
    feed: Feed,
    request: Vec<u8>,
}

impl<'a> Reconnect<'a> {
    pub fn new(server: &'a dyn Server) -> Result<Self> {
        let feed = Feed::open(server, Shape { partitions: 1, connections: 0, ..SINGLE })?;
        let request = produce::request(&feed.topic, [(0, SINGLE.batch.encode(0))].into_iter());
        Ok(Self { server, feed, request })
    }
}

impl Workload for Reconnect<'_> {
    fn run(&mut self, time: Duration) -> Result<u64> {
        let (start, mut records) = (Instant::now(), 0);
        while start.elapsed() < time && records < MAX_ROUND_CONNECTIONS {
            let answer = Connection::open(self.server.address())?.exchange(&self.request)?;
            records += produce::acknowledged_batches(&answer)?;
        }
        self.feed.records += records;
        Ok(records)
    }

    fn finish(&mut self) -> Result<()> {
        self.feed.close(self.server)
    }
}
