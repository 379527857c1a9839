//! `ringlog produce` and `consume`.

use serde_json::json;

use nix::sys::signal::{Signal, kill};

use super::*;

#[test]
fn keys_headers_nulls_and_partitions_arrive_as_given() {
    let (broker, shell) = start(&[]);
    let topic = broker.connect().create_topic("t", 2, &[]);
    let input = "\u{feff}ada::2::lamps\r\n\r\nbob::NULL\r\nNULL::\r\n";
    shell.feed("produce t -p 1 -K :: --null-marker NULL -H a=1 -H b=x=y", input);
    shell.feed("produce t -p 0 --key k", "v\n\n");
    let stored = broker.connect().read_all(&topic, 1);
    let stored = Vec::from_iter(stored.iter().map(|it| (it.key.as_deref(), it.value.as_deref())));
    let [ada, lamps, bob, empty] = ["ada", "2::lamps", "bob", ""].map(|it| Some(it.as_bytes()));
    assert_eq!(stored, [(ada, lamps), (bob, None), (None, empty)]);

    assert_eq!(
        shell.run(
            "consume t -e -p 1 --print topic,partition,offset,headers,key,value --separator |"
        ),
        "t|1|0|a=1,b=x=y|ada|2::lamps\nt|1|1|a=1,b=x=y|bob|null\nt|1|2|a=1,b=x=y|null|\n"
    );
    assert_eq!(shell.run("consume t -e -p 0 --print key,value"), "k\tv\nk\t\n");
    shell.refuses("consume t -p 2", "", &["no partition 2", "0 to 1"]);
    shell.refuses("produce t -p 2", "v\n", &["no partition 2"]);
    shell.refuses("consume missing", "", &["ringlog topic list"]);
}

#[test]
fn bytes_pass_unchanged_through_pipes_and_json_but_are_escaped_on_a_terminal() {
    let (_broker, shell) = start(&[]);
    shell.run("topic create blob copy text");
    let blob = noise(1, 300_000);
    shell.feed(&format!("produce blob --whole -k {HOSTILE} -H h=1"), &blob);
    assert!(shell.feed("consume blob -e --delimiter=", "") == blob);

    let dump = shell.run("consume blob -e --json");
    assert!(!dump.contains(['\x1b', '\u{202e}']));
    shell.feed("produce copy --json", &dump);
    assert!(shell.run("consume copy -e --json") == dump.replacen("blob", "copy", 1));

    shell.feed(r"produce text -d \0", [HOSTILE.as_bytes(), b"\xff\0", "é\r\n".as_bytes()].concat());
    let (succeeded, screen) = shell.at_terminal("consume text -e", &[]);
    assert!(succeeded);
    assert_eq!(screen, format!("{HOSTILE_SHOWN}\\xff\r\né\\r\\n\r\n"));
}

#[test]
fn reading_starts_at_an_offset_or_a_time_and_stops_at_a_count_or_the_end() {
    let (broker, shell) = start(&[]);
    let topic = broker.connect().create_topic("t", 1, &[("retention.ms", "-1")]);
    let stamped = (0..10).map(|n| json!({"value": n.to_string(), "timestamp_ms": n * 60_000}));
    shell.feed("produce t --json", stamped.map(|it| format!("{it}\n")).collect::<String>());
    broker.connect().delete_records(&topic, 0, 2).unwrap();
    for (flags, expected) in [
        ("--from-beginning --count 3", 2..5),
        ("--until-end", 2..10),
        ("-e --offset 7", 7..10),
        ("-e --offset 0", 2..10),
        ("-e --offset -2", 8..10),
        ("-e --since 1970-01-01T01:03:30+01:00", 4..10),
        ("-e --since 1h", 0..0),
        ("--idle-timeout 50ms", 0..0),
        ("--from-beginning -n 0", 0..0),
    ] {
        assert_eq!(shell.run(&format!("consume t {flags}")), lines(expected), "{flags}");
    }
    assert_eq!(shell.run("consume t -o 3 -n 1 --print timestamp"), "1970-01-01T00:03:00.000Z\n");
    shell.refuses("consume t -o 11", "", &["ends at offset 10"]);
}

#[test]
fn records_flow_while_the_input_is_open_and_a_consumer_ends_with_its_reader() {
    let (_broker, shell) = start(&[]);
    shell.run("topic create t");
    let (mut producer, mut consumer) = (shell.spawn("produce t"), shell.spawn("consume t -o 0"));
    producer.0.stdin.as_ref().unwrap().write_all(b"first\nsec").unwrap();
    assert_eq!(consumer.line(), "first\n");
    drop(consumer.0.stdout.take());
    let output = consumer.finish();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");

    producer.0.stdin.take().unwrap().write_all(b"ond").unwrap();
    assert!(producer.finish().status.success());
    assert_eq!(shell.run("consume t -e"), "first\nsecond\n");
}

