//! Checks that the disks work, even while nothing else uses them. Each data directory has a probe thread that writes
//! and syncs one block every second, and that blocks if the disk hangs. Another thread, which never touches a disk,
//! polls the probes.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use flume::RecvTimeoutError::Timeout;
use nix::errno::Errno;
use ringlog_storage::Stalls;
use tracing::{error, info};

use super::root::Device;
use super::{DataDirs, DiskState};

/// The file is unlinked as soon as it is open.
const PROBE_FILE: &str = "probe";
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const PROBES_PER_PROPERTIES_CHECK: u64 = 5;

/// Time is counted in polls, so that a process that was paused does not blame its disk.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A disk hangs once a probe has waited for 4 s in which the device finished no write at all.
const STALLED_POLLS_MAX: u32 = 8;

/// A device that does finish writes is only busy, unless it keeps a probe waiting for 30 s.
const WAITING_POLLS_MAX: u32 = 60;

/// Watches until it is dropped.
pub struct DiskWatch {
    running: Option<flume::Sender<()>>,
    /// Each with the stalls of the disk that it waits for, if the node can do without that.
    threads: Vec<(JoinHandle<()>, Option<Arc<Stalls>>)>,
}

/// The state that a probe thread shares with the polling thread.
#[derive(Clone, Copy, Default)]
struct Probe {
    /// The number of the probe that is under way, if one is.
    pending: Option<u64>,
    /// What the last one found.
    state: DiskState,
}

impl DiskWatch {
    /// `report` gets the state of the node's disks at every poll, and must not wait for a disk. The metadata is in
    /// `metadata_dir`, one of the data directories.
    pub fn start(
        dirs: &Arc<DataDirs>,
        metadata_dir: &Path,
        mut report: impl FnMut(DiskState) + Send + 'static,
    ) -> io::Result<Self> {
        let (running, stopped) = flume::bounded(0);
        let mut watch = Self { running: Some(running), threads: Vec::new() };
        let mut watched = Vec::new();
        let vital = dirs.paths().position(|path| path == metadata_dir).unwrap_or(0);
        for ((index, root), stalls) in dirs.roots.iter().enumerate().zip(dirs.stalls()) {
            let probe = Arc::new(Mutex::default());
            watched.push(WatchedDisk {
                path: root.path.clone(),
                device: root.device,
                stalls: stalls.cloned(),
                probe: probe.clone(),
                ..WatchedDisk::default()
            });
            let (dirs, stopped) = (dirs.clone(), stopped.clone());
            watch.spawn("probe", stalls, move || keep_probing(&dirs, index, &probe, &stopped))?;
        }
        let dirs = dirs.clone();
        watch.spawn("disk-watch", None, move || {
            while stopped.recv_timeout(POLL_INTERVAL) == Err(Timeout) {
                let states = Vec::from_iter(watched.iter_mut().map(WatchedDisk::poll));
                let state = overall(&states, vital);
                *dirs.state.lock().expect("never poisoned") = state;
                // The log may lie on the very disk that hangs, so it comes second.
                report(state);
                watched.iter_mut().for_each(WatchedDisk::log_change);
            }
        })?;
        Ok(watch)
    }

    fn spawn(
        &mut self,
        name: &str,
        stalls: Option<&Arc<Stalls>>,
        work: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let thread = thread::Builder::new().name(format!("ringlog-{name}")).spawn(work)?;
        self.threads.push((thread, stalls.cloned()));
        Ok(())
    }
}

impl Drop for DiskWatch {
    fn drop(&mut self) {
        self.running = None;
        for (thread, stalls) in self.threads.drain(..) {
            if !stalls.is_some_and(|stalls| stalls.is_stalled()) {
                drop(thread.join());
            }
        }
    }
}

/// A faulty disk stops only its own partitions, unless it hangs and is the `vital` one, which has the metadata.
fn overall(states: &[DiskState], vital: usize) -> DiskState {
    match states[vital] == DiskState::Hung {
        true => DiskState::Hung,
        false => states.iter().copied().min().unwrap_or_default(),
    }
}

fn keep_probing(
    dirs: &DataDirs,
    index: usize,
    probe: &Mutex<Probe>,
    stopped: &flume::Receiver<()>,
) {
    let (root, mut file, mut state) = (&dirs.roots[index], None, DiskState::Healthy);
    let show = |pending, state| *probe.lock().expect("never poisoned") = Probe { pending, state };
    for number in 1.. {
        show(Some(number), state);
        state = match write_probe(&root.path, &mut file) {
            Err(error) if is_failure(&error) => DiskState::Failing,
            _ => root.probe_space().state(state),
        };
        dirs.tidy(root);
        if number % PROBES_PER_PROPERTIES_CHECK == 0 {
            root.repair_properties();
        }
        show(None, state);
        if stopped.recv_timeout(PROBE_INTERVAL) != Err(Timeout) {
            return;
        }
    }
}

