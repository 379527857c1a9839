//! TxnOffsetCommit, versions 0 to 6.
//!
//! - The offsets count once the transaction commits. Until then OffsetFetch shows the earlier
//!   ones, or `UNSTABLE_OFFSET_COMMIT` if it requires stable offsets.
//! - From version 3 the producer may name the group member that it commits for, and is then
//!   refused as that member would be.
//! - The group's partition of `__consumer_offsets` must have been added to the transaction. From
//!   version 5 this request adds it, and from version 6 topics are named by id.

use ringlog_authorizer::{Operation, Resource};
use ringlog_group::driver::Route;
use ringlog_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use ringlog_protocol::messages::txn_offset_commit::*;
use ringlog_protocol::{ErrorCode, ProducerEpoch};
use ringlog_transaction::Producer;
use ringlog_transaction::driver::{TransactionalWrite, VerificationError};

use super::Context;
use super::coordinated::{route, set_results};

const FIRST_WITH_ABORTABLE: i16 = 4;
const FIRST_THAT_ADDS: i16 = 5;

pub(super) async fn handle(
    context: Context,
    mut request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let may_transact =
        context.require(Operation::Write, Resource::TransactionalId(&request.transactional_id));
    let route = may_transact
        .map_err(ErrorCode::from)
        .and_then(|()| route(&context, Operation::Read, &request.group_id));
    let topics = request.topics.iter_mut().map(|topic| {
        let admission = route.and_then(|_| {
            context.require_by_name_or_id(Operation::Read, &topic.name, topic.topic_id)
        });
        let error_code = admission.err().unwrap_or_default();
        let partitions = topic.partitions.iter().map(|commit| TxnOffsetCommitResponsePartition {
            partition_index: commit.partition_index,
            error_code,
        });
        let partitions = partitions.collect();
        if error_code.is_error() {
            topic.partitions.clear();
        }
        TxnOffsetCommitResponseTopic {
            name: topic.name.clone(),
            topic_id: topic.topic_id,
            partitions,
        }
    });
    let mut topics: Vec<_> = topics.collect();

    let outcomes = async { commit(&context, route?, request).await };
    let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    set_results(partitions.map(|partition| &mut partition.error_code), outcomes).await;
    TxnOffsetCommitResponse { topics, ..Default::default() }
}

async fn commit(
    context: &Context,
    route: Route,
    request: TxnOffsetCommitRequest,
) -> Result<Vec<ErrorCode>, ErrorCode> {
    let version = context.version;
    let (id, epoch) = (request.producer_id, request.producer_epoch);
    if id < 0 || epoch < 0 {
        return Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING);
    }
    let txn_write = TransactionalWrite {
        id: request.transactional_id.as_str().into(),
        producer: Producer { id, epoch: ProducerEpoch(epoch) },
        adds: version >= FIRST_THAT_ADDS,
    };
    let request = as_plain_commit(request);
    let verifier = &context.services.transactions.verifier;
    let admitted = verifier.run_on_group(txn_write, route, move |coordinator, now| {
        coordinator.commit_in_transaction(now, version, (id, ProducerEpoch(epoch)), request)
    });
    let stored = admitted.await.map_err(|error| match error {
        VerificationError::Partition(_) => ErrorCode::NOT_COORDINATOR,
        _ => error.code(version >= FIRST_WITH_ABORTABLE, ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
    })?;
    stored.await?
}

fn as_plain_commit(request: TxnOffsetCommitRequest) -> OffsetCommitRequest {
    let partition = |commit: TxnOffsetCommitRequestPartition| OffsetCommitRequestPartition {
        partition_index: commit.partition_index,
        committed_offset: commit.committed_offset,
        committed_leader_epoch: commit.committed_leader_epoch,
        committed_metadata: commit.committed_metadata,
        ..Default::default()
    };
    let topics = request.topics.into_iter().map(|topic| OffsetCommitRequestTopic {
        name: topic.name,
        topic_id: topic.topic_id,
        partitions: topic.partitions.into_iter().map(partition).collect(),
    });
    OffsetCommitRequest {
        group_id: request.group_id,
        generation_id_or_member_epoch: request.generation_id,
        member_id: request.member_id,
        group_instance_id: request.group_instance_id,
        topics: topics.collect(),
        ..Default::default()
    }
}
