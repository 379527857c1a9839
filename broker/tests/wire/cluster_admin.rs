//! What three nodes say of their cluster, and the requests that change who holds and leads its partitions.

use ringlog_protocol::messages::alter_partition_reassignments::*;
use ringlog_protocol::messages::describe_cluster::DescribeClusterRequest;
use ringlog_protocol::messages::describe_topic_partitions::DescribeTopicPartitionsRequest;
use ringlog_protocol::messages::elect_leaders::*;
use ringlog_protocol::messages::find_coordinator::FindCoordinatorRequest;
use ringlog_protocol::messages::list_partition_reassignments::*;
use ringlog_protocol::messages::unregister_broker::UnregisterBrokerRequest;

use crate::support::*;

const QUICK_RETURN: &[(&str, &str)] = &[("leader.imbalance.check.interval.seconds", "1")];

fn reassignment(
    name: &str,
    index: i32,
    target: Option<&[i32]>,
) -> AlterPartitionReassignmentsRequest {
    let partitions =
        vec![ReassignablePartition { partition_index: index, replicas: target.map(Vec::from) }];
    let topics = vec![ReassignableTopic { name: name.to_owned(), partitions }];
    AlterPartitionReassignmentsRequest { topics, ..Default::default() }
}

fn alter(client: &mut Connection, request: AlterPartitionReassignmentsRequest) -> ErrorCode {
    only(only(client.ask(&request).responses).partitions).error_code
}

fn elect(client: &mut Connection, election_type: i8, name: &str) -> ErrorCode {
    let topic_partitions =
        Some(vec![TopicPartitions { topic: name.to_owned(), partitions: vec![0] }]);
    let response =
        client.ask(&ElectLeadersRequest { election_type, topic_partitions, ..Default::default() });
    only(only(response.replica_election_results).partition_result).error_code
}

#[test]
fn every_node_names_the_same_brokers_and_coordinators() {
    let mut cluster = Cluster::start();
    let coordinator_keys: Vec<_> = ["a", "b", "c"].map(String::from).into();
    let request = FindCoordinatorRequest { coordinator_keys, ..Default::default() };
    let answers = VOTERS.map(|id| cluster.connect(id).ask(&request).coordinators);
    assert!(answers.iter().all(|answer| *answer == answers[0]), "{answers:?}");
    let mut coordinators: Vec<_> = answers[0].iter().map(|it| (it.node_id, it.port)).collect();
    coordinators.sort_unstable();
    let nodes = VOTERS.map(|id| (id, i32::from(cluster.node(id).address().port())));
    assert_eq!(coordinators, nodes);

    for id in VOTERS {
        let view = cluster.connect(id).ask(&metadata_request(&["__consumer_offsets"]));
        assert_eq!(view.brokers.iter().map(|it| (it.node_id, it.port)).collect::<Vec<_>>(), nodes);
        assert_eq!(view.controller_id, id);
        assert!(only(view.topics).partitions.iter().all(|it| it.replica_nodes.len() == 3));
    }
}

#[test]
fn a_stopped_node_shows_as_fenced_and_its_partition_as_offline_until_it_is_unregistered() {
    let mut cluster = Cluster::start();
    cluster.create_topic_on("t", &[3], &[]);
    let mut client = cluster.connect(1);
    let unregister =
        |client: &mut Connection| client.ask(&UnregisterBrokerRequest { broker_id: 3 }).error_code;
    assert_eq!(unregister(&mut client), ErrorCode::INVALID_REQUEST);
    cluster.stop(3);
    cluster.await_brokers(&[1, 2]);

    let listed = only(only(client.ask(&metadata_request(&["t"])).topics).partitions);
    assert_eq!(
        (listed.error_code, listed.leader_id, listed.offline_replicas),
        (ErrorCode::LEADER_NOT_AVAILABLE, -1, vec![3])
    );
    let described =
        only(only(client.ask(&DescribeTopicPartitionsRequest::default()).topics).partitions);
    assert_eq!((described.isr_nodes, described.eligible_leader_replicas), (vec![], Some(vec![3])));
    assert_eq!(elect(&mut client, UNCLEAN, "t"), ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE);

    let fenced = |client: &mut Connection| -> Vec<_> {
        let request = DescribeClusterRequest { include_fenced_brokers: true, ..Default::default() };
        client.ask(&request).brokers.iter().map(|broker| broker.is_fenced).collect()
    };
    assert_eq!(fenced(&mut client), [false, false, true]);
    assert_eq!(unregister(&mut client), ErrorCode::NONE);
    assert_eq!(fenced(&mut client), [false, false]);
    assert_eq!(unregister(&mut client), ErrorCode::BROKER_ID_NOT_REGISTERED);
}

