//! A malformed or oversized request costs only its own connection.

use std::io::Write;

use ringlog_protocol::messages::api_versions::ApiVersionsRequest;
use ringlog_protocol::{ApiKey, frame};

use crate::support::*;

/// A request with the old header, a null client id and `body`.
fn request(key: ApiKey, version: i16, body: &[u8]) -> Vec<u8> {
    let size = (10 + body.len() as i32).to_be_bytes();
    [&size[..], &key.0.to_be_bytes(), &version.to_be_bytes(), &[0, 0, 0, 1, 0xff, 0xff], body]
        .concat()
}

/// A broker, and a client that was there first.
struct Bystander {
    broker: Broker,
    client: Connection,
    topic: Topic,
}

impl Bystander {
    fn new(settings: &[(&str, &str)]) -> Self {
        let (broker, client, topic) = Broker::with(settings).with_topic(1, &[]);
        Self { broker, client, topic }
    }

    /// Sends `bytes` on a new connection. The broker may hang up before it has them all.
    fn intruder(&self, bytes: &[u8]) -> Connection {
        let intruder = self.broker.connect();
        let _ = intruder.stream().write_all(bytes);
        intruder
    }

    #[track_caller]
    fn assert_unharmed(&mut self) {
        let offset = self.client.append(&self.topic, 0, &numbered(0..1));
        for _shard in 0..2 {
            let data = self.broker.connect().fetch(&self.topic, 0, offset, 1000);
            assert_eq!(offsets(&records_of(data.records.as_slice())), [offset]);
        }
    }
}

#[test]
fn nonsense_closes_its_own_connection_without_a_reply() {
    let mut bystander = Bystander::new(&[]);
    let huge = i32::MAX.to_be_bytes();
    let produce_up_to_records = b"\xff\xff\0\x01\0\0\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0";
    let mut cases = [-1, i32::MIN, 0, i32::MAX].map(|size| size.to_be_bytes().to_vec()).to_vec();
    cases.extend([
        vec![0, 0, 0, 2, 0, 3],
        request(ApiKey(9999), 0, &[]),
        request(ApiKey(-1), 0, &[]),
        request(ApiKey::METADATA, 999, &[]),
        request(ApiKey::METADATA, -1, &[]),
        request(ApiKey::FETCH, 3, &[0; 30]),
        request(ApiKey::METADATA, 1, &[]),
        request(ApiKey::METADATA, 1, &huge),
        request(ApiKey::METADATA, 9, &[0, 0xff, 0xff, 0xff, 0xff, 0x07]),
        request(ApiKey::METADATA, 1, &[0, 0, 0, 1, 0x7f, 0xff, b't']),
        request(ApiKey::PRODUCE, 3, &[&produce_up_to_records[..], &huge].concat()),
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(),
        b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03".to_vec(),
    ]);
    for bytes in cases {
        println!("sending {bytes:?}");
        bystander.intruder(&bytes).assert_closed();
        bystander.assert_unharmed();
    }
}

#[test]
fn an_unfinished_frame_is_left_waiting_and_can_be_finished() {
    let mut bystander = Bystander::new(&[]);
    let whole = request(ApiKey::API_VERSIONS, 0, &[]);
    for cut in [2, 9] {
        let mut slow = bystander.intruder(&whole[..cut]);
        bystander.assert_unharmed();
        slow.assert_quiet();
        slow.stream().write_all(&whole[cut..]).unwrap();
        assert_eq!(frame::correlation_id(&slow.receive_frame().unwrap()), Ok(1));
    }
}

#[test]
fn requests_ahead_of_a_bad_one_are_answered_and_those_behind_it_are_not_run() {
    let mut bystander = Bystander::new(&[]);
    let write = bystander.topic.produce_request([(0, batch(&numbered(0..1)))]);
    for (stored, bad) in (1..).zip([request(ApiKey(9999), 0, &[]), vec![0xff; 4]]) {
        let (mut client, mut bytes) = (bystander.broker.connect(), Vec::new());
        let ahead = client.encode(&mut bytes, 9, &write);
        bytes.extend(bad);
        client.encode(&mut bytes, 9, &write);
        client.stream().write_all(&bytes).unwrap();
        assert_eq!(only(produced(client.receive(ahead))).error_code, ErrorCode::NONE);
        client.assert_closed();
        assert_eq!(bystander.client.offset_range(&bystander.topic, 0), (0, stored));
    }
}

