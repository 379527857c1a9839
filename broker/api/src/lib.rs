//! Kafka's APIs, one file each. [`APIS`] lists those that are served, and ApiVersions reads it.

mod acls;
mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod admin;
mod alter_client_quotas;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
mod alter_user_scram_credentials;
mod api_versions;
mod appends;
mod authorize;
mod auto_create;
mod brokers;
mod client;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod context;
mod coordinated;
mod create_acls;
mod create_partitions;
mod create_topics;
mod delete_acls;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_acls;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_load;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_topic_partitions;
mod describe_transactions;
mod describe_user_scram_credentials;
mod dispatch;
mod elect_leaders;
mod end_txn;
mod error;
mod fetch;
mod fetch_by_follower;
mod fetch_missing;
mod find_coordinator;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod login;
mod losses;
mod metadata;
mod metadata_cache;
mod mirror;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod quotas;
mod sasl_authenticate;
mod sasl_handshake;
mod send_buffer;
mod services;
mod settings;
mod sync_group;
mod target;
mod transactional;
mod txn_offset_commit;
mod unregister_broker;
mod validator;
mod write_txn_markers;

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use ringlog_controller::CommandHandler;
use ringlog_mirror::wire;
use ringlog_protocol::{ApiKey, RequestHeader, messages as m};

use client::login::LoginState;
use context::Context;
use dispatch::{Api, Call};

pub use client::Client;
pub use dispatch::{Respond, Work};
pub use error::RequestError;
pub use send_buffer::{Chunk, SendBuffer};
pub use services::Services;

