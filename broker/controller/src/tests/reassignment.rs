use ringlog_metadata::OFFSETS_TOPIC;
use ringlog_protocol::{LeaderEpoch, NodeId};

use super::*;
use crate::defaults::FORMING_WAIT;

/// The replicas, and those that are being added and removed.
fn layout(rig: &Rig, key: PartitionKey) -> String {
    let PartitionState { replicas, adding, removing, .. } = rig.state(key);
    format!("{replicas:?} +{adding:?} -{removing:?}")
}

#[test]
fn old_replicas_go_only_when_all_the_new_are_in_sync_and_the_leader_goes_with_them() {
    let mut rig = Rig::new(5);
    let key = rig.create(&[1, 2, 3]);
    rig.controller.reassign(key, &[NodeId(4), NodeId(5), NodeId(3)]).unwrap();
    rig.set_isr(key, &[1, 2, 3, 4]);
    assert_eq!(layout(&rig, key), "[4, 5, 3, 1, 2] +[4, 5] -[1, 2]");
    rig.fail_over();
    rig.set_isr(key, &[1, 2, 3, 4, 5]);
    assert_eq!((rig.state(key).leader, rig.state(key).successor), (NodeId(1), NodeId(4)));
    rig.complete_transfer(key);
    assert_eq!(layout(&rig, key), "[4, 5, 3] +[] -[]");
    assert_eq!(rig.replica_sets(key), "4 [4, 5, 3] [] []");
    assert_eq!(rig.image().reassigning().chain(rig.image().partitions_on(NodeId(1))).count(), 0);
}

#[test]
fn a_reassignment_can_be_redirected_or_cancelled() {
    let mut rig = Rig::new(4);
    let key = rig.create(&[1, 2]);
    rig.controller.reassign(key, &[NodeId(1), NodeId(3)]).unwrap();
    rig.controller.reassign(key, &[NodeId(1), NodeId(4)]).unwrap();
    assert_eq!(layout(&rig, key), "[1, 4, 2] +[4] -[2]");
    rig.controller.cancel_reassignment(key).unwrap();
    assert_eq!(
        (layout(&rig, key).as_str(), rig.state(key).leader_epoch),
        ("[1, 2] +[] -[]", LeaderEpoch(2))
    );
    assert_eq!(rig.controller.cancel_reassignment(key), Err(ControllerError::NotMoving));
    for target in [&[][..], &[1, 1], &[9]] {
        assert_eq!(
            code(rig.controller.reassign(key, &NodeId::from_wire(target))),
            ErrorCode::INVALID_REPLICA_ASSIGNMENT
        );
    }
}

#[test]
fn a_reassignment_is_not_cancelled_while_only_a_new_replica_has_every_record() {
    let mut rig = Rig::new(3);
    let key = rig.create(&[1]);
    rig.controller.reassign(key, &[NodeId(2), NodeId(3)]).unwrap();
    rig.set_isr(key, &[1, 2]);
    rig.lose(&[1]);
    assert_eq!(
        code(rig.controller.cancel_reassignment(key)),
        ErrorCode::INVALID_REPLICA_ASSIGNMENT
    );
}

#[test]
fn adding_replicas_does_not_stop_writes_and_removing_them_does_not_lose_a_copy_that_is_needed() {
    let mut rig = Rig::new(3);
    let key = rig.create(&[1]);
    rig.controller.reassign(key, &[NodeId(1), NodeId(2), NodeId(3)]).unwrap();
    assert_eq!(rig.state(key).min_isr, 1);
    rig.set_isr(key, &[1, 2, 3]);
    assert_eq!(rig.state(key).min_isr, 2);
    rig.set_isr(key, &[1, 3]);
    rig.controller.reassign(key, &[NodeId(1), NodeId(2)]).unwrap();
    assert_eq!(layout(&rig, key), "[1, 2, 3] +[] -[3]");
    rig.set_isr(key, &[1, 2, 3]);
    assert_eq!(layout(&rig, key), "[1, 2] +[] -[]");
}

#[test]
fn the_offsets_topic_waits_for_a_forming_cluster_and_widens_as_brokers_join() {
    let mut rig = Rig::new(1);
    assert_eq!(code(rig.controller.ensure_topic(OFFSETS_TOPIC)), ErrorCode::LEADER_NOT_AVAILABLE);
    rig.wait(FORMING_WAIT, &[]);
    let key = rig.controller.ensure_topic(OFFSETS_TOPIC).unwrap().key(49);
    (2..=4).for_each(|id| rig.restart_uncleanly(id));
    assert_eq!(layout(&rig, key), "[1, 2, 3] +[2, 3] -[]");
}
