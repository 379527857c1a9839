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
use ringlog_security::tls::Session;
use ringlog_shard::{Mailboxes, Shard, Sharded};

use super::budget::{Account, Budget};
use super::connection::Connection;
use super::encrypted::Handshakes;
use super::hangup::Hangup;
use super::inbox::{Inbox, SharedBuffer};
use super::link::{Link, Waiting};
use super::seats::Seat;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// When memory for requests has run out, a connection that holds some of it may make no progress
/// for this long.
const STALL_MAX: Duration = Duration::from_secs(10);

/// Waits longer than this are checked for a client that has left, which nobody would notice until
/// the answer is written.
const LONG_WAIT: Duration = Duration::from_secs(2);

/// A connection on its way to a shard.
pub(super) struct Arrival {
    pub(super) stream: TcpStream,
    /// Its TLS, if the previous shard has shaken hands.
    pub(super) session: Option<Box<Session>>,
    pub(super) client: Client,
    /// The start of a frame, if the previous shard had read one.
    pub(super) partial: BytesMut,
    pub(super) seat: Seat,
}

pub struct Network {
    shard: Rc<Shard>,
    services: Rc<Services>,
    mailboxes: Mailboxes<Self>,
    budget: Rc<Budget>,
    buffer: SharedBuffer,
    handshakes: Handshakes,
    links: RefCell<HashMap<*const Link, Rc<Link>>>,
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
        let budget_bytes = shard.config().queued_max_request_bytes / shard.count();
        let network = Rc::new(Self {
            shard: shard.clone(),
            services: services.clone(),
            mailboxes,
            budget: Rc::new(Budget::new(budget_bytes)),
            buffer: SharedBuffer::default(),
            handshakes: Handshakes::new(),
            links: RefCell::default(),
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
        self.links.borrow().values().for_each(|link| link.evict());
        self.departure.until(|| self.links.borrow().is_empty()).await;
    }

    pub(super) fn take_in(self: &Rc<Self>, arrival: Arrival) {
        let network = self.clone();
        spawn(async move {
            let peer = arrival.client.peer;
            match network.serve(arrival).await {
                Err(hangup) if hangup.is_noteworthy() => {
                    ErrorCounter::DroppedConnection.increment();
                    log_limited!(warn, "closed the connection from {peer}: {hangup}");
                }
                _ => {}
            }
        });
    }

    async fn serve(&self, arrival: Arrival) -> Result<(), Hangup> {
        let Arrival { stream, session, client, partial, seat } = arrival;
        // Its user may have been deleted while it was between two shards.
        if self.shard.is_stopping() || client.end_login_if_deleted(self.shard.image().users()) {
            return Err(Hangup::Closed);
        }
        let stream = Stream::new(Socket::from_std(stream)?, session);
        let client = Rc::new(client);
        let link = Rc::new(Link::new(stream, Account::new(self.budget.clone()), &client));
        link.account.charge(partial.len());
        let mut inbox = Inbox::new(self.shard.config().socket_request_max_bytes, partial);

        self.links.borrow_mut().insert(Rc::as_ptr(&link), link.clone());
        let departure = loop {
            if let Err(hangup) = self.secure(&link, &client).await {
                break Err(hangup);
            }
            let connection = Connection::new(self.services.clone(), link.clone(), client.clone());
            let outcome = connection.serve(&mut inbox, &self.buffer).await;
            client.forget_favourite_shard();
            match outcome.map(|shard| (shard, link.stream.socket().to_std())) {
                // A task that a handler started may still be looking at the client.
                Ok(_) if Rc::strong_count(&client) > 1 => continue,
                Ok((shard, Ok(stream))) => break Ok((shard, stream)),
                // With no descriptor to spare for the move, the connection stays.
                Ok((_, Err(_))) => continue,
                Err(_) if link.is_late_to_log_in(Instant::now()) => break Err(Hangup::SlowLogin),
                Err(Hangup::FrameSize(error)) if link.login_deadline.get().is_some() => {
                    break Err(Hangup::LargeBeforeLogin(error));
                }
                Err(hangup) => break Err(hangup),
            }
        };
        self.links.borrow_mut().remove(&Rc::as_ptr(&link));
        self.departure.notify();

        let (shard, stream) = departure.inspect_err(|_| link.stream.take_leave())?;
        let session = link.stream.take_session();
        let client = Rc::into_inner(client).expect("nothing else has the client");
        let arrival = Arrival { stream, session, client, partial: inbox.into_partial(), seat };
        self.post(shard, |network| network.take_in(arrival));
        Ok(())
    }

    /// Shakes hands, if the listener has TLS and that has not been done.
    async fn secure(&self, link: &Link, client: &Client) -> Result<(), Hangup> {
        let Some(tls) = client.listener.tls.as_ref().filter(|_| !link.stream.is_encrypted()) else {
            return Ok(());
        };
        let outcome = Box::pin(self.handshakes.accept(&self.shard, link, client, tls)).await;
        if outcome.as_ref().is_err_and(Hangup::is_noteworthy) {
            ErrorCounter::FailedAuthentication.increment();
        }
        outcome.map(|principal| client.set_principal(principal))
    }

    fn close_those_of_deleted_users(&self) {
        let users = self.shard.image().users().clone();
        if self.users.replace(users.clone()).is_same_as(&users) {
            return;
        }
        for link in self.links.borrow().values() {
            if link.client.upgrade().is_some_and(|client| client.end_login_if_deleted(&users)) {
                link.evict();
            }
        }
    }

    fn sweep(&self) {
        let now = Instant::now();
        let idle_max = self.shard.config().connections_max_idle_ms.map(Duration::from_millis);
        for link in self.links.borrow().values() {
            let (what, waited) = link.waiting(now);
            let in_the_way = self.budget.is_spent() && link.account.holds_much();
            if in_the_way && what != Waiting::Memory && waited > STALL_MAX {
                log_limited!(
                    warn,
                    "closing a stalled connection: queued.max.request.bytes is used up"
                );
                link.evict();
            } else if link.is_late_to_log_in(now)
                || match what {
                    Waiting::Peer => idle_max.is_some_and(|idle_max| waited > idle_max),
                    Waiting::Answer => waited > LONG_WAIT && link.stream.socket().peer_has_closed(),
                    Waiting::Memory | Waiting::Quota => false,
                }
            {
                link.evict();
            }
        }
    }
}
