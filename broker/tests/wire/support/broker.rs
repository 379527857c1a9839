//! A broker process with a data directory of its own, which a test can kill and start again.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use ringlog_protocol::batch::batches;
use ringlog_testkit::{Finished, Run, TIMEOUT, eventually, private_loopback_address, shards};
use tempfile::TempDir;

use super::connection::Connection;
use super::program::{PROGRAM, ringlog_at};
use super::topics::Topic;

/// `ringlog serve` with the usual number of [`shards`]. Dropping it kills the process, and shows its log if the test
/// is failing.
pub struct Broker {
    home: TempDir,
    address: SocketAddr,
    settings: Vec<(String, String)>,
    /// A shell command that runs before the broker, in the same process.
    prelude: String,
    process: Option<Child>,
}

impl Broker {
    pub fn start() -> Self {
        Self::with(&[])
    }

    pub fn with(settings: &[(&str, &str)]) -> Self {
        let mut broker = Self::unstarted(settings);
        broker.launch();
        broker
    }

    pub fn unstarted(settings: &[(&str, &str)]) -> Self {
        let home = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let address = SocketAddr::from((private_loopback_address(), 0));
        let mut broker =
            Self { home, address, settings: vec![], prelude: ":".into(), process: None };
        broker.set("shards", &shards().to_string());
        broker.set("log.dirs", &broker.data_dir().to_string_lossy());
        settings.iter().for_each(|(name, value)| broker.set(name, value));
        broker
    }

    /// The broker, a connection to it, and a new topic named `t`.
    #[track_caller]
    pub fn with_topic(
        self,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> (Self, Connection, Topic) {
        let mut connection = self.connect();
        let topic = connection.create_topic("t", partitions, settings);
        (self, connection, topic)
    }

    /// Changes a setting for the next launch.
    pub fn set(&mut self, name: &str, value: &str) {
        self.unset(name);
        self.settings.push((name.to_owned(), value.to_owned()));
    }

    pub fn unset(&mut self, name: &str) {
        self.settings.retain(|(other, _)| other != name);
    }

    /// Limits the next launch, as in `ulimit("-n 256")`.
    pub fn ulimit(&mut self, arguments: &str) {
        self.prelude = format!("ulimit {arguments}");
    }

    /// Confines the next launch to one CPU.
    pub fn confine_to(&mut self, cpu: usize) {
        self.prelude = format!("taskset -pc {cpu} $$ >&2");
    }

    /// Starts the process, on the port that it had before if it has run, and waits until it serves.
    #[track_caller]
    pub fn launch(&mut self) {
        assert!(self.try_launch(), "the broker did not start");
    }

    /// Expects the broker to exit with a failure instead of serving, and returns what it said.
    #[track_caller]
    pub fn launch_refused(&mut self) -> String {
        let earlier = self.log().len();
        assert!(!self.try_launch(), "the broker started");
        let status = self.wait();
        assert!(status.code().is_some_and(|code| code != 0), "{status}");
        self.log().split_off(earlier)
    }

    fn try_launch(&mut self) -> bool {
        let announced = self.spawn();
        self.await_listening(&announced)
    }

    /// Starts the process without waiting for it: a node of a cluster may need others to start.
    pub fn spawn(&mut self) -> mpsc::Receiver<SocketAddr> {
        assert!(self.process.is_none(), "the broker is already running");
        let mut command = Command::new("sh");
        command.arg("-c").arg(format!("{} && exec \"$0\" \"$@\"", self.prelude));
        command.args([PROGRAM, "serve"]).current_dir(self.home.path());
        if !self.settings.iter().any(|(name, _)| name == "listeners") {
            command.arg("--override").arg(format!("listeners=PLAINTEXT://{}", self.address));
        }
        for (name, value) in &self.settings {
            command.arg("--override").arg(format!("{name}={value}"));
        }
        let log = File::options().create(true).append(true).open(self.log_path()).unwrap();
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log);
        let stdout = self.process.insert(command.spawn().unwrap()).stdout.take().unwrap();

        let (sender, announced) = mpsc::channel();
        thread::spawn(move || {
            for line in BufReader::new(stdout).lines().map_while(Result::ok) {
                if let Some(address) = line.strip_prefix("Listening on PLAINTEXT://") {
                    let _ = sender.send(address.parse().unwrap());
                }
            }
        });
        announced
    }

