//! A broker that passes for Kafka 2.2: a relay in front of it offers only the versions of that time, which have no topic
//! ids. It can make one batch look damaged, or like a message from before format 2, and play a leader that is cut off.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ringlog_protocol::ApiKey;
use ringlog_protocol::batch::{BatchHeader, HEADER_BYTES};
use ringlog_protocol::messages::join_group::{JoinGroupRequest, JoinGroupRequestProtocol};

use super::*;

const HIGHEST_VERSIONS: [(ApiKey, u8); 5] = [
    (ApiKey::LIST_GROUPS, 2),
    (ApiKey::DESCRIBE_GROUPS, 2),
    (ApiKey::FETCH, 10),
    (ApiKey::LIST_OFFSETS, 5),
    (ApiKey::METADATA, 7),
];

/// Where the list begins in an ApiVersions response of version 0, size included.
const VERSIONS_AT: usize = 14;
const MAGIC_AT: usize = 16;

#[derive(Clone, Default)]
pub(super) struct Relay {
    aged: Arc<Mutex<Option<BatchHeader>>>,
    damaged: Arc<Mutex<Option<BatchHeader>>>,
    is_cut_off: Arc<AtomicBool>,
    has_answered_alone: Arc<AtomicBool>,
}

impl Relay {
    /// Links are sent on to the relay by the source's metadata. The pair's own connection goes past it.
    pub(super) fn start() -> (Self, Pair) {
        let mut source = Broker::unstarted(&[
            ("offsets.topic.num.partitions", "2"),
            ("group.initial.rebalance.delay.ms", "0"),
        ]);
        let listener = TcpListener::bind(source.address()).unwrap();
        source.set(
            "advertised.listeners",
            &format!("PLAINTEXT://{}", listener.local_addr().unwrap()),
        );
        let held = TcpListener::bind(source.address()).unwrap();
        let behind = held.local_addr().unwrap();
        drop(held);
        source.set("listeners", &format!("PLAINTEXT://{behind}"));
        source.launch();

        let (relay, front) = (Self::default(), listener.local_addr().unwrap());
        let serving = relay.clone();
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let relay = serving.clone();
                thread::spawn(move || relay.serve(client, behind));
            }
        });
        (relay, Pair { front, ..Pair::from(source) })
    }

    /// From now on the batch with this header is sent as a compressed message of format 1.
    pub(super) fn age(&self, batch: BatchHeader) {
        *self.aged.lock().unwrap() = Some(batch);
    }

    /// From now on the batch with this header, and no other, is sent with a wrong byte.
    pub(super) fn damage(&self, batch: Option<BatchHeader>) {
        *self.damaged.lock().unwrap() = batch;
    }

    /// From now on every fetch is told that there is nothing new. Returns when one has been.
    pub(super) fn cut_off(&self) {
        self.is_cut_off.store(true, Ordering::Relaxed);
        eventually("a fetch is answered", || self.has_answered_alone.load(Ordering::Relaxed));
    }

    fn serve(&self, mut client: TcpStream, behind: SocketAddr) -> io::Result<()> {
        let mut broker = TcpStream::connect(behind)?;
        client.set_nodelay(true)?;
        loop {
            let request = read_frame(&mut client)?;
            let key = ApiKey(i16::from_be_bytes([request[4], request[5]]));
            if key == ApiKey::FETCH && self.is_cut_off.load(Ordering::Relaxed) {
                thread::sleep(Duration::from_millis(100));
                // The size, the correlation id, and zeroes for the throttle time, error, session and topics.
                client.write_all(&[&18_i32.to_be_bytes(), &request[8..12], &[0; 14]].concat())?;
                self.has_answered_alone.store(true, Ordering::Relaxed);
                continue;
            }
            broker.write_all(&request)?;
            let mut response = read_frame(&mut broker)?;
            match key {
                ApiKey::API_VERSIONS => lower_versions(&mut response),
                ApiKey::FETCH => self.alter_batches(&mut response),
                _ => {}
            }
            client.write_all(&response)?;
        }
    }

    fn alter_batches(&self, response: &mut [u8]) {
        let [aged, damaged] = [&self.aged, &self.damaged].map(|header| {
            let header = (*header.lock().unwrap())?;
            Some((header, response.windows(HEADER_BYTES).position(|it| it == header.as_bytes())?))
        });
        if let Some((damaged, at)) = damaged {
            response[at + damaged.size_bytes() - 2] ^= 1;
        }
        if let Some((aged, at)) = aged {
            response[at..][..8].copy_from_slice(&aged.last_offset().0.to_be_bytes());
            response[at + MAGIC_AT] = 1;
        }
    }
}

/// Each entry is a key, a lowest and a highest version.
fn lower_versions(response: &mut [u8]) {
    for entry in response[VERSIONS_AT..].chunks_exact_mut(6) {
        let key = ApiKey(i16::from_be_bytes([entry[0], entry[1]]));
        if let Some((_, highest)) = HIGHEST_VERSIONS.iter().find(|(lowered, _)| *lowered == key) {
            entry[5] = *highest;
        }
    }
}

fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut size = [0; 4];
    stream.read_exact(&mut size)?;
    let mut frame = size.to_vec();
    frame.resize(4 + u32::from_be_bytes(size) as usize, 0);
    stream.read_exact(&mut frame[4..]).map(|()| frame)
}

#[test]
fn a_promotion_finds_the_members_of_groups_that_are_listed_without_a_state() {
    let (_relay, mut pair) = Relay::start();
    let topic = pair.there.create_topic("orders", 1, &[]);
    for group_id in ["running", "stopped"] {
        commit(pair.front, group_id, &topic, 0, 0);
    }
    let join = JoinGroupRequest {
        group_id: "running".into(),
        session_timeout_ms: 600_000,
        rebalance_timeout_ms: 600_000,
        protocol_type: "consumer".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "range".into(), ..Default::default() }],
        ..Default::default()
    };
    assert_eq!(pair.there.call(3, &join).error_code, ErrorCode::NONE);
    let said = pair.link(&topic, "--groups .*").0.succeed("promote --force");
    assert!(said.contains("\"running\" still has members") && !said.contains("stopped"), "{said}");
}
