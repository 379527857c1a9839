//! ListPartitionReassignments, version 0. With one node there is nowhere for a partition to move, so the list is
//! always empty. `kafka-topics --describe` asks for it.

use ringlog_protocol::messages::list_partition_reassignments::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use super::Context;

pub(super) async fn handle(
    _: Context,
    _: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default()
}
