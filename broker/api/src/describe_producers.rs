//! DescribeProducers, version 0.
//!
//! - Lists the idempotent producers that each partition remembers, with their open transactions.
//! - Any replica answers, since `kafka-transactions find-hanging` asks a broker about all that it holds.
//! - A partition that is named twice is described once.

use foldhash::HashSet;
use ringlog_authorizer::{Operation, Resource};
use ringlog_protocol::Offset;
use ringlog_protocol::messages::describe_producers::{
    DescribeProducersRequest, DescribeProducersResponse, PartitionResponse, ProducerState,
    TopicResponse,
};
use ringlog_shard::{PartitionError, PartitionKey, Shard, Sharded};

use super::{Context, target};

pub(super) async fn handle(
    context: Context,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let (mut seen, mut response) = (HashSet::default(), DescribeProducersResponse::default());
    for topic in &request.topics {
        let admission = context.require(Operation::Read, Resource::Topic(&topic.name));
        let mut partitions = Vec::new();
        for &index in
            topic.partition_indexes.iter().filter(|&&index| seen.insert((&topic.name, index)))
        {
            let entry = PartitionResponse { partition_index: index, ..Default::default() };
            let found = async {
                admission?;
                ask_replica(&context, &topic.name, index).await
            };
            partitions.push(match found.await {
                Ok(active_producers) => PartitionResponse { active_producers, ..entry },
                Err(error) => PartitionResponse { error_code: error.code(), ..entry },
            });
        }
        response.topics.push(TopicResponse { name: topic.name.clone(), partitions });
    }
    response
}

async fn ask_replica(
    context: &Context,
    name: &str,
    index: i32,
) -> Result<Vec<ProducerState>, PartitionError> {
    context.shard.await_placement(|topic, at| (topic, at) == (name, index)).await;
    let image = context.shard.image();
    let topic = image.topic(name).ok_or(PartitionError::Unknown)?;
    topic.partition(index).ok_or(PartitionError::Unknown)?;
    let key = PartitionKey { topic_id: topic.id, index };
    let owner = target::owner(context, topic, index);
    context.shard.call(owner, move |shard| producers(shard, key)).await
}

fn producers(shard: &Shard, key: PartitionKey) -> Result<Vec<ProducerState>, PartitionError> {
    let partition = shard.partition(key)?;
    let log = partition.log()?;
    let states = log.producers().map(|producer| ProducerState {
        producer_id: producer.producer_id,
        producer_epoch: producer.epoch.0.into(),
        last_sequence: producer.last_sequence,
        last_timestamp: producer.last_timestamp,
        coordinator_epoch: producer.coordinator_epoch.0,
        current_txn_start_offset: producer.transaction_start_offset.unwrap_or(Offset::NONE).0,
    });
    Ok(states.collect())
}
