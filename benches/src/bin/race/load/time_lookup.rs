//! ListOffsets for random times, one at a time, in a log whose batches are a millisecond apart.

use std::time::Duration;

use anyhow::{Result, ensure};
use ringlog_benches::now_ms;

use super::produce::{self, BATCH_16K};
use super::{Workload, repeat_for};
use crate::server::{Server, Topic};
use crate::wire::Connection;

pub struct TimeLookup<'a> {
    server: &'a dyn Server,
    topic: Topic,
    connection: Connection,
    first_timestamp: i64,
    batches: u64,
}

impl<'a> TimeLookup<'a> {
    pub fn new(server: &'a dyn Server, batches: u64) -> Result<Self> {
        let topic = server.create_topic(1, &[])?;
        let mut connection = Connection::open(server.address())?;
        let first_timestamp = now_ms() - batches as i64;
        for index in 0..batches {
            let batch = BATCH_16K.batch.encode_at(index, first_timestamp + index as i64);
            let request = produce::request(&topic, [(0, batch)].into_iter());
            produce::acknowledged_batches(&connection.exchange(&request)?)?;
        }
        Ok(Self { server, topic, connection, first_timestamp, batches })
    }
}

impl Workload for TimeLookup<'_> {
    fn run(&mut self, time: Duration) -> Result<u64> {
        repeat_for(time, || {
            let index = fastrand::u64(..self.batches);
            let timestamp = self.first_timestamp + index as i64;
            let found = self.connection.sum_of_offsets(&self.topic.name, 1, timestamp)?;
            let expected = index * BATCH_16K.batch.records;
            ensure!(found == Some(expected), "the time of offset {expected} led to {found:?}");
            Ok(1)
        })
    }

    fn finish(&mut self) -> Result<()> {
        self.server.delete_topic(&self.topic)
    }
}
