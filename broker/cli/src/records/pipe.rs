//! Writing to a pipe so as to know that its reader has got to the end. A reader such as `head` takes more than it uses, so
//! an empty pipe proves nothing. But one that comes back for a last byte, sent by itself, has used all that came before.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// How often a pipe is tried again that holds too much of an earlier writer's to be narrowed.
const BUSY_PAUSE: Duration = Duration::from_millis(10);

/// Whether standard output is a pipe that nobody reads any more.
pub(super) fn has_reader_left() -> bool {
    let out = io::stdout();
    poll(&mut [PollFd::new(out.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
}

pub(super) fn write(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush())
}

/// Like [`write`], but a pipe counts as broken unless its reader takes all of `bytes`.
pub(super) fn write_confirmed(bytes: &[u8]) -> io::Result<()> {
    if !shrink_pipe()? {
        return write(bytes);
    }
    let (most, last) = bytes.split_at(bytes.len().saturating_sub(1));
    [most, last].into_iter().try_for_each(|part| write(part).and_then(|()| await_empty()))
}

/// Gives the pipe its smallest size, of one page, so that it has room only when it is empty. Says whether it is a pipe.
fn shrink_pipe() -> io::Result<bool> {
    loop {
        match fcntl(io::stdout(), FcntlArg::F_SETPIPE_SZ(1)) {
            Err(Errno::EBUSY) if has_reader_left() => return Err(io::ErrorKind::BrokenPipe.into()),
            Err(Errno::EBUSY) => thread::sleep(BUSY_PAUSE),
            outcome => return Ok(outcome.is_ok()),
        }
    }
}

fn await_empty() -> io::Result<()> {
    let out = io::stdout();
    let mut watched = [PollFd::new(out.as_fd(), PollFlags::POLLOUT)];
    while let Err(error) = poll(&mut watched, PollTimeout::NONE) {
        if error != Errno::EINTR {
            return Err(error.into());
        }
    }
    let is_empty = watched[0].revents().is_some_and(|it| it.contains(PollFlags::POLLOUT));
    if is_empty { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
}
