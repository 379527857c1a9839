//! Keeps requests in flight on several connections from one thread. As in a real client, each
//! request is a write of its own, made as soon as an answer has freed a place for it.

use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::{Bytes, BytesMut};
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use ringlog_protocol::frame;

use crate::machine::PATIENCE;
use crate::tls::Session;
use crate::wire::{self, Endpoint, MAX_FRAME_BYTES};

/// The default, and with idempotence the limit, of Kafka's clients.
pub const IN_FLIGHT: i32 = 5;
/// Behind a request's size, API key and version.
const CORRELATION_ID: Range<usize> = 8..12;
/// Room for a few of the largest answers, so that the buffer seldom moves.
const INBOX_BYTES: usize = 4 << 20;

/// What one connection asks, and what it expects to hear.
pub trait Script {
    /// Makes the next request the current one.
    fn advance(&mut self);
    /// The current request, size included.
    fn request(&mut self) -> &mut [u8];
    /// Checks the answer to the oldest request in flight, and returns the units of work in it.
    fn check(&mut self, answer: &Bytes) -> Result<u64>;
}

pub struct Pipeline<S> {
    lanes: Vec<Lane<S>>,
    in_flight: i32,
}

struct Lane<S> {
    stream: TcpStream,
    tls: Option<Session>,
    script: S,
    /// Requests begun and answered so far, and so the next correlation id of each.
    begun: i32,
    answered: i32,
    /// The bytes at the end of the current request that the socket has not taken yet.
    unsent_bytes: usize,
    inbox: BytesMut,
}

impl<S: Script> Pipeline<S> {
    /// Opens one connection for each script.
    pub fn connect(
        endpoint: &Endpoint,
        in_flight: i32,
        scripts: impl Iterator<Item = S>,
    ) -> Result<Self> {
        let lanes = scripts.map(|script| {
            let stream = wire::connect(endpoint.address)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            let tls =
                endpoint.tls.as_ref().map(|it| Session::shake_hands(it, &stream)).transpose()?;
            stream.set_nonblocking(true)?;
            let inbox = BytesMut::with_capacity(INBOX_BYTES);
            Ok(Lane { stream, tls, script, begun: 0, answered: 0, unsent_bytes: 0, inbox })
        });
        Ok(Self { lanes: lanes.collect::<Result<_>>()?, in_flight })
    }

    pub fn run_for(&mut self, time: Duration) -> Result<u64> {
        self.run(time, u64::MAX)
    }

    /// Sends until `time` has passed or `requests` have gone, then waits for the last answers.
    /// Returns the units of work that were answered.
    pub fn run(&mut self, time: Duration, mut requests: u64) -> Result<u64> {
        let start = Instant::now();
        let mut units = 0;
        let mut events = vec![PollFlags::POLLOUT; self.lanes.len()];
        loop {
            if start.elapsed() >= time {
                requests = 0;
            }
            for (lane, events) in self.lanes.iter_mut().zip(&events) {
                if !events.difference(PollFlags::POLLOUT).is_empty() {
                    units += lane.receive()?;
                }
                if !events.is_empty() {
                    lane.send(self.in_flight, &mut requests)?;
                }
            }
            if self.lanes.iter().all(|lane| lane.answered == lane.begun) {
                return Ok(units);
            }
            let mut sockets: Vec<_> = self.lanes.iter().map(Lane::interest).collect();
            let ready = poll(&mut sockets, PollTimeout::try_from(PATIENCE)?)?;
            ensure!(ready > 0, "no answer within {PATIENCE:?}");
            events.clear();
            events.extend(sockets.iter().map(|it| it.revents().unwrap_or(PollFlags::POLLERR)));
        }
    }
}

impl<S: Script> Lane<S> {
    fn interest(&self) -> PollFd<'_> {
        let mut flags = PollFlags::POLLIN;
        let has_backlog = self.tls.as_ref().is_some_and(Session::has_backlog);
        flags.set(PollFlags::POLLOUT, self.unsent_bytes > 0 || has_backlog);
        PollFd::new(self.stream.as_fd(), flags)
    }

    fn send(&mut self, in_flight: i32, requests_left: &mut u64) -> Result<()> {
        match self.write_requests(in_flight, requests_left) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    fn write_requests(&mut self, in_flight: i32, requests_left: &mut u64) -> std::io::Result<()> {
        self.tls.as_mut().map(Session::flush).transpose()?;
        loop {
            if self.unsent_bytes == 0 {
                if *requests_left == 0 || self.begun.wrapping_sub(self.answered) == in_flight {
                    return Ok(());
                }
                self.script.advance();
                let request = self.script.request();
                request[CORRELATION_ID].copy_from_slice(&self.begun.to_be_bytes());
                self.unsent_bytes = request.len();
                self.begun = self.begun.wrapping_add(1);
                *requests_left -= 1;
            }
            let request = self.script.request();
            let unsent = &request[request.len() - self.unsent_bytes..];
            self.unsent_bytes -= match &mut self.tls {
                Some(session) => session.write(unsent)?,
                None => self.stream.write(unsent)?,
            };
        }
    }

    fn receive(&mut self) -> Result<u64> {
        self.inbox.reserve(if self.inbox.is_empty() { INBOX_BYTES } else { INBOX_BYTES / 16 });
        match &mut self.tls {
            Some(session) => session.read_into(&mut self.inbox)?,
            None => read_into(&self.stream, &mut self.inbox)?,
        }
        let mut units = 0;
        while let Some(answer) = frame::split_frame(&mut self.inbox, MAX_FRAME_BYTES)? {
            ensure!(frame::correlation_id(&answer)? == self.answered, "an answer is out of order");
            self.answered = self.answered.wrapping_add(1);
            units += self.script.check(&answer)?;
        }
        Ok(units)
    }
}

/// Reads once, without zeroing the buffer first.
fn read_into(stream: &TcpStream, buffer: &mut BytesMut) -> Result<()> {
    let spare = buffer.spare_capacity_mut();
    // SAFETY: the kernel writes at most `spare.len()` bytes, to memory that the buffer owns.
    let read = unsafe { libc::recv(stream.as_raw_fd(), spare.as_mut_ptr().cast(), spare.len(), 0) };
    let read = Errno::result(read)? as usize;
    ensure!(read > 0, "the server closed a connection");
    // SAFETY: the kernel has just filled that many bytes of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + read) };
    Ok(())
}

/// An encoded request with one 64-bit field that changes from each sending to the next.
#[derive(Clone)]
pub struct Template {
    pub request: Vec<u8>,
    field: Range<usize>,
}

impl Template {
    /// `encode` makes the request, with its argument as the value of the field.
    pub fn new(encode: impl FnOnce(i64) -> Vec<u8>) -> Self {
        const MARK: i64 = 0x7a5b_3c1d_e9f8_0726;
        let request = encode(MARK);
        let start = request.windows(size_of::<i64>()).position(|bytes| bytes == MARK.to_be_bytes());
        let start = start.expect("the request holds the value that it was given");
        Self { request, field: start..start + size_of::<i64>() }
    }

    pub fn set(&mut self, value: i64) {
        self.request[self.field.clone()].copy_from_slice(&value.to_be_bytes());
    }
}
