//! An exact copy has the source's batches at the source's offsets, and no other writer.

use std::time::{Duration, Instant};

use ringlog_protocol::ProducerEpoch;
use ringlog_protocol::batch::{ProducerStamp, TimestampType};

use super::*;

#[test]
fn batches_arrive_as_they_are_in_every_codec_whatever_the_settings_say() {
    let mut pair = Pair::start();
    let topic = pair.there.create_topic("orders", 1, &[]);
    let record = |number| Record {
        headers: vec![("name".into(), None), ("name".into(), Some("value".into()))],
        ..Record::keyed("key", noise(number, 300)).at(now_ms() - 1000 * number as i64)
    };
    for codec in Codec::ALL {
        pair.there.produce(&topic, 0, codec.batch(&[record(1), record(2)])).unwrap();
    }
    pair.there.alter_topic(&topic, "message.timestamp.type", "LogAppendTime");
    pair.there.append(&topic, 0, &[record(3)]);
    pair.there.alter_topic(&topic, "max.message.bytes", "100");
    pair.there.alter_topic(&topic, "compression.type", "gzip");

    let (_, copy) = pair.link(&topic, "");
    pair.await_copied(&topic, &copy);
    let copied = pair.here.fetch(&copy, 0, 0, 1 << 20).records;
    assert!(copied == pair.there.fetch(&topic, 0, 0, 1 << 20).records);
    assert_eq!(headers_of(copied.as_slice())[6].timestamp_type(), TimestampType::LogAppendTime);
}

#[test]
fn a_copy_starts_where_its_source_does_even_within_a_batch_or_at_the_end() {
    let mut pair = Pair::start();
    let topic = pair.there.create_topic("orders", 3, &[]);
    for (partition, start_offset) in [(0, 10), (1, 14), (2, 20)] {
        pair.there.append(&topic, partition, &numbered(0..10));
        pair.there.produce(&topic, partition, Codec::Zstd.batch(&numbered(10..20))).unwrap();
        pair.there.delete_records(&topic, partition, start_offset).unwrap();
    }
    let (link, copy) = pair.link(&topic, "");
    for partition in 0..3 {
        let range = pair.there.offset_range(&topic, partition);
        eventually("the ranges agree", || pair.here.offset_range(&copy, partition) == range);
        pair.there.append(&topic, partition, &numbered(20..22));
        eventually("more arrives", || pair.here.offset_range(&copy, partition).1 == 22);
        assert_eq!(pair.here.read_all(&copy, partition), pair.there.read_all(&topic, partition));
    }
    let first = records_of(pair.here.fetch(&copy, 1, 14, 1).records.as_slice()).remove(0);
    assert_eq!(first.offset, 14, "deleted records are not brought back");
    assert_eq!(link.await_caught_up()["problems"], serde_json::json!([]));
}

#[test]
fn the_gaps_that_compaction_has_left_are_copied_and_survive_a_crash() {
    let mut pair = Pair::start();
    let topic = pair.there.create_topic("prices", 1, QUICKLY_COMPACTED);
    let records =
        |keys: &str| Vec::from_iter(keys.chars().map(|key| Record::keyed([key as u8], "")));
    for keys in ["ab", "cde", "d", "d", "abd"] {
        pair.there.append(&topic, 0, &records(keys));
    }
    compact_away(&mut pair.there, &topic, 2);
    eventually("one record is left of each key", || {
        pair.there.append(&topic, 0, &[Record::keyed("filler", "")]);
        offsets(&pair.there.read_all(&topic, 0)).starts_with(&[2, 4, 7, 8, 9])
    });
    let (_, copy) = pair.link(&topic, "");
    pair.await_copied(&topic, &copy);
    pair.here = pair.destination.crash();
    pair.there.append(&topic, 0, &records("z"));
    pair.await_copied(&topic, &copy);
    assert_eq!(pair.here.read_all(&copy, 0)[..5], pair.there.read_all(&topic, 0)[..5]);
}

