//! Old records go by age, by size or on request, and offsets carry on regardless.

use crate::support::*;

/// Fills `count` segments with one record each.
fn fill_segments(client: &mut Connection, topic: &Topic, count: u64) {
    for seed in 0..count {
        client.append(topic, 0, &[Record::of(noise(seed, 9000))]);
    }
}

#[test]
fn a_quiet_topic_expires_whole_and_keeps_its_end_offset() {
    let (mut broker, mut client, topic) =
        Broker::with(EAGER_MAINTENANCE).with_topic(1, &[("retention.ms", "1000")]);
    let records = numbered(0..3);
    client.append(&topic, 0, &records);
    eventually("the records expire", || client.offset_range(&topic, 0) == (3, 3));
    assert!(now_ms() >= records[2].timestamp + 1000, "they expired early");
    assert_eq!(client.fetch(&topic, 0, 0, 1000).error_code, ErrorCode::OFFSET_OUT_OF_RANGE);

    // Out of the way of any further expiry.
    client.alter_topic(&topic, "retention.ms", "-1");
    let mut client = broker.crash();
    assert_eq!(client.offset_range(&topic, 0), (3, 3));
    assert_eq!(client.fetch(&topic, 0, 0, 1000).error_code, ErrorCode::OFFSET_OUT_OF_RANGE);
    assert_eq!(client.append(&topic, 0, &numbered(3..4)), 3);
}

#[test]
fn age_is_judged_by_the_records_timestamps_and_the_brokers_default() {
    let broker = Broker::with(
        &[EAGER_MAINTENANCE, &[("log.retention.hours", "1"), ("log.segment.bytes", "10000")]]
            .concat(),
    );
    let mut client = broker.connect();
    let for_ever = client.create_topic("for-ever", 1, &[("retention.ms", "-1")]);
    let topic = client.create_topic("t", 1, &[]);
    for topic in [&for_ever, &topic] {
        // The old record behind a young one has to wait for it.
        for age_minutes in [180, 120, 10, 120, 0] {
            client.append(
                topic,
                0,
                &[Record::of(noise(0, 9000)).at(now_ms() - age_minutes * 60_000)],
            );
        }
    }
    eventually("the old segments go", || client.offset_range(&topic, 0).0 >= 2);
    assert_eq!(offsets(&client.read_all(&topic, 0)), [2, 3, 4]);
    assert_eq!(client.offset_range(&for_ever, 0), (0, 5));
}

#[test]
fn a_log_is_cut_back_to_its_size_but_never_below() {
    let broker = Broker::with(EAGER_MAINTENANCE);
    let mut client = broker.connect();
    let topic =
        client.create_topic("t", 1, &[("segment.bytes", "10000"), ("retention.bytes", "30000")]);
    fill_segments(&mut client, &topic, 10);
    eventually("the files go", || broker.partition_files("t", 0, ".log").len() <= 4);
    assert_eq!(offsets(&client.read_all(&topic, 0)), [6, 7, 8, 9]);
}

#[test]
fn deleted_records_are_out_of_range_even_after_a_crash() {
    let (mut broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let records = numbered(0..3);
    client.append(&topic, 0, &records);
    assert_eq!(client.delete_records(&topic, 0, 4), Err(ErrorCode::OFFSET_OUT_OF_RANGE));
    assert_eq!(client.delete_records(&topic, 0, 2), Ok(2));
    assert_eq!(client.delete_records(&topic, 0, 1), Ok(2), "the start never moves back");

    let check = |mut client: Connection| {
        assert_eq!(client.fetch(&topic, 0, 1, 1000).error_code, ErrorCode::OFFSET_OUT_OF_RANGE);
        assert_eq!(client.fetch(&topic, 0, 2, 1000).log_start_offset, 2);
        assert_eq!(client.read_all(&topic, 0), records[2..]);
    };
    check(client);
    check(broker.crash());
}

#[test]
fn deleting_up_to_the_end_frees_the_segments() {
    const HIGH_WATERMARK: i64 = -1;
    let (broker, mut client, topic) =
        Broker::with(EAGER_MAINTENANCE).with_topic(1, &[("segment.bytes", "10000")]);
    fill_segments(&mut client, &topic, 5);
    assert_eq!(client.delete_records(&topic, 0, HIGH_WATERMARK), Ok(5));
    eventually("the files go", || broker.partition_files("t", 0, ".log").len() == 1);
    assert_eq!(client.append(&topic, 0, &numbered(5..6)), 5);
    assert_eq!(offsets(&client.read_all(&topic, 0)), [5]);
}
