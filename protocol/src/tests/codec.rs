//! Framing, spliced records, and the edges of strings and tagged fields.

use bytes::{Bytes, BytesMut};

use crate::codec::MAX_STRING_BYTES;
use crate::messages::fetch::{FetchResponse, FetchableTopicResponse, PartitionData};
use crate::messages::heartbeat::HeartbeatRequest;
use crate::messages::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestGroup};
use crate::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use crate::{ApiKey, DecodeError, Message, Records, RequestHeader, frame, message, wire_structs};

wire_structs! {
    struct Older {
        number: i8,
        second: i8 [0.., tag 2],
    }

    struct Newer {
        number: i8,
        first: Bytes [0.., tag 1],
        second: i8 [0.., tag 2],
        third: String [0.., tag 300],
    }
}
message!(Older, versions 0..=0, flexible 0..);
message!(Newer, versions 0..=0, flexible 0..);

fn fetch_response(records: [Records; 3]) -> FetchResponse {
    let partitions = records.map(|records| PartitionData { records, ..Default::default() }).into();
    let topic = FetchableTopicResponse { partitions, ..Default::default() };
    FetchResponse { responses: vec![topic], ..Default::default() }
}

#[test]
fn filling_the_gaps_of_a_spliced_response_gives_the_inline_one() {
    let contents = [vec![1; 200], vec![2; 5], vec![3; 20_000]];
    let inline = fetch_response(contents.clone().map(Records::from));
    let spliced = fetch_response([
        Records::Spliced(200),
        contents[1].clone().into(),
        Records::Spliced(20_000),
    ]);
    for version in FetchResponse::VERSIONS {
        let mut expected = b"an earlier response".to_vec();
        let (mut output, mut gaps) = (expected.clone(), Vec::new());
        frame::encode_response(&mut expected, 1, version, &inline);
        frame::encode_spliced_response(&mut output, &mut gaps, 1, version, &spliced);

        assert_eq!(gaps.iter().map(|gap| gap.length).collect::<Vec<_>>(), [200, 20_000]);
        for (gap, bytes) in gaps.iter().zip([&contents[0], &contents[2]]).rev() {
            output.splice(gap.position..gap.position, bytes.iter().copied());
        }
        assert!(output == expected, "version {version}");
    }
}

#[test]
fn decoded_records_share_the_frame() {
    let partition = PartitionProduceData { index: 0, records: vec![7; 100].into() };
    let topic = TopicProduceData { partition_data: vec![partition], ..Default::default() };
    let mut output = BytesMut::new();
    frame::encode_request(
        &mut output,
        1,
        "",
        9,
        &ProduceRequest { topic_data: vec![topic], ..Default::default() },
    );
    let frame = frame::split_frame(&mut output, 1000).unwrap().unwrap();

    let request: ProduceRequest = frame::decode_request(&frame).unwrap();
    let records = request.topic_data[0].partition_data[0].records.as_slice();
    assert_eq!(records, [7; 100]);
    assert!(frame.as_ptr_range().contains(&records.as_ptr()));
}

#[test]
fn a_frame_is_split_off_only_when_whole() {
    let mut input = BytesMut::new();
    for byte in [0, 0, 0, 2, 8] {
        input.extend_from_slice(&[byte]);
        assert_eq!(frame::split_frame(&mut input, 2), Ok(None));
    }
    input.extend_from_slice(&[9, 0]);
    assert_eq!(frame::split_frame(&mut input, 2), Ok(Some(Bytes::from_static(&[8, 9]))));
    assert_eq!(*input, [0]);
}

#[test]
fn an_impossible_frame_size_is_refused_before_the_frame_arrives() {
    for size in [i32::MIN, -1, 0, 101, i32::MAX] {
        assert_eq!(frame::frame_size(&size.to_be_bytes(), 100).unwrap_err().size, size);
    }
}

