//! A request for each use of each API, with the permissions that it needs. They run in this order.

use ringlog_protocol::batch::ProducerStamp;
use ringlog_protocol::{Float64, NodeId, ProducerEpoch, messages as m};

use super::walk::{Case, case};
use super::*;

pub const TOPIC: &str = "orders";
const GROUP: &str = "billing";
/// It has a member on the consumer protocol.
const LIVE_GROUP: &str = "live";
const TRANSACTION: &str = "ledger";

const ORDERS: On = On::Topic(TOPIC);
const BILLING: On = On::Group(GROUP);
const LEDGER: On = On::TransactionalId(TRANSACTION);
const CLUSTER: On = On::Cluster;

/// What exists before the cases run.
pub struct World {
    pub topic: Topic,
    producer: ProducerStamp,
}

impl World {
    pub fn create(admin: &mut Connection) -> Self {
        let topic = admin.create_topic(TOPIC, 1, &[]);
        admin.append(&topic, 0, &numbered(0..3));
        admin.create_topic("doomed", 1, &[]);
        admin.await_coordinators();
        let started = admin.ask(&init_producer(Some(TRANSACTION)));
        let (id, epoch) = (started.producer_id, started.producer_epoch);
        let world = Self {
            topic,
            producer: ProducerStamp { id, epoch: ProducerEpoch(epoch), base_sequence: 0 },
        };
        assert_eq!(errors_in(&started), []);
        assert_eq!(errors_in(&admin.ask(&commit(GROUP, &[&world.topic]))), []);
        assert_eq!(errors_in(&admin.ask(&subscribe(LIVE_GROUP, Some(TOPIC), None))), []);
        world
    }
}

pub fn all(world: &World) -> Vec<Case> {
    let parts = [records(world), groups(world), transactions(world), topics(), cluster(), own()];
    parts.into_iter().flatten().collect()
}

