//! Surviving a mapped file that cannot be read. The kernel tells of a bad sector, or of a file that somebody has cut
//! short, with `SIGBUS`, which would end the whole node for the sake of one index. The handler puts a page of zeros there
//! instead, and the mapping is made again at its next use, which then fails with an ordinary error.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;

use nix::libc::{self, c_int, siginfo_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::{SysconfVar, sysconf};

thread_local! {
    /// The start and the end of the mapping that this thread last began to read.
    static WATCHED: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
    /// The start of the mapping in which it last had a fault.
    static FAULTED: Cell<usize> = const { Cell::new(0) };
}

/// What handled the signal before, and the size of a page.
static INSTALLED: OnceLock<(SigAction, usize)> = OnceLock::new();

pub(super) fn install() {
    INSTALLED.get_or_init(|| {
        let page_bytes = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("Linux has pages");
        let flags = SaFlags::SA_SIGINFO | SaFlags::SA_ONSTACK;
        let action = SigAction::new(SigHandler::SigAction(handle), flags, SigSet::empty());
        // SAFETY: the handler makes only system calls, and touches only plain thread-local cells.
        let previous = unsafe { sigaction(Signal::SIGBUS, &action) }.expect("SIGBUS can be caught");
        (previous, page_bytes as usize)
    });
}

#[inline]
pub(super) fn watch(start: usize, length: usize) {
    WATCHED.set((start, start + length));
}

/// Whether the mapping at `start` has had a fault.
#[inline]
pub(super) fn has_hit(start: usize) -> bool {
    FAULTED.get() == start
}

/// For a mapping that is going, and whose address may be used for something else.
pub(super) fn forget(start: usize) {
    if WATCHED.get().0 == start {
        WATCHED.set((0, 0));
    }
    if has_hit(start) {
        FAULTED.set(0);
    }
}

extern "C" fn handle(_: c_int, info: *mut siginfo_t, _: *mut c_void) {
    let Some((previous, page_bytes)) = INSTALLED.get() else { return };
    // SAFETY: the kernel passes a valid description, which for this signal has an address.
    let (address, (start, end)) = (unsafe { (*info).si_addr() } as usize, WATCHED.get());
    let (page, flags) = (
        address / page_bytes * page_bytes,
        libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    );
    // SAFETY: the page lies in a read-only mapping of ours, whose readers expect any bytes at all.
    let replace =
        || unsafe { libc::mmap(page as *mut c_void, *page_bytes, libc::PROT_READ, flags, -1, 0) };
    if (start..end).contains(&address) && replace() != libc::MAP_FAILED {
        FAULTED.set(start);
    } else {
        // SAFETY: this is the action that was in place before. The fault happens again, and is its to handle.
        let _ = unsafe { sigaction(Signal::SIGBUS, previous) };
    }
}
