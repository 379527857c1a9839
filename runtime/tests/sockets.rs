//! Sockets never block their executor, and miss no event.

use std::cell::Cell;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use ringlog_runtime::{Executor, Socket, block_on, sleep, spawn, timeout, yield_now};

const PATIENCE: Duration = Duration::from_secs(30);

async fn pair() -> (Socket, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let socket = Socket::connect("127.0.0.1", port, Duration::from_secs(30)).await.unwrap();
    (socket, listener.accept().unwrap().0)
}

#[test]
fn sendfile_to_a_stalled_reader_leaves_other_tasks_running_and_loses_no_byte() {
    let content: Vec<u8> = (0..32_u32 << 20).map(|index| (index % 251) as u8).collect();
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&content).unwrap();
    let length = content.len();
    let received = block_on(async {
        let (socket, mut peer) = pair().await;
        let sent = Rc::new(Cell::new(0));
        let progress = sent.clone();
        spawn(async move {
            while sent.get() < length {
                let count = socket.sendfile(&file, sent.get() as u64, length - sent.get()).await;
                sent.set(sent.get() + count.unwrap());
            }
        });
        sleep(Duration::from_millis(20)).await;
        assert!(progress.get() < length, "the socket should have filled up");
        ringlog_runtime::unblock(move || {
            let mut received = vec![0; length];
            peer.read_exact(&mut received).unwrap();
            received
        })
        .await
    });
    assert!(received.unwrap() == content);
}

#[test]
fn a_read_after_an_abandoned_one_gets_the_data() {
    let executor = Executor::spawn("test", None, || async {
        let (socket, mut peer) = pair().await;
        let mut buffer = BytesMut::with_capacity(16);
        assert!(timeout(Duration::from_millis(5), socket.read(&mut buffer)).await.is_err());
        peer.write_all(b"late").unwrap();
        socket.read(&mut buffer).await.unwrap();
        assert!(!socket.peer_has_closed());
        drop(peer);
        assert_eq!(socket.read(&mut buffer).await.unwrap(), 0);
        assert!(socket.peer_has_closed());
        buffer
    });
    assert_eq!(executor.unwrap().join().unwrap(), &b"late"[..]);
}

#[test]
fn the_end_of_a_stream_is_seen_when_it_arrives_with_the_last_bytes() {
    block_on(async {
        let (socket, mut peer) = pair().await;
        let mut buffer = BytesMut::with_capacity(16);
        assert!(timeout(Duration::from_millis(1), socket.read(&mut buffer)).await.is_err());
        peer.write_all(b"last").unwrap();
        drop(peer);
        assert_eq!(socket.read(&mut buffer).await.unwrap(), 4);
        assert_eq!(timeout(PATIENCE, socket.read(&mut buffer)).await.unwrap().unwrap(), 0);
    })
    .unwrap();
}

#[test]
fn more_sockets_than_the_ring_has_entries_are_all_served_and_closed() {
    block_on(async {
        let mut peers = Vec::new();
        for _ in 0..300 {
            let (socket, peer) = pair().await;
            peers.push(peer);
            spawn(async move {
                let mut buffer = BytesMut::with_capacity(16);
                socket.read(&mut buffer).await.unwrap();
                socket.write_all(&buffer).await.unwrap();
            });
        }
        peers.iter_mut().for_each(|peer| peer.write_all(b"echo").unwrap());
        let read_all = |mut peer: TcpStream| {
            let mut text = String::new();
            peer.set_read_timeout(Some(PATIENCE)).unwrap();
            peer.read_to_string(&mut text).unwrap();
            assert_eq!(text, "echo");
        };
        ringlog_runtime::unblock(move || peers.into_iter().for_each(read_all)).await;
    })
    .unwrap();
}

#[test]
fn a_socket_that_is_dropped_with_an_event_pending_is_closed() {
    let (closed, result) = std::sync::mpsc::channel();
    let main = || async {
        let (socket, mut peer) = pair().await;
        let mut buffer = BytesMut::with_capacity(16);
        assert!(timeout(Duration::from_millis(1), socket.read(&mut buffer)).await.is_err());
        peer.write_all(b"unread").unwrap();
        peer
    };
    let executor = Executor::spawn("test", None, main).unwrap();
    std::thread::spawn(move || closed.send(executor.join().unwrap().read(&mut [0])));
    let error = result.recv_timeout(PATIENCE).unwrap().unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
}

#[test]
fn all_ready_sockets_are_served_in_the_same_round_beside_a_busy_task() {
    const COUNT: usize = 300;
    block_on(async {
        let (served, mut peers) = (Rc::new(Cell::new(0)), Vec::new());
        for _ in 0..COUNT {
            let ((socket, peer), served) = (pair().await, served.clone());
            peers.push(peer);
            spawn(async move {
                socket.read(&mut BytesMut::new()).await.unwrap();
                served.update(|count| count + 1);
            });
        }
        sleep(Duration::from_millis(5)).await;
        peers.iter_mut().for_each(|peer| peer.write_all(b"!").unwrap());
        // Loopback may deliver a little later.
        std::thread::sleep(Duration::from_millis(100));
        while served.get() == 0 {
            yield_now().await;
        }
        assert_eq!(served.get(), COUNT);
    })
    .unwrap();
}
