//! Ends the connections of clients from outside the shards, which may be stuck in a write to a disk that hangs. A
//! client would otherwise wait out its request's timeout before it looked for the new leader.

use std::fs;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use nix::sys::socket::{SockaddrStorage, getsockname};

/// Shuts down every connection of this process that was accepted at one of `listeners`.
pub(super) fn hang_up(listeners: &[SocketAddr]) {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let descriptors = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for descriptor in descriptors.filter(|&it| is_bound_to(it, listeners)) {
        // SAFETY: it is only duplicated. If its owner has just closed it, that fails or yields another, which is checked.
        let Ok(own) = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned() else {
            continue;
        };
        let stream = TcpStream::from(own);
        if is_bound_to(stream.as_raw_fd(), listeners) && stream.peer_addr().is_ok() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

fn is_bound_to(descriptor: RawFd, listeners: &[SocketAddr]) -> bool {
    let local = getsockname::<SockaddrStorage>(descriptor).ok().and_then(|address| {
        let v4 = address.as_sockaddr_in().map(|&it| SocketAddr::from(it));
        v4.or_else(|| address.as_sockaddr_in6().map(|&it| SocketAddr::from(it)))
    });
    local.is_some_and(|local| {
        listeners.iter().any(|listener| {
            listener.port() == local.port()
                && (listener.ip().is_unspecified() || listener.ip() == local.ip())
        })
    })
}
