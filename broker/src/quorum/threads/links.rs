//! Connections between nodes. Every node keeps one open to every voter, and either end may send on it, so a broker
//! needs no listener for the quorum. After a preamble each side sends frames: a 32-bit size and an [`Envelope`], or
//! nothing, to show that it is there. What cannot be sent is dropped.

use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use flume::RecvTimeoutError;
use nix::sys::socket;
use ringlog_protocol::Message;
use uuid::Uuid;

use super::control::Event;
use super::spawn_vital;
use crate::config::{BrokerConfig, Voter};
use crate::quorum::message::Envelope;
use crate::rationed::rationed;

/// Its last byte is the version of the framing.
const PREAMBLE: [u8; 8] = *b"ringlog\x01";

/// A snapshot travels whole; that of a million partitions takes about a sixth of this. Memory for a frame is taken only
/// as its bytes arrive.
const MAX_FRAME_BYTES: u64 = 512 << 20;

/// One for each of a thousand nodes, and as many again that are dead and not yet timed out.
const MAX_LINKS: usize = 2048;

/// Envelopes that wait for one slow link. There is room for the answers to all of a node's calls.
const MAX_QUEUED_ENVELOPES: usize = 32_768;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// The pause between attempts to connect doubles from the first of these to the second.
const FIRST_REDIAL_PAUSE: Duration = Duration::from_millis(20);
const LAST_REDIAL_PAUSE: Duration = Duration::from_millis(320);

/// How many signs of life a quiet link carries in the time after which silence closes it.
const KEEPALIVES_PER_TIMEOUT: u32 = 5;

struct Link {
    number: u64,
    /// The voter whose address was dialled.
    dialled: Option<i32>,
    /// The node and incarnation at the other end, once it has spoken.
    heard: Option<(i32, Uuid)>,
    queue: flume::Sender<Envelope>,
}

#[derive(Default)]
struct Table {
    links: Vec<Link>,
    last_number: u64,
    is_closed: bool,
    last_complaint: String,
}

struct Switchboard {
    table: Mutex<Table>,
    events: flume::Sender<Event>,
    silence_timeout: Duration,
}

/// Dropping this closes every link, after what is queued for it.
pub(super) struct Links {
    board: Arc<Switchboard>,
    acceptor: Option<(Arc<TcpListener>, JoinHandle<()>)>,
}

impl Links {
    pub fn start(
        config: &BrokerConfig,
        socket: Option<TcpListener>,
        events: flume::Sender<Event>,
    ) -> io::Result<Self> {
        let silence_timeout = Duration::from_millis(config.quorum.session_timeout_ms);
        let board = Arc::new(Switchboard { table: Mutex::default(), events, silence_timeout });
        let mut links = Self { board, acceptor: None };
        if let Some(socket) = socket.map(Arc::new) {
            let (board, accepting) = (Arc::clone(&links.board), Arc::clone(&socket));
            links.acceptor =
                Some((socket, spawn_vital("peers", move || board.accept(&accepting))?));
        }
        for voter in config.quorum.voters.iter().filter(|voter| voter.id != config.node_id) {
            let (board, voter) = (Arc::clone(&links.board), voter.clone());
            spawn_vital("link", move || board.dial(&voter))?;
        }
        Ok(links)
    }

    pub fn send(&self, envelope: Envelope) {
        let (node_id, incarnation) = (envelope.to.node_id(), envelope.to_incarnation);
        let table = self.board.table();
        let leads_there = |link: &&Link| {
            link.dialled == Some(node_id) || link.heard.is_some_and(|(id, _)| id == node_id)
        };
        let fitness = |link: &&Link| {
            (link.heard == Some((node_id, incarnation)), link.dialled.is_some(), link.number)
        };
        if let Some(link) = table.links.iter().filter(leads_there).max_by_key(fitness) {
            let _ = link.queue.try_send(envelope);
        }
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        *self.board.table() = Table { is_closed: true, ..Table::default() };
        if let Some((socket, thread)) = self.acceptor.take() {
            // This makes the blocked accept fail with EINVAL.
            let _ = socket::shutdown(socket.as_raw_fd(), socket::Shutdown::Both);
            let _ = thread.join();
        }
    }
}

