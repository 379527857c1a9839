//! What a node and its topics get when their settings say nothing.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use tempfile::TempDir;

use crate::support::*;

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

/// Serves `settings` from `home`, in a mount namespace that `script` has prepared, and stops at once. Returns whether
/// the broker started and all that it said, or `None` where no such namespace can be had.
fn serve_after(script: &str, home: &Path, settings: &str) -> Option<(bool, String)> {
    fs::write(home.join("server.properties"), format!("shards=1\nport=0\n{settings}")).unwrap();
    let script = format!("{script} && echo prepared && exec \"$0\" serve server.properties");
    let mut command = in_mount_namespace(&script)?;
    command.arg(PROGRAM).current_dir(home).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut process = command.spawn().unwrap();
    let lines = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
    let (mut said, mut has_started) = (String::new(), false);
    for line in lines {
        said += &line;
        has_started = line.starts_with("Listening on");
        if has_started {
            process.kill().unwrap();
            break;
        }
    }
    process.stderr.take().unwrap().read_to_string(&mut said).unwrap();
    process.wait().unwrap();
    assert!(said.starts_with("prepared"), "{said}");
    Some((has_started, said))
}

fn home() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

#[test]
fn a_cluster_with_no_settings_keeps_every_record_when_it_loses_a_disk() {
    let mut cluster = Cluster::unstarted(&[]);
    cluster.launch(&VOTERS);
    let topic = cluster.create_topic("payments", 1, &[]);
    let placement = cluster.await_leader(&topic, 0);
    assert_eq!(placement.replicas.len(), 3);
    let mut client = cluster.connect_to_leader(&topic, 0);
    assert_eq!(client.setting(TOPIC_RESOURCE, "payments", "min.insync.replicas"), "2");
    client.append(&topic, 0, &numbered(0..1000));
    cluster.stop(placement.leader);
    cluster.wipe(placement.leader);
    assert_eq!(cluster.connect_to_leader(&topic, 0).read_all(&topic, 0).len(), 1000);
}

#[test]
fn one_replica_of_two_acknowledges_nothing_by_itself() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_topic_on("payments", &[1, 2], &[]);
    cluster.stop(2);
    cluster.await_placements(&topic, "node 2 has left", |all| all[0].isr == [1]);
    let refused = cluster.connect(1).produce(&topic, 0, batch(&numbered(0..1)));
    assert_eq!(refused, Err(ErrorCode::NOT_ENOUGH_REPLICAS));
}

#[test]
fn a_single_node_describes_the_defaults_that_it_can_honour() {
    let broker = Broker::start();
    let mut client = broker.connect();
    assert_eq!(client.setting(BROKER_RESOURCE, "1", "default.replication.factor"), "1");
    assert_eq!(client.setting(BROKER_RESOURCE, "1", "min.insync.replicas"), "1");
    assert!(!broker.log_without_stalls().contains("WARN"), "{}", broker.log());
}

#[test]
fn data_is_private_to_its_owner_even_in_a_directory_that_was_open_to_all() {
    let mut broker = Broker::start();
    assert_eq!(mode(&broker.data_dir()), 0o700);
    fs::set_permissions(broker.data_dir(), fs::Permissions::from_mode(0o755)).unwrap();
    broker.restart();
    assert_eq!(mode(&broker.data_dir()), 0o750);
}

#[test]
fn a_file_that_says_nothing_stores_in_data_and_listens_on_loopback() {
    let home = home();
    let Some((has_started, said)) = serve_after("mount -t tmpfs own /tmp", home.path(), "") else {
        return;
    };
    assert!(has_started && said.contains("Listening on PLAINTEXT://localhost:"), "{said}");
    assert!(said.contains("To let others in, set listeners="), "{said}");
    assert!(home.path().join("data/ringlog.properties").exists());
}

#[test]
fn data_that_was_left_in_tmp_stops_a_node_that_names_no_directory() {
    let (home, script) = (
        home(),
        "mount -t tmpfs own /tmp && mkdir /tmp/kafka-logs && : > /tmp/kafka-logs/ringlog.properties",
    );
    let Some((has_started, said)) = serve_after(script, home.path(), "") else { return };
    assert!(!has_started && said.contains("\"/tmp/kafka-logs\", which used to be"), "{said}");
    assert!(!home.path().join("data").exists());
    assert!(serve_after(script, home.path(), "log.dirs=data").unwrap().0);
}

#[test]
fn a_node_waits_for_the_disk_that_fstab_promises() {
    let home = home();
    let disk = home.path().canonicalize().unwrap().join("disk");
    fs::create_dir(&disk).unwrap();
    let entry =
        format!("LABEL=x {} ext4 nofail 0 2\n", disk.to_str().unwrap().replace(' ', "\\040"));
    fs::write(home.path().join("fstab"), entry).unwrap();
    let serve = |mount: &str| {
        let script = format!("mount --bind fstab /etc/fstab && {mount}");
        serve_after(&script, home.path(), "log.dirs=disk/ringlog")
    };
    // The second is what systemd does for `ReadWritePaths=`.
    for unmounted in [":", "mount --bind disk disk"] {
        let Some((has_started, said)) = serve(unmounted) else { return };
        assert!(!has_started && said.contains(&format!("lies under {disk:?}")), "{said}");
        assert_eq!(fs::read_dir(&disk).unwrap().count(), 0);
    }
    let (has_started, said) = serve("mount -t tmpfs own disk").unwrap();
    assert!(has_started, "{said}");
}
