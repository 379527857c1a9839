//! Producers that have been replaced or have timed out, and requests that come late or twice.

use ringlog_protocol::messages::write_txn_markers::*;

use super::*;

#[test]
fn a_second_producer_aborts_the_transaction_of_the_first_and_fences_it() {
    let (_broker, mut client) = start(&[]);
    for kind in KINDS {
        let topic = client.create_topic(&format!("{kind:?}"), 1, &[]);
        let mut old = Producer::start(&mut client, &topic.name, kind);
        old.write(&mut client, &topic, "old");
        let mut new = Producer::start(&mut client, &topic.name, kind);
        assert_eq!((new.id, old.epoch, new.epoch), (old.id, 0, 2));
        assert_eq!(client.stable_offset(&topic), 2);

        let late = old.produce(&mut client, (&topic, 0), &Record::of("late"));
        assert_eq!(late, Err(ErrorCode::INVALID_PRODUCER_EPOCH));
        assert_eq!(old.add(&mut client, &topic, 0), Err(ErrorCode::PRODUCER_FENCED));
        assert_eq!(old.add_offsets(&mut client, "group"), Err(ErrorCode::PRODUCER_FENCED));
        for committed in [true, false] {
            assert_eq!(old.end(&mut client, committed), Err(ErrorCode::PRODUCER_FENCED));
        }
        let before_the_code = [
            client.call(1, &old.end_request(true)).error_code,
            only(added(client.call(1, &old.add_request(&topic, &[0])))),
        ];
        assert_eq!(before_the_code, [ErrorCode::INVALID_PRODUCER_EPOCH; 2]);

        new.write(&mut client, &topic, "new");
        new.finish(&mut client, true);
        assert_eq!(values(&client.read_committed(&topic, 0)), ["new"]);
        assert_eq!(values(&client.read_uncommitted(&topic, 0)), ["old", "new"]);
    }
}

#[test]
fn a_write_that_no_marker_would_follow_is_refused() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create_topic("guarded", 2, &[]);
    let record = Record::of("stray");
    let mut old = Producer::start(&mut client, "old", Kind::Old);
    old.write(&mut client, &topic, "aborted");
    let not_added = old.produce_request(&topic, 1, &record);
    for (version, code) in
        [(3, ErrorCode::INVALID_TXN_STATE), (11, ErrorCode::TRANSACTION_ABORTABLE)]
    {
        assert_eq!(only(produced(client.call(version, &not_added))).error_code, code);
    }
    let impostor = ProduceRequest { transactional_id: Some("other".into()), ..not_added };
    let refusal = only(produced(client.ask(&impostor))).error_code;
    assert_eq!(refusal, ErrorCode::INVALID_PRODUCER_ID_MAPPING);
    assert_eq!(old.end(&mut client, false), Ok(()));
    client.await_state("old", "CompleteAbort");
    assert_eq!(old.produce(&mut client, (&topic, 0), &record), Err(ErrorCode::INVALID_TXN_STATE));

    // This one cannot even slip into the next transaction.
    let mut new = Producer::start(&mut client, "new", Kind::New);
    let mut delayed = new.clone();
    assert_eq!(new.end(&mut client, false), Ok(()));
    new.write(&mut client, &topic, "committed");
    let late = delayed.produce(&mut client, (&topic, 0), &record);
    assert_eq!(late, Err(ErrorCode::INVALID_PRODUCER_EPOCH));
    new.finish(&mut client, true);
    assert_eq!(values(&client.read_uncommitted(&topic, 0)), ["aborted", "committed"]);
    assert_eq!((client.stable_offset(&topic), client.offset_range(&topic, 1)), (4, (0, 0)));
}

#[test]
fn a_write_that_races_with_the_abort_of_its_transaction_leaves_nothing_open() {
    let (broker, mut client) = start(&[]);
    let topic = client.create_topic("raced", 2, &[]);
    let mut writer = broker.connect();
    for kind in KINDS {
        let mut producer = Producer::start(&mut client, &format!("{kind:?}"), kind);
        for round in 0..100 {
            let partition = round % 2;
            assert_eq!(producer.add(&mut client, &topic, partition), Ok(()));
            let write = producer.produce_request(&topic, partition, &Record::of("raced"));
            let pending = writer.send(producer.version(9, 13), &write);
            assert_eq!(producer.end(&mut client, false), Ok(()));
            if only(produced(writer.receive(pending))).error_code.is_ok() && kind == Kind::Old {
                producer.advance(&topic, partition);
            }
            client.await_state(&producer.name, "CompleteAbort");
            let data = client.fetch(&topic, partition, 0, 1);
            assert_eq!(data.last_stable_offset, data.high_watermark, "{kind:?}, round {round}");
        }
    }
}

#[test]
fn without_verification_an_old_client_writes_unchecked() {
    let (_broker, mut client) = start(&[("transaction.partition.verification.enable", "false")]);
    let topic = client.create_topic("trusting", 1, &[]);
    let mut producer = Producer::start(&mut client, "trusted", Kind::Old);
    assert_eq!(producer.produce(&mut client, (&topic, 0), &Record::of("hangs")), Ok(0));
    assert_eq!(client.stable_offset(&topic), 0);

    // What `kafka-transactions abort` does about it.
    assert_eq!(mark(&mut client, &topic, marker(&producer, 0)), ErrorCode::NONE);
    assert_eq!((client.stable_offset(&topic), client.read_committed(&topic, 0)), (2, vec![]));
}

