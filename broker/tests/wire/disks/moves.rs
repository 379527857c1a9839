//! Moves between data directories that get stuck.

use std::path::PathBuf;

use super::*;
use crate::log_dirs::request_move;

/// A pipe in the place of a file that only a move reads. The move's last stretch waits to open it.
fn obstruct(log_dir: &Path) -> PathBuf {
    let path = log_dir.join(format!("{:020}.0.damaged", 0));
    make_pipe(&path);
    path
}

#[test]
fn a_move_to_a_disk_that_hangs_is_given_up_and_its_partition_takes_writes_again() {
    let Some(disk) = LoopDisk::mount(16, &[]) else { return };
    let mut broker = Broker::unstarted(&[]);
    add_disk(&mut broker, &disk);
    broker.launch();
    let (mut client, destination) = (broker.connect(), disk.path().join("data"));
    let topic = client.create_topic("t", 1, &[]);
    assert_eq!(client.append(&topic, 0, &records(0..3)), 0);
    let pipe = obstruct(&broker.data_dir().join("t-0"));
    assert_eq!(request_move(&mut client, 0, &destination), ErrorCode::NONE);
    await_threads_at_pipes(&broker, "move", 1);

    let freeze = disk.freeze();
    release(&pipe);
    assert_eq!(client.append(&topic, 0, &records(3..6)), 3);
    broker.await_log("t-0 was not moved");
    drop(freeze);
    eventually("the copy is gone", || subdirectories(&destination) == 0);
    assert_eq!(broker.crash().read_all(&topic, 0), records(0..6));
}

#[test]
fn moves_that_wait_for_their_source_hold_up_no_other_work_of_their_destination() {
    let mut broker = Broker::unstarted(&[EAGER_MAINTENANCE, &[("shards", "1")]].concat());
    let dirs = ["first", "second"].map(|name| broker.data_dir().with_file_name(name));
    broker.set("log.dirs", &format!("{},{}", dirs[0].display(), dirs[1].display()));
    broker.launch();
    let mut client = broker.connect();
    let topic = client.create_topic("t", 20, &[]);
    let (leaving, staying): (Vec<_>, Vec<_>) =
        (0..20).partition(|index| dirs[0].join(format!("t-{index}")).exists());
    let pipes = Vec::from_iter(leaving.iter().map(|it| obstruct(&dirs[0].join(format!("t-{it}")))));
    for &index in &leaving {
        assert_eq!(request_move(&mut client, index, &dirs[1]), ErrorCode::NONE);
    }
    await_threads_at_pipes(&broker, "move", 8);

    assert_eq!(client.append(&topic, staying[0], &records(0..3)), 0);
    assert_eq!(client.delete_records(&topic, staying[0], 2), Ok(2));
    pipes.iter().for_each(|pipe| release(pipe));
    eventually("all have moved", || subdirectories(&dirs[0]) == 0);
}
