//! Listening sockets. Each has a thread that blocks in `accept` and deals connections out to the
//! shards in turn: glommio's own listener shares its port silently with any other broker, and loses
//! connections when an accept is cancelled.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bytes::BytesMut;
use nix::sys::socket::{Backlog, Shutdown, listen, setsockopt, shutdown, sockopt};
use ringlog_api::Client;
use ringlog_common::error_counters::ErrorCounter;
use ringlog_common::log_limited;
use ringlog_config::{BrokerConfig, Listener};
use ringlog_shard::{Mailbox, Node};

use super::connection_quotas::{ConnectionQuotas, ListenerQuota};
use super::network::{IncomingConnection, Network};

/// The pause after a failed accept. The usual cause, no descriptor left, does not pass at once.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Binds `listener`, and puts the port that it got in place of each 0.
pub fn bind(listener: &mut Listener, config: &BrokerConfig) -> io::Result<TcpListener> {
    let socket = bind_address(&listener.host, listener.port)?;
    listen(&socket, Backlog::MAXALLOWABLE)?;
    // Accepted sockets inherit these.
    setsockopt(&socket, sockopt::KeepAlive, &true)?;
    if let Some(bytes) = config.socket_send_buffer_bytes {
        setsockopt(&socket, sockopt::SndBuf, &bytes)?;
    }
    if let Some(bytes) = config.socket_receive_buffer_bytes {
        setsockopt(&socket, sockopt::RcvBuf, &bytes)?;
    }
    listener.port = socket.local_addr()?.port();
    if listener.advertised_port == 0 {
        listener.advertised_port = listener.port;
    }
    Ok(socket)
}

pub fn bind_address(host: &str, port: u16) -> io::Result<TcpListener> {
    match host {
        // The IPv6 wildcard takes IPv4 too; the second is for a machine without IPv6.
        "" => TcpListener::bind(("::", port)).or_else(|_| TcpListener::bind(("0.0.0.0", port))),
        // Of a name's addresses only one is tried, or a taken port would go unnoticed.
        host => TcpListener::bind(preferred_address(host, port)?),
    }
}

/// IPv4 before IPv6, as Kafka's JVM chooses.
fn preferred_address(host: &str, port: u16) -> io::Result<SocketAddr> {
    let addresses = std::net::ToSocketAddrs::to_socket_addrs(&(host, port))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| io::ErrorKind::AddrNotAvailable.into())
}

/// Accepts connections until it is dropped.
pub struct Acceptor {
    socket: Arc<TcpListener>,
    thread: Option<JoinHandle<()>>,
}

impl Acceptor {
    pub fn start(
        socket: TcpListener,
        listener: Listener,
        node: Arc<Node>,
        quotas: &Arc<ConnectionQuotas>,
        shards: Vec<Mailbox<Network>>,
    ) -> io::Result<Self> {
        let socket = Arc::new(socket);
        let accepting = socket.clone();
        let listener_quota = ListenerQuota::new(&listener, &node, quotas);
        let thread = thread::Builder::new().name("acceptor".to_owned()).spawn(move || {
            accept(&accepting, &Arc::new(listener), &node, &listener_quota, &shards)
        })?;
        Ok(Self { socket, thread: Some(thread) })
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        // This makes the blocked accept fail with EINVAL.
        let _ = shutdown(self.socket.as_raw_fd(), Shutdown::Both);
        self.thread.take().map(JoinHandle::join);
    }
}

fn accept(
    socket: &TcpListener,
    listener: &Arc<Listener>,
    node: &Node,
    listener_quota: &ListenerQuota,
    shards: &[Mailbox<Network>],
) {
    let mut turns = shards.iter().cycle();
    loop {
        match socket.accept() {
            // The shards may be stuck on a disk that hangs, and a client that is turned away asks another broker.
            Ok(_) if node.controller.is_cut_off() => {}
            Ok((stream, peer)) => {
                let Some(incoming) = admit(stream, peer, listener, listener_quota) else {
                    continue;
                };
                thread::sleep(listener_quota.pause());
                let mailbox = turns.next().expect("there is at least one shard");
                mailbox.post(|network| network.register(incoming));
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(error) => {
                log_limited!(warn, "cannot accept a connection on {}: {error}", listener.name);
                thread::sleep(RETRY_PAUSE);
            }
        }
    }
}

fn admit(
    stream: TcpStream,
    peer: SocketAddr,
    listener: &Arc<Listener>,
    listener_quota: &ListenerQuota,
) -> Option<IncomingConnection> {
    let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
    let refuse = |limit| {
        ErrorCounter::RefusedConnection.increment();
        log_limited!(warn, "refused a connection from {peer}: {limit} is reached");
    };
    let permit = listener_quota.acquire(peer.ip()).map_err(refuse).ok()?;
    Some(IncomingConnection {
        stream,
        session: None,
        client: Client::new(listener.clone(), peer),
        partial: BytesMut::new(),
        permit,
    })
}
