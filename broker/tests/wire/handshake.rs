//! Version negotiation, and the order of responses on one connection.

use std::io::Write;

use ringlog_protocol::messages::api_versions::{ApiVersionsRequest, ApiVersionsResponse};
use ringlog_protocol::messages::fetch::FetchRequest;
use ringlog_protocol::{ApiKey, Message, frame};

use crate::support::*;

fn hello() -> ApiVersionsRequest {
    ApiVersionsRequest {
        client_software_name: "wire-test".into(),
        client_software_version: "1.0".into(),
        ..Default::default()
    }
}

fn ranges(response: &ApiVersionsResponse) -> Vec<(ApiKey, i16, i16)> {
    response
        .api_keys
        .iter()
        .map(|api| (ApiKey(api.api_key), api.min_version, api.max_version))
        .collect()
}

#[test]
fn a_client_from_the_future_is_told_how_to_ask_again() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.send(99, &hello());
    let refusal: ApiVersionsResponse =
        frame::decode_response(&client.receive_frame().unwrap(), 0).unwrap();
    assert_eq!(refusal.error_code, ErrorCode::UNSUPPORTED_VERSION);
    assert_eq!(ranges(&refusal), [(ApiKey::API_VERSIONS, 0, 5)]);

    for version in ApiVersionsRequest::VERSIONS {
        client.send(version, &hello());
        // With no tags in the header, the body follows the correlation id directly.
        let response =
            ApiVersionsResponse::read_from(&client.receive_frame().unwrap()[4..], version).unwrap();
        assert_eq!(response.error_code, ErrorCode::NONE);
        assert!(ranges(&response).contains(&(ApiKey::METADATA, 0, 13)), "version {version}");
    }
}

#[test]
fn the_advertised_ranges_are_those_that_clients_infer_features_from() {
    let broker = Broker::start();
    let advertised = ranges(&broker.connect().ask(&hello()));
    for range in [
        (ApiKey::PRODUCE, 0, 13),
        (ApiKey::FETCH, 4, 18),
        (ApiKey::LIST_OFFSETS, 1, 11),
        (ApiKey::FIND_COORDINATOR, 0, 6),
    ] {
        assert!(advertised.contains(&range), "{range:?} is not in {advertised:?}");
    }
}

#[test]
fn pipelined_requests_are_answered_in_order_even_behind_a_waiting_fetch() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let quiet = client.create_topic("quiet", 1, &[]);
    let topic = client.create_topic("busy", 4, &[]);

    let waiting =
        client.send(12, &FetchRequest { max_wait_ms: 500, ..quiet.fetch_request([(0, 0)], 1000) });
    let send_pair = |turn: i32| {
        let produce =
            client.send(9, &topic.produce_request([(turn % 4, batch(&[Record::of("x")]))]));
        (produce, client.send(9, &metadata_request(&["busy"])))
    };
    let pairs: Vec<_> = (0..200).map(send_pair).collect();

    assert!(only(fetched(client.receive(waiting))).records.is_empty());
    for (turn, (produce, metadata)) in (0..).zip(pairs) {
        let answer = only(produced(client.receive(produce)));
        assert_eq!((answer.index, answer.base_offset), (turn % 4, i64::from(turn / 4)));
        assert_eq!(only(client.receive(metadata).topics).partitions.len(), 4);
    }
}

#[test]
fn a_pipelined_fetch_sees_the_writes_before_it_and_none_after() {
    let (_broker, mut client, topic) = Broker::start().with_topic(2, &[]);
    let mut bytes = Vec::new();
    let encode_pair = |_| {
        let batches = [0, 1].map(|partition| (partition, batch(&[Record::of("x")])));
        let produce = client.encode(&mut bytes, 9, &topic.produce_request(batches));
        (produce, client.encode(&mut bytes, 12, &topic.fetch_request([(0, 0), (1, 0)], 1)))
    };
    let pairs: Vec<_> = (0..100).map(encode_pair).collect();
    client.stream().write_all(&bytes).unwrap();

    for (written, (produce, fetch)) in (1..).zip(pairs) {
        client.receive(produce);
        let ends: Vec<_> =
            fetched(client.receive(fetch)).iter().map(|data| data.high_watermark).collect();
        assert_eq!(ends, [written; 2]);
    }
}

#[test]
fn requests_may_arrive_cut_at_any_byte() {
    let broker = Broker::start();
    let (mut client, mut other) = (broker.connect(), broker.connect());
    let topic = client.create_topic("t", 1, &[]);
    let request = topic.produce_request([(0, batch(&[Record::of("x")]))]);
    let mut one = Vec::new();
    frame::encode_request(&mut one, 0, CLIENT_ID, 9, &request);

    for cut in 1..one.len() {
        let mut bytes = Vec::new();
        let [first, second] = [(); 2].map(|()| client.encode(&mut bytes, 9, &request));
        let (early, late) = bytes.split_at(one.len() + cut);
        client.stream().write_all(early).unwrap();
        client.receive(first);
        other.topic_names();
        client.stream().write_all(late).unwrap();
        assert_eq!(only(produced(client.receive(second))).base_offset, 2 * cut as i64 - 1);
    }
}
