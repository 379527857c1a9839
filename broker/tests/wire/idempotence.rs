//! An idempotent producer's retries are stored once, also across restarts.

use ringlog_protocol::batch::ProducerStamp;

use crate::support::*;

/// The producer's `index`th batch of two records.
fn nth(producer: ProducerStamp, index: i32) -> Vec<u8> {
    idempotent_batch(ProducerStamp { base_sequence: 2 * index, ..producer }, &numbered(0..2))
}

#[track_caller]
fn assert_remembers_five(client: &mut Connection, topic: &Topic, producer: ProducerStamp) {
    for index in 0..5 {
        assert_eq!(client.produce(topic, 0, nth(producer, index)), Ok(2 * i64::from(index)));
    }
    let skipping =
        idempotent_batch(ProducerStamp { base_sequence: 11, ..producer }, &numbered(0..2));
    assert_eq!(client.produce(topic, 0, skipping), Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
    assert_eq!(client.offset_range(topic, 0), (0, 10));
}

#[test]
fn the_last_five_batches_are_recognised_after_any_kind_of_restart() {
    let (mut broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let producer = client.init_producer();
    assert_remembers_five(&mut client, &topic, producer);
    assert_remembers_five(&mut client, &topic, producer);
    assert_remembers_five(&mut broker.crash(), &topic, producer);
    assert_remembers_five(&mut broker.restart(), &topic, producer);

    let mut client = broker.crash();
    assert_remembers_five(&mut client, &topic, producer);
    assert_eq!(client.produce(&topic, 0, nth(producer, 5)), Ok(10));
    assert_eq!(
        client.produce(&topic, 0, nth(producer, 0)),
        Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
    );
}

#[test]
fn producer_ids_are_never_given_out_twice() {
    let mut broker = Broker::start();
    let mut ids = Vec::new();
    for stop in [Broker::crash, Broker::restart, Broker::crash] {
        let mut clients = [stop(&mut broker), broker.connect()];
        ids.extend((0..20).map(|turn| clients[turn % 2].init_producer().id));
    }
    ids.sort_unstable();
    ids.dedup();
    assert_eq!(ids.len(), 60);
}

#[test]
fn a_retry_that_overtakes_its_original_in_one_pipeline_is_stored_once() {
    let (_broker, mut client, topic) = Broker::start().with_topic(2, &[]);
    let producer = client.init_producer();
    let turns = [0, 0, 1, 0, 2, 1];
    let sent = turns.map(|index| {
        client.send(
            9,
            &topic.produce_request([0, 1].map(|partition| (partition, nth(producer, index)))),
        )
    });
    for (index, pending) in turns.into_iter().zip(sent) {
        for answer in produced(client.receive(pending)) {
            assert_eq!(
                (answer.error_code, answer.base_offset),
                (ErrorCode::NONE, 2 * i64::from(index))
            );
        }
    }
    assert_eq!([0, 1].map(|partition| client.offset_range(&topic, partition)), [(0, 6); 2]);
}

#[test]
fn a_new_epoch_starts_from_zero_and_fences_the_old_one() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let old = client.init_producer();
    let new = ProducerStamp { epoch: old.epoch + 1, ..old };
    assert_eq!(client.produce(&topic, 0, nth(old, 0)), Ok(0));
    assert_eq!(
        client.produce(&topic, 0, nth(new, 1)),
        Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
    );
    assert_eq!(client.produce(&topic, 0, nth(new, 0)), Ok(2));
    assert_eq!(client.produce(&topic, 0, nth(old, 1)), Err(ErrorCode::INVALID_PRODUCER_EPOCH));
}

#[test]
fn a_refused_batch_does_not_use_up_its_sequence_numbers() {
    let (_broker, mut client, topic) =
        Broker::start().with_topic(1, &[("max.message.bytes", "500")]);
    let producer = client.init_producer();
    assert_eq!(client.produce(&topic, 0, nth(producer, 0)), Ok(0));
    let too_large =
        idempotent_batch(ProducerStamp { base_sequence: 2, ..producer }, &numbered(0..100));
    assert_eq!(client.produce(&topic, 0, too_large), Err(ErrorCode::MESSAGE_TOO_LARGE));
    assert_eq!(client.produce(&topic, 0, nth(producer, 1)), Ok(2));
}

#[test]
fn a_producer_that_has_gone_quiet_is_forgotten() {
    let settings =
        [("producer.id.expiration.ms", "200"), ("producer.id.expiration.check.interval.ms", "50")];
    let (_broker, mut client, topic) =
        Broker::with(&[&settings, EAGER_MAINTENANCE].concat()).with_topic(1, &[]);
    let producer = client.init_producer();
    assert_eq!(client.produce(&topic, 0, nth(producer, 0)), Ok(0));
    // A producer that the partition does not know may begin at any sequence number.
    eventually("a gap is accepted", || client.produce(&topic, 0, nth(producer, 50)) == Ok(2));
}
