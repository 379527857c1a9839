//! What a producer may and may not send.

use std::io::Write;

use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};

use super::sample::{self, TIME, at, patched, with_payload};
use crate::batch::*;
use crate::{Compression, ErrorCode, Offset};

fn check(bytes: &[u8]) -> Result<Summary, BatchError> {
    validate(bytes, &Rules::default(), &mut Scratch::new())
}

#[track_caller]
fn assert_refused(bytes: &[u8], error: BatchError, code: ErrorCode) {
    assert_eq!((check(bytes), error.code()), (Err(error), code));
}

/// A batch in every codec whose header claims three records, and whose payload is `records`.
fn claiming_three(records: &[&[u8]]) -> [Vec<u8>; 5] {
    let plain =
        with_payload(&sample::batch(3, Compression::None), Compression::None, &records.concat());
    Compression::ALL.map(|codec| {
        let mut output = Vec::new();
        recompress(Batch::parse(&plain).unwrap(), codec, &mut Scratch::new(), &mut output).unwrap();
        output
    })
}

/// A record with a null key, a null value and no headers.
fn record(offset_delta: u8) -> [u8; 7] {
    [12, 0, 0, offset_delta * 2, 1, 1, 0]
}

fn stamped(timestamps: &[i64]) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    for &timestamp in timestamps {
        builder.push(timestamp, None, None, []);
    }
    builder.finish(Compression::None, ProducerStamp::NONE, &mut Scratch::new())
}

#[test]
fn anything_but_one_whole_batch_of_format_2_is_invalid() {
    let batch = sample::batch(3, Compression::None);
    let invalid = ErrorCode::INVALID_RECORD;
    assert_refused(&[], BatchError::Truncated, invalid);
    assert_refused(&batch[..batch.len() - 1], BatchError::Truncated, invalid);
    assert_refused(&batch.repeat(2), BatchError::NotOneBatch, invalid);
    assert_refused(&[&batch[..], &[0]].concat(), BatchError::NotOneBatch, invalid);
    assert_refused(&patched(&batch, at::MAGIC, &[1])[..34], BatchError::OldFormat(1), invalid);
    assert_refused(&patched(&batch, 7, &[5]), BatchError::BaseOffsetNotZero(Offset(5)), invalid);
}

#[test]
fn any_flipped_bit_from_the_checksum_on_is_corruption() {
    for codec in Compression::ALL {
        let batch = sample::batch(2, codec);
        for bit in at::CRC * 8..batch.len() * 8 {
            let mut damaged = batch.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(check(&damaged).unwrap_err().code(), ErrorCode::CORRUPT_MESSAGE);
        }
    }
}

#[test]
fn a_header_that_miscounts_its_records_is_invalid() {
    for codec in Compression::ALL {
        let claiming = |count: i32, delta: i32| {
            let batch = patched(&sample::batch(3, codec), at::RECORD_COUNT, &count.to_be_bytes());
            patched(&batch, at::LAST_OFFSET_DELTA, &delta.to_be_bytes())
        };
        for (count, last_offset_delta) in [(3, 0), (3, 9), (3, -2), (0, -1), (i32::MIN, i32::MAX)] {
            let error = BatchError::InconsistentCount { count, last_offset_delta };
            assert_refused(&claiming(count, last_offset_delta), error, ErrorCode::INVALID_RECORD);
        }
        for count in [2, 4, i32::MAX] {
            assert_refused(
                &claiming(count, count - 1),
                BatchError::WrongCount(count),
                ErrorCode::INVALID_RECORD,
            );
        }
    }
}

#[test]
fn offset_deltas_must_count_up_from_zero() {
    for batch in claiming_three(&[&record(0), &record(1), &record(2)]) {
        assert_eq!(check(&batch).unwrap().record_count, 3);
    }
    for (second, third) in [(0, 0), (5, 9), (2, 1)] {
        for batch in claiming_three(&[&record(0), &record(second), &record(third)]) {
            let error = BatchError::WrongOffsetDelta { index: 1, delta: second.into() };
            assert_refused(&batch, error, ErrorCode::INVALID_RECORD);
        }
    }
}

#[test]
fn a_records_fields_must_fill_its_length_exactly() {
    let malformed: [&[u8]; 9] = [
        &[14, 0, 0, 4, 1, 1, 0, 0],    // a spare byte
        &[10, 0, 0, 4, 1, 1],          // no header count
        &[14, 0, 0, 4, 1, 1, 0],       // longer than the batch
        &[1],                          // a negative length
        &[12, 0, 0, 4, 3, 1, 0],       // a key of length -2
        &[12, 0, 0, 4, 1, 8, 0],       // a value beyond the record
        &[12, 0, 0, 4, 1, 1, 1],       // -1 headers
        &[16, 0, 0, 4, 1, 1, 2, 1, 1], // a header with a null key
        &[16, 0, 0, 4, 1, 1, 4, 0, 1], // fewer headers than counted
    ];
    for last in malformed {
        for batch in claiming_three(&[&record(0), &record(1), last]) {
            assert_refused(
                &batch,
                BatchError::MalformedRecord { index: 2 },
                ErrorCode::INVALID_RECORD,
            );
        }
    }
}