#[test]
fn a_repeated_ending_gets_the_same_answer_even_after_a_crash() {
    let (mut broker, mut client) = start(&[]);
    for kind in KINDS {
        let topic = client.create_topic(&format!("{kind:?}"), 1, &[]);
        let mut producer = Producer::start(&mut client, &topic.name, kind);
        assert_eq!(producer.end(&mut client, true), Err(ErrorCode::INVALID_TXN_STATE));
        producer.write(&mut client, &topic, "once");
        let mut unaware = producer.clone();
        assert_eq!(producer.end(&mut client, true), Ok(()));

        client = broker.crash();
        assert_eq!(unaware.end(&mut client, false), Err(ErrorCode::INVALID_TXN_STATE));
        assert_eq!(unaware.end(&mut client, true), Ok(()));
        assert_eq!(unaware.epoch, producer.epoch);
        client.await_state(&topic.name, "CompleteCommit");
        assert_eq!(values(&client.read_committed(&topic, 0)), ["once"]);
    }
}

pub(super) fn marker(producer: &Producer, coordinator_epoch: i32) -> WritableTxnMarker {
    WritableTxnMarker {
        producer_id: producer.id,
        producer_epoch: producer.epoch,
        coordinator_epoch,
        transaction_version: producer.version(0, 2) as i8,
        ..Default::default()
    }
}

pub(super) fn mark(client: &mut Connection, topic: &Topic, marker: WritableTxnMarker) -> ErrorCode {
    let topics =
        vec![WritableTxnMarkerTopic { name: topic.name.clone(), partition_indexes: vec![0] }];
    let request = WriteTxnMarkersRequest { markers: vec![WritableTxnMarker { topics, ..marker }] };
    only(only(only(client.ask(&request).markers).topics).partitions).error_code
}

#[test]
fn neither_a_late_ending_nor_a_late_marker_ends_the_next_transaction() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create_topic("late", 1, &[]);
    let mut producer = Producer::start(&mut client, "late", Kind::New);
    producer.write(&mut client, &topic, "first");
    let mut delayed = producer.clone();
    assert_eq!(producer.end(&mut client, false), Ok(()));
    producer.write(&mut client, &topic, "second");

    assert_eq!(delayed.end(&mut client, false), Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(mark(&mut client, &topic, marker(&producer, 9)), ErrorCode::INVALID_PRODUCER_EPOCH);
    let deposed = WritableTxnMarker { producer_epoch: 2, ..marker(&producer, -1) };
    assert_eq!(mark(&mut client, &topic, deposed), ErrorCode::TRANSACTION_COORDINATOR_FENCED);
    let nowhere = mark(&mut client, &Topic::missing(), marker(&producer, 0));
    assert_eq!(nowhere, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    producer.finish(&mut client, true);
    assert_eq!(values(&client.read_committed(&topic, 0)), ["second"]);
}

#[test]
fn a_transaction_that_times_out_is_aborted_and_its_producer_can_start_again() {
    let check = ("transaction.abort.timed.out.transaction.cleanup.interval.ms", "10");
    let (_broker, mut client) = start(&[check]);
    let topic = client.create_topic("slow", 1, &[]);
    let request = init_request("slow", 50);
    let mut producer = Producer::init(&mut client, Kind::New, &request).unwrap();
    // On a slow machine even this write may be too late.
    let _ = producer.produce(&mut client, (&topic, 0), &Record::of("timed out"));
    client.await_state("slow", "CompleteAbort");
    assert_eq!(client.stable_offset(&topic), client.offset_range(&topic, 0).1);
    assert_eq!(producer.end(&mut client, true), Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(client.read_committed(&topic, 0), []);

    let resume = InitProducerIdRequest { producer_id: producer.id, producer_epoch: 0, ..request };
    assert_eq!(Producer::init(&mut client, Kind::New, &resume).unwrap().epoch, 1);
}

#[test]
fn a_transaction_with_its_own_epoch_starts_at_sequence_zero_even_in_a_new_partition() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create_topic("numbered", 1, &[]);
    let mut producer = Producer::start(&mut client, "overtaking", Kind::New);
    let mut ahead = producer.clone();
    ahead.advance(&topic, 0);
    let second = ahead.produce(&mut client, (&topic, 0), &Record::of("second"));
    assert_eq!(second, Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
    assert_eq!(producer.write(&mut client, &topic, "first"), 0);
    assert_eq!(producer.write(&mut client, &topic, "second"), 1);
}

/// A leader that is cut off misses the marker just as these partitions do, which were never added.
#[test]
fn a_partition_that_missed_a_marker_sends_the_next_transaction_elsewhere() {
    let (_broker, mut client) = start(&[("transaction.partition.verification.enable", "false")]);
    let topic = client.create_topic("behind", 1, &[]);
    let record = Record::of("value");
    let mut first = Producer::start(&mut client, "app", Kind::Old);
    first.produce(&mut client, (&topic, 0), &record).unwrap();
    client.coordinator(0, "group");
    client.commit_in_transaction(3, &first.offset_request("group", (&topic, 0), 1)).unwrap();

    let next = Producer::start(&mut client, "app", Kind::Old);
    let written = only(produced(client.call(9, &next.produce_request(&topic, 0, &record))));
    assert_eq!(written.error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
    let committed = client.call(3, &next.offset_request("group", (&topic, 0), 2));
    assert_eq!(only(only(committed.topics).partitions).error_code, ErrorCode::NOT_COORDINATOR);
}
