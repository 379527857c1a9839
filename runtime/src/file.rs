//! Syncing a file through the executor's ring. The kernel waits for the disk on a thread of its own.

use std::fs::File;
use std::future::poll_fn;
use std::io;
use std::os::fd::AsRawFd;
use std::rc::Rc;

use crate::reactor::Reactor;
use crate::task::reactor;

/// An operation that the ring knows by this key.
struct Submitted(Rc<Reactor>, usize);

impl Drop for Submitted {
    fn drop(&mut self) {
        self.0.ring.borrow_mut().forget_operation(self.1);
    }
}

/// Starts an `fdatasync` now.
pub fn sync_data(file: &File) -> impl Future<Output = io::Result<()>> + use<> {
    let reactor = reactor();
    let key = reactor.ring.borrow_mut().sync_data(file.as_raw_fd());
    let submitted = Submitted(reactor, key);
    poll_fn(move |context| {
        let Submitted(reactor, key) = &submitted;
        reactor.ring.borrow_mut().poll_operation(*key, context)
    })
}
