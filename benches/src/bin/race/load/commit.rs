//! Offset commits: each connection is a consumer with a group of its own and one assigned
//! partition, and commits an offset that rises.

use std::time::Duration;

use anyhow::{Context, Result};
use ringlog_loadgen_engine::encoded::DEFAULT_IN_FLIGHT;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::find_coordinator::FindCoordinatorRequest;
use ringlog_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
    OffsetCommitResponse,
};

use super::Load;
use super::lanes::{Lane, Lanes};
use crate::driver::{has_succeeded, only};
use crate::machine::wait_for;
use crate::server::broker::{ADMIN_POLL, Broker};
use crate::server::{Server, Topic, fresh_name};

pub const GROUPS: usize = 16;

/// The name of a new group whose coordinator is ready for it.
pub fn fresh_group(broker: &Broker, topic: &Topic) -> Result<String> {
    let (group, admin) = (fresh_name(), broker.admin());
    // Asking makes a broker create its offsets topic.
    let find = FindCoordinatorRequest { key: group.clone(), ..Default::default() };
    wait_for("a group's coordinator", ADMIN_POLL, || {
        let ready = has_succeeded(admin.call(find.clone())?.error_code)?
            && has_succeeded(outcome(&admin.call(request(&group, topic))?)?)?;
        Ok(ready.then_some(()))
    })?;
    Ok(group)
}

fn request(group: &str, topic: &Topic) -> OffsetCommitRequest {
    let partitions = vec![OffsetCommitRequestPartition::default()];
    let name = topic.name.clone();
    let topics = vec![OffsetCommitRequestTopic { name, partitions, ..Default::default() }];
    OffsetCommitRequest { group_id: group.to_owned(), topics, ..Default::default() }
}

fn outcome(response: &OffsetCommitResponse) -> Result<ErrorCode> {
    Ok(only(&only(&response.topics)?.partitions)?.error_code)
}

impl Lane for OffsetCommitRequest {
    type Request = Self;
    const VERSION: i16 = 9;

    fn next(&mut self) -> &Self {
        self.topics[0].partitions[0].committed_offset += 1;
        self
    }

    fn check(&mut self, response: OffsetCommitResponse) -> Result<u64> {
        outcome(&response)?.into_result().context("a commit was refused")?;
        Ok(1)
    }
}

/// Commits flat out.
pub struct Commit<'a> {
    broker: &'a Broker,
    topic: Topic,
    lanes: Lanes<OffsetCommitRequest>,
}

impl<'a> Commit<'a> {
    pub fn new(broker: &'a Broker, groups: usize) -> Result<Self> {
        let topic = broker.create_topic(1, &[])?;
        let requests = (0..groups).map(|_| Ok(request(&fresh_group(broker, &topic)?, &topic)));
        let requests = requests.collect::<Result<_>>()?;
        let lanes = Lanes::connect(broker.endpoint(), DEFAULT_IN_FLIGHT, || requests)?;
        Ok(Self { broker, topic, lanes })
    }
}

impl Load for Commit<'_> {
    fn run(&mut self, time: Duration) -> Result<u64> {
        self.lanes.run_for(time)
    }

    fn finish(&mut self) -> Result<()> {
        self.broker.delete_topic(&self.topic)
    }
}
