//! A consumer that waits in an incremental fetch session, of which only the first partition is
//! written. Each unit of work is one waiting fetch, and the one record that ends its wait.

use std::time::Duration;

use anyhow::{Result, ensure};
use ringlog_protocol::messages::fetch::{FetchPartition, FetchRequest};

use super::fetch::{self, BULK_FETCH_BYTES};
use super::produce::{self, SINGLE};
use super::{Workload, repeat_for};
use crate::server::{Server, Topic};
use crate::wire::{self, Connection};

pub struct Session {
    topic: Topic,
    producer: Connection,
    produce_request: Vec<u8>,
    consumer: Connection,
    id: i32,
    epoch: i32,
    offset: i64,
}

impl Session {
    /// A session of the first `partitions` of a topic that nobody else writes to meanwhile.
    pub fn open(server: &dyn Server, topic: Topic, partitions: i32) -> Result<Self> {
        let mut session = Self {
            producer: Connection::open(server.address())?,
            produce_request: produce::request(&topic, [(0, SINGLE.batch.encode(0))].into_iter()),
            consumer: Connection::open(server.address())?,
            id: 0,
            epoch: 0,
            offset: server.records_in(&topic)? as i64,
            topic,
        };
        let full = FetchRequest { max_wait_ms: 0, ..session.next_request(partitions) };
        let response = session.consumer.call(fetch::VERSION, &full)?;
        response.error_code.into_result()?;
        ensure!(response.session_id != 0, "the broker made no fetch session");
        session.id = response.session_id;
        Ok(session)
    }

    fn next_request(&mut self, partitions: i32) -> FetchRequest {
        let partitions = (0..partitions).map(|partition| FetchPartition {
            partition,
            fetch_offset: if partition == 0 { self.offset } else { 0 },
            partition_max_bytes: BULK_FETCH_BYTES as i32,
            ..Default::default()
        });
        let request = fetch::of_partitions(&self.topic, partitions.collect());
        self.epoch += 1;
        FetchRequest { session_id: self.id, session_epoch: self.epoch - 1, ..request }
    }

    fn pass_one_record(&mut self) -> Result<u64> {
        // A wait that ran out would bring no record.
        let request = FetchRequest { max_wait_ms: wire::TIMEOUT_MS, ..self.next_request(1) };
        self.consumer.send(&wire::encode(fetch::VERSION, &request))?;
        produce::acknowledged_batches(&self.producer.exchange(&self.produce_request)?)?;
        fetch::records_at(self.offset, &self.consumer.receive()?)?;
        self.offset += 1;
        Ok(1)
    }
}

impl Workload for Session {
    fn run(&mut self, time: Duration) -> Result<u64> {
        repeat_for(time, || self.pass_one_record())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
