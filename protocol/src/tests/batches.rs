//! Building, reading and rewriting batches, in every codec.

use std::io::{Read, Write};

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::records::RecordBatchDecoder;
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use super::sample::{self, TIME, at, patched, with_payload};
use crate::batch::*;
use crate::{Compression, LeaderEpoch, Offset, ProducerEpoch};

const PRODUCER: ProducerStamp =
    ProducerStamp { id: 11, epoch: ProducerEpoch(2), base_sequence: 30 };

#[derive(Clone, Debug, PartialEq)]
struct OwnedRecord {
    offset: i64,
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// Null, empty, short, or long enough to span a codec's blocks; compressible or not.
fn field(rng: &mut Rng) -> Option<Vec<u8>> {
    let length = match rng.u8(..40) {
        0..8 => return None,
        8..16 => 0,
        16 => rng.usize(..70_000),
        _ => rng.usize(..200),
    };
    let mut bytes = vec![rng.u8(..); length];
    if rng.bool() {
        rng.fill(&mut bytes);
    }
    Some(bytes)
}

fn records(seed: u64) -> Vec<OwnedRecord> {
    let rng = &mut Rng::with_seed(seed);
    let record = |offset| OwnedRecord {
        offset,
        timestamp: TIME + (rng.i64(-TIME..TIME) >> rng.u8(..44)),
        key: field(rng),
        value: field(rng),
        headers: (0..rng.usize(..3)).map(|length| (vec![b'h'; length], field(rng))).collect(),
    };
    (0..1 + seed as i64 * 7 % 80).map(record).collect()
}

fn build(records: &[OwnedRecord], compression: Compression) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    for OwnedRecord { timestamp, key, value, headers, .. } in records {
        let headers = headers.iter().map(|(key, value)| Header { key, value: value.as_deref() });
        let (key, value) = (key.as_deref(), value.as_deref());
        let predicted = builder.size_bytes()
            + builder.record_size_bytes(*timestamp, key, value, headers.clone());
        builder.push(*timestamp, key, value, headers);
        assert_eq!(builder.size_bytes(), predicted);
    }
    builder.finish(compression, PRODUCER, &mut Scratch::new())
}

fn read(bytes: &[u8]) -> Vec<OwnedRecord> {
    let batch = Batch::parse(bytes).unwrap();
    assert_eq!((batch.as_bytes().len(), batch.verify_checksum()), (bytes.len(), Ok(())));
    let owned = |record: Record| OwnedRecord {
        offset: record.offset.0,
        timestamp: record.timestamp,
        key: record.key.map(Vec::from),
        value: record.value.map(Vec::from),
        headers: record
            .headers
            .iter()
            .map(|header| (header.key.into(), header.value.map(Vec::from)))
            .collect(),
    };
    batch.records(&mut Scratch::new()).unwrap().map(|record| owned(record.unwrap())).collect()
}

fn seeds_and_codecs() -> impl Iterator<Item = (u64, Compression)> {
    (0..12).flat_map(|seed| Compression::ALL.map(|codec| (seed, codec)))
}

#[test]
fn the_checksum_is_crc32c() {
    assert_eq!(checksum(&[b"1234", b"", b"56789"]), 0xe306_9283);
}

#[test]
fn built_batches_are_valid_and_read_back_the_same() {
    let scratch = &mut Scratch::new();
    for (seed, codec) in seeds_and_codecs() {
        let records = records(seed);
        let bytes = build(&records, codec);
        assert!(read(&bytes) == records, "seed {seed}, {codec}");

        let latest = records.iter().rev().max_by_key(|record| record.timestamp).unwrap();
        let expected = Summary {
            record_count: records.len() as i32,
            compression: codec,
            max_timestamp: latest.timestamp,
            max_timestamp_offset_delta: latest.offset as i32,
            max_timestamp_needs_correction: false,
            needed_window_bytes: None,
        };
        assert_eq!(validate(&bytes, &Rules::default(), scratch), Ok(expected));
    }
}

#[test]
fn the_oracle_reads_built_batches() {
    for seed in 0..12 {
        let records = records(seed);
        let decoded =
            RecordBatchDecoder::decode(&mut Bytes::from(build(&records, Compression::None)));
        let decoded = decoded.unwrap().records;
        assert_eq!(
            (decoded[0].producer_id, decoded[0].producer_epoch, decoded[0].sequence),
            (11, 2, 30)
        );
        let owned = |record: &kafka_protocol::records::Record| OwnedRecord {
            offset: record.offset,
            timestamp: record.timestamp,
            key: record.key.as_deref().map(Vec::from),
            value: record.value.as_deref().map(Vec::from),
            headers: (record.headers.iter())
                .map(|(key, value)| (key.as_bytes().into(), value.as_deref().map(Vec::from)))
                .collect(),
        };
        assert!(decoded.iter().map(owned).eq(records), "seed {seed}");
    }
}

#[test]
fn lz4_frames_agree_with_the_librarys_in_both_directions() {
    let plain = sample::batch(3000, Compression::None);
    let mut inflated = Vec::new();
    let ours = sample::batch(3000, Compression::Lz4);
    FrameDecoder::new(&ours[HEADER_BYTES..]).read_to_end(&mut inflated).unwrap();
    assert!(inflated == plain[HEADER_BYTES..]);

    let with_everything = FrameInfo::new()
        .block_checksums(true)
        .content_checksum(true)
        .content_size(Some(inflated.len() as u64));
    let sizes =
        [BlockSize::Max64KB, BlockSize::Max4MB].map(|size| FrameInfo::new().block_size(size));
    for options in sizes.into_iter().chain([with_everything]) {
        let mut encoder = FrameEncoder::with_frame_info(options, Vec::new());
        encoder.write_all(&inflated).unwrap();
        assert!(
            read(&with_payload(&plain, Compression::Lz4, &encoder.finish().unwrap()))
                == read(&plain)
        );
    }
}

