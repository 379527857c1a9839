//! Metadata requests for one topic, one at a time.

use std::time::Duration;

use anyhow::{Result, ensure};
use ringlog_protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic};

use super::{Workload, repeat_for};
use crate::server::{Server, Topic};
use crate::wire::{Connection, only};

const VERSION: i16 = 12;

pub struct Metadata {
    connection: Connection,
    request: MetadataRequest,
    partitions: usize,
}

impl Metadata {
    pub fn new(server: &dyn Server, topic: Topic) -> Result<Self> {
        let topics = vec![MetadataRequestTopic { name: Some(topic.name), ..Default::default() }];
        Ok(Self {
            connection: Connection::open(server.address())?,
            request: MetadataRequest { topics: Some(topics), ..Default::default() },
            partitions: topic.partitions as usize,
        })
    }
}

impl Workload for Metadata {
    fn run(&mut self, time: Duration) -> Result<u64> {
        repeat_for(time, || {
            let response = self.connection.call(VERSION, &self.request)?;
            let partitions = &only(&response.topics)?.partitions;
            let led = partitions.iter().filter(|it| it.error_code.is_ok()).count();
            ensure!(led == self.partitions, "{led} of {} partitions are led", self.partitions);
            Ok(1)
        })
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
