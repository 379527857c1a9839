//! Any process seen from outside: its CPU time, its memory, its use of the disk, its sleeps.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::libc;
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::{Pid, SysconfVar, sysconf};

/// Every measurement fails once the process has ended, even if another has been given its id.
#[derive(Debug)]
pub struct Process {
    pid: u32,
    clock: ClockId,
    /// An open file under `/proc` belongs to the process, where a path belongs only to its id.
    statm: File,
}

impl Process {
    pub fn new(pid: u32) -> Result<Self> {
        let missing = || format!("there is no process {pid} on this machine");
        let statm = match File::open(format!("/proc/{pid}/statm")) {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(missing()),
            opened => opened.with_context(|| format!("cannot look at process {pid}"))?,
        };
        let clock = clock_getcpuclockid(Pid::from_raw(pid.try_into().with_context(missing)?))
            .with_context(|| format!("{pid} has no CPU clock, and may be the id of a thread"))?;
        let process = Self { pid, clock, statm };
        process.resident_bytes()?;
        Ok(process)
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// User and system time of all its threads, those that have ended included.
    pub fn cpu_time(&self) -> Result<Duration> {
        self.if_alive(self.clock.now().map(Duration::from).map_err(Into::into))
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        let mut buffer = [0; 256];
        let length = self.statm.read_at(&mut buffer, 0).unwrap_or(0);
        let mut pages = str::from_utf8(&buffer[..length])?.split(' ').map(str::parse::<u64>);
        match (pages.next(), pages.next()) {
            // One that has ended but has not been waited for has no pages mapped.
            (Some(Ok(1..)), Some(Ok(resident))) => Ok(resident * page_bytes()?),
            _ => bail!("process {} has ended", self.pid),
        }
    }

    /// The most that has been resident since it started.
    pub fn peak_resident_bytes(&self) -> Result<u64> {
        self.if_alive(proc_bytes(self.proc_file("status"), "VmHWM"))
    }

    /// What it has read from storage itself, as against the page cache. Unset for another user's process.
    pub fn disk_read_bytes(&self) -> Result<Option<u64>> {
        self.io_counter("read_bytes")
    }

    /// The devices on which it has regular files open for writing, apart from its standard streams.
    pub(crate) fn written_devices(&self) -> Result<BTreeSet<u64>> {
        let device = |link: PathBuf| {
            let is_stream = ["0", "1", "2"].iter().any(|number| link.ends_with(number));
            // The link's own permissions tell how the file was opened.
            if is_stream || link.symlink_metadata().ok()?.mode() & libc::S_IWUSR == 0 {
                return None;
            }
            // Shared memory is a regular file too, but one without a name.
            link.metadata().ok().filter(|it| it.is_file() && it.nlink() > 0).map(|it| it.dev())
        };
        self.if_alive(Ok(self.descriptors()?.filter_map(device).collect()))
    }

    /// The TCP ports on which it holds a listening socket. It fails for another user's process.
    pub(crate) fn listening_ports(&self) -> Result<BTreeSet<u16>> {
        const LISTENING: &str = "0A";
        let mut held = BTreeSet::new();
        for link in self.descriptors()? {
            match fs::read_link(link) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                target => _ = held.insert(target?),
            }
        }
        let port = |line: &str| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] = fields[..] else {
                return None;
            };
            let port = u16::from_str_radix(local.rsplit(':').next()?, 16).ok()?;
            held.contains(Path::new(&format!("socket:[{inode}]"))).then_some(port)
        };
        // A kernel may lack IPv6.
        let sockets = fs::read_to_string(self.proc_file("net/tcp"))?
            + &fs::read_to_string(self.proc_file("net/tcp6")).unwrap_or_default();
        self.if_alive(Ok(sockets.lines().filter_map(port).collect()))
    }

    pub(crate) fn shares_our_network(&self) -> bool {
        let ours = fs::read_link("/proc/self/ns/net").ok();
        fs::read_link(self.proc_file("ns/net")).is_ok_and(|its| Some(its) == ours)
    }

    fn descriptors(&self) -> Result<impl Iterator<Item = PathBuf>> {
        Ok(fs::read_dir(self.proc_file("fd"))?.flatten().map(|entry| entry.path()))
    }

    /// How often its present threads have gone to sleep.
    pub fn sleeps(&self) -> Result<u64> {
        let counts = self.threads()?.into_iter().filter_map(|thread| {
            // It may have ended by now.
            proc_field(self.thread_file(thread, "status"), "voluntary_ctxt_switches").ok()
        });
        self.if_alive(counts.map(|count| Ok(count.parse::<u64>()?)).sum())
    }

    pub fn thread_cpu_time(&self, thread: u32) -> Result<Duration> {
        let read = || {
            let statistics = fs::read_to_string(self.thread_file(thread, "schedstat"))?;
            Ok(Duration::from_nanos(statistics.split(' ').next().unwrap_or_default().parse()?))
        };
        self.if_alive(read())
    }

    /// The ids of a JVM's compiler threads. Other programs have none.
    pub fn compiler_threads(&self) -> Result<Vec<u32>> {
        let mut threads = self.threads()?;
        threads.retain(|&thread| {
            fs::read_to_string(self.thread_file(thread, "comm"))
                .is_ok_and(|name| name.contains("Compiler"))
        });
        Ok(threads)
    }

    /// The CPU time that a JVM's present compiler threads have used.
    pub fn compiler_time(&self) -> Result<Duration> {
        let threads = self.compiler_threads()?.into_iter();
        // A JVM ends those that it has no work for.
        self.if_alive(Ok(threads.filter_map(|thread| self.thread_cpu_time(thread).ok()).sum()))
    }

    /// Waits for a moment in which it uses next to no CPU, but not for long: a cold JVM has none.
    pub fn let_settle(&self) -> Result<()> {
        const WINDOW: Duration = Duration::from_millis(30);
        const MAX_WINDOWS: usize = 30;
        for _ in 0..MAX_WINDOWS {
            let before = self.cpu_time()?;
            std::thread::sleep(WINDOW);
            if self.cpu_time()?.saturating_sub(before) < WINDOW / 10 {
                break;
            }
        }
        Ok(())
    }

    pub(crate) fn mapped_files(&self) -> Result<Vec<(Range<usize>, PathBuf)>> {
        let maps = fs::read(self.proc_file("maps"))?;
        let mapping = |line: &str| {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            let address = |text| usize::from_str_radix(text, 16).ok();
            Some((address(start)?..address(end)?, line[line.find('/')?..].into()))
        };
        Ok(String::from_utf8_lossy(&maps).lines().filter_map(mapping).collect())
    }

    pub(crate) fn file_mapped_at(&self, Range { start, end }: &Range<usize>) -> Result<PathBuf> {
        Ok(fs::read_link(self.proc_file(&format!("map_files/{start:x}-{end:x}")))?)
    }

    /// Has the kernel reclaim these pages, as it would if memory were short.
    pub(crate) fn page_out(&self, addresses: &Range<usize>) -> Result<()> {
        // SAFETY: the call takes no pointer, and returns a new descriptor that nothing else owns.
        let handle = unsafe {
            let opened = libc::syscall(libc::SYS_pidfd_open, self.pid, 0);
            OwnedFd::from_raw_fd(Errno::result(opened)? as RawFd)
        };
        let handle = self.if_alive(Ok(handle))?;
        let range = libc::iovec { iov_base: addresses.start as _, iov_len: addresses.len() };
        // SAFETY: `range` outlives the call, and this advice changes the contents of no memory.
        Errno::result(unsafe {
            let (handle, advice) = (handle.as_raw_fd(), libc::MADV_PAGEOUT);
            libc::syscall(libc::SYS_process_madvise, handle, &raw const range, 1usize, advice, 0)
        })?;
        Ok(())
    }

    fn threads(&self) -> Result<Vec<u32>> {
        let entries = self.if_alive(fs::read_dir(self.proc_file("task")).map_err(Into::into))?;
        Ok(entries.flatten().filter_map(|it| it.file_name().to_str()?.parse().ok()).collect())
    }

    fn io_counter(&self, name: &str) -> Result<Option<u64>> {
        // A kernel without I/O accounting has no such file.
        let is_withheld = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound)
        };
        self.if_alive(match proc_field(self.proc_file("io"), name) {
            Err(error) if error.downcast_ref().is_some_and(is_withheld) => Ok(None),
            field => field.and_then(|field| Ok(Some(field.parse()?))),
        })
    }

    /// If the process still lives, what has just been read under its id was its own.
    fn if_alive<T>(&self, measured: Result<T>) -> Result<T> {
        self.resident_bytes()?;
        measured
    }

    fn proc_file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }

    fn thread_file(&self, thread: u32, name: &str) -> PathBuf {
        self.proc_file(&format!("task/{thread}/{name}"))
    }
}

pub(crate) fn page_bytes() -> Result<u64> {
    Ok(sysconf(SysconfVar::PAGE_SIZE)?.context("pages have no size")? as u64)
}

/// The value of a `name: value` line in a file under `/proc`.
pub fn proc_field(path: impl AsRef<Path>, name: &str) -> Result<String> {
    let path = path.as_ref();
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields
        .find(|(key, _)| key.trim() == name)
        .with_context(|| format!("there is no {name} in {}", path.display()))?;
    Ok(value.trim().to_owned())
}

/// The bytes of a `name: 123 kB` line in a file under `/proc`.
pub fn proc_bytes(path: impl AsRef<Path>, name: &str) -> Result<u64> {
    Ok(proc_field(path, name)?.trim_end_matches(" kB").parse::<u64>()? * 1024)
}
