//! Ends the connections of clients from outside the shards, which may be stuck in a write to a disk that hangs. A
//! client would otherwise wait out its request's timeout before it looked for the new leader.

use std::fs;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{SockaddrStorage, getsockname};

/// How many waiting connections one call closes on each listener. It is the kernel's usual backlog.
const BACKLOG_MAX: usize = 4096;

/// Shuts down every connection of this process that was accepted at one of `listeners`, or waits for a shard to be.
pub(super) fn hang_up(listeners: &[SocketAddr]) {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let descriptors = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for descriptor in descriptors.filter(|&it| is_bound_to(it, listeners)) {
        // SAFETY: it is only duplicated. If its owner has just closed it, that fails or yields another, which is checked.
        let Ok(own) = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned() else {
            continue;
        };
        let stream = TcpStream::from(own);
        if !is_bound_to(stream.as_raw_fd(), listeners) {
            continue;
        }
        match stream.peer_addr() {
            Ok(_) => drop(stream.shutdown(Shutdown::Both)),
            Err(_) => close_backlog(OwnedFd::from(stream).into()),
        }
    }
}

/// A listener that blocks has a thread, which turns clients away by itself.
fn close_backlog(socket: TcpListener) {
    let flags = fcntl(&socket, FcntlArg::F_GETFL).map(OFlag::from_bits_retain);
    if flags.is_ok_and(|flags| flags.contains(OFlag::O_NONBLOCK)) {
        socket.incoming().take(BACKLOG_MAX).map_while(Result::ok).for_each(drop);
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

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::time::Duration;

    use super::*;

    #[test]
    fn clients_that_a_stuck_shard_has_yet_to_accept_are_turned_away_and_the_listener_stays() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        for _ in 0..2 {
            let mut client = TcpStream::connect(address).unwrap();
            client.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
            assert!((0..100).any(|_| {
                hang_up(&[address]);
                client.read(&mut [0]).is_ok_and(|count| count == 0)
            }));
        }
    }
}
