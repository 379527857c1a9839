//! Compaction keeps the newest record of each key, at its offset and with its bytes.

use std::collections::HashMap;

use crate::support::*;

/// Anything in a closed segment is worth compacting.
const COMPACTED: &[(&str, &str)] =
    &[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")];

/// The key of the records that only serve to close a segment.
const FILLER: &[u8] = b"filler";

fn create(client: &mut Connection, name: &str, settings: &[(&str, &str)]) -> Topic {
    client.create_topic(name, 1, &[COMPACTED, settings].concat())
}

/// Keeps closing segments until the records other than fillers are at `expected`, and returns them.
#[track_caller]
fn compact_until(client: &mut Connection, topic: &Topic, expected: &[i64]) -> Vec<Record> {
    client.alter_topic(topic, "segment.ms", "20");
    let mut records = Vec::new();
    eventually(&format!("only {expected:?} remain"), || {
        client.append(topic, 0, &[Record::keyed(FILLER, "")]);
        records = client.read_all(topic, 0);
        records.retain(|record| record.key.as_deref() != Some(FILLER));
        assert!(
            expected.iter().all(|offset| offsets(&records).contains(offset)),
            "a live record is gone"
        );
        records.len() == expected.len()
    });
    records
}

#[test]
fn what_survives_of_a_large_batch_is_unchanged_in_every_codec() {
    let broker = Broker::with(EAGER_MAINTENANCE);
    let mut client = broker.connect();
    let time = now_ms() - 1000;
    let record = |offset: i64| Record {
        offset,
        headers: vec![("origin".into(), Some(offset.to_string().into()))],
        ..Record::keyed((offset % 200).to_string(), noise(offset as u64, 950)).at(time + offset)
    };
    let records: Vec<_> = (0..300).map(record).collect();
    for codec in Codec::ALL {
        let topic = create(&mut client, &format!("{codec:?}"), &[]);
        assert_eq!(client.produce(&topic, 0, codec.batch(&records[..200])), Ok(0));
        assert_eq!(client.offset_at(&topic, 0, time + 150), 150);
        assert_eq!(client.produce(&topic, 0, codec.batch(&records[200..])), Ok(200));

        assert!(
            compact_until(&mut client, &topic, &offsets(&records[100..])) == records[100..],
            "{codec:?}"
        );
        assert_eq!([0, 150].map(|delta| client.offset_at(&topic, 0, time + delta)), [100, 150]);
        let first = only(headers_of(client.fetch(&topic, 0, 0, 1).records.as_slice()));
        assert_eq!(first.compression(), Ok(codec.compression()));
    }
}

#[test]
fn only_a_null_value_is_a_tombstone_and_it_goes_in_the_end() {
    let broker = Broker::with(EAGER_MAINTENANCE);
    let mut client = broker.connect();
    let tombstone = Record { value: None, ..Record::keyed("gone", "") };
    let records = [
        Record::keyed("gone", "old"),
        Record::keyed("", "empty key"),
        Record::keyed("empty", ""),
        tombstone,
    ];
    for (delete_retention_ms, remaining) in [("1", &[1, 2][..]), ("3600000", &[1, 2, 3])] {
        let topic = create(
            &mut client,
            delete_retention_ms,
            &[("delete.retention.ms", delete_retention_ms)],
        );
        client.append(&topic, 0, &records);
        for found in compact_until(&mut client, &topic, remaining) {
            assert_eq!(Record { offset: 0, ..found.clone() }, records[found.offset as usize]);
        }
    }
}

#[test]
fn a_reader_can_advance_from_any_offset_across_the_gaps() {
    let mut broker = Broker::with(EAGER_MAINTENANCE);
    let mut client = broker.connect();
    let topic = create(&mut client, "t", &[("segment.bytes", "1048576")]);
    client.append(&topic, 0, &["a", "b", "c"].map(|key| Record::keyed(key, "first")));
    for seed in 0..2 {
        client.append(&topic, 0, &[Record::keyed("d", noise(seed, 600_000))]);
    }
    client.append(&topic, 0, &["b", "c", "d"].map(|key| Record::keyed(key, "last")));
    compact_until(&mut client, &topic, &[0, 5, 6, 7]);

    let check = |mut client: Connection| {
        assert_eq!(client.offset_range(&topic, 0).0, 0);
        for (offset, max_bytes) in (0..8).flat_map(|offset| [(offset, 1), (offset, 1 << 20)]) {
            let first =
                headers_of(client.fetch(&topic, 0, offset, max_bytes).records.as_slice())[0];
            let expected = if offset <= 2 { (0, 2, 1) } else { (5, 7, 3) };
            assert_eq!(
                (first.base_offset().0, first.last_offset().0, first.record_count()),
                expected,
                "at {offset}"
            );
        }
    };
    check(client);
    check(broker.crash());
}

#[test]
fn young_records_are_spared_until_the_lag_is_lifted() {
    let broker = Broker::with(EAGER_MAINTENANCE);
    let mut client = broker.connect();
    let topic = create(
        &mut client,
        "t",
        &[("min.compaction.lag.ms", "3600000"), ("segment.bytes", "1024")],
    );
    for age_ms in [7_200_000, 7_200_000, 0, 0] {
        client.append(&topic, 0, &[Record::keyed("k", noise(0, 900)).at(now_ms() - age_ms)]);
    }
    compact_until(&mut client, &topic, &[1, 2, 3]);
    client.alter_topic(&topic, "min.compaction.lag.ms", "0");
    compact_until(&mut client, &topic, &[3]);
}

#[test]
fn a_producer_whose_records_were_all_compacted_away_can_carry_on_after_a_crash() {
    let mut broker = Broker::with(EAGER_MAINTENANCE);
    let mut client = broker.connect();
    let topic = create(&mut client, "t", &[]);
    let mut producer = client.init_producer();
    let first = idempotent_batch(producer, &[Record::keyed("k", "first")]);
    assert_eq!(client.produce(&topic, 0, first.clone()), Ok(0));
    client.append(&topic, 0, &[Record::keyed("k", "second")]);
    compact_until(&mut client, &topic, &[1]);

    let mut client = broker.crash();
    assert_eq!(
        client.produce(&topic, 0, first),
        Ok(0),
        "a late retry must not revive the old value"
    );
    producer.base_sequence = 1;
    assert!(
        client
            .produce(&topic, 0, idempotent_batch(producer, &[Record::keyed("k", "third")]))
            .is_ok()
    );
}

#[test]
fn the_newest_value_of_every_key_survives_kills_while_compaction_runs() {
    let mut broker =
        Broker::with(&[EAGER_MAINTENANCE, &[("log.cleaner.backoff.ms", "1")]].concat());
    let mut client = broker.connect();
    let topic = create(&mut client, "t", &[("segment.bytes", "2048")]);
    let rng = &mut fastrand::Rng::with_seed(1);
    let mut written = Vec::new();
    let mut newest = HashMap::new();
    for _kill in 0..8 {
        for _batch in 0..rng.u8(50..150) {
            let start = written.len();
            for offset in start as i64..start as i64 + rng.i64(1..6) {
                let key = rng.u8(..60);
                newest.insert(key, offset);
                written.push(Record { offset, ..Record::keyed([key], noise(offset as u64, 50)) });
            }
            let codec = Codec::ALL[rng.usize(..Codec::ALL.len())];
            assert_eq!(client.produce(&topic, 0, codec.batch(&written[start..])), Ok(start as i64));
        }
        client = broker.crash();
        let stored = client.read_all(&topic, 0);
        assert!(stored.iter().all(|record| *record == written[record.offset as usize]));
        let stored = offsets(&stored);
        assert!(stored.is_sorted_by(|earlier, later| earlier < later));
        assert!(newest.values().all(|offset| stored.contains(offset)));
    }
    let mut expected: Vec<_> = newest.into_values().collect();
    expected.sort_unstable();
    compact_until(&mut client, &topic, &expected);
}

#[test]
fn one_log_has_all_the_memory_for_keys_and_what_stays_is_not_written_again() {
    const KEYS: u64 = 40_000;
    let settings = [("shards", "16"), ("log.cleaner.dedupe.buffer.size", "3000000")];
    let broker = Broker::with(&[EAGER_MAINTENANCE, &settings].concat());
    let mut client = broker.connect();
    let topic = client.create_topic("t", 1, &[("segment.bytes", "1048576")]);
    let record = |number: u64| Record::keyed((number % KEYS).to_string(), [b'v'; 50]);
    for first in (0..2 * KEYS).step_by(1000) {
        client.append(&topic, 0, &Vec::from_iter((first..first + 1000).map(record)));
    }
    broker.await_segments("t", 0, 2 * KEYS as i64);
    let stored_bytes = || {
        let files = broker.partition_files("t", 0, ".log");
        files.iter().filter_map(|file| file.metadata().ok()).map(|it| it.len()).sum::<u64>()
    };
    let (log_bytes, written_before) = (stored_bytes(), broker.statistic("io", "wchar:"));
    // It closes the segment, and is the first of the next.
    client.append(&topic, 0, &[Record::keyed(FILLER, vec![0; 1_040_000])]);

    client.alter_topic(&topic, "cleanup.policy", "compact");
    eventually("half of the log is gone", || stored_bytes() < 1_040_000 + log_bytes * 51 / 100);
    let written_bytes = broker.statistic("io", "wchar:") - written_before - 1_040_000;
    assert!(written_bytes < log_bytes / 2, "{written_bytes} bytes for a log of {log_bytes}");
    assert_eq!(client.read_all(&topic, 0)[0].offset, KEYS as i64);
}
