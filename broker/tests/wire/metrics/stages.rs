//! Where the time of produce requests goes.

use std::thread;
use std::time::Duration;

use super::*;

const STAGES: [&str; 6] = ["queue", "hop", "append", "sync", "replication", "send"];
const DELAY: Duration = Duration::from_millis(400);

fn of_stage(scrape: &Scrape, suffix: &str, stage: &str) -> f64 {
    scrape.0[&format!(r#"ringlog_stage_duration_seconds_{suffix}{{stage="{stage}"}}"#)]
}

fn small() -> Vec<u8> {
    batch(&numbered(0..1))
}

/// Repeats `delayed` until the `expected` stages have each taken most of [`DELAY`], and the others little of it. A busy
/// machine can spoil an attempt, but time that is counted in the wrong stage spoils them all.
#[track_caller]
fn assert_delay_shows_in(expected: &[&str], endpoint: Endpoint, mut delayed: impl FnMut()) {
    eventually(&format!("the delay shows in {expected:?} alone"), || {
        let before = endpoint.scrape_node();
        delayed();
        let after = endpoint.scrape_node();
        let shares = STAGES.map(|stage| {
            let seconds = of_stage(&after, "sum", stage) - of_stage(&before, "sum", stage);
            (stage, seconds / DELAY.as_secs_f64())
        });
        eprintln!("{shares:?}");
        shares.iter().all(|(stage, share)| match expected.contains(stage) {
            true => *share > 0.8,
            false => *share < 0.2,
        })
    });
}

/// Writes to each of `partitions` with one request, and drops `obstacle` after [`DELAY`].
fn produce_past<T>(obstacle: T, client: &mut Connection, topic: &Topic, partitions: &[i32]) {
    let request = topic.produce_request(partitions.iter().map(|&index| (index, small())));
    let pending = client.send(*PRODUCE_VERSIONS.end(), &request);
    thread::sleep(DELAY);
    drop(obstacle);
    assert!(produced(client.receive(pending)).iter().all(|it| it.error_code.is_ok()));
}

fn start_on(disk: &LoopDisk) -> (Broker, Endpoint) {
    start(&[("log.dirs", disk.path().join("data").to_str().unwrap()), ("shards", "1")])
}

#[test]
fn every_request_counts_once_in_each_stage_and_the_stages_add_up_to_its_time() {
    let (broker, endpoint) = start(&[("shards", "2")]);
    let (_broker, mut client, topic) = broker.with_topic(4, &[]);
    let mut requests = vec![Topic::missing().produce_request([(0, small())])];
    for (acks, partitions) in [(-1, 0..1), (-1, 1..2), (-1, 0..4), (1, 0..4), (-1, 3..6)] {
        let mut request = topic.produce_request(partitions.map(|index| (index, small())));
        request.acks = acks;
        requests.extend(vec![request; 10]);
    }
    // This one is validated on another thread.
    let large = Codec::Gzip.batch(&[Record::of(noise(1, 900_000))]);
    requests.push(topic.produce_request([(0, small()), (1, large)]));
    let pending =
        Vec::from_iter(requests.iter().map(|it| client.send(*PRODUCE_VERSIONS.end(), it)));
    pending.into_iter().for_each(|pending| drop(client.receive(pending)));

    let scrape = endpoint.scrape_node();
    for stage in STAGES {
        assert_eq!(of_stage(&scrape, "count", stage), requests.len() as f64, "{stage}");
        let buckets = format!(r#"ringlog_stage_duration_seconds_bucket{{stage="{stage}",le=""#);
        let buckets = scrape.starting(&buckets);
        let mut bounds = Vec::from_iter(
            buckets.iter().map(|(bound, _)| bound.trim_end_matches("\"}").parse::<f64>().unwrap()),
        );
        bounds.sort_by(f64::total_cmp);
        assert_eq!((bounds.len(), bounds[0], bounds[104]), (106, 1e-6, 67.108864));
    }
    let sums = STAGES.map(|stage| of_stage(&scrape, "sum", stage));
    let whole = scrape.0[r#"ringlog_request_duration_seconds_sum{api="Produce"}"#];
    assert!((sums.iter().sum::<f64>() - whole).abs() < 1e-8, "{sums:?} against {whole}");
    assert_eq!(sums.map(|sum| sum > 0.0), STAGES.map(|stage| stage != "replication"), "{sums:?}");
}

#[test]
fn waiting_behind_a_fetch_is_queueing() {
    let (broker, endpoint) = start(&[]);
    let (_broker, mut client, topic) = broker.with_topic(2, &[]);
    let mut fetch = topic.fetch_request([(1, 0)], 1000);
    (fetch.min_bytes, fetch.max_wait_ms) = (1, DELAY.as_millis() as i32);
    let produce = topic.produce_request([(0, small())]);
    assert_delay_shows_in(&["queue"], endpoint, || {
        let mut both = Vec::new();
        let fetching = client.encode(&mut both, 12, &fetch);
        let producing = client.encode(&mut both, *PRODUCE_VERSIONS.end(), &produce);
        client.stream().write_all(&both).unwrap();
        client.receive(fetching);
        client.receive(producing);
    });
}

#[test]
fn waiting_for_another_shard_is_the_hop() {
    let (broker, endpoint) = start(&[("shards", "2")]);
    let topic = broker.connect().create_topic("t", 2, &[]);
    assert_delay_shows_in(&["hop"], endpoint, || {
        // Every other connection is on the shard that goes on running.
        let mut client = broker.connect();
        assert!(client.is_served());
        produce_past(PausedThread::of(&broker, "shard-1"), &mut client, &topic, &[0, 1]);
    });
}

#[test]
fn a_write_that_blocks_is_appending() {
    let Some(disk) = LoopDisk::mount(64, &[]) else { return };
    let (broker, endpoint) = start_on(&disk);
    let (_broker, mut client, topic) = broker.with_topic(1, &[]);
    assert_delay_shows_in(&["append"], endpoint, || {
        client.append(&topic, 0, &numbered(0..1));
        produce_past(disk.freeze(), &mut client, &topic, &[0]);
    });
}

#[test]
fn a_slow_device_is_syncing() {
    let Some(device) = LoopDisk::mount(96, &[]) else { return };
    let Some(disk) = device.mount_on_top(64, &["-O", "^has_journal"]) else { return };
    let (broker, endpoint) = start_on(&disk);
    let (_broker, mut client, topic) = broker.with_topic(1, &[]);
    assert_delay_shows_in(&["sync"], endpoint, || {
        client.append(&topic, 0, &numbered(0..1));
        produce_past(device.freeze(), &mut client, &topic, &[0]);
    });
}

#[test]
fn a_paused_follower_is_replication_and_holds_up_the_sending_of_later_responses() {
    let mut cluster = Cluster::with(&[LISTENER]);
    let topic = cluster.create_topic_on("t", &[1, 2, 3], &[]);
    let (endpoint, mut client) = (Endpoint::of(cluster.node(1)), cluster.connect(1));
    for (expected, each_acks) in
        [(&["replication"][..], &[-1][..]), (&["replication", "send"], &[-1, 1])]
    {
        assert_delay_shows_in(expected, endpoint, || {
            cluster.await_in_sync(&topic);
            cluster.pause(3);
            let pending = Vec::from_iter(each_acks.iter().map(|&acks| {
                let mut request = topic.produce_request([(0, small())]);
                request.acks = acks;
                client.send(*PRODUCE_VERSIONS.end(), &request)
            }));
            thread::sleep(DELAY);
            cluster.resume(3);
            pending.into_iter().for_each(|pending| drop(client.receive(pending)));
        });
    }
}
