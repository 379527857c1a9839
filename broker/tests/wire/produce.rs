//! What is stored when a producer writes, and what is refused.

use std::io::Write;

use ringlog_protocol::batch::{HEADER_BYTES, MAX_DECOMPRESSED_BYTES, TimestampType};
use ringlog_protocol::messages::fetch::FetchRequest;
use ringlog_protocol::messages::produce::ProduceRequest;
use ringlog_protocol::{Compression, LeaderEpoch, Message, Offset, Records};

use crate::support::*;

/// One message of format 1, as Kafka 0.10 wrote them.
fn old_message(offset: i64, attributes: u8, value: &[u8]) -> Vec<u8> {
    let no_key = [0xff; 4];
    let length = (value.len() as i32).to_be_bytes();
    let body = [&[1, attributes][..], &now_ms().to_be_bytes(), &no_key, &length, value].concat();
    let mut crc = flate2::Crc::new();
    crc.update(&body);
    let size = (4 + body.len() as i32).to_be_bytes();
    [&offset.to_be_bytes()[..], &size, &crc.sum().to_be_bytes(), &body].concat()
}

fn old_lz4_message_set() -> Vec<u8> {
    let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
    (0..10).for_each(|offset| encoder.write_all(&old_message(offset, 0, b"old")).unwrap());
    old_message(9, Compression::Lz4 as u8, &encoder.finish().unwrap())
}

#[test]
fn every_version_writes_what_every_version_reads() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let records = numbered(0..PRODUCE_VERSIONS.len() as i64);
    for (version, record) in PRODUCE_VERSIONS.zip(records.chunks(1)) {
        assert_eq!(client.produce_in(version, &topic, 0, batch(record)), Ok(record[0].offset));
    }
    for version in FetchRequest::VERSIONS {
        let data = only(fetched(client.call(version, &topic.fetch_request([(0, 0)], 1 << 20))));
        assert_eq!(records_of(data.records.as_slice()), records, "version {version}");
        assert_eq!(
            (data.high_watermark, data.last_stable_offset, data.preferred_read_replica),
            (11, 11, -1)
        );
    }
}

#[test]
fn a_batch_comes_back_as_it_was_sent_in_every_codec() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    for codec in Codec::ALL {
        let sent = codec.batch(&numbered(0..1000));
        let offset = client.produce_in(7, &topic, 0, sent.clone()).unwrap();
        let data = only(fetched(client.call(10, &topic.fetch_request([(0, offset)], 1 << 20))));
        let header = only(headers_of(data.records.as_slice()));
        assert_eq!(
            (header.base_offset(), header.partition_leader_epoch()),
            (Offset(offset), LeaderEpoch(0))
        );
        assert!(data.records.as_slice()[field::CRC..] == sent[field::CRC..], "{codec:?}");
    }
}

#[test]
fn null_and_empty_stay_distinct_even_through_recompression() {
    let mut records = numbered(0..4);
    for (record, (key, value)) in
        records.iter_mut().zip([(false, false), (false, true), (true, false), (true, true)])
    {
        (record.key, record.value) = (key.then(Vec::new), value.then(Vec::new));
        record.headers =
            vec![("null".into(), None), ("empty".into(), Some(vec![])), (vec![], Some("x".into()))];
    }
    for (setting, stored) in [("producer", Compression::None), ("gzip", Compression::Gzip)] {
        let (_broker, mut client, topic) =
            Broker::start().with_topic(1, &[("compression.type", setting)]);
        client.append(&topic, 0, &records);
        let data = client.fetch(&topic, 0, 0, 1000);
        assert_eq!(only(headers_of(data.records.as_slice())).compression(), Ok(stored));
        assert_eq!(records_of(data.records.as_slice()), records);
    }
}

#[test]
fn a_write_without_acks_gets_no_answer_and_its_failure_closes_the_connection() {
    let (broker, _, topic) = Broker::start().with_topic(1, &[]);
    let unacknowledged = |partition| ProduceRequest {
        acks: 0,
        ..topic.produce_request([(partition, batch(&numbered(0..1)))])
    };
    for (written, version) in (1..).zip(PRODUCE_VERSIONS) {
        let mut client = broker.connect();
        client.send(version, &unacknowledged(0));
        assert_eq!(client.topic_names(), ["t"]);
        assert_eq!(client.offset_range(&topic, 0), (0, written));
        client.send(version, &unacknowledged(7));
        client.assert_closed();
    }
}

