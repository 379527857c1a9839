//! The connections of one shard: taking them in, passing them on, and ending those that are idle,
//! abandoned, in the way, or a deleted user's.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use foldhash::HashMap;
use ringlog_api::{Client, Services};
use ringlog_common::error_counters::ErrorCounter;
use ringlog_common::log_limited;
use ringlog_metadata::Users;
use ringlog_runtime::sync::Notify;
use ringlog_runtime::{Stream, Unbound, spawn};
use ringlog_security::tls::TlsSession;
use ringlog_shard::{Mailboxes, Shard, Sharded};

use super::alarm::Alarm;
use super::channel::Channel;
use super::connection::Connection;
use super::connection_quotas::ConnectionPermit;
use super::disconnect::Disconnect;
use super::encrypted::Handshakes;
use super::frame_reader::{FrameReader, SharedBuffer};
use super::memory_pool::{MemoryAccount, MemoryPool, ShardMemory};

/// A sweep visits every connection, so sweeps are at least this far apart.
const SWEEP_INTERVAL_MIN: Duration = Duration::from_secs(1);

/// A connection on its way to a shard.
pub(super) struct IncomingConnection {
    pub(super) stream: Unbound,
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
    memory: Rc<ShardMemory>,
    buffer: Rc<SharedBuffer>,
    next_sweep: Rc<Alarm>,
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
    pub fn start(
        services: &Rc<Services>,
        pool: Arc<MemoryPool>,
        mailboxes: Mailboxes<Self>,
    ) -> Rc<Self> {
        let shard = &services.shard;
        let network = Rc::new(Self {
            shard: shard.clone(),
            services: services.clone(),
            mailboxes,
            memory: ShardMemory::new(pool),
            buffer: Rc::default(),
            next_sweep: Rc::default(),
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
                sweeping.next_sweep.rung(Instant::now() + SWEEP_INTERVAL_MIN).await;
                let now = Instant::now();
                sweeping.channels.borrow().values().for_each(|channel| channel.sweep(now));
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
        let stream = Stream::new(stream.into(), session);
        let client = Rc::new(client);
        let account = MemoryAccount::new(self.memory.clone());
        account.received(0, partial.len());
        let idle_max = self.shard.config().connections_max_idle_ms.map(Duration::from_millis);
        let channel =
            Rc::new(Channel::new(stream, account, &client, idle_max, self.next_sweep.clone()));
        let mut source = FrameReader::new(self.buffer.clone(), partial);

        self.channels.borrow_mut().insert(Rc::as_ptr(&channel), channel.clone());
        let departure = loop {
            let outcome = channel
                .run(pin!(async {
                    self.secure(&channel, &client).await?;
                    Connection::new(&self.services, &channel, &client, &mut source).serve().await
                }))
                .await;
            client.forget_favourite_shard();
            match outcome.map(|shard| (shard, channel.stream.socket().to_unbound())) {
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
            IncomingConnection { stream, session, client, partial: source.into_partial(), permit };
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
}
