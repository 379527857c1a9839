//! Transactional producers and `read_committed` consumers. Each test runs in both versions of
//! the protocol, or in the one that an outside broker speaks.

use ringlog_client::{Consumer, Error, ErrorCode, Position, Producer, ProducerRecord};

use crate::support::{
    MOMENT, Settings, TIMEOUT, TestEnv, assert_mentions, number, partitions_of, read, run,
    unique_name,
};

fn in_each_protocol_version(test: impl AsyncFn(&mut TestEnv)) {
    let mut envs = vec![TestEnv::new()];
    if envs[0].broker.is_some() {
        envs.push(TestEnv::behind_proxy());
        envs[1].faults().hide_transaction_version();
    }
    envs.iter_mut().for_each(|env| run(test(env)));
}

async fn transactional(env: &TestEnv) -> Producer {
    env.producer(&[("transactional.id", &unique_name())]).await
}

async fn committed_reader(
    env: &TestEnv,
    topic: &str,
    partitions: i32,
    more: Settings<'_>,
) -> Consumer {
    let mut consumer =
        env.consumer(&[&[("isolation.level", "read_committed")], more].concat()).await;
    consumer.assign(partitions_of(topic, partitions)).unwrap();
    consumer
}

/// Begins a transaction, and has each number stored in partition `number % partitions`.
async fn write(
    producer: &Producer,
    topic: &str,
    partitions: i32,
    numbers: impl IntoIterator<Item = i32>,
) {
    producer.begin_transaction().unwrap();
    for value in numbers {
        producer
            .send(ProducerRecord::new(topic, &value).partition(value % partitions))
            .await
            .unwrap();
    }
    producer.flush().await.unwrap();
}

#[test]
fn read_committed_skips_aborted_transactions_of_interleaved_producers() {
    in_each_protocol_version(async |env| {
        let topic = env.topic(2).await;
        let (steady, fickle) = (transactional(env).await, transactional(env).await);
        for first in (0..24).step_by(8) {
            write(&fickle, &topic, 2, first..first + 2).await;
            write(&steady, &topic, 2, first + 2..first + 4).await;
            fickle.abort_transaction().await.unwrap();
            write(&fickle, &topic, 2, first + 4..first + 8).await;
            steady.commit_transaction().await.unwrap();
            fickle.commit_transaction().await.unwrap();
        }
        // With the smaller limit, each batch comes in a fetch of its own.
        for limit in ["1", "1000000"] {
            let mut reader =
                committed_reader(env, &topic, 2, &[("max.partition.fetch.bytes", limit)]).await;
            let mut values = read(&mut reader, 18, number).await;
            values.sort_unstable();
            assert_eq!(values, Vec::from_iter((0..24).filter(|value| value % 8 >= 2)));
        }
        let mut reader = env.consumer(&[("isolation.level", "read_uncommitted")]).await;
        reader.assign(partitions_of(&topic, 2)).unwrap();
        assert_eq!(read(&mut reader, 24, number).await.len(), 24);
    });
}

#[test]
fn for_read_committed_a_partition_ends_where_an_open_transaction_begins() {
    in_each_protocol_version(async |env| {
        let (topic, producer) = (env.topic(1).await, transactional(env).await);
        env.fill(&topic, 1, 0..1).await;
        write(&producer, &topic, 1, 1..3).await;
        let partition = &partitions_of(&topic, 1)[0];
        let mut reader = committed_reader(env, &topic, 1, &[]).await;
        assert_eq!(read(&mut reader, 1, number).await, [0]);
        assert_eq!((reader.lag(partition), reader.high_watermark(partition)), (Some(0), Some(3)));
        reader.seek(partition, Position::End).unwrap();
        assert_eq!(reader.position(partition).await.unwrap(), 1);
        assert!(reader.poll(MOMENT).await.unwrap().is_empty());

        producer.commit_transaction().await.unwrap();
        assert_eq!(read(&mut reader, 2, number).await, [1, 2]);
    });
}

#[test]
fn a_successor_aborts_what_was_open_and_fences_its_predecessor() {
    in_each_protocol_version(async |env| {
        let (topic, id) = (env.topic(1).await, unique_name());
        let zombie = env.producer(&[("transactional.id", &id)]).await;
        write(&zombie, &topic, 1, [1]).await;
        let successor = env.producer(&[("transactional.id", &id)]).await;

        let error = zombie.commit_transaction().await.unwrap_err();
        assert!(error.is_fenced() && error.is_fatal() && !error.is_abortable(), "{error}");
        assert!(zombie.abort_transaction().await.unwrap_err().is_fenced());
        assert!(zombie.begin_transaction().unwrap_err().is_fenced());
        write(&successor, &topic, 1, [2]).await;
        successor.commit_transaction().await.unwrap();
        assert_eq!(read(&mut committed_reader(env, &topic, 1, &[]).await, 1, number).await, [2]);
    });
}