#[test]
fn the_header_of_an_unknown_api_is_readable_and_a_null_client_id_is_empty() {
    let header = RequestHeader::decode(&[0x27, 0x0f, 0, 99, 0, 0, 0, 5, 0xff, 0xff]).unwrap();
    let expected = RequestHeader {
        api_key: ApiKey(9999),
        api_version: 99,
        correlation_id: 5,
        client_id: "".into(),
    };
    assert_eq!(header, expected);
}

#[test]
fn an_overlong_string_is_cut_between_characters() {
    let request =
        HeartbeatRequest { group_id: "é".repeat(20_000), generation_id: 5, ..Default::default() };
    for version in HeartbeatRequest::VERSIONS {
        let (_, decoded) =
            HeartbeatRequest::from_versioned_bytes(&request.to_versioned_bytes(version)).unwrap();
        assert_eq!(
            (decoded.group_id, decoded.generation_id),
            ("é".repeat(MAX_STRING_BYTES / 2), 5)
        );
    }
}

#[test]
fn a_string_that_could_not_be_sent_back_is_refused() {
    let too_long = [&[0x81, 0x80, 0x02][..], &[b'a'; 40_000]].concat();
    assert_eq!(HeartbeatRequest::read_from(&too_long, 4), Err(DecodeError::StringTooLong));
    let too_long_once_repaired = [&20_000_i16.to_be_bytes()[..], &[0xff; 20_010]].concat();
    assert_eq!(
        HeartbeatRequest::read_from(&too_long_once_repaired, 0),
        Err(DecodeError::StringTooLong)
    );
}

#[test]
fn invalid_utf8_is_replaced_and_trailing_bytes_are_ignored() {
    let request = HeartbeatRequest::read_from(&[0, 2, b'a', 0xff, 0, 0, 0, 1, 0, 0, 9, 9], 0);
    assert_eq!(request.unwrap().group_id, "a\u{fffd}");
}

#[test]
fn null_in_a_field_that_has_none_and_unknown_versions_are_refused() {
    let null_group = [0xff, 0xff, 0, 0, 0, 1, 0, 0];
    assert_eq!(HeartbeatRequest::read_from(&null_group, 0), Err(DecodeError::UnexpectedNull));
    assert_eq!(HeartbeatRequest::read_from(&null_group, 5), Err(DecodeError::UnknownVersion(5)));
}

#[test]
fn tagged_fields_of_any_size_are_read_or_skipped() {
    for size in [1, 126, 127, 128, 16_381, 16_382, 20_000] {
        let newer = Newer { number: 1, first: vec![7; size].into(), second: 2, third: "x".into() };
        let bytes = newer.to_versioned_bytes(0);
        assert_eq!(Older::from_versioned_bytes(&bytes), Ok((0, Older { number: 1, second: 2 })));
        assert_eq!(Newer::from_versioned_bytes(&bytes), Ok((0, newer)));
    }
}

#[test]
fn the_memory_budget_admits_the_densest_honest_request() {
    let group = OffsetFetchRequestGroup { group_id: "g".into(), ..Default::default() };
    let request = OffsetFetchRequest { groups: vec![group; 10_000], ..Default::default() };
    let decoded = OffsetFetchRequest::from_versioned_bytes(&request.to_versioned_bytes(8));
    assert_eq!(decoded.map(|(_, request)| request.groups.len()), Ok(10_000));
}

#[test]
fn metadata_is_the_same_whether_its_partitions_were_encoded_beforehand_or_not() {
    use crate::messages::metadata::{EncodedMetadataResponse, MetadataResponse};

    fn encoded<R: crate::Response + super::Sample>(version: i16, seed: u64) -> Vec<u8> {
        let (response, mut bytes) =
            (R::sample(&mut fastrand::Rng::with_seed(seed), version), vec![]);
        crate::frame::encode_response(&mut bytes, 1, version, &response);
        assert!(R::read_from(&response.to_versioned_bytes(version)[2..], version).is_ok());
        bytes
    }
    for version in MetadataResponse::VERSIONS {
        for seed in 0..50 {
            let plain = encoded::<MetadataResponse>(version, seed);
            assert_eq!(encoded::<EncodedMetadataResponse>(version, seed), plain);
        }
    }
}
