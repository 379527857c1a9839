//! The consumer of assigned partitions.

use std::time::Duration;

use ringlog_client::{Error, Position, ProducerRecord, TopicPartition, runtime};

use crate::support::{
    MOMENT, TIMEOUT, TestEnv, assert_mentions, number, partitions_of, read, run, stamp_of,
    unique_name,
};

#[test]
fn seeking_discards_what_was_fetched_ahead() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic(1).await;
        env.fill(&topic, 1, 0..100).await;
        let partition = TopicPartition::new(&topic, 0);
        let mut consumer = env.consumer(&[("max.poll.records", "3")]).await;
        consumer.assign([partition.clone()]).unwrap();
        for (to, first) in [
            (Position::Offset(41), 41),
            (Position::Timestamp(stamp_of(70) - 1), 70),
            (Position::Beginning, 0),
            (Position::Offset(97), 97),
        ] {
            consumer.seek(&partition, to).unwrap();
            assert_eq!(read(&mut consumer, 1, number).await, [first, first + 1, first + 2]);
            assert_eq!(consumer.position(&partition).await.unwrap(), i64::from(first) + 3);
            assert_eq!(consumer.high_watermark(&partition), Some(100));
            assert_eq!(consumer.lag(&partition), Some(97 - i64::from(first)));
        }
        for to in [Position::End, Position::Timestamp(stamp_of(100))] {
            consumer.seek(&partition, to).unwrap();
            assert_eq!(consumer.position(&partition).await.unwrap(), 100);
        }
    });
}

#[test]
fn a_partition_that_is_assigned_again_learns_its_unchanged_high_watermark() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic(1).await;
        env.fill(&topic, 1, 0..5).await;
        let partition = TopicPartition::new(&topic, 0);
        let settings = [("auto.offset.reset", "latest"), ("fetch.max.wait.ms", "300")];
        let mut consumer = env.consumer(&settings).await;
        for _ in 0..2 {
            consumer.assign([]).unwrap();
            consumer.assign([partition.clone()]).unwrap();
            while consumer.high_watermark(&partition).is_none() {
                assert!(consumer.poll(MOMENT).await.unwrap().is_empty());
            }
            assert_eq!(consumer.lag(&partition), Some(0));
        }
    });
}

#[test]
fn a_broker_that_grants_no_fetch_session_serves_every_partition() {
    let env = TestEnv::with_settings(&[("max.incremental.fetch.session.cache.slots", "0")]);
    run(async {
        let topic = env.topic(3).await;
        let mut consumer = env.reader(&topic, 3).await;
        for value in 0..6 {
            env.fill(&topic, 3, value..value + 1).await;
            assert_eq!(read(&mut consumer, 1, number).await, [value]);
        }
    });
}

#[test]
fn a_waiting_poll_returns_a_record_as_soon_as_it_is_written() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic(1).await;
        env.fill(&topic, 1, 0..5).await;
        let settings = [("auto.offset.reset", "latest"), ("fetch.max.wait.ms", "1000000")];
        let mut consumer = env.consumer(&settings).await;
        consumer.assign(partitions_of(&topic, 1)).unwrap();
        assert_eq!(consumer.position(&TopicPartition::new(&topic, 0)).await.unwrap(), 5);
        assert!(consumer.poll(MOMENT).await.unwrap().is_empty());
        let (values, ()) =
            futures_lite::future::zip(read(&mut consumer, 1, number), env.fill(&topic, 1, 5..6))
                .await;
        assert_eq!(values, [5]);
    });
}

#[test]
fn polls_that_never_wait_or_are_abandoned_make_progress_and_lose_nothing() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic(1).await;
        env.fill(&topic, 1, 0..5000).await;
        let mut consumer = env.reader(&topic, 1).await;
        let mut values = Vec::new();
        while values.len() < 5000 {
            values.extend(consumer.poll(Duration::ZERO).await.unwrap().iter().map(number));
            if let Ok(records) =
                runtime::timeout(Duration::ZERO, consumer.poll(Duration::MAX)).await
            {
                values.extend(records.unwrap().iter().map(number));
            }
        }
        assert_eq!(values, Vec::from_iter(0..5000));
    });
}

