//! A topic's settings take effect from the next request after they are changed, and last.

use ringlog_protocol::Compression;

use crate::support::*;

/// Two partitions, so that both shards must have heard of a change.
fn setup() -> (Broker, Connection, Topic) {
    let (broker, mut client, topic) = Broker::start().with_topic(2, &[]);
    for partition in 0..2 {
        client.append(&topic, partition, &numbered(0..1));
    }
    (broker, client, topic)
}

fn errors(client: &mut Connection, topic: &Topic, batch: &[u8]) -> [Option<ErrorCode>; 2] {
    [0, 1].map(|partition| client.produce(topic, partition, batch.to_vec()).err())
}

#[test]
fn max_message_bytes_is_exact_and_survives_a_crash() {
    let (mut broker, mut client, topic) = setup();
    let large = batch(&[Record::of(noise(0, 2_000_000))]);
    let refused = [Some(ErrorCode::MESSAGE_TOO_LARGE); 2];
    assert_eq!(errors(&mut client, &topic, &large), refused);
    client.alter_topic(&topic, "max.message.bytes", &(large.len() - 1).to_string());
    assert_eq!(errors(&mut client, &topic, &large), refused);
    client.alter_topic(&topic, "max.message.bytes", &large.len().to_string());
    assert_eq!(errors(&mut client, &topic, &large), [None; 2]);
    assert_eq!(errors(&mut broker.crash(), &topic, &large), [None; 2]);
}

#[test]
fn compression_type_converts_every_codec_to_every_other() {
    let (_broker, mut client, topic) = setup();
    for stored in Compression::ALL {
        let setting = if stored == Compression::None { "uncompressed" } else { stored.name() };
        client.alter_topic(&topic, "compression.type", setting);
        for codec in Codec::ALL {
            let end = client.offset_range(&topic, 1).1;
            let records = numbered(end..end + 50);
            client.produce(&topic, 1, codec.batch(&records)).unwrap();
            let bytes = client.fetch(&topic, 1, end, 1).records.into_bytes();
            assert_eq!(only(headers_of(&bytes)).compression(), Ok(stored));
            assert_eq!(records_of(&bytes), records);
        }
    }
}

#[test]
fn a_batch_that_outgrows_the_limit_once_converted_is_refused() {
    let (_broker, mut client, topic) = setup();
    client.alter_topic(&topic, "compression.type", "uncompressed");
    let swelling = Codec::Lz4.batch(&[Record::of(vec![0; 2_000_000])]);
    assert_eq!(errors(&mut client, &topic, &swelling), [Some(ErrorCode::MESSAGE_TOO_LARGE); 2]);
}

#[test]
fn timestamps_are_held_to_their_bounds() {
    const DAY_MS: i64 = 86_400_000;
    let (_broker, mut client, topic) = setup();
    let [yesterday, tomorrow] = [-DAY_MS, DAY_MS]
        .map(|delta| batch(&[Record::of("now"), Record::of("then").at(now_ms() + delta)]));
    let refused = [Some(ErrorCode::INVALID_TIMESTAMP); 2];
    assert_eq!(errors(&mut client, &topic, &yesterday), [None; 2]);
    assert_eq!(errors(&mut client, &topic, &tomorrow), refused);

    client.alter_topic(&topic, "message.timestamp.before.max.ms", "3600000");
    client.alter_topic(&topic, "message.timestamp.after.max.ms", &i64::MAX.to_string());
    assert_eq!(errors(&mut client, &topic, &yesterday), refused);
    assert_eq!(errors(&mut client, &topic, &tomorrow), [None; 2]);
    assert_eq!(errors(&mut client, &topic, &batch(&[Record::of("timeless").at(-1)])), [None; 2]);

    client.alter_topic(&topic, "message.timestamp.type", "LogAppendTime");
    assert_eq!(errors(&mut client, &topic, &yesterday), [None; 2]);
}

#[test]
fn segments_roll_by_the_new_size_and_age() {
    let (broker, mut client, topic) = setup();
    let segments = |partition| broker.partition_files("t", partition, ".log").len();
    client.alter_topic(&topic, "segment.bytes", "10000");
    for seed in 0..3 {
        client.append(&topic, 0, &[Record::of(noise(seed, 6000))]);
    }
    assert_eq!(segments(0), 3);
    let too_large = batch(&[Record::of(noise(0, 10_000))]);
    assert_eq!(client.produce(&topic, 0, too_large), Err(ErrorCode::RECORD_LIST_TOO_LARGE));

    client.alter_topic(&topic, "segment.bytes", "1000000000");
    client.alter_topic(&topic, "segment.ms", "50");
    eventually("a segment is closed for its age", || {
        client.append(&topic, 1, &numbered(0..1));
        segments(1) > 1
    });
}

#[test]
fn a_topic_that_becomes_compacted_demands_keys() {
    let (_broker, mut client, topic) = setup();
    client.alter_topic(&topic, "cleanup.policy", "compact,delete");
    assert_eq!(
        errors(&mut client, &topic, &batch(&numbered(0..1))),
        [Some(ErrorCode::INVALID_RECORD); 2]
    );
    assert_eq!(errors(&mut client, &topic, &batch(&[Record::keyed("k", "v")])), [None; 2]);
}