#[test]
fn bare_snappy_and_streamed_zstd_are_read() {
    let plain = sample::batch(3000, Compression::None);
    let records = &plain[HEADER_BYTES..];
    let bare = snap::raw::Encoder::new().compress_vec(records).unwrap();
    assert!(read(&with_payload(&plain, Compression::Snappy, &bare)) == read(&plain));
    let without_a_size = zstd::stream::encode_all(records, 3).unwrap();
    assert!(read(&with_payload(&plain, Compression::Zstd, &without_a_size)) == read(&plain));
}

#[test]
fn iteration_stops_quietly_at_a_cut_batch_and_loudly_at_a_damaged_one() {
    let one = sample::batch(2, Compression::None);
    for cut in 0..one.len() {
        let bytes = [&one, &one, &one[..cut]].concat();
        let mut batches = batches(&bytes);
        assert_eq!(batches.by_ref().map(Result::unwrap).count(), 2);
        assert_eq!(batches.remainder(), &one[..cut]);
    }
    let bytes = [one.clone(), patched(&one, at::MAGIC, &[9]), one].concat();
    let errors: Vec<_> = batches(&bytes).map(Result::err).collect();
    assert_eq!(errors, [None, Some(BatchError::UnknownFormat(9))]);
}

#[test]
fn a_batch_stays_sound_when_given_an_offset_an_epoch_and_the_brokers_time() {
    let mut bytes = sample::batch(3, Compression::Gzip);
    let (header, payload) = BatchHeader::split_mut(&mut bytes).unwrap();
    header.restamp(TimestampType::LogAppendTime, 42, payload);
    header.set_base_offset(Offset(100));
    header.set_partition_leader_epoch(LeaderEpoch(7));
    assert_eq!(
        (header.next_offset(), header.partition_leader_epoch()),
        (Offset(103), LeaderEpoch(7))
    );
    let stamps: Vec<_> =
        read(&bytes).iter().map(|record| (record.offset, record.timestamp)).collect();
    assert_eq!(stamps, [(100, 42), (101, 42), (102, 42)]);
}

#[test]
fn sequence_numbers_wrap_to_zero() {
    let mut bytes = sample::batch(3, Compression::None);
    let (header, payload) = BatchHeader::split_mut(&mut bytes).unwrap();
    assert_eq!(header.last_sequence(), -1);
    header.restamp_producer(ProducerStamp { base_sequence: i32::MAX, ..PRODUCER }, payload);
    assert_eq!(header.last_sequence(), 1);
    assert_eq!(read(&bytes).len(), 3);
}

#[test]
fn recompressing_equals_building_in_that_codec() {
    let scratch = &mut Scratch::new();
    let records = records(3);
    for (from, to) in
        Compression::ALL.into_iter().flat_map(|from| Compression::ALL.map(|to| (from, to)))
    {
        let mut output = vec![0xaa];
        recompress(Batch::parse(&build(&records, from)).unwrap(), to, scratch, &mut output)
            .unwrap();
        assert_eq!(BatchHeader::parse(&output[1..]).unwrap().compression(), Ok(to));
        assert_eq!(BatchHeader::parse(&output[1..]).unwrap().base_sequence(), 30);
        assert!(read(&output[1..]) == records, "{from} to {to}");
    }
}

#[test]
fn retaining_keeps_the_chosen_records_and_the_batchs_identity() {
    let scratch = &mut Scratch::new();
    for (seed, codec) in seeds_and_codecs() {
        let mut expected = records(seed);
        let original = build(&expected, codec);
        let batch = Batch::parse(&original).unwrap();
        let keep = |offset: i64| (offset + seed as i64) % 3 != 0;
        expected.retain(|record| keep(record.offset));
        let mut output = Vec::new();
        let retained =
            retain(batch, Some(99), scratch, &mut output, |record| keep(record.offset.0)).unwrap();

        assert!(read(&output) == expected, "seed {seed}, {codec}");
        let header = BatchHeader::parse(&output).unwrap();
        assert_eq!(header.last_offset(), batch.header().last_offset());
        assert_eq!(header.last_sequence(), batch.header().last_sequence());
        let has_tombstones = expected.iter().any(|record| record.value.is_none());
        assert_eq!(header.delete_horizon_ms(), has_tombstones.then_some(99));
        let latest = expected.iter().rev().max_by_key(|record| record.timestamp);
        let (max_timestamp, max_timestamp_offset) = latest
            .map_or((batch.header().max_timestamp(), batch.header().last_offset()), |record| {
                (record.timestamp, Offset(record.offset))
            });
        let record_count = expected.len() as i32;
        assert_eq!(
            retained,
            Retained {
                record_count,
                max_timestamp,
                max_timestamp_offset: max_timestamp_offset.0,
                has_tombstones
            }
        );
        assert_eq!(header.max_timestamp(), max_timestamp);

        let mut again = Vec::new();
        retain(Batch::parse(&output).unwrap(), Some(5), scratch, &mut again, |_| true).unwrap();
        assert!(again == output, "a horizon is set only once");
    }
}

#[test]
fn codec_names_are_read_as_people_type_them() {
    assert_eq!(" LZ4 ".parse(), Ok(Compression::Lz4));
    assert!("lz5".parse::<Compression>().is_err());
}
