//! `ringlog top`, for scripts and on a terminal.

use std::fs::File;
use std::process::{Command, Stdio};

use nix::pty::{Winsize, openpty};
use serde_json::{Value, json};

use super::*;

fn top(broker: &Broker, arguments: &[&str]) -> Command {
    let mut command = ringlog_at(broker.address(), "top --interval 0.1");
    command.args(arguments).env("TERM", "xterm");
    command
}

fn printed(broker: &Broker, arguments: &[&str]) -> String {
    let output = top(broker, arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(is_plain(&text), "{text:?}");
    text
}

pub fn sample(broker: &Broker, arguments: &[&str]) -> Value {
    serde_json::from_str(&printed(broker, &[&["--json"], arguments].concat())).unwrap()
}

/// No `metrics.listener`, and a hostile group that is 6 behind.
fn lagging(settings: &[(&str, &str)]) -> (Broker, Connection, Topic) {
    let broker = Broker::with(&[&[FEW_COORDINATORS], settings].concat());
    let mut connection = broker.connect();
    let topic = connection.create_topic("orders", 2, &[]);
    connection.append(&topic, 0, &numbered(0..10));
    commit(&connection, HOSTILE, &topic, &[4]);
    (broker, connection, topic)
}

#[test]
fn a_script_gets_whole_samples_with_names_as_they_are_and_rates_of_what_goes_on() {
    let (broker, mut connection, topic) = lagging(&[]);
    let group =
        json!([{"group": HOSTILE, "topic": "orders", "lag": 6, "state": "Empty", "members": 0}]);
    assert_eq!(sample(&broker, &[])["groups"], group);
    assert_eq!(printed(&broker, &["--json", "-n", "2"]).lines().count(), 2);
    let tables = printed(&broker, &[]);
    assert!(tables.contains(r"\nforged_total") && tables.contains("2/2"), "{tables}");

    eventually("a sample shows the writes", || {
        let mut running = top(&broker, &["--json"]).stdout(Stdio::piped()).spawn().unwrap();
        eventually("top exits", || {
            connection.append(&topic, 1, &numbered(0..10));
            running.try_wait().unwrap().is_some()
        });
        let sample: Value =
            serde_json::from_slice(&running.wait_with_output().unwrap().stdout).unwrap();
        let busiest = &sample["topics"][0];
        busiest["topic"] == "orders"
            && busiest["appended_records_per_second"].as_f64().unwrap() > 0.0
    });
}

#[test]
fn it_ends_quietly_when_its_reader_has_seen_enough() {
    let broker = Broker::start();
    let mut running = top(&broker, &["-n", "0"]).stdout(Stdio::piped()).spawn().unwrap();
    drop(running.stdout.take());
    eventually("top exits", || running.try_wait().unwrap().is_some());
    assert!(running.wait().unwrap().success());
}

#[test]
fn on_a_narrow_terminal_it_redraws_in_place_and_a_name_steers_nothing() {
    let (broker, ..) = lagging(&[]);
    let terminal =
        openpty(&Winsize { ws_row: 16, ws_col: 40, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
    let mut running = top(&broker, &[]).stdout(terminal.slave).spawn().unwrap();
    let (mut screen, mut drawn) = (File::from(terminal.master), Vec::new());
    eventually("it draws for the third time", || {
        let mut buffer = [0; 4096];
        let count = screen.read(&mut buffer).unwrap();
        drawn.extend(&buffer[..count]);
        drawn.windows(3).filter(|bytes| bytes == b"\x1b[H").count() >= 3
    });
    running.kill().and_then(|()| running.wait()).unwrap();

    let drawn = String::from_utf8_lossy(&drawn);
    let frame = drawn.split("\x1b[H").nth(2).unwrap();
    let frame = frame.replace("\x1b[2K", "").replace("\x1b[J", "").replace("\r\n", "\n");
    assert!(is_plain(&frame) && frame.lines().count() < 16, "{frame:?}");
    assert!(frame.lines().all(|line| line.chars().count() <= 40), "{frame}");
    assert!(frame.contains("~  6    orders"), "{frame}");
}

#[test]
fn it_needs_describe_on_the_cluster_and_shows_only_what_the_caller_may_describe() {
    const TOPIC: i8 = 2;
    const GROUP: i8 = 3;
    const CLUSTER: i8 = 4;
    let (broker, mut connection, topic) =
        lagging(&[AUTHORIZER, ("allow.everyone.if.no.acl.found", "true")]);
    let payroll = connection.create_topic("payroll", 1, &[]);
    commit(&connection, "billing", &topic, &[4]);
    commit(&connection, "billing", &payroll, &[0]);
    // Once a resource has an ACL, it is closed to everybody else.
    const ALL: i8 = 2;
    let mut reserve = |resource_type, name: &str| {
        let response = connection.ask(&create_acl("User:admin", ALL, (resource_type, name)));
        assert_eq!(only(response.results).error_code, ErrorCode::NONE);
    };
    reserve(TOPIC, "payroll");
    reserve(GROUP, HOSTILE);
    let seen = printed(&broker, &["--json"]);
    assert!(
        seen.contains("billing") && !seen.contains("payroll") && !seen.contains("forged"),
        "{seen}"
    );

    reserve(CLUSTER, "kafka-cluster");
    let refused = top(&broker, &[]).output().unwrap();
    let said = String::from_utf8_lossy(&refused.stderr);
    assert!(!refused.status.success() && said.contains("CLUSTER_AUTHORIZATION_FAILED"), "{said}");
}
