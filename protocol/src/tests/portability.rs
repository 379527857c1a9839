//! Batches that some mainstream client cannot read are refused from producers, and still read where they are stored.

use std::io::{Read, Write};

use flate2::GzBuilder;
use zstd::zstd_safe::CParameter;

use super::sample::{self, TIME, with_payload};
use crate::batch::*;
use crate::{Compression, ErrorCode};

fn plain(value: &[u8]) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    builder.push(TIME, None, Some(value), []);
    builder.finish(Compression::None, ProducerStamp::NONE, &mut Scratch::new())
}

fn record(value: &[u8]) -> Vec<u8> {
    plain(value).split_off(HEADER_BYTES)
}

fn batch_of(codec: Compression, payload: &[&[u8]]) -> Vec<u8> {
    with_payload(&plain(b""), codec, &payload.concat())
}

fn check(batch: &[u8]) -> Result<Summary, BatchError> {
    validate(batch, &Rules::default(), &mut Scratch::new())
}

#[track_caller]
fn assert_accepted(codec: Compression, payload: &[&[u8]]) {
    assert_eq!(check(&batch_of(codec, payload)).err(), None);
}

#[track_caller]
fn assert_odd(codec: Compression, payload: &[&[u8]], oddity: Oddity) {
    let (batch, scratch) = (batch_of(codec, payload), &mut Scratch::new());
    let error = validate(&batch, &Rules::default(), scratch).unwrap_err();
    assert_eq!((error, error.code()), (BatchError::Unportable(oddity), ErrorCode::INVALID_RECORD));
    let records = Batch::parse(&batch).unwrap().records(scratch).unwrap();
    assert_eq!(records.map(Result::unwrap).count(), 1);
}

/// One frame of one raw block.
fn zstd_frame(window: u8, content: &[u8]) -> Vec<u8> {
    let block = ((content.len() as u32) << 3 | 1).to_le_bytes();
    [&[0x28, 0xb5, 0x2f, 0xfd, 0, window], &block[..3], content].concat()
}

#[test]
fn a_zstd_window_may_be_as_large_as_the_highest_level_makes_it_and_no_larger() {
    const WINDOW_OF_128_MIB: u8 = 17 << 3;
    let record = record(b"value");
    let (head, tail) = record.split_at(5);
    let skippable = [0x50, 0x2a, 0x4d, 0x18, 2, 0, 0, 0, 0xff, 0xff];
    let (first, second) = (zstd_frame(0, head), zstd_frame(WINDOW_OF_128_MIB, tail));
    assert_accepted(Compression::Zstd, &[&skippable, &first, &second]);
    for window in [WINDOW_OF_128_MIB + 1, 18 << 3] {
        assert_odd(Compression::Zstd, &[&zstd_frame(window, &record)], Oddity::ZstdWindow);
        let second = zstd_frame(window, tail);
        assert_odd(Compression::Zstd, &[&skippable, &first, &second], Oddity::ZstdWindow);
    }
}

