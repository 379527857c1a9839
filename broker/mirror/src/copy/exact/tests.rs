use ringlog_protocol::batch::BatchBuilder;
use ringlog_protocol::{Compression, LeaderEpoch, Offset, ProducerEpoch};

use super::super::open_transactions::OpenTransaction;
use super::*;

const EPOCH: LeaderEpoch = LeaderEpoch(7);

fn at_offset(mut batch: Vec<u8>, offset: Offset) -> Vec<u8> {
    BatchHeader::split_mut(&mut batch).unwrap().0.set_base_offset(offset);
    batch
}

fn data(offset: Offset, count: usize, producer_id: i64) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    (0..count).for_each(|_| builder.push(1000, Some(b"key"), Some(b"value"), []));
    let stamp = ProducerStamp { id: producer_id, epoch: ProducerEpoch(0), base_sequence: 0 };
    at_offset(builder.finish(Compression::Lz4, stamp, &mut Scratch::new()), offset)
}

fn marker(producer_id: i64, committed: bool) -> Marker {
    Marker {
        producer_id,
        producer_epoch: ProducerEpoch(0),
        coordinator_epoch: LeaderEpoch(0),
        committed,
    }
}

fn transaction(producer_id: i64, first_offset: Offset, outcome: Outcome) -> OpenTransaction {
    let (producer_id, is_deferred) = (mirrored_id(producer_id), false);
    OpenTransaction {
        producer_id,
        producer_epoch: ProducerEpoch(0),
        coordinator_epoch: LeaderEpoch(0),
        first_offset,
        outcome,
        is_deferred,
    }
}

/// Each pair is a producer id at the source and a first offset. Compaction has removed the records
/// of all of them.
fn transactions(open: &[(i64, i64)]) -> OpenTransactions {
    open.iter().map(|&(id, offset)| transaction(id, Offset(offset), Outcome::Compacted)).collect()
}

/// Returns a description of each batch of the output, and the result.
fn rewrite(
    batches: &[Vec<u8>],
    offsets: (i64, i64),
    mut transactions: OpenTransactions,
) -> (Vec<String>, Result<(), RejectedBatch>) {
    let (mut output, (end_offset, fetch_offset)) = (Vec::new(), offsets);
    let outcome =
        BatchRewriter::new(&mut output, Offset(end_offset), EPOCH, &mut transactions, 5000)
            .take(&batches.concat(), Offset(fetch_offset));
    let describe = |batch: Result<Batch, _>| {
        let (batch, header) = batch.map(|batch| (batch, batch.header())).unwrap();
        batch.verify_checksum().unwrap();
        assert_eq!(header.partition_leader_epoch(), EPOCH);
        let (offset, id) =
            (header.base_offset(), header.producer_id() ^ FIRST_MIRRORED_PRODUCER_ID);
        match Marker::parse(&batch) {
            Some(Marker { committed: true, .. }) => format!("{offset}: commit {id}"),
            Some(_) => format!("{offset}: abort {id}"),
            None => format!("{offset}: {} by {id}", header.record_count()),
        }
    };
    (batch::batches(&output).map(describe).collect(), outcome)
}

#[test]
fn a_producer_id_moves_once_along_a_chain() {
    let batches = [data(Offset(0), 2, 5), data(Offset(2), 1, mirrored_id(6))];
    assert_eq!(rewrite(&batches, (0, 0), transactions(&[])).0, ["0: 2 by 5", "2: 1 by 6"]);
}

#[test]
fn a_new_checksum_does_not_hide_damage() {
    let (valid, mut damaged) = (data(Offset(0), 1, 5), data(Offset(1), 1, 5));
    *damaged.last_mut().unwrap() ^= 1;
    let (output, outcome) = rewrite(&[valid.clone(), damaged], (0, 0), transactions(&[]));
    assert_eq!(output, ["0: 1 by 5"]);
    let RejectedBatch { byte_offset, cause } = outcome.unwrap_err();
    assert_eq!(byte_offset, valid.len());
    assert!(matches!(cause, Cause::Batch(BatchError::ChecksumMismatch { .. })));
}

#[test]
fn impossible_offsets_are_refused() {
    for offset in [Offset::NONE, Offset(9), OFFSET_LIMIT, Offset::MAX] {
        let (output, outcome) = rewrite(&[data(offset, 2, 5)], (10, 10), transactions(&[]));
        assert!(
            matches!(outcome, Err(RejectedBatch { cause: Cause::Offsets { .. }, .. })),
            "{offset}"
        );
        assert!(output.is_empty());
    }
}

