//! The requests of a transactional producer, in both versions of the protocol. In version 1, the
//! producer adds each partition and group before it writes there. In version 2 (KIP-890), the
//! brokers do that, and every transaction ends its epoch. The versions of the requests tell a
//! broker which one is meant. Each method repeats its request for at most `max.block.ms`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use ringlog_protocol::batch::ProducerStamp;
use ringlog_protocol::messages::add_offsets_to_txn::AddOffsetsToTxnRequest;
use ringlog_protocol::messages::add_partitions_to_txn::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnTopic,
};
use ringlog_protocol::messages::api_versions::ApiVersionsRequest;
use ringlog_protocol::messages::end_txn::EndTxnRequest;
use ringlog_protocol::messages::init_producer_id::InitProducerIdRequest;
use ringlog_protocol::messages::txn_offset_commit::{
    TxnOffsetCommitRequest, TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use ringlog_protocol::{ApiKey, ErrorCode, ProducerEpoch, Request};
use ringlog_runtime::sleep;

use crate::error::{Error, Result, check};
use crate::group::Offsets;
use crate::net::{Cluster, Connection, CoordinatorClient, CoordinatorType, Reply};
use crate::types::by_topic;
use crate::{GroupMetadata, ProducerConfig, TopicPartition};

/// The version of InitProducerId in which a producer can name its epoch, and so get the next one
/// without the risk of fencing a successor (KIP-360).
const EPOCH_BUMP_VERSION: i16 = 3;

/// A coordinator is busy with the markers of one transaction when the next begins, which takes far
/// less time than `retry.backoff.ms`.
const FIRST_BUSY_PAUSE: Duration = Duration::from_millis(1);

pub struct Coordinator {
    /// Whether the cluster has `transaction.version` 2.
    pub is_transaction_v2: bool,
    client: CoordinatorClient,
    /// Of the group whose offsets were sent last.
    group: RefCell<Option<Rc<CoordinatorClient>>>,
    config: Rc<ProducerConfig>,
    producer: Cell<ProducerStamp>,
    can_bump_epoch: Cell<bool>,
}

impl Coordinator {
    /// Fences the earlier producers of this id, and waits until what they left open has ended.
    pub async fn init(cluster: Rc<Cluster>, config: Rc<ProducerConfig>, id: &str) -> Result<Self> {
        let ask = async || has_transaction_v2(&cluster).await;
        let is_transaction_v2 =
            cluster.retry(config.max_block, "the cluster's features", ask).await?;
        let coordinator = Self {
            is_transaction_v2,
            client: CoordinatorClient::new(cluster, CoordinatorType::Transaction, id),
            group: RefCell::default(),
            config,
            producer: Cell::new(ProducerStamp::NONE),
            can_bump_epoch: Cell::new(true),
        };
        coordinator.init_producer_id().await?;
        Ok(coordinator)
    }

    /// The stamp of an epoch's first batch.
    pub fn producer(&self) -> ProducerStamp {
        self.producer.get()
    }

    /// Queues a request in a version that fits the cluster's `transaction.version`.
    pub fn send<R: Request>(&self, connection: &Connection, request: &R) -> Reply<R::Response> {
        let highest = match (R::KEY, self.is_transaction_v2) {
            (ApiKey::ADD_PARTITIONS_TO_TXN, _) => 3,
            (ApiKey::PRODUCE, false) => 11,
            (ApiKey::END_TXN | ApiKey::TXN_OFFSET_COMMIT, false) => 4,
            (ApiKey::TXN_OFFSET_COMMIT, true) => 5,
            _ => i16::MAX,
        };
        connection.send_up_to(request, highest)
    }

    async fn ask<R>(&self, client: &CoordinatorClient, request: &R) -> Result<R::Response>
    where
        R: Request<Response: Default>,
    {
        let connection = client.connection().await?;
        self.send(&connection, request).await
    }

    async fn retry(&self, waiting_for: &str, attempt: impl AsyncFn() -> Result<()>) -> Result<()> {
        let unless_busy = async || {
            let mut pause = FIRST_BUSY_PAUSE;
            loop {
                let outcome = attempt().await;
                let code = outcome.as_ref().err().and_then(Error::wire_code);
                if code != Some(ErrorCode::CONCURRENT_TRANSACTIONS)
                    || pause > self.config.client.backoff(1)
                {
                    return outcome;
                }
                sleep(pause).await;
                pause *= 2;
            }
        };
        self.client.cluster.retry(self.config.max_block, waiting_for, unless_busy).await
    }

    /// Gets the next epoch.
    pub async fn init_producer_id(&self) -> Result<()> {
        if !self.can_bump_epoch.get() {
            let why = "a write is in doubt, and only Kafka 2.5 and later can then give a new epoch";
            return Err(Error::Protocol(why.to_owned()));
        }
        let request = InitProducerIdRequest {
            transactional_id: Some(self.client.key.clone()),
            transaction_timeout_ms: self.config.transaction_timeout.as_millis() as i32,
            producer_id: self.producer().id,
            producer_epoch: self.producer().epoch.0,
        };
        self.retry("a producer id", async || {
            let connection = self.client.connection().await?;
            let reply = connection.send(&request);
            let version = reply.version();
            let response = reply.await?;
            self.client.check(response.error_code, "get a producer id for")?;
            self.can_bump_epoch.set(version >= Some(EPOCH_BUMP_VERSION));
            self.adopt(response.producer_id, response.producer_epoch);
            Ok(())
        })
        .await
    }

    fn adopt(&self, id: i64, epoch: i16) {
        self.producer.set(ProducerStamp { id, epoch: ProducerEpoch(epoch), base_sequence: 0 });
    }

    pub async fn add_partitions(&self, partitions: &[TopicPartition]) -> Result<()> {
        let topics = by_topic(partitions.iter().map(|name| (name, name.partition())))
            .map(|(name, partitions)| AddPartitionsToTxnTopic { name, partitions });
        let request = AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.client.key.clone(),
            v3_and_below_producer_id: self.producer().id,
            v3_and_below_producer_epoch: self.producer().epoch.0,
            v3_and_below_topics: topics.collect(),
            ..Default::default()
        };
        self.retry("partitions to join the transaction", async || {
            for topic in self.ask(&self.client, &request).await?.results_by_topic_v3_and_below {
                // The others are not attempted because of the one that has the real error.
                let answers = topic.results_by_partition.iter();
                for answer in answers
                    .filter(|it| it.partition_error_code != ErrorCode::OPERATION_NOT_ATTEMPTED)
                {
                    let action = format_args!(
                        "add {}-{} to the transaction of",
                        topic.name, answer.partition_index
                    );
                    self.client.check(answer.partition_error_code, action)?;
                }
            }
            Ok(())
        })
        .await
    }

    pub async fn send_offsets(&self, group: &GroupMetadata, offsets: &Offsets) -> Result<()> {
        if !self.is_transaction_v2 {
            self.add_group(&group.group_id).await?;
        }
        let partitions = offsets.iter().map(|(partition, &committed_offset)| {
            let entry = TxnOffsetCommitRequestPartition {
                partition_index: partition.partition(),
                committed_offset,
                committed_metadata: Some(String::new()),
                ..Default::default()
            };
            (partition, entry)
        });
        let topics = by_topic(partitions).map(|(name, partitions)| TxnOffsetCommitRequestTopic {
            name,
            partitions,
            ..Default::default()
        });
        let request = TxnOffsetCommitRequest {
            transactional_id: self.client.key.clone(),
            group_id: group.group_id.clone(),
            producer_id: self.producer().id,
            producer_epoch: self.producer().epoch.0,
            generation_id: group.generation.id,
            member_id: group.generation.member_id.clone(),
            group_instance_id: None,
            topics: topics.collect(),
        };
        let client = self.group_client(&group.group_id);
        self.retry("offsets to join the transaction", async || {
            for topic in self.ask(&client, &request).await?.topics {
                for answer in topic.partitions {
                    let action =
                        format_args!("commit {}-{} for", topic.name, answer.partition_index);
                    client.check(answer.error_code, action)?;
                }
            }
            Ok(())
        })
        .await
    }

    async fn add_group(&self, group_id: &str) -> Result<()> {
        let request = AddOffsetsToTxnRequest {
            transactional_id: self.client.key.clone(),
            producer_id: self.producer().id,
            producer_epoch: self.producer().epoch.0,
            group_id: group_id.to_owned(),
        };
        self.retry("a group to join the transaction", async || {
            let response = self.ask(&self.client, &request).await?;
            self.client.check(response.error_code, "add a group to the transaction of")
        })
        .await
    }

    fn group_client(&self, group_id: &str) -> Rc<CoordinatorClient> {
        let mut last = self.group.borrow_mut();
        last.take_if(|client| client.key != group_id);
        let new = || {
            Rc::new(CoordinatorClient::new(
                self.client.cluster.clone(),
                CoordinatorType::Group,
                group_id,
            ))
        };
        last.get_or_insert_with(new).clone()
    }

    pub async fn end(&self, committed: bool) -> Result<()> {
        let request = EndTxnRequest {
            transactional_id: self.client.key.clone(),
            producer_id: self.producer().id,
            producer_epoch: self.producer().epoch.0,
            committed,
        };
        let action =
            if committed { "commit the transaction of" } else { "abort the transaction of" };
        self.retry("the end of the transaction", async || {
            let response = self.ask(&self.client, &request).await?;
            self.client.check(response.error_code, action)?;
            if response.producer_id >= 0 {
                self.adopt(response.producer_id, response.producer_epoch);
            }
            Ok(())
        })
        .await
    }
}

async fn has_transaction_v2(cluster: &Cluster) -> Result<bool> {
    let request = ApiVersionsRequest {
        client_software_name: env!("CARGO_PKG_NAME").to_owned(),
        client_software_version: env!("CARGO_PKG_VERSION").to_owned(),
        ..Default::default()
    };
    let response = cluster.ask_any(&request).await?;
    check(response.error_code, "learn the cluster's features")?;
    let mut features = response.finalized_features.iter();
    Ok(features.any(|it| it.name == "transaction.version" && it.max_version_level >= 2))
}
