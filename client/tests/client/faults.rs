//! Clients whose broker stalls, loses answers or restarts.

use ringlog_client::{Error, Position, ProducerRecord, runtime};

use crate::support::{MOMENT, TestEnv, assert_mentions, number, partitions_of, read, run, until};

async fn stored_count(env: &TestEnv, topic: &str, partitions: i32) -> i64 {
    let (admin, partitions) = (env.admin().await, partitions_of(topic, partitions));
    admin.list_offsets(&partitions, Position::End).await.unwrap().values().sum()
}

#[test]
fn lost_answers_cause_neither_duplicates_nor_reordering() {
    let env = TestEnv::behind_proxy();
    run(async {
        let topic = env.topic(3).await;
        let producer = env.producer(&[("batch.size", "300"), ("linger.ms", "0")]).await;
        env.faults().lose_every_nth_response(9);
        let mut deliveries = Vec::new();
        for value in 0..3000_i32 {
            let record = ProducerRecord::new(&topic, &value).partition(value % 3);
            deliveries.push(producer.send(record).await.unwrap());
        }
        for (value, delivery) in (0..).zip(deliveries) {
            assert_eq!(delivery.await.unwrap().offset, Some(value / 3));
        }
        assert!(env.faults().produce_count() > 40);
        assert_eq!(stored_count(&env, &topic, 3).await, 3000);
        let check = |record: ringlog_client::Record<'_>| {
            assert_eq!(number(record), record.offset() as i32 * 3 + record.partition());
        };
        read(&mut env.reader(&topic, 3).await, 3000, check).await;
    });
}

#[test]
fn a_producer_and_a_consumer_carry_on_through_restarts() {
    let mut env = TestEnv::behind_proxy();
    run(async {
        let topic = env.topic(1).await;
        let producer = env.producer(&[("batch.size", "200")]).await;
        let mut consumer = env.reader(&topic, 1).await;
        let mut values = Vec::new();
        for round in 0..3 {
            for value in round * 1000..(round + 1) * 1000_i32 {
                producer.send(ProducerRecord::new(&topic, &value)).await.unwrap();
            }
            values.extend(read(&mut consumer, 1, number).await);
            env.stop();
            runtime::sleep(MOMENT).await;
            env.restart();
        }
        producer.close().await.unwrap();
        values.extend(read(&mut consumer, 3000 - values.len(), number).await);
        assert_eq!(values, Vec::from_iter(0..3000));
        assert_eq!(stored_count(&env, &topic, 1).await, 3000);
    });
}

#[test]
fn a_batch_is_tried_once_more_than_retries_says() {
    let env = TestEnv::behind_proxy();
    run(async {
        let (topic, producer) = (env.topic(1).await, env.producer(&[("retries", "2")]).await);
        env.faults().lose_every_nth_response(1);
        let delivery = producer.send(ProducerRecord::new(&topic, "value")).await.unwrap();
        assert!(matches!(delivery.await, Err(Error::Network { .. })));
        assert_eq!(env.faults().produce_count(), 3);
    });
}

#[test]
fn a_full_buffer_blocks_for_max_block_ms_and_loses_nothing_that_it_took() {
    let env = TestEnv::behind_proxy();
    run(async {
        let topic = env.topic(1).await;
        let producer = env.producer(&[("buffer.memory", "50000"), ("max.block.ms", "50")]).await;
        until(async || producer.partition_count(&topic).await.is_ok()).await;
        env.faults().hold_produce_requests(true);
        let mut taken = 0;
        let (error, blocked_for) = loop {
            let started_at = std::time::Instant::now();
            match producer.send(ProducerRecord::new(&topic, &[0; 1000])).await {
                Ok(_) => taken += 1,
                Err(error) => break (error, started_at.elapsed()),
            }
        };
        assert!(error.is_timeout() && blocked_for.as_millis() >= 50);
        assert_mentions(&error, &["buffer.memory", "max.block.ms"]);
        assert!((30..50).contains(&taken), "{taken}");
        env.faults().hold_produce_requests(false);
        producer.close().await.unwrap();
        assert_eq!(stored_count(&env, &topic, 1).await, taken);
    });
}

#[test]
fn an_undeliverable_record_expires_with_the_cause_and_later_ones_arrive() {
    let mut env = TestEnv::behind_proxy();
    run(async {
        let topic = env.topic(1).await;
        let limits = [("request.timeout.ms", "1000"), ("delivery.timeout.ms", "1100")];
        let config = env.producer_config(&limits);
        let producer = loop {
            if let Ok(producer) = ringlog_client::Producer::connect(config.clone()).await {
                break producer;
            }
        };
        let deliver =
            async |value: i32| producer.send(ProducerRecord::new(&topic, &value)).await?.await;
        until(async || deliver(1).await.is_ok()).await;
        env.stop();
        let error = deliver(2).await.unwrap_err();
        assert_mentions(&error, &["delivery.timeout.ms", &topic, &env.address]);
        env.restart();
        until(async || deliver(3).await.is_ok()).await;

        let count = stored_count(&env, &topic, 1).await as usize;
        let mut values = read(&mut env.reader(&topic, 1).await, count, number).await;
        values.dedup();
        assert_eq!(values, [1, 3]);
    });
}

#[test]
fn a_member_of_a_group_carries_on_through_a_restart() {
    let mut env = TestEnv::behind_proxy();
    run(async {
        let topic = env.topic(1).await;
        let mut member = env.consumer(&[("group.id", "g"), ("enable.auto.commit", "false")]).await;
        member.subscribe([&topic]).unwrap();
        for round in 0..2 {
            env.fill(&topic, 1, round..round + 1).await;
            assert_eq!(read(&mut member, 1, number).await, [round]);
            member.commit().await.unwrap();
            env.restart();
        }
    });
}
