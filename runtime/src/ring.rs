//! An executor's io_uring. It reports which sockets are ready, syncs files, ends a sleep at a deadline, and wakes
//! other executors, all in the one system call that the executor sleeps in.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use io_uring::types::{Fd, FsyncFlags, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use nix::errno::Errno;
use nix::libc::{POLLERR, POLLHUP, POLLIN, POLLOUT, POLLRDHUP};
use slab::Slab;

use crate::inbox::Inbox;

/// A full submission queue is submitted early, and the kernel keeps completions that do not fit.
const SUBMISSIONS: u32 = 64;
const COMPLETIONS: u32 = 1024;

/// `IORING_ENTER_GETEVENTS`, without which the kernel leaves deferred completions unposted.
const GET_EVENTS: u32 = 1;

/// `IORING_ENTER_NO_IOWAIT`, from Linux 6.15. Without it, an idle CPU counts as waiting for a disk.
const NO_IOWAIT: u32 = 1 << 7;

/// From Linux 6.13, one call may post no more than this many deferred completions.
const POSTED_PER_CALL: u32 = 20;

/// The `user_data` of entries that belong to no descriptor.
const IGNORED: u64 = u64::MAX;
const OWN_EVENTFD: u64 = u64::MAX - 1;
const TIMEOUT: u64 = u64::MAX - 2;

/// Added to the key of an operation on a file.
const OPERATION: u64 = 1 << 62;

static ONE: u64 = 1;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Direction {
    Read = 0,
    Write = 1,
}

#[derive(Debug, Default)]
struct Interest {
    is_blocked: bool,
    is_polled: bool,
    waker: Option<Waker>,
}

/// What is known of one descriptor. It lasts until the kernel has ended its polls.
#[derive(Debug, Default)]
struct Readiness {
    interests: [Interest; 2],
    has_hung_up: bool,
    is_forgotten: bool,
}

impl Readiness {
    fn is_over(&self) -> bool {
        self.is_forgotten && !self.interests.iter().any(|interest| interest.is_polled)
    }
}

enum Operation {
    Running(Option<Waker>),
    /// With the system call's result.
    Done(i32),
    Forgotten,
}

pub(crate) struct Ring {
    ring: IoUring,
    /// From Linux 6.1, completions wait until the executor asks, and so never interrupt it. Polls
    /// then also last beyond their first event.
    defers_completions: bool,
    enter_flags: u32,
    inbox: Arc<Inbox>,
    descriptors: Slab<Readiness>,
    operations: Slab<Operation>,
    /// The deadlines of the timeouts that the kernel has, the nearest last.
    deadlines: Vec<Instant>,
    /// What queued entries refer to, until they are submitted.
    timeout: Box<Timespec>,
    signalled: Vec<Arc<Inbox>>,
    /// The tasks whose descriptors have become ready.
    pub(crate) woken: Vec<Waker>,
    has_eventfd_poll: bool,
}

