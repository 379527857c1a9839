//! Shards that keep their work waiting.

use std::thread;
use std::time::Duration;

use super::*;

/// Every shard has a timer for each second, so it has been wanted for half a second of this.
const PAUSE: Duration = Duration::from_millis(1500);

fn pause_shard_1(broker: &Broker) {
    let _paused = PausedThread::of(broker, "shard-1");
    thread::sleep(PAUSE);
}

/// Their number and their seconds.
fn stalls(endpoint: Endpoint, shard: usize) -> [f64; 2] {
    let scrape = endpoint.scrape_node();
    ["stalls", "stall_seconds"]
        .map(|it| scrape.0[&format!(r#"ringlog_shard_{it}_total{{shard="{shard}"}}"#)])
}

#[test]
fn a_stall_is_logged_with_its_length_and_its_cause_while_metrics_are_off() {
    let broker = Broker::with(&[("shards", "2")]);
    let is_the_pause = |line: &str| {
        let (length, cause) =
            line.split_once("WARN shard 1 stalled for ")?.1.split_once(" ms, ")?;
        (length.parse::<u64>().unwrap() >= 400 && cause.starts_with("mostly blocked")).then_some(())
    };
    wait_for("the stall is logged", || {
        pause_shard_1(&broker);
        broker.log().lines().find_map(is_the_pause)
    });
}

#[test]
fn a_stall_is_counted_for_its_shard_and_sleeping_is_not() {
    let (broker, endpoint) = start(&[("shards", "2")]);
    // On a busy machine the other shard may really stall now and then.
    eventually("only the paused shard has stalled", || {
        let (idle, [count, seconds]) = (stalls(endpoint, 0), stalls(endpoint, 1));
        pause_shard_1(&broker);
        let [new_count, new_seconds] = stalls(endpoint, 1);
        assert!(new_count > count && new_seconds > seconds + 0.4, "{new_count} {new_seconds}");
        stalls(endpoint, 0) == idle
    });
}
