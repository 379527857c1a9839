//! Where each administrative response keeps its error codes, so that one piece of code can route and check them all.

use ringlog_protocol::{ErrorCode, messages};

/// A response that may report errors, for the request as a whole or for each item in it.
pub trait ResponseError: Default {
    /// The first error in the response, with the broker's message if there is one.
    fn first_error(&self) -> Option<(ErrorCode, Option<&str>)> {
        None
    }
}

/// Each row gives the parts of a response that have an `error_code`, and the field for a message if they have one.
macro_rules! error_locations {
    ($($module:ident::$response:ident: |$it:ident| $parts:expr $(, $message:ident)?;)*) => {$(
        impl ResponseError for messages::$module::$response {
            fn first_error(&self) -> Option<(ErrorCode, Option<&str>)> {
                let $it = self;
                let part = $parts.into_iter().find(|part| part.error_code.is_error())?;
                Some((part.error_code, None$(.or(part.$message.as_deref()))?))
            }
        }
    )*};
}

error_locations! {
    alter_client_quotas::AlterClientQuotasResponse: |it| &it.entries, error_message;
    alter_partition_reassignments::AlterPartitionReassignmentsResponse: |it| [it], error_message;
    alter_user_scram_credentials::AlterUserScramCredentialsResponse: |it| &it.results, error_message;
    api_versions::ApiVersionsResponse: |it| [it];
    consumer_group_describe::ConsumerGroupDescribeResponse: |it| &it.groups, error_message;
    create_acls::CreateAclsResponse: |it| &it.results, error_message;
    create_partitions::CreatePartitionsResponse: |it| &it.results, error_message;
    create_topics::CreateTopicsResponse: |it| &it.topics, error_message;
    delete_acls::DeleteAclsResponse: |it| &it.filter_results, error_message;
    delete_topics::DeleteTopicsResponse: |it| &it.responses, error_message;
    describe_acls::DescribeAclsResponse: |it| [it], error_message;
    describe_client_quotas::DescribeClientQuotasResponse: |it| [it], error_message;
    describe_cluster::DescribeClusterResponse: |it| [it], error_message;
    describe_groups::DescribeGroupsResponse: |it| &it.groups, error_message;
    describe_load::DescribeLoadResponse: |it| [it];
    describe_user_scram_credentials::DescribeUserScramCredentialsResponse: |it| [it], error_message;
    elect_leaders::ElectLeadersResponse: |it| [it];
    incremental_alter_configs::IncrementalAlterConfigsResponse: |it| &it.responses, error_message;
    list_groups::ListGroupsResponse: |it| [it];
    list_partition_reassignments::ListPartitionReassignmentsResponse: |it| [it], error_message;
    losses::AcknowledgeLossesResponse: |it| [it], error_message;
    losses::DescribeLossesResponse: |it| [it];
    mirror::AddLinkResponse: |it| [&it.result], error_message;
    mirror::AlterLinkResponse: |it| [&it.result], error_message;
    mirror::DescribeLinksResponse: |it| [it];
    offset_delete::OffsetDeleteResponse: |it| [it];
    unregister_broker::UnregisterBrokerResponse: |it| [it], error_message;
}

// These describe what they can, and their errors are part of the description.
impl ResponseError for messages::describe_configs::DescribeConfigsResponse {}
impl ResponseError for messages::describe_log_dirs::DescribeLogDirsResponse {}
impl ResponseError for messages::describe_quorum::DescribeQuorumResponse {}
impl ResponseError for messages::describe_topic_partitions::DescribeTopicPartitionsResponse {}
impl ResponseError for messages::metadata::MetadataResponse {}
