//! `ringlog group`, and `consume` as a member of one.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ringlog_protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;

use super::*;

fn offsets(shell: &Shell, group: &str) -> Vec<i64> {
    let described = shell.json(&format!("group describe {group}"));
    let partitions = described[0]["partitions"].as_array().unwrap();
    partitions.iter().map(|it| it["offset"].as_i64().unwrap()).collect()
}

#[test]
fn a_group_goes_on_exactly_after_what_was_printed() {
    let (_broker, shell) = start(&[]);
    shell.feed("produce t", lines(0..10));
    assert_eq!(shell.run("consume t -g g --from-beginning -n 3"), lines(0..3));
    assert_eq!(
        rows(&shell.run("group describe g")),
        [
            "Group g: Empty, 0 members, lag 7",
            "TOPIC PARTITION OFFSET END LAG CLIENT HOST",
            "t 0 3 10 7 - -"
        ]
    );
    let full = File::options().write(true).open("/dev/full").unwrap();
    assert!(!shell.command("consume t -g g").stdout(full).output().unwrap().status.success());
    assert_eq!(shell.run("consume t -g g --until-end"), lines(3..10));
    assert_eq!(shell.json("group describe")[0]["lag"], 0);
}

#[test]
fn a_group_that_retention_has_overtaken_goes_on_from_the_earliest_and_says_so() {
    let (broker, shell) = start(&[]);
    let topic = broker.connect().create_topic("t", 1, &[]);
    shell.feed("produce t", lines(0..10));
    shell.run("consume t -g g --from-beginning -n 2");
    broker.connect().delete_records(&topic, 0, 6).unwrap();
    shell.refuses("consume t -g g --set auto.offset.reset=none", "", &["no valid offset"]);
    let output = shell.output("consume t -g g -n 4", b"");
    assert_eq!(String::from_utf8(output.stdout).unwrap(), lines(6..10));
    assert!(String::from_utf8(output.stderr).unwrap().contains("t-0 has no offset 2"));
}

#[test]
fn a_new_group_starts_at_the_end_but_reads_all_of_a_partition_that_is_added_later() {
    let (_broker, shell) = start(&[]);
    shell.feed("produce t", lines(0..3));
    assert_eq!(shell.run("consume t -g g --idle-timeout 300ms"), "");
    shell.run("topic alter t --partitions 2");
    shell.feed("produce t --partition 1", lines(3..5));
    assert_eq!(shell.run("consume t -g g -n 2"), lines(3..5));
}

#[test]
fn records_that_the_reader_of_a_pipe_drops_are_not_committed() {
    let (_broker, shell) = start(&[]);
    shell.feed("produce t", lines(0..100));
    let head = |count: &str| {
        let mut member = shell.spawn("consume t -g g --until-end");
        let input = member.0.stdout.take().unwrap();
        let seen = Command::new("head").args(["-n", count]).stdin(input).output().unwrap().stdout;
        assert!(member.finish().status.success());
        (String::from_utf8(seen).unwrap(), offsets(&shell, "g")[0])
    };
    assert_eq!(head("1"), (lines(0..1), 1));
    assert_eq!(head("11"), (lines(1..12), 9));
    assert_eq!(head("1000"), (lines(9..100), 100));
}

