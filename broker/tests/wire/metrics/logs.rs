//! The log's formats and level, and what a client's names can do to it.

use serde_json::Value;

use super::*;

/// Has the broker log a denial that names the hostile group, and returns the whole log.
fn log_of_a_hostile_visit(settings: &[(&str, &str)]) -> String {
    let (mut broker, endpoint) = start(&[&[AUTHORIZER], settings].concat());
    let search = find_coordinator(GROUP_KEY, HOSTILE);
    let found = only(broker.connect().ask(&search).coordinators);
    assert_eq!(found.error_code, ErrorCode::GROUP_AUTHORIZATION_FAILED);
    assert_eq!(endpoint.scrape().get("ringlog_denials_total"), Some(1));
    broker.stop();
    let log = broker.log();
    assert!(is_plain(&log) && log.contains("forged_total"), "{log:?}");
    log
}

#[test]
fn a_hostile_name_forges_no_line_of_text() {
    let log = log_of_a_hostile_visit(&[]);
    let levels = log.lines().map(|line| line.split_whitespace().nth(1));
    assert!(levels.into_iter().all(|level| matches!(level, Some("INFO" | "WARN"))), "{log}");
}

#[test]
fn in_json_every_line_is_an_object() {
    let log = log_of_a_hostile_visit(&[("logging.format", " JSON"), ("num.partitons", "1")]);
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines[0]["level"], "WARN", "even the settings' warnings");
    assert_eq!(lines.last().unwrap()["message"], "stopped");
    assert!(lines.iter().all(|line| line["timestamp"].as_str().unwrap().ends_with('Z')));
}

#[test]
fn lines_below_the_level_are_left_out() {
    let mut broker = Broker::with(&[("logging.level", "warn"), ("num.partitons", "1")]);
    broker.stop();
    assert!(
        only(broker.log_without_stalls().lines().collect()).contains("WARN the setting"),
        "{}",
        broker.log()
    );
}
