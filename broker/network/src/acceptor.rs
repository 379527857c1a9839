//! Listening sockets. Each has a thread that blocks in `accept` and deals connections out to the
//! shards in turn, so that a shard which is busy or stuck keeps no client from the others. A lone
//! shard accepts by itself, which saves two wakes for each connection.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bytes::BytesMut;
use nix::sys::socket::{Backlog, Shutdown, listen, setsockopt, shutdown, sockopt};
use ringlog_api::Client;
use ringlog_common::error_counters::ErrorCounter;
use ringlog_common::log_limited;
use ringlog_config::{BrokerConfig, Listener};
use ringlog_runtime::{BlockingListener, Unbound, sleep, spawn, yield_now};
use ringlog_shard::{Mailbox, Node};

use super::connection_quotas::{ConnectionQuotas, ListenerQuota};
use super::network::{IncomingConnection, Network};

/// The pause after a failed accept. The usual cause, no descriptor left, does not pass at once.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// How many connections a lone shard accepts before its other tasks get a turn.
const ACCEPTS_PER_TURN: usize = 64;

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
    socket: TcpListener,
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
        let accepting = socket.try_clone()?;
        let quota = ListenerQuota::new(&listener, &node, quotas);
        let admission = Admission { listener: Arc::new(listener), node, quota };
        if let [only] = &shards[..] {
            let (report, started) = mpsc::channel();
            only.post(move |network| {
                let serve = |socket| spawn(accept_on_shard(socket, admission, network.clone()));
                let _ = report.send(ringlog_runtime::Listener::new(accepting).map(serve));
            });
            started.recv().map_err(io::Error::other)??;
            return Ok(Self { socket, thread: None });
        }
        let accepting = BlockingListener::new(accepting)?;
        let thread = thread::Builder::new()
            .name("acceptor".to_owned())
            .spawn(move || accept_for_shards(&accepting, &admission, &shards))?;
        Ok(Self { socket, thread: Some(thread) })
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        // This makes the waiting accept fail with EINVAL.
        let _ = shutdown(self.socket.as_raw_fd(), Shutdown::Both);
        self.thread.take().map(JoinHandle::join);
    }
}

fn accept_for_shards(
    socket: &BlockingListener,
    admission: &Admission,
    shards: &[Mailbox<Network>],
) {
    let mut turns = shards.iter().cycle();
    while let Some((pause, incoming)) = admission.decide(socket.accept()) {
        thread::sleep(pause);
        if let Some(incoming) = incoming {
            let mailbox = turns.next().expect("there is at least one shard");
            mailbox.post(|network| network.register(incoming));
        }
    }
}

async fn accept_on_shard(
    socket: ringlog_runtime::Listener,
    admission: Admission,
    network: Rc<Network>,
) {
    let mut count = 0;
    while let Some((pause, incoming)) = admission.decide(socket.accept().await) {
        if !pause.is_zero() {
            sleep(pause).await;
        }
        incoming.into_iter().for_each(|incoming| network.register(incoming));
        count += 1;
        if count % ACCEPTS_PER_TURN == 0 {
            yield_now().await;
        }
    }
}

/// Who may connect to one listener.
struct Admission {
    listener: Arc<Listener>,
    node: Arc<Node>,
    quota: ListenerQuota,
}

impl Admission {
    /// How long to pause, and the connection to serve after that. `None` once the socket is shut down.
    fn decide(
        &self,
        accepted: io::Result<(Unbound, SocketAddr)>,
    ) -> Option<(Duration, Option<IncomingConnection>)> {
        Some(match accepted {
            // The shards may be stuck on a disk that hangs, and a client that is turned away asks another broker.
            Ok(_) if self.node.controller.is_cut_off() => (Duration::ZERO, None),
            Ok((stream, peer)) => match self.admit(stream, peer) {
                None => (Duration::ZERO, None),
                incoming => (self.quota.pause(), incoming),
            },
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return None,
            Err(error) => {
                log_limited!(warn, "cannot accept a connection on {}: {error}", self.listener.name);
                (RETRY_PAUSE, None)
            }
        })
    }

    fn admit(&self, stream: Unbound, peer: SocketAddr) -> Option<IncomingConnection> {
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        let refuse = |limit| {
            ErrorCounter::RefusedConnection.increment();
            log_limited!(warn, "refused a connection from {peer}: {limit} is reached");
        };
        let permit = self.quota.acquire(peer.ip()).map_err(refuse).ok()?;
        Some(IncomingConnection {
            stream,
            session: None,
            client: Client::new(self.listener.clone(), peer),
            partial: BytesMut::new(),
            permit,
        })
    }
}
