//! `ringlog topic`.

use serde_json::json;

use super::*;

#[test]
fn a_topic_is_created_shown_and_grown() {
    let (_broker, shell) = start(&[("num.partitions", "4")]);
    shell.run("topic create orders -p 2 --config retention.ms=3600000");
    assert_eq!(shell.run("topic create plain"), "Created topic plain with 4 partitions.\n");
    shell.refuses("topic create orders", "", &["exists", "--if-not-exists"]);
    assert_eq!(shell.json("topic create orders --if-not-exists")[0]["created"], false);
    shell.refuses("topic create other --config retention.ms=soon", "", &["retention.ms"]);
    shell.refuses(&format!("topic create {HOSTILE}"), "", &[HOSTILE_SHOWN]);
    shell.refuses(&format!("topic create {}", "x".repeat(40_000)), "", &["32767 bytes"]);
    let listed = rows(&shell.run("topic list"));
    assert_eq!(listed, ["TOPIC PARTITIONS REPLICAS", "orders 2 1", "plain 4 1"]);

    shell.feed("produce orders -p 1", lines(0..3));
    shell.run("topic alter orders --partitions 3");
    shell.refuses("topic alter orders --partitions 2", "", &["has 3 partitions"]);
    let described = &shell.json("topic describe orders")[0];
    let own = json!({"retention.ms": {"value": "3600000", "inherited": false}});
    assert_eq!(described["settings"], own);
    let ends = described["partitions"].as_array().unwrap().iter().map(|it| &it["end_offset"]);
    assert_eq!(Vec::from_iter(ends), [0, 3, 0]);
    let all = shell.run("topic describe orders --all-settings");
    assert!(all.contains("cleanup.policy=delete (from the broker)"), "{all}");

    shell.refuses("topic describe ordres", "", &["ordres", "ringlog topic list"]);
    assert_eq!(shell.json("topic list").as_array().unwrap().len(), 2);
}

#[test]
fn a_mirror_is_described_as_read_only_until_its_link_ends() {
    let ((source, at_source), (_destination, shell)) = (start(&[]), start(&[]));
    at_source.run("topic create copied");
    shell.run("topic create own");
    shell.run(&format!("mirror add a --from {} --topics copied", source.address()));
    eventually("the copy exists", || shell.run("topic list").contains("copied"));
    let is_mirror = |name| shell.json(&format!("topic describe {name}"))[0]["mirror"].clone();
    assert_eq!([is_mirror("copied"), is_mirror("own")], [true, false]);
    assert_eq!(shell.run("topic describe").matches("read-only mirror").count(), 1);

    shell.run("mirror remove a");
    eventually("the link has let go", || is_mirror("copied") == false);
}

#[test]
fn only_an_alteration_that_can_drop_records_needs_consent() {
    let (_broker, shell) = start(&[("log.retention.hours", "1")]);
    let retention =
        || shell.json("topic describe t")[0]["settings"]["retention.ms"]["value"].clone();
    shell.run("topic create t");
    shell.run("topic alter t -c retention.ms=-1 -c max.message.bytes=5000");
    shell.run("topic alter t --delete-config max.message.bytes");
    for change in ["-c retention.ms=5", "--delete-config retention.ms", "-c cleanup.policy=compact"]
    {
        shell.refuses(&format!("topic alter t -p 5 {change}"), "y\n", &["deleted", "--yes"]);
    }
    shell.refuses("topic alter t -p 5 -c retention.mss=5", "", &["retention.mss"]);
    assert_eq!((retention(), &shell.json("topic list")[0]["partitions"]), ("-1".into(), &1.into()));
    shell.run("topic alter t -c retention.ms=5 --yes");
    assert_eq!(retention(), "5");
}

#[test]
fn deleting_shows_what_goes_and_waits_for_a_yes() {
    let (broker, shell) = start(&[]);
    shell.run("topic create a b c");
    shell.feed("produce a", lines(0..7));
    shell.refuses(
        "topic delete a",
        "y\n",
        &["topic a, with 1 partition and up to 7 records", "--yes"],
    );
    shell.refuses("topic delete a missing --yes", "", &["missing"]);
    for answer in ["\n", "no\n", "\x04"] {
        assert!(!shell.at_terminal("topic delete a", &[("[y/N] ", answer)]).0);
    }
    assert_eq!(broker.connect().topic_names().len(), 3);

    assert!(shell.at_terminal("topic delete a", &[("[y/N] ", "Y\n")]).0);
    assert_eq!(shell.json("topic delete a b --if-exists --yes"), json!({"deleted": ["b"]}));
    assert_eq!(broker.connect().topic_names(), ["c"]);
}

#[test]
fn commands_find_leaders_and_coordinators_on_other_nodes_and_report_around_a_dead_one() {
    let mut cluster = Cluster::with(&[
        ("group.initial.rebalance.delay.ms", "0"),
        ("offsets.topic.num.partitions", "3"),
    ]);
    let shell = Shell::at(cluster.node(1).address());
    shell.run("topic create t -p 3 -r 1");
    shell.feed("produce t", lines(0..9));
    for group in ["a", "b", "c"] {
        assert_eq!(shell.run(&format!("consume t -e -g {group}")).lines().count(), 9);
    }
    assert_eq!(shell.json("group list").as_array().unwrap().len(), 3);

    cluster.stop(3);
    cluster.await_brokers(&[1, 2]);
    let described = rows(&shell.run("topic describe t"));
    let count = |ending| described.iter().filter(|row| row.ends_with(ending)).count();
    assert_eq!((count(" 0 3"), count(" - -")), (2, 1), "{described:?}");
    assert_eq!(shell.run("group describe").matches("lag at least 0").count(), 3);
}
