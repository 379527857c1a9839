//! A link goes on when either cluster loses a node.

use super::*;

#[test]
fn a_link_outlasts_the_source_broker_that_it_was_given() {
    let (mut source, destination) = (Cluster::start(), start(&[]));
    let original = source.create_topic_on("orders", &VOTERS, &[]);
    source.connect_to_leader(&original, 0).append(&original, 0, &numbered(0..10));
    let link =
        Link::add("a", source.node(1).address(), destination.address(), "--topics .* --groups g");
    link.await_caught_up();

    source.kill(1);
    let mut writer = source.connect_to_leader(&original, 0);
    writer.append(&original, 0, &numbered(10..20));
    commit(source.node(2).address(), "g", &original, 0, 15);
    await_committed(destination.address(), "g", "orders", 0, 15);
    link.await_caught_up();
    let mut reader = destination.connect();
    let copy = await_topic(&mut reader, "orders");
    assert_eq!(reader.read_all(&copy, 0), writer.read_all(&original, 0));
}

#[test]
fn another_node_takes_over_the_planning_in_the_middle_of_a_promotion() {
    let (source, mut destination) = (start(&[]), Cluster::start());
    let mut writer = source.connect();
    let original = writer.create_topic("orders", 3, &[]);
    let to = destination.node(3).address();
    let link = Link::add("a", source.address(), to, "--topics orders --groups g.*");
    for partition in 0..3 {
        writer.append(&original, partition, &numbered(0..10));
    }
    assert_eq!(link.await_caught_up()["partitions"].as_array().unwrap().len(), 3);

    link.succeed("pause");
    let groups = ["g0", "g1", "g2"];
    for (partition, group_id) in (0..).zip(groups) {
        writer.append(&original, partition, &numbered(10..20));
        commit(source.address(), group_id, &original, partition, 18);
    }
    let mut command =
        link.command("promote").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    link.await_status("it has begun", |status| status["state"] != "paused");
    destination.kill(1);
    assert!(command.wait().unwrap().success());

    let copy = await_topic(&mut destination.connect(3), "orders");
    for (partition, group_id) in (0..).zip(groups) {
        assert_eq!(committed(to, group_id, "orders", partition).committed_offset, 18);
        let mut reader = destination.connect_to_leader(&copy, partition);
        assert_eq!(reader.read_all(&copy, partition), writer.read_all(&original, partition));
        assert_eq!(reader.append(&copy, partition, &numbered(0..1)), 20);
    }
}
