//! A broker on a real file system that fills up. Where none can be mounted these tests say so and
//! pass, and the storage crate's model test, which injects a full disk, stands in for them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::metrics::{Endpoint, LISTENER};
use crate::support::*;

/// A tmpfs in a mount namespace of its own, which needs no privilege and cannot be left behind.
struct SmallDisk {
    holder: Child,
    mount_point: TempDir,
}

impl SmallDisk {
    fn mount(options: &str) -> Option<Self> {
        let mount_point = TempDir::new().unwrap();
        let script = r#"mount -t tmpfs -o "$0" small "$1" && echo mounted && exec cat"#;
        let mut command = Command::new("unshare");
        command
            .args(["--map-root-user", "--mount", "sh", "-c", script, options])
            .arg(mount_point.path());
        let holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let disk = holder.ok().map(|holder| Self { holder, mount_point });
        let disk = disk.and_then(|mut disk| {
            BufReader::new(disk.holder.stdout.take()?).lines().next().map(|_| disk)
        });
        if disk.is_none() {
            eprintln!("skipped: no file system can be mounted here");
        }
        disk
    }

    fn path(&self) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.id(), self.mount_point.path().display()).into()
    }

    fn broker(&self) -> Broker {
        Broker::with(&[EAGER_UPKEEP, &[("log.dirs", self.path().to_str().unwrap())]].concat())
    }

    /// Takes every block that is left.
    fn fill(&self) -> PathBuf {
        let ballast = self.path().join("ballast");
        fs::write(&ballast, vec![0; 8 << 20]).unwrap_err();
        ballast
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.holder.wait();
    }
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
    let Some(disk) = SmallDisk::mount("size=4m") else { return };
    let mut broker = disk.broker();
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
    let Some(disk) = SmallDisk::mount("size=4m") else { return };
    let broker = disk.broker();
    let mut client = broker.connect();
    let (topic, stamp) = (client.create_topic("t", 1, &[]), client.init_producer());
    let [first, second] = [0, 1].map(|base_sequence| {
        let stamp = ringlog_protocol::batch::ProducerStamp { base_sequence, ..stamp };
        idempotent_batch(stamp, &[record(base_sequence.into())])
    });
    let ballast = disk.fill();
    assert_eq!(client.produce(&topic, 0, first.clone()), Err(ErrorCode::KAFKA_STORAGE_ERROR));
    fs::remove_file(ballast).unwrap();
    assert_eq!(
        client.produce(&topic, 0, second.clone()),
        Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
    );
    assert_eq!([first, second].map(|batch| client.produce(&topic, 0, batch)), [Ok(0), Ok(1)]);
}

#[test]
fn records_can_be_deleted_when_not_even_an_empty_file_can_be_made() {
    let Some(disk) = SmallDisk::mount("size=4m,nr_inodes=60") else { return };
    let mut broker = disk.broker();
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
    let Some(disk) = SmallDisk::mount("size=2m") else { return };
    let broker = Broker::with(&[LISTENER, ("log.dirs", disk.path().to_str().unwrap())]);
    let mut client = broker.connect();
    let topic = client.create_topic("t", 1, &[]);
    disk.fill();
    write_until_full(&mut client, &topic);
    let scrape = Endpoint::of(&broker).scrape();
    assert_eq!(scrape.sum("ringlog_log_dir_size_bytes"), 2 << 20);
    assert!(scrape.sum("ringlog_log_dir_available_bytes") < 30_000, "{scrape:#?}");
    assert!(scrape.sum("ringlog_storage_errors_total") > 0, "{scrape:#?}");
}