#[test]
fn a_member_is_shown_as_text_protects_its_group_and_leaves_on_a_signal() {
    let (_broker, shell) = start(&[]);
    shell.feed("produce t", "one\n");
    let mut member =
        shell.spawn(&format!("consume t --from-beginning -g {HOSTILE} --set client.id={HOSTILE}"));
    assert_eq!(member.line(), "one\n");
    assert_eq!(rows(&shell.run("group list"))[1], format!("{HOSTILE_SHOWN} Stable classic"));
    for shown in [shell.run("group describe"), shell.run("group describe --json")] {
        assert!(!shown.contains(['\x1b', '\u{202e}']) && !shown.contains("\nb"), "{shown:?}");
    }
    let described = &shell.json("group describe")[0];
    assert_eq!(described["name"], HOSTILE);
    assert_eq!(described["partitions"][0]["client_id"], HOSTILE);
    for line in ["reset --to-earliest", "delete"] {
        let phrases = [HOSTILE_SHOWN, "1 member", "Stop the group's consumers"];
        shell.refuses(&format!("group {line} {HOSTILE} --yes"), "", &phrases);
    }

    kill(Pid::from_raw(member.0.id() as i32), Signal::SIGINT).unwrap();
    assert!(member.finish().status.success());
    assert_eq!(shell.json("group list")[0]["state"], "Empty");
    assert_eq!(offsets(&shell, HOSTILE), [1]);
}

#[test]
fn a_member_of_the_newer_protocol_is_shown_too() {
    let (broker, shell) = start(&[]);
    shell.run("topic create t -p 2");
    shell.run("group reset g -t t --to-earliest --yes");
    let joined = broker.connect().ask(&ConsumerGroupHeartbeatRequest {
        group_id: "g".into(),
        member_id: "m".into(),
        rebalance_timeout_ms: 60_000,
        subscribed_topic_names: Some(vec!["t".into()]),
        topic_partitions: Some(Vec::new()),
        ..Default::default()
    });
    assert_eq!(joined.error_code, ErrorCode::NONE);
    let member = &shell.json("group describe g")[0]["members"][0];
    assert_eq!(member["member_id"], "m");
    assert_eq!(member["assignment"]["t"].as_array().unwrap().len(), 2);
}

#[test]
fn offsets_are_reset_within_their_partitions_and_only_with_consent() {
    let (broker, shell) = start(&[]);
    let mut connection = broker.connect();
    let topic = connection.create_topic("t", 2, &[("retention.ms", "-1")]);
    for (index, count) in [(0, 10), (1, 4)] {
        let records = Vec::from_iter((0..count).map(|n| Record::of("v").at(1000 * (n + 1))));
        connection.append(&topic, index, &records);
    }
    shell.refuses("group reset g --to-latest --yes", "", &["ringlog group list"]);
    shell.refuses("group reset g -t t --to-latest", "", &["This creates it", "--yes"]);
    shell.refuses("group reset g -t t --shift-by 1 --yes", "", &["no offset in t-0"]);
    for (flags, expected) in [
        ("-t t --to-latest", [10, 4]),
        ("--shift-by -6", [4, 0]),
        ("--to-offset 7", [7, 4]),
        ("--to-earliest --dry-run", [7, 4]),
        ("-t t:1 --to-earliest", [7, 0]),
        ("--to-time 5500", [5, 4]),
    ] {
        shell.run(&format!("group reset g --yes {flags}"));
        assert_eq!(offsets(&shell, "g"), expected, "{flags}");
    }
    let (succeeded, screen) =
        shell.at_terminal("group reset g --to-earliest", &[("[y/N] ", "n\n")]);
    assert!(!succeeded && rows(&screen).contains(&"t 0 5 0".to_owned()), "{screen}");
    assert_eq!(offsets(&shell, "g"), [5, 4]);
}

#[test]
fn a_group_or_its_offsets_in_one_topic_can_be_deleted() {
    let (_broker, shell) = start(&[]);
    shell.run("topic create a b");
    shell.run("group reset g -t a -t b --to-earliest --yes");
    shell.refuses(
        "group delete g",
        "",
        &["group g, with its offsets in 2 partitions of a, b", "--yes"],
    );
    shell.refuses("group delete g -t c --yes", "", &["no offsets in topic \"c\""]);
    shell.run("group delete g -t a --yes");
    assert_eq!(rows(&shell.run("group describe g"))[2..], ["b 0 0 0 0 - -"]);
    shell.run("group delete g --yes");
    shell.refuses("group describe g", "", &["ringlog group list"]);
}
