//! Every message and version against the `kafka-protocol` crate. Equal bytes prove the layout;
//! equal printed fields prove that each value sits under the right name, and prove the defaults.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use kafka_protocol::messages as theirs;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message as TheirMessage};

use super::Sample;
use crate::for_every_api;
use crate::{ApiKey, Message, Request, frame, messages};

const SEEDS: u64 = 24;

/// The versions that the oracle lacks. They only round-trip here; `versions.rs` pins those whose
/// layout differs from their neighbour's.
const BEYOND_THE_ORACLE: &[(ApiKey, RangeInclusive<i16>)] = &[
    (ApiKey::PRODUCE, 0..=2),
    (ApiKey::LIST_OFFSETS, 11..=11),
    (ApiKey::OFFSET_COMMIT, 0..=1),
    (ApiKey::OFFSET_COMMIT, 10..=10),
    (ApiKey::OFFSET_FETCH, 0..=0),
    (ApiKey::OFFSET_FETCH, 10..=10),
    (ApiKey::API_VERSIONS, 5..=5),
    (ApiKey::CREATE_TOPICS, 0..=1),
    (ApiKey::DELETE_TOPICS, 0..=0),
    (ApiKey::OFFSET_FOR_LEADER_EPOCH, 0..=1),
    (ApiKey::WRITE_TXN_MARKERS, 0..=0),
    (ApiKey::WRITE_TXN_MARKERS, 2..=2),
    (ApiKey::TXN_OFFSET_COMMIT, 6..=6),
    (ApiKey::DESCRIBE_ACLS, 0..=0),
    (ApiKey::CREATE_ACLS, 0..=0),
    (ApiKey::DELETE_ACLS, 0..=0),
    (ApiKey::DESCRIBE_CONFIGS, 0..=0),
    (ApiKey::ALTER_REPLICA_LOG_DIRS, 0..=0),
    (ApiKey::DESCRIBE_LOG_DIRS, 0..=0),
    (ApiKey::DESCRIBE_LOG_DIRS, 5..=5),
    (ApiKey::DELETE_GROUPS, 3..=3),
];

/// Fields that only one side declares, and that print because their default is not zero; and
/// secrets, which only the oracle prints.
const UNSHARED_FIELDS: &[(ApiKey, &str)] = &[
    (ApiKey::OFFSET_COMMIT, "commit_timestamp"),
    (ApiKey::API_VERSIONS, "node_id"),
    (ApiKey::INIT_PRODUCER_ID, "ongoing_txn_producer_id"),
    (ApiKey::INIT_PRODUCER_ID, "ongoing_txn_producer_epoch"),
    // Ringlog's own, which the oracle keeps as bytes under its tag.
    (ApiKey::DESCRIBE_CLUSTER, "disk_fault"),
    (ApiKey::DESCRIBE_CLUSTER, "10000"),
    (ApiKey::SASL_AUTHENTICATE, "auth_bytes"),
    (ApiKey::ALTER_USER_SCRAM_CREDENTIALS, "salted_password"),
];

/// Each number, boolean, id and string that `value` prints, with its field's name. Zeros and empty
/// values are left out, since the two crates wrap them differently.
fn printed_fields(value: &impl Debug, key: Option<ApiKey>) -> Vec<(String, String)> {
    let printed = format!("{value:?}");
    let mut name = "";
    let mut fields = Vec::new();
    for word in printed.split([' ', ',', '(', ')', '[', ']', '{', '}']) {
        if let Some(field) = word.strip_suffix(':') {
            // The oracle spells a keyword with an underscore in front.
            name = field.trim_start_matches('_');
            continue;
        }
        let is_type = word.starts_with(char::is_uppercase);
        let is_nothing =
            ["false", "b\"\""].contains(&word) || word.trim_matches(['"', '0', '-']).is_empty();
        let is_unshared = key.is_some_and(|key| UNSHARED_FIELDS.contains(&(key, name)));
        if !is_type && !is_nothing && !is_unshared {
            fields.push((name.to_owned(), word.to_owned()));
        }
    }
    fields
}

/// The oracle must read all of `body`, see the fields of `ours`, and write the same bytes.
fn assert_agrees<Theirs>(ours: &impl Debug, mut body: Bytes, version: i16, key: Option<ApiKey>)
where
    Theirs: Decodable + Encodable + Debug,
{
    let context = format!("version {version} of {ours:?}");
    let original = body.clone();
    let theirs = Theirs::decode(&mut body, version).expect(&context);
    let mut rewritten = BytesMut::new();
    theirs.encode(&mut rewritten, version).expect(&context);
    assert_eq!(rewritten, original, "{context}");
    assert_eq!(printed_fields(ours, key), printed_fields(&theirs, key), "{context}");
}

