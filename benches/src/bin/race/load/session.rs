//! A consumer that waits in an incremental fetch session, of which only the first partition is
//! written. Each unit of work is one waiting fetch, and the one record that ends its wait.

use std::time::Duration;

use anyhow::{Result, ensure};
use ringlog_client::unstable::Connection;
use ringlog_protocol::messages::fetch::{FetchPartition, FetchRequest};
use ringlog_protocol::messages::produce::ProduceRequest;

use super::fetch::{self, BULK_FETCH_BYTES};
use super::produce;
use super::serial::{Serial, Step};
use crate::driver::{TIMEOUT_MS, ask};
use crate::server::{Server, Topic};

pub struct Session {
    topic: Topic,
    producer: Connection,
    produce_request: ProduceRequest,
    consumer: Connection,
    id: i32,
    epoch: i32,
    offset: i64,
}

impl Session {
    /// A session of the first `partitions` of a topic that nobody else writes to meanwhile.
    pub fn open(
        server: &dyn Server,
        topic: Topic,
        partitions: i32,
    ) -> Result<Serial<'static, Self>> {
        let (endpoint, offset) = (server.endpoint(), server.records_in(&topic)? as i64);
        Serial::start(async move || {
            let (producer, consumer) = (endpoint.connect().await?, endpoint.connect().await?);
            let produce_request = produce::one_record(&topic);
            let mut session =
                Self { topic, producer, produce_request, consumer, id: 0, epoch: 0, offset };
            let full = FetchRequest { max_wait_ms: 0, ..session.next_request(partitions) };
            let response = ask(&session.consumer, fetch::VERSION, &full).await?;
            response.error_code.into_result()?;
            ensure!(response.session_id != 0, "the broker made no fetch session");
            Ok(Self { id: response.session_id, ..session })
        })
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
}

impl Step for Session {
    async fn step(&mut self) -> Result<()> {
        // A wait that ran out would bring no record.
        let request = FetchRequest { max_wait_ms: TIMEOUT_MS, ..self.next_request(1) };
        let fetched = self.consumer.send_as(&request, fetch::VERSION, Duration::ZERO);
        produce::ensure_acknowledged(
            &ask(&self.producer, produce::VERSION, &self.produce_request).await?,
        )?;
        fetch::records_at(self.offset, &fetched.await?)?;
        self.offset += 1;
        Ok(())
    }
}
