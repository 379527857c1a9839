//! Processes seen from outside.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use ringlog_loadgen_model::result::{Broker, Node};
use ringlog_loadgen_probe::{Monitor, Process, Watched, proc_field};
use ringlog_testkit::{LoopDisk, Tmpfs, assert_says, eventually};

/// A shell that is idle between commands, and ends with its input.
struct Shell(Child);

impl Shell {
    fn start() -> Self {
        let mut command = Command::new("sh");
        let mut shell = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        shell.run(":");
        shell
    }

    fn run(&mut self, line: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{line}; echo").unwrap();
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    }

    fn watched(&self) -> Watched {
        Watched { pids: vec![self.0.id()], ..Watched::default() }
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

#[test]
fn a_process_shows_the_cpu_and_memory_that_it_uses() {
    let mut shell = Shell::start();
    let process = Process::new(shell.0.id()).unwrap();
    let (cpu, memory) = (process.cpu_time().unwrap(), process.resident_bytes().unwrap());

    shell.run("x=x; while [ ${#x} -lt 8000000 ]; do x=$x$x; done");
    assert!(process.cpu_time().unwrap() > cpu + Duration::from_millis(1));
    assert!(process.resident_bytes().unwrap() > memory + 6_000_000);
    assert!(process.peak_resident_bytes().unwrap() > memory + 6_000_000);
}

/// The disk writes that are shown for two processes with a file open in `directory`, of which one
/// writes and syncs 4 MiB.
fn written_in(directory: &std::path::Path) -> Option<u64> {
    let mut shells = [Shell::start(), Shell::start()];
    for shell in &mut shells {
        shell.run(&format!("exec 7>> {}/file 8< /bin/sh", directory.display()));
    }
    let pids = shells.iter().map(|shell| shell.0.id()).collect();
    let monitor = Monitor::start(&Watched { pids, ..Watched::default() }).unwrap();
    // These leave readings between each end of the measured time and the writes.
    let await_readings = |shells: &mut [Shell; 2]| {
        shells.iter_mut().for_each(|shell| shell.run(":"));
        eventually("both are read", || {
            monitor.mark();
            let used = shells.iter().map(|it| it.watched().cpu_time().unwrap().unwrap());
            monitor.cpu_time() == Some(used.sum())
        });
    };
    let origin = Instant::now();
    await_readings(&mut shells);
    shells[0].run("dd if=/dev/zero bs=1M count=4 conv=fsync status=none >&7");
    // The first of these may have begun before the writes.
    await_readings(&mut shells);
    await_readings(&mut shells);
    let measured = Duration::ZERO..origin.elapsed();
    monitor.finish(origin, measured, SECOND).0.disk_written_bytes
}

#[test]
fn disk_writes_are_those_of_the_device_and_a_shared_one_counts_once() {
    let Some(disk) = LoopDisk::mount(32, &["-E", "lazy_itable_init=0"]) else { return };
    let written = written_in(&disk.path()).unwrap();
    assert!((4 << 20..6 << 20).contains(&written), "{written}");
    let Some(memory) = Tmpfs::mount("size=16m") else { return };
    assert_eq!(written_in(&memory.path()), None);
}

#[test]
fn a_process_is_doubted_unless_it_listens_on_a_port_of_the_cluster() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = |addresses: &[&str]| {
        let node = |address: &&str| Node { address: address.to_string(), ..Node::default() };
        let members = addresses.iter().map(node).collect();
        Broker { nodes: addresses.len(), members, ..Broker::default() }
    };
    let (address, shell) = (listener.local_addr().unwrap().to_string(), Shell::start());
    let own = Watched { pids: vec![std::process::id()], ..Watched::default() };
    assert_eq!(own.doubts(&cluster(&[&address])), [""; 0]);
    assert_says(&own.doubts(&cluster(&["127.0.0.1:1"]))[0], "listens on none");
    assert_says(&shell.watched().doubts(&cluster(&[&address]))[0], "listens on none");
    assert_eq!(
        own.doubts(&cluster(&["127.0.0.1:1", &address])),
        ["Only 1 of the cluster's 2 nodes were watched, so it used more than is shown."]
    );
}

#[test]
fn a_process_that_has_ended_is_an_error_whether_or_not_it_has_been_waited_for() {
    let mut shell = Shell::start();
    let (pid, process) = (shell.0.id(), Process::new(shell.0.id()).unwrap());
    let assert_ended = || {
        let errors = [process.cpu_time().unwrap_err(), process.disk_read_bytes().unwrap_err()];
        errors.iter().for_each(|it| assert_eq!(it.to_string(), format!("process {pid} has ended")));
    };
    drop(shell.0.stdin.take());
    let state = || proc_field(format!("/proc/{pid}/status"), "State").unwrap();
    eventually("it is a zombie", || state().starts_with('Z'));
    assert_ended();
    drop(shell);
    assert_ended();
}

#[test]
fn what_cannot_be_watched_is_refused_at_once() {
    let own = std::process::id();
    let cases = [
        (vec![0], "there is no process 0"),
        (vec![u32::MAX], "there is no process 4294967295"),
        (vec![own, own], "is named twice"),
        (vec![own; 65], "at most 64 nodes"),
    ];
    for (pids, phrase) in cases {
        let error = Monitor::start(&Watched { pids, ..Watched::default() }).err().unwrap();
        assert_says(&error.to_string(), phrase);
    }
}

#[test]
fn a_process_that_ends_during_a_run_leaves_no_totals() {
    let shell = Shell::start();
    let monitor = Monitor::start(&shell.watched()).unwrap();
    let origin = Instant::now();
    assert!(monitor.cpu_time().is_some());
    drop(shell);
    eventually("the monitor notices", || monitor.cpu_time().is_none());

    let (usage, warnings) =
        monitor.finish(origin, Duration::ZERO..origin.elapsed() + SECOND, SECOND);
    assert_eq!((usage.cpu_seconds, usage.peak_memory_bytes), (None, None));
    assert_says(&warnings[0], "has ended");
    assert_says(&warnings[0], "are left out");
}

const SECOND: Duration = Duration::from_secs(1);
