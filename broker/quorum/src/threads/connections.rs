//! The quorum's connections. Every node keeps one open to every voter, and either end may send on it, so a broker needs
//! no listener for the quorum. After the [handshake](super::handshake), each side sends frames: a 32-bit size and an
//! [`Envelope`], or an empty frame as a keepalive. Messages that cannot be sent are dropped.

use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use flume::RecvTimeoutError;
use nix::sys::socket;
use ringlog_authorizer::{Acls, Operation, Principal, Requester, Resource};
use ringlog_common::error_counters::ErrorCounter;
use ringlog_common::log_limited;
use ringlog_common::semaphore::Semaphore;
use ringlog_config::{BrokerConfig, Quoted, Voter, host_and_port};
use ringlog_protocol::{Message, NodeId};
use uuid::Uuid;

use super::event::Event;
use super::handshake::{Handshaker, invalid, read_array};
use super::spawn::spawn_vital;
use super::transport::Transport;
use crate::message::Envelope;

/// A snapshot travels whole; that of a million partitions takes about a sixth of this. Memory for a frame is taken only
/// as its bytes arrive.
const MAX_FRAME_BYTES: u64 = 512 << 20;

/// One for each of a thousand nodes, and as many again that are dead and not yet timed out.
const MAX_CONNECTIONS: usize = 2048;

/// The limit on unfinished handshakes from one address. A node opens one connection at a time, and the limit keeps
/// another host from using up the connections that nodes need.
const MAX_HANDSHAKES_PER_ADDRESS: usize = 32;

/// The envelopes that can wait for one slow connection. This is enough for the answers to all of a node's calls.
const MAX_QUEUED_ENVELOPES: usize = 32_768;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// The pause between attempts to connect doubles from the first of these to the second.
const FIRST_REDIAL_PAUSE: Duration = Duration::from_millis(20);
const LAST_REDIAL_PAUSE: Duration = Duration::from_millis(320);

/// How many keepalives an idle connection carries within its read timeout.
const KEEPALIVES_PER_TIMEOUT: u32 = 5;

struct Connection {
    number: u64,
    /// The voter whose address was dialled.
    dialled: Option<NodeId>,
    /// For an accepted connection, who opened it.
    caller: Option<RemotePrincipal>,
    /// The node and incarnation at the other end, once it has sent a message.
    peer: Option<(NodeId, Uuid)>,
    queue: flume::Sender<Envelope>,
    transport: Arc<Transport>,
}

type RemotePrincipal = (Principal, IpAddr);

#[derive(Default)]
struct Table {
    /// Absent until the node has caught up. What it has stored may lack the ACLs that keep a caller out.
    acls: Option<Acls>,
    connections: Vec<Connection>,
    last_number: u64,
    is_closed: bool,
    last_warning: String,
}

struct ConnectionManager {
    config: Arc<BrokerConfig>,
    handshaker: Handshaker,
    table: Mutex<Table>,
    events: flume::Sender<Event>,
    silence_timeout: Duration,
}

/// Dropping this closes every connection, after sending what is queued for it.
pub(super) struct Connections {
    manager: Arc<ConnectionManager>,
    acceptor: Option<(Arc<TcpListener>, JoinHandle<()>)>,
}

impl Connections {
    pub fn start(
        config: &Arc<BrokerConfig>,
        socket: Option<TcpListener>,
        events: flume::Sender<Event>,
    ) -> io::Result<Self> {
        let silence_timeout = Duration::from_millis(config.quorum.session_timeout_ms);
        let table = Mutex::default();
        let (handshaker, config) = (Handshaker::new(config), Arc::clone(config));
        let manager =
            Arc::new(ConnectionManager { config, handshaker, table, events, silence_timeout });
        let mut connections = Self { manager, acceptor: None };
        if let Some(socket) = socket.map(Arc::new) {
            let (manager, accepting) = (Arc::clone(&connections.manager), Arc::clone(&socket));
            connections.acceptor =
                Some((socket, spawn_vital("peers", move || manager.accept(&accepting))?));
        }
        let config = &connections.manager.config;
        for voter in config.quorum.voters.iter().filter(|voter| voter.id != config.node_id) {
            let (manager, voter) = (Arc::clone(&connections.manager), voter.clone());
            spawn_vital("link", move || manager.dial(&voter))?;
        }
        Ok(connections)
    }

