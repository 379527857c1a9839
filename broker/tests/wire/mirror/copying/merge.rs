//! A merged topic gets each committed record of each source once, in that source's order, whatever crashes.

use std::collections::BTreeMap;

use ringlog_protocol::messages::metadata::MetadataRequest;

use super::transactions::producer;
use super::*;
use crate::transactions::{Kind, values};

/// Splits off a record's last header, and returns the source partition and the offset that it names.
fn take_origin(record: &mut Record) -> (String, i64) {
    let (name, value) = record.headers.pop().unwrap();
    assert_eq!(name, b"ringlog.origin");
    let value = String::from_utf8(value.unwrap()).unwrap();
    let (source, offset) = value.rsplit_once('/').unwrap();
    (source.to_owned(), offset.parse().unwrap())
}

/// The records of each source partition, as they should be there.
fn unmerged(records: Vec<Record>) -> BTreeMap<String, Vec<Record>> {
    let mut sources = BTreeMap::<_, Vec<_>>::new();
    for mut record in records {
        let (source, offset) = take_origin(&mut record);
        sources.entry(source).or_default().push(Record { offset, ..record });
    }
    sources
}

struct Source {
    broker: Broker,
    connection: Connection,
    topic: Topic,
}

impl Source {
    fn start(partitions: i32) -> Self {
        let broker = start(&[]);
        let mut connection = broker.connect();
        Self { topic: connection.create_topic("orders", partitions, &[]), broker, connection }
    }

    fn link(&self, name: &'static str, destination: &Broker) -> Link {
        Link::add(name, self.broker.address(), destination.address(), "--topics orders --merge")
    }

    fn write(&mut self, batches: u64) {
        for seed in 0..batches {
            let records = vec![Record::of(noise(seed, 2000)); 5];
            self.connection.produce(&self.topic, 0, Codec::Lz4.batch(&records)).unwrap();
        }
    }

    fn committed(&mut self, partition: i32) -> (String, Vec<Record>) {
        let cluster_id = self.connection.ask(&MetadataRequest::default()).cluster_id.unwrap();
        let records = self.connection.read_committed(&self.topic, partition);
        (format!("{cluster_id}/orders/{partition}"), records)
    }
}

#[track_caller]
fn assert_merged(here: &mut Connection, merged: &Topic, sources: &mut [Source]) {
    let expected: BTreeMap<_, _> = sources.iter_mut().map(|source| source.committed(0)).collect();
    await_end(here, merged, expected.values().map(|records| records.len() as i64).sum());
    assert!(unmerged(here.read_all(merged, 0)) == expected);
}

#[test]
fn only_committed_records_are_merged_with_their_codec_headers_and_partition() {
    let (mut sources, destination) = ([Source::start(1), Source::start(2)], start(&[]));
    let Source { connection, topic, .. } = &mut sources[0];
    let mut writer = producer(connection, "writer", Kind::New);
    for (value, committed) in [("aborted", false), ("committed", true)] {
        writer.write(connection, topic, value);
        writer.finish(connection, committed);
    }
    writer.write(connection, topic, "open");
    let Source { connection, topic, .. } = &mut sources[1];
    let record = Record {
        headers: vec![("own".into(), None)],
        ..Record::keyed("key", "value").at(now_ms() - 5000)
    };
    for codec in Codec::ALL {
        connection.produce(topic, 1, codec.batch(&[record.clone(), Record::of("plain")])).unwrap();
    }
    connection.append(topic, 0, &numbered(0..3));

    let links = [sources[0].link("first", &destination), sources[1].link("second", &destination)];
    let here = &mut destination.connect();
    let merged = await_topic(here, "orders");
    assert_merged(here, &merged, &mut sources);
    assert_eq!(values(&sources[0].committed(0).1), ["committed"]);
    links[0].await_status("the open transaction counts as lag", |status| {
        status["lag_records"] == 1 && status["lag_seconds"].as_f64() > Some(0.0)
    });
    links[1].await_caught_up();
    assert_eq!(unmerged(here.read_all(&merged, 1)), [sources[1].committed(1)].into());
    let batches = headers_of(here.fetch(&merged, 1, 0, 1 << 20).records.as_slice());
    assert!(
        batches.iter().map(|it| it.compression().unwrap()).eq(Codec::ALL.map(Codec::compression))
    );
}

#[test]
fn each_record_is_merged_once_although_either_side_is_killed_again_and_again() {
    let (mut sources, mut destination) = ([Source::start(1), Source::start(1)], start(&[]));
    sources[0].link("first", &destination);
    sources[1].link("second", &destination);
    let merged = await_topic(&mut destination.connect(), "orders");
    for round in 0..6 {
        destination.kill();
        sources.iter_mut().for_each(|source| source.write(30));
        destination.launch();
        let here = &mut destination.connect();
        let end_offset = here.offset_range(&merged, 0).1;
        sources[round % 2].write(1);
        eventually("merging is under way", || here.offset_range(&merged, 0).1 > end_offset);
        sources[round % 2].connection = sources[round % 2].broker.crash();
    }
    assert_merged(&mut destination.connect(), &merged, &mut sources);
}

#[test]
fn a_source_whose_records_have_all_been_deleted_here_is_not_merged_again() {
    let (mut source, mut destination) = (Source::start(1), start(&[]));
    source.write(2);
    source.link("link", &destination);
    let here = &mut destination.connect();
    let merged = await_topic(here, "orders");
    await_end(here, &merged, 10);
    assert_eq!(here.delete_records(&merged, 0, -1), Ok(10));

    let here = &mut destination.crash();
    source.write(1);
    await_end(here, &merged, 15);
    let (name, records) = source.committed(0);
    assert_eq!(unmerged(here.read_all(&merged, 0)), [(name, records[10..].to_vec())].into());
}

#[test]
fn a_link_that_is_added_again_goes_on_where_it_was_removed() {
    let (narrow, mut wide, destination) = (Source::start(1), Source::start(2), start(&[]));
    narrow.link("narrow", &destination);
    let here = &mut destination.connect();
    let merged = await_topic(here, "orders");
    for end_offset in [3, 6] {
        wide.connection.append(&wide.topic, 1, &numbered(end_offset - 3..end_offset));
        let link = wide.link("wide", &destination);
        link.await_caught_up();
        link.succeed("remove");
        assert_eq!(here.delete_records(&merged, 1, -1), Ok(end_offset));
    }
}

#[test]
fn each_record_is_merged_once_across_failovers_of_the_destination() {
    let (mut sources, mut cluster) = ([Source::start(1), Source::start(1)], Cluster::start());
    sources[0].link("first", cluster.node(1));
    sources[1].link("second", cluster.node(1));
    let merged = await_topic(&mut cluster.connect(1), "orders");
    for _ in 0..2 {
        let leader = cluster.await_in_sync(&merged)[0].leader;
        sources.iter_mut().for_each(|source| source.write(10));
        cluster.kill(leader);
        sources.iter_mut().for_each(|source| source.write(10));
        cluster.await_leader(&merged, 0);
        cluster.launch(&[leader]);
    }
    cluster.await_in_sync(&merged);
    assert_merged(&mut cluster.connect_to_leader(&merged, 0), &merged, &mut sources);
}
