//! What consumers see of transactions.

use super::*;

#[test]
fn a_waiting_consumer_gets_only_what_is_committed_and_each_marker_takes_an_offset() {
    let (broker, mut client) = start(&[]);
    for kind in KINDS {
        let topic = client.create_topic(&format!("{kind:?}"), 1, &[]);
        let mut producer = Producer::start(&mut client, &topic.name, kind);
        let mut consumer = broker.connect();
        let (mut consumed, mut position) = (Vec::new(), 0);
        for round in 0..12 {
            let wait =
                FetchRequest { max_wait_ms: FOR_EVER_MS, ..committed_fetch(&topic, 0, position) };
            let waiting = consumer.send(12, &wait);
            assert_eq!(producer.write(&mut client, &topic, &round.to_string()), 2 * round);
            assert_eq!(client.stable_offset(&topic), 2 * round);
            if round < 2 {
                consumer.assert_quiet();
            }
            assert_eq!(producer.end(&mut client, round % 11 == 0), Ok(()));

            let (records, next) =
                committed_part(&only(fetched(consumer.receive(waiting))), position);
            assert_eq!(next, 2 * round + 2);
            consumed.extend(records);
            position = next;
        }
        assert_eq!(
            (offsets(&consumed), values(&consumed)),
            (vec![0, 22], vec!["0".into(), "11".into()])
        );
        assert_eq!(client.read_committed(&topic, 0), consumed);
        assert_eq!(client.read_uncommitted(&topic, 0).len(), 12);
    }
}

#[test]
fn the_oldest_open_transaction_holds_back_all_that_follows_it() {
    let (mut broker, mut client) = start(&[]);
    let topic = client.create_topic("mixed", 1, &[]);
    let mut slow = Producer::start(&mut client, "slow", Kind::Old);
    let mut quick = Producer::start(&mut client, "quick", Kind::New);
    let later = now_ms() + 1000;
    client.append(&topic, 0, &[Record::of("before")]);
    slow.write(&mut client, &topic, "aborted");
    quick.write(&mut client, &topic, "committed");
    client.append(&topic, 0, &[Record::of("plain").at(later)]);
    quick.finish(&mut client, true);

    assert_eq!(client.committed_offset_at(&topic, later), -1);
    assert_eq!(client.offset_at(&topic, 0, later), 3);

    let mut client = broker.crash();
    client.await_state("quick", "CompleteCommit");
    assert_eq!(values(&client.read_committed(&topic, 0)), ["before"]);
    assert_eq!(client.fetch(&topic, 0, 0, 1).last_stable_offset, 1);
    let beyond = only(fetched(client.ask(&committed_fetch(&topic, 0, 3))));
    assert_eq!((beyond.error_code, beyond.records.as_slice()), (ErrorCode::NONE, &[][..]));

    slow.finish(&mut client, false);
    assert_eq!(values(&client.read_committed(&topic, 0)), ["before", "committed", "plain"]);
    assert_eq!(client.committed_offset_at(&topic, later), 3);
}

#[test]
fn a_fetch_session_reports_a_partition_whose_stable_offset_has_moved() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create_topic("session", 1, &[]);
    let mut producer = Producer::start(&mut client, "session", Kind::New);
    producer.write(&mut client, &topic, "aborted");
    let opened = client.ask(&FetchRequest { session_epoch: 0, ..committed_fetch(&topic, 0, 0) });
    let next = |session_epoch| FetchRequest {
        session_id: opened.session_id,
        session_epoch,
        isolation_level: READ_COMMITTED,
        ..Default::default()
    };
    assert_eq!(fetched(client.ask(&next(1))), []);
    producer.finish(&mut client, false);
    assert_eq!(committed_part(&only(fetched(client.ask(&next(2)))), 0), (vec![], 2));
}

#[test]
fn a_transaction_over_partitions_of_all_shards_ends_everywhere() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create_topic("wide", 5, &[]);
    let doomed = client.create_topic("doomed", 1, &[]);
    let mut producer = Producer::start(&mut client, "wide", Kind::New);
    producer.write(&mut client, &doomed, "lost with its topic");
    client.delete_topic(&doomed);
    for (value, committed) in [("first", true), ("second", false), ("third", true)] {
        for partition in 0..5 {
            producer.write_record(&mut client, (&topic, partition), &Record::of(value));
        }
        assert_eq!(producer.end(&mut client, committed), Ok(()));
    }
    client.await_state("wide", "CompleteCommit");
    for partition in 0..5 {
        assert_eq!(values(&client.read_committed(&topic, partition)), ["first", "third"]);
    }
}

#[test]
fn writes_that_are_sent_together_keep_their_order_while_the_first_is_verified() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create_topic("piped", 2, &[]);
    let mut producer = Producer::start(&mut client, "piped", Kind::New);
    let mut bytes = Vec::new();
    let send = |number: i32| {
        let request = producer.produce_request(&topic, number % 2, &Record::of("x"));
        producer.advance(&topic, number % 2);
        client.encode(&mut bytes, 12, &request)
    };
    let pending: Vec<_> = (0..10).map(send).collect();
    std::io::Write::write_all(&mut client.stream(), &bytes).unwrap();
    for (number, pending) in pending.into_iter().enumerate() {
        let answer = only(produced(client.receive(pending)));
        assert_eq!((answer.error_code, answer.base_offset), (ErrorCode::NONE, number as i64 / 2));
    }
}

#[test]
fn compaction_keeps_the_last_committed_value_and_removes_aborted_ones() {
    let (mut broker, mut client) = start(EAGER_MAINTENANCE);
    let settings =
        [("cleanup.policy", "compact"), ("segment.ms", "20"), ("min.cleanable.dirty.ratio", "0")];
    let topic = client.create_topic("table", 1, &settings);
    let mut producer = Producer::start(&mut client, "table", Kind::Old);
    let of_the_key = |mut records: Vec<Record>| {
        records.retain(|record| record.key.as_deref() == Some(b"key"));
        values(&records)
    };
    let compact_until = |client: &mut Connection, expected: &[&str]| {
        eventually(&format!("only {expected:?} remain"), || {
            client.append(&topic, 0, &[Record::keyed("other", "")]);
            assert_eq!(of_the_key(client.read_committed(&topic, 0)).last().unwrap(), "1");
            of_the_key(client.read_uncommitted(&topic, 0)) == expected
        });
        assert_eq!(of_the_key(client.read_committed(&topic, 0)), ["1"]);
    };
    for value in 0..4 {
        producer.write_record(&mut client, (&topic, 0), &Record::keyed("key", value.to_string()));
        producer.finish(&mut client, value < 2);
    }
    let segments = broker.partition_files("table", 0, ".log");
    eventually("a new segment has begun", || {
        client.append(&topic, 0, &[Record::keyed("other", "")]);
        broker.partition_files("table", 0, ".log").last() != segments.last()
    });
    producer.write_record(&mut client, (&topic, 0), &Record::keyed("key", "4"));
    compact_until(&mut client, &["1", "4"]);
    producer.finish(&mut client, false);
    compact_until(&mut client, &["1"]);
    assert_eq!(of_the_key(broker.crash().read_committed(&topic, 0)), ["1"]);
}
