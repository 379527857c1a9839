//! Addresses on the loopback interface, and frames on blocking sockets.

use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};

use ringlog_protocol::frame::{SIZE_BYTES, frame_size};

/// An address in 127.0.0.0/8 for one broker alone, so that while it is down no other test can take
/// its port, and no client that retries can reach another broker.
pub fn private_loopback_address() -> IpAddr {
    static BROKERS: AtomicU32 = AtomicU32::new(0);
    let (run, broker) = (std::process::id() % 8000 + 1, BROKERS.fetch_add(1, Ordering::Relaxed));
    Ipv4Addr::from_bits((127 << 24) + (run << 11) + broker + 1).into()
}

/// Ports that stay free, provided that `host` is a [`private_loopback_address`].
pub fn free_addresses<const N: usize>(host: IpAddr) -> [SocketAddr; N] {
    let held = [(); N].map(|()| TcpListener::bind((host, 0)).unwrap());
    held.each_ref().map(|listener| listener.local_addr().unwrap())
}

/// An address that refuses connections for as long as the socket, whose port it is, stays open.
pub fn refusing_address() -> (String, impl Sized) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (socket.local_addr().unwrap().to_string(), (socket, listener))
}

/// The next request or response, with its size in front.
pub fn read_frame(mut socket: &TcpStream) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; SIZE_BYTES];
    socket.read_exact(&mut frame)?;
    let size = frame_size(&frame, 1 << 30).map_err(io::Error::other)?;
    frame.resize(SIZE_BYTES + size.expect("the whole size was read"), 0);
    socket.read_exact(&mut frame[SIZE_BYTES..]).map(|()| frame)
}
