//! Byte-for-byte layouts of the versions that the oracle lacks: those that Kafka 4 has dropped but
//! old clients still send, and the newest.

use std::fmt::Debug;

use crate::messages::consumer_protocol::{self, ConsumerProtocolSubscription};
use crate::messages::{
    api_versions::*, create_topics::*, delete_groups::*, delete_topics::*, describe_configs::*,
    describe_log_dirs::*, offset_commit::*, offset_fetch::*, offset_for_leader_epoch::*,
    produce::*, txn_offset_commit::*, write_txn_markers::*,
};
use crate::{ErrorCode, Message};

/// `layout` is hexadecimal, with a space between fields.
#[track_caller]
fn assert_layout<M: Message + Debug>(message: &M, version: i16, layout: &str) {
    let mut bytes = Vec::new();
    message.write_to(&mut bytes, version);
    let hexadecimal: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(hexadecimal, layout.replace(' ', ""), "version {version} of {message:?}");
}

#[test]
fn produce_before_version_3_has_no_transactional_id() {
    let request = ProduceRequest { acks: 1, timeout_ms: 2, ..Default::default() };
    assert_layout(&request, 2, "0001 00000002 00000000");

    let partition = PartitionProduceResponse { index: 3, base_offset: 4, ..Default::default() };
    let topic = TopicProduceResponse {
        name: "t".into(),
        partition_responses: vec![partition],
        ..Default::default()
    };
    let response =
        ProduceResponse { responses: vec![topic], throttle_time_ms: 5, ..Default::default() };
    let common = "00000001 000174 00000001 00000003 0000 0000000000000004";
    assert_layout(&response, 0, common);
    assert_layout(&response, 1, &format!("{common} 00000005"));
    assert_layout(&response, 2, &format!("{common} ffffffffffffffff 00000005"));
}

#[test]
fn offset_commit_has_a_timestamp_only_in_version_1() {
    let partition = OffsetCommitRequestPartition {
        partition_index: 2,
        committed_offset: 3,
        commit_timestamp: 4,
        ..Default::default()
    };
    let topic = OffsetCommitRequestTopic {
        name: "t".into(),
        partitions: vec![partition],
        ..Default::default()
    };
    let request = OffsetCommitRequest {
        group_id: "g".into(),
        generation_id_or_member_epoch: 9,
        member_id: "m".into(),
        topics: vec![topic],
        ..Default::default()
    };
    let offset = "00000001 000174 00000001 00000002 0000000000000003";
    assert_layout(&request, 0, &format!("000167 {offset} ffff"));
    assert_layout(&request, 1, &format!("000167 00000009 00016d {offset} 0000000000000004 ffff"));
}

#[test]
fn offset_fetch_version_0_has_no_null_topics_and_no_overall_error() {
    let request = OffsetFetchRequest { group_id: "g".into(), ..Default::default() };
    assert_layout(&request, 0, "000167 00000000");
    assert_layout(&OffsetFetchResponse::default(), 0, "00000000");
}

#[test]
fn describe_configs_version_0_says_whether_a_value_is_the_default() {
    let entry = DescribeConfigsResourceResult {
        name: "n".into(),
        value: Some("v".into()),
        is_default: true,
        ..Default::default()
    };
    let result = DescribeConfigsResult {
        resource_type: 2,
        resource_name: "t".into(),
        configs: vec![entry],
        ..Default::default()
    };
    let response = DescribeConfigsResponse { throttle_time_ms: 0, results: vec![result] };
    assert_layout(
        &response,
        0,
        "00000000 00000001 0000 ffff 02 000174 00000001 00016e 000176 00 01 00",
    );
    assert_layout(&DescribeConfigsRequest::default(), 0, "00000000");
}

#[test]
fn create_topics_gains_validation_and_messages_in_version_1() {
    let request = CreateTopicsRequest { topics: vec![], timeout_ms: 1, validate_only: true };
    assert_layout(&request, 0, "00000000 00000001");
    assert_layout(&request, 1, "00000000 00000001 01");

    let topic = CreatableTopicResult {
        name: "t".into(),
        error_code: ErrorCode::TOPIC_ALREADY_EXISTS,
        ..Default::default()
    };
    let response = CreateTopicsResponse { throttle_time_ms: 0, topics: vec![topic] };
    assert_layout(&response, 0, "00000001 000174 0024");
    assert_layout(&response, 1, "00000001 000174 0024 ffff");
}

#[test]
fn delete_topics_version_0_has_no_throttle_time() {
    assert_layout(&DeleteTopicsResponse::default(), 0, "00000000");
}