#[test]
fn fetch_limits_below_the_size_of_a_batch_starve_no_partition() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic(3).await;
        let producer = env.producer(&[("batch.size", "0")]).await;
        for index in 0..30 {
            let record = ProducerRecord::new(&topic, &[0; 2000]).partition(index % 3);
            producer.send(record).await.unwrap();
        }
        producer.close().await.unwrap();
        let limits = [("fetch.max.bytes", "100"), ("max.partition.fetch.bytes", "100")];
        let mut consumer = env.consumer(&limits).await;
        consumer.assign(partitions_of(&topic, 3)).unwrap();
        let order = read(&mut consumer, 30, |record| record.partition()).await;
        assert!((0..3).all(|partition| order[..9].contains(&partition)), "{order:?}");
    });
}

#[test]
fn an_offset_out_of_range_is_reset_or_reported_as_auto_offset_reset_says() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic(1).await;
        env.fill(&topic, 1, 0..3).await;
        let partition = TopicPartition::new(&topic, 0);
        let mut consumer = env.reader(&topic, 1).await;
        consumer.seek(&partition, Position::Offset(50)).unwrap();
        assert_eq!(read(&mut consumer, 3, number).await, [0, 1, 2]);

        let mut strict = env.consumer(&[("auto.offset.reset", "none")]).await;
        strict.assign([partition.clone()]).unwrap();
        assert!(matches!(strict.position(&partition).await, Err(Error::NoOffset(_))));
        strict.seek(&partition, Position::Offset(50)).unwrap();
        assert_mentions(&strict.poll(TIMEOUT).await.unwrap_err(), &[&topic, "auto.offset.reset"]);
        strict.seek(&partition, Position::Offset(2)).unwrap();
        assert_eq!(read(&mut strict, 1, number).await, [2]);
    });
}

#[test]
fn a_new_assignment_keeps_the_positions_of_partitions_that_stay() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic(2).await;
        env.fill(&topic, 2, 0..4).await;
        let mut consumer = env.reader(&topic, 1).await;
        assert_eq!(read(&mut consumer, 2, number).await, [0, 2]);
        consumer.assign(partitions_of(&topic, 2)).unwrap();
        assert_eq!(read(&mut consumer, 2, number).await, [1, 3]);
    });
}

#[test]
fn a_missing_topic_holds_up_no_other_and_is_named_when_waited_for() {
    let env = TestEnv::new();
    run(async {
        let (topic, missing) = (env.topic(1).await, TopicPartition::new(&unique_name(), 0));
        env.fill(&topic, 1, 0..1).await;
        let settings = [("allow.auto.create.topics", "false"), ("default.api.timeout.ms", "50")];
        let mut consumer = env.consumer(&settings).await;
        consumer.assign([missing.clone(), TopicPartition::new(&topic, 0)]).unwrap();
        assert_eq!(read(&mut consumer, 1, number).await, [0]);
        let error = consumer.position(&missing).await.unwrap_err();
        assert_mentions(&error, &[missing.topic(), "UNKNOWN_TOPIC_OR_PARTITION"]);
    });
}

#[test]
fn misuse_is_an_error_that_says_what_is_wrong() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic(1).await;
        let mut consumer = env.reader(&topic, 1).await;
        let (mine, other) = (TopicPartition::new(&topic, 0), TopicPartition::new(&topic, 1));
        assert_mentions(&consumer.seek(&other, Position::End).unwrap_err(), &["not assigned"]);
        assert_mentions(&consumer.seek(&mine, Position::Offset(-1)).unwrap_err(), &["negative"]);
        assert_mentions(&consumer.subscribe([&topic]).unwrap_err(), &["group.id"]);
        assert_mentions(&consumer.commit().await.unwrap_err(), &["group.id"]);
    });
}