impl Ring {
    pub(crate) fn new(inbox: Arc<Inbox>) -> io::Result<Self> {
        let mut builder = IoUring::builder();
        builder.setup_cqsize(COMPLETIONS);
        let mut deferring = builder.clone();
        deferring.setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag();
        #[cfg(test)]
        tests::refuse_if_old(&mut deferring);
        let (ring, defers_completions) = match deferring.build(SUBMISSIONS) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                (builder.build(SUBMISSIONS)?, false)
            }
            ring => (ring?, true),
        };
        // SAFETY: nothing is submitted, and no argument is passed.
        let knows_flag = unsafe { ring.submitter().enter::<()>(0, 0, NO_IOWAIT, None) }.is_ok();
        Ok(Self {
            ring,
            defers_completions,
            enter_flags: if knows_flag { GET_EVENTS | NO_IOWAIT } else { GET_EVENTS },
            inbox,
            descriptors: Slab::new(),
            operations: Slab::new(),
            deadlines: Vec::new(),
            timeout: Box::default(),
            signalled: Vec::new(),
            woken: Vec::new(),
            has_eventfd_poll: false,
        })
    }

    /// A new descriptor counts as ready until a call on it says otherwise.
    pub(crate) fn register(&mut self) -> usize {
        self.descriptors.insert(Readiness::default())
    }

    /// The kernel keeps a socket open for as long as it is polled.
    pub(crate) fn forget(&mut self, key: usize) {
        for direction in [Direction::Read, Direction::Write] {
            if self.descriptors[key].interests[direction as usize].is_polled {
                // `PollRemove` would fail on a poll whose latest event is still to be posted.
                let cancel = opcode::AsyncCancel::new(poll_data(key, direction));
                self.push(cancel.build().user_data(IGNORED));
            }
        }
        self.descriptors[key].is_forgotten = true;
        if self.descriptors[key].is_over() {
            self.descriptors.remove(key);
        }
    }

    pub(crate) fn poll_ready(
        &mut self,
        (key, descriptor): (usize, RawFd),
        direction: Direction,
        context: &Context<'_>,
    ) -> Poll<()> {
        let interest = &mut self.descriptors[key].interests[direction as usize];
        if !interest.is_blocked {
            return Poll::Ready(());
        }
        match &mut interest.waker {
            Some(waker) => waker.clone_from(context.waker()),
            none => *none = Some(context.waker().clone()),
        }
        if !std::mem::replace(&mut interest.is_polled, true) {
            let (events, is_lasting) = match direction {
                Direction::Read => (POLLIN | POLLRDHUP, self.defers_completions),
                Direction::Write => (POLLOUT, false),
            };
            let poll = opcode::PollAdd::new(Fd(descriptor), events as u32).multi(is_lasting);
            self.push(poll.build().user_data(poll_data(key, direction)));
        }
        Poll::Pending
    }

    /// A call has failed with `EAGAIN`.
    pub(crate) fn blocked(&mut self, key: usize, direction: Direction) {
        self.descriptors[key].interests[direction as usize].is_blocked = true;
    }

    /// A read has returned less than it had room for. The end of the stream may have come with the
    /// same event as those bytes, and is not announced again.
    pub(crate) fn drained(&mut self, key: usize) {
        let readiness = &mut self.descriptors[key];
        readiness.interests[Direction::Read as usize].is_blocked = !readiness.has_hung_up;
    }

    /// Submits an `fdatasync` at once, so that it runs beside the tasks that are ready. Returns its key.
    pub(crate) fn sync_data(&mut self, descriptor: RawFd) -> usize {
        let key = self.operations.insert(Operation::Running(None));
        let sync = opcode::Fsync::new(Fd(descriptor)).flags(FsyncFlags::DATASYNC);
        self.push(sync.build().user_data(OPERATION + key as u64));
        self.submit();
        key
    }

    pub(crate) fn poll_operation(
        &mut self,
        key: usize,
        context: &Context<'_>,
    ) -> Poll<io::Result<()>> {
        match &mut self.operations[key] {
            Operation::Done(0..) => Poll::Ready(Ok(())),
            Operation::Done(negated) => Poll::Ready(Err(io::Error::from_raw_os_error(-*negated))),
            running => {
                *running = Operation::Running(Some(context.waker().clone()));
                Poll::Pending
            }
        }
    }

    pub(crate) fn forget_operation(&mut self, key: usize) {
        match &mut self.operations[key] {
            Operation::Done(_) => drop(self.operations.remove(key)),
            running => *running = Operation::Forgotten,
        }
    }

    /// Ends another executor's sleep, with the next submission.
    pub(crate) fn signal(&mut self, inbox: Arc<Inbox>) {
        let write = opcode::Write::new(Fd(inbox.eventfd.as_raw_fd()), (&raw const ONE).cast(), 8);
        self.push(write.build().user_data(IGNORED));
        self.signalled.push(inbox);
    }

    /// Whether [`submit`](Self::submit) has something to do. It costs no system call to ask.
    pub(crate) fn is_due(&mut self) -> bool {
        self.has_events() || !self.ring.submission().is_empty()
    }

    pub(crate) fn has_events(&mut self) -> bool {
        let has_completions = !self.ring.completion().is_empty();
        let queue = self.ring.submission();
        has_completions || queue.taskrun() || queue.cq_overflow()
    }

    /// Whether the kernel still polls a descriptor that has been closed.
    pub(crate) fn is_closing(&self) -> bool {
        self.descriptors.iter().any(|(_, readiness)| readiness.is_forgotten)
    }

    /// Submits what is queued, and takes in what has completed.
    pub(crate) fn submit(&mut self) {
        self.enter(0);
    }

    /// Takes in what the last call has left with the kernel. Otherwise sockets that wait for an event
    /// would be served a few in each round, beside tasks that need none.
    pub(crate) fn take_remaining(&mut self) {
        for _ in 0..COMPLETIONS / POSTED_PER_CALL {
            if !self.has_events() {
                break;
            }
            self.submit();
        }
    }

    /// [`submit`](Self::submit)s, and waits for a completion or until `deadline`.
    ///
    /// A timeout is never cancelled. Most deadlines are those of long polls that end early, and one
    /// needless wake for each such interval costs less than a kernel timer for each sleep.
    pub(crate) fn sleep(&mut self, deadline: Option<Instant>, now: Instant) {
        // Making room takes in completions, after which a sleep might never end.
        if !self.woken.is_empty() || self.ring.submission().len() + 2 > SUBMISSIONS as usize {
            return self.submit();
        }
        if !std::mem::replace(&mut self.has_eventfd_poll, true) {
            let poll = opcode::PollAdd::new(Fd(self.inbox.eventfd.as_raw_fd()), POLLIN as u32);
            self.push(poll.multi(self.defers_completions).build().user_data(OWN_EVENTFD));
        }
        if let Some(deadline) = deadline
            && self.deadlines.last().is_none_or(|&nearest| deadline < nearest)
        {
            *self.timeout = deadline.saturating_duration_since(now).into();
            self.push(opcode::Timeout::new(&raw const *self.timeout).build().user_data(TIMEOUT));
            self.deadlines.push(deadline);
        }
        // Each signal completes at once, which is no reason to wake.
        self.enter(1 + self.signalled.len() as u32);
    }

    fn complete(&mut self) {
        for entry in self.ring.completion() {
            let has_ended = !cqueue::more(entry.flags());
            match entry.user_data() {
                IGNORED => {}
                OWN_EVENTFD if has_ended => {
                    // It fails only if the count is zero already.
                    let _ = self.inbox.eventfd.read();
                    self.has_eventfd_poll = false;
                }
                OWN_EVENTFD => {}
                TIMEOUT => drop(self.deadlines.pop()),
                data @ OPERATION.. => {
                    let (key, done) =
                        ((data - OPERATION) as usize, Operation::Done(entry.result()));
                    match std::mem::replace(&mut self.operations[key], done) {
                        Operation::Running(waker) => self.woken.extend(waker),
                        _ => drop(self.operations.remove(key)),
                    }
                }
                data => {
                    let key = (data >> 1) as usize;
                    let readiness = &mut self.descriptors[key];
                    let hang_ups = i32::from(POLLRDHUP | POLLHUP | POLLERR);
                    readiness.has_hung_up |= entry.result().max(0) & hang_ups != 0;
                    let interest = &mut readiness.interests[(data & 1) as usize];
                    (interest.is_blocked, interest.is_polled) = (false, !has_ended);
                    self.woken.extend(interest.waker.take());
                    if readiness.is_over() {
                        self.descriptors.remove(key);
                    }
                }
            }
        }
    }

    fn push(&mut self, entry: squeue::Entry) {
        // SAFETY: an entry refers at most to `ONE` and to `self.timeout`, which the kernel copies
        // when the entry is submitted, and which lasts as long as the ring.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.submit();
        }
    }

    fn enter(&mut self, completions: u32) {
        let queued = self.ring.submission().len() as u32;
        // SAFETY: no argument is passed, and `push` has vouched for the entries.
        let entered = unsafe {
            self.ring.submitter().enter::<()>(queued, completions, self.enter_flags, None)
        };
        if let Err(error) = entered {
            let errno = Errno::from_raw(error.raw_os_error().unwrap_or(0));
            let passes = matches!(errno, Errno::EINTR | Errno::EAGAIN | Errno::EBUSY);
            assert!(passes, "io_uring has failed: {error}");
        }
        if self.ring.submission().is_empty() {
            self.signalled.clear();
        }
        self.complete();
    }
}