#[test]
fn produce_fails_unless_every_record_is_acknowledged() {
    let (mut broker, shell) = start(&[]);
    shell.run("topic create t -c max.message.bytes=1000");
    shell.refuses("produce t --whole", [b'x'; 2000], &["max.message.bytes", "Acknowledged: 0"]);
    shell.refuses("produce t", vec![b'x'; 2 << 20], &["line 1", "--set max.request.size"]);
    shell.refuses("produce t -K :", "a:1\nb\nc:3\n", &["line 2", "read: 2. Acknowledged: 1"]);
    shell.refuses("produce t --json", r#"{"key": "a", "vaule": "1"}"#, &["line 1", "vaule"]);
    shell.refuses("produce t --json", r#"{"key": "a"}"#, &["missing field `value`"]);
    shell.refuses("produce t --set acks=0", "v\n", &["acks=0"]);
    assert_eq!(shell.run("consume t -e"), "1\n");

    let hasty = "--set request.timeout.ms=3000 --set delivery.timeout.ms=3005";
    let producer = shell.spawn(&format!("produce t {hasty}"));
    let mut input = producer.0.stdin.as_ref().unwrap();
    input.write_all(b"2\n").unwrap();
    assert_eq!(shell.run("consume t -o 1 -n 1"), "2\n");
    broker.stop();
    input.write_all(b"3\n").unwrap();
    let output = producer.finish();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stderr).unwrap().contains("Records read: 2."));
}

#[test]
fn consume_prints_neither_an_aborted_nor_an_open_transaction_unless_asked() {
    let (_broker, shell) = start(&[("transaction.state.log.num.partitions", "1")]);
    shell.run("topic create t");
    shell.refuses("produce t -K : --transactional-id x", "k:aborted\nbad\n", &["transaction"]);
    shell.feed("produce t --transactional-id x", "committed\n");
    let open = shell.spawn("produce t --transactional-id x");
    open.0.stdin.as_ref().unwrap().write_all(b"open\n").unwrap();
    for flag in ["--read-uncommitted", "--set isolation.level=read_uncommitted"] {
        let printed = shell.run(&format!("consume t --from-beginning -n 3 {flag}"));
        assert_eq!(printed, "aborted\ncommitted\nopen\n");
    }
    let output = shell.output("consume t -e", b"");
    assert_eq!(output.stdout, b"committed\n");
    assert!(String::from_utf8(output.stderr).unwrap().contains("only up to offset 4"));
    assert_eq!(shell.run("consume t -e --read-committed"), "committed\n");
}

#[test]
fn json_carries_a_record_without_key_or_value() {
    let (_broker, shell) = start(&[]);
    let line = r#"{"value":null,"headers":[{"name":"trace","value":null}]}"#;
    shell.feed("produce t --json", line);
    let (read, given) = (shell.json("consume t -e"), line.parse::<Value>().unwrap());
    assert_eq!((&read["key"], &read["value"]), (&Value::Null, &Value::Null));
    assert_eq!(read["headers"], given["headers"]);
}

#[test]
fn consume_misses_no_record_of_a_log_that_was_cut_back_and_has_grown_past_it_again() {
    let mut cluster = Cluster::with(&[("min.insync.replicas", "1")]);
    cluster.add_broker(4);
    cluster.launch(&[4]);
    cluster.await_brokers(&[1, 2, 3, 4]);
    let topic =
        cluster.create_topic_on("t", &[4, 3], &[("unclean.leader.election.enable", "true")]);
    let shell = Shell::at(cluster.node(1).address());
    shell.feed("produce t", "both\n");
    cluster.stop(3);
    shell.feed("produce t", "lost\n");
    let mut consumer = shell.spawn("consume t --from-beginning -n 4");
    assert_eq!([consumer.line(), consumer.line()], ["both\n", "lost\n"]);

    let id = nix::unistd::Pid::from_raw(consumer.0.id() as i32);
    kill(id, Signal::SIGSTOP).unwrap();
    cluster.stop(4);
    cluster.launch(&[3]);
    cluster.await_placements(&topic, "the other leads", |all| all[0].leader == 3);
    shell.feed("produce t", "new\n");
    shell.feed("produce t", "newer\n");
    kill(id, Signal::SIGCONT).unwrap();
    assert_eq!([consumer.line(), consumer.line()], ["both\n", "new\n"]);
    assert!(String::from_utf8(consumer.finish().stderr).unwrap().contains("has no offset 2"));
}

#[test]
fn consume_reads_a_partition_that_is_added_while_it_runs() {
    let (_broker, shell) = start(&[]);
    shell.feed("produce t", "first\n");
    let mut consumer = shell.spawn("consume t --from-beginning -n 2");
    assert_eq!(consumer.line(), "first\n");
    shell.run("topic alter t --partitions 2");
    shell.feed("produce t --partition 1", "second\n");
    assert_eq!(consumer.finish().stdout, b"second\n");
}
