//! Processes seen from outside.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use ringlog_loadgen_probe::{Monitor, Process, Watched, proc_field};
use ringlog_testkit::{assert_says, eventually};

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
fn a_process_shows_the_cpu_memory_and_disk_that_it_uses() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut shell = Shell::start();
    let process = Process::new(shell.0.id()).unwrap();
    let (cpu, memory) = (process.cpu_time().unwrap(), process.resident_bytes().unwrap());
    let written = process.disk_written_bytes().unwrap().unwrap();

    shell.run("x=x; while [ ${#x} -lt 8000000 ]; do x=$x$x; done");
    shell.run(&format!("echo \"$x\" > {}/file", directory.path().display()));
    assert!(process.cpu_time().unwrap() > cpu + Duration::from_millis(1));
    assert!(process.resident_bytes().unwrap() > memory + 6_000_000);
    assert!(process.peak_resident_bytes().unwrap() > memory + 6_000_000);
    assert!(process.disk_written_bytes().unwrap().unwrap() >= written + 8_000_000);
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