/// In the order of their keys, which also puts the two busiest first.
#[rustfmt::skip]
static APIS: &[Api] = &[
    Api::new::<m::produce::ProduceRequest>(|call| call.timed(produce::handle)).overlapping(),
    Api::new::<m::fetch::FetchRequest>(|call| call.to(fetch::handle)),
    Api::new::<m::list_offsets::ListOffsetsRequest>(|call| call.to(list_offsets::handle)),
    Api::new::<m::metadata::MetadataRequest>(|call| call.answered_with::<m::metadata::EncodedMetadataResponse, _, _>(metadata::handle)),
    Api::new::<m::offset_commit::OffsetCommitRequest>(|call| call.to(offset_commit::handle)).overlapping(),
    Api::new::<m::offset_fetch::OffsetFetchRequest>(|call| call.to(offset_fetch::handle)),
    Api::new::<m::find_coordinator::FindCoordinatorRequest>(|call| call.to(find_coordinator::handle)),
    Api::new::<m::join_group::JoinGroupRequest>(|call| call.to(join_group::handle)),
    Api::new::<m::heartbeat::HeartbeatRequest>(|call| call.to(heartbeat::handle)),
    Api::new::<m::leave_group::LeaveGroupRequest>(|call| call.to(leave_group::handle)),
    Api::new::<m::sync_group::SyncGroupRequest>(|call| call.to(sync_group::handle)),
    Api::new::<m::describe_groups::DescribeGroupsRequest>(|call| call.to(describe_groups::handle)),
    Api::new::<m::list_groups::ListGroupsRequest>(|call| call.to(list_groups::handle)),
    Api::new::<m::sasl_handshake::SaslHandshakeRequest>(|call| call.to(sasl_handshake::handle)),
    Api::new::<m::api_versions::ApiVersionsRequest>(|call| call.to(api_versions::handle)),
    Api::new::<m::create_topics::CreateTopicsRequest>(|call| call.audited(create_topics::handle)),
    Api::new::<m::delete_topics::DeleteTopicsRequest>(|call| call.audited(delete_topics::handle)),
    Api::new::<m::delete_records::DeleteRecordsRequest>(|call| call.audited(delete_records::handle)),
    Api::new::<m::init_producer_id::InitProducerIdRequest>(|call| call.to(init_producer_id::handle)),
    Api::new::<m::offset_for_leader_epoch::OffsetForLeaderEpochRequest>(|call| call.to(offset_for_leader_epoch::handle)),
    Api::new::<m::add_partitions_to_txn::AddPartitionsToTxnRequest>(|call| call.to(add_partitions_to_txn::handle)),
    Api::new::<m::add_offsets_to_txn::AddOffsetsToTxnRequest>(|call| call.to(add_offsets_to_txn::handle)),
    Api::new::<m::end_txn::EndTxnRequest>(|call| call.to(end_txn::handle)),
    Api::new::<m::write_txn_markers::WriteTxnMarkersRequest>(|call| call.to(write_txn_markers::handle)).overlapping(),
    Api::new::<m::txn_offset_commit::TxnOffsetCommitRequest>(|call| call.to(txn_offset_commit::handle)),
    Api::new::<m::describe_acls::DescribeAclsRequest>(|call| call.to(describe_acls::handle)),
    Api::new::<m::create_acls::CreateAclsRequest>(|call| call.audited(create_acls::handle)),
    Api::new::<m::delete_acls::DeleteAclsRequest>(|call| call.audited(delete_acls::handle)),
    Api::new::<m::describe_configs::DescribeConfigsRequest>(|call| call.to(describe_configs::handle)),
    Api::new::<m::alter_configs::AlterConfigsRequest>(|call| call.audited(alter_configs::handle)),
    Api::new::<m::alter_replica_log_dirs::AlterReplicaLogDirsRequest>(|call| call.audited(alter_replica_log_dirs::handle)),
    Api::new::<m::describe_log_dirs::DescribeLogDirsRequest>(|call| call.to(describe_log_dirs::handle)),
    Api::new::<m::sasl_authenticate::SaslAuthenticateRequest>(|call| call.to(sasl_authenticate::handle)),
    Api::new::<m::create_partitions::CreatePartitionsRequest>(|call| call.audited(create_partitions::handle)),
    Api::new::<m::delete_groups::DeleteGroupsRequest>(|call| call.audited(delete_groups::handle)),
    Api::new::<m::elect_leaders::ElectLeadersRequest>(|call| call.audited(elect_leaders::handle)),
    Api::new::<m::incremental_alter_configs::IncrementalAlterConfigsRequest>(|call| call.audited(incremental_alter_configs::handle)),
    Api::new::<m::alter_partition_reassignments::AlterPartitionReassignmentsRequest>(|call| call.audited(alter_partition_reassignments::handle)),
    Api::new::<m::list_partition_reassignments::ListPartitionReassignmentsRequest>(|call| call.to(list_partition_reassignments::handle)),
    Api::new::<m::offset_delete::OffsetDeleteRequest>(|call| call.audited(offset_delete::handle)),
    Api::new::<m::describe_client_quotas::DescribeClientQuotasRequest>(|call| call.to(describe_client_quotas::handle)),
    Api::new::<m::alter_client_quotas::AlterClientQuotasRequest>(|call| call.audited(alter_client_quotas::handle)),
    Api::new::<m::describe_user_scram_credentials::DescribeUserScramCredentialsRequest>(|call| call.to(describe_user_scram_credentials::handle)),
    Api::new::<m::alter_user_scram_credentials::AlterUserScramCredentialsRequest>(|call| call.audited(alter_user_scram_credentials::handle)),
    Api::new::<m::describe_quorum::DescribeQuorumRequest>(|call| call.to(describe_quorum::handle)),
    Api::new::<m::describe_cluster::DescribeClusterRequest>(|call| call.to(describe_cluster::handle)),
    Api::new::<m::describe_producers::DescribeProducersRequest>(|call| call.to(describe_producers::handle)),
    Api::new::<m::unregister_broker::UnregisterBrokerRequest>(|call| call.audited(unregister_broker::handle)),
    Api::new::<m::describe_transactions::DescribeTransactionsRequest>(|call| call.to(describe_transactions::handle)),
    Api::new::<m::list_transactions::ListTransactionsRequest>(|call| call.to(list_transactions::handle)),
    Api::new::<m::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest>(|call| call.to(consumer_group_heartbeat::handle)),
    Api::new::<m::consumer_group_describe::ConsumerGroupDescribeRequest>(|call| call.to(consumer_group_describe::handle)),
    Api::new::<m::describe_topic_partitions::DescribeTopicPartitionsRequest>(|call| call.to(describe_topic_partitions::handle)),
    Api::new::<wire::AddLinkRequest>(|call| call.audited(mirror::add)),
    Api::new::<wire::AlterLinkRequest>(|call| call.audited(mirror::alter)),
    Api::new::<wire::DescribeLinksRequest>(|call| call.to(mirror::describe)),
    Api::new::<wire::InspectLinksRequest>(|call| call.to(mirror::inspect)),
    Api::new::<wire::MirrorOffsetsRequest>(|call| call.to(mirror::store_offsets)),
    Api::new::<m::describe_load::DescribeLoadRequest>(|call| call.to(describe_load::handle)),
    Api::new::<m::losses::FetchMissingRequest>(|call| call.to(fetch_missing::handle)),
    Api::new::<m::losses::DescribeLossesRequest>(|call| call.to(losses::describe)),
    Api::new::<m::losses::AcknowledgeLossesRequest>(|call| call.audited(losses::acknowledge)),
];

