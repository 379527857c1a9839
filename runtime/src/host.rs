//! What the machine must offer before an executor can start. glommio panics misleadingly when
//! something is missing, so it is checked here first and the error names the cure.

use std::io::{self, ErrorKind};
use std::os::fd::{FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use nix::unistd::Pid;

/// glommio refuses to start below this limit on locked memory.
const MEMLOCK_MIN_BYTES: u64 = 512 * 1024;

/// `IORING_REGISTER_PROBE`, which asks what the kernel supports and changes nothing.
const REGISTER_PROBE: u32 = 8;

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
        "the limit on locked memory (memlock) is {limit_kib} KiB, too low for io_uring. All of a \
         user's processes share it, and each shard or worker takes about 256 KiB. Run fewer, or \
         raise it with `ulimit -l 65536`, `LimitMEMLOCK=64M` in a systemd unit, or Docker's \
         `--ulimit memlock=67108864`"
    )]
    Memlock { limit_kib: u64 },
    #[error(
        "cannot find out which CPUs this process may use ({0}). The machine may have at most \
         1,024, counting those that could be added while it runs; if it has more, boot it with \
         the kernel's option `nr_cpus=1024`"
    )]
    Affinity(io::Error),
    #[error("cannot start an executor: {0}. Check the limits `ulimit -l`, `-n` and `-u`")]
    Executor(String),
}

impl StartError {
    /// For a ring that could not be made because something has run out.
    pub(crate) fn exhausted(error: io::Error) -> Self {
        match getrlimit(Resource::RLIMIT_MEMLOCK) {
            Ok((limit, _)) if error.kind() == ErrorKind::OutOfMemory && limit != RLIM_INFINITY => {
                Self::Memlock { limit_kib: limit / 1024 }
            }
            _ => Self::Executor(error.to_string()),
        }
    }
}

/// Checks that this process may use io_uring, after raising its soft limit on locked memory to the
/// hard one.
pub fn preflight() -> Result<(), StartError> {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_MEMLOCK) {
        let limit = setrlimit(Resource::RLIMIT_MEMLOCK, hard, hard).map_or(soft, |()| hard);
        if limit < MEMLOCK_MIN_BYTES {
            return Err(StartError::Memlock { limit_kib: limit / 1024 });
        }
    }
    try_ring().map_err(|errno| match errno {
        Errno::ENOMEM | Errno::EMFILE | Errno::ENFILE => StartError::exhausted(errno.into()),
        _ => StartError::IoUring(errno.into()),
    })
}

/// Makes each of io_uring's three system calls, since a seccomp profile can block any one of them.
fn try_ring() -> nix::Result<()> {
    let mut parameters = [0_u64; 15];
    // SAFETY: `parameters` is a zeroed buffer of the 120 bytes of `struct io_uring_params`.
    let ring = unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, parameters.as_mut_ptr()) };
    // SAFETY: on success the call above returned a new descriptor that nothing else owns.
    let _open_until_the_end = unsafe { OwnedFd::from_raw_fd(Errno::result(ring)? as i32) };

    let mut probe = [0_u64; 2];
    // SAFETY: `probe` is a zeroed `struct io_uring_probe`, and no operations are asked for.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_io_uring_register, ring, REGISTER_PROBE, probe.as_mut_ptr(), 0)
    })?;
    let no_signal_mask = std::ptr::null::<libc::sigset_t>();
    // SAFETY: nothing is submitted or waited for, and the only pointer is null.
    let entered =
        unsafe { libc::syscall(libc::SYS_io_uring_enter, ring, 0, 0, 0, no_signal_mask, 0_usize) };
    Errno::result(entered).map(drop)
}

/// The CPUs that the calling thread may run on, in ascending order.
pub fn allowed_cpus() -> Result<Vec<usize>, StartError> {
    let mask =
        sched_getaffinity(Pid::from_raw(0)).map_err(|errno| StartError::Affinity(errno.into()))?;
    Ok((0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true)).collect())
}