    /// Stores the current ACLs, and closes the connections of principals that they no longer allow.
    pub fn enforce(&self, acls: &Acls) {
        if !self.manager.config.access.is_on() {
            return;
        }
        let mut table = self.manager.table();
        if !table.acls.as_ref().is_some_and(|known| known.is_same_as(acls)) {
            table.acls = Some(acls.clone());
            let is_refused = |caller| self.manager.admit(Some(acls), caller).is_err();
            for connection in
                table.connections.extract_if(.., |it| it.caller.clone().is_some_and(is_refused))
            {
                // This is not left to the writing thread, which the other end can block for ever by not reading.
                let _ = connection.transport.socket.shutdown(Shutdown::Both);
            }
        }
    }

    pub fn send(&self, envelope: Envelope) {
        let (node_id, incarnation) = (envelope.to.node_id(), envelope.to_incarnation);
        let table = self.manager.table();
        let leads_there = |connection: &&Connection| {
            connection.dialled == Some(node_id)
                || connection.peer.is_some_and(|(id, _)| id == node_id)
        };
        let fitness = |connection: &&Connection| {
            (
                connection.peer == Some((node_id, incarnation)),
                connection.dialled.is_some(),
                connection.number,
            )
        };
        if let Some(connection) = table.connections.iter().filter(leads_there).max_by_key(fitness) {
            let _ = connection.queue.try_send(envelope);
        }
    }
}

impl Drop for Connections {
    fn drop(&mut self) {
        *self.manager.table() = Table { is_closed: true, ..Table::default() };
        if let Some((socket, thread)) = self.acceptor.take() {
            // This makes the blocked accept fail with EINVAL.
            let _ = socket::shutdown(socket.as_raw_fd(), socket::Shutdown::Both);
            let _ = thread.join();
        }
    }
}

