//! The connections of one shard: taking them in, passing them on, and ending those that are idle,
//! abandoned, in the way, or a deleted user's.

use std::cell::RefCell;
use std::net::TcpStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use foldhash::HashMap;
use ringlog_api::{Client, Services};
use ringlog_common::error_counters::ErrorCounter;
use ringlog_common::log_limited;
use ringlog_metadata::Users;
use ringlog_runtime::sync::Notify;
use ringlog_runtime::{Socket, Stream, sleep, spawn};
use ringlog_security::tls::TlsSession;
use ringlog_shard::{Mailboxes, Shard, Sharded};

use super::channel::{Channel, Waiting};
use super::connection::Connection;
use super::connection_quotas::ConnectionPermit;
use super::disconnect::Disconnect;
use super::encrypted::Handshakes;
use super::frame_reader::{FrameReader, SharedBuffer};
use super::memory_pool::{MemoryAccount, MemoryPool};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// When memory for requests has run out, a connection that holds some of it may make no progress
/// for this long.
const STALL_MAX: Duration = Duration::from_secs(10);

/// Waits longer than this are checked for a client that has left, which nobody would notice until
/// the answer is written.
const LONG_WAIT: Duration = Duration::from_secs(2);

/// A connection on its way to a shard.
pub(super) struct IncomingConnection {
    pub(super) stream: TcpStream,
    /// Its TLS, if the previous shard has shaken hands.
    pub(super) session: Option<Box<TlsSession>>,
    pub(super) client: Client,
    /// The start of a frame, if the previous shard had read one.
    pub(super) partial: BytesMut,
    pub(super) permit: ConnectionPermit,
}

pub struct Network {
    shard: Rc<Shard>,
    services: Rc<Services>,
    mailboxes: Mailboxes<Self>,
    pool: Rc<MemoryPool>,
    buffer: SharedBuffer,
    handshakes: Handshakes,
    channels: RefCell<HashMap<*const Channel, Rc<Channel>>>,
    departure: Notify,
    /// As they were when the connections were last held against them.
    users: RefCell<Users>,
}

impl Sharded for Network {
    fn mailboxes(&self) -> &Mailboxes<Self> {
        &self.mailboxes
    }
}

impl Network {
    /// Makes the shard ready for connections.
    pub fn start(services: &Rc<Services>, mailboxes: Mailboxes<Self>) -> Rc<Self> {
        let shard = &services.shard;
        let pool_bytes = shard.config().queued_max_request_bytes / shard.count();
        let network = Rc::new(Self {
            shard: shard.clone(),
            services: services.clone(),
            mailboxes,
            pool: Rc::new(MemoryPool::new(pool_bytes)),
            buffer: SharedBuffer::default(),
            handshakes: Handshakes::new(),
            channels: RefCell::default(),
            departure: Notify::new(),
            users: RefCell::default(),
        });
        let watching = network.clone();
        shard.on_image(move |_, _| watching.close_those_of_deleted_users());
        let sweeping = network.clone();
        spawn(async move {
            loop {
                sleep(SWEEP_INTERVAL).await;
                sweeping.sweep();
            }
        });
        network
    }

    /// Ends every connection. The shard must be stopping, so that no more are taken in.
    pub async fn close(&self) {
        self.channels.borrow().values().for_each(|channel| channel.evict());
        self.departure.until(|| self.channels.borrow().is_empty()).await;
    }

    pub(super) fn register(self: &Rc<Self>, incoming: IncomingConnection) {
        let network = self.clone();
        spawn(async move {
            let peer = incoming.client.peer;
            match network.serve(incoming).await {
                Err(reason) if reason.is_noteworthy() => {
                    ErrorCounter::DroppedConnection.increment();
                    log_limited!(warn, "closed the connection from {peer}: {reason}");
                }
                _ => {}
            }
        });
    }

