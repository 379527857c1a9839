//! Batches that take long to validate or to search hold up nobody else, and keep their place among their connection's.

use std::io::Write;
use std::net::Shutdown;

use ringlog_protocol::batch::{HEADER_BYTES, ProducerStamp};
use ringlog_protocol::messages::list_offsets::MAX_TIMESTAMP;
use ringlog_protocol::messages::produce::ProduceRequest;

use crate::support::*;

const MIB: usize = 1 << 20;

fn zeros(codec: Codec, size_bytes: usize) -> Vec<u8> {
    codec.batch(&[Record::of(vec![0; size_bytes])])
}

fn pipeline(client: &mut Connection, requests: &[ProduceRequest]) -> Vec<Pending<ProduceRequest>> {
    let mut bytes = Vec::new();
    let pending = requests.iter().map(|request| client.encode(&mut bytes, 12, request)).collect();
    client.stream().write_all(&bytes).unwrap();
    pending
}

/// A client writes to partition 0 before and after `requests`, which have `each` copies of `slow`. Returns how often a
/// neighbour on the same shard has written `own`, a batch of one record, in between those two.
fn writes_between(
    settings: &[(&str, &str)],
    slow: &[u8],
    (requests, each): (usize, usize),
    own: &[u8],
) -> i64 {
    let (broker, mut greedy, topic) = Broker::with(&[("shards", "1")]).with_topic(2, settings);
    let (mut neighbour, mark) = (broker.connect(), || batch(&[Record::of("mark")]));
    let slow = topic.produce_request(vec![(1, slow.to_vec()); each]);
    let ends = topic.produce_request([(0, mark())]);
    let all = [vec![ends.clone()], vec![slow; requests], vec![ends]].concat();
    let offsets = std::thread::scope(|scope| {
        let answers = scope.spawn(|| {
            let pending = pipeline(&mut greedy, &all).into_iter();
            let answers = pending.flat_map(|it| produced(greedy.receive(it))).collect::<Vec<_>>();
            assert!(answers.iter().all(|answer| answer.error_code.is_ok()), "{answers:?}");
            (answers[0].base_offset, answers[answers.len() - 1].base_offset)
        });
        while !answers.is_finished() {
            neighbour.produce(&topic, 0, own.to_vec()).unwrap();
        }
        answers.join().unwrap()
    });
    offsets.1 - offsets.0 - 1
}

#[track_caller]
fn assert_neighbour_gets_in(settings: &[(&str, &str)], slow: &[u8], requests: usize, each: usize) {
    let writes = writes_between(settings, slow, (requests, each), &batch(&[Record::of("own")]));
    assert!(writes >= 4, "the neighbour got in {writes} times");
}

#[test]
fn a_neighbour_whose_batches_need_a_codec_thread_does_not_take_turns_with_bombs() {
    let own = Codec::Zstd.batch(&[Record::of(noise(0, 64 << 10))]);
    let writes = writes_between(&[], &zeros(Codec::Zstd, 100 * MIB), (6, 1), &own);
    assert!(writes > 2 * 6, "the neighbour got in {writes} times");
}

#[test]
fn a_neighbour_is_served_while_batches_inflate_to_a_hundred_megabytes() {
    assert_neighbour_gets_in(&[], &zeros(Codec::Zstd, 100 * MIB), 6, 1);
}

#[test]
fn a_neighbour_is_served_while_a_batch_is_recompressed() {
    let text = Record::of(noise(0, 8 * MIB).iter().map(|byte| byte % 2).collect::<Vec<_>>());
    let settings = [("compression.type", "gzip"), ("max.message.bytes", "10000000")];
    assert_neighbour_gets_in(&settings, &Codec::Lz4.batch(&[text]), 1, 1);
}

#[test]
fn a_neighbour_is_served_between_many_small_bombs_of_one_request_or_one_read() {
    let bomb = Codec::Zstd.batch(&vec![Record::of(""); 10_000]);
    assert_neighbour_gets_in(&[], &bomb, 1, 200);
    assert_neighbour_gets_in(&[], &bomb, 200, 1);
}

