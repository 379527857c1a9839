//! Starting and stopping: when a broker must refuse to start, and what a signal does.

use std::fs;

use nix::sys::signal::Signal;
use ringlog_protocol::messages::fetch::FetchRequest;

use crate::support::*;

#[track_caller]
fn assert_refusal(message: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert_says(message, phrase));
    assert!(!message.contains("panicked"), "{message}");
}

#[test]
fn advertising_the_wildcard_address_stops_start_up() {
    let mut broker = Broker::unstarted(&[("advertised.listeners", "PLAINTEXT://0.0.0.0:9092")]);
    assert_refusal(&broker.launch_refused(), &["advertised.listeners"]);
}

#[test]
fn a_value_too_long_for_the_protocol_stops_start_up() {
    let mut broker = Broker::unstarted(&[("broker.rack", &"r".repeat(32_768))]);
    assert_refusal(&broker.launch_refused(), &["broker.rack", "at most 32767 bytes"]);
}

#[test]
fn too_little_locked_memory_stops_start_up_unless_the_hard_limit_allows_more() {
    let mut broker = Broker::unstarted(&[]);
    broker.ulimit("-l 64");
    assert_refusal(&broker.launch_refused(), &["memlock", "64 KiB", "ulimit -l 65536"]);
    broker.ulimit("-S -l 64");
    broker.launch();
}

#[test]
fn a_second_broker_cannot_share_a_port() {
    let first = Broker::start();
    let address = first.address().to_string();
    let mut second = Broker::unstarted(&[("listeners", &format!("PLAINTEXT://{address}"))]);
    assert_refusal(&second.launch_refused(), &[&address, "in use", "listeners"]);
    first.connect().create_topic("t", 1, &[]);
}

#[test]
fn a_second_broker_cannot_share_a_directory_until_the_first_is_dead() {
    let mut first = Broker::start();
    let topic = first.connect().create_topic("t", 1, &[]);
    let directory = first.data_dir().display().to_string();
    let mut second = Broker::unstarted(&[("log.dirs", &directory)]);
    assert_refusal(&second.launch_refused(), &[&directory, "in use", "log.dirs"]);

    let records = numbered(0..3);
    first.connect().append(&topic, 0, &records);
    first.kill();
    second.launch();
    assert_eq!(second.connect().read_all(&topic, 0), records);
}

#[test]
fn a_directory_of_a_newer_format_is_refused_and_left_alone() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    let (topic, records) = (client.create_topic("t", 1, &[]), numbered(0..3));
    client.append(&topic, 0, &records);
    broker.stop();

    let path = broker.data_dir().join("ringlog.properties");
    let current = fs::read_to_string(&path).unwrap();
    let newer = current.replace("format.version=", "format.version=99");
    fs::write(&path, &newer).unwrap();
    assert_refusal(&broker.launch_refused(), &["format version 99", "newer"]);
    assert_eq!(fs::read_to_string(&path).unwrap(), newer);

    fs::write(&path, current).unwrap();
    broker.launch();
    assert_eq!(broker.connect().read_all(&topic, 0), records);
}

#[test]
fn sigterm_and_ctrl_c_stop_cleanly_whatever_clients_are_doing() {
    let (mut broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    for seed in 0..16 {
        client.append(&topic, 0, &[Record::of(noise(seed, 1_000_000))]);
    }
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let [idle, mut waiting, mut stalled] = [(); 3].map(|()| broker.connect());
        waiting.send(
            12,
            &FetchRequest { max_wait_ms: FOR_EVER_MS, ..topic.fetch_request([(0, 16)], 1000) },
        );
        stalled.send(12, &topic.fetch_request([(0, 0)], i32::MAX));
        stalled.stream().peek(&mut [0]).unwrap();

        broker.signal(signal);
        assert!(broker.wait().success());
        idle.assert_closed();
        broker.launch();
        assert_eq!(broker.connect().offset_range(&topic, 0), (0, 16));
    }
}

#[test]
fn a_paused_broker_carries_on_when_it_is_continued() {
    let (mut broker, mut client, topic) = Broker::start().with_topic(2, &[]);
    for offset in 0..3 {
        broker.signal(Signal::SIGSTOP);
        let pending = client.send(
            9,
            &topic.produce_request([0, 1].map(|partition| (partition, batch(&numbered(0..1))))),
        );
        eventually("the broker is stopped", || {
            fs::read_to_string(format!("/proc/{}/stat", broker.pid())).unwrap().contains(") T ")
        });
        broker.signal(Signal::SIGCONT);
        assert!(
            produced(client.receive(pending)).iter().all(|answer| answer.base_offset == offset)
        );
        broker.connect().topic_names();
    }
}

#[test]
fn the_number_of_shards_may_change_between_runs() {
    let mut broker = Broker::start();
    let topic = broker.connect().create_topic("t", 5, &[]);
    let records = numbered(0..3);
    for (written, shards) in ["1", "4", "3"].into_iter().enumerate() {
        broker.set("shards", shards);
        let mut client = broker.crash();
        for partition in 0..5 {
            client.append(&topic, partition, &records[written..=written]);
            assert_eq!(client.read_all(&topic, partition), records[..=written]);
        }
    }
}
