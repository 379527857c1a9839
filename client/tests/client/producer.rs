//! The producer against a healthy broker.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use ringlog_client::{
    Error, ErrorCode, Header, Producer, ProducerRecord, Serialize, SerializeError,
};

use crate::support::{TestEnv, assert_mentions, number, read, run, stamp_of, unique_name};

const FOREVER_MS: &str = "1000000";

#[test]
fn every_part_of_a_record_comes_back_under_every_codec() {
    let env = TestEnv::new();
    run(async {
        let headers = [Header::new("trace", b"7"), Header::null("flag"), Header::new("trace", b"")];
        for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
            let topic = env.topic(1).await;
            let producer = env.producer(&[("compression.type", codec)]).await;
            let full = ProducerRecord::new(&topic, "value").key("key").headers(&headers);
            producer.send(full.timestamp_ms(stamp_of(5))).await.unwrap();
            producer.send(ProducerRecord::new(&topic, "").timestamp_ms(stamp_of(1))).await.unwrap();
            let tombstone = ProducerRecord::tombstone(&topic, &258_i16).timestamp_ms(stamp_of(9));
            producer.send(tombstone).await.unwrap();
            producer.close().await.unwrap();

            let mut reader = env.reader(&topic, 1).await;
            let seen = read(&mut reader, 3, |record| {
                let expected = if record.offset() == 0 { &headers[..] } else { &[] };
                assert_eq!(record.headers().collect::<Vec<_>>(), expected);
                (record.timestamp_ms(), record.key().map(Vec::from), record.value().map(Vec::from))
            });
            let expected = [
                (stamp_of(5), Some(b"key".to_vec()), Some(b"value".to_vec())),
                (stamp_of(1), None, Some(vec![])),
                (stamp_of(9), Some(vec![1, 2]), None),
            ];
            assert_eq!(seen.await, expected, "{codec}");
        }
    });
}

#[test]
fn records_keep_their_order_and_are_told_their_offsets_at_every_level_of_acks() {
    let env = TestEnv::new();
    run(async {
        for acks in ["0", "1", "all"] {
            let topic = env.topic(1).await;
            let producer = env.producer(&[("acks", acks), ("batch.size", "500")]).await;
            let mut deliveries = Vec::new();
            for value in 0..2000_i32 {
                deliveries.push(producer.send(ProducerRecord::new(&topic, &value)).await.unwrap());
            }
            for (offset, delivery) in (0..).zip(deliveries) {
                assert_eq!(delivery.await.unwrap().offset, (acks != "0").then_some(offset));
            }
            let values = read(&mut env.reader(&topic, 1).await, 2000, number).await;
            assert_eq!(values, Vec::from_iter(0..2000));
        }
    });
}

#[test]
fn the_partition_is_the_given_one_or_that_of_the_key_or_the_next_in_turn() {
    let env = TestEnv::new();
    run(async {
        let (topic, producer) = (env.topic(7).await, env.producer(&[]).await);
        let record = ProducerRecord::new(&topic, "value");
        let place = async |sent: Result<ringlog_client::Delivery, Error>| {
            sent.unwrap().await.unwrap().partition
        };
        assert_eq!(place(producer.send(record.key("abcd")).await).await, 5);
        assert_eq!(place(producer.send(record.key("abcd").partition(1)).await).await, 1);
        let first = producer.partition_for(&topic, None).await.unwrap();
        for step in 0..8 {
            assert_eq!(place(producer.send(record).await).await, (first + step) % 7);
        }
        for absent in [7, -1] {
            let error = producer.send(record.partition(absent)).await.unwrap_err();
            assert_mentions(&error, &[&topic, "partitions 0 to 6"]);
        }
    });
}

#[test]
fn a_topic_is_created_by_its_first_record_unless_its_name_is_illegal() {
    let env = TestEnv::new();
    run(async {
        let producer = env.producer(&[]).await;
        let delivery = producer.send(ProducerRecord::new(&unique_name(), "value")).await.unwrap();
        assert_eq!(delivery.await.unwrap().offset, Some(0));
        let error = producer.send(ProducerRecord::new("no spaces", "value")).await.unwrap_err();
        assert_eq!(error.code(), Some(ErrorCode::INVALID_TOPIC_EXCEPTION));
    });
}

