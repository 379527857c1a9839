//! WriteTxnMarkers, versions 0 to 2.
//!
//! - Coordinators on other nodes send it, with ClusterAction. So does `kafka-transactions abort`,
//!   for which Alter on the cluster will do.
//! - A marker is acknowledged like a write with `acks=all`. Results are in the request's order.
//! - A marker of an older epoch of the producer or of the coordinator is refused. From version 2,
//!   so is a late copy of a marker, which would end the next transaction.

use std::iter::repeat;

use ringlog_authorizer::{Operation, Resource};
use ringlog_protocol::batch::Marker;
use ringlog_protocol::messages::write_txn_markers::*;
use ringlog_protocol::{ErrorCode, LeaderEpoch, ProducerEpoch};
use ringlog_runtime::yield_now;
use ringlog_transaction::ENDS_EPOCH_VERSION;
use ringlog_transaction::driver::{AttemptId, MarkerWrite};

use super::Context;

/// Four bytes of a request make a whole batch, so only this many are built at once.
const MARKERS_IN_FLIGHT: usize = 16 * 1024;

pub(super) async fn handle(
    context: Context,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let is_operator = !context.holds(Operation::ClusterAction, Resource::Cluster)
        && context.holds(Operation::Alter, Resource::Cluster);
    let codes = if is_operator {
        let marker_write = request.clone();
        context.run_detached(|own| write_for_operator(own, marker_write)).await
    } else if context.may(Operation::ClusterAction, Resource::Cluster) {
        write(&context, &request).await
    } else {
        Vec::new()
    };

    let mut codes = codes.into_iter().chain(repeat(ErrorCode::CLUSTER_AUTHORIZATION_FAILED));
    let mut topic_result = |topic: &WritableTxnMarkerTopic| {
        let results = topic.partition_indexes.iter().zip(&mut codes);
        let partitions = results.map(|(&partition_index, error_code)| {
            WritableTxnMarkerPartitionResult { partition_index, error_code }
        });
        WritableTxnMarkerTopicResult { name: topic.name.clone(), partitions: partitions.collect() }
    };
    let markers = request.markers.iter().map(|marker| WritableTxnMarkerResult {
        producer_id: marker.producer_id,
        topics: marker.topics.iter().map(&mut topic_result).collect(),
    });
    WriteTxnMarkersResponse { markers: markers.collect() }
}

async fn write_for_operator(context: Context, request: WriteTxnMarkersRequest) -> Vec<ErrorCode> {
    let codes = write(&context, &request).await;
    for (marker_write, &code) in request.markers.iter().flat_map(marker_writes).zip(&codes) {
        let (id, index, topic) = (
            marker_write.marker.producer_id,
            marker_write.index,
            Resource::Topic(marker_write.topic),
        );
        let what =
            format_args!("end the transaction of producer {id} in partition {index} of {topic}");
        context.audit(what, code);
    }
    codes
}

async fn write(context: &Context, request: &WriteTxnMarkersRequest) -> Vec<ErrorCode> {
    let mut marker_writes = request.markers.iter().flat_map(marker_writes).peekable();
    let mut codes = Vec::new();
    loop {
        let round: Vec<_> = marker_writes.by_ref().take(MARKERS_IN_FLIGHT).collect();
        codes.extend(context.services.transactions.markers.write(&round).await);
        if marker_writes.peek().is_none() {
            return codes;
        }
        yield_now().await;
    }
}

fn marker_writes(wanted: &WritableTxnMarker) -> impl Iterator<Item = MarkerWrite<'_>> {
    let marker = Marker {
        producer_id: wanted.producer_id,
        producer_epoch: ProducerEpoch(wanted.producer_epoch),
        coordinator_epoch: LeaderEpoch(wanted.coordinator_epoch),
        committed: wanted.transaction_result,
    };
    let ends_epoch = wanted.transaction_version >= ENDS_EPOCH_VERSION;
    let partitions = wanted.topics.iter().flat_map(|topic| {
        topic.partition_indexes.iter().map(|&index| (topic.name.as_str(), index))
    });
    partitions.enumerate().map(move |(position, (topic, index))| {
        let attempt_id = wanted.attempt.as_ref().map(|attempt| AttemptId {
            coordinator_partition: attempt.coordinator_partition,
            number: attempt.number,
            leader_epoch: LeaderEpoch(attempt.leader_epochs.get(position).copied().unwrap_or(-1)),
        });
        MarkerWrite { topic, index, marker, ends_epoch, attempt_id }
    })
}
