//! The list of APIs, for tests and fuzzing.

/// Calls `$action!(module, Request, Response)` for every one of Kafka's APIs that is declared here.
#[macro_export]
macro_rules! for_every_api {
    ($action:ident) => {
        $action!(add_offsets_to_txn, AddOffsetsToTxnRequest, AddOffsetsToTxnResponse);
        $action!(add_partitions_to_txn, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse);
        $action!(alter_client_quotas, AlterClientQuotasRequest, AlterClientQuotasResponse);
        $action!(alter_configs, AlterConfigsRequest, AlterConfigsResponse);
        $action!(
            alter_partition_reassignments,
            AlterPartitionReassignmentsRequest,
            AlterPartitionReassignmentsResponse
        );
        $action!(alter_replica_log_dirs, AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse);
        $action!(
            alter_user_scram_credentials,
            AlterUserScramCredentialsRequest,
            AlterUserScramCredentialsResponse
        );
        $action!(api_versions, ApiVersionsRequest, ApiVersionsResponse);
        $action!(
            consumer_group_describe,
            ConsumerGroupDescribeRequest,
            ConsumerGroupDescribeResponse
        );
        $action!(
            consumer_group_heartbeat,
            ConsumerGroupHeartbeatRequest,
            ConsumerGroupHeartbeatResponse
        );
        $action!(create_acls, CreateAclsRequest, CreateAclsResponse);
        $action!(create_partitions, CreatePartitionsRequest, CreatePartitionsResponse);
        $action!(create_topics, CreateTopicsRequest, CreateTopicsResponse);
        $action!(delete_acls, DeleteAclsRequest, DeleteAclsResponse);
        $action!(delete_groups, DeleteGroupsRequest, DeleteGroupsResponse);
        $action!(delete_records, DeleteRecordsRequest, DeleteRecordsResponse);
        $action!(delete_topics, DeleteTopicsRequest, DeleteTopicsResponse);
        $action!(describe_acls, DescribeAclsRequest, DescribeAclsResponse);
        $action!(describe_client_quotas, DescribeClientQuotasRequest, DescribeClientQuotasResponse);
        $action!(describe_cluster, DescribeClusterRequest, DescribeClusterResponse);
        $action!(describe_configs, DescribeConfigsRequest, DescribeConfigsResponse);
        $action!(describe_groups, DescribeGroupsRequest, DescribeGroupsResponse);
        $action!(describe_log_dirs, DescribeLogDirsRequest, DescribeLogDirsResponse);
        $action!(describe_producers, DescribeProducersRequest, DescribeProducersResponse);
        $action!(describe_quorum, DescribeQuorumRequest, DescribeQuorumResponse);
        $action!(
            describe_topic_partitions,
            DescribeTopicPartitionsRequest,
            DescribeTopicPartitionsResponse
        );
        $action!(describe_transactions, DescribeTransactionsRequest, DescribeTransactionsResponse);
        $action!(
            describe_user_scram_credentials,
            DescribeUserScramCredentialsRequest,
            DescribeUserScramCredentialsResponse
        );
        $action!(elect_leaders, ElectLeadersRequest, ElectLeadersResponse);
        $action!(end_txn, EndTxnRequest, EndTxnResponse);
        $action!(fetch, FetchRequest, FetchResponse);
        $action!(find_coordinator, FindCoordinatorRequest, FindCoordinatorResponse);
        $action!(heartbeat, HeartbeatRequest, HeartbeatResponse);
        $action!(
            incremental_alter_configs,
            IncrementalAlterConfigsRequest,
            IncrementalAlterConfigsResponse
        );
        $action!(init_producer_id, InitProducerIdRequest, InitProducerIdResponse);
        $action!(join_group, JoinGroupRequest, JoinGroupResponse);
        $action!(leave_group, LeaveGroupRequest, LeaveGroupResponse);
        $action!(list_groups, ListGroupsRequest, ListGroupsResponse);
        $action!(list_offsets, ListOffsetsRequest, ListOffsetsResponse);
        $action!(
            list_partition_reassignments,
            ListPartitionReassignmentsRequest,
            ListPartitionReassignmentsResponse
        );
        $action!(list_transactions, ListTransactionsRequest, ListTransactionsResponse);
        $action!(metadata, MetadataRequest, MetadataResponse);
        $action!(offset_commit, OffsetCommitRequest, OffsetCommitResponse);
        $action!(offset_delete, OffsetDeleteRequest, OffsetDeleteResponse);
        $action!(offset_fetch, OffsetFetchRequest, OffsetFetchResponse);
        $action!(
            offset_for_leader_epoch,
            OffsetForLeaderEpochRequest,
            OffsetForLeaderEpochResponse
        );
        $action!(produce, ProduceRequest, ProduceResponse);
        $action!(sasl_authenticate, SaslAuthenticateRequest, SaslAuthenticateResponse);
        $action!(sasl_handshake, SaslHandshakeRequest, SaslHandshakeResponse);
        $action!(sync_group, SyncGroupRequest, SyncGroupResponse);
        $action!(txn_offset_commit, TxnOffsetCommitRequest, TxnOffsetCommitResponse);
        $action!(unregister_broker, UnregisterBrokerRequest, UnregisterBrokerResponse);
        $action!(write_txn_markers, WriteTxnMarkersRequest, WriteTxnMarkersResponse);
    };
}