#[test]
fn a_request_may_be_as_large_as_the_limit_and_no_larger() {
    let mut bystander = Bystander::new(&[("socket.request.max.bytes", "100000")]);
    let of_size = |size: usize| request(ApiKey::API_VERSIONS, 0, &vec![0; size - 10]);
    assert!(bystander.intruder(&of_size(100_000)).receive_frame().is_ok());
    bystander.intruder(&of_size(100_001)).assert_closed();
    bystander.assert_unharmed();
    bystander.broker.await_log("socket.request.max.bytes");
}

#[test]
fn announcing_large_frames_reserves_nothing() {
    let mut bystander = Bystander::new(&[]);
    let before_kib = bystander.broker.statistic("status", "VmHWM:");
    let announcement = [&100_000_000_i32.to_be_bytes()[..], &[0; 100]].concat();
    let intruders: Vec<_> = (0..100).map(|_| bystander.intruder(&announcement)).collect();
    intruders[99].assert_quiet();
    bystander.client.append(&bystander.topic, 0, &[Record::of(noise(0, 900_000))]);
    bystander.assert_unharmed();
    assert!(bystander.broker.statistic("status", "VmHWM:") < before_kib + 50_000);
}

#[test]
fn a_clients_text_cannot_forge_lines_in_the_log() {
    let mut bystander = Bystander::new(&[]);
    let forged = Topic { name: "t\nFORGED \x1b[31m".into(), ..Topic::missing() };
    let mut write = forged.produce_request([(0, vec![])]);
    write.acks = 0;
    let mut bytes = Vec::new();
    frame::encode_request(&mut bytes, 1, &forged.name, 9, &write);
    bystander.intruder(&bytes).assert_closed();
    bystander.assert_unharmed();
    bystander.broker.await_log("acks=0");
    let log = bystander.broker.log();
    assert!(!log.contains("\nFORGED") && !log.contains("\x1b[31m"), "{log}");
}

#[test]
fn no_advertised_api_is_brought_down_by_seeded_rubbish() {
    let mut bystander = Bystander::new(&[("max.partitions", "200")]);
    let rng = &mut fastrand::Rng::with_seed(1);
    let mut answered = 0;
    for api in bystander.client.call(0, &ApiVersionsRequest::default()).api_keys {
        for version in api.min_version..=api.max_version {
            // Mostly tiny numbers, which make counts and lengths that often decode.
            for filler in [0, 1, 2] {
                let byte =
                    |_| if rng.u8(..5) == 0 { [0, 1, 2, 0xff][rng.usize(..4)] } else { filler };
                let body: Vec<u8> = std::iter::once(0).chain((0..400).map(byte)).collect();
                let mut intruder =
                    bystander.intruder(&request(ApiKey(api.api_key), version, &body));
                // Some requests rightly wait for long; their turn is cut short.
                intruder
                    .stream()
                    .set_read_timeout(Some(std::time::Duration::from_millis(20)))
                    .unwrap();
                answered += usize::from(intruder.receive_frame().is_ok());
            }
        }
        bystander.assert_unharmed();
    }
    assert!(answered > 0, "some of the rubbish must reach a handler");
}

#[test]
fn nonsense_without_end_does_not_fill_the_log() {
    let mut bystander = Bystander::new(&[]);
    for _ in 0..300 {
        bystander.intruder(b"GET / HTTP/1.1\r\n\r\n").assert_closed();
    }
    bystander.broker.stop();
    let lines = bystander.broker.log().matches("closed the connection from").count();
    assert!((10..100).contains(&lines), "{lines} lines");
}