#[test]
fn attributes_that_only_a_broker_sets_are_refused() {
    let with = |bits| patched(&sample::batch(1, Compression::None), at::ATTRIBUTES, &[0, bits]);
    assert_refused(&with(0x20), BatchError::BrokerOnlyAttribute, ErrorCode::INVALID_RECORD);
    assert_refused(&with(0x40), BatchError::BrokerOnlyAttribute, ErrorCode::INVALID_RECORD);
    assert_refused(&with(0x08), BatchError::ClaimsLogAppendTime, ErrorCode::INVALID_TIMESTAMP);
    assert_refused(
        &with(5),
        BatchError::UnknownCompression(5),
        ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
    );
}

#[test]
fn a_producer_id_needs_an_epoch_and_a_sequence() {
    let batch = patched(&sample::batch(1, Compression::None), at::PRODUCER_ID, &[0; 10]);
    assert_refused(&batch, BatchError::InvalidProducerStamp, ErrorCode::INVALID_RECORD);
}

#[test]
fn a_compacted_topic_needs_keys_but_they_may_be_empty() {
    let rules = Rules { require_keys: true, ..Rules::default() };
    for (middle_key, expected) in
        [(None, Some(BatchError::MissingKey { index: 1 })), (Some(&b""[..]), None)]
    {
        let mut builder = BatchBuilder::new();
        for key in [Some(&b"a"[..]), middle_key, Some(b"c")] {
            builder.push(TIME, key, None, []);
        }
        let scratch = &mut Scratch::new();
        let batch = builder.finish(Compression::Snappy, ProducerStamp::NONE, scratch);
        assert_eq!(validate(&batch, &rules, scratch).err(), expected);
    }
}

#[test]
fn timestamps_must_be_in_bounds_or_absent() {
    let rules = Rules { timestamps: TIME..=TIME + 10, ..Rules::default() };
    let error =
        |timestamps: &[i64]| validate(&stamped(timestamps), &rules, &mut Scratch::new()).err();
    assert_eq!(error(&[TIME, NO_TIMESTAMP, TIME + 10]), None);
    for timestamp in [TIME - 1, TIME + 11, i64::MIN, i64::MAX] {
        assert_eq!(
            error(&[TIME, timestamp]),
            Some(BatchError::TimestampOutOfRange { index: 1, timestamp })
        );
    }
}

#[test]
fn a_wrong_max_timestamp_is_reported_for_correction() {
    let honest = stamped(&[TIME, TIME + 9, TIME + 9, TIME + 1]);
    for claimed in [NO_TIMESTAMP, TIME + 100] {
        let mut batch = patched(&honest, at::MAX_TIMESTAMP, &claimed.to_be_bytes());
        let summary = check(&batch).unwrap();
        assert!(summary.max_timestamp_needs_correction);
        assert_eq!(summary.max_timestamp_offset_delta, 1);
        let (header, payload) = BatchHeader::split_mut(&mut batch).unwrap();
        header.restamp(TimestampType::CreateTime, summary.max_timestamp, payload);
        assert_eq!(batch, honest);
    }
}

#[test]
fn the_size_limit_applies() {
    let batch = sample::batch(3, Compression::Zstd);
    let code =
        |rules| validate(&batch, &rules, &mut Scratch::new()).err().map(|error| error.code());
    assert_eq!(code(Rules { max_batch_bytes: batch.len(), ..Rules::default() }), None);
    let too_small = Rules { max_batch_bytes: batch.len() - 1, ..Rules::default() };
    assert_eq!(code(too_small), Some(ErrorCode::MESSAGE_TOO_LARGE));
}

#[test]
fn records_may_decompress_to_the_limit_and_no_further() {
    let size = sample::batch(2000, Compression::None).len() - HEADER_BYTES;
    for &codec in &Compression::ALL[1..] {
        let batch = sample::batch(2000, codec);
        let error =
            |limit| validate(&batch, &Rules::default(), &mut Scratch::with_limit(limit)).err();
        assert_eq!(error(size), None, "{codec}");
        for max_bytes in [0, 1000, size - 1] {
            assert_eq!(
                error(max_bytes),
                Some(BatchError::DecompressesTooLarge { max_bytes }),
                "{codec}"
            );
        }
    }
}

#[test]
fn compressed_data_that_is_cut_or_followed_by_rubbish_is_invalid() {
    for &codec in &Compression::ALL[1..] {
        let batch = sample::batch(20, codec);
        let payload = &batch[HEADER_BYTES..];
        for payload in [&payload[..payload.len() - 1], &[payload, b"rubbish"].concat()] {
            let error = BatchError::Undecompressible(codec);
            assert_refused(&with_payload(&batch, codec, payload), error, ErrorCode::INVALID_RECORD);
        }
    }
}

#[test]
fn linked_lz4_blocks_are_refused_because_java_cannot_read_them() {
    let plain = sample::batch(3, Compression::None);
    let mut encoder =
        FrameEncoder::with_frame_info(FrameInfo::new().block_mode(BlockMode::Linked), Vec::new());
    encoder.write_all(&plain[HEADER_BYTES..]).unwrap();
    let batch = with_payload(&plain, Compression::Lz4, &encoder.finish().unwrap());
    assert_eq!(check(&batch), Err(BatchError::Undecompressible(Compression::Lz4)));
}

#[test]
fn validation_allocates_nothing_once_warm() {
    for codec in Compression::ALL {
        let (batch, mut scratch) = (sample::batch(160, codec), Scratch::new());
        let mut run = || assert!(validate(&batch, &Rules::default(), &mut scratch).is_ok());
        run();
        assert_eq!(allocation_counter::measure(run).count_total, 0, "{codec}");
    }
}