    async fn serve(&self, incoming: IncomingConnection) -> Result<(), Disconnect> {
        let IncomingConnection { stream, session, client, partial, permit } = incoming;
        // Its user may have been deleted while it was between two shards.
        if self.shard.is_stopping() || client.end_login_if_deleted(self.shard.image().users()) {
            return Err(Disconnect::Closed);
        }
        let stream = Stream::new(Socket::from_std(stream)?, session);
        let client = Rc::new(client);
        let channel = Rc::new(Channel::new(stream, MemoryAccount::new(self.pool.clone()), &client));
        channel.account.charge(partial.len());
        let mut reader = FrameReader::new(self.shard.config().socket_request_max_bytes, partial);

        self.channels.borrow_mut().insert(Rc::as_ptr(&channel), channel.clone());
        let departure = loop {
            if let Err(reason) = self.secure(&channel, &client).await {
                break Err(reason);
            }
            let connection =
                Connection::new(self.services.clone(), channel.clone(), client.clone());
            let outcome = connection.serve(&mut reader, &self.buffer).await;
            client.forget_favourite_shard();
            match outcome.map(|shard| (shard, channel.stream.socket().to_std())) {
                // A task that a handler started may still be looking at the client.
                Ok(_) if Rc::strong_count(&client) > 1 => continue,
                Ok((shard, Ok(stream))) => break Ok((shard, stream)),
                // With no descriptor to spare for the move, the connection stays.
                Ok((_, Err(_))) => continue,
                Err(_) if channel.is_late_to_log_in(Instant::now()) => {
                    break Err(Disconnect::SlowLogin);
                }
                Err(Disconnect::FrameSize(error)) if channel.login_deadline.get().is_some() => {
                    break Err(Disconnect::LargeBeforeLogin(error));
                }
                Err(reason) => break Err(reason),
            }
        };
        self.channels.borrow_mut().remove(&Rc::as_ptr(&channel));
        self.departure.notify();

        let (shard, stream) = departure.inspect_err(|_| channel.stream.take_leave())?;
        let session = channel.stream.take_session();
        let client = Rc::into_inner(client).expect("nothing else has the client");
        let incoming =
            IncomingConnection { stream, session, client, partial: reader.into_partial(), permit };
        self.post(shard, |network| network.register(incoming));
        Ok(())
    }

    /// Shakes hands, if the listener has TLS and that has not been done.
    async fn secure(&self, channel: &Channel, client: &Client) -> Result<(), Disconnect> {
        let Some(tls) = client.listener.tls.as_ref().filter(|_| !channel.stream.is_encrypted())
        else {
            return Ok(());
        };
        let outcome = Box::pin(self.handshakes.accept(&self.shard, channel, client, tls)).await;
        if outcome.as_ref().is_err_and(Disconnect::is_noteworthy) {
            ErrorCounter::FailedAuthentication.increment();
        }
        outcome.map(|principal| client.set_principal(principal))
    }

    fn close_those_of_deleted_users(&self) {
        let users = self.shard.image().users().clone();
        if self.users.replace(users.clone()).is_same_as(&users) {
            return;
        }
        for channel in self.channels.borrow().values() {
            if channel.client.upgrade().is_some_and(|client| client.end_login_if_deleted(&users)) {
                channel.evict();
            }
        }
    }

    fn sweep(&self) {
        let now = Instant::now();
        let idle_max = self.shard.config().connections_max_idle_ms.map(Duration::from_millis);
        for channel in self.channels.borrow().values() {
            let (what, waited) = channel.waiting(now);
            let in_the_way = self.pool.is_spent() && channel.account.holds_much();
            if in_the_way && what != Waiting::Memory && waited > STALL_MAX {
                log_limited!(
                    warn,
                    "closing a stalled connection: queued.max.request.bytes is used up"
                );
                channel.evict();
            } else if channel.is_late_to_log_in(now)
                || match what {
                    Waiting::Peer => idle_max.is_some_and(|idle_max| waited > idle_max),
                    Waiting::Answer => {
                        waited > LONG_WAIT && channel.stream.socket().peer_has_closed()
                    }
                    Waiting::Memory | Waiting::Quota => false,
                }
            {
                channel.evict();
            }
        }
    }
}