fn whole_frame(encode: impl FnOnce(&mut BytesMut)) -> Bytes {
    let mut output = BytesMut::new();
    encode(&mut output);
    let frame = frame::split_frame(&mut output, usize::MAX).unwrap().unwrap();
    assert!(output.is_empty(), "the frame's size covers all of it");
    frame
}

fn check_api<Ours, Theirs>()
where
    Ours: Request<Response: Sample + Debug + PartialEq> + Sample + Debug + PartialEq,
    Theirs: kafka_protocol::protocol::Request<Response: Debug> + Debug,
{
    assert_eq!(Ours::KEY.0, Theirs::KEY);
    for version in Ours::VERSIONS {
        let known = (Theirs::VERSIONS.min..=Theirs::VERSIONS.max).contains(&version);
        let excused = BEYOND_THE_ORACLE
            .iter()
            .any(|(key, versions)| *key == Ours::KEY && versions.contains(&version));
        assert_ne!(known, excused, "version {version} of {}", Ours::KEY);
        for seed in 0..SEEDS {
            let rng = &mut Rng::with_seed(seed);
            let request = Ours::sample(rng, version);
            let mut sent =
                whole_frame(|output| frame::encode_request(output, 7, "me", version, &request));
            assert_eq!(frame::decode_request(&sent).as_ref(), Ok(&request), "version {version}");

            let response = Ours::Response::sample(rng, version);
            let mut answer =
                whole_frame(|output| frame::encode_response(output, 7, version, &response));
            let decoded = frame::decode_response(&answer, version);
            assert_eq!(decoded.as_ref(), Ok(&response), "version {version}");
            if !known {
                continue;
            }

            let header =
                theirs::RequestHeader::decode(&mut sent, Theirs::header_version(version)).unwrap();
            assert_eq!(
                (header.request_api_key, header.request_api_version),
                (Theirs::KEY, version)
            );
            assert_eq!((header.correlation_id, header.client_id.as_deref()), (7, Some("me")));
            assert_agrees::<Theirs>(&request, sent, version, Some(Ours::KEY));

            let header_version = Theirs::Response::header_version(version);
            let header = theirs::ResponseHeader::decode(&mut answer, header_version).unwrap();
            assert_eq!(header.correlation_id, 7);
            assert_agrees::<Theirs::Response>(&response, answer, version, Some(Ours::KEY));
        }
    }
}

mod round_trips_in_every_version {
    use super::*;

    macro_rules! check {
        ($module:ident, $request:ident, $response:ident) => {
            #[test]
            fn $module() {
                check_api::<messages::$module::$request, theirs::$request>();
            }
        };
    }
    for_every_api!(check);
}

fn check_embedded<Ours, Theirs>()
where
    Ours: Message + Sample + Debug + PartialEq,
    Theirs: TheirMessage + Decodable + Encodable + Debug,
{
    assert_eq!(Ours::VERSIONS, Theirs::VERSIONS.min..=Theirs::VERSIONS.max);
    for version in Ours::VERSIONS {
        for seed in 0..SEEDS {
            let message = Ours::sample(&mut Rng::with_seed(seed), version);
            let bytes = message.to_versioned_bytes(version);
            assert_agrees::<Theirs>(&message, bytes.slice(2..), version, None);
            assert_eq!(messages::consumer_protocol::decode(&bytes), Ok((version, message)));
        }
    }
}

#[test]
fn subscriptions_and_assignments_round_trip_in_every_version() {
    use messages::consumer_protocol::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
    check_embedded::<ConsumerProtocolSubscription, theirs::ConsumerProtocolSubscription>();
    check_embedded::<ConsumerProtocolAssignment, theirs::ConsumerProtocolAssignment>();
}

#[test]
fn every_api_is_on_the_list_that_these_tests_cover() {
    let mut listed = Vec::new();
    macro_rules! list {
        ($module:ident, $request:ident, $response:ident) => {
            listed.push(messages::$module::$request::KEY);
        };
    }
    for_every_api!(list);
    listed.sort();
    let named: Vec<_> = (0..1000).map(ApiKey).filter(|key| key.name().is_some()).collect();
    assert_eq!(listed, named);
}
