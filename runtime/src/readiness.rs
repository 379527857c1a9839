//! Non-blocking calls on a descriptor, made only when they may succeed.

use std::fmt;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use nix::errno::Errno;

use crate::reactor::Reactor;
use crate::ring::Direction;
use crate::task::reactor;

/// A descriptor that is bound to the current executor. One task may wait in each direction.
pub(crate) struct Registered<T> {
    pub(crate) inner: T,
    reactor: Rc<Reactor>,
    key: usize,
}

impl<T: AsFd> Registered<T> {
    pub(crate) fn new(inner: T) -> Self {
        let reactor = reactor();
        let key = reactor.ring.borrow_mut().register();
        Self { inner, reactor, key }
    }

    /// Makes `call` until it comes to something other than `EAGAIN`.
    #[inline]
    pub(crate) fn poll<R>(
        &self,
        direction: Direction,
        context: &Context<'_>,
        mut call: impl FnMut() -> nix::Result<R>,
    ) -> Poll<io::Result<R>> {
        let descriptor = (self.key, self.inner.as_fd().as_raw_fd());
        loop {
            ready!(self.reactor.ring.borrow_mut().poll_ready(descriptor, direction, context));
            match call() {
                Err(Errno::EAGAIN) => self.reactor.ring.borrow_mut().blocked(self.key, direction),
                Err(Errno::EINTR) => {}
                outcome => return Poll::Ready(Ok(outcome?)),
            }
        }
    }

    /// Spares the read that would find nothing, after one that has not filled its buffer.
    #[inline]
    pub(crate) fn drained(&self) {
        self.reactor.ring.borrow_mut().drained(self.key);
    }
}

impl<T> Drop for Registered<T> {
    fn drop(&mut self) {
        self.reactor.ring.borrow_mut().forget(self.key);
    }
}

impl<T: fmt::Debug> fmt::Debug for Registered<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(formatter)
    }
}
