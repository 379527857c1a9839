//! File systems that have no space or no inodes left.

use std::fs;

use ringlog_protocol::messages::create_topics::CreateTopicsRequest;

use super::*;

#[test]
fn a_node_whose_disk_fills_hands_over_serves_what_only_it_has_and_comes_back() {
    let Some(disk) = LoopDisk::mount(32, &[]) else { return };
    let disks = [disk];
    let mut cluster = cluster_on(&disks);
    let (shared, own) =
        (cluster.create_topic("t", 3, &[]), cluster.create_topic_on("own", &[1], &[]));
    cluster.connect(1).append(&own, 0, &records(0..10));

    disks[0].fill();
    write_without_the_first(&cluster, &shared, 0, Instant::now());
    let said = await_status(cluster.node(1), "The disk of node 1 is full");
    assert!(!said.contains("controller: node 1"), "{said}");
    let (status, body) = health(cluster.node(1));
    assert!(status == 200 && body.contains("the disk is full"), "{status} {body}");

    cluster.stop(1);
    disks[0].fill();
    cluster.launch(&[1]);
    let mut client = cluster.connect_to_leader(&own, 0);
    assert_eq!(client.read_all(&own, 0), records(0..10));
    assert_eq!(client.delete_records(&own, 0, 5), Ok(5));

    disks[0].empty();
    await_health(cluster.node(2));
}

#[test]
fn a_cluster_whose_disks_are_all_full_can_be_restarted_again_and_again_and_emptied() {
    let disks: Option<Vec<_>> =
        VOTERS.iter().map(|_| LoopDisk::mount(48, &["-N", "8000"])).collect();
    let Some(disks) = disks else { return };
    let mut cluster = cluster_on(&disks);
    let wide = cluster.create_topic("wide", 400, &[]);
    let [aging, doomed] = ["aging", "doomed"].map(|name| {
        let topic = cluster.create_topic(name, 1, &[("segment.bytes", "1048576")]);
        let mut leader = cluster.connect_to_leader(&topic, 0);
        (0..8).for_each(|seed| _ = leader.append(&topic, 0, &[Record::of(noise(seed, 500_000))]));
        topic
    });
    disks.iter().for_each(LoopDisk::fill);
    await_status(cluster.node(1), "The disk of node 3 is full");

    // Each round changes every partition several times, and all of them far more than the journal's reserve holds.
    for round in 0..4 {
        for id in VOTERS {
            if round % 2 == 0 { cluster.stop(id) } else { cluster.kill(id) }
        }
        disks.iter().for_each(LoopDisk::fill);
        cluster.launch(&VOTERS);
        cluster.await_placements(&wide, "all are led", |all| all.iter().all(|it| it.leader >= 0));
    }
    cluster.await_leader(&aging, 0);
    cluster.connect(2).alter_topic(&aging, "retention.bytes", "1");
    await_health(cluster.node(1));

    disks.iter().for_each(LoopDisk::fill);
    await_status(cluster.node(1), "The disk of node 3 is full");
    cluster.connect(3).delete_topic(&doomed);
    await_health(cluster.node(1));
    cluster.connect_to_leader(&wide, 7).append(&wide, 7, &records(0..1));
}

#[test]
fn without_inodes_a_new_topic_is_refused_with_the_cause_and_little_is_logged() {
    let Some(disk) = LoopDisk::mount(16, &["-N", "256"]) else { return };
    let mut broker = Broker::unstarted(&[]);
    use_disk(&mut broker, &disk);
    broker.launch();
    let mut client = broker.connect();
    let mut create = |partitions| {
        let topics = vec![creatable("t", partitions, &[])];
        let result = only(client.ask(&CreateTopicsRequest { topics, ..Default::default() }).topics);
        (result.error_code, result.error_message.unwrap_or_default())
    };
    assert!(create(200).1.contains("inodes left, and the new partitions need 1600"));

    let names = (0..).map(|number| disk.path().join(format!("{number}")));
    let taken: Vec<_> = names.take_while(|path| fs::write(path, "").is_ok()).collect();
    let (code, message) = create(1);
    assert!(
        code == ErrorCode::KAFKA_STORAGE_ERROR && message.contains("0 inodes left"),
        "{message}"
    );
    await_status(&broker, "has no inodes left");
    assert!(broker.log().lines().count() < 10, "{}", broker.log());

    taken.iter().for_each(|path| fs::remove_file(path).unwrap());
    assert_eq!(create(1).0, ErrorCode::NONE);
}