impl Switchboard {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().expect("never poisoned")
    }

    fn accept(self: Arc<Self>, socket: &TcpListener) {
        loop {
            match socket.accept() {
                Ok(_) if self.table().links.len() >= MAX_LINKS => self
                    .complain(format!("the controller listener has its {MAX_LINKS} connections")),
                Ok((stream, _)) => {
                    let board = Arc::clone(&self);
                    if let Err(error) = spawn_vital("link", move || board.run(stream, None)) {
                        self.complain(format!("cannot start a thread for another node: {error}"));
                    }
                }
                Err(error) if error.kind() == ErrorKind::InvalidInput => return,
                Err(error) => {
                    self.complain(format!("cannot accept a connection from another node: {error}"));
                    thread::sleep(LAST_REDIAL_PAUSE);
                }
            }
        }
    }

    fn dial(&self, voter: &Voter) {
        let mut pause = FIRST_REDIAL_PAUSE;
        while !self.table().is_closed {
            let has_spoken = connect(voter).is_some_and(|stream| self.run(stream, Some(voter.id)));
            pause = if has_spoken { FIRST_REDIAL_PAUSE } else { LAST_REDIAL_PAUSE.min(2 * pause) };
            thread::sleep(pause);
        }
    }

    /// Serves a link until it ends. Returns whether a node spoke on it.
    fn run(&self, stream: TcpStream, dialled: Option<i32>) -> bool {
        let (stream, (queue, queued)) = (Arc::new(stream), flume::bounded(MAX_QUEUED_ENVELOPES));
        let number = {
            let mut table = self.table();
            if table.is_closed {
                return false;
            }
            table.last_number += 1;
            let number = table.last_number;
            table.links.push(Link { number, dialled, heard: None, queue });
            number
        };
        let (writing, interval) =
            (Arc::clone(&stream), self.silence_timeout / KEEPALIVES_PER_TIMEOUT);
        let writer = spawn_vital("link", move || {
            let _ = write_frames(&writing, &queued, interval);
            let _ = writing.shutdown(Shutdown::Both);
        });
        if let Some(node_id) = dialled {
            let _ = self.events.send(Event::LinkOpened(node_id));
        }
        let address = stream.peer_addr().map(|address| address.ip().to_canonical().to_string());
        let Err(error) = writer.and_then(|_| self.read_frames(&stream, number));
        if error.kind() == ErrorKind::InvalidData {
            let address = address.unwrap_or_default();
            self.complain(format!(
                "closed a connection of the metadata quorum with {address}: {error}"
            ));
        }
        let _ = stream.shutdown(Shutdown::Both);

        let mut table = self.table();
        let position = table.links.iter().position(|link| link.number == number);
        let Some((node_id, _)) = position.and_then(|at| table.links.remove(at).heard) else {
            return false;
        };
        let is_last =
            !table.links.iter().any(|link| link.heard.is_some_and(|(id, _)| id == node_id));
        drop(table);
        // Silence has timers of its own, which are more patient.
        if is_last && !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) {
            let _ = self.events.send(Event::LinkClosed(node_id));
        }
        true
    }

    fn read_frames(&self, stream: &TcpStream, number: u64) -> io::Result<std::convert::Infallible> {
        let invalid = |reason: String| io::Error::new(ErrorKind::InvalidData, reason);
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(self.silence_timeout))?;
        let mut input = BufReader::new(stream);
        if read_array(&mut input)? != PREAMBLE {
            return Err(invalid(
                "the other end is not a Ringlog node's quorum. Clients and tools belong on a broker's listener, and \
                 controller.quorum.voters must give the controller listeners"
                    .to_owned(),
            ));
        }
        let mut has_spoken = false;
        loop {
            let size = u64::from(u32::from_be_bytes(read_array(&mut input)?));
            if size > MAX_FRAME_BYTES {
                return Err(invalid(format!(
                    "a frame announces {size} bytes, and {MAX_FRAME_BYTES} are allowed"
                )));
            }
            let mut frame = Vec::new();
            if input.by_ref().take(size).read_to_end(&mut frame)? < size as usize {
                return Err(ErrorKind::UnexpectedEof.into());
            } else if frame.is_empty() {
                continue;
            }
            let envelope =
                Envelope::read_from(&frame, 0).map_err(|error| invalid(error.to_string()))?;
            if !std::mem::replace(&mut has_spoken, true)
                && let Some(link) = self.table().links.iter_mut().find(|link| link.number == number)
            {
                link.heard = Some((envelope.from.node_id(), envelope.from_incarnation));
            }
            self.events.send(Event::Received(Box::new(envelope))).or(Err(ErrorKind::BrokenPipe))?;
        }
    }

    /// The other end tries again and again, and would fill the log.
    fn complain(&self, text: String) {
        if std::mem::replace(&mut self.table().last_complaint, text.clone()) != text {
            rationed!(warn, "{text}");
        }
    }
}

/// The name is looked up each time, since a voter may come back at another address.
fn connect(voter: &Voter) -> Option<TcpStream> {
    let mut addresses: Vec<_> = (&*voter.host, voter.port).to_socket_addrs().ok()?.collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    addresses.iter().find_map(|address| {
        // Dialling a free port of this machine can connect the socket to itself, and take the port from its owner.
        let stream = TcpStream::connect_timeout(address, CONNECT_TIMEOUT).ok()?;
        (stream.local_addr().ok()? != *address).then_some(stream)
    })
}

fn read_array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn write_frames(
    stream: &TcpStream,
    queued: &flume::Receiver<Envelope>,
    keepalive_interval: Duration,
) -> io::Result<()> {
    let mut output = BufWriter::new(stream);
    output.write_all(&PREAMBLE)?;
    loop {
        if queued.is_empty() {
            output.flush()?;
        }
        let mut frame = Vec::new();
        match queued.recv_timeout(keepalive_interval) {
            Ok(envelope) => envelope.write_to(&mut frame, 0),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        output.write_all(&u32::try_from(frame.len()).unwrap_or(u32::MAX).to_be_bytes())?;
        output.write_all(&frame)?;
    }
}
