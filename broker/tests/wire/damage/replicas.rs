//! Damage to some of three replicas.

use super::*;

/// 1,000 records on three nodes that have stopped cleanly, node 1 last and as the leader.
fn stopped(segment_bytes: &str) -> (Cluster, Topic) {
    let mut cluster = Cluster::with(EAGER_SCRUBBER);
    let topic = cluster.create_topic_on("t", &VOTERS, &[("segment.bytes", segment_bytes)]);
    fill(&mut cluster.connect(1), &topic);
    [3, 2, 1].into_iter().for_each(|id| cluster.stop(id));
    (cluster, topic)
}

/// All three come to hold every record, with no command given.
#[track_caller]
fn assert_repaired(mut cluster: Cluster, topic: &Topic) {
    let leader = || cluster.connect(cluster.await_leader(topic, 0).leader);
    assert_eq!(offsets(&consume(leader, topic, 0, 1000)), Vec::from_iter(0..1000));
    for id in VOTERS {
        eventually(&format!("node {id} has every batch"), || {
            let stored = cluster.node(id).segment_bytes("t", 0);
            let sound = batch::batches(&stored).flatten().filter(|it| it.verify_checksum().is_ok());
            sound.map(|it| it.header().base_offset().0).eq((0..1000).step_by(100))
        });
    }
    await_status(cluster.node(1), 0, "0 under-replicated");
}

#[test]
fn a_replica_that_is_shorter_than_at_its_clean_stop_cuts_no_other() {
    let faults: [fn(&Broker, &Topic); 4] = [
        |node, topic| corrupt(node, topic, 999),
        |node, _| fs::write(only(node.partition_files("t", 0, ".log")), []).unwrap(),
        |node, _| fs::remove_file(only(node.partition_files("t", 0, ".log"))).unwrap(),
        |node, _| {
            node.partition_files("t", 0, "").iter().for_each(|it| fs::remove_file(it).unwrap())
        },
    ];
    for fault in faults {
        let (mut cluster, topic) = stopped("1000000");
        fault(cluster.node(1), &topic);
        cluster.launch(&VOTERS);
        assert_repaired(cluster, &topic);
    }
}

#[test]
fn followers_keep_their_committed_records_from_a_leader_that_cannot_know_it_is_short() {
    let mut cluster = Cluster::with(&[("broker.session.timeout.ms", "600000")]);
    let topic = cluster.create_topic_on("t", &[1, 2], &[("min.insync.replicas", "1")]);
    fill(&mut cluster.connect(1), &topic);
    cluster.connect(1).append(&topic, 0, &numbered(1000..1001));
    [2, 1].into_iter().for_each(|id| cluster.stop(id));
    let node = cluster.node(1);
    fs::remove_file(node.data_dir().join("ringlog.ends")).unwrap();
    let _ = fs::remove_file(node.data_dir().join("ringlog.reached"));
    node.partition_files("t", 0, "").iter().for_each(|it| fs::remove_file(it).unwrap());
    cluster.launch(&[1, 2]);
    cluster.await_in_sync(&topic);
    assert_eq!(cluster.connect_to_leader(&topic, 0).read_all(&topic, 0).len(), 1001);
}

#[test]
fn only_the_damaged_part_is_fetched_again() {
    let (mut cluster, topic) = stopped("1000000");
    corrupt(cluster.node(1), &topic, 450);
    cluster.launch(&VOTERS);
    cluster.node(1).await_log("t-0 has offsets 400 to 499 again");
    assert_repaired(cluster, &topic);
}

#[test]
fn replicas_that_are_all_damaged_in_different_places_repair_each_other() {
    let (mut cluster, topic) = stopped("8000");
    for id in VOTERS {
        let node = cluster.node(id);
        fs::remove_file(&node.partition_files("t", 0, ".log")[id as usize - 1]).unwrap();
    }
    cluster.launch(&VOTERS);
    assert_repaired(cluster, &topic);
}

#[test]
fn a_partition_waits_for_its_only_sound_copy() {
    let (mut cluster, topic) = stopped("8000");
    for id in [1, 2] {
        fs::remove_file(&cluster.node(id).partition_files("t", 0, ".log")[1]).unwrap();
    }
    cluster.launch(&[1, 2]);
    await_status(cluster.node(1), 2, "which may have records that the others lost: 3");
    cluster.launch(&[3]);
    assert_repaired(cluster, &topic);
}

#[test]
fn what_every_replica_has_lost_is_named() {
    let (mut cluster, topic) = stopped("1000000");
    for id in VOTERS {
        [250, 999].into_iter().for_each(|offset| corrupt(cluster.node(id), &topic, offset));
    }
    cluster.launch(&VOTERS);
    let leader = || cluster.connect(cluster.await_leader(&topic, 0).leader);
    assert_eq!(offsets(&consume(leader, &topic, 0, 1000)), without(0..900, 200..300));
    await_status(cluster.node(2), 2, "t-0 has lost offsets 200 to 299, 900 to 999\n");
    cluster.await_in_sync(&topic);
    cluster.node(3).run("cluster acknowledge --yes").exits(0);
    await_status(cluster.node(1), 0, "0 under-replicated");
}
