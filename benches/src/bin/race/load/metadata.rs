//! Metadata requests for one topic, one at a time.

use anyhow::{Result, ensure};
use ringlog_client::unstable::Connection;
use ringlog_protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic};

use super::serial::{Serial, Step};
use crate::driver::{ask, only};
use crate::server::{Server, Topic};

const VERSION: i16 = 12;

pub struct Metadata {
    connection: Connection,
    request: MetadataRequest,
    partitions: usize,
}

impl Metadata {
    pub fn start(server: &dyn Server, topic: Topic) -> Result<Serial<'static, Self>> {
        let topics = vec![MetadataRequestTopic { name: Some(topic.name), ..Default::default() }];
        let request = MetadataRequest { topics: Some(topics), ..Default::default() };
        let (endpoint, partitions) = (server.endpoint(), topic.partitions as usize);
        Serial::start(async move || {
            Ok(Self { connection: endpoint.connect().await?, request, partitions })
        })
    }
}

impl Step for Metadata {
    async fn step(&mut self) -> Result<()> {
        let response = ask(&self.connection, VERSION, &self.request).await?;
        let partitions = &only(&response.topics)?.partitions;
        let led = partitions.iter().filter(|it| it.error_code.is_ok()).count();
        ensure!(led == self.partitions, "{led} of {} partitions are led", self.partitions);
        Ok(())
    }
}