/// Rewrites the same block each time, which needs no new space and no commit of the file system's journal.
fn write_probe(directory: &Path, kept: &mut Option<File>) -> io::Result<()> {
    let create = || {
        let path = directory.join(PROBE_FILE);
        File::create(&path).and_then(|file| fs::remove_file(&path).map(|()| file))
    };
    let file = kept.take().map_or_else(create, Ok)?;
    file.write_all_at(&[1; 512], 0)?;
    file.sync_data()?;
    *kept = Some(file);
    Ok(())
}

/// Whether the disk itself has failed. A lack of space or of file descriptors does not count.
fn is_failure(error: &io::Error) -> bool {
    error.kind() == ErrorKind::ReadOnlyFilesystem || error.raw_os_error() == Some(Errno::EIO as i32)
}

#[derive(Default)]
struct WatchedDisk {
    path: PathBuf,
    device: Device,
    stalls: Option<Arc<Stalls>>,
    probe: Arc<Mutex<Probe>>,
    wait: ProbeWait,
    state: DiskState,
    logged: DiskState,
}

impl WatchedDisk {
    fn poll(&mut self) -> DiskState {
        let Probe { pending, state } = *self.probe.lock().expect("never poisoned");
        let finished_writes = pending.and_then(|_| self.device.finished_writes());
        self.state =
            if self.wait.is_hang(pending, finished_writes) { DiskState::Hung } else { state };
        self.stalls.iter().for_each(|stalls| stalls.set_hung(self.state == DiskState::Hung));
        self.state
    }

    fn log_change(&mut self) {
        let Self { path, state, .. } = &*self;
        match state {
            _ if *state == self.logged => {}
            DiskState::Healthy => info!("the disk of {path:?} works again"),
            _ => error!("the disk of {path:?} {state}"),
        }
        self.logged = self.state;
    }
}

/// How long one probe has been under way.
#[derive(Default)]
struct ProbeWait {
    probe: Option<u64>,
    finished_writes: Option<u64>,
    polls: u32,
    stalled_polls: u32,
    is_hang: bool,
}

impl ProbeWait {
    /// A hang lasts until the probe comes back.
    fn is_hang(&mut self, probe: Option<u64>, finished_writes: Option<u64>) -> bool {
        if probe.is_none() || probe != self.probe {
            *self = Self { probe, finished_writes, ..Self::default() };
            return false;
        }
        let is_stalled =
            std::mem::replace(&mut self.finished_writes, finished_writes) == finished_writes;
        self.polls = self.polls.saturating_add(1);
        self.stalled_polls = if is_stalled { self.stalled_polls.saturating_add(1) } else { 0 };
        self.is_hang |= self.stalled_polls >= STALLED_POLLS_MAX || self.polls >= WAITING_POLLS_MAX;
        self.is_hang
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first poll, of a thousand, that finds a hang.
    fn first_hang(poll: impl Fn(u64) -> (u64, Option<u64>)) -> Option<u64> {
        let mut wait = ProbeWait::default();
        (0..1000).find(|&number| wait.is_hang(Some(poll(number).0), poll(number).1))
    }

    #[test]
    fn a_disk_that_finishes_nothing_hangs_after_four_seconds() {
        assert_eq!(first_hang(|_| (1, Some(7))), Some(8));
        assert_eq!(first_hang(|_| (1, None)), Some(8));
    }

    #[test]
    fn a_disk_that_is_slow_but_finishes_writes_does_not_hang() {
        assert_eq!(first_hang(|poll| (poll / 40, Some(poll / 6))), None);
        assert_eq!(first_hang(|poll| (poll / 7, None)), None);
        assert_eq!(first_hang(|poll| (1, Some(poll))), Some(60));
    }

    #[test]
    fn one_faulty_disk_of_two_leaves_the_node_at_work_unless_the_metadata_hangs() {
        assert_eq!(overall(&[DiskState::Full, DiskState::Healthy], 0), DiskState::Healthy);
        assert_eq!(overall(&[DiskState::Full, DiskState::Failing], 0), DiskState::Full);
        assert_eq!(overall(&[DiskState::Healthy, DiskState::Hung], 0), DiskState::Healthy);
        assert_eq!(overall(&[DiskState::Healthy, DiskState::Hung], 1), DiskState::Hung);
    }
}
