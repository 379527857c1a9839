use ringlog_metadata::records::Record;
use ringlog_metadata::{ImageDelta, Scope, records};
use ringlog_protocol::{LeaderEpoch, NodeId};

use super::*;

#[test]
fn a_broker_is_fenced_until_it_has_its_own_registration_and_asking_twice_changes_nothing() {
    let mut rig = Rig::new(0);
    let registration = rig.registration(1);
    let epoch = rig.controller.register(&registration, rig.now).unwrap();
    assert_eq!(rig.controller.register(&registration, rig.now), Ok(epoch));
    let mut beat = |epoch, applied| {
        let heartbeat = Heartbeat { node_id: NodeId(1), epoch, applied, ..Default::default() };
        rig.controller.heartbeat(&heartbeat, rig.now).map(|outcome| outcome.fenced)
    };
    assert_eq!(beat(epoch, (epoch - 1).0), Ok(true));
    assert_eq!(beat(epoch - 1, epoch.0), Err(ControllerError::StaleNode(NodeId(1))));
    assert_eq!(beat(epoch, epoch.0), Ok(false));
}

#[test]
fn a_second_node_with_a_running_nodes_id_or_from_another_cluster_is_refused() {
    let mut rig = Rig::new(3);
    let stranger = Registration { directory: Uuid::max(), ..rig.registration(2) };
    let foreigner = Registration { cluster_id: Uuid::max(), ..rig.registration(4) };
    let register = |rig: &mut Rig, request| code(rig.controller.register(request, rig.now));
    assert_eq!(register(&mut rig, &foreigner), ErrorCode::INCONSISTENT_CLUSTER_ID);
    assert_eq!(register(&mut rig, &stranger), ErrorCode::DUPLICATE_BROKER_REGISTRATION);
    rig.fail_over();
    assert_eq!(register(&mut rig, &stranger), ErrorCode::DUPLICATE_BROKER_REGISTRATION);
    rig.lose(&[2]);
    assert_eq!(register(&mut rig, &stranger), ErrorCode::NONE);
}

#[test]
fn a_lost_connection_hastens_fencing_unless_the_broker_is_heard_again() {
    let mut rig = Rig::new(3);
    [1, 2].into_iter().for_each(|id| rig.controller.connection_lost(NodeId(id), rig.now));
    rig.beat(2, false);
    rig.wait(SESSION / 4, &[1, 2, 3]);
    assert_eq!([1, 2, 3].map(|id| rig.image().is_active(NodeId(id))), [false, true, true]);
}

#[test]
fn a_broker_may_stop_once_the_others_know_who_leads_in_its_place() {
    let mut rig = Rig::new(3);
    let key = rig.create(&[1, 2, 3]);
    assert!(!rig.beat(1, true).may_stop);
    assert_eq!((rig.state(key).leader, rig.state(key).successor), (NodeId(1), NodeId(2)));
    rig.complete_transfer(key);
    assert!(!rig.beat(1, true).may_stop);
    assert_eq!(rig.replica_sets(key), "2 [2, 3] [] []");
    assert_eq!(rig.submit(2, rig.proposal(key, &[1, 2, 3])), ErrorCode::INELIGIBLE_REPLICA);
    rig.beat(2, false);
    assert!(!rig.beat(1, true).may_stop);
    rig.beat(3, false);
    assert!(rig.beat(1, true).may_stop);
    assert!(rig.beat(1, false).fenced, "a late heartbeat does not bring it back");
}

#[test]
fn a_leader_that_never_yields_is_replaced_in_time_for_its_stop() {
    let mut rig = Rig::new(3);
    let key = rig.create(&[1, 2, 3]);
    rig.beat(1, true);
    rig.wait(SESSION / 2, &[]);
    rig.beat(1, true);
    assert_eq!(
        (rig.replica_sets(key).as_str(), rig.state(key).successor),
        ("2 [2, 3] [] []", NodeId::NONE)
    );
}