fn poll_data(key: usize, direction: Direction) -> u64 {
    (key as u64) << 1 | direction as u64
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::time::Duration;

    use bytes::BytesMut;

    use crate::task::reactor;
    use crate::{Socket, block_on, sleep, timeout, unblock};

    thread_local! {
        static IS_OLD: Cell<bool> = const { Cell::new(false) };
    }

    /// Adds a flag that contradicts the others, so that the kernel answers as one before 6.1 would.
    pub(super) fn refuse_if_old(builder: &mut io_uring::Builder) {
        if IS_OLD.get() {
            builder.setup_sqpoll(1);
        }
    }

    #[test]
    fn an_old_kernel_reports_sockets_timers_and_other_threads_again_and_again() {
        const LENGTH: usize = 8 << 20;
        IS_OLD.set(true);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut peer = listener.accept().unwrap().0;
        let acknowledger = std::thread::spawn(move || {
            let (mut buffer, mut count) = (vec![0; LENGTH], 0);
            while peer.read_exact(&mut buffer).is_ok() {
                count += 1;
                peer.write_all(&[count]).unwrap();
            }
            count
        });
        let exchange = async {
            assert!(!reactor().ring.borrow().defers_completions);
            let (socket, mut answers) = (Socket::from_std(stream).unwrap(), BytesMut::new());
            for _ in 0..3 {
                let pause = Duration::from_millis(2);
                assert!(timeout(pause, socket.read(&mut answers)).await.is_err());
                socket.write_all(&vec![0; LENGTH]).await.unwrap();
                socket.read(&mut answers).await.unwrap();
                unblock(move || std::thread::sleep(pause)).await;
                sleep(pause).await;
            }
            answers
        };
        assert_eq!(block_on(exchange).unwrap(), [1, 2, 3][..]);
        assert_eq!(acknowledger.join().unwrap(), 3, "dropping the socket closes it");
    }
}