    pub fn await_listening(&mut self, announced: &mpsc::Receiver<SocketAddr>) -> bool {
        announced.recv_timeout(TIMEOUT).map(|address| self.address = address).is_ok()
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Ends the process with SIGKILL.
    #[track_caller]
    pub fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.wait();
    }

    /// Ends the process with SIGTERM, and expects it to exit cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        let status = self.wait();
        assert!(status.success(), "{status}");
    }

    /// [`kill`](Self::kill), then [`launch`](Self::launch). Returns a new connection.
    #[track_caller]
    pub fn crash(&mut self) -> Connection {
        self.kill();
        self.launch();
        self.connect()
    }

    /// [`stop`](Self::stop), then [`launch`](Self::launch). Returns a new connection.
    #[track_caller]
    pub fn restart(&mut self) -> Connection {
        self.stop();
        self.launch();
        self.connect()
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        let exited = self.process.as_mut().expect("the broker is running").try_wait().unwrap();
        assert_eq!(exited, None, "the broker has exited by itself");
        let pid = Pid::from_raw(self.pid() as i32);
        kill(pid, signal).unwrap();
        if signal == Signal::SIGSTOP {
            // Its other threads run on until the one that gets the signal has had a turn.
            let stopped = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
            waitid(Id::Pid(pid), stopped).unwrap();
        }
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let process = self.process.as_mut().expect("the broker is running");
        eventually("the broker exits", || process.try_wait().unwrap().is_some());
        self.process.take().unwrap().wait().unwrap()
    }

    #[track_caller]
    pub fn connect(&self) -> Connection {
        Connection::open(self.address).unwrap()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the broker is running").id()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// The files of a partition whose names end in `suffix`, in order.
    pub fn partition_files(&self, topic: &str, partition: i32, suffix: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.data_dir().join(format!("{topic}-{partition}"))).unwrap();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.to_string_lossy().ends_with(suffix));
        paths.sort();
        paths
    }

    /// Deletes the journals of a broker that has been killed, so that only its segments are left.
    pub fn lose_journals(&self) {
        let _there_may_be_none = fs::remove_dir_all(self.data_dir().join("journal"));
    }

    /// The bytes of all of a partition's segments, which may be a second behind.
    pub fn segment_bytes(&self, topic: &str, partition: i32) -> Vec<u8> {
        let files = self.partition_files(topic, partition, ".log");
        files.iter().flat_map(|file| fs::read(file).unwrap_or_default()).collect()
    }

    /// Waits until a partition's segments have all records below `end_offset`.
    #[track_caller]
    pub fn await_segments(&self, topic: &str, partition: i32, end_offset: i64) {
        eventually("the segments are up to date", || {
            let bytes = self.segment_bytes(topic, partition);
            batches(&bytes).flatten().any(|batch| batch.header().next_offset().0 >= end_offset)
        });
    }

    /// The number after `label` in the process's `/proc` file, as in `("status", "VmHWM:")`.
    pub fn statistic(&self, file: &str, label: &str) -> u64 {
        let text = fs::read_to_string(format!("/proc/{}/{file}", self.pid())).unwrap();
        let value = text.lines().find_map(|line| line.strip_prefix(label)).unwrap();
        value.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// All that the broker has written to standard error, over all its launches.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    /// The [`log`](Self::log), less the lines that a busy machine can cause at any time.
    pub fn log_without_stalls(&self) -> String {
        self.log().split_inclusive('\n').filter(|line| !line.contains(" stalled for ")).collect()
    }

    #[track_caller]
    pub fn await_log(&self, phrase: &str) {
        eventually(&format!("the log says {phrase:?}"), || self.log().contains(phrase));
    }

    /// Runs a command such as `cluster status` with this broker as its bootstrap server.
    pub fn run(&self, arguments: &str) -> Finished {
        ringlog_at(self.address, arguments).run()
    }

    fn log_path(&self) -> PathBuf {
        self.home.path().join("stderr")
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let exited = self.process.take().and_then(|mut process| {
            let exited = process.try_wait().ok().flatten();
            let _ = process.kill();
            let _ = process.wait();
            exited
        });
        if thread::panicking() || exited.is_some() {
            eprintln!("The broker's log:\n{}", self.log());
        }
        assert!(thread::panicking() || exited.is_none(), "the broker exited by itself: {exited:?}");
    }
}

/// How many directories a data directory has, apart from that of its journals.
pub fn subdirectories(dir: &Path) -> usize {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_dir() && !path.ends_with("journal")).count()
}