fn records(World { topic, .. }: &World) -> Vec<Case> {
    use m::describe_producers::{DescribeProducersRequest, TopicRequest};
    use m::fetch::{FetchRequest, ReplicaState};
    use m::list_offsets::*;
    use m::offset_for_leader_epoch::*;
    let fetch = topic.fetch_request([(0, 0)], 1024);
    let replica_state = ReplicaState { replica_id: 7, replica_epoch: 1 };
    let (as_node, name) = ((ClusterAction, CLUSTER), || TOPIC.to_owned());
    let offsets = ListOffsetsTopic { name: name(), partitions: vec![Default::default()] };
    let epochs = OffsetForLeaderTopic { topic: name(), partitions: vec![Default::default()] };
    let producers = TopicRequest { name: name(), partition_indexes: vec![0] };
    vec![
        case(&[(Write, ORDERS)], topic.produce_request([(0, batch(&numbered(3..4)))])).since(3),
        case(&[(Read, ORDERS)], fetch.clone()),
        case(&[as_node], FetchRequest { replica_state, ..fetch })
            .since(15)
            .denied_with(ErrorCode::TOPIC_AUTHORIZATION_FAILED)
            .ending_in(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        case(
            &[as_node],
            m::losses::FetchMissingRequest { topic_id: topic.id, ..Default::default() },
        )
        .denied_with(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
        case(&[(Describe, ORDERS)], some!(ListOffsetsRequest { topics: vec![offsets] }))
            .or(as_node),
        case(&[(Describe, ORDERS)], some!(OffsetForLeaderEpochRequest { topics: vec![epochs] }))
            .or(as_node),
        case(&[(Read, ORDERS)], DescribeProducersRequest { topics: vec![producers] }),
    ]
}

pub fn offset_fetch(World { topic, .. }: &World) -> m::offset_fetch::OffsetFetchRequest {
    use m::offset_fetch::*;
    let (name, partition_indexes) = (topic.name.clone(), vec![0]);
    let old = OffsetFetchRequestTopic { name: name.clone(), partition_indexes: vec![0] };
    let topics =
        Some(vec![OffsetFetchRequestTopics { name, topic_id: topic.id, partition_indexes }]);
    let groups =
        vec![OffsetFetchRequestGroup { group_id: GROUP.into(), topics, ..Default::default() }];
    OffsetFetchRequest {
        group_id: GROUP.into(),
        topics: Some(vec![old]),
        groups,
        require_stable: false,
    }
}

fn groups(world: &World) -> Vec<Case> {
    use m::consumer_group_describe::ConsumerGroupDescribeRequest;
    use m::delete_groups::*;
    use m::describe_groups::*;
    use m::heartbeat::*;
    use m::join_group::*;
    use m::leave_group::*;
    use m::list_groups::*;
    use m::offset_delete::*;
    use m::sync_group::*;
    let (group, live) = (|| GROUP.to_owned(), On::Group(LIVE_GROUP));
    let join = some!(JoinGroupRequest {
        group_id: "joined".into(),
        session_timeout_ms: 30_000,
        protocol_type: "consumer".into(),
        protocols: vec![some!(JoinGroupRequestProtocol { name: "range".into() })]
    });
    let deletion =
        OffsetDeleteRequestTopic { name: TOPIC.into(), partitions: vec![Default::default()] };
    let (member, unknown_member) = ([(Read, BILLING)], ErrorCode::UNKNOWN_MEMBER_ID);
    let seeing = [(Describe, BILLING)];
    vec![
        case(&seeing, find_coordinator(0, GROUP)),
        case(&[(Read, On::Group("joined"))], join).ending_in(ErrorCode::MEMBER_ID_REQUIRED),
        case(&member, some!(SyncGroupRequest { group_id: group() })).ending_in(unknown_member),
        case(&member, some!(HeartbeatRequest { group_id: group() })).ending_in(unknown_member),
        case(
            &member,
            some!(LeaveGroupRequest { group_id: group(), members: vec![Default::default()] }),
        )
        .ending_in(unknown_member),
        case(&[(Read, BILLING), (Read, ORDERS)], commit(GROUP, &[&world.topic])),
        case(&[(Describe, BILLING), (Describe, ORDERS)], offset_fetch(world)),
        case(&seeing, some!(DescribeGroupsRequest { groups: vec![group()] })),
        case(&seeing, ListGroupsRequest::default()).listing(GROUP).or((Describe, CLUSTER)),
        case(&[(Read, On::Group("new")), (Describe, ORDERS)], subscribe("new", Some(TOPIC), None)),
        case(
            &[(Describe, live), (Describe, ORDERS)],
            some!(ConsumerGroupDescribeRequest { group_ids: vec![LIVE_GROUP.into()] }),
        ),
        case(
            &[(Delete, BILLING), (Read, ORDERS)],
            OffsetDeleteRequest { group_id: group(), topics: vec![deletion] },
        ),
        case(&[(Delete, live)], DeleteGroupsRequest { groups_names: vec![LIVE_GROUP.into()] })
            .ending_in(ErrorCode::NON_EMPTY_GROUP),
    ]
}

fn init_producer(id: Option<&str>) -> m::init_producer_id::InitProducerIdRequest {
    let transactional_id = id.map(str::to_owned);
    m::init_producer_id::InitProducerIdRequest {
        transactional_id,
        transaction_timeout_ms: 900_000,
        ..Default::default()
    }
}

fn transactions(World { topic, producer }: &World) -> Vec<Case> {
    use m::add_offsets_to_txn::*;
    use m::add_partitions_to_txn::*;
    use m::describe_transactions::*;
    use m::end_txn::*;
    use m::list_transactions::*;
    use m::txn_offset_commit::*;
    use m::write_txn_markers::*;
    let (id, name) = (|| TRANSACTION.to_owned(), || TOPIC.to_owned());
    let (producer_id, producer_epoch) = (producer.id, producer.epoch);
    let topics = vec![AddPartitionsToTxnTopic { name: name(), partitions: vec![0] }];
    let add = AddPartitionsToTxnRequest {
        v3_and_below_transactional_id: id(),
        v3_and_below_producer_id: producer_id,
        v3_and_below_producer_epoch: producer_epoch.0,
        v3_and_below_topics: topics.clone(),
        transactions: vec![AddPartitionsToTxnTransaction {
            transactional_id: id(),
            producer_id,
            producer_epoch: producer_epoch.0,
            verify_only: true,
            topics,
        }],
    };
    let transactional =
        patched(&idempotent_batch(*producer, &numbered(0..1)), field::ATTRIBUTES, &[0, 0x10]);
    let mut produce = topic.produce_request([(0, transactional)]);
    produce.transactional_id = Some(id());
    let add_offsets = AddOffsetsToTxnRequest {
        transactional_id: id(),
        producer_id,
        producer_epoch: producer_epoch.0,
        group_id: GROUP.into(),
    };
    let offsets = TxnOffsetCommitRequestTopic {
        name: name(),
        topic_id: topic.id,
        partitions: vec![Default::default()],
    };
    let commit = TxnOffsetCommitRequest {
        transactional_id: id(),
        group_id: GROUP.into(),
        producer_id,
        producer_epoch: producer_epoch.0,
        topics: vec![offsets],
        ..Default::default()
    };
    let end = EndTxnRequest {
        transactional_id: id(),
        producer_id,
        producer_epoch: producer_epoch.0,
        committed: true,
    };
    let marked = WritableTxnMarkerTopic { name: name(), partition_indexes: vec![0] };
    let markers = vec![some!(WritableTxnMarker { producer_id: 777_777, topics: vec![marked] })];
    let (owning, seeing) = ((Write, LEDGER), [(Describe, LEDGER)]);
    vec![
        case(&seeing, find_coordinator(1, TRANSACTION)).since(1),
        case(&[(IdempotentWrite, CLUSTER)], init_producer(None)).or((Write, ORDERS)),
        case(&[(Write, On::TransactionalId("new"))], init_producer(Some("new"))),
        case(&[owning, (Write, ORDERS)], add.clone()).until(3),
        case(&[(ClusterAction, CLUSTER)], add).since(4),
        case(&[owning, (Write, ORDERS)], produce).since(3),
        case(&[owning, (Read, BILLING)], add_offsets),
        case(&[owning, (Read, BILLING), (Read, ORDERS)], commit),
        case(&seeing, DescribeTransactionsRequest { transactional_ids: vec![id()] }),
        case(&seeing, ListTransactionsRequest::default()).listing(TRANSACTION),
        case(&[owning], end),
        case(&[(ClusterAction, CLUSTER)], WriteTxnMarkersRequest { markers }).or((Alter, CLUSTER)),
    ]
}

fn settings(resource_type: i8, name: &str, setting: &str, on: On) -> [Case; 3] {
    use m::{alter_configs as whole, incremental_alter_configs as part};
    let (resource_name, value) = (name.to_owned(), Some("987654321000".to_owned()));
    let configs = vec![whole::AlterableConfig { name: setting.into(), value: value.clone() }];
    let replaced =
        whole::AlterConfigsResource { resource_type, resource_name: name.into(), configs };
    let configs = vec![part::AlterableConfig { name: setting.into(), config_operation: 0, value }];
    let changed = part::AlterConfigsResource { resource_type, resource_name, configs };
    [
        case(&[(DescribeConfigs, on)], describe_configs(resource_type, name, None)),
        case(
            &[(AlterConfigs, on)],
            some!(whole::AlterConfigsRequest { resources: vec![replaced] }),
        ),
        case(
            &[(AlterConfigs, on)],
            some!(part::IncrementalAlterConfigsRequest { resources: vec![changed] }),
        ),
    ]
}

fn topics() -> Vec<Case> {
    use m::create_partitions::*;
    use m::create_topics::*;
    use m::delete_records::*;
    use m::delete_topics::*;
    use m::describe_topic_partitions::*;
    use m::metadata::MetadataRequest;
    let (seeing, unborn) = ([(Describe, ORDERS)], On::Topic("unborn"));
    let creating =
        MetadataRequest { allow_auto_topic_creation: true, ..metadata_request(&["unborn"]) };
    let create = some!(CreateTopicsRequest { topics: vec![creatable("created", 1, &[])] });
    let doomed = some!(DeleteTopicState { name: Some("doomed".into()) });
    let delete =
        some!(DeleteTopicsRequest { topics: vec![doomed], topic_names: vec!["doomed".into()] });
    let grown = CreatePartitionsTopic { name: TOPIC.into(), count: 2, assignments: None };
    let cut = DeleteRecordsTopic {
        name: TOPIC.into(),
        partitions: vec![some!(DeleteRecordsPartition { offset: 1 })],
    };
    let named =
        some!(DescribeTopicPartitionsRequest { topics: vec![TopicRequest { name: TOPIC.into() }] });
    let mut cases = vec![
        case(&seeing, metadata_request(&[TOPIC])),
        case(&seeing, MetadataRequest::default()).listing(TOPIC),
        case(&[(Describe, unborn), (Create, unborn)], creating)
            .ending_in(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        case(&seeing, named),
        case(&seeing, DescribeTopicPartitionsRequest::default()).listing(TOPIC),
        // The fault is that of the settings, which the answer keeps back.
        case(&[(Create, On::Topic("created"))], create)
            .ending_in(ErrorCode::TOPIC_AUTHORIZATION_FAILED)
            .or((Create, CLUSTER)),
        case(&[(Delete, On::Topic("doomed"))], delete).or((Delete, CLUSTER)),
        case(&[(Alter, ORDERS)], some!(CreatePartitionsRequest { topics: vec![grown] })),
        case(&[(Delete, ORDERS)], DeleteRecordsRequest { topics: vec![cut], timeout_ms: 60_000 }),
    ];
    cases.extend(settings(2, TOPIC, "retention.ms", ORDERS));
    cases.extend(settings(4, "", "log.retention.ms", CLUSTER));
    cases
}

fn cluster() -> Vec<Case> {
    use m::alter_client_quotas as quotas;
    use m::alter_partition_reassignments::*;
    use m::alter_replica_log_dirs::*;
    use m::alter_user_scram_credentials::*;
    use m::describe_acls::*;
    use m::describe_log_dirs::*;
    use m::describe_quorum::*;
    use m::elect_leaders::*;
    use m::list_partition_reassignments::*;
    use m::unregister_broker::*;
    let (seeing, changing) = ([(Describe, CLUSTER)], [(Alter, CLUSTER)]);
    let listing = some!(DescribeAclsRequest {
        resource_type_filter: ANY,
        pattern_type_filter: ANY,
        operation: ANY,
        permission_type: ANY
    });
    let moved = AlterReplicaLogDirTopic { name: TOPIC.into(), partitions: vec![0] };
    let dirs = vec![AlterReplicaLogDir { path: "/nowhere".into(), topics: vec![moved] }];
    let elected = Some(vec![TopicPartitions { topic: TOPIC.into(), partitions: vec![0] }]);
    let stopped = ReassignableTopic { name: TOPIC.into(), partitions: vec![Default::default()] };
    let log = QuorumRequestTopic {
        topic_name: "__cluster_metadata".into(),
        partitions: vec![Default::default()],
    };
    let upsertions = vec![ScramCredentialUpsertion {
        name: "bob".into(),
        mechanism: 1,
        iterations: 4096,
        salt: vec![1; 16].into(),
        salted_password: vec![2; 32].into(),
    }];
    let entries = vec![quotas::EntryData {
        entity: vec![quotas::EntityData {
            entity_type: "user".into(),
            entity_name: Some("bob".into()),
        }],
        ops: vec![quotas::OpData {
            key: "producer_byte_rate".into(),
            value: Float64(1e6),
            remove: false,
        }],
    }];
    vec![
        case(&[], m::describe_cluster::DescribeClusterRequest::default()),
        case(&seeing, listing).since(1),
        case(&changing, CreateAclsRequest { creations: vec![allow((All, CLUSTER))] }),
        case(&changing, DeleteAclsRequest { filters: vec![every_acl()] }),
        case(&seeing, DescribeLogDirsRequest::default()).listing(TOPIC),
        case(&changing, AlterReplicaLogDirsRequest { dirs })
            .ending_in(ErrorCode::LOG_DIR_NOT_FOUND),
        case(&changing, some!(ElectLeadersRequest { topic_partitions: elected }))
            .ending_in(ErrorCode::ELECTION_NOT_NEEDED),
        case(&changing, some!(AlterPartitionReassignmentsRequest { topics: vec![stopped] }))
            .ending_in(ErrorCode::NO_REASSIGNMENT_IN_PROGRESS),
        case(&seeing, ListPartitionReassignmentsRequest::default()),
        case(&seeing, DescribeQuorumRequest { topics: vec![log] }),
        case(&changing, UnregisterBrokerRequest { broker_id: 77 })
            .ending_in(ErrorCode::BROKER_ID_NOT_REGISTERED),
        case(&changing, AlterUserScramCredentialsRequest { deletions: vec![], upsertions }),
        case(
            &seeing,
            m::describe_user_scram_credentials::DescribeUserScramCredentialsRequest::default(),
        ),
        case(
            &[(AlterConfigs, CLUSTER)],
            quotas::AlterClientQuotasRequest { entries, validate_only: false },
        ),
        case(
            &[(DescribeConfigs, CLUSTER)],
            m::describe_client_quotas::DescribeClientQuotasRequest::default(),
        ),
    ]
}

/// The link to be added has no source, so nothing is dialled.
fn own() -> Vec<Case> {
    use m::mirror::*;
    let (seeing, changing, as_node) =
        ([(Describe, CLUSTER)], [(Alter, CLUSTER)], [(ClusterAction, CLUSTER)]);
    let groups = vec![some!(GroupOffsets { group_id: GROUP.into() })];
    vec![
        case(&changing, AddLinkRequest::default()).ending_in(ErrorCode::INVALID_REQUEST),
        case(&changing, AlterLinkRequest::default()).ending_in(ErrorCode::RESOURCE_NOT_FOUND),
        case(&seeing, DescribeLinksRequest::default()),
        case(&as_node, InspectLinksRequest::default()),
        case(
            &as_node,
            MirrorOffsetsRequest { planner_id: NodeId(1), groups, ..Default::default() },
        ),
        case(&seeing, m::describe_load::DescribeLoadRequest::default()),
        case(&seeing, m::losses::DescribeLossesRequest::default()),
        case(&changing, m::losses::AcknowledgeLossesRequest::default()),
    ]
}
