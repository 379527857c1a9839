//! Background work that no request asks for: flushing, and forgetting producers.

use ringlog_protocol::messages::describe_producers::{DescribeProducersRequest, TopicRequest};

use crate::support::*;

#[test]
fn a_log_gets_a_checkpoint_without_being_asked() {
    let (broker, mut client, topic) =
        Broker::with(&[("log.flush.background.interval.ms", "20")]).with_topic(1, &[]);
    client.append(&topic, 0, &numbered(0..1));
    eventually("there is a checkpoint", || {
        !broker.partition_files("t", 0, ".checkpoint").is_empty()
    });
}

#[test]
fn flush_ms_syncs_a_topic_that_nothing_else_would() {
    let (broker, mut client, topic) = Broker::with(&[("log.flush.background.interval.ms", "-1")])
        .with_topic(1, &[("write.caching", "true")]);
    client.alter_topic(&topic, "flush.ms", "10");
    // A log's first sync makes sure of this file, and so shows that there has been one.
    let identity = only(broker.partition_files("t", 0, ".metadata"));
    std::fs::remove_file(&identity).unwrap();
    client.append(&topic, 0, &numbered(0..1));
    eventually("the log is synced", || identity.exists());
}

#[test]
fn an_idle_producer_is_forgotten() {
    let broker = Broker::with(&[
        ("producer.id.expiration.ms", "500"),
        ("producer.id.expiration.check.interval.ms", "20"),
    ]);
    let mut client = broker.connect();
    let (topic, stamp) = (client.create_topic("t", 1, &[]), client.init_producer());
    let written_ms = now_ms();
    client.produce(&topic, 0, idempotent_batch(stamp, &numbered(0..1))).unwrap();
    let topics = vec![TopicRequest { name: topic.name, partition_indexes: vec![0] }];
    let request = DescribeProducersRequest { topics };
    eventually("the producer expires", || {
        only(only(client.ask(&request).topics).partitions).active_producers.is_empty()
    });
    assert!(now_ms() >= written_ms + 500, "it was forgotten early");
}

#[test]
fn a_throttled_compaction_does_not_hold_up_a_stop() {
    let mut broker = Broker::with(
        &[EAGER_MAINTENANCE, &[("log.cleaner.io.max.bytes.per.second", "1")]].concat(),
    );
    let mut client = broker.connect();
    let topic = client.create_topic("t", 1, &[("segment.bytes", "1048576")]);
    let records = [Record::keyed("key", noise(0, 600_000))];
    (0..2).for_each(|_| _ = client.append(&topic, 0, &records));
    client.alter_topic(&topic, "cleanup.policy", "compact");
    // Nothing shows that the pass has begun, and the test is sound even if it has not.
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(offsets(&broker.restart().read_all(&topic, 0)), [0, 1]);
}
