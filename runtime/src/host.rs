//! What the machine must offer before an executor can start. glommio panics misleadingly when
//! something is missing, so it is checked here first and the error names the cure.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use nix::libc;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::Pid;

/// glommio refuses to start below this limit on locked memory.
const MEMLOCK_MIN_BYTES: u64 = 512 * 1024;

/// Why an executor could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    #[error(
        "io_uring is not available ({0}). It needs Linux 5.8 or later and `sysctl \
         kernel.io_uring_disabled=0`; in a container, the seccomp profile must allow \
         io_uring_setup, io_uring_enter and io_uring_register (with Docker, for a trial: \
         `--security-opt seccomp=unconfined`)"
    )]
    IoUring(io::Error),
    #[error(
        "the limit on locked memory (memlock) is {limit_kib} KiB, too low for io_uring. Raise it \
         with `ulimit -l 8192`, `LimitMEMLOCK=8M` in a systemd unit, or Docker's \
         `--ulimit memlock=8388608`"
    )]
    Memlock { limit_kib: u64 },
    #[error("cannot start an executor: {0}. Check the limits `ulimit -l`, `-n` and `-u`")]
    Executor(String),
}

/// Checks that this process may use io_uring.
pub fn preflight() -> Result<(), StartError> {
    if let Ok((limit, _)) = getrlimit(Resource::RLIMIT_MEMLOCK)
        && limit < MEMLOCK_MIN_BYTES
    {
        return Err(StartError::Memlock { limit_kib: limit / 1024 });
    }
    let mut parameters = [0_u64; 15];
    // SAFETY: `parameters` is a zeroed buffer of the 120 bytes of `struct io_uring_params`.
    let ring = unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, parameters.as_mut_ptr()) };
    if ring < 0 {
        return Err(StartError::IoUring(io::Error::last_os_error()));
    }
    // SAFETY: the call above returned a new descriptor that nothing else owns.
    drop(unsafe { OwnedFd::from_raw_fd(ring as i32) });
    Ok(())
}

/// The CPUs that the calling thread may run on, in ascending order.
pub fn allowed_cpus() -> Vec<usize> {
    let mask = sched_getaffinity(Pid::from_raw(0)).expect("a thread can read its own affinity");
    (0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true)).collect()
}