#[test]
fn writes_without_acks_are_stored_even_if_the_client_leaves_at_once() {
    let (broker, mut client, _) = Broker::start().with_topic(1, &[]);
    let topic = client.create_topic("two", 2, &[]);
    let mut hasty = broker.connect();
    for turn in 0..600 {
        hasty.send(
            9,
            &ProduceRequest {
                acks: 0,
                ..topic.produce_request([(turn % 2, batch(&numbered(0..1)))])
            },
        );
    }
    drop(hasty);
    eventually("all are stored", || {
        [0, 1].map(|partition| client.offset_range(&topic, partition)) == [(0, 300); 2]
    });
}

#[test]
fn acks_must_be_0_1_or_all() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    for (acks, code) in [
        (2, ErrorCode::INVALID_REQUIRED_ACKS),
        (-2, ErrorCode::INVALID_REQUIRED_ACKS),
        (1, ErrorCode::NONE),
    ] {
        let request =
            ProduceRequest { acks, ..topic.produce_request([(0, batch(&numbered(0..1)))]) };
        assert_eq!(only(produced(client.ask(&request))).error_code, code);
    }
    assert_eq!(client.offset_range(&topic, 0), (0, 1));
}

#[test]
fn each_partition_of_a_request_succeeds_or_fails_by_itself() {
    let (_broker, mut client, _) = Broker::start().with_topic(1, &[]);
    let topic = client.create_topic("four", 4, &[]);
    let good = batch(&numbered(0..2));
    let request = topic.produce_request([
        (3, good.clone()),
        (-1, good.clone()),
        (1, good.repeat(2)),
        (4, good.clone()),
        (0, good),
    ]);
    let outcomes: Vec<_> = produced(client.ask(&request))
        .iter()
        .map(|answer| (answer.index, answer.error_code, answer.base_offset))
        .collect();
    let (fine, unknown) = (ErrorCode::NONE, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!(
        outcomes,
        [
            (3, fine, 0),
            (-1, unknown, -1),
            (1, ErrorCode::INVALID_RECORD, -1),
            (4, unknown, -1),
            (0, fine, 0)
        ]
    );
    assert_eq!(
        [0, 1, 2, 3].map(|partition| client.offset_range(&topic, partition).1),
        [2, 0, 0, 2]
    );
}

#[test]
fn a_payload_must_be_one_batch_of_the_current_format() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let one = batch(&numbered(0..3));
    for version in PRODUCE_VERSIONS {
        for payload in [one.repeat(2), old_lz4_message_set(), one[..one.len() - 1].to_vec(), vec![]]
        {
            assert_eq!(
                client.produce_in(version, &topic, 0, payload),
                Err(ErrorCode::INVALID_RECORD)
            );
        }
    }
    let mut null = topic.produce_request([(0, vec![])]);
    null.topic_data[0].partition_data[0].records = Records::Null;
    assert_eq!(only(produced(client.ask(&null))).error_code, ErrorCode::INVALID_RECORD);
    assert_eq!(client.offset_range(&topic, 0), (0, 0));
}

#[test]
fn the_versions_that_are_only_advertised_close_the_connection() {
    let (broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    for version in 0..*PRODUCE_VERSIONS.start() {
        let mut ancient = broker.connect();
        ancient.send(version, &topic.produce_request([(0, old_lz4_message_set())]));
        ancient.assert_closed();
    }
    assert_eq!(client.offset_range(&topic, 0), (0, 0));
}

#[test]
fn a_batch_that_would_break_the_run_of_offsets_is_refused() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let honest = batch(&numbered(0..3));
    let claiming = |count: i32, delta: i32| {
        let batch = patched(&honest, field::RECORD_COUNT, &count.to_be_bytes());
        patched(&batch, field::LAST_OFFSET_DELTA, &delta.to_be_bytes())
    };
    let with_deltas = |deltas: [u8; 3]| {
        let records = deltas.map(|delta| [12, 0, 0, delta * 2, 1, 1, 0]).concat();
        let header = &batch(&vec![Record::default(); 3])[..HEADER_BYTES];
        patched(&[header, &records].concat(), 0, &[])
    };
    let lies = [
        claiming(3, 0),
        claiming(3, 9),
        claiming(3, -2),
        claiming(2, 1),
        claiming(4, 3),
        with_deltas([0, 0, 0]),
        with_deltas([0, 5, 9]),
    ];
    for codec in Codec::ALL {
        for lie in &lies {
            assert_eq!(
                client.produce(&topic, 0, codec.compress(lie)),
                Err(ErrorCode::INVALID_RECORD),
                "{codec:?}"
            );
        }
    }
    assert_eq!(client.produce(&topic, 0, with_deltas([0, 1, 2])), Ok(0));
}

