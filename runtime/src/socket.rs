//! A TCP connection that never blocks its executor. One task may read while another writes.

use std::fs::File;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::sendfile::sendfile64;
use nix::sys::socket::{MsgFlags, send};

use crate::executor::unblock;
use crate::readiness::Registered;
use crate::ring::Direction;

/// A connection that is non-blocking, has Nagle's algorithm off, and is bound to no executor yet.
#[derive(Debug)]
pub struct Unbound(pub(crate) TcpStream);

/// A connected TCP socket, bound to the executor that made it. Dropping a pending read is safe.
#[derive(Debug)]
pub struct Socket(Registered<TcpStream>);

impl From<Unbound> for Socket {
    fn from(Unbound(stream): Unbound) -> Self {
        Self(Registered::new(stream))
    }
}

impl Socket {
    /// Connects to the first address of `host` that answers within `patience`.
    pub async fn connect(host: &str, port: u16, patience: Duration) -> io::Result<Self> {
        let host = host.to_owned();
        let connect = move || {
            let mut outcome = Err(io::Error::new(ErrorKind::NotFound, "the name has no address"));
            for address in (host.as_str(), port).to_socket_addrs()? {
                outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, patience));
            }
            outcome
        };
        Self::from_std(unblock(connect).await?)
    }

    /// Binds a connected socket to the current executor, with Nagle's algorithm off.
    pub fn from_std(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        Ok(Unbound(stream).into())
    }

    /// A second handle to the connection, which another executor can take over.
    pub fn to_unbound(&self) -> io::Result<Unbound> {
        self.0.inner.try_clone().map(Unbound)
    }

    /// Appends what has arrived to `buffer`, up to its spare capacity; a full buffer grows a little
    /// first. Zero means that the peer has closed its side.
    pub async fn read(&self, buffer: &mut BytesMut) -> io::Result<usize> {
        poll_fn(|context| self.poll_read(context, buffer)).await
    }

    /// [`read`](Self::read), for callers that hold a buffer only while there is something to read.
    pub fn poll_read(
        &self,
        context: &mut Context<'_>,
        buffer: &mut impl BufMut,
    ) -> Poll<io::Result<usize>> {
        let spare = buffer.chunk_mut();
        let (start, room) = (spare.as_mut_ptr(), spare.len());
        // SAFETY: `start` and `room` describe the spare capacity, which `recv` only writes to.
        let receive =
            || Errno::result(unsafe { libc::recv(self.as_raw_fd(), start.cast(), room, 0) });
        let count = ready!(self.0.poll(Direction::Read, context, receive))? as usize;
        if (1..room).contains(&count) {
            self.0.drained();
        }
        // SAFETY: `recv` has initialised the first `count` spare bytes.
        unsafe { buffer.advance_mut(count) };
        Poll::Ready(Ok(count))
    }

    /// Sends as much of `bytes` as fits, waiting until something does.
    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        self.send(|| send(self.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL)).await
    }

    /// Sends as much of `bytes` as fits now, which may be nothing.
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        match send(self.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL) {
            Err(Errno::EAGAIN) => Ok(0),
            outcome => Ok(outcome?),
        }
    }

    /// Sends all of `bytes`.
    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.write(bytes).await?..];
        }
        Ok(())
    }

    /// Sends all of `bytes`, letting the kernel hold them back to share a packet with what follows.
    pub async fn write_prefix(&self, mut bytes: &[u8]) -> io::Result<()> {
        let flags = MsgFlags::from_bits_retain(libc::MSG_MORE) | MsgFlags::MSG_NOSIGNAL;
        while !bytes.is_empty() {
            bytes = &bytes[self.send(|| send(self.as_raw_fd(), bytes, flags)).await?..];
        }
        Ok(())
    }

    /// Sends up to `length` bytes of `file` from `position` without copying them, waiting until
    /// something fits. The bytes should be in the page cache, or the executor waits for the disk.
    /// They must not change until the peer has read them, which may be long after this returns.
    ///
    /// No flag keeps this from raising `SIGPIPE`, so the process must
    /// ignore that signal, as one with a Rust `main` does.
    pub async fn sendfile(&self, file: &File, position: u64, length: usize) -> io::Result<usize> {
        match self.send(|| sendfile64(self, file, Some(&mut (position as i64)), length)).await? {
            0 => Err(io::Error::new(ErrorKind::UnexpectedEof, "the file ends too early")),
            count => Ok(count),
        }
    }

    async fn send(&self, mut call: impl FnMut() -> nix::Result<usize>) -> io::Result<usize> {
        poll_fn(|context| self.0.poll(Direction::Write, context, &mut call)).await
    }

    /// Whether the peer has closed or reset the connection, even if unread bytes remain.
    pub fn peer_has_closed(&self) -> bool {
        let closed = PollFlags::from_bits_retain(libc::POLLRDHUP);
        poll(&mut [PollFd::new(self.as_fd(), closed)], PollTimeout::ZERO) == Ok(1)
    }

    /// Ends the connection in both directions, which makes pending reads and writes finish.
    pub fn shutdown(&self) {
        // It fails only if the connection has ended already.
        let _ = self.0.inner.shutdown(Shutdown::Both);
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.inner.as_fd()
    }
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.0.inner.as_raw_fd()
    }
}