#[test]
fn nobody_else_writes_a_copy_and_the_sources_producers_mean_nothing_after_a_promotion() {
    let mut pair = Pair::start();
    let topic = pair.there.create_topic("orders", 1, &[]);
    let (theirs, ours) = (pair.there.init_producer(), pair.here.init_producer());
    assert_eq!(theirs, ours, "two new clusters give out the same id");
    let first = |stamp| idempotent_batch(stamp, &[Record::of("first")]);
    pair.there.produce(&topic, 0, first(theirs)).unwrap();
    pair.there
        .produce(&topic, 0, first(ProducerStamp { epoch: ProducerEpoch(3), ..theirs }))
        .unwrap();
    let (link, copy) = pair.link(&topic, "");
    pair.await_copied(&topic, &copy);
    let refusal = only(produced(pair.here.ask(&copy.produce_request([(0, first(ours))]))));
    assert_eq!(refusal.error_code, ErrorCode::POLICY_VIOLATION);
    assert!(refusal.error_message.unwrap().contains("mirror"));

    link.succeed("promote");
    assert_eq!(pair.here.produce(&copy, 0, first(ours)), Ok(2), "neither fenced nor a repeat");
    let id = headers_of(pair.here.fetch(&copy, 0, 0, 1).records.as_slice())[0].producer_id();
    let impostor = first(ProducerStamp { id, epoch: ProducerEpoch(4), base_sequence: 0 });
    assert_eq!(pair.here.produce(&copy, 0, impostor), Err(ErrorCode::INVALID_RECORD));
}

#[test]
fn many_partitions_share_a_connection_and_wait_for_the_disk_if_told_to() {
    let mut pair = Pair::start();
    let topic = pair.there.create_topic("orders", 50, &[]);
    let (link, copy) = pair.link(&topic, "");
    pair.here.alter_topic(&copy, "flush.messages", "1");
    for round in 1..=3 {
        for partition in (0..50).step_by(round) {
            let large = Record::of(noise(partition as u64, 200_000 / round.pow(3)));
            pair.there.append(&topic, partition, &[large]);
        }
        link.await_caught_up();
    }
    for partition in 0..50 {
        assert!(pair.here.read_all(&copy, partition) == pair.there.read_all(&topic, partition));
    }
}

#[test]
fn a_throttled_link_keeps_to_its_rate() {
    let mut pair = Pair::start();
    let topic = pair.there.create_topic("orders", 1, &[]);
    (0..30).for_each(|seed| _ = pair.there.append(&topic, 0, &[Record::of(noise(seed, 10_000))]));
    let began = Instant::now();
    let (_, copy) = pair.link(&topic, "--throttle 200000");
    pair.await_copied(&topic, &copy);
    assert!(began.elapsed() > Duration::from_secs(1), "{:?}", began.elapsed());
}

#[test]
fn every_replica_of_a_copy_gets_its_start_and_its_gaps_and_can_take_over() {
    let (source, mut cluster) = (start(&[]), Cluster::start());
    let mut there = source.connect();
    let topic = there.create_topic("orders", 1, &[]);
    there.append(&topic, 0, &numbered(0..10));
    there.delete_records(&topic, 0, 4).unwrap();
    let link = Link::add("link", source.address(), cluster.node(1).address(), "--topics orders");
    let copy = await_topic(&mut cluster.connect(1), "orders");
    let mut here = cluster.connect_to_leader(&copy, 0);
    eventually("the copy has begun", || here.offset_range(&copy, 0) == (4, 10));
    let mut expected = there.read_all(&topic, 0);

    link.succeed("pause");
    let leader = cluster.await_leader(&copy, 0).leader;
    let at_leader = Link { server: cluster.node(leader).address(), ..link };
    at_leader.await_status("the leader knows of the pause", |status| status["state"] == "paused");
    there.append(&topic, 0, &numbered(10..20));
    there.delete_records(&topic, 0, 20).unwrap();
    link.succeed("resume");
    await_end(&mut here, &copy, 20);

    for end_offset in [25, 30] {
        let leader = cluster.await_in_sync(&copy)[0].leader;
        there.append(&topic, 0, &numbered(end_offset - 5..end_offset));
        cluster.kill(leader);
        here = cluster.connect_to_leader(&copy, 0);
        await_end(&mut here, &copy, end_offset);
        cluster.launch(&[leader]);
    }
    expected.extend(there.read_all(&topic, 0));
    assert_eq!((here.offset_range(&copy, 0).0, here.read_all(&copy, 0)), (4, expected));
}