#[test]
fn a_zstd_frame_that_refers_beyond_its_window_is_given_a_wider_one() {
    let mut noise = vec![0; 900_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let record = record(&noise.repeat(2));
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.set_parameter(CParameter::WindowLog(21)).unwrap();
    encoder.set_parameter(CParameter::EnableLongDistanceMatching(true)).unwrap();
    encoder.write_all(&record).unwrap();
    let mut frame = encoder.finish().unwrap();
    let honest = batch_of(Compression::Zstd, &[&frame]);
    assert_eq!(check(&honest).unwrap().needed_window_bytes, None);

    frame[5] = 7 << 3;
    let mut streamed = Vec::new();
    let read = zstd::Decoder::new(&frame[..]).unwrap().read_to_end(&mut streamed);
    assert!(read.is_err() || streamed != record);
    let (narrow, mut widened) = (batch_of(Compression::Zstd, &[&frame]), Vec::new());
    let needed = check(&narrow).unwrap().needed_window_bytes.unwrap();
    widen_window(Batch::parse(&narrow).unwrap(), needed, &mut widened);
    assert!(widened == honest);
}

fn lz4_frame(blocks: &[(bool, &[u8])]) -> Vec<u8> {
    let mut frame = sample::batch(1, Compression::Lz4)[HEADER_BYTES..][..7].to_vec();
    for &(is_stored, block) in blocks {
        frame.extend((block.len() as u32 | u32::from(is_stored) << 31).to_le_bytes());
        frame.extend(block);
    }
    [frame, vec![0; 4]].concat()
}

#[test]
fn only_the_last_lz4_block_may_be_empty() {
    let record = record(b"value");
    for empty in [(true, &[][..]), (false, &[0])] {
        assert_accepted(Compression::Lz4, &[&lz4_frame(&[(true, &record), empty])]);
        let frame = lz4_frame(&[empty, (true, &record)]);
        assert_odd(Compression::Lz4, &[&frame], Oddity::Lz4EmptyBlock);
    }
}

#[test]
fn an_lz4_block_must_end_in_five_literals_under_a_clean_token() {
    let record = record(&[b'a'; 13]);
    let ending = |literals: u8, stray_bits: u8| {
        let last = &record[record.len() - usize::from(literals)..];
        let first = [&[0x70 | (9 - literals)], &record[..7], &[1, 0]].concat();
        lz4_frame(&[(false, &[&first[..], &[literals << 4 | stray_bits], last].concat())])
    };
    assert_accepted(Compression::Lz4, &[&ending(5, 0)]);
    assert_odd(Compression::Lz4, &[&ending(4, 0)], Oddity::Lz4Ending);
    assert_odd(Compression::Lz4, &[&ending(5, 1)], Oddity::Lz4Ending);
}

fn gzip(header: GzBuilder, content: &[u8]) -> Vec<u8> {
    let mut encoder = header.write(Vec::new(), Default::default());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn gzip_has_one_member_whose_name_and_comment_are_short() {
    let (record, new) = (record(b"value"), GzBuilder::new);
    let full = new().filename([b'a'; 511]).comment([b'a'; 511]).extra([7; 9000]);
    assert_accepted(Compression::Gzip, &[&gzip(full, &record)]);
    for header in [new().filename([b'a'; 512]), new().comment([b'a'; 512])] {
        assert_odd(Compression::Gzip, &[&gzip(header, &record)], Oddity::GzipText);
    }
    let members = [gzip(new(), &record[..5]), gzip(new(), &record[5..])];
    assert_odd(Compression::Gzip, &[&members[0], &members[1]], Oddity::GzipMembers);
}

#[test]
fn gzip_that_refers_to_bytes_before_its_start_is_invalid() {
    let record = record(&[0; 300]);
    let mut deflate = flate2::Compress::new(flate2::Compression::best(), false);
    deflate.set_dictionary(&[0; 400]).unwrap();
    let mut deflated = Vec::with_capacity(400);
    deflate.compress_vec(&record, &mut deflated, flate2::FlushCompress::Finish).unwrap();
    let sound = gzip(GzBuilder::new(), &record);
    let batch = batch_of(Compression::Gzip, &[&sound[..10], &deflated, &sound[sound.len() - 8..]]);
    assert_eq!(check(&batch), Err(BatchError::Undecompressible(Compression::Gzip)));
}

#[test]
fn a_snappy_stream_has_one_header_of_version_1() {
    let stream = sample::batch(1, Compression::Snappy);
    let (header, blocks) = stream[HEADER_BYTES..].split_at(16);
    assert_accepted(Compression::Snappy, &[header, blocks]);
    assert_odd(Compression::Snappy, &[header, blocks, header], Oddity::SnappyHeader);
    assert_odd(Compression::Snappy, &[&header[..8], &[0; 8], blocks], Oddity::SnappyHeader);
}

#[test]
fn records_that_a_client_would_misread_are_refused() {
    let none = Compression::None;
    assert_accepted(none, &[&[12, 0x7f, 0, 0, 1, 1, 0]]);
    assert_odd(none, &[&[12, 0x80, 0, 0, 1, 1, 0]], Oddity::RecordAttributes);
    assert_odd(none, &[&[0x8c, 0, 0, 0, 0, 1, 1, 0]], Oddity::Varint);
    assert_odd(none, &[&[0x8c, 0x80, 0, 0, 0, 0, 1, 1, 0]], Oddity::Varint);
    assert_accepted(none, &[&[30, 0], &[0xff; 9], &[1, 0, 1, 1, 0]]);
    assert_odd(none, &[&[30, 0], &[0xff; 9], &[2, 0, 1, 1, 0]], Oddity::Varint);
    assert_accepted(none, &[&[20, 0, 0, 0, 1, 1, 2, 4], "é".as_bytes(), &[1]]);
    assert_odd(none, &[&[20, 0, 0, 0, 1, 1, 2, 4], &[0xff, 0xfe], &[1]], Oddity::HeaderName);
}
