//! DescribeLosses and AcknowledgeLosses, version 0, Ringlog's own: the offsets whose records no replica has.
//!
//! - Describing needs the right to describe the cluster, and lists only topics that may be described.
//! - Acknowledging needs the right to alter the cluster, and is audited. A loss that has grown since it was described
//!   stays.

use ringlog_authorizer::{Operation, Resource};
use ringlog_metadata::{OffsetRanges, RANGES_MAX};
use ringlog_protocol::messages::losses::{
    AcknowledgeLossesRequest, AcknowledgeLossesResponse, DescribeLossesRequest,
    DescribeLossesResponse, OffsetRange, PartitionLosses,
};

use super::Context;
use super::admin::{self, ActiveController, ControllerRequest};

pub(super) async fn describe(context: Context, _: DescribeLossesRequest) -> DescribeLossesResponse {
    if let Err(denied) = context.require(Operation::Describe, Resource::Cluster) {
        return DescribeLossesResponse { error_code: denied.into(), partitions: Vec::new() };
    }
    let image = context.shard.image();
    let partitions = image.with_losses().filter_map(|key| {
        let (topic, state) = (image.topic_by_id(key.topic_id)?, image.partition(key)?);
        context.may(Operation::Describe, Resource::Topic(&topic.name)).then(|| PartitionLosses {
            topic: topic.name.to_string(),
            partition: key.index,
            losses: state.losses.clone(),
        })
    });
    DescribeLossesResponse { partitions: partitions.collect(), ..Default::default() }
}

pub(super) async fn acknowledge(
    context: Context,
    request: AcknowledgeLossesRequest,
) -> AcknowledgeLossesResponse {
    let admission = context.require(Operation::Alter, Resource::Cluster);
    let response = admin::forward_if(&context, admission, &request).await;
    if response.error_code.is_error() {
        context.audit(format_args!("acknowledge losses"), response.error_code);
        return response;
    }
    for PartitionLosses { topic, partition, losses } in &request.partitions {
        let offsets = OffsetRanges(losses.iter().take(RANGES_MAX).map(OffsetRange::offsets));
        let topic = Resource::Topic(topic);
        context.audit(
            format_args!("acknowledge the loss of {offsets} of partition {partition} of {topic}"),
            response.error_code,
        );
    }
    response
}

impl ControllerRequest for AcknowledgeLossesRequest {
    fn respond(self, active: ActiveController<'_>, _: i16) -> AcknowledgeLossesResponse {
        let outcome = active.and_then(|controller| {
            admin::check_partition_count(self.partitions.len())?;
            self.partitions.iter().try_for_each(|seen| {
                let key = controller.topic_named(&seen.topic)?.key(seen.partition);
                controller.acknowledge_losses(key, &seen.losses)
            })
        });
        let (error_code, error_message) = admin::api_error(&outcome);
        AcknowledgeLossesResponse { error_code, error_message }
    }
}
