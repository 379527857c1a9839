//! Nodes with two data directories, of which the second is frozen.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use nix::sys::signal::Signal;

use super::*;

const PARTITIONS: i32 = 12;

fn is_on(disk: &LoopDisk, topic: &Topic, partition: i32) -> bool {
    disk.path().join(format!("data/{}-{partition}", topic.name)).exists()
}

/// Waits until the partition can be written, and reads it.
fn read_when_served(client: &mut Connection, topic: &Topic, partition: i32) -> Vec<Record> {
    let last = batch(&[Record::of("last")]);
    eventually("it is served", || client.produce(topic, partition, last.clone()).is_ok());
    client.read_all(topic, partition)
}

#[test]
fn a_disk_that_freezes_under_load_stops_only_its_own_partitions_and_loses_nothing() {
    let Some(disk) = LoopDisk::mount(64, &[]) else { return };
    let mut broker = Broker::unstarted(&[EAGER_MAINTENANCE, &[("shards", "3")]].concat());
    add_disk(&mut broker, &disk);
    broker.launch();
    let mut client = broker.connect();
    // Segments roll all the time, and one topic's writes wait for syncs.
    let topic = client.create_topic("t", PARTITIONS, &[("segment.ms", "200")]);
    let synced = client.create_topic("synced", 2, &[("flush.messages", "1")]);
    let doomed = client.create_topic("doomed", 2, &[]);
    let all = (0..PARTITIONS).map(|index| (&topic, index)).chain([(&synced, 0), (&synced, 1)]);
    let (frozen, sound): (Vec<_>, Vec<_>) = all.partition(|&(it, index)| is_on(&disk, it, index));
    assert_eq!((frozen.len(), sound.len()), (7, 7));
    (0..2).for_each(|index| assert_eq!(client.append(&doomed, index, &records(0..1)), 0));

    let is_over = AtomicBool::new(false);
    let keep_writing = |&(topic, index): &(&Topic, i32)| {
        let (mut client, mut acknowledged, mut refusals) = (broker.connect(), Vec::new(), 0);
        for value in
            (0..).map(|n: u32| n.to_string()).take_while(|_| !is_over.load(Ordering::Relaxed))
        {
            match client.produce(topic, index, batch(&[Record::of(value.clone())])) {
                Ok(offset) => acknowledged.push((offset, value)),
                Err(code) => {
                    assert!(code.is_retriable(), "{code:?}");
                    refusals += 1;
                }
            }
            thread::sleep(Duration::from_millis(20));
        }
        (acknowledged, refusals)
    };
    let written = thread::scope(|scope| {
        let ending = SetOnDrop(&is_over);
        let writers = frozen.iter().chain(&sound).map(|it| scope.spawn(|| keep_writing(it)));
        let writers = Vec::from_iter(writers);
        eventually("all are written", || {
            frozen.iter().all(|&(topic, index)| client.offset_range(topic, index).1 > 10)
        });

        let freeze = disk.freeze();
        let mut use_the_sound_disk = |name: &str| {
            let new = client.create_topic(name, 4, &[]);
            assert!(broker.connect().topic_names().contains(&new.name));
            for (topic, index) in sound.iter().copied().chain((0..4).map(|index| (&new, index))) {
                let offset = client.append(topic, index, &records(0..1));
                assert!(!client.fetch(topic, index, offset, 1000).records.is_empty());
            }
            new
        };
        use_the_sound_disk("at-once");
        broker.await_log("data\" hangs");
        let later = use_the_sound_disk("later");
        client.delete_topic(&doomed);
        client.alter_topic(&later, "retention.ms", "1");
        eventually("retention goes on", || (0..4).all(|it| client.offset_range(&later, it).0 == 1));
        for &(topic, index) in &frozen {
            assert!(client.produce(topic, index, batch(&records(0..1))).is_err());
        }
        drop(ending);
        // Every write is answered while the disk still hangs.
        let written = Vec::from_iter(writers.into_iter().map(|writer| writer.join().unwrap()));
        drop(freeze);
        written
    });

    assert!(written[frozen.len()..].iter().all(|(_, refusals)| *refusals == 0));
    eventually("the deletion is made up for", || (0..2).all(|it| !is_on(&disk, &doomed, it)));
    for is_restarted in [false, true] {
        if is_restarted {
            client = broker.crash();
        }
        for (&(topic, index), (acknowledged, _)) in frozen.iter().chain(&sound).zip(&written) {
            let stored = read_when_served(&mut client, topic, index);
            for (offset, value) in acknowledged {
                assert_eq!(stored[*offset as usize].value.as_deref(), Some(value.as_bytes()));
            }
        }
    }
}

