//! Nothing that a producer sends is stored in a form that a mainstream client cannot read.

use ringlog_protocol::Compression;
use ringlog_protocol::batch::HEADER_BYTES;

use crate::support::*;

/// Where a batch in zstd describes its window.
const WINDOW: usize = HEADER_BYTES + 5;

/// The records in one zstd frame of raw blocks, whose window is 2 to the power of `window_log`.
fn zstd_batch(records: &[Record], window_log: u8) -> Vec<u8> {
    let mut plain = batch(records);
    let payload = plain.split_off(HEADER_BYTES);
    plain.extend([0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3]);
    for block in payload.chunks(1024) {
        plain.extend(&((block.len() as u32) << 3).to_le_bytes()[..3]);
        plain.extend(block);
    }
    plain.extend([1, 0, 0]);
    patched(&plain, field::ATTRIBUTES, &[0, Compression::Zstd as u8])
}

#[test]
fn a_batch_on_which_java_consumers_would_stop_is_refused_with_its_cause() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let mut lz4 = Codec::Lz4.batch(&numbered(0..1));
    lz4.splice(HEADER_BYTES + 7..HEADER_BYTES + 7, [0, 0, 0, 0x80]);
    let odd = [(zstd_batch(&numbered(0..1), 28), "window"), (patched(&lz4, 0, &[]), "empty LZ4")];
    for (batch, cause) in odd {
        let answer = only(produced(client.ask(&topic.produce_request([(0, batch)]))));
        assert_eq!(answer.error_code, ErrorCode::INVALID_RECORD);
        assert!(answer.error_message.unwrap().contains(cause));
    }
    assert_eq!(client.produce(&topic, 0, zstd_batch(&numbered(0..1), 27)), Ok(0));
}

#[test]
fn a_zstd_batch_is_stored_with_a_window_that_holds_all_its_records() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let records = [Record::of(noise(1, 100_000))];
    assert_eq!(client.produce(&topic, 0, zstd_batch(&records, 10)), Ok(0));
    let stored = client.fetch(&topic, 0, 0, 1 << 20).records;
    assert!(records_of(stored.as_slice()) == records);
    assert_eq!(stored.as_slice()[WINDOW], zstd_batch(&records, 17)[WINDOW]);
}
