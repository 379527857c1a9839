//! One group's coordinator, and the offsets that it stores. Each method is one attempt.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use ringlog_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use ringlog_protocol::messages::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestTopic};
use ringlog_protocol::{ErrorCode, Request};

use crate::TopicPartition;
use crate::error::{Error, Result};
use crate::net::{Cluster, CoordinatorClient, CoordinatorType};
use crate::types::by_topic;

/// For each partition, the offset of the next record to read.
pub type Offsets = BTreeMap<TopicPartition, i64>;

/// Offsets that a caller wants committed.
pub fn checked_offsets(
    offsets: impl IntoIterator<Item = (TopicPartition, i64)>,
) -> Result<Offsets> {
    let offsets = Offsets::from_iter(offsets);
    match offsets.iter().find(|(_, offset)| **offset < 0) {
        Some((partition, offset)) => {
            Err(Error::Usage(format!("cannot commit offset {offset} for {partition}")))
        }
        None => Ok(offsets),
    }
}

/// A consumer's group and its place there, from
/// [`Consumer::group_metadata`](crate::Consumer::group_metadata). It lets the group refuse offsets
/// from a member that has lost its partitions.
#[derive(Clone, Debug)]
pub struct GroupMetadata {
    pub(crate) group_id: String,
    pub(crate) generation: Generation,
}

/// Who a request comes from, and in which round of the group's life.
#[derive(Clone, Debug)]
pub struct Generation {
    pub id: i32,
    pub member_id: String,
}

impl Generation {
    /// A consumer that is not a member.
    pub const NONE: Self = Self { id: -1, member_id: String::new() };
}

pub struct Coordinator {
    pub cluster: Rc<Cluster>,
    pub group_id: String,
    client: CoordinatorClient,
}

impl Coordinator {
    pub fn new(cluster: Rc<Cluster>, group_id: &str) -> Self {
        let client = CoordinatorClient::new(cluster.clone(), CoordinatorType::Group, group_id);
        Self { cluster, group_id: group_id.to_owned(), client }
    }

    /// For a caller that visits many groups, and should not connect and log in anew for each.
    pub fn on_shared_connection(cluster: Rc<Cluster>, group_id: &str) -> Self {
        let mut coordinator = Self::new(cluster, group_id);
        coordinator.client.is_shared = true;
        coordinator
    }

    /// Sends a request that the coordinator may hold for `hold`.
    pub async fn ask<R>(&self, request: &R, hold: Duration) -> Result<R::Response>
    where
        R: Request<Response: Default>,
    {
        let connection = self.client.connection().await?;
        connection.send_held(request, hold).await
    }

    /// Turns a code into a result, and looks for the coordinator anew if it says so.
    pub fn check(&self, code: ErrorCode, action: impl fmt::Display) -> Result<()> {
        self.client.check(code, action)
    }

    /// Makes the next request use a new connection.
    pub fn disconnect(&self) {
        self.client.disconnect();
    }

    pub async fn commit(&self, generation: &Generation, offsets: &Offsets) -> Result<()> {
        let partitions = offsets.iter().map(|(partition, &committed_offset)| {
            let entry = OffsetCommitRequestPartition {
                partition_index: partition.partition(),
                committed_offset,
                committed_metadata: Some(String::new()),
                ..Default::default()
            };
            (partition, entry)
        });
        let topics = by_topic(partitions).map(|(name, partitions)| OffsetCommitRequestTopic {
            name,
            partitions,
            ..Default::default()
        });
        let request = OffsetCommitRequest {
            group_id: self.group_id.clone(),
            generation_id_or_member_epoch: generation.id,
            member_id: generation.member_id.clone(),
            topics: topics.collect(),
            ..Default::default()
        };
        for topic in self.ask(&request, Duration::ZERO).await?.topics {
            for partition in topic.partitions {
                let action =
                    format_args!("commit {}-{} for", topic.name, partition.partition_index);
                self.check(partition.error_code, action)?;
            }
        }
        Ok(())
    }

    /// The committed offsets of `partitions`, or of all. Those without one are left out.
    pub async fn committed(&self, partitions: Option<&[TopicPartition]>) -> Result<Offsets> {
        let topics = partitions.map(|partitions| {
            by_topic(partitions.iter().map(|partition| (partition, partition.partition())))
                .map(|(name, partition_indexes)| OffsetFetchRequestTopic {
                    name,
                    partition_indexes,
                })
                .collect()
        });
        let request = OffsetFetchRequest {
            group_id: self.group_id.clone(),
            topics,
            // A consumer must wait for offsets that a transaction has pending. An onlooker need not.
            require_stable: partitions.is_some(),
            ..Default::default()
        };
        let response = self.ask(&request, Duration::ZERO).await?;
        self.check(response.error_code, "read the offsets of")?;
        let mut offsets = Offsets::new();
        for topic in response.topics {
            for found in topic.partitions {
                self.check(found.error_code, "read the offsets of")?;
                if found.committed_offset >= 0 {
                    let partition = TopicPartition::new(&topic.name, found.partition_index);
                    offsets.insert(partition, found.committed_offset);
                }
            }
        }
        Ok(offsets)
    }
}
