//! The kernel's receive buffer, where a frame can gather while the broker has no memory for it.

use std::ffi::c_int;
use std::os::fd::AsRawFd;

use nix::libc;
use nix::sys::socket::{MsgFlags, recv};
use ringlog_runtime::Stream;
use ringlog_security::tls::RECORD_MAX_BYTES;

/// The most that can be read from `stream` without waiting. It is exact without TLS.
pub(super) fn readable_bytes(stream: &Stream) -> usize {
    let mut count: c_int = 0;
    // SAFETY: FIONREAD writes one `int`, or fails and writes nothing.
    unsafe { libc::ioctl(stream.socket().as_raw_fd(), libc::FIONREAD, &raw mut count) };
    // A session may hold one record that it has decrypted, and the start of another.
    count as usize + if stream.is_encrypted() { 2 * RECORD_MAX_BYTES } else { 0 }
}

/// Asks the kernel to take `bytes` from the peer even though nothing is read. It agrees up to half
/// of `net.ipv4.tcp_rmem`'s maximum, unless the buffer's size has been set.
pub(super) fn make_room(stream: &Stream, bytes: usize) {
    let descriptor = stream.socket().as_raw_fd();
    // The buffer grows to fit a low-water mark and then keeps its size, while `SO_RCVBUF` would end
    // its tuning for good. The window closes before the buffer is full, so ask for more.
    for mark in [c_int::try_from(2 * bytes).unwrap_or(c_int::MAX), 1] {
        let (value, length) = ((&raw const mark).cast(), size_of::<c_int>() as libc::socklen_t);
        // SAFETY: the option is an `int`, which is only read.
        unsafe { libc::setsockopt(descriptor, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, length) };
    }
    // This makes the kernel tell the peer of the larger window.
    let _ = recv(descriptor, &mut [0], MsgFlags::MSG_PEEK);
}