#[test]
fn a_refused_record_rules_out_the_commit_and_an_abort_lets_the_producer_go_on() {
    in_each_protocol_version(async |env| {
        let topic = env.topic_with(1, &[("max.message.bytes", "500")]).await;
        let settings = [("transactional.id", &*unique_name())];
        let mut producer = env.producer(&settings).await;
        write(&producer, &topic, 1, [1]).await;
        producer.send(ProducerRecord::new(&topic, &[0_u8; 1000][..])).await.unwrap();

        let error = producer.commit_transaction().await.unwrap_err();
        assert!(
            error.is_abortable() && error.code() == Some(ErrorCode::MESSAGE_TOO_LARGE),
            "{error}"
        );
        assert!(
            producer.send(ProducerRecord::new(&topic, &2_i32)).await.unwrap_err().is_abortable()
        );
        if let Err(error) = producer.abort_transaction().await {
            assert!(error.is_fatal() && env.broker.is_none(), "{error}");
            assert_mentions(&error, &["Kafka 2.5"]);
            producer = env.producer(&settings).await;
        }
        write(&producer, &topic, 1, [3]).await;
        producer.commit_transaction().await.unwrap();
        assert_eq!(read(&mut committed_reader(env, &topic, 1, &[]).await, 1, number).await, [3]);
    });
}

#[test]
fn offsets_count_only_once_their_transaction_commits() {
    in_each_protocol_version(async |env| {
        let (input, group) = (env.topic(1).await, unique_name());
        env.fill(&input, 1, 0..3).await;
        let mut consumer = env
            .consumer(&[
                ("group.id", &group),
                ("enable.auto.commit", "false"),
                ("max.poll.records", "1"),
            ])
            .await;
        consumer.subscribe([&input]).unwrap();
        let producer = transactional(env).await;
        for commits in [true, true, false] {
            assert_eq!(consumer.poll(TIMEOUT).await.unwrap().len(), 1);
            producer.begin_transaction().unwrap();
            let metadata = consumer.group_metadata().unwrap();
            producer.send_offsets_to_transaction(consumer.positions(), &metadata).await.unwrap();
            match commits {
                true => producer.commit_transaction().await.unwrap(),
                false => producer.abort_transaction().await.unwrap(),
            }
        }
        consumer.close().await.unwrap();
        let mut next = committed_reader(env, &input, 1, &[("group.id", &group)]).await;
        assert_eq!(read(&mut next, 1, number).await, [2]);
    });
}

#[test]
fn calls_out_of_turn_are_refused_and_change_nothing() {
    in_each_protocol_version(async |env| {
        let (topic, producer) = (env.topic(1).await, transactional(env).await);
        assert_mentions(
            &env.producer(&[]).await.begin_transaction().unwrap_err(),
            &["transactional.id"],
        );
        let outside = producer.send(ProducerRecord::new(&topic, &0_i32)).await;
        assert_mentions(&outside.unwrap_err(), &["begin_transaction"]);
        assert!(matches!(producer.commit_transaction().await, Err(Error::Usage(_))));

        producer.begin_transaction().unwrap();
        assert!(matches!(producer.begin_transaction(), Err(Error::Usage(_))));
        producer.commit_transaction().await.unwrap();

        producer.begin_transaction().unwrap();
        let unsent = producer.send(ProducerRecord::new(&topic, &1_i32)).await.unwrap();
        producer.abort_transaction().await.unwrap();
        assert_mentions(&unsent.await.unwrap_err(), &["aborted"]);

        write(&producer, &topic, 1, [2]).await;
        producer.close().await.unwrap();
        env.fill(&topic, 1, 3..4).await;
        assert_eq!(read(&mut committed_reader(env, &topic, 1, &[]).await, 1, number).await, [3]);
    });
}

#[test]
fn transactions_carry_on_through_lost_responses_and_restarts() {
    for is_first_generation in [false, true] {
        let mut env = TestEnv::behind_proxy();
        if is_first_generation {
            env.faults().hide_transaction_version();
        }
        run(async {
            let (topic, producer) = (env.topic(1).await, transactional(&env).await);
            env.faults().lose_every_nth_response(3);
            for round in 0..6 {
                write(&producer, &topic, 1, round * 10..round * 10 + 10).await;
                if round % 3 == 1 {
                    env.restart();
                }
                producer.commit_transaction().await.unwrap();
            }
            let mut reader = committed_reader(&env, &topic, 1, &[]).await;
            assert_eq!(read(&mut reader, 60, number).await, Vec::from_iter(0..60));
        });
    }
}

#[test]
fn by_default_a_consumer_starts_at_the_earliest_record_and_sees_no_aborted_one() {
    let env = TestEnv::new();
    run(async {
        let (topic, producer) = (env.topic(1).await, transactional(&env).await);
        write(&producer, &topic, 1, [0]).await;
        producer.abort_transaction().await.unwrap();
        write(&producer, &topic, 1, [1]).await;
        producer.commit_transaction().await.unwrap();
        let config = ringlog_client::ConsumerConfig::new(&env.address).unwrap();
        let mut consumer = Consumer::connect(config).await.unwrap();
        consumer.assign(partitions_of(&topic, 1)).unwrap();
        assert_eq!(read(&mut consumer, 1, number).await, [1]);
    });
}
