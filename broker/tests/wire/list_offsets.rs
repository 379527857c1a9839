//! Finding offsets by time, and the ends of a log.

use ringlog_protocol::Message;
use ringlog_protocol::messages::list_offsets::*;

use crate::support::*;

#[test]
fn a_time_finds_the_lowest_offset_at_or_after_it() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    let time = now_ms();
    let mut topics = Vec::new();
    for (codec, segment_bytes) in
        Codec::ALL.into_iter().flat_map(|codec| [(codec, "1000000"), (codec, "1024")])
    {
        let topic = client.create_topic(
            &format!("{codec:?}-{segment_bytes}"),
            1,
            &[("segment.bytes", segment_bytes)],
        );
        for deltas in [[0, 10, 20], [50, 30, 50], [40, 70, 60]] {
            let records = deltas.map(|delta| Record::of(noise(delta as u64, 200)).at(time + delta));
            client.produce(&topic, 0, codec.batch(&records)).unwrap();
        }
        topics.push(topic);
    }

    let check = |mut client: Connection| {
        let every_codec = topics.iter().map(|topic| (topic, 7));
        let every_version = ListOffsetsRequest::VERSIONS.map(|version| (&topics[0], version));
        for (topic, version) in every_codec.chain(every_version) {
            let mut find = |target| {
                let answer = client.list_offset(version, topic, 0, target);
                assert_eq!(answer.error_code, ErrorCode::NONE);
                (answer.offset, answer.timestamp)
            };
            let context = format!("{} in version {version}", topic.name);
            for (targets, offset, found) in [
                (&[-5, 0][..], 0, 0),
                (&[5, 10], 1, 10),
                (&[20], 2, 20),
                (&[21, 30, 50], 3, 50),
                (&[51, 70], 7, 70),
            ] {
                for target in targets {
                    assert_eq!(
                        find(time + target),
                        (offset, time + found),
                        "{target} in {context}"
                    );
                }
            }
            assert_eq!(find(time + 71), (-1, -1), "{context}");
            assert_eq!(
                (find(EARLIEST_TIMESTAMP), find(LATEST_TIMESTAMP)),
                ((0, -1), (9, -1)),
                "{context}"
            );
            if version >= 7 {
                assert_eq!(find(MAX_TIMESTAMP), (7, time + 70), "{context}");
            }
        }
    };
    check(client);
    check(broker.crash());
}

#[test]
fn an_empty_log_has_ends_but_no_times() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let targets = [EARLIEST_TIMESTAMP, LATEST_TIMESTAMP, MAX_TIMESTAMP, 0, i64::MAX];
    assert_eq!(targets.map(|target| client.offset_at(&topic, 0, target)), [0, 0, -1, -1, -1]);
}

#[test]
fn a_missing_partition_and_a_target_newer_than_the_version_are_refused() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    for (topic, partition) in [(&topic, 1), (&Topic::missing(), 0)] {
        let answer = client.list_offset(7, topic, partition, LATEST_TIMESTAMP);
        assert_eq!((answer.error_code, answer.offset), (ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, -1));
    }
    assert_eq!(
        client.list_offset(6, &topic, 0, MAX_TIMESTAMP).error_code,
        ErrorCode::UNSUPPORTED_VERSION
    );
}

#[test]
fn a_time_never_finds_a_deleted_record() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let time = now_ms();
    client.append(&topic, 0, &[0, 1, 2, 3].map(|delta| Record::of("x").at(time + delta)));
    assert_eq!(client.delete_records(&topic, 0, 2), Ok(2));
    assert_eq!(client.offset_at(&topic, 0, time), 2);
}
