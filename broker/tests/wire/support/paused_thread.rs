//! Stopping one shard while the rest of its broker runs.

use std::ptr::null_mut;
use std::{fs, io};

use nix::libc;

use super::broker::Broker;

/// One thread of a broker, held as a debugger would hold it. A signal would stop them all.
pub struct PausedThread(libc::pid_t);

impl PausedThread {
    pub fn of(broker: &Broker, name: &str) -> Self {
        let threads = fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap().flatten();
        let is_named = |thread: &fs::DirEntry| {
            fs::read_to_string(thread.path().join("comm")).is_ok_and(|it| it.trim() == name)
        };
        // Threads that a shard starts begin with its name.
        let ids = threads.filter(is_named).filter_map(|it| it.file_name().to_str()?.parse().ok());
        let id: libc::pid_t = ids.min().unwrap();
        // SAFETY: none of these calls is given a pointer that it would follow.
        let is_held = unsafe {
            libc::ptrace(libc::PTRACE_SEIZE, id, 0_usize, 0_usize) == 0
                && libc::ptrace(libc::PTRACE_INTERRUPT, id, 0_usize, 0_usize) == 0
                && libc::waitpid(id, null_mut(), libc::__WALL) == id
        };
        assert!(is_held, "{}", io::Error::last_os_error());
        Self(id)
    }
}

impl Drop for PausedThread {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, self.0, 0_usize, 0_usize) };
    }
}
