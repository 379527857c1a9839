//! A machine that withholds something gets an error that names the cure, and no panic.

use std::thread;

use nix::libc::{self, c_long, sock_filter, sock_fprog};
use ringlog_runtime::{allowed_cpus, block_on};

/// What finding the CPUs and starting an executor says on a thread for which the system call `number` fails.
fn complaint(number: c_long, errno: i32) -> String {
    let start = move || {
        let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
        let mut steps = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, number as u32),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | errno as u32),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let filter = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        nix::sys::prctl::set_no_new_privs().unwrap();
        let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
        // SAFETY: `filter` and its steps outlive the call, which copies them.
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const filter) }, 0);
        allowed_cpus().and_then(|_| block_on(async {})).unwrap_err().to_string()
    };
    thread::spawn(start).join().unwrap()
}

#[test]
fn blocking_any_call_of_io_uring_points_to_the_seccomp_profile() {
    for call in [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register] {
        for errno in [libc::EPERM, libc::ENOSYS] {
            let message = complaint(call, errno);
            assert!(message.contains("seccomp profile"), "{message}");
        }
    }
}

#[test]
fn a_ring_that_exceeds_a_limit_points_to_the_limits() {
    for (errno, cure) in [(libc::ENOMEM, "`ulimit -l"), (libc::EMFILE, "`-n`")] {
        let message = complaint(libc::SYS_io_uring_setup, errno);
        assert!(message.contains(cure), "{message}");
    }
}

#[test]
fn more_cpus_than_a_mask_holds_point_to_the_kernels_option() {
    let message = complaint(libc::SYS_sched_getaffinity, libc::EINVAL);
    assert!(message.contains("`nr_cpus=1024`"), "{message}");
}
