//! Adding, changing, showing and removing links.

use std::net::TcpListener;

use super::*;

#[test]
fn a_link_copies_pauses_resumes_and_outlasts_a_crash() {
    let (source, mut destination) = (start(&[]), start(&[]));
    let mut writer = source.connect();
    let original = writer.create_topic("orders", 2, &[]);
    writer.append(&original, 1, &numbered(0..10));
    let link =
        Link::add("a", source.address(), destination.address(), "--topics orders --prefix a.");
    assert_eq!(destination.connect().topic_names(), ["a.orders"]);
    let status = link.await_caught_up();
    assert_eq!((&status["state"], &status["mode"]), (&"running".into(), &"exact".into()));
    assert_eq!(status["partitions"][1]["copied_offset"], 10);

    link.succeed("pause");
    let mut reader = destination.crash();
    writer.append(&original, 1, &numbered(10..25));
    let status =
        link.await_status("the lag has an age", |it| it["lag_seconds"].as_f64() > Some(0.0));
    assert_eq!((&status["state"], &status["lag_records"]), (&"paused".into(), &15.into()));
    let table = link.succeed("status");
    assert!(table.contains("15 records") && table.contains("a.orders"), "{table}");

    let resumed: Value = serde_json::from_str(&link.succeed("resume --json")).unwrap();
    assert_eq!(resumed["state"], "running");
    link.await_caught_up();
    let copy = await_topic(&mut reader, "a.orders");
    assert_eq!(reader.read_all(&copy, 1), writer.read_all(&original, 1));
    assert_eq!(writer.topic_names(), ["orders"], "nothing is created at the source");
}

#[test]
fn remove_keeps_the_records_and_leaves_an_ordinary_topic() {
    let (source, destination) = (start(&[]), start(&[]));
    let (mut writer, mut reader) = (source.connect(), destination.connect());
    let original = writer.create_topic("orders", 1, &[]);
    writer.append(&original, 0, &numbered(0..10));
    let link = Link::add("a", source.address(), destination.address(), "--topics orders");
    link.await_caught_up();
    assert_eq!(link.succeed("remove --json").trim(), "null");

    let copy = await_topic(&mut reader, "orders");
    assert_eq!(reader.append(&copy, 0, &numbered(10..12)), 10);
    for command in ["status", "pause", "resume", "promote", "remove", "alter --throttle 1"] {
        link.fail(command, "there is no link named \"a\"");
    }
    let said = link.succeed(&format!("add --from {} --topics orders", source.address()));
    assert!(said.contains("warning: exists: orders"), "{said}");
}

#[test]
fn bad_definitions_are_refused_with_their_cause_and_leave_no_link() {
    let (source, destination) = (start(&[]), start(&[]));
    let (link, from) = (Link { name: "a", server: destination.address() }, source.address());
    for (arguments, phrase) in [
        (format!("--from {from} --topics ("), "the pattern for topics"),
        (
            format!("--from {from} --topics t --groups ((a{{99}}){{99}}){{99}}"),
            "the pattern for groups",
        ),
        (format!("--from {from} --topics t --prefix a/b"), "prefix"),
        (format!("--from {} --topics t", from.ip()), "is not HOST:PORT"),
        (format!("--from {from} --topics t --source-config /nowhere"), "/nowhere"),
    ] {
        link.fail(&format!("add {arguments}"), phrase);
    }
    Link { name: "a\x1b[2J", ..link }
        .fail(&format!("add --from {from} --topics t"), "a link's name");

    let add = format!("add --from {from} --topics t --throttle 2M");
    link.succeed(&add);
    link.fail(&add, "there is already a link named a");
    assert_eq!(link.status()["throttle_bytes_per_second"], 2 << 20);
    link.succeed("alter --throttle 0");
    link.fail(&format!("alter --from {}", destination.address()), "another cluster");

    let mut all = ringlog_at(link.server, "mirror status --json");
    let all: Vec<Value> = serde_json::from_slice(&all.output().unwrap().stdout).unwrap();
    let only = only(all);
    assert_eq!((&only["name"], &only["throttle_bytes_per_second"]), (&"a".into(), &Value::Null));
}

#[test]
fn a_source_that_is_away_is_retried_and_one_that_is_replaced_is_not_copied() {
    let (mut source, destination) = (start(&[]), start(&[]));
    let original = source.connect().create_topic("orders", 1, &[]);
    source.connect().append(&original, 0, &numbered(0..5));
    source.stop();
    let link = Link::add("a", source.address(), destination.address(), "--topics orders");
    link.await_problem("unreachable");
    assert_eq!(link.status()["lag_records"], Value::Null);
    assert!(link.expect("status --check", 2).contains("unreachable"));

    source.launch();
    let mut reader = destination.connect();
    let copy = await_topic(&mut reader, "orders");
    link.await_status("all is well", |it| it["lag_records"] == 0 && it["problems"][0].is_null());
    link.succeed("status --check");

    source.stop();
    std::fs::remove_dir_all(source.data_dir()).unwrap();
    source.launch();
    let other = source.connect().create_topic("orders", 1, &[]);
    source.connect().append(&other, 0, &numbered(0..20));
    link.await_problem("source-changed");
    link.succeed("promote --force");
    assert_eq!(reader.offset_range(&copy, 0), (0, 5));
}

#[test]
fn a_source_that_accepts_and_never_answers_does_not_hold_up_the_status() {
    let (mut source, destination) = (start(&[]), start(&[]));
    let link = Link::add("a", source.address(), destination.address(), "--topics orders");
    source.stop();
    link.await_problem("unreachable");
    let _silent = TcpListener::bind(source.address()).unwrap();
    assert_eq!(problems(&link.status(), "unreachable").len(), 1);
    link.succeed("remove");
}

#[test]
fn secrets_that_cross_a_plaintext_controller_listener_get_a_warning() {
    const WARNING: &str = "goes from node to node unencrypted";
    let (source, alone, mut cluster) = (start(&[]), start(&[]), Cluster::start());
    let folder = tempfile::tempdir().unwrap();
    let [secret, harmless] = ["sasl.password=sesame", "request.timeout.ms=9000"].map(|line| {
        let path = folder.path().join(line.len().to_string());
        std::fs::write(&path, line).unwrap();
        format!("--source-config {}", path.display())
    });
    let add = |option: &str| format!("add --from {} --topics t {option}", source.address());
    assert!(!Link { name: "a", server: alone.address() }.succeed(&add(&secret)).contains(WARNING));

    let link = Link { name: "a", server: cluster.node(1).address() };
    assert!(!link.succeed(&add(&harmless)).contains(WARNING));
    assert!(link.succeed(&format!("alter {secret}")).contains(WARNING));
    assert!(Link { name: "b", ..link }.succeed(&add(&secret)).contains(WARNING));
    let mut logs = || (1..=3).map(|id| cluster.node(id).log()).collect::<String>();
    eventually("both are logged", || logs().matches(WARNING).count() == 2);
    assert!(!logs().contains("sesame"));
}
