//! A node's own files are damaged, or all its files go back in time.

use std::fs;
use std::path::{Path, PathBuf};

use super::*;

const OWN_FILES: [&str; 3] = ["metadata.journal", "metadata.twin", "ringlog.properties"];

fn backup_of(node: &Broker) -> PathBuf {
    node.data_dir().with_file_name("backup")
}

fn back_up(cluster: &mut Cluster, id: i32) {
    cluster.stop(id);
    let node = cluster.node(id);
    copy_dir(&node.data_dir(), &backup_of(node));
    cluster.launch(&[id]);
    await_health(cluster.node(id));
}

/// Makes node 3 the only voter.
fn recover(node: &Broker) {
    let overrides = [
        "node.id=3".to_owned(),
        format!("log.dirs={}", node.data_dir().display()),
        "listeners=PLAINTEXT://127.0.0.1:0,CONTROLLER://127.0.0.1:0".to_owned(),
        "controller.quorum.voters=1@127.0.0.1:1,2@127.0.0.1:2,3@127.0.0.1:3".to_owned(),
    ];
    let mut command = ringlog("recover");
    command.args(overrides.iter().flat_map(|setting| ["--override", setting]));
    command.run().exits(1).says("ends in term").says("nothing was changed");
    command.arg("--yes").run().exits(0);
}

#[test]
fn a_node_that_has_lost_all_its_own_files_keeps_its_logs_and_repairs_itself() {
    let mut cluster = Cluster::start();
    let (shared, own) =
        (cluster.create_topic("t", 3, &[]), cluster.create_topic_on("own", &[1], &[]));
    cluster.connect(1).append(&own, 0, &records(0..10));
    let faults: [fn(&Path); 2] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::write(path, &fs::read(path).unwrap()[..100]).unwrap(),
    ];
    for fault in faults {
        cluster.stop(1);
        let directory = cluster.node(1).data_dir();
        OWN_FILES.iter().for_each(|name| fault(&directory.join(name)));
        cluster.launch(&[1]);
        await_health(cluster.node(2));
        assert_eq!(cluster.connect_to_leader(&own, 0).read_all(&own, 0), records(0..10));
        eventually("nothing is left over", || !directory.join("metadata.twin.damaged").exists());
    }
    assert!(cluster.node(1).log().contains("neither copy of the metadata log can be read"));
    // It votes again.
    cluster.kill(2);
    cluster.await_placements(&shared, "node 2 is out", |all| all.iter().all(|it| it.isr == [1, 3]));
}

#[test]
fn a_restored_node_waits_for_the_voter_that_knows_better_and_leads_nothing_on_its_old_logs() {
    let mut cluster = Cluster::start();
    let (shared, own) =
        (cluster.create_topic_on("t", &[2, 1, 3], &[]), cluster.create_topic_on("own", &[2], &[]));
    let gone = cluster.create_topic("gone", 1, &[]);
    cluster.stop(3);
    cluster.stop(2);
    let (data, backup) = (cluster.node(2).data_dir(), backup_of(cluster.node(2)));
    copy_dir(&data, &backup);
    cluster.launch(&[2]);
    cluster.await_placements(&shared, "two are in sync", |all| all[0].isr == [1, 2]);
    for topic in [&shared, &own] {
        cluster.connect_to_leader(topic, 0).append(topic, 0, &records(0..10));
    }
    cluster.connect(1).delete_topic(&gone);
    let later = cluster.create_topic_on("later", &[1], &[]);
    cluster.kill(2);
    cluster.kill(1);
    fs::remove_dir_all(&data).unwrap();
    copy_dir(&backup, &data);

    let starting = [2, 3].map(|id| (id, cluster.node(id).spawn()));
    cluster.node(2).await_log("files are a copy");
    cluster.launch(&[1]);
    starting
        .iter()
        .for_each(|(id, announced)| assert!(cluster.node(*id).await_listening(announced)));
    cluster.await_in_sync(&later);
    cluster.await_in_sync(&shared);
    assert_eq!(cluster.connect_to_leader(&shared, 0).read_all(&shared, 0), records(0..10));
    assert!(cluster.node(2).log().contains("restored from a copy"));
    await_status(cluster.node(1), "own-0 is offline");
    assert!(!data.join("gone-0").exists());
}

#[test]
fn a_cluster_that_has_lost_most_of_its_journals_goes_on_from_the_last_when_it_is_told_to() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_topic("t", 1, &[]);
    back_up(&mut cluster, 1);
    // What node 3 has heard of node 1 since is stored with its next write.
    let journal = cluster.node(3).data_dir().join(OWN_FILES[0]);
    for _ in 0..2 {
        let before = fs::read(&journal).unwrap();
        eventually("node 3 writes", || fs::read(&journal).unwrap() != before);
    }
    let producer = cluster.connect(2).init_producer();
    // Node 1 may take its leadership back at any moment.
    let written = idempotent_batch(producer, &records(0..10));
    eventually("it is written", || {
        cluster.connect_to_leader(&topic, 0).produce(&topic, 0, written.clone()) == Ok(0)
    });
    VOTERS.into_iter().for_each(|id| cluster.kill(id));
    let first = cluster.node(1);
    copy_dir(&backup_of(first), &first.data_dir());
    cluster.wipe(2);

    recover(cluster.node(3));

    cluster.launch(&VOTERS);
    // Nothing says that the one log that is left was in sync to the end.
    await_status(cluster.node(1), "t-0 is offline");
    cluster.node(1).run("topic alter t -c unclean.leader.election.enable=true --yes").exits(0);
    await_health(cluster.node(1));
    assert_eq!(cluster.connect_to_leader(&topic, 0).read_all(&topic, 0), records(0..10));
    assert!(cluster.connect(1).init_producer().id > producer.id);
    assert!(cluster.node(2).run("cluster status").text.contains("of the voters 1,2,3"));
    assert!(cluster.node(1).log().contains("restored from a copy"));
}

#[test]
fn recovering_from_older_metadata_keeps_a_replica_that_had_been_moved() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_topic_on("t", &[1], &[]);
    cluster.connect(1).append(&topic, 0, &records(0..10));
    cluster.stop(3);
    cluster.node(2).run("cluster drain 1").exits(0);
    cluster.await_placements(&topic, "it has moved", |all| all[0].replicas == [2]);
    for id in [1, 2] {
        cluster.kill(id);
        let directory = cluster.node(id).data_dir();
        OWN_FILES[..2].iter().for_each(|name| fs::remove_file(directory.join(name)).unwrap());
    }
    recover(cluster.node(3));
    cluster.launch(&VOTERS);
    assert!(cluster.node(2).log().contains("may be the only copy"));
    let kept = fs::read_dir(cluster.node(2).data_dir()).unwrap().map(|it| it.unwrap().path());
    let kept = only(kept.filter(|path| path.extension().is_some_and(|it| it == "stray")).collect());
    assert!(fs::metadata(kept.join("00000000000000000000.log")).unwrap().len() > 0);
}
