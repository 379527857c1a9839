//! The threads, the journal and the data directories together, on real files and without shards.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use ringlog_config::Config;
use ringlog_controller::ControllerError;
use ringlog_datadir::DataDirs;
use ringlog_metadata::{Image, ImageDelta, Topic};
use tempfile::TempDir;
use uuid::Uuid;

use super::{Change, HANDLERS};
use crate::error::{JOURNAL_FILE, JOURNAL_FILES};
use crate::{JoinError, Quorum, QuorumStorage, Setup};

/// Data directories under one temporary one.
struct Home(TempDir);

struct Running {
    quorum: Quorum,
    image: Arc<Image>,
    published: mpsc::Receiver<(Arc<Image>, ImageDelta)>,
    _dirs: Arc<DataDirs>,
}

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn journal(&self, name: &str) -> [PathBuf; 2] {
        JOURNAL_FILES.map(|file| self.path(name).join(file))
    }

    fn open_as(&self, node_id: &str, names: &[&str]) -> Result<Running, JoinError> {
        let paths: Vec<_> =
            names.iter().map(|name| self.path(name).display().to_string()).collect();
        let config = Config::from_settings([("log.dirs", &*paths.join(",")), ("node.id", node_id)])
            .unwrap()
            .broker;
        let dirs = Arc::new(DataDirs::open(&config)?);
        let disk = QuorumStorage::open(&config, &dirs)?;
        let setup =
            Setup { config, rules: HANDLERS, endpoints: Vec::new(), seed: fastrand::u64(..) };
        let mut quorum = Quorum::start(setup, disk, dirs.clone(), None, || {})?;
        let (image, (sender, published)) = (quorum.join(|| false)?, mpsc::channel());
        quorum.follow(move |image, changes| sender.send((image, changes.clone())).unwrap())?;
        Ok(Running { quorum, image, published, _dirs: dirs })
    }

    fn run(&self, names: &[&str]) -> Running {
        self.open_as("1", names).unwrap()
    }

    #[track_caller]
    fn assert_refuses(&self, names: &[&str], phrase: &str) -> String {
        let message = self.open_as("1", names).err().expect("it must refuse").to_string();
        assert!(message.contains(phrase), "{message}");
        message
    }

    /// What a directory holds besides the broker's own files, sorted.
    fn list(&self, name: &str) -> Vec<String> {
        let names = fs::read_dir(self.path(name)).unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
        names.retain(|name| {
            !JOURNAL_FILES.contains(&&**name) && name != "ringlog.properties" && name != "probe"
        });
        names.sort();
        names
    }

    /// Makes a partition's directory as a shard would, which ties it to the topic's id.
    fn open_log(&self, relative: &str, topic: &Topic) {
        ringlog_storage::Log::open(self.path(relative), topic.id, topic.config.log.clone(), 0)
            .unwrap();
    }

    fn wait_until_it_lists(&self, name: &str, expected: &[&str]) {
        self.wait_until(|| self.list(name) == expected);
    }

    fn wait_until(&self, condition: impl Fn() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !condition() {
            assert!(Instant::now() < deadline, "{:?}", self.list("a"));
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Running {
    /// Sends them all before it waits for any.
    fn change(&self, changes: impl IntoIterator<Item = Change>) {
        let (sender, outcomes) = mpsc::channel();
        for change in changes {
            let sender = sender.clone();
            self.quorum.handle().run(&change, 0, move |outcome| sender.send(outcome).unwrap());
        }
        drop(sender);
        outcomes.iter().for_each(|outcome| drop(outcome.unwrap()));
    }

    fn create(&self, name: &str, partitions: i32) -> Arc<Topic> {
        self.change([Change::create(name, partitions)]);
        self.published.try_iter().last().unwrap().0.topic(name).unwrap().clone()
    }

    fn producer_ids(&self, count: usize) -> Vec<Result<i64, ControllerError>> {
        let (sender, outcomes) = mpsc::channel();
        for sender in std::iter::repeat_n(sender, count) {
            self.quorum.handle().next_producer_id(move |outcome| sender.send(outcome).unwrap());
        }
        outcomes.iter().collect()
    }
}

#[test]
fn a_name_is_not_used_again_in_the_image_that_deletes_it() {
    let home = Home::new();
    let running = home.run(&["a"]);
    let old = running.create("x", 2);
    running.change([Change::delete("x"), Change::create("x", 1), Change::create("y", 1)]);
    let (image, changes) = running.published.recv().unwrap();
    assert_eq!((changes.deleted, image.topics().len()), (vec![old.id], 0));
    home.wait_until_it_lists("a", &["x-0", "y-0"]);
}

#[test]
fn a_node_that_has_stopped_still_answers() {
    let home = Home::new();
    let mut running = home.run(&["a"]);
    running.quorum.leave();
    assert_eq!(running.producer_ids(2), [Err(ControllerError::Busy), Err(ControllerError::Busy)]);
}

#[test]
fn no_producer_id_is_given_twice_in_a_rush_or_after_a_restart() {
    let home = Home::new();
    let ids = [2500, 10].into_iter().flat_map(|count| home.run(&["a"]).producer_ids(count));
    let distinct: std::collections::BTreeSet<_> = ids.map(Result::unwrap).collect();
    assert_eq!(distinct.len(), 2510);
}

#[test]
fn the_journal_stays_small_however_much_changes() {
    let home = Home::new();
    let running = home.run(&["a"]);
    let topic = running.create("t", 2);
    let value = |round| format!("{round}{}", "0".repeat(4000));
    (0..300).for_each(|round| running.change([Change::note("t", value(round))]));
    drop(running);
    assert!(fs::metadata(home.path("a/metadata.journal")).unwrap().len() < 300_000);
    let found = home.run(&["a"]).image.topic("t").unwrap().clone();
    assert_eq!((found.id, &found.overrides[super::NOTE]), (topic.id, &value(299)));
}

#[test]
fn new_partitions_go_where_there_are_fewest_and_are_found_wherever_they_are_put() {
    let home = Home::new();
    let old = home.run(&["a"]).create("old", 2);
    home.run(&["b", "a"]).create("new", 4);
    assert_eq!(home.list("a"), ["new-3", "old-0", "old-1"]);
    assert_eq!(home.list("b"), ["new-0", "new-1", "new-2"]);

    fs::rename(home.path("a/old-1"), home.path("b/old-1")).unwrap();
    fs::rename(home.path("a"), home.path("c")).unwrap();
    drop(home.run(&["c", "b"]));
    assert_eq!(home.list("c"), ["new-3", "old-0"]);

    home.open_log("b/old-1", &old);
    fs::create_dir(home.path("c/old-1")).unwrap();
    drop(home.run(&["c", "b"]));
    assert!(home.path("b/old-1").exists() && !home.path("c/old-1").exists(), "the empty one goes");

    home.open_log("c/old-1", &old);
    home.assert_refuses(&["c", "b"], "same partition");
}

#[test]
fn an_interrupted_deletion_is_finished_and_a_recreated_topic_inherits_nothing() {
    let home = Home::new();
    let running = home.run(&["a"]);
    let old = running.create("t", 2);
    running.change([Change::delete("t")]);
    running.create("t", 1);
    drop(running);
    home.wait_until_it_lists("a", &["t-0"]);

    home.open_log("a/t-0", &old);
    home.open_log("a/t-1", &old);
    fs::create_dir(home.path(&format!("a/{}.deleted", Uuid::new_v4()))).unwrap();
    let _running = home.run(&["a"]);
    home.wait_until_it_lists("a", &["t-0"]);
    assert_eq!(home.list("a/t-0"), [""; 0]);
}

#[test]
fn a_partition_that_the_metadata_has_never_heard_of_is_kept() {
    let home = Home::new();
    drop(home.run(&["a"]));
    let older = home.journal("a").map(|path| (fs::read(&path).unwrap(), path));
    home.open_log("a/t-0", &home.run(&["a"]).create("t", 1));
    let files = home.list("a/t-0");
    older.into_iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());

    let running = home.run(&["a"]);
    assert_eq!(home.list("a/t-0"), files);
    running.create("t", 1);
    assert_eq!(home.list("a/t-0"), [""; 0]);
    let stray = home.list("a").into_iter().find(|name| name.ends_with(".stray")).unwrap();
    assert_eq!(home.list(&format!("a/{stray}")), files);
}

#[test]
fn an_absent_disk_stops_start_up_until_it_is_back_or_given_up() {
    let home = Home::new();
    home.run(&["a", "b"]).create("t", 2);
    home.assert_refuses(&["b"], JOURNAL_FILE);
    home.assert_refuses(&["a"], "t-1");
    // An unmounted disk looks like an empty directory.
    fs::rename(home.path("b"), home.path("unmounted")).unwrap();
    home.assert_refuses(&["a", "b"], "t-1");
    drop(home.run(&["a", "unmounted"]));

    let message = home.assert_refuses(&["a", "b"], "unmounted");
    let line = message.split_whitespace().find(|word| word.starts_with("directory.")).unwrap();
    let properties = fs::read_to_string(home.path("a/ringlog.properties")).unwrap();
    let kept: Vec<_> = properties.lines().filter(|other| !other.starts_with(line)).collect();
    fs::write(home.path("a/ringlog.properties"), kept.join("\n")).unwrap();
    drop(home.run(&["a", "b"]));
    assert_eq!(home.list("b"), ["t-1"]);
}

#[test]
fn directories_that_are_not_this_nodes_are_refused() {
    let home = Home::new();
    drop((home.run(&["a"]), home.run(&["other"])));
    assert!(home.open_as("2", &["a"]).err().unwrap().to_string().contains("node.id=1"));
    home.assert_refuses(&["a", "other"], "same metadata");
    home.journal("other").into_iter().for_each(|path| fs::remove_file(path).unwrap());
    home.assert_refuses(&["a", "other"], "another cluster");
    home.assert_refuses(&["a", "other/../a"], "twice");
    home.assert_refuses(&["a", "a/inner"], "inside");

    fs::write(home.path("other/meta.properties"), "version=1").unwrap();
    home.assert_refuses(&["other"], "Apache Kafka");
}

#[test]
fn a_single_node_repairs_any_one_of_its_own_files_when_it_starts() {
    let home = Home::new();
    drop(home.run(&["a", "b"]));
    let files = JOURNAL_FILES.map(|file| format!("a/{file}"));
    let files =
        files.iter().map(String::as_str).chain(["a/ringlog.properties", "b/ringlog.properties"]);
    /// From what the file holds and what it held earlier, to what is left of it.
    type Harm = fn(Vec<u8>, Vec<u8>) -> Option<Vec<u8>>;
    let harms: [Harm; 5] = [
        |_, _| None,
        |_, _| Some(Vec::new()),
        |now, _| Some(now[..now.len() - 40].to_vec()),
        |now, _| Some([&now[..70], &[!now[70]], &now[71..]].concat()),
        |_, older| Some(older),
    ];
    let mut topics = 0;
    for path in files.map(|file| home.path(file)) {
        for harm in harms {
            let older = fs::read(&path).unwrap();
            home.run(&["a", "b"]).create(&format!("t{topics}"), 2);
            topics += 1;
            match harm(fs::read(&path).unwrap(), older) {
                Some(bytes) => fs::write(&path, bytes).unwrap(),
                None => fs::remove_file(&path).unwrap(),
            }
            assert_eq!(home.run(&["a", "b"]).image.topics().len(), topics, "{path:?}");
        }
    }
}

#[test]
fn a_running_node_writes_its_files_again_even_if_all_are_damaged() {
    let home = Home::new();
    let running = home.run(&["a"]);
    running.create("t", 1);
    let ([first, second], properties) = (home.journal("a"), home.path("a/ringlog.properties"));
    let (mut bytes, properties_bytes) = (fs::read(&first).unwrap(), fs::read(&properties).unwrap());
    bytes[70] ^= 1;
    fs::write(&first, &bytes).unwrap();
    [&second, &properties].into_iter().for_each(|path| fs::remove_file(path).unwrap());
    home.wait_until(|| second.exists() && properties.exists());
    drop(running);
    assert_eq!(fs::read(properties).unwrap(), properties_bytes);
    fs::remove_file(second).unwrap();
    assert!(home.run(&["a"]).image.topic("t").is_some());
}

#[test]
fn a_single_node_without_an_intact_journal_names_the_loss_and_deletes_nothing() {
    let home = Home::new();
    home.run(&["a"]).create("t", 1);
    let [first, second] = home.journal("a");
    fs::write(&first, [0; 64]).unwrap();
    let bytes = fs::read(&second).unwrap();
    fs::write(&second, &bytes[..bytes.len() - 40]).unwrap();
    let message = home.assert_refuses(&["a"], "damaged at byte 0");
    assert!(message.contains("users, ACLs") && message.contains("backup"), "{message}");
    assert_eq!(fs::read(&first).unwrap(), [0; 64]);
    for path in [first, second, home.path("a/ringlog.properties")] {
        fs::remove_file(path).unwrap();
    }
    home.assert_refuses(&["a"], "used before");
    assert_eq!(home.list("a"), ["t-0"]);
}