/// What the active controller does for any node that asks.
pub static COMMANDS: &[CommandHandler] = &[
    CommandHandler::of::<admin::Forwarded<m::create_topics::CreateTopicsRequest>>(),
    CommandHandler::of::<admin::Forwarded<m::delete_topics::DeleteTopicsRequest>>(),
    CommandHandler::of::<admin::Forwarded<m::create_acls::CreateAclsRequest>>(),
    CommandHandler::of::<admin::Forwarded<m::delete_acls::DeleteAclsRequest>>(),
    CommandHandler::of::<admin::Forwarded<m::alter_configs::AlterConfigsRequest>>(),
    CommandHandler::of::<admin::Forwarded<m::create_partitions::CreatePartitionsRequest>>(),
    CommandHandler::of::<admin::Forwarded<m::elect_leaders::ElectLeadersRequest>>(),
    CommandHandler::of::<
        admin::Forwarded<m::incremental_alter_configs::IncrementalAlterConfigsRequest>,
    >(),
    CommandHandler::of::<
        admin::Forwarded<m::alter_partition_reassignments::AlterPartitionReassignmentsRequest>,
    >(),
    CommandHandler::of::<admin::Forwarded<m::alter_client_quotas::AlterClientQuotasRequest>>(),
    CommandHandler::of::<
        admin::Forwarded<m::alter_user_scram_credentials::AlterUserScramCredentialsRequest>,
    >(),
    CommandHandler::of::<admin::Forwarded<m::unregister_broker::UnregisterBrokerRequest>>(),
    CommandHandler::of::<admin::Forwarded<m::losses::AcknowledgeLossesRequest>>(),
    CommandHandler::of::<auto_create::EnsureTopics>(),
    CommandHandler::of::<ringlog_controller::AddLink>(),
    CommandHandler::of::<ringlog_controller::AlterLink>(),
    CommandHandler::of::<ringlog_controller::FollowSource>(),
    CommandHandler::of::<ringlog_controller::AddNotices>(),
    CommandHandler::of::<ringlog_controller::AdvanceLink>(),
    CommandHandler::of::<ringlog_controller::SaveMergeCheckpoints>(),
];

/// A decoded request.
pub struct Admitted {
    pub work: Work,
    /// Whether it may start before earlier such requests of its connection have finished. Any other
    /// request runs alone, as all do in Kafka.
    pub overlaps: bool,
}

pub fn admit(
    services: &Rc<Services>,
    client: &Rc<Client>,
    frame: Bytes,
) -> Result<Admitted, RequestError> {
    let context = |version, client_id| Context {
        shard: services.shard.clone(),
        services: services.clone(),
        version,
        client: client.clone(),
        client_id,
    };
    if client.login.state() == LoginState::AuthenticatingBare {
        let work = sasl_authenticate::bare(context(0, Arc::default()), frame);
        return Ok(Admitted { work, overlaps: false });
    }
    let RequestHeader { api_key, api_version: version, correlation_id, client_id } =
        RequestHeader::decode(&frame).map_err(RequestError::Header)?;
    client.login.check(api_key)?;
    let api = APIS.iter().find(|api| api.key == api_key).ok_or(RequestError::Api(api_key))?;
    let work = if api.versions.contains(&version) {
        let context = context(version, client.intern_id(&client_id));
        (api.start)(Call { context, correlation_id, frame })?
    } else if api_key == ApiKey::API_VERSIONS {
        api_versions::unsupported(correlation_id)
    } else {
        return Err(RequestError::Version(api_key, version));
    };
    // Only Produce takes turns with the batches that are still to be sent.
    let keeps_order = api_key == ApiKey::PRODUCE || client.writes.is_empty();
    Ok(Admitted { work, overlaps: api.overlaps && keeps_order })
}
