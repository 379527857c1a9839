//! The journal: which answers wait for the disk, what a start makes of the journal's files, and what a stop leaves.

use std::fs;
use std::path::PathBuf;

use ringlog_protocol::messages::produce::ProduceRequest;

use crate::metrics::{Endpoint, LISTENER};
use crate::support::*;

const SETTINGS: &[(&str, &str)] =
    &[("shards", "1"), ("log.flush.background.interval.ms", "-1"), LISTENER];

const CACHING: &[(&str, &str)] = &[("write.caching", "true")];

fn journal_files(broker: &Broker) -> Vec<PathBuf> {
    let entries = fs::read_dir(broker.data_dir().join("journal")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn syncs(broker: &Broker) -> i64 {
    Endpoint::of(broker).scrape().sum("ringlog_shard_journal_syncs_total")
}

/// Each partition has record 0, and the journal has a file for what follows.
fn started(partitions: i32, settings: &[(&str, &str)]) -> (Broker, Connection, Topic) {
    let (broker, mut client, topic) = Broker::with(SETTINGS).with_topic(partitions, settings);
    (0..partitions).for_each(|index| _ = client.append(&topic, index, &numbered(0..1)));
    eventually("the journal has a file", || {
        Endpoint::of(&broker).scrape().sum("ringlog_shard_journal_bytes") > 0
    });
    (broker, client, topic)
}

/// Records 1 to 100 are written one by one, and the kill leaves them only in the journal.
fn killed(settings: &[(&str, &str)]) -> (Broker, Topic) {
    let (mut broker, mut client, topic) = started(1, settings);
    let segment = only(broker.partition_files("t", 0, ".log"));
    let first = fs::read(&segment).unwrap();
    (1..=100).for_each(|offset| _ = client.append(&topic, 0, &numbered(offset..offset + 1)));
    broker.kill();
    fs::write(segment, first).unwrap();
    (broker, topic)
}

#[track_caller]
fn assert_holds(records: &[Record], end_offset: i64) {
    let untimed =
        |records: &[Record]| Vec::from_iter(records.iter().map(|it| (it.offset, it.value.clone())));
    assert_eq!(untimed(records), untimed(&numbered(0..end_offset)));
}

/// How many syncs 50 requests take, which each write to all partitions and are sent one at a time.
fn syncs_for(broker: &Broker, client: &mut Connection, topic: &Topic, partitions: i32) -> i64 {
    let before = syncs(broker);
    for _ in 0..50 {
        let batches = (0..partitions).map(|index| (index, batch(&numbered(0..1))));
        let answers = produced(client.ask(&topic.produce_request(batches)));
        assert!(answers.iter().all(|answer| answer.error_code.is_ok()));
    }
    syncs(broker) - before
}

#[test]
fn each_request_waits_for_a_sync_that_all_its_partitions_share() {
    let (broker, mut client, topic) = started(20, &[]);
    let count = syncs_for(&broker, &mut client, &topic, 20);
    assert!((50..300).contains(&count), "{count} syncs");
}

#[test]
fn write_caching_spares_the_sync_unless_flush_messages_asks_for_it() {
    let (broker, mut client, topic) = started(1, CACHING);
    assert_eq!(syncs_for(&broker, &mut client, &topic, 1), 0);
    client.alter_topic(&topic, "flush.messages", "1");
    assert!(syncs_for(&broker, &mut client, &topic, 1) >= 49);
}

#[test]
fn acks_1_is_answered_and_consumers_are_served_once_the_record_is_on_disk() {
    let (broker, mut client, topic) = started(1, &[]);
    let before = syncs(&broker);
    let request =
        ProduceRequest { acks: 1, ..topic.produce_request([(0, batch(&numbered(1..2)))]) };
    assert_eq!(only(produced(client.ask(&request))).base_offset, 1);
    eventually("it can be read", || client.read_all(&topic, 0).len() == 2);
    assert!(syncs(&broker) > before);
}

#[test]
fn a_start_takes_records_from_the_journal_whatever_its_shards() {
    for (settings, shards) in [(&[][..], "3"), (CACHING, "2")] {
        let (mut broker, topic) = killed(settings);
        let old_files = journal_files(&broker);
        broker.set("shards", shards);
        broker.launch();
        assert_holds(&broker.connect().read_all(&topic, 0), 101);
        eventually("the old files are gone", || !old_files.iter().any(|file| file.exists()));
        assert_holds(&broker.crash().read_all(&topic, 0), 101);
    }
}

#[test]
fn segments_catch_up_by_themselves_and_a_clean_stop_leaves_no_journal() {
    let (mut broker, mut client, topic) = started(1, &[]);
    client.append(&topic, 0, &numbered(1..5));
    broker.await_segments("t", 0, 5);
    client.append(&topic, 0, &numbered(5..9));
    broker.stop();
    assert!(!broker.data_dir().join("journal").exists());
    assert_holds(&records_of(&broker.segment_bytes("t", 0)), 9);
}

#[test]
fn a_damaged_journal_costs_only_the_records_that_it_hits_and_those_are_named() {
    let (mut broker, topic) = killed(&[]);
    let wanted = numbered(50..51).remove(0).value.unwrap();
    let is_hit = |file: &PathBuf| {
        let mut bytes = fs::read(file).unwrap();
        let found = bytes.windows(wanted.len()).position(|it| it == wanted);
        found.inspect(|&position| bytes[position] ^= 1);
        fs::write(file, bytes).unwrap();
        found.is_some()
    };
    assert_eq!(journal_files(&broker).into_iter().filter(is_hit).count(), 1);
    broker.launch();
    broker.await_log(".journal\" is damaged");
    eventually("the loss is named", || {
        broker.run("cluster status").text.contains("t-0 has lost offsets 50 to 50")
    });
    let kept = offsets(&broker.connect().read_all(&topic, 0));
    assert_eq!(kept, Vec::from_iter((0..101).filter(|&offset| offset != 50)));
    eventually("the file is set aside", || {
        journal_files(&broker).iter().any(|file| file.extension().unwrap() == "damaged")
    });
}

#[test]
fn a_topic_that_is_created_again_gets_nothing_from_the_journal() {
    let (mut broker, mut client, topic) = started(1, &[]);
    client.append(&topic, 0, &numbered(1..50));
    broker.run("topic delete t --yes").exits(0);
    let topic = client.create_topic("t", 1, &[]);
    client.append(&topic, 0, &numbered(0..1));
    assert_holds(&broker.crash().read_all(&topic, 0), 1);
}

#[test]
fn inspect_tells_of_records_that_only_the_journal_has_and_a_repair_adds_them() {
    let (mut broker, topic) = killed(&[]);
    let inspect = |flags| crate::inspect::inspect(&broker.data_dir(), flags);
    inspect(&[]).exits(0).says("end=1 ").says("The journal has records up to offset 100,");
    inspect(&["--repair"]).exits(0).says("end=101 ");
    broker.launch();
    assert_holds(&broker.connect().read_all(&topic, 0), 101);
}

#[test]
fn files_are_used_again_when_the_journal_has_grown_to_its_limit() {
    const LIMIT_BYTES: u64 = 128 << 20;
    let (mut broker, mut client, topic) = started(4, &[]);
    let (records, count) = ([Record::of(noise(0, 100_000))], 500);
    let request = topic.produce_request((0..4).map(|index| (index, batch(&records))));
    for _ in 0..count {
        assert!(produced(client.ask(&request)).iter().all(|answer| answer.error_code.is_ok()));
    }
    assert!(syncs(&broker) > count * 3 / 4, "the segments have done the syncing");
    let sizes = journal_files(&broker).into_iter().filter_map(|file| file.metadata().ok());
    assert!(sizes.map(|it| it.len()).sum::<u64>() <= LIMIT_BYTES);
    let mut client = broker.crash();
    assert!((0..4).all(|index| client.offset_range(&topic, index) == (0, count + 1)));
}