#[test]
fn offset_for_leader_epoch_answers_with_an_epoch_from_version_1() {
    let end = EpochEndOffset { partition: 1, leader_epoch: 2, end_offset: 3, ..Default::default() };
    let topic = OffsetForLeaderTopicResult { topic: "t".into(), partitions: vec![end] };
    let response = OffsetForLeaderEpochResponse { throttle_time_ms: 0, topics: vec![topic] };
    assert_layout(&response, 0, "00000001 000174 00000001 0000 00000001 0000000000000003");
    assert_layout(&response, 1, "00000001 000174 00000001 0000 00000001 00000002 0000000000000003");
}

#[test]
fn the_newest_versions_add_their_fields_before_the_tags() {
    let request =
        ApiVersionsRequest { cluster_id: Some("c".into()), node_id: 1, ..Default::default() };
    assert_layout(&request, 5, "01 01 0263 00000001 00");

    let directory = DescribeLogDirsResult { is_cordoned: true, ..Default::default() };
    let response = DescribeLogDirsResponse { results: vec![directory], ..Default::default() };
    let unknown_size = "ffffffffffffffff";
    assert_layout(
        &response,
        5,
        &format!("00000000 0000 02 0000 01 01 {unknown_size} {unknown_size} 01 00 00"),
    );

    let group = DeletableGroupResult { error_message: Some("e".into()), ..Default::default() };
    let response = DeleteGroupsResponse { throttle_time_ms: 0, results: vec![group] };
    assert_layout(&response, 3, "00000000 02 01 0000 0265 00 00");
}

#[test]
fn committed_offsets_name_their_topic_by_id_from_version_10() {
    let (topic_id, id) = (uuid::Uuid::from_bytes([0xab; 16]), "ab".repeat(16));
    let topics = vec![OffsetCommitRequestTopic { topic_id, ..Default::default() }];
    let request = OffsetCommitRequest { topics, ..Default::default() };
    assert_layout(&request, 10, &format!("01 ffffffff 01 00 02 {id} 01 00 00"));
    let topics = vec![OffsetCommitResponseTopic { topic_id, ..Default::default() }];
    let response = OffsetCommitResponse { throttle_time_ms: 0, topics };
    assert_layout(&response, 10, &format!("00000000 02 {id} 01 00 00"));

    let topics = Some(vec![OffsetFetchRequestTopics { topic_id, ..Default::default() }]);
    let groups = vec![OffsetFetchRequestGroup { topics, ..Default::default() }];
    let request = OffsetFetchRequest { groups, ..Default::default() };
    assert_layout(&request, 10, &format!("02 01 00 ffffffff 02 {id} 01 00 00 00 00"));
    let topics = vec![OffsetFetchResponseTopics { topic_id, ..Default::default() }];
    let groups = vec![OffsetFetchResponseGroup { topics, ..Default::default() }];
    let response = OffsetFetchResponse { groups, ..Default::default() };
    assert_layout(&response, 10, &format!("00000000 02 01 02 {id} 01 00 0000 00 00"));
}

#[test]
fn a_subscription_from_a_newer_client_is_read_as_the_newest_known() {
    let subscription = ConsumerProtocolSubscription {
        topics: vec!["t".into()],
        generation_id: 4,
        ..Default::default()
    };
    let bytes = [&[0, 99], &subscription.to_versioned_bytes(3)[2..], b"more fields"].concat();
    assert_eq!(consumer_protocol::decode(&bytes), Ok((3, subscription)));
}

#[test]
fn write_txn_markers_is_rigid_in_version_0_and_has_a_transaction_version_in_2() {
    let marker = WritableTxnMarker {
        producer_id: 1,
        producer_epoch: 2,
        transaction_result: true,
        topics: vec![WritableTxnMarkerTopic { name: "t".into(), partition_indexes: vec![3] }],
        coordinator_epoch: 4,
        transaction_version: 2,
        attempt: None,
    };
    let request = WriteTxnMarkersRequest { markers: vec![marker] };
    let head = "0000000000000001 0002 01";
    let rigid = format!("00000001 {head} 00000001 000174 00000001 00000003 00000004");
    assert_layout(&request, 0, &rigid);
    assert_layout(&request, 2, &format!("02 {head} 02 0274 02 00000003 00 00000004 02 00 00"));
}

#[test]
fn txn_offset_commit_names_topics_by_id_in_version_6() {
    let (name, topic_id) = (String::from("t"), uuid::Uuid::from_u128(5));
    let id = "00000000000000000000000000000005";
    let topic = TxnOffsetCommitRequestTopic { name: name.clone(), topic_id, partitions: vec![] };
    let request = TxnOffsetCommitRequest { topics: vec![topic], ..Default::default() };
    let head = "01 01 0000000000000000 0000 ffffffff 01 00";
    assert_layout(&request, 6, &format!("{head} 02 {id} 01 00 00"));

    let topic = TxnOffsetCommitResponseTopic { name, topic_id, partitions: vec![] };
    let response = TxnOffsetCommitResponse { throttle_time_ms: 0, topics: vec![topic] };
    assert_layout(&response, 6, &format!("00000000 02 {id} 01 00 00"));
}
