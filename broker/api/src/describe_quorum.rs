//! DescribeQuorum, versions 0 to 2.
//!
//! - Any node answers, with the active controller's view.
//! - The only partition that has a quorum is `__cluster_metadata-0`, and the request must name just that.
//! - An offset counts entries of the metadata log, each of which may hold several records.

use ringlog_authorizer::{Operation, Resource};
use ringlog_common::clock::now_ms;
use ringlog_config::QuorumConfig;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::describe_quorum::{
    DescribeQuorumRequest, DescribeQuorumResponse, QuorumListener, QuorumNode, QuorumPartition,
    QuorumReplica, QuorumTopic,
};
use ringlog_quorum::{MemberDescription, QuorumDescription};

use super::Context;

const METADATA_TOPIC: &str = "__cluster_metadata";

pub(super) async fn handle(
    context: Context,
    request: DescribeQuorumRequest,
) -> DescribeQuorumResponse {
    let refused = |error_code, message: String| DescribeQuorumResponse {
        error_code,
        error_message: Some(message),
        ..Default::default()
    };
    if let Err(denied) = context.require(Operation::Describe, Resource::Cluster) {
        return refused(denied.code(), denied.to_string());
    }
    let names_the_log = matches!(&request.topics[..], [topic] if topic.topic_name == METADATA_TOPIC
        && matches!(&topic.partitions[..], [partition] if partition.partition_index == 0));
    if !names_the_log {
        let message = format!("only {METADATA_TOPIC}-0 has a quorum");
        return refused(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, message);
    }
    let shard = &context.shard;
    let asked = shard.remote(|reply| shard.controller().describe_quorum(|found| reply.send(found)));
    match asked.await {
        Ok(description) => DescribeQuorumResponse {
            topics: vec![QuorumTopic {
                topic_name: METADATA_TOPIC.to_owned(),
                partitions: vec![partition(&description)],
            }],
            nodes: nodes(&shard.config().quorum),
            ..Default::default()
        },
        Err(_) => refused(ErrorCode::REQUEST_TIMED_OUT, "no active controller answered".to_owned()),
    }
}

fn partition(description: &QuorumDescription) -> QuorumPartition {
    let now_ms = now_ms();
    let timestamp = |ms_ago: i64| if ms_ago < 0 { -1 } else { now_ms - ms_ago };
    let replica = |member: &MemberDescription| QuorumReplica {
        replica_id: member.node_id.0,
        replica_directory_id: member.disk,
        log_end_offset: member.stored,
        last_fetch_timestamp: timestamp(member.heard_ms_ago),
        last_caught_up_timestamp: timestamp(member.caught_up_ms_ago),
    };
    let replicas = |is_voter| {
        description
            .members
            .iter()
            .filter(|member| member.is_voter == is_voter)
            .map(replica)
            .collect()
    };
    QuorumPartition {
        leader_id: description.leader_id.0,
        leader_epoch: i32::try_from(description.term).unwrap_or(i32::MAX),
        high_watermark: description.committed,
        current_voters: replicas(true),
        observers: replicas(false),
        ..Default::default()
    }
}

fn nodes(config: &QuorumConfig) -> Vec<QuorumNode> {
    let name = config.listener.as_ref().map_or("CONTROLLER", |listener| &listener.name);
    (config.voters.iter())
        .map(|voter| QuorumNode {
            node_id: voter.id.0,
            listeners: vec![QuorumListener {
                name: name.to_owned(),
                host: voter.host.clone(),
                port: voter.port,
            }],
        })
        .collect()
}