#[test]
fn the_only_replica_leads_until_it_stops_and_again_when_it_is_back() {
    let mut rig = Rig::new(2);
    let key = rig.create(&[1]);
    rig.beat(1, true);
    assert_eq!(rig.replica_sets(key), "1 [1] [] []");
    rig.beat(2, false);
    assert!(rig.beat(1, true).may_stop);
    assert_eq!(rig.replica_sets(key), "-1 [] [1] []");
    rig.restart_cleanly(1);
    rig.restart_uncleanly(1);
    assert_eq!(
        (rig.replica_sets(key).as_str(), rig.state(key).leader_epoch),
        ("1 [1] [] []", LeaderEpoch(4))
    );
}

#[test]
fn a_node_that_is_alone_restarts_with_one_record_and_is_never_fenced() {
    let mut rig = Rig::new(0);
    rig.controller.config.voters = 1;
    rig.restart_uncleanly(1);
    let key = rig.create(&[1]);
    rig.fail_over();
    rig.restart_uncleanly(1);
    rig.wait(SESSION * 9, &[1]);
    assert!(matches!(rig.controller.take_records()[..], [Record::Broker(_)]));
    rig.restart_uncleanly(2);
    rig.controller.tick(rig.now);
    assert_eq!((rig.state(key).leader, rig.state(key).leader_epoch), (NodeId(1), LeaderEpoch(0)));
}

#[test]
fn only_a_broker_that_is_down_can_be_unregistered_and_then_nothing_waits_for_it() {
    let mut rig = Rig::new(3);
    let key = rig.create(&[1, 2]);
    assert_eq!(code(rig.controller.unregister(NodeId(2))), ErrorCode::INVALID_REQUEST);
    rig.lose(&[1, 2]);
    rig.restart_uncleanly(1);
    rig.report_log(key, 1, 0, 7);
    assert_eq!(rig.replica_sets(key), "-1 [] [2] [1]");
    rig.controller.unregister(NodeId(2)).unwrap();
    assert_eq!(rig.replica_sets(key), "1 [1] [] []");
    assert_eq!(code(rig.controller.unregister(NodeId(2))), ErrorCode::BROKER_ID_NOT_REGISTERED);
}

#[test]
fn partitions_follow_the_strictest_minimum_of_any_broker_up_to_their_replicas() {
    let mut rig = Rig::new(3);
    let key = rig.create(&[1, 2, 3]);
    assert_eq!(rig.state(key).min_isr, 2);
    rig.start(4, |registration| registration.min_insync_replicas = 5);
    assert_eq!(rig.state(key).min_isr, 3);
    let cluster = ConfigResource::Brokers(Scope::Cluster);
    rig.controller.edit_settings(&cluster, set("min.insync.replicas", 1)).unwrap();
    assert_eq!(rig.state(key).min_isr, 1);
    rig.configure("min.insync.replicas", 2);
    assert_eq!(rig.state(key).min_isr, 2);
}

#[test]
fn no_two_blocks_of_producer_ids_overlap_even_across_a_failover() {
    let mut rig = Rig::new(1);
    let first = rig.controller.allocate_producer_ids();
    rig.fail_over();
    assert!(!first.is_empty() && rig.controller.allocate_producer_ids().start >= first.end);
}

#[test]
fn a_failover_touches_only_the_lost_brokers_partitions_and_replays_alike() {
    let mut rig = Rig::new(20);
    let topic = rig.controller.create_topic(spread("t", 1000, 3)).unwrap();
    let (before, _) = (rig.image().clone(), rig.controller.take_records());
    rig.lose(&[7]);
    let records = rig.controller.take_records();
    let held: Vec<_> =
        topic.keys().filter(|&key| rig.state(key).replicas.contains(&NodeId(7))).collect();
    assert_eq!((held.len(), records.len()), (150, 151));
    let changes = ImageDelta::between(&before, rig.image(), &records);
    assert_eq!(changes, ImageDelta { partitions: held, brokers: true, ..ImageDelta::default() });

    for (mut image, records) in
        [(before.clone(), records), (empty_image(&[]), rig.image().snapshot())]
    {
        let stored = records::decode(&records::encode(&records)).unwrap();
        stored.iter().for_each(|record| image.apply(record).unwrap());
        assert_eq!(image.snapshot(), rig.image().snapshot());
        assert_eq!(ImageDelta::across(&before, &image).partitions, changes.partitions);
        assert_eq!(image.imbalanced().count(), 50);
    }
}
