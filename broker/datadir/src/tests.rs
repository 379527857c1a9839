//! What a start finds after partitions have changed directories, on two disks of which one may be stuck.

use std::fs;
use std::sync::mpsc;

use ringlog_config::Config;
use ringlog_storage::Log;
use ringlog_testkit::copy_dir;
use tempfile::TempDir;

use super::meta_properties::MetaProperties;
use super::*;

const TOPIC: TopicIdentity<'static> = TopicIdentity { name: "t", id: Uuid::max() };

fn start(home: &Path) -> Arc<DataDirs> {
    reconcile(open(home))
}

fn open(home: &Path) -> DataDirs {
    let paths = format!("{0}/first,{0}/second", home.display());
    let config = Config::from_settings([("log.dirs", &*paths)]).unwrap();
    let mut dirs = DataDirs::open(&config.broker).unwrap();
    dirs.roots.iter_mut().for_each(Root::use_proxy);
    dirs
}

fn reconcile(dirs: DataDirs) -> Arc<DataDirs> {
    let expected = ExpectedPartitions {
        cluster_id: Uuid::max(),
        topics: vec![(TOPIC, vec![true])],
        deleted: HashSet::default(),
        is_recovered: false,
    };
    dirs.reconcile(&expected).unwrap();
    Arc::new(dirs)
}

fn make_log(dir: &Path) {
    Log::open(dir.to_owned(), TOPIC.id, Arc::default(), 0).unwrap();
}

/// The partition is in the first directory.
fn setup() -> (TempDir, Arc<DataDirs>) {
    let home = TempDir::new().unwrap();
    let dirs = start(home.path());
    make_log(&dirs.place(TOPIC, 0).unwrap());
    (home, dirs)
}

/// The root does nothing until the result is dropped.
fn hang(root: &Root) -> mpsc::Sender<()> {
    let (thaw, frozen) = mpsc::channel();
    let proxy = root.proxy.as_ref().unwrap();
    let _stall = proxy.stalls().begin();
    proxy.insist(move || frozen.recv());
    thaw
}

fn root_after_a_kill(home: &TempDir) -> Option<usize> {
    let copy = TempDir::new().unwrap();
    copy_dir(home.path(), &copy.path().join("home"));
    start(&copy.path().join("home")).root_of(TOPIC.id, 0)
}

#[test]
fn a_log_cannot_be_opened_while_a_move_may_yet_switch_it() {
    let (home, dirs) = setup();
    let mut future = FutureDirectory::prepare(dirs.clone(), TOPIC, 0, 1).unwrap();
    assert_eq!(dirs.place(TOPIC, 0).unwrap(), home.path().join("first/t-0"));
    make_log(future.draft());
    future.begin_switch();
    assert_eq!(dirs.place(TOPIC, 0).unwrap_err().kind(), io::ErrorKind::ResourceBusy);
    let moved = future.commit().unwrap();

    // The copy is in service without waiting for the original's disk.
    let _hang = hang(&dirs.roots[0]);
    future.remove_original().unwrap();
    assert_eq!(dirs.place(TOPIC, 0).unwrap(), moved);
    dirs.tidy(&dirs.roots[1]);
    assert_eq!(root_after_a_kill(&home), Some(1));
}

#[test]
fn a_partition_that_returns_while_its_old_disk_hangs_takes_over_from_its_old_directory() {
    let (home, dirs) = setup();
    let hang = hang(&dirs.roots[0]);
    dirs.remove(TOPIC, 0).unwrap();
    assert!(dirs.has_deferred_removals());
    let new = dirs.place(TOPIC, 0).unwrap();
    make_log(&new);
    dirs.tidy(&dirs.roots[1]);
    assert!(FutureDirectory::prepare(dirs.clone(), TOPIC, 0, 0).is_err());
    assert_eq!(root_after_a_kill(&home), Some(1));

    drop(hang);
    ringlog_testkit::eventually("the disk has caught up", || !dirs.has_deferred_removals());
    dirs.roots.iter().for_each(|root| dirs.tidy(root));
    assert!(!marker::exists_in(&new) && !home.path().join("first/t-0").exists());
}

/// Moves the partition to the second directory, but leaves the original.
fn commit_move(dirs: &Arc<DataDirs>) -> FutureDirectory {
    let mut future = FutureDirectory::prepare(dirs.clone(), TOPIC, 0, 1).unwrap();
    make_log(future.draft());
    future.begin_switch();
    future.commit().unwrap();
    future
}

#[test]
fn a_partition_can_take_over_from_a_directory_that_it_has_just_been_moved_to() {
    let (home, dirs) = setup();
    commit_move(&dirs).remove_original().unwrap();
    let _hang = hang(&dirs.roots[1]);
    dirs.remove(TOPIC, 0).unwrap();
    make_log(&dirs.place(TOPIC, 0).unwrap());
    assert_eq!(root_after_a_kill(&home), Some(0));
}

#[test]
fn a_start_keeps_a_marker_until_the_other_directory_is_durably_gone() {
    let (home, dirs) = setup();
    drop((commit_move(&dirs), dirs));
    let (dirs, moved) = (open(home.path()), home.path().join("second/t-0"));
    let hang = hang(&dirs.roots[0]);
    let dirs = reconcile(dirs);
    dirs.tidy(&dirs.roots[1]);
    assert!(marker::exists_in(&moved));

    drop(hang);
    ringlog_testkit::eventually("the marker is gone", || {
        dirs.tidy(&dirs.roots[1]);
        !marker::exists_in(&moved)
    });
}

#[test]
fn a_marker_does_not_let_an_empty_directory_win() {
    let (home, _dirs) = setup();
    let late = home.path().join("second/t-0");
    fs::create_dir(&late).unwrap();
    marker::write_in(&late).unwrap();
    assert_eq!(root_after_a_kill(&home), Some(0));
}

#[test]
fn the_space_of_a_disk_that_may_hang_is_asked_for_only_by_its_probe() {
    let (_home, dirs) = setup();
    let mut root = Arc::into_inner(dirs).unwrap().roots.remove(0);
    let unlimited = DiskSpace::default().size_bytes;
    root.handle = Arc::new(fs::File::open("/proc").unwrap());
    assert_ne!(root.space().size_bytes, unlimited);
    root.probe_space();
    assert_eq!(root.space().size_bytes, unlimited);
}

#[test]
fn format_3_is_raised_and_keeps_its_log_ends() {
    let (home, dirs) = setup();
    let ends = LogEnds::from_iter([((TOPIC.id, 0), ringlog_protocol::Offset(7))]);
    dirs.store_log_ends(&ends);
    drop(dirs);
    for root in &open(home.path()).roots {
        let properties = root.properties.clone().unwrap();
        MetaProperties { format_version: 3, ..properties }.write(&root.path).unwrap();
    }
    let dirs = open(home.path());
    dirs.raise_format().unwrap();
    for root in &dirs.roots {
        assert_eq!(MetaProperties::read(&root.path).unwrap().unwrap().format_version, 4);
    }
    assert_eq!(dirs.take_log_ends(), ends);
}

#[test]
fn the_folder_of_the_journals_is_neither_a_partition_nor_trash() {
    let (home, dirs) = setup();
    drop(dirs);
    let journal = home.path().join("second/journal/0-0");
    fs::create_dir_all(&journal).unwrap();
    let contents = start(home.path()).roots[1].contents().unwrap();
    assert!(contents.partitions.is_empty() && contents.trash.is_empty() && journal.exists());
}