impl ConnectionManager {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().expect("never poisoned")
    }

    fn accept(self: Arc<Self>, socket: &TcpListener) {
        let permits = Semaphore::new(MAX_CONNECTIONS);
        // The address of each connection that is in its handshake. An entry expires when its thread drops the address.
        let mut handshakes: Vec<Weak<IpAddr>> = Vec::new();
        loop {
            match socket.accept().map(|accepted| (accepted, permits.take(1))) {
                Ok((_, None)) => self.warn_once(format!(
                    "the controller listener has its {MAX_CONNECTIONS} connections"
                )),
                Ok(((stream, peer), permit)) => {
                    let (manager, address) = (Arc::clone(&self), peer.ip().to_canonical());
                    handshakes.retain(|handshake| handshake.strong_count() > 0);
                    let alike =
                        handshakes.iter().filter_map(Weak::upgrade).filter(|it| **it == address);
                    if alike.count() >= MAX_HANDSHAKES_PER_ADDRESS {
                        self.warn_once(format!(
                            "{address} has {MAX_HANDSHAKES_PER_ADDRESS} connections to the controller listener that \
                             have not said who they are"
                        ));
                        continue;
                    }
                    let handshake = Arc::new(address);
                    handshakes.push(Arc::downgrade(&handshake));
                    let answer = move || {
                        manager.answer(stream, handshake);
                        drop(permit);
                    };
                    if let Err(error) = spawn_vital("link", answer) {
                        self.warn_once(format!("cannot start a thread for another node: {error}"));
                    }
                }
                Err(error) if error.kind() == ErrorKind::InvalidInput => return,
                Err(error) => {
                    self.warn_once(format!(
                        "cannot accept a connection from another node: {error}"
                    ));
                    thread::sleep(LAST_REDIAL_PAUSE);
                }
            }
        }
    }

    fn answer(&self, stream: TcpStream, handshake: Arc<IpAddr>) {
        let address = *handshake;
        let admit = |principal: &Principal| {
            self.admit(self.table().acls.as_ref(), (principal.clone(), address))
        };
        let accepted = self.handshaker.answer(stream, admit);
        drop(handshake);
        match accepted {
            Ok((transport, principal)) => {
                self.run(transport, None, Some((principal, address)));
            }
            Err(error) => {
                if self.report(&address.to_string(), &error) {
                    ErrorCounter::FailedAuthentication.increment();
                }
            }
        }
    }

    /// Any connected principal can pose as any node and send any command, so it needs ClusterAction.
    fn admit(
        &self,
        acls: Option<&Acls>,
        (principal, address): RemotePrincipal,
    ) -> Result<(), String> {
        let (config, requester) =
            (&self.config.access, Requester { principal: &principal, address });
        let is_allowed = || match acls {
            Some(acls) => {
                acls.rights(config, requester, Resource::Cluster).contains(Operation::ClusterAction)
            }
            None => config.is_super_user(principal.as_str()),
        };
        if !config.is_on() || is_allowed() {
            return Ok(());
        }
        Err(format!(
            "{} is denied ClusterAction on the cluster; list the nodes in super.users",
            Quoted(principal.as_str())
        ))
    }

    fn dial(&self, voter: &Voter) {
        let mut pause = FIRST_REDIAL_PAUSE;
        while !self.table().is_closed {
            let has_spoken = match connect(voter).map(|it| self.handshaker.call(it, &voter.host)) {
                Some(Ok(transport)) => self.run(transport, Some(voter.id), None),
                Some(Err(error)) => {
                    self.report(&host_and_port(&voter.host, voter.port), &error);
                    false
                }
                None => false,
            };
            pause = if has_spoken { FIRST_REDIAL_PAUSE } else { LAST_REDIAL_PAUSE.min(2 * pause) };
            thread::sleep(pause);
        }
    }

    /// Serves a connection until it ends. Returns whether the other node sent any message on it.
    fn run(
        &self,
        mut transport: Transport,
        dialled: Option<NodeId>,
        caller: Option<RemotePrincipal>,
    ) -> bool {
        if transport.finish_handshake(self.silence_timeout).is_err() {
            return false;
        }
        let (transport, (queue, queued)) =
            (Arc::new(transport), flume::bounded(MAX_QUEUED_ENVELOPES));
        let number = {
            let mut table = self.table();
            // The ACLs may have changed since the handshake.
            if table.is_closed
                || caller.clone().is_some_and(|it| self.admit(table.acls.as_ref(), it).is_err())
            {
                return false;
            }
            table.last_number += 1;
            let number = table.last_number;
            let transport = Arc::clone(&transport);
            table.connections.push(Connection {
                number,
                dialled,
                caller,
                peer: None,
                queue,
                transport,
            });
            number
        };
        let (writing, interval) =
            (Arc::clone(&transport), self.silence_timeout / KEEPALIVES_PER_TIMEOUT);
        let writer = spawn_vital("link", move || {
            let _ = write_frames(&writing, &queued, interval);
            let _ = writing.socket.shutdown(Shutdown::Both);
        });
        if let Some(node_id) = dialled {
            let _ = self.events.send(Event::ConnectionOpened(node_id));
        }
        let address =
            transport.socket.peer_addr().map(|address| address.ip().to_canonical().to_string());
        let Err(error) = writer.and_then(|_| self.read_frames(&transport, number));
        self.report(&address.unwrap_or_default(), &error);
        let _ = transport.socket.shutdown(Shutdown::Both);

        let mut table = self.table();
        let position = table.connections.iter().position(|connection| connection.number == number);
        let Some((node_id, _)) = position.and_then(|at| table.connections.remove(at).peer) else {
            return false;
        };
        let is_last = !table
            .connections
            .iter()
            .any(|connection| connection.peer.is_some_and(|(id, _)| id == node_id));
        drop(table);
        // A read timeout is not reported, since the node has its own timers for peers that send nothing.
        if is_last && !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) {
            let _ = self.events.send(Event::ConnectionClosed(node_id));
        }
        true
    }

    fn read_frames(
        &self,
        transport: &Transport,
        number: u64,
    ) -> io::Result<std::convert::Infallible> {
        let mut input = BufReader::new(transport);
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
                && let Some(connection) = self
                    .table()
                    .connections
                    .iter_mut()
                    .find(|connection| connection.number == number)
            {
                connection.peer = Some((envelope.from.node_id(), envelope.from_incarnation));
            }
            self.events.send(Event::Received(Box::new(envelope))).or(Err(ErrorKind::BrokenPipe))?;
        }
    }

    /// Logs why a connection has ended, unless the other end has simply gone. Returns whether it logged.
    fn report(&self, address: &str, error: &io::Error) -> bool {
        let is_noteworthy =
            matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::PermissionDenied);
        if is_noteworthy {
            self.warn_once(format!(
                "closed a connection of the metadata quorum with {address}: {error}"
            ));
        }
        is_noteworthy
    }

    /// Skips a repeat of the last warning, since the other end keeps retrying and would fill the log.
    fn warn_once(&self, text: String) {
        if std::mem::replace(&mut self.table().last_warning, text.clone()) != text {
            log_limited!(warn, "{text}");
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

fn write_frames(
    transport: &Transport,
    queued: &flume::Receiver<Envelope>,
    keepalive_interval: Duration,
) -> io::Result<()> {
    let mut output = BufWriter::new(transport);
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
