//! A TCP proxy in front of a broker, in which a test delays, changes or drops Kafka's frames.

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use ringlog_protocol::ApiKey;
use ringlog_protocol::frame::{RequestHeader, SIZE_BYTES, correlation_id};

use crate::net::read_frame;
use crate::wait::eventually;

/// What becomes of a request.
pub enum Action {
    Forward,
    /// The client gets this frame, and the broker nothing.
    Respond(Vec<u8>),
    /// The connection is closed, and the broker gets nothing.
    LoseRequest,
    /// The connection is closed, but the broker still gets the request.
    LoseResponse,
}

/// The faults of a proxy. Frames have their size in front. While a method runs, its connection
/// stalls in that direction.
pub trait Interceptor: Send + Sync + 'static {
    fn on_request(&self, key: ApiKey, frame: &mut Vec<u8>) -> Action;

    fn on_response(&self, _key: ApiKey, _frame: &mut [u8]) {}

    /// Whether a client's connection stays open when the broker closes its own, until a request
    /// has to be forwarded.
    fn hides_disconnects(&self) -> bool {
        false
    }
}

/// It accepts connections until it is dropped.
pub struct Proxy<I> {
    pub address: SocketAddr,
    pub faults: Arc<I>,
    broker: Arc<Mutex<Option<SocketAddr>>>,
}

impl<I: Interceptor> Proxy<I> {
    /// It closes every connection until it is told where to [forward](Self::forward_to) them.
    pub fn start(host: impl Into<IpAddr>, faults: I) -> Self {
        let listener = TcpListener::bind((host.into(), 0)).unwrap();
        let address = listener.local_addr().unwrap();
        let proxy = Self { address, faults: Arc::new(faults), broker: Arc::default() };
        let (faults, broker) = (Arc::clone(&proxy.faults), Arc::downgrade(&proxy.broker));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(broker) = broker.upgrade() else { return };
                let (Some(broker), faults) = (*broker.lock().unwrap(), Arc::clone(&faults)) else {
                    continue;
                };
                thread::spawn(move || relay(&client, &TcpStream::connect(broker)?, &*faults));
            }
        });
        proxy
    }

    /// Applies to new connections.
    pub fn forward_to(&self, broker: Option<SocketAddr>) {
        *self.broker.lock().unwrap() = broker;
    }

    /// The broker's `advertised.listeners`, which sends its clients here.
    pub fn listener(&self) -> String {
        format!("PLAINTEXT://{}", self.address)
    }
}

impl<I> Drop for Proxy<I> {
    fn drop(&mut self) {
        // The accepting thread wakes, and finds that the proxy is gone.
        self.broker = Arc::default();
        let _ = TcpStream::connect(self.address);
    }
}

fn relay(
    mut client: &TcpStream,
    mut broker: &TcpStream,
    faults: &impl Interceptor,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    let in_flight = &Mutex::new(HashMap::new());
    let is_idle = || in_flight.lock().unwrap().is_empty();
    let mut relay_response = move || {
        let mut frame = read_frame(broker)?;
        let id = correlation_id(&frame[SIZE_BYTES..]).unwrap();
        let key = in_flight.lock().unwrap()[&id];
        faults.on_response(key, &mut frame);
        client.write_all(&frame).map(|()| in_flight.lock().unwrap().remove(&id))
    };
    let mut relay_request = move || {
        let mut frame = read_frame(client)?;
        let RequestHeader { api_key, correlation_id, .. } =
            RequestHeader::decode(&frame[SIZE_BYTES..]).unwrap();
        let action = faults.on_request(api_key, &mut frame);
        if let Action::Respond(response) = action {
            eventually("the earlier requests are answered", is_idle);
            return client.write_all(&response).map(|()| true);
        }
        if !matches!(action, Action::Forward) {
            client.shutdown(Shutdown::Both)?;
        }
        if !matches!(action, Action::LoseRequest) {
            in_flight.lock().unwrap().insert(correlation_id, api_key);
            broker.write_all(&frame)?;
        }
        Ok(matches!(action, Action::Forward))
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            while relay_response().is_ok() {}
            let _ = broker.shutdown(Shutdown::Write);
            if !(faults.hides_disconnects() && is_idle()) {
                let _ = client.shutdown(Shutdown::Both);
            }
        });
        while relay_request().unwrap_or(false) {}
        broker.shutdown(Shutdown::Write)
    })
}
