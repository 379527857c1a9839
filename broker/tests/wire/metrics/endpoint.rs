//! The routes, and the limits on whoever calls them.

use std::net::TcpListener;

use super::*;

#[test]
fn each_route_answers_and_anything_else_is_told_what_is_wrong() {
    let (_broker, endpoint) = start(&[]);
    endpoint.await_answer("/health", 200, "ok");
    endpoint.await_answer("/ready?from=balancer", 200, "ok");
    assert_eq!(endpoint.exchange(b"HEAD /metrics HTTP/1.0\r\n\r\n"), (200, String::new()));
    assert_eq!(endpoint.get("/"), (404, "the routes are /metrics, /health and /ready\n".into()));
    assert_eq!(endpoint.exchange(b"POST /metrics HTTP/1.1\r\n\r\n").0, 405);
    assert_eq!(endpoint.exchange(b"\0\0\0\x0a\0\x12\0\0\0\0\0\x01\xff\xff").0, 400);
    assert_eq!(endpoint.exchange(format!("GET /{}", "x".repeat(8187)).as_bytes()).0, 431);
    let many_headers = format!("GET / HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(65));
    assert_eq!(endpoint.exchange(many_headers.as_bytes()).0, 431);
}

#[test]
fn idle_connections_are_closed_and_keep_no_probe_out() {
    let (broker, endpoint) = start(&[]);
    let threads = || broker.statistic("status", "Threads:");
    let before = threads();
    let mut idle: Vec<_> = (0..100).map(|_| endpoint.open()).collect();
    endpoint.await_answer("/health", 200, "ok");
    assert!(threads() <= before + 48, "{} from {before}", threads());
    // The first were pushed out, and the last runs out of time.
    for stream in &mut idle {
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn a_bad_or_taken_address_stops_the_start_and_names_the_setting() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let cases = [
        ("9404".to_owned(), "of the form host:port"),
        ("http://127.0.0.1:9404".to_owned(), "of the form host:port"),
        (taken.local_addr().unwrap().to_string(), "in use"),
    ];
    for (address, cause) in cases {
        let said = Broker::unstarted(&[("metrics.listener", &address)]).launch_refused();
        assert!(said.contains("metrics.listener") && said.contains(cause), "{said}");
    }
}

#[test]
fn a_stuck_shard_fails_health_until_it_runs_again_and_scrapes_still_answer() {
    let (broker, endpoint) = start(&[]);
    let paused = PausedThread::of(&broker, "shard-1");
    endpoint.await_answer("/health", 503, "shard 1 is stuck");
    endpoint.await_answer("/ready", 503, "shard 1 is stuck");
    let scrape = endpoint.scrape_once();
    assert_eq!(scrape.get(r#"ringlog_shard_stuck{shard="1"}"#), Some(1));
    assert_eq!(
        (scrape.get("ringlog_ready"), scrape.get("ringlog_failed_replicas")),
        (Some(0), None)
    );
    drop(paused);
    endpoint.await_answer("/health", 200, "ok");
}
