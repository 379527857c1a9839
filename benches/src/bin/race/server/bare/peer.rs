//! One connection of the bare loop. Like a broker's it never blocks, which matters to the measure:
//! what waits in a full socket is sent when the receiver acknowledges, and on the receiver's core.

use std::io::Read;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags};
use nix::sys::sendfile::sendfile;
use nix::sys::socket::{MsgFlags, send};
use ringlog_protocol::{ApiKey, RequestHeader, frame};

use super::answer::{Log, ProduceLayout, Transfer, fetch, greet};
use crate::server::Topic;

/// Holds the largest request, and is small enough to stay in the processor's cache.
const INBOX_BYTES: usize = 1 << 20;
const MSG_MORE: MsgFlags = MsgFlags::from_bits_retain(nix::libc::MSG_MORE);

pub struct Peer {
    stream: TcpStream,
    inbox: Vec<u8>,
    filled: usize,
    outbox: Vec<u8>,
    transfer: Option<Transfer>,
    layout: Option<ProduceLayout>,
}

impl Peer {
    pub fn new(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        let inbox = vec![0; INBOX_BYTES];
        Ok(Self { stream, inbox, filled: 0, outbox: Vec::new(), transfer: None, layout: None })
    }

    pub fn interest(&self) -> PollFd<'_> {
        let flags = if self.is_sending() { PollFlags::POLLOUT } else { PollFlags::POLLIN };
        PollFd::new(self.stream.as_fd(), flags)
    }

    fn is_sending(&self) -> bool {
        self.transfer.is_some() || !self.outbox.is_empty()
    }

    /// Reads once and answers what it can, small answers in one write. False once the peer has gone.
    pub fn serve(&mut self, topics: &mut [(Topic, Vec<Log>)]) -> Result<bool> {
        if !self.is_sending() {
            match self.stream.read(&mut self.inbox[self.filled..]) {
                Ok(0) | Err(_) => return Ok(false),
                Ok(read) => self.filled += read,
            }
        }
        let mut start = 0;
        while self.finish_transfer()? {
            let unread = &mut self.inbox[start..self.filled];
            let size = frame::frame_size(unread, INBOX_BYTES - frame::SIZE_BYTES)?;
            let Some(request) = size.and_then(|size| unread[frame::SIZE_BYTES..].get_mut(..size))
            else {
                self.send_outbox(self.outbox.len(), MsgFlags::empty())?;
                break;
            };
            start += frame::SIZE_BYTES + request.len();
            if self.layout.is_none() {
                let header = RequestHeader::decode(request)?;
                match header.api_key {
                    ApiKey::PRODUCE => self.layout = Some(ProduceLayout::of(request)?),
                    ApiKey::API_VERSIONS => greet(&header, &mut self.outbox),
                    _ => self.transfer = Some(fetch(request, topics, &mut self.outbox)?),
                }
            }
            if let Some(layout) = &self.layout {
                layout.append(request, topics, &mut self.outbox)?;
            }
        }
        if start > 0 {
            self.inbox.copy_within(start..self.filled, 0);
            self.filled -= start;
        }
        Ok(true)
    }

    /// False if the socket is full before the transfer in hand is done.
    fn finish_transfer(&mut self) -> Result<bool> {
        let Some(mut transfer) = self.transfer.take() else { return Ok(true) };
        transfer.head_bytes -= self.send_outbox(transfer.head_bytes, MSG_MORE)?;
        if transfer.head_bytes == 0 {
            let Transfer { file, position, bytes, .. } = &mut transfer;
            *bytes -= taken(sendfile(&self.stream, file, Some(position), *bytes))?;
        }
        self.transfer = (transfer.bytes > 0).then_some(transfer);
        Ok(self.transfer.is_none())
    }

    fn send_outbox(&mut self, bytes: usize, flags: MsgFlags) -> Result<usize> {
        if bytes == 0 {
            return Ok(0);
        }
        let sent = taken(send(self.stream.as_raw_fd(), &self.outbox[..bytes], flags))?;
        self.outbox.drain(..sent);
        Ok(sent)
    }
}

/// How many bytes the socket took; none if it is full.
fn taken(result: nix::Result<usize>) -> nix::Result<usize> {
    if result == Err(Errno::EAGAIN) { Ok(0) } else { result }
}