#[test]
fn small_batches_do_not_overtake_the_large_ones_of_their_connection() {
    let (_broker, mut client, topic) = Broker::start().with_topic(2, &[]);
    let producer = client.init_producer();
    let sizes = [10, 9 * MIB, 10, 10, 300_000, 10, 4 * MIB, 10, 10];
    let mut sequences = 0..;
    let requests = sizes.chunks(3).chain(sizes.chunks(1)).map(|sizes| {
        let batches = sizes.iter().zip(&mut sequences).flat_map(|(&size_bytes, base_sequence)| {
            let stamp = ProducerStamp { base_sequence, ..producer };
            let of = |size_bytes| idempotent_batch(stamp, &[Record::of(vec![0; size_bytes])]);
            [(0, Codec::Zstd.compress(&of(size_bytes))), (1, of(10))]
        });
        topic.produce_request(batches.collect::<Vec<_>>())
    });
    let pending = pipeline(&mut client, &requests.collect::<Vec<_>>());
    let answers = pending.into_iter().flat_map(|it| produced(client.receive(it)));
    let outcomes = answers.map(|answer| (answer.index, answer.error_code, answer.base_offset));
    let expected = (0..18).flat_map(|offset| [0, 1].map(|index| (index, ErrorCode::NONE, offset)));
    assert_eq!(outcomes.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
}

#[test]
fn a_large_batch_is_refused_for_the_same_reasons_as_a_small_one() {
    let (_broker, mut client, topic) =
        Broker::start().with_topic(1, &[("cleanup.policy", "compact")]);
    let codecs = Codec::ALL.into_iter().filter(|&codec| codec != Codec::Plain);
    for (codec, size_bytes) in codecs.flat_map(|codec| [(codec, 2 * MIB), (codec, 9 * MIB)]) {
        let keyed = Record::keyed("k", vec![0; size_bytes]);
        let keyless = codec.batch(&[keyed.clone(), Record::of("v")]);
        let sound = codec.batch(&[keyed]);
        let cut = patched(&sound[..sound.len() - 1], 0, &[]);
        let mut damaged = sound.clone();
        damaged[HEADER_BYTES] ^= 1;
        let request = topic.produce_request([keyless, cut, damaged, sound].map(|batch| (0, batch)));
        let answers = produced(client.ask(&request));
        let codes: Vec<_> = answers.iter().map(|answer| answer.error_code).collect();
        let invalid = ErrorCode::INVALID_RECORD;
        assert_eq!(
            codes,
            [invalid, invalid, ErrorCode::CORRUPT_MESSAGE, ErrorCode::NONE],
            "{codec:?}"
        );
        assert_eq!(answers[0].record_errors[0].batch_index, 1);
    }
}

#[test]
fn a_topic_that_stores_batches_inflated_holds_few_of_them_at_a_time() {
    let (broker, mut client, topic) =
        Broker::with(&[("shards", "2")]).with_topic(1, &[("compression.type", "uncompressed")]);
    let before_kib = broker.statistic("status", "VmHWM:");
    let request = topic.produce_request(vec![(0, zeros(Codec::Zstd, 1_000_000)); 120]);
    let offsets = produced(client.ask(&request)).into_iter().map(|answer| answer.base_offset);
    assert!(offsets.eq(0..120));
    assert!(broker.statistic("status", "VmHWM:") < before_kib + 50 * 1024);
}

#[test]
fn a_client_that_wants_no_answers_may_leave_before_its_batches_are_validated() {
    let (broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let request = topic.produce_request([(0, zeros(Codec::Zstd, 100 * MIB))]);
    // Together they take longer than the broker waits before it looks whether a client has left.
    pipeline(&mut client, &vec![ProduceRequest { acks: 0, ..request }; 40]);
    client.stream().shutdown(Shutdown::Both).unwrap();
    let mut reader = broker.connect();
    for count in 1..=40 {
        eventually("the next is stored", || reader.offset_range(&topic, 0).1 >= count);
    }
}

#[test]
fn a_time_is_found_inside_and_beyond_batches_that_inflate_to_much() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let start = now_ms();
    for times in [[0, 20], [10, 40], [30, 35]] {
        let records = times.map(|time| Record::of(vec![0; MIB]).at(start + time));
        client.produce(&topic, 0, Codec::Zstd.batch(&records)).unwrap();
    }
    let found = [0, 5, 21, 41].map(|time| client.offset_at(&topic, 0, start + time));
    assert_eq!(found, [0, 1, 3, -1]);
    assert_eq!(client.offset_at(&topic, 0, MAX_TIMESTAMP), 3);
}
