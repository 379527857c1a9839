//! A TCP connection that never blocks its executor. One task may read while another writes.

use std::cell::RefCell;
use std::fs::File;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use futures_lite::{AsyncRead, AsyncWrite};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::sendfile::sendfile64;
use nix::sys::socket::{MsgFlags, Shutdown, send, shutdown};

use crate::executor::unblock;

/// A connected TCP socket, bound to the executor that made it. Dropping a pending read is safe.
#[derive(Debug)]
pub struct Socket {
    stream: RefCell<glommio::net::TcpStream>,
    descriptor: RawFd,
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
        // glommio leaves its sockets blocking, and `sendfile` has no flag that overrides that.
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        let descriptor = stream.into_raw_fd();
        // SAFETY: the descriptor is a connected TCP socket, whose ownership passes on here.
        let stream = unsafe { glommio::net::TcpStream::from_raw_fd(descriptor) };
        Ok(Self { stream: RefCell::new(stream), descriptor })
    }

    /// A second handle to the connection, which another executor can take over.
    pub fn to_std(&self) -> io::Result<TcpStream> {
        Ok(self.as_fd().try_clone_to_owned()?.into())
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
        // SAFETY: the slice goes straight to `recv`, which only writes to it.
        let spare = unsafe { std::slice::from_raw_parts_mut(spare.as_mut_ptr(), spare.len()) };
        let count = ready!(Pin::new(&mut *self.stream.borrow_mut()).poll_read(context, spare))?;
        // SAFETY: `recv` has initialised the first `count` spare bytes.
        unsafe { buffer.advance_mut(count) };
        Poll::Ready(Ok(count))
    }

    /// Sends as much of `bytes` as fits, waiting until something does.
    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        poll_fn(|context| Pin::new(&mut *self.stream.borrow_mut()).poll_write(context, bytes)).await
    }

    /// Sends as much of `bytes` as fits now, which may be nothing.
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        match send(self.descriptor, bytes, MsgFlags::MSG_NOSIGNAL) {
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
    pub async fn write_prefix(&self, bytes: &[u8]) -> io::Result<()> {
        let more = MsgFlags::from_bits_retain(nix::libc::MSG_MORE);
        match send(self.descriptor, bytes, more | MsgFlags::MSG_NOSIGNAL) {
            Ok(count) => self.write_all(&bytes[count..]).await,
            Err(Errno::EAGAIN) => self.write_all(bytes).await,
            Err(errno) => Err(errno.into()),
        }
    }

    /// Sends up to `length` bytes of `file` from `position` without copying them, waiting until
    /// something fits. The bytes should be in the page cache, or the executor waits for the disk.
    /// They must not change until the peer has read them, which may be long after this returns.
    ///
    /// No flag keeps this or [`write`](Self::write) from raising `SIGPIPE`, so the process must
    /// ignore that signal, as one with a Rust `main` does.
    pub async fn sendfile(&self, file: &File, position: u64, length: usize) -> io::Result<usize> {
        match sendfile64(self, file, Some(&mut (position as i64)), length) {
            Ok(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "the file ends too early")),
            Ok(count) => Ok(count),
            // glommio has no "wait until writable", but writing one byte waits for just that.
            Err(Errno::EAGAIN) => {
                let mut byte = [0];
                file.read_exact_at(&mut byte, position)?;
                self.write(&byte).await
            }
            Err(errno) => Err(errno.into()),
        }
    }

    /// Whether the peer has closed or reset the connection, even if unread bytes remain.
    pub fn peer_has_closed(&self) -> bool {
        let closed = PollFlags::from_bits_retain(nix::libc::POLLRDHUP);
        poll(&mut [PollFd::new(self.as_fd(), closed)], PollTimeout::ZERO) == Ok(1)
    }

    /// Ends the connection in both directions, which makes pending reads and writes finish.
    pub fn shutdown(&self) {
        // It fails only if the connection has ended already.
        let _ = shutdown(self.descriptor, Shutdown::Both);
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: `self.stream` keeps the descriptor open for as long as `self` lives.
        unsafe { BorrowedFd::borrow_raw(self.descriptor) }
    }
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.descriptor
    }
}
