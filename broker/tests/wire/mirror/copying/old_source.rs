//! A broker that passes for Kafka 2.2: a proxy in front of it offers only the versions of that time, which have no topic
//! ids. It can make one batch look damaged, or like a message from before format 2, and play a leader that is cut off.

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

#[derive(Default)]
pub(super) struct OldSource {
    aged: Mutex<Option<BatchHeader>>,
    damaged: Mutex<Option<BatchHeader>>,
    is_cut_off: AtomicBool,
    has_answered_alone: AtomicBool,
}

impl OldSource {
    /// Links are sent on to the proxy by the source's metadata. The pair's own connection goes past it.
    pub(super) fn start() -> (Arc<Self>, Pair) {
        let mut source = Broker::unstarted(&[
            ("offsets.topic.num.partitions", "2"),
            ("group.initial.rebalance.delay.ms", "0"),
        ]);
        let proxy = Proxy::start(source.address().ip(), Self::default());
        source.set("advertised.listeners", &proxy.listener());
        let [behind] = free_addresses(source.address().ip());
        source.set("listeners", &format!("PLAINTEXT://{behind}"));
        source.launch();
        proxy.forward_to(Some(behind));
        let (faults, front) = (Arc::clone(&proxy.faults), proxy.address);
        (faults, Pair { front, _proxy: Some(Box::new(proxy)), ..Pair::from(source) })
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

impl Interceptor for OldSource {
    fn on_request(&self, key: ApiKey, request: &mut Vec<u8>) -> Action {
        if key != ApiKey::FETCH || !self.is_cut_off.load(Ordering::Relaxed) {
            return Action::Forward;
        }
        thread::sleep(Duration::from_millis(100));
        self.has_answered_alone.store(true, Ordering::Relaxed);
        // The size, the correlation id, and zeroes for the throttle time, error, session and topics.
        Action::Respond([&18_i32.to_be_bytes(), &request[8..12], &[0; 14]].concat())
    }

    fn on_response(&self, key: ApiKey, response: &mut [u8]) {
        match key {
            ApiKey::API_VERSIONS => lower_versions(response),
            ApiKey::FETCH => self.alter_batches(response),
            _ => {}
        }
    }

    fn hides_disconnects(&self) -> bool {
        self.is_cut_off.load(Ordering::Relaxed)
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

#[test]
fn a_promotion_finds_the_members_of_groups_that_are_listed_without_a_state() {
    let (_faults, mut pair) = OldSource::start();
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