#[test]
fn a_batch_lingers_until_it_is_full_or_flushed_and_is_reported_once() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic(1).await;
        let reports = Rc::new(RefCell::new(Vec::new()));
        let (sink, started_at) = (reports.clone(), Instant::now());
        let config = env.producer_config(&[("linger.ms", FOREVER_MS), ("batch.size", "400")]);
        let producer = Producer::connect_with_reports(config, move |report| {
            assert!(report.sent_at.is_some_and(|at| started_at < at && at < Instant::now()));
            sink.borrow_mut().push((report.tokens.to_vec(), report.result.clone().unwrap()));
        });
        let producer = producer.await.unwrap();
        let send =
            async |token| producer.send(ProducerRecord::new(&topic, &[0; 100]).token(token)).await;
        send(10).await.unwrap();
        send(11).await.unwrap();
        send(12).await.unwrap().await.unwrap();
        send(13).await.unwrap();
        ringlog_client::runtime::sleep(crate::support::MOMENT).await;
        send(14).await.unwrap();
        producer.flush().await.unwrap();
        assert_eq!(*reports.borrow(), [(vec![10, 11, 12], Some(0)), (vec![13, 14], Some(3))]);
    });
}

#[test]
fn a_dropped_producer_still_delivers() {
    let env = TestEnv::new();
    run(async {
        let (topic, producer) =
            (env.topic(1).await, env.producer(&[("linger.ms", FOREVER_MS)]).await);
        let delivery = producer.send(ProducerRecord::new(&topic, "value")).await.unwrap();
        drop(producer);
        assert_eq!(delivery.await.unwrap().offset, Some(0));
    });
}

#[test]
fn a_buffer_smaller_than_the_lingering_batches_does_not_stall_the_producer() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic(8).await;
        let producer = env.producer(&[("linger.ms", FOREVER_MS), ("buffer.memory", "3000")]).await;
        for value in 0..3000_i32 {
            producer.send(ProducerRecord::new(&topic, &value)).await.unwrap();
        }
        producer.close().await.unwrap();
        let mut values = read(&mut env.reader(&topic, 8).await, 3000, number).await;
        values.sort_unstable();
        assert_eq!(values, Vec::from_iter(0..3000));
    });
}

#[test]
fn a_record_beyond_a_limit_of_the_producer_is_refused_by_send() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic(1).await;
        for setting in ["max.request.size", "buffer.memory"] {
            let producer = env.producer(&[(setting, "1000")]).await;
            let error = producer.send(ProducerRecord::new(&topic, &[0; 1000])).await.unwrap_err();
            assert_mentions(&error, &[setting, "1000"]);
            producer.send(ProducerRecord::new(&topic, &[0; 900])).await.unwrap().await.unwrap();
        }
    });
}

#[test]
fn a_batch_that_the_broker_refuses_fails_alone_and_shows_in_flush() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic_with(1, &[("max.message.bytes", "1000")]).await;
        let producer = env.producer(&[("batch.size", "0"), ("retries", "1")]).await;
        let is_large = |value: &i32| value % 7 == 0;
        for value in 0..30 {
            let mut bytes = i32::to_be_bytes(value).to_vec();
            bytes.resize(if is_large(&value) { 2000 } else { 4 }, 0);
            producer.send(ProducerRecord::new(&topic, &bytes)).await.unwrap();
        }
        assert_eq!(producer.flush().await.unwrap_err().code(), Some(ErrorCode::MESSAGE_TOO_LARGE));
        producer.flush().await.expect("a failure is reported once");
        let expected: Vec<_> = (0..30).filter(|value| !is_large(value)).collect();
        assert_eq!(read(&mut env.reader(&topic, 1).await, expected.len(), number).await, expected);
    });
}

#[test]
fn a_serializer_of_the_application_is_used_and_may_fail() {
    struct Even(i32);
    impl Serialize for Even {
        fn serialize<'a>(&'a self, scratch: &'a mut Vec<u8>) -> Result<&'a [u8], SerializeError> {
            if self.0 % 2 == 0 { self.0.serialize(scratch) } else { Err("it is odd".into()) }
        }
    }
    let env = TestEnv::new();
    run(async {
        let (topic, producer) = (env.topic(1).await, env.producer(&[]).await);
        let error = producer.send(ProducerRecord::new(&topic, &Even(1))).await.unwrap_err();
        assert_mentions(&error, &["serialize", "it is odd"]);
        producer.send(ProducerRecord::new(&topic, &Even(2))).await.unwrap();
        assert_eq!(read(&mut env.reader(&topic, 1).await, 1, number).await, [2]);
    });
}
