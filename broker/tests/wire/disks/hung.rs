//! File systems that are frozen.

use super::*;

#[test]
fn a_leader_whose_disk_freezes_hands_everything_over_says_so_and_comes_back() {
    let Some(disk) = LoopDisk::mount(32, &[]) else { return };
    let disks = [disk];
    let mut cluster = cluster_on(&disks);
    let topic = cluster.create_topic("t", 3, &[]);
    cluster.node(2).run("cluster status").says("Active controller: node 1");
    let led = placements(&cluster, 1, &topic).iter().position(|(leader, _)| *leader == 1).unwrap();
    let mut stuck = cluster.connect(1);

    let (frozen, since) = (disks[0].freeze(), Instant::now());
    let request = topic.produce_request([(led as i32, batch(&[Record::of("in vain")]))]);
    let pending = stuck.send(*PRODUCE_VERSIONS.end(), &request);
    assert!(stuck.try_receive(pending).is_err(), "its client is sent away");
    write_without_the_first(&cluster, &topic, 0, since);
    let said = await_status(cluster.node(2), "The disk of node 1 hangs");
    assert!(said.contains("Active controller") && !said.contains("controller: node 1"), "{said}");
    let (status, body) = health(cluster.node(1));
    assert!(status == 503 && body.contains("the disk hangs"), "{status} {body}");
    assert!(cluster.node(1).log().contains("data\" hangs"));

    drop(frozen);
    await_health(cluster.node(2));
    assert_eq!(health(cluster.node(1)).0, 200);
    eventually("node 1 leads again", || placements(&cluster, 1, &topic)[led].0 == 1);
    let mut leader = cluster.connect_to_leader(&topic, led as i32);
    assert_eq!(leader.read_all(&topic, led as i32), records(0..1));
}

#[test]
fn an_idle_single_node_says_that_its_disk_hangs_and_goes_on_serving_reads() {
    let Some(disk) = LoopDisk::mount(16, &[]) else { return };
    let mut broker = Broker::unstarted(&[]);
    use_disk(&mut broker, &disk);
    broker.launch();
    let mut client = broker.connect();
    let topic = client.create_topic("t", 1, &[]);
    client.append(&topic, 0, &records(0..3));

    let frozen = disk.freeze();
    eventually("/health fails", || health(&broker).1.contains("the disk hangs"));
    await_status(&broker, "hangs");
    assert_eq!(client.read_all(&topic, 0), records(0..3));
    drop(frozen);
    assert_eq!(client.append(&topic, 0, &records(3..4)), 3);
    await_health(&broker);
}
