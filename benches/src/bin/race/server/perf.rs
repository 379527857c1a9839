//! `perf` attached to a process, to profile it or to count its system calls.

use std::fs;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use ringlog_loadgen_launcher::Child;
use ringlog_loadgen_probe::Process;
use tempfile::NamedTempFile;

/// It records only while told to.
pub struct Perf {
    child: Child,
    control: UnixStream,
}

impl Perf {
    pub fn profile(target: &Process, file: &Path) -> Result<Self> {
        Self::attach(&["record", "-g", "--quiet"], target, file, Stdio::inherit())
    }

    fn attach(arguments: &[&str], target: &Process, file: &Path, remarks: Stdio) -> Result<Self> {
        let (control, far_end) = UnixStream::pair()?;
        let mut perf = Command::new("perf");
        perf.args(arguments).args(["--delay=-1", "--control=fd:0,0"]);
        perf.arg(format!("--pid={}", target.pid())).arg("--output").arg(file).stderr(remarks);
        Ok(Self { child: Child::spawn(perf.stdin(OwnedFd::from(far_end)), &[])?, control })
    }

    /// Returns once perf has obeyed.
    pub fn record(&self, on: bool) -> Result<()> {
        let (mut control, mut answer) = (&self.control, *b"ack\n\0");
        let sent = control.write_all(if on { b"enable\n" } else { b"disable\n" });
        sent.and_then(|()| control.read_exact(&mut answer)).context("perf has exited")
    }
}

impl Drop for Perf {
    fn drop(&mut self) {
        // An interrupt makes perf finish its file. That fails only if it has exited.
        let _ = self.child.stop(Signal::SIGINT);
    }
}

/// Counts the system calls of all of a process's threads, at a tracepoint.
pub struct SystemCalls {
    perf: Perf,
    report: NamedTempFile,
}

impl SystemCalls {
    const TRACEPOINT: &str = "raw_syscalls:sys_enter";

    pub fn attach(target: &Process) -> Result<Self> {
        let report = NamedTempFile::new()?;
        // It would announce each command that it obeys.
        let perf = Perf::attach(
            &["stat", "-x,", "-e", Self::TRACEPOINT],
            target,
            report.path(),
            Stdio::null(),
        )?;
        perf.record(false)?;
        Ok(Self { perf, report })
    }

    pub fn count(&self, on: bool) -> Result<()> {
        self.perf.record(on)
    }

    pub fn total(self) -> Result<u64> {
        drop(self.perf);
        let report = fs::read_to_string(&self.report)?;
        let line = report.lines().find(|line| line.contains(Self::TRACEPOINT));
        let count = line.and_then(|line| line.split(',').next()?.parse().ok());
        count.with_context(|| format!("perf counted no system calls: {report}"))
    }
}
