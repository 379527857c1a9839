//! A server that is a program of its own, such as `ringlog serve` or Apache Kafka. It has a directory
//! for its data and its output, and can be stopped and started again on them.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::child::Child;

const OUTPUT_FILE: &str = "output";
/// Where `interop/kafka` puts its logs, and so Ringlog does too.
const DATA_DIRECTORY: &str = "data";

/// Where a daemon runs.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// Its own directory is made in this one.
    pub parent: &'a Path,
    pub cpus: &'a [usize],
    pub open_file_limit: Option<u64>,
}

/// Dropping it kills the process, and then removes its directory.
pub struct Daemon {
    child: Child,
    home: TempDir,
    command: Command,
    cpus: Vec<usize>,
    started_at: Instant,
}

impl Daemon {
    /// Runs the command that `command` makes for a new directory. It does not wait until that serves.
    pub fn start(place: Place, command: impl FnOnce(&Path) -> Result<Command>) -> Result<Self> {
        let home = TempDir::new_in(place.parent)?;
        let mut command = command(home.path())?;
        let output = File::create(home.path().join(OUTPUT_FILE))?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        if let Some(limit) = place.open_file_limit {
            let restrict = move || Ok(setrlimit(Resource::RLIMIT_NOFILE, limit, limit)?);
            // SAFETY: between fork and exec, `restrict` makes one system call and allocates nothing.
            unsafe { command.pre_exec(restrict) };
        }
        let started_at = Instant::now();
        let child = Child::spawn(&mut command, place.cpus)?;
        Ok(Self { child, home, command, cpus: place.cpus.to_vec(), started_at })
    }

    /// `program serve` at `address`, with a shard for each CPU. Each of `settings` is `KEY=VALUE`,
    /// and overrides all before it.
    pub fn ringlog(
        place: Place,
        program: &Path,
        address: SocketAddr,
        settings: &[String],
    ) -> Result<Self> {
        Self::start(place, |home| {
            let own = [
                format!("listeners=PLAINTEXT://{address}"),
                format!("log.dirs={}", home.join(DATA_DIRECTORY).display()),
                format!("shards={}", place.cpus.len().max(1)),
            ];
            let mut command = Command::new(program);
            command.arg("serve").args(own.iter().chain(settings).flat_map(|it| ["--override", it]));
            Ok(command)
        })
    }

    /// A Kafka node, through the script `interop/kafka`. Its controller takes the next port.
    pub fn kafka(place: Place, script: &Path, port: u16, settings: &[String]) -> Result<Self> {
        Self::start(place, |home| {
            let mut command = Command::new(script);
            command.arg("broker").arg(home).arg(port.to_string()).args(settings);
            Ok(command)
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.pid()
    }

    /// When its present process was started.
    pub fn started_at(&self) -> Instant {
        self.started_at
    }

    /// Where a broker keeps its partitions.
    pub fn data_directory(&self) -> PathBuf {
        self.home.path().join(DATA_DIRECTORY)
    }

    /// Fails with the end of its output if it has exited.
    pub fn ensure_running(&mut self) -> Result<()> {
        const LINES: usize = 20;
        let has_exited = self.child.has_exited()?;
        let last_words = || {
            let output = fs::read_to_string(self.home.path().join(OUTPUT_FILE)).unwrap_or_default();
            let lines: Vec<_> = output.lines().collect();
            lines[lines.len().saturating_sub(LINES)..].join("\n")
        };
        ensure!(
            !has_exited,
            "{} has exited:\n{}",
            self.command.get_program().display(),
            last_words()
        );
        Ok(())
    }

    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        self.child.stop(signal).map(drop)
    }

    /// Starts one that has been stopped, on the same data.
    pub fn start_again(&mut self) -> Result<()> {
        self.started_at = Instant::now();
        self.child = Child::spawn(&mut self.command, &self.cpus)?;
        Ok(())
    }
}

/// The first of `count` loopback ports in a row that are free now. It is for a server that must know
/// its ports beforehand, to name them to its peers or to have them again after a restart.
pub fn free_ports(count: u16) -> Result<SocketAddr> {
    // Below the ports that the kernel gives to outgoing connections, of which a driver makes many.
    const PORTS: Range<u16> = 20_000..30_000;
    const ATTEMPTS: usize = 100;
    let address = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let are_free =
        |&first: &u16| (first..first + count).all(|it| TcpListener::bind(address(it)).is_ok());
    let mut firsts = std::iter::repeat_with(|| fastrand::u16(PORTS)).take(ATTEMPTS);
    firsts.find(are_free).map(address).context("there is no free port")
}
