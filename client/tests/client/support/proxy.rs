//! A TCP proxy in front of a broker that can hold back produce requests, lose their answers, or
//! make the broker seem older.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

const PRODUCE_KEY: [u8; 2] = [0, 0];
const FEATURE: &[u8] = b"transaction.version";

#[derive(Default)]
struct Plan {
    broker: Option<SocketAddr>,
    is_holding: bool,
    cut_every: Option<usize>,
    produce_count: usize,
    hides_feature: bool,
    is_stopped: bool,
}

#[derive(Default)]
struct Control {
    plan: Mutex<Plan>,
    changed: Condvar,
}

pub struct Proxy {
    pub address: SocketAddr,
    control: Arc<Control>,
}

impl Proxy {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), control: Arc::default() };
        let control = proxy.control.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if control.plan.lock().unwrap().is_stopped {
                    return;
                }
                let control = control.clone();
                thread::spawn(move || relay(&client, &control));
            }
        });
        proxy
    }

    pub fn forward_to(&self, broker: Option<SocketAddr>) {
        self.plan().broker = broker;
    }

    /// While on, a connection stalls at its next produce request.
    pub fn hold_produce_requests(&self, is_holding: bool) {
        self.plan().is_holding = is_holding;
    }

    /// Hangs up on the client at every `count`th produce request, which the broker still gets.
    pub fn lose_every_nth_answer(&self, count: usize) {
        self.plan().cut_every = Some(count);
    }

    /// Makes clients use the first generation of the transaction protocol.
    pub fn hide_transaction_version(&self) {
        self.plan().hides_feature = true;
    }

    pub fn produce_count(&self) -> usize {
        self.plan().produce_count
    }

    fn plan(&self) -> MutexGuard<'_, Plan> {
        let plan = self.control.plan.lock().unwrap();
        self.control.changed.notify_all();
        plan
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        *self.plan() = Plan { is_stopped: true, ..Plan::default() };
        // Wakes the accepting thread.
        let _ = TcpStream::connect(self.address);
    }
}

fn relay(client: &TcpStream, control: &Control) -> io::Result<()> {
    let address = control.plan.lock().unwrap().broker.ok_or(io::ErrorKind::NotConnected)?;
    let broker = &TcpStream::connect(address)?;
    client.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = relay_responses(broker, client, control);
            client.shutdown(Shutdown::Both)
        });
        let _ = relay_requests(client, broker, control);
        broker.shutdown(Shutdown::Write)
    })
}

fn read_frame(mut socket: &TcpStream) -> io::Result<Vec<u8>> {
    let mut size = [0; 4];
    socket.read_exact(&mut size)?;
    let mut frame = size.to_vec();
    frame.resize(4 + u32::from_be_bytes(size) as usize, 0);
    socket.read_exact(&mut frame[4..])?;
    Ok(frame)
}

fn relay_responses(
    broker: &TcpStream,
    mut client: &TcpStream,
    control: &Control,
) -> io::Result<()> {
    loop {
        let mut frame = read_frame(broker)?;
        if control.plan.lock().unwrap().hides_feature {
            while let Some(start) = frame.windows(FEATURE.len()).position(|bytes| bytes == FEATURE)
            {
                frame[start] = b'x';
            }
        }
        client.write_all(&frame)?;
    }
}

fn relay_requests(client: &TcpStream, mut broker: &TcpStream, control: &Control) -> io::Result<()> {
    loop {
        let frame = read_frame(client)?;
        if frame[4..].starts_with(&PRODUCE_KEY) {
            let mut plan = control.plan.lock().unwrap();
            plan.produce_count += 1;
            let cuts = plan.cut_every.is_some_and(|nth| plan.produce_count.is_multiple_of(nth));
            drop(control.changed.wait_while(plan, |plan| plan.is_holding));
            if cuts {
                client.shutdown(Shutdown::Both)?;
                return broker.write_all(&frame);
            }
        }
        broker.write_all(&frame)?;
    }
}
