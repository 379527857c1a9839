//! ListOffsets for random times, one at a time, in a log whose batches are a millisecond apart.

use anyhow::{Result, ensure};
use ringlog_benches::{Sample, now_ms};
use ringlog_client::unstable::Connection;

use super::produce;
use super::serial::{Serial, Step};
use crate::server::admin::sum_of_offsets;
use crate::server::{Server, Topic};

const BATCH: Sample = Sample::plain(16, 1000);

pub struct TimeLookup {
    topic: Topic,
    connection: Connection,
    first_timestamp: i64,
    batches: u64,
}

impl TimeLookup {
    pub fn start(server: &dyn Server, batches: u64) -> Result<Serial<'_, Self>> {
        let (own, endpoint) = (server.create_topic(1, &[])?, server.endpoint());
        let (topic, first_timestamp) = (own.clone(), now_ms() - batches as i64);
        let fill = async move || {
            let connection = endpoint.connect().await?;
            for index in 0..batches {
                let batch = BATCH.encode_at(index, first_timestamp + index as i64);
                let request = produce::request(&topic, &[0], &batch);
                produce::ensure_acknowledged(&connection.send(&request).await?)?;
            }
            Ok(Self { topic, connection, first_timestamp, batches })
        };
        Ok(Serial::start(fill)?.owning(server, own))
    }
}

impl Step for TimeLookup {
    async fn step(&mut self) -> Result<()> {
        let index = fastrand::u64(..self.batches);
        let (timestamp, expected) = (self.first_timestamp + index as i64, index * BATCH.records);
        let found = sum_of_offsets(&self.connection, &self.topic, timestamp).await?;
        ensure!(found == Some(expected), "the time of offset {expected} led to {found:?}");
        Ok(())
    }
}
