//! A broker on a real file system that fills up.

use std::fs;

use crate::metrics::{Endpoint, LISTENER};
use crate::support::*;

fn broker_on(disk: &Tmpfs) -> Broker {
    Broker::with(&[EAGER_MAINTENANCE, &[("log.dirs", disk.path().to_str().unwrap())]].concat())
}

fn record(offset: i64) -> Record {
    Record { offset, ..Record::of(noise(offset as u64, 30_000)) }
}

/// Writes until the broker refuses, and returns how many records it took.
fn write_until_full(client: &mut Connection, topic: &Topic) -> i64 {
    for offset in 0..1000 {
        match client.produce(topic, 0, batch(&[record(offset)])) {
            Ok(acknowledged) => assert_eq!(acknowledged, offset),
            Err(code) => {
                assert_eq!(code, ErrorCode::KAFKA_STORAGE_ERROR);
                return offset;
            }
        }
    }
    panic!("the disk never filled");
}

fn assert_holds(client: &mut Connection, topic: &Topic, offsets: std::ops::Range<i64>) {
    let found = client.read_all(topic, 0).into_iter().map(|record| (record.offset, record.value));
    assert!(found.eq(offsets.map(|offset| (offset, record(offset).value))));
}

#[test]
fn on_a_full_disk_reads_restarts_and_deletes_work_and_writing_resumes() {
    let Some(disk) = Tmpfs::mount("size=4m") else { return };
    let mut broker = broker_on(&disk);
    let mut client = broker.connect();
    let topic = client.create_topic("t", 1, &[("segment.bytes", "1048576")]);
    let end = write_until_full(&mut client, &topic);
    assert!(end > 100, "only {end} records fitted");
    assert!(broker.log().contains("cannot append to t-0"));
    disk.fill();
    assert_holds(&mut client, &topic, 0..end);

    assert_holds(&mut broker.crash(), &topic, 0..end);
    let mut client = broker.restart();
    assert_holds(&mut client, &topic, 0..end);
    assert_eq!(
        client.produce(&topic, 0, batch(&[record(end)])),
        Err(ErrorCode::KAFKA_STORAGE_ERROR)
    );

    assert_eq!(client.delete_records(&topic, 0, 50), Ok(50));
    assert_eq!(client.append(&topic, 0, &[record(end)]), end);
    assert_holds(&mut broker.crash(), &topic, 50..end + 1);
}

#[test]
fn an_idempotent_producer_that_met_a_full_disk_keeps_its_order() {
    let Some(disk) = Tmpfs::mount("size=4m") else { return };
    let broker = broker_on(&disk);
    let mut client = broker.connect();
    let (topic, stamp) = (client.create_topic("t", 1, &[]), client.init_producer());
    let [first, second] = [0, 1].map(|base_sequence| {
        let stamp = ringlog_protocol::batch::ProducerStamp { base_sequence, ..stamp };
        idempotent_batch(stamp, &[record(base_sequence.into())])
    });
    let filler = disk.fill();
    assert_eq!(client.produce(&topic, 0, first.clone()), Err(ErrorCode::KAFKA_STORAGE_ERROR));
    fs::remove_file(filler).unwrap();
    assert_eq!(
        client.produce(&topic, 0, second.clone()),
        Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
    );
    assert_eq!([first, second].map(|batch| client.produce(&topic, 0, batch)), [Ok(0), Ok(1)]);
}

#[test]
fn records_can_be_deleted_when_not_even_an_empty_file_can_be_made() {
    let Some(disk) = Tmpfs::mount("size=4m,nr_inodes=60") else { return };
    let mut broker = broker_on(&disk);
    let mut client = broker.connect();
    let topic = client.create_topic("t", 1, &[("segment.bytes", "1048576")]);
    let end = write_until_full(&mut client, &topic);
    let names = (0..).map(|number| disk.path().join(format!("{number}")));
    assert!(names.take_while(|path| fs::write(path, "").is_ok()).count() < 60);

    assert_eq!(client.delete_records(&topic, 0, end), Ok(end));
    assert_eq!(client.append(&topic, 0, &[record(end)]), end);
    assert_holds(&mut broker.crash(), &topic, end..end + 1);
}

#[test]
fn the_metrics_show_a_full_disk_and_the_write_that_it_failed() {
    let Some(disk) = Tmpfs::mount("size=2m") else { return };
    let (broker, mut client, topic) =
        Broker::with(&[LISTENER, ("log.dirs", disk.path().to_str().unwrap())]).with_topic(1, &[]);
    disk.fill();
    write_until_full(&mut client, &topic);
    let scrape = Endpoint::of(&broker).scrape();
    assert_eq!(scrape.sum("ringlog_log_dir_size_bytes"), 2 << 20);
    assert!(scrape.sum("ringlog_log_dir_available_bytes") < 30_000, "{scrape:#?}");
    assert!(scrape.sum("ringlog_storage_errors_total") > 0, "{scrape:#?}");
}
