//! Offset commits: each connection is a consumer with a group of its own and one assigned
//! partition, and commits an offset that rises.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use ringlog_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
    OffsetCommitResponse,
};
use ringlog_protocol::{ErrorCode, frame};

use super::Workload;
use super::pipeline::{IN_FLIGHT, Pipeline, Script, Template};
use crate::machine::wait_for;
use crate::server::broker::{ADMIN_POLL, Broker};
use crate::server::{Server, Topic, fresh_name};
use crate::wire::{self, has_succeeded, only};

const VERSION: i16 = 9;
pub const GROUPS: usize = 16;

/// The name of a new group whose coordinator is ready for it.
pub fn fresh_group(broker: &Broker, topic: &Topic) -> Result<String> {
    let (group, mut connection) = (fresh_name(), broker.connect()?);
    wait_for("a group's coordinator", ADMIN_POLL, || {
        let ready = connection.has_coordinator(&group)?
            && has_succeeded(outcome(&connection.exchange(&request(&group, topic, 0))?)?)?;
        Ok(ready.then_some(()))
    })?;
    Ok(group)
}

fn request(group: &str, topic: &Topic, committed_offset: i64) -> Vec<u8> {
    let partitions = vec![OffsetCommitRequestPartition { committed_offset, ..Default::default() }];
    let name = topic.name.clone();
    let topics = vec![OffsetCommitRequestTopic { name, partitions, ..Default::default() }];
    let request = OffsetCommitRequest { group_id: group.to_owned(), topics, ..Default::default() };
    wire::encode(VERSION, &request)
}

fn outcome(answer: &Bytes) -> Result<ErrorCode> {
    let response: OffsetCommitResponse = frame::decode_response(answer, VERSION)?;
    Ok(only(&only(&response.topics)?.partitions)?.error_code)
}

struct Committer {
    template: Template,
    offset: i64,
}

impl Script for Committer {
    fn advance(&mut self) {
        self.offset += 1;
        self.template.set(self.offset);
    }

    fn request(&mut self) -> &mut [u8] {
        &mut self.template.request
    }

    fn check(&mut self, answer: &Bytes) -> Result<u64> {
        outcome(answer)?.into_result().context("a commit was refused")?;
        Ok(1)
    }
}

/// Commits flat out.
pub struct Commit<'a> {
    broker: &'a Broker,
    topic: Topic,
    pipeline: Pipeline<Committer>,
}

impl<'a> Commit<'a> {
    pub fn new(broker: &'a Broker, groups: usize) -> Result<Self> {
        let topic = broker.create_topic(1, &[])?;
        let groups: Result<Vec<_>> = (0..groups).map(|_| fresh_group(broker, &topic)).collect();
        let committers = groups?.into_iter().map(|group| Committer {
            template: Template::new(|offset| request(&group, &topic, offset)),
            offset: 0,
        });
        let pipeline = Pipeline::connect(&broker.endpoint(), IN_FLIGHT, committers)?;
        Ok(Self { broker, topic, pipeline })
    }
}

impl Workload for Commit<'_> {
    fn run(&mut self, time: Duration) -> Result<u64> {
        self.pipeline.run_for(time)
    }

    fn finish(&mut self) -> Result<()> {
        self.broker.delete_topic(&self.topic)
    }
}
