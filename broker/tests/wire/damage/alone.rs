//! Damage to the only copy.

use super::*;

/// A log of 1,000 records in several segments, which have them all on disk.
fn filled(settings: &[(&str, &str)]) -> (Broker, Topic) {
    let flushed = [("write.caching", "true"), ("flush.ms", "0"), ("segment.bytes", "8000")];
    let (broker, mut client, topic) = Broker::with(settings).with_topic(1, &flushed);
    fill(&mut client, &topic);
    let mark = broker.data_dir().join("t-0/ringlog.synced");
    eventually("it is flushed", || {
        fs::read(&mark).is_ok_and(|it| it.starts_with(&1000_i64.to_le_bytes()))
    });
    (broker, topic)
}

/// The loss is named across restarts until it is acknowledged, the rest is served, and writing goes on at the old end.
#[track_caller]
fn assert_lost(broker: &mut Broker, topic: &Topic, lost: Range<i64>) {
    assert_eq!(
        offsets(&consume(|| broker.connect(), topic, 0, 1000)),
        without(0..1000, lost.clone())
    );
    let named = format!("t-0 has lost offsets {} to {}\n", lost.start, lost.end - 1);
    await_status(broker, 2, &named);
    assert_eq!(broker.crash().append(topic, 0, &numbered(1000..1001)), 1000);
    await_status(broker, 2, &named);

    // It asks first.
    broker.run("cluster acknowledge").exits(1);
    broker.run("cluster acknowledge --yes").exits(0);
    assert_eq!(offsets(&broker.restart().read_all(topic, 0)), without(0..1001, lost));
    broker.run("cluster status").exits(0);
}

#[test]
fn the_offsets_of_a_damaged_last_batch_are_not_used_again() {
    for end in [Broker::stop, Broker::kill] {
        let (mut broker, topic) = filled(&[]);
        end(&mut broker);
        corrupt(&broker, &topic, 999);
        broker.launch();
        assert_lost(&mut broker, &topic, 900..1000);
    }
}

#[test]
fn a_byte_that_rots_under_a_running_broker_is_never_served() {
    let (mut broker, topic) = filled(&[]);
    assert_eq!(broker.connect().read_all(&topic, 0).len(), 1000);
    corrupt(&broker, &topic, 350);
    assert_lost(&mut broker, &topic, 300..400);
}

#[test]
fn a_large_cold_range_is_checked_before_it_is_sent() {
    let (mut broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    (0..8).for_each(|seed| _ = client.append(&topic, 0, &[Record::of(noise(seed, 300_000))]));
    broker.stop();
    corrupt(&broker, &topic, 5);
    broker.launch();
    assert_eq!(offsets(&consume(|| broker.connect(), &topic, 0, 8)), without(0..8, 5..6));
}

#[test]
fn the_scrubber_finds_what_nobody_reads() {
    let (broker, topic) = filled(EAGER_SCRUBBER);
    corrupt(&broker, &topic, 0);
    await_status(&broker, 2, "t-0 has lost offsets 0 to 99\n");
}

#[test]
fn a_missing_segment_is_a_loss_wherever_it_lay() {
    for place in [0, 1, usize::MAX] {
        let (mut broker, topic) = filled(&[]);
        broker.stop();
        let segments = broker.partition_files("t", 0, ".log");
        let path = &segments[place.min(segments.len() - 1)];
        let headers = headers_of(&fs::read(path).unwrap());
        fs::remove_file(path).unwrap();
        broker.launch();
        assert_lost(
            &mut broker,
            &topic,
            headers[0].base_offset().0..headers.last().unwrap().next_offset().0,
        );
    }
}

#[test]
fn a_partition_whose_directory_is_gone_does_not_start_again_at_zero() {
    for end in [Broker::stop, Broker::kill] {
        let (mut broker, topic) = filled(&[]);
        let noted = || fs::read(broker.data_dir().join("ringlog.reached")).unwrap_or_default();
        eventually("the end is noted", || {
            noted().windows(8).any(|it| it == 1000_i64.to_be_bytes())
        });
        end(&mut broker);
        fs::remove_dir_all(broker.data_dir().join("t-0")).unwrap();
        broker.launch();
        assert_lost(&mut broker, &topic, 0..1000);
    }
}

#[test]
fn an_index_that_is_cut_off_while_it_is_mapped_costs_nothing() {
    let (mut broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    (0..1200).for_each(|offset| _ = client.append(&topic, 0, &numbered(offset..offset + 1)));
    assert_eq!(broker.restart().read_all(&topic, 0).len(), 1200);
    fs::write(only(broker.partition_files("t", 0, ".index")), []).unwrap();
    assert_eq!(offsets(&consume(|| broker.connect(), &topic, 0, 1200)), Vec::from_iter(0..1200));
    await_status(&broker, 0, "0 offline");
}
