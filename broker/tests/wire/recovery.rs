//! Starting again after SIGKILL, with files that the kill or a power cut has left damaged.

use std::fs;
use std::path::PathBuf;

use ringlog_protocol::Offset;
use ringlog_protocol::batch::HEADER_BYTES;

use crate::support::*;

/// Writes 20 batches of 100 records, kills the broker and lets `damage` at the partition. Then the
/// log must hold its first `surviving` records, and go on from there.
///
/// Each case runs without a checkpoint, with one halfway, and if no record is lost with one at the end. The loss of
/// synced records is no torn tail, but [damage](crate::damage).
#[track_caller]
fn assert_recovers(surviving: usize, damage: impl Fn(&Broker, usize)) {
    let time = now_ms();
    let records: Vec<_> = numbered(0..2001)
        .into_iter()
        .map(|record| Record { timestamp: time + record.offset, ..record })
        .collect();
    let batches: Vec<_> = records[..2000].chunks(100).map(batch).collect();
    for checkpoint_after in
        [None, Some(9)].into_iter().chain((surviving == 2000).then_some(Some(19)))
    {
        println!("with a checkpoint after batch {checkpoint_after:?}");
        let (mut broker, mut client, topic) =
            Broker::with(&[("log.flush.background.interval.ms", "-1")])
                .with_topic(1, &[("segment.bytes", "16000"), ("write.caching", "true")]);
        for (index, batch) in batches.iter().enumerate() {
            client.produce(&topic, 0, batch.clone()).unwrap();
            if checkpoint_after == Some(index) {
                client = broker.restart();
            }
        }
        broker.await_segments("t", 0, 2000);
        broker.kill();
        if surviving < 2000 {
            broker.lose_journals();
        }
        damage(&broker, batches[19].len());
        broker.launch();

        let mut client = broker.connect();
        assert!(client.read_all(&topic, 0) == records[..surviving]);
        for offset in (0..surviving as i64).step_by(97) {
            let data = client.fetch(&topic, 0, offset, 1);
            assert_eq!(
                only(headers_of(data.records.as_slice())).base_offset(),
                Offset(offset / 100 * 100)
            );
            assert_eq!(client.offset_at(&topic, 0, time + offset), offset);
        }
        assert_eq!(client.append(&topic, 0, &records[surviving..=surviving]), surviving as i64);
        assert!(broker.crash().read_all(&topic, 0) == records[..=surviving]);
    }
}

fn edit(paths: &[PathBuf], change: impl Fn(&mut Vec<u8>)) {
    for path in paths {
        let mut bytes = fs::read(path).unwrap();
        change(&mut bytes);
        fs::write(path, bytes).unwrap();
    }
}

fn indexes(broker: &Broker) -> Vec<PathBuf> {
    let paths = broker.partition_files("t", 0, "index");
    assert!(paths.len() >= 2, "there are indexes to damage");
    paths
}

/// Everything but the segments and their indexes.
fn bookkeeping(broker: &Broker) -> Vec<PathBuf> {
    let mut paths = broker.partition_files("t", 0, "");
    paths.retain(|path| {
        !path.to_string_lossy().ends_with("index") && path.extension() != Some("log".as_ref())
    });
    assert!(!paths.is_empty(), "there are files to damage");
    paths
}

fn edit_last_segment(broker: &Broker, change: impl Fn(&mut Vec<u8>)) {
    edit(&[broker.partition_files("t", 0, ".log").pop().unwrap()], change);
}

#[test]
fn missing_and_empty_indexes_are_rebuilt() {
    assert_recovers(2000, |broker, _| {
        indexes(broker).iter().for_each(|path| fs::remove_file(path).unwrap())
    });
    assert_recovers(2000, |broker, _| edit(&indexes(broker), Vec::clear));
}

#[test]
fn indexes_that_are_cut_short_are_rebuilt() {
    assert_recovers(2000, |broker, _| {
        edit(&indexes(broker), |bytes| bytes.truncate(bytes.len() / 2 + 1))
    });
}

#[test]
fn overwritten_indexes_are_rebuilt() {
    assert_recovers(2000, |broker, _| {
        edit(&indexes(broker), |bytes| *bytes = noise(1, bytes.len()))
    });
    assert_recovers(2000, |broker, _| edit(&indexes(broker), |bytes| bytes.fill(0)));
}

#[test]
fn a_torn_last_batch_is_cut_off() {
    for left_bytes in [5, HEADER_BYTES - 1, HEADER_BYTES + 100] {
        assert_recovers(1900, |broker, last_batch_bytes| {
            edit_last_segment(broker, |bytes| {
                bytes.truncate(bytes.len() - last_batch_bytes + left_bytes)
            });
        });
    }
}

#[test]
fn a_last_batch_with_a_flipped_bit_is_cut_off() {
    for position in [7, field::LENGTH, field::RECORD_COUNT, HEADER_BYTES + 100] {
        assert_recovers(1900, |broker, last_batch_bytes| {
            edit_last_segment(broker, |bytes| {
                let start = bytes.len() - last_batch_bytes;
                bytes[start + position] ^= 0x40;
            });
        });
    }
}

#[test]
fn zeros_after_the_last_batch_are_cut_off() {
    assert_recovers(2000, |broker, _| edit_last_segment(broker, |bytes| bytes.extend([0; 5000])));
}

#[test]
fn a_sound_log_does_without_its_checkpoint() {
    assert_recovers(2000, |broker, _| edit(&bookkeeping(broker), Vec::clear));
    assert_recovers(2000, |broker, _| edit(&bookkeeping(broker), |bytes| *bytes = vec![0; 64]));
}
