//! DescribeProducers, version 0.
//!
//! - Lists the idempotent producers that each partition remembers, with their open transactions.
//! - A partition that is named twice is described once.

use foldhash::HashSet;
use ringlog_protocol::messages::describe_producers::{
    DescribeProducersRequest, DescribeProducersResponse, PartitionResponse, ProducerState,
    TopicResponse,
};

use super::{Context, target};
use crate::access::{Operation, Resource};
use crate::shard::{PartitionError, PartitionKey, Shard};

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
                target::visit(&context, &topic.name, index, target::NO_EPOCH, producers).await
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

fn producers(shard: &Shard, key: PartitionKey) -> Result<Vec<ProducerState>, PartitionError> {
    let partition = shard.partition(key)?;
    let log = partition.log()?;
    let states = log.producers().map(|producer| ProducerState {
        producer_id: producer.producer_id,
        producer_epoch: producer.epoch.into(),
        last_sequence: producer.last_sequence,
        last_timestamp: producer.last_timestamp,
        coordinator_epoch: producer.coordinator_epoch,
        current_txn_start_offset: producer.transaction_start_offset.unwrap_or(-1),
    });
    Ok(states.collect())
}