#[test]
fn open_transactions_are_aborted_in_the_gap_before_their_producers_next_ones() {
    let batches = [
        data(Offset(13), 1, 1),
        at_offset(marker(1, true).to_batch(0), Offset(14)),
        data(Offset(20), 1, 9),
    ];
    let (output, _) = rewrite(&batches, (10, 10), transactions(&[(1, 4), (2, 3), (3, 8)]));
    let expected =
        ["10: abort 2", "11: abort 1", "12: abort 3", "13: 1 by 1", "14: commit 1", "20: 1 by 9"];
    assert_eq!(output, expected);
}

#[test]
fn a_gap_that_is_too_small_for_all_markers_is_not_passed() {
    let batches = [
        data(Offset(10), 1, 9),
        data(Offset(12), 1, 2),
        at_offset(marker(2, true).to_batch(0), Offset(13)),
    ];
    let (output, outcome) = rewrite(&batches, (10, 10), transactions(&[(1, 3), (2, 4)]));
    assert_eq!(output, ["10: 1 by 9"]);
    assert_eq!(
        outcome,
        Err(RejectedBatch {
            byte_offset: batches[0].len(),
            cause: Undecided::NoRoom(transaction(1, Offset(3), Outcome::Compacted)).into()
        })
    );
}

#[test]
fn past_a_small_gap_no_marker_of_the_source_commits_an_open_transaction() {
    let ends = [(1, 11), (2, 13)]
        .map(|(id, offset)| at_offset(marker(id, true).to_batch(0), Offset(offset)));
    let mut transactions = transactions(&[(1, 3), (2, 4)]);
    transactions.markers_are_kept = true;
    assert_eq!(rewrite(&ends, (10, 10), transactions).0, ["11: abort 1", "13: abort 2"]);
}

#[test]
fn past_a_small_gap_no_records_join_an_open_transaction() {
    let mut transactions = transactions(&[(1, 3), (2, 4)]);
    transactions.markers_are_kept = true;
    let (output, outcome) =
        rewrite(&[data(Offset(11), 1, 2), data(Offset(12), 1, 1)], (10, 10), transactions);
    assert!(output.is_empty() && matches!(outcome.unwrap_err().cause, Cause::Undecided(_)));
}

#[test]
fn a_gap_is_passed_only_when_every_outcome_is_known() {
    let batches = [data(Offset(10), 1, 9), data(Offset(20), 1, 9)];
    let with = |outcome| {
        OpenTransactions::from_iter([
            transaction(1, Offset(3), Outcome::Committed),
            transaction(2, Offset(4), outcome),
        ])
    };
    let (output, outcome) = rewrite(&batches, (10, 10), with(Outcome::Unknown));
    assert_eq!(output, ["10: 1 by 9"]);
    assert_eq!(
        outcome.unwrap_err().cause,
        Undecided::UnknownOutcome(transaction(2, Offset(4), Outcome::Unknown)).into()
    );
    let (output, _) = rewrite(&batches, (10, 10), with(Outcome::Aborted));
    assert_eq!(output, ["10: 1 by 9", "11: commit 1", "12: abort 2", "20: 1 by 9"]);
}

#[test]
fn a_transaction_whose_marker_comes_before_any_gap_keeps_its_outcome() {
    let batches = [at_offset(marker(1, true).to_batch(0), Offset(10)), data(Offset(20), 1, 9)];
    assert_eq!(
        rewrite(&batches, (10, 10), transactions(&[(1, 4)])).0,
        ["10: commit 1", "20: 1 by 9"]
    );
}

#[test]
fn an_emptied_marker_aborts_only_a_transaction_whose_records_are_compacted() {
    let (full, mut emptied) = (at_offset(marker(1, true).to_batch(0), Offset(10)), Vec::new());
    let full = Batch::parse(&full).unwrap();
    batch::retain(full, None, &mut Scratch::new(), &mut emptied, |_| false).unwrap();
    let batches = [emptied];
    assert_eq!(rewrite(&batches, (10, 10), transactions(&[(1, 4)])).0, ["10: abort 1"]);
    let unknown = OpenTransactions::from_iter([transaction(1, Offset(4), Outcome::Unknown)]);
    assert!(rewrite(&batches, (10, 10), unknown).0.is_empty());
}

#[test]
fn records_before_the_sources_start_are_not_brought_back() {
    assert_eq!(
        rewrite(&[data(Offset(100), 10, 5)], (0, 107), transactions(&[])).0,
        ["100: 3 by 5"]
    );
}