#[test]
fn a_flipped_bit_costs_only_its_own_batch() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    client.append(&topic, 0, &numbered(0..3));
    for codec in Codec::ALL {
        let good = codec.batch(&numbered(3..6));
        for position in [field::CRC, field::ATTRIBUTES + 1, field::MAX_TIMESTAMP, good.len() - 2] {
            let mut damaged = good.clone();
            damaged[position] ^= 4;
            assert_eq!(
                client.produce(&topic, 0, damaged),
                Err(ErrorCode::CORRUPT_MESSAGE),
                "{codec:?}"
            );
        }
    }
    assert_eq!(client.append(&topic, 0, &numbered(3..4)), 3);
}

#[test]
fn clients_cannot_write_control_batches_or_join_a_transaction_that_does_not_exist() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let ordinary = idempotent_batch(client.init_producer(), &numbered(0..1));
    let (transactional, control) = (0x10, 0x20);
    assert_eq!(
        client.produce(&topic, 0, patched(&ordinary, field::ATTRIBUTES, &[0, control])),
        Err(ErrorCode::INVALID_RECORD)
    );
    let refusal =
        client.produce(&topic, 0, patched(&ordinary, field::ATTRIBUTES, &[0, transactional]));
    assert!(refusal.is_err_and(|code| !code.is_retriable()), "{refusal:?}");
    assert_eq!(client.offset_range(&topic, 0), (0, 0));
}

#[test]
fn a_compacted_topic_refuses_a_whole_batch_for_one_null_key() {
    let (_broker, mut client, topic) =
        Broker::start().with_topic(1, &[("cleanup.policy", "compact")]);
    let records = [Record::keyed("a", "1"), Record::of("2"), Record::keyed("c", "3")];
    for version in PRODUCE_VERSIONS {
        for codec in [Codec::Plain, Codec::BareSnappy, Codec::FramedSnappy] {
            assert_eq!(
                client.produce_in(version, &topic, 0, codec.batch(&records)),
                Err(ErrorCode::INVALID_RECORD)
            );
        }
    }
    let refusal = only(produced(client.ask(&topic.produce_request([(0, batch(&records))]))));
    assert_eq!(only(refusal.record_errors).batch_index, 1);
    assert_eq!(client.append(&topic, 0, &[Record::keyed("", "empty key")]), 0);
}

#[test]
fn zstd_needs_a_version_that_knows_it() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let zstd = Codec::Zstd.batch(&numbered(0..1));
    assert_eq!(
        client.produce_in(6, &topic, 0, zstd.clone()),
        Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE)
    );
    assert_eq!(client.produce_in(7, &topic, 0, zstd), Ok(0));
}

#[test]
fn a_compression_bomb_is_refused() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let megabyte = Codec::Zstd.batch(&[Record::of(vec![0; 1 << 20])]);
    let frames = megabyte[HEADER_BYTES..].repeat((MAX_DECOMPRESSED_BYTES >> 20) * 8);
    let bomb = patched(&[&megabyte[..HEADER_BYTES], &frames].concat(), 0, &[]);
    assert!(bomb.len() < 1 << 20, "it is within max.message.bytes");
    assert_eq!(client.produce(&topic, 0, bomb), Err(ErrorCode::MESSAGE_TOO_LARGE));
    assert_eq!(client.produce(&topic, 0, megabyte), Ok(0));
}

#[test]
fn a_wrong_max_timestamp_is_corrected_so_that_lookups_by_time_work() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let time = now_ms();
    let honest = batch(&[Record::of("a").at(time), Record::of("b").at(time + 9)]);
    for claimed in [-1, time + 1000] {
        let offset = client
            .produce(&topic, 0, patched(&honest, field::MAX_TIMESTAMP, &claimed.to_be_bytes()))
            .unwrap();
        let data = client.fetch(&topic, 0, offset, 1);
        assert_eq!(only(headers_of(data.records.as_slice())).max_timestamp(), time + 9);
    }
    assert_eq!([5, 10].map(|later| client.offset_at(&topic, 0, time + later)), [1, -1]);
}

#[test]
fn log_append_time_replaces_the_producers_timestamps() {
    let (_broker, mut client, topic) =
        Broker::start().with_topic(1, &[("message.timestamp.type", "LogAppendTime")]);
    for codec in Codec::ALL {
        let before = now_ms();
        let sent = codec.batch(&[Record::of("past").at(5), Record::of("future").at(i64::MAX / 2)]);
        let answer = only(produced(client.ask(&topic.produce_request([(0, sent)]))));
        assert!((before..=now_ms()).contains(&answer.log_append_time_ms), "{answer:?}");

        let stored = client.fetch(&topic, 0, answer.base_offset, 1).records.into_bytes();
        assert_eq!(only(headers_of(&stored)).timestamp_type(), TimestampType::LogAppendTime);
        assert!(
            records_of(&stored).iter().all(|record| record.timestamp == answer.log_append_time_ms)
        );
    }
}