#[test]
fn a_node_that_is_killed_while_it_makes_a_partition_on_a_frozen_disk_starts_again() {
    let Some(disk) = LoopDisk::mount(16, &[]) else { return };
    let mut broker = Broker::unstarted(&[]);
    add_disk(&mut broker, &disk);
    broker.launch();
    let (mut client, freeze) = (broker.connect(), disk.freeze());
    let topic = client.create_topic("t", 2, &[]);
    assert_eq!(client.append(&topic, 1, &records(0..3)), 0);

    broker.signal(Signal::SIGKILL);
    drop(freeze);
    broker.wait();
    broker.launch();
    assert_eq!(broker.connect().read_all(&topic, 1), records(0..3));
}

#[test]
fn other_nodes_take_over_a_frozen_disks_partitions_and_its_node_keeps_the_rest() {
    let Some(disk) = LoopDisk::mount(32, &[]) else { return };
    let mut cluster = Cluster::unstarted(&[]);
    add_disk(cluster.node(1), &disk);
    cluster.launch(&VOTERS);
    cluster.await_brokers(&VOTERS);
    let topic = cluster.create_topic("t", 6, &[]);
    cluster.await_in_sync(&topic);
    let is_sound = Vec::from_iter((0..6).map(|index| !is_on(&disk, &topic, index)));
    let write_all = |offset| {
        for (index, (leader, _)) in (0..).zip(placements(&cluster, 2, &topic)) {
            let records = records(offset..offset + 1);
            assert_eq!(cluster.connect(leader).append(&topic, index, &records), offset);
        }
    };
    write_all(0);

    let freeze = disk.freeze();
    eventually("node 1 is in sync for just the partitions of its sound disk", || {
        VOTERS.into_iter().all(|id| {
            let placed = placements(&cluster, id, &topic);
            placed.iter().map(|(_, isr)| isr.contains(&1)).eq(is_sound.iter().copied())
        })
    });
    write_all(1);
    drop(freeze);
    cluster.await_in_sync(&topic);
}

#[test]
fn a_stop_syncs_the_sound_disks_logs_while_the_other_hangs() {
    let Some(disk) = LoopDisk::mount(16, &[]) else { return };
    let mut broker = Broker::unstarted(&[("shards", "1")]);
    add_disk(&mut broker, &disk);
    broker.launch();
    let mut client = broker.connect();
    let topic = client.create_topic("t", 6, &[]);
    (0..6).for_each(|index| assert_eq!(client.append(&topic, index, &records(0..3)), 0));

    // The hang is found only once the logs are being closed.
    let freeze = disk.freeze();
    broker.signal(Signal::SIGTERM);
    broker.await_log("stopped");
    for index in (0..6).filter(|&index| !is_on(&disk, &topic, index)) {
        assert_eq!(broker.partition_files("t", index, "checkpoint").len(), 1);
    }
    drop(freeze);
    assert!(broker.wait().success());
    broker.launch();
    (0..6).for_each(|index| assert_eq!(broker.connect().read_all(&topic, index), records(0..3)));
}

#[test]
fn a_follower_whose_sync_hangs_goes_on_copying_to_its_sound_disk() {
    let Some(disk) = LoopDisk::mount(16, &[]) else { return };
    let mut cluster = Cluster::unstarted(&[]);
    add_disk(cluster.node(1), &disk);
    cluster.node(1).set("shards", "1");
    cluster.launch(&VOTERS);
    cluster.await_brokers(&VOTERS);
    let sound = cluster.create_topic_on("sound", &[2, 1, 3], &[]);
    let synced = cluster.create_topic_on("synced", &[2, 1, 3], &[("flush.messages", "1")]);
    assert!(is_on(&disk, &synced, 0) && !is_on(&disk, &sound, 0));
    let (mut client, mut waiting) = (cluster.connect(2), cluster.connect(2));
    assert_eq!(client.append(&synced, 0, &records(0..1)), 0);

    // A write uses the open segment, and a sync opens it by its name.
    let segment = disk.path().join(format!("data/synced-0/{:020}.log", 0));
    let aside = disk.path().join("aside");
    fs::rename(&segment, &aside).unwrap();
    make_pipe(&segment);
    let _pending = waiting.send(9, &synced.produce_request([(0, batch(&records(1..2)))]));
    await_threads_at_pipes(cluster.node(1), "disk-sync", 1);
    let freeze = disk.freeze();
    assert_eq!(client.append(&sound, 0, &records(0..1)), 0);
    assert!(only(placements(&cluster, 2, &sound)).1.contains(&1));

    drop(freeze);
    let pipe = disk.path().join("pipe");
    fs::rename(&segment, &pipe).unwrap();
    fs::rename(&aside, &segment).unwrap();
    release(&pipe);
    cluster.await_in_sync(&synced);
}
