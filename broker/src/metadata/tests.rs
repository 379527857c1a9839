//! The driver, the journal and the data directories together, on real files and without shards.

use std::fs;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::*;
use crate::config::Config;

/// Data directories under one temporary one.
struct Home(TempDir);

struct Running {
    handle: ControllerHandle,
    thread: Option<ControllerThread>,
    published: mpsc::Receiver<Changes>,
}

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn open_as(&self, node_id: &str, names: &[&str]) -> Result<Driver, OpenError> {
        let paths: Vec<_> =
            names.iter().map(|name| self.path(name).display().to_string()).collect();
        let config = Config::from_settings([("log.dirs", &*paths.join(",")), ("node.id", node_id)])
            .unwrap()
            .broker;
        open(&config, &Arc::new(DataDirs::open(&config)?))
    }

    fn run(&self, names: &[&str]) -> Running {
        Running::new(self.open_as("1", names).unwrap())
    }

    #[track_caller]
    fn assert_refuses(&self, names: &[&str], phrase: &str) -> String {
        let message = self.open_as("1", names).err().expect("it must refuse").to_string();
        assert!(message.contains(phrase), "{message}");
        message
    }

    /// What a directory holds besides the broker's own two files, sorted.
    fn list(&self, name: &str) -> Vec<String> {
        let names = fs::read_dir(self.path(name)).unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
        names.retain(|name| name != JOURNAL_FILE && name != "ringlog.properties");
        names.sort();
        names
    }

    /// Makes a partition's directory as a shard would, which ties it to the topic's id.
    fn open_log(&self, relative: &str, topic: &Topic) {
        ringlog_storage::Log::open(self.path(relative), topic.id, topic.config.log.clone(), 0)
            .unwrap();
    }

    fn wait_until_it_lists(&self, name: &str, expected: &[&str]) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.list(name) != expected {
            assert!(Instant::now() < deadline, "{:?}", self.list(name));
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Running {
    fn new(driver: Driver) -> Self {
        let (handle, (sender, published)) = (driver.handle(), mpsc::channel());
        let thread = driver.start(move |_, changes| sender.send(changes.clone()).unwrap()).unwrap();
        Self { handle, thread: Some(thread), published }
    }

    fn ask<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Controller) -> T + Send + 'static,
    ) -> T {
        let (sender, outcome) = mpsc::channel();
        self.handle.submit(command, move |outcome| sender.send(outcome).unwrap());
        outcome.recv().unwrap().unwrap()
    }

    fn create(&self, name: &str, partitions: i32) -> Arc<Topic> {
        let layout = Layout::Spread { partitions: Some(partitions), replicas: None };
        let topic = NewTopic { name: name.to_owned(), layout, settings: Vec::new() };
        self.ask(|controller| controller.create_topic(topic)).unwrap()
    }

    fn delete(&self, topic: &Arc<Topic>) {
        let topic = topic.clone();
        self.ask(move |controller| controller.delete_topic(&topic)).unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.thread.take().unwrap().stop();
    }
}

#[test]
fn waiting_commands_share_a_commit_but_a_name_is_not_reused_within_one() {
    let home = Home::new();
    let driver = home.open_as("1", &["a"]).unwrap();
    for name in ["x", "y", "z"] {
        driver.handle().submit(move |controller| controller.ensure_topic(name).unwrap(), drop);
    }
    driver
        .handle()
        .submit(|controller| controller.delete_topic(&controller.topic_named("x").unwrap()), drop);
    driver.handle().submit(|controller| controller.ensure_topic("x").unwrap(), drop);
    let running = Running::new(driver);
    let sizes =
        running.published.iter().map(|changes| (changes.created.len(), changes.deleted.len()));
    assert_eq!(sizes.take(2).collect::<Vec<_>>(), [(2, 0), (1, 0)]);
    assert_eq!(home.list("a"), ["x-0", "y-0", "z-0"]);
}

#[test]
fn a_controller_that_has_stopped_still_answers() {
    let home = Home::new();
    let handle = home.run(&["a"]).handle.clone();
    let (sender, outcome) = mpsc::channel();
    handle.submit(Controller::next_producer_id, move |outcome| sender.send(outcome).unwrap());
    assert_eq!(outcome.recv().unwrap(), Err(Refusal::Busy));
}

#[test]
fn the_journal_stays_small_however_much_changes() {
    let home = Home::new();
    let running = home.run(&["a"]);
    let topic = running.create("t", 2);
    let name = "leader.replication.throttled.replicas";
    let value = |round| format!("{round}{}", "0".repeat(4000));
    for round in 0..30 {
        running.ask(move |controller| {
            for step in 0..10 {
                let edits = vec![(name.to_owned(), Edit::Set(value(10 * round + step)))];
                controller.edit_settings(&Resource::Topic("t".to_owned()), edits).unwrap();
            }
        });
    }
    drop(running);
    assert!(fs::metadata(home.path("a/metadata.journal")).unwrap().len() < 300_000);
    let found = home.run(&["a"]).ask(|controller| controller.topic_named("t")).unwrap();
    assert_eq!((found.id, &found.overrides[name]), (topic.id, &value(299)));
}

#[test]
fn new_partitions_go_where_there_are_fewest_and_are_found_wherever_they_are_put() {
    let home = Home::new();
    home.run(&["a"]).create("old", 2);
    home.run(&["b", "a"]).create("new", 4);
    assert_eq!(home.list("a"), ["new-3", "old-0", "old-1"]);
    assert_eq!(home.list("b"), ["new-0", "new-1", "new-2"]);

    fs::rename(home.path("a/old-1"), home.path("b/old-1")).unwrap();
    fs::rename(home.path("a"), home.path("c")).unwrap();
    drop(home.run(&["c", "b"]));
    assert_eq!(home.list("c"), ["new-3", "old-0"]);

    fs::create_dir(home.path("c/old-1")).unwrap();
    home.assert_refuses(&["c", "b"], "same partition");
}

#[test]
fn a_deletion_that_was_interrupted_is_finished_and_a_namesake_inherits_nothing() {
    let home = Home::new();
    let running = home.run(&["a"]);
    let old = running.create("t", 2);
    running.delete(&old);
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
    let older = fs::read(home.path("a/metadata.journal")).unwrap();
    home.open_log("a/t-0", &home.run(&["a"]).create("t", 1));
    let files = home.list("a/t-0");
    fs::write(home.path("a/metadata.journal"), older).unwrap();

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
    let stamp = fs::read_to_string(home.path("a/ringlog.properties")).unwrap();
    let kept: Vec<_> = stamp.lines().filter(|other| !other.starts_with(line)).collect();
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
    fs::remove_file(home.path("other/metadata.journal")).unwrap();
    home.assert_refuses(&["a", "other"], "another cluster");
    home.assert_refuses(&["a", "other/../a"], "twice");
    home.assert_refuses(&["a", "a/inner"], "inside");

    fs::write(home.path("other/meta.properties"), "version=1").unwrap();
    home.assert_refuses(&["other"], "Apache Kafka");
}

#[test]
fn a_missing_or_damaged_journal_stops_start_up_and_deletes_nothing() {
    let home = Home::new();
    home.run(&["a"]).create("t", 1);
    fs::write(home.path("a/metadata.journal"), [0; 64]).unwrap();
    home.assert_refuses(&["a"], "damaged at byte 0");
    fs::remove_file(home.path("a/metadata.journal")).unwrap();
    fs::remove_file(home.path("a/ringlog.properties")).unwrap();
    home.assert_refuses(&["a"], "used before");
    assert_eq!(home.list("a"), ["t-0"]);
}
