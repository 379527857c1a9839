//! Moving partitions between data directories with AlterReplicaLogDirs.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use ringlog_protocol::messages::alter_replica_log_dirs::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic, AlterReplicaLogDirsRequest,
};
use ringlog_protocol::messages::describe_log_dirs::DescribeLogDirsRequest;

use crate::support::*;

/// A broker with two data directories, and a topic whose one partition is in the first.
fn setup() -> (Broker, Connection, Topic, [PathBuf; 2]) {
    let mut broker = Broker::unstarted(EAGER_MAINTENANCE);
    let dirs = ["first", "second"].map(|name| broker.data_dir().with_file_name(name));
    broker.set("log.dirs", &format!("{},{}", dirs[0].display(), dirs[1].display()));
    broker.launch();
    let mut client = broker.connect();
    let topic = client.create_topic("t", 1, &[("segment.bytes", "1048576")]);
    assert_eq!(replicas(&mut client), [(dirs[0].clone(), false)]);
    (broker, client, topic, dirs)
}

pub fn request_move(client: &mut Connection, partition: i32, dir: &Path) -> ErrorCode {
    let topics = vec![AlterReplicaLogDirTopic { name: "t".into(), partitions: vec![partition] }];
    let dirs = vec![AlterReplicaLogDir { path: dir.to_str().unwrap().into(), topics }];
    only(only(client.ask(&AlterReplicaLogDirsRequest { dirs }).results).partitions).error_code
}

/// The directory of each copy of the partition, and whether it is a future one.
fn replicas(client: &mut Connection) -> Vec<(PathBuf, bool)> {
    let dirs = client.ask(&DescribeLogDirsRequest { topics: None }).results.into_iter();
    let copies = dirs.flat_map(|dir| {
        let partitions = dir.topics.into_iter().flat_map(|topic| topic.partitions);
        partitions.map(move |copy| (dir.log_dir.clone().into(), copy.is_future_key))
    });
    copies.collect()
}

fn await_arrival(client: &mut Connection, here: &Path, other: &Path) {
    eventually("the move is over", || {
        replicas(client) == [(here.to_owned(), false)] && subdirectories(other) == 0
    });
}

fn write_megabytes(client: &mut Connection, topic: &Topic, count: u64) {
    let record = Record::of(noise(0, 500_000));
    (0..2 * count).for_each(|_| _ = client.append(topic, 0, std::slice::from_ref(&record)));
}

#[test]
fn a_partition_moves_there_and_back_under_load_without_an_error() {
    let (mut broker, mut client, topic, dirs) = setup();
    write_megabytes(&mut client, &topic, 6);
    assert_eq!(client.delete_records(&topic, 0, 1), Ok(1));
    let (mut writer, is_done) = (broker.connect(), AtomicBool::new(false));
    let end = std::thread::scope(|scope| {
        let writing = scope.spawn(|| {
            let offsets = (12..1_000_000).take_while(|_| !is_done.load(Ordering::Relaxed));
            let written = offsets.inspect(|&offset| {
                assert_eq!(writer.append(&topic, 0, &numbered(offset..offset + 1)), offset);
                assert_eq!(
                    records_of(writer.fetch(&topic, 0, offset, 1).records.as_slice()).len(),
                    1
                );
            });
            12 + written.count() as i64
        });
        for (to, from) in [(1, 0), (0, 1), (1, 0)] {
            assert_eq!(request_move(&mut client, 0, &dirs[to]), ErrorCode::NONE);
            await_arrival(&mut client, &dirs[to], &dirs[from]);
        }
        is_done.store(true, Ordering::Relaxed);
        writing.join().unwrap()
    });
    let mut client = broker.crash();
    assert_eq!(replicas(&mut client), [(dirs[1].clone(), false)]);
    assert_eq!(offsets(&client.read_all(&topic, 0)), Vec::from_iter(1..end));
}

#[test]
fn a_move_can_be_called_off_and_a_kill_at_any_point_leaves_one_whole_copy() {
    let (mut broker, mut client, topic, dirs) = setup();
    write_megabytes(&mut client, &topic, 6);
    for dir in [&dirs[1], &dirs[0]] {
        assert_eq!(request_move(&mut client, 0, dir), ErrorCode::NONE);
    }
    await_arrival(&mut client, &dirs[0], &dirs[1]);

    for delay_ms in [0, 10, 30, 90] {
        let away = usize::from(only(replicas(&mut client)).0 == dirs[0]);
        assert_eq!(request_move(&mut client, 0, &dirs[away]), ErrorCode::NONE);
        std::thread::sleep(std::time::Duration::from_millis(delay_ms));
        client = broker.crash();
        assert_eq!(offsets(&client.read_all(&topic, 0)), Vec::from_iter(0..12));
        eventually("the spare copy is gone", || {
            subdirectories(&dirs[0]) + subdirectories(&dirs[1]) == 1
        });
    }
}

#[test]
fn of_two_copies_a_start_keeps_the_one_that_had_taken_over() {
    let (mut broker, mut client, topic, dirs) = setup();
    client.append(&topic, 0, &numbered(0..3));
    broker.stop();
    let [original, copy] = dirs.each_ref().map(|dir| dir.join("t-0"));
    fs::create_dir(&copy).unwrap();
    for entry in fs::read_dir(original).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), copy.join(entry.file_name())).unwrap();
    }
    assert!(broker.launch_refused().contains("t-0"));
    fs::write(copy.join("arrived"), "").unwrap();
    broker.launch();
    let mut client = broker.connect();
    await_arrival(&mut client, &dirs[1], &dirs[0]);
    assert_eq!(offsets(&client.read_all(&topic, 0)), [0, 1, 2]);
}

#[test]
fn an_unknown_directory_or_partition_is_refused() {
    let (_broker, mut client, _, dirs) = setup();
    assert_eq!(request_move(&mut client, 0, &dirs[1].join("inner")), ErrorCode::LOG_DIR_NOT_FOUND);
    assert_eq!(request_move(&mut client, 1, &dirs[1]), ErrorCode::REPLICA_NOT_AVAILABLE);
}
