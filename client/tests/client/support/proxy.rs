//! A TCP proxy in front of a broker that can hold back produce requests, or lose their answers.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

const PRODUCE_KEY: [u8; 2] = [0, 0];

#[derive(Default)]
struct Plan {
    broker: Option<SocketAddr>,
    is_holding: bool,
    cut_every: Option<usize>,
    produce_count: usize,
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
            let _ = io::copy(&mut &*broker, &mut &*client);
            client.shutdown(Shutdown::Both)
        });
        let _ = relay_requests(client, broker, control);
        broker.shutdown(Shutdown::Write)
    })
}

fn relay_requests(
    mut client: &TcpStream,
    mut broker: &TcpStream,
    control: &Control,
) -> io::Result<()> {
    loop {
        let mut size = [0; 4];
        client.read_exact(&mut size)?;
        let mut frame = size.to_vec();
        frame.resize(4 + u32::from_be_bytes(size) as usize, 0);
        client.read_exact(&mut frame[4..])?;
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
