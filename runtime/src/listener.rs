//! Accepting connections, on an executor or on a thread that may block.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::{setsockopt, sockopt};

use crate::readiness::Registered;
use crate::ring::Direction;
use crate::socket::Unbound;

/// A listening socket, bound to the executor that made it.
#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    /// The ring polls this in place of the socket. What it polls stays open for a moment after the
    /// process has been killed, and a broker that restarts at once needs the port.
    events: Registered<OwnedFd>,
}

impl Listener {
    pub fn new(socket: TcpListener) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        // Accepted sockets inherit this.
        setsockopt(&socket, sockopt::TcpNoDelay, &true)?;
        let events = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        events.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        Ok(Self { socket, events: Registered::new(events.0) })
    }

    /// Waits for a connection. Dropping the wait loses none.
    pub async fn accept(&self) -> io::Result<(Unbound, SocketAddr)> {
        let accept = || accept(&self.socket);
        poll_fn(|context| self.events.poll(Direction::Read, context, accept)).await
    }
}

/// A listening socket for a thread that is no executor.
#[derive(Debug)]
pub struct BlockingListener(TcpListener);

impl BlockingListener {
    pub fn new(socket: TcpListener) -> io::Result<Self> {
        // Accepted sockets inherit this.
        setsockopt(&socket, sockopt::TcpNoDelay, &true)?;
        Ok(Self(socket))
    }

    /// Blocks until there is a connection.
    pub fn accept(&self) -> io::Result<(Unbound, SocketAddr)> {
        loop {
            match accept(&self.0) {
                Err(Errno::EINTR) => {}
                outcome => return Ok(outcome?),
            }
        }
    }
}

fn accept(socket: &TcpListener) -> nix::Result<(Unbound, SocketAddr)> {
    let flags = nix::libc::SOCK_NONBLOCK | nix::libc::SOCK_CLOEXEC;
    let (socket, peer) = socket2::SockRef::from(socket)
        .accept4(flags)
        .map_err(|error| Errno::from_raw(error.raw_os_error().unwrap_or(0)))?;
    Ok((Unbound(socket.into()), peer.as_socket().expect("the listener is one of TCP")))
}