#[test]
fn a_partition_moves_with_its_records_and_a_move_that_is_stuck_can_be_cancelled() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_topic_on("t", &[1], &[]);
    cluster.connect_to_leader(&topic, 0).append(&topic, 0, &numbered(0..10));
    let mut client = cluster.connect(2);
    let rigid = AlterPartitionReassignmentsRequest {
        allow_replication_factor_change: false,
        ..reassignment("t", 0, Some(&[2, 3]))
    };
    for (request, expected) in [
        (reassignment("missing", 0, Some(&[1])), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        (reassignment("t", 1, Some(&[1])), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        (reassignment("t", 0, Some(&[9])), ErrorCode::INVALID_REPLICA_ASSIGNMENT),
        (reassignment("t", 0, None), ErrorCode::NO_REASSIGNMENT_IN_PROGRESS),
        (rigid, ErrorCode::INVALID_REPLICATION_FACTOR),
        (reassignment("t", 0, Some(&[2])), ErrorCode::NONE),
    ] {
        assert_eq!(alter(&mut client, request), expected);
    }
    cluster.await_placements(&topic, "it has moved", |all| all[0].replicas == [2]);
    assert_eq!(cluster.connect_to_leader(&topic, 0).read_all(&topic, 0).len(), 10);
    eventually("the old replica is deleted", || !cluster.node(1).data_dir().join("t-0").exists());

    cluster.stop(3);
    assert_eq!(alter(&mut client, reassignment("t", 0, Some(&[3]))), ErrorCode::NONE);
    let moving =
        only(only(client.ask(&ListPartitionReassignmentsRequest::default()).topics).partitions);
    assert_eq!(
        [moving.replicas, moving.adding_replicas, moving.removing_replicas],
        [vec![3, 2], vec![3], vec![2]]
    );
    assert_eq!(alter(&mut client, reassignment("t", 0, None)), ErrorCode::NONE);
    assert_eq!(client.ask(&ListPartitionReassignmentsRequest::default()).topics, []);
    assert_eq!(cluster.await_in_sync(&topic)[0].replicas, [2]);
}

#[test]
fn an_election_brings_in_the_preferred_leader() {
    let cluster = Cluster::with(&[("auto.leader.rebalance.enable", "false")]);
    let topic = cluster.create_topic_on("t", &[1, 2, 3], &[]);
    let mut client = cluster.connect(3);
    assert_eq!(elect(&mut client, PREFERRED, "t"), ErrorCode::ELECTION_NOT_NEEDED);
    assert_eq!(elect(&mut client, UNCLEAN, "t"), ErrorCode::ELECTION_NOT_NEEDED);
    assert_eq!(elect(&mut client, 7, "t"), ErrorCode::INVALID_REQUEST);
    assert_eq!(elect(&mut client, PREFERRED, "missing"), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!(alter(&mut client, reassignment("t", 0, Some(&[2, 1, 3]))), ErrorCode::NONE);
    assert_eq!(cluster.await_leader(&topic, 0).leader, 1);

    let of_all = only(client.call(0, &ElectLeadersRequest::default()).replica_election_results);
    assert_eq!((&*of_all.topic, only(of_all.partition_result).error_code), ("t", ErrorCode::NONE));
    assert_eq!(cluster.await_leader(&topic, 0).leader, 2);
}

#[test]
fn a_replica_that_lags_leads_only_once_unclean_elections_are_enabled() {
    let mut cluster = Cluster::with(&[("min.insync.replicas", "1")]);
    cluster.add_broker(4);
    cluster.launch(&[4]);
    cluster.await_brokers(&[1, 2, 3, 4]);
    let topic = cluster.create_topic_on("t", &[4, 3], &[]);
    cluster.connect_to_leader(&topic, 0).append(&topic, 0, &numbered(0..3));
    cluster.stop(3);
    cluster.connect_to_leader(&topic, 0).append(&topic, 0, &numbered(3..5));
    cluster.stop(4);
    cluster.launch(&[3]);
    cluster.await_brokers(&VOTERS);
    cluster.await_placements(&topic, "it is offline", |all| all[0].leader == -1);

    cluster.connect(1).alter_topic(&topic, "unclean.leader.election.enable", "true");
    assert_eq!(cluster.connect_to_leader(&topic, 0).read_all(&topic, 0).len(), 3);
}

#[test]
fn after_a_power_cut_the_one_replica_that_kept_its_records_leads() {
    let mut cluster = Cluster::with(QUICK_RETURN);
    let topic = cluster.create_topic_on("t", &[1, 2, 3], &[("write.caching", "true")]);
    cluster.connect_to_leader(&topic, 0).append(&topic, 0, &numbered(0..10));
    VOTERS.into_iter().for_each(|id| cluster.pause(id));
    VOTERS.into_iter().for_each(|id| cluster.kill(id));
    for id in [1, 2] {
        cluster.node(id).lose_journals();
        std::fs::write(only(cluster.node(id).partition_files("t", 0, ".log")), []).unwrap();
    }
    cluster.launch(&VOTERS);
    cluster.await_placements(&topic, "it has recovered", |all| {
        all[0].leader_epoch > 0 && all[0].leader == 1 && all[0].isr == VOTERS
    });
    assert_eq!(cluster.connect_to_leader(&topic, 0).read_all(&topic, 0).len(), 10);
}

#[test]
fn a_leader_that_comes_back_on_an_empty_disk_leads_only_once_it_has_the_records_again() {
    let mut cluster = Cluster::with(QUICK_RETURN);
    let topic = cluster.create_topic_on("t", &[3, 1, 2], &[]);
    cluster.connect_to_leader(&topic, 0).append(&topic, 0, &numbered(0..10));
    cluster.kill(3);
    cluster.wipe(3);
    cluster.launch(&[3]);
    cluster.await_placements(&topic, "it leads again", |all| {
        all[0].leader_epoch > 0 && all[0].leader == 3
    });
    assert_eq!(cluster.connect_to_leader(&topic, 0).read_all(&topic, 0).len(), 10);
}

#[test]
fn a_new_epoch_of_the_same_leader_ends_the_wait_of_its_consumers() {
    let cluster = Cluster::with(&[("shards", "4")]);
    let topic = cluster.create_topic_on("t", &[1, 2, 3], &[]);
    for (leader_epoch, replicas) in [(0, &[1, 2][..]), (1, &[1])] {
        let mut request = topic.fetch_request([(0, 0)], 1000);
        request.topics[0].partitions[0].current_leader_epoch = leader_epoch;
        request.max_wait_ms = FOR_EVER_MS;
        let mut consumers = [(); 4].map(|()| cluster.connect(1));
        let pending = consumers.each_mut().map(|consumer| consumer.send(12, &request));
        consumers[3].assert_quiet();

        let shrink = reassignment("t", 0, Some(replicas));
        assert_eq!(alter(&mut cluster.connect(1), shrink), ErrorCode::NONE);
        for (consumer, pending) in consumers.iter_mut().zip(pending) {
            let answer = only(fetched(consumer.receive(pending)));
            assert_eq!(answer.error_code, ErrorCode::FENCED_LEADER_EPOCH);
        }
        cluster.await_placements(&topic, "all know of it", |all| all[0].replicas == replicas);
    }
}
