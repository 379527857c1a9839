//! Files that rot, shrink or vanish under a broker: it repairs them from other replicas, or names what is lost.

mod alone;
mod random;
mod replicas;

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ringlog_protocol::{Offset, batch};

use crate::support::*;

/// The scrubber comes round at once.
const EAGER_SCRUBBER: &[(&str, &str)] =
    &[("log.scrubber.backoff.ms", "50"), ("log.scrubber.io.max.bytes.per.second", "200000000")];

/// Ten batches of 100 records.
fn fill(client: &mut Connection, topic: &Topic) {
    (0..10)
        .for_each(|batch| _ = client.append(topic, 0, &numbered(batch * 100..batch * 100 + 100)));
}

/// Flips a bit of the batch that holds `offset`, as a disk does: in place, and with the file's time unchanged.
fn corrupt(node: &Broker, topic: &Topic, offset: i64) {
    for path in node.partition_files(&topic.name, 0, ".log") {
        let mut end = 0;
        for batch in batch::batches(&fs::read(&path).unwrap()) {
            let header = batch.unwrap().header();
            end += header.size_bytes() as u64;
            if (header.base_offset()..header.next_offset()).contains(&Offset(offset)) {
                return flip(&path, end - 2);
            }
        }
    }
    panic!("no batch holds offset {offset}");
}

fn flip(path: &Path, position: u64) {
    let (file, mut byte) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    let modified = file.metadata().unwrap().modified().unwrap();
    file.read_exact_at(&mut byte, position).unwrap();
    file.write_all_at(&[byte[0] ^ 8], position).unwrap();
    file.set_modified(modified).unwrap();
}

/// Like a consumer, it tries again after an error. Every batch that it is given must be sound.
#[track_caller]
fn consume(
    mut connect: impl FnMut() -> Connection,
    topic: &Topic,
    partition: i32,
    end_offset: i64,
) -> Vec<Record> {
    let (mut records, mut position) = (Vec::new(), 0);
    eventually("the whole log has been read", || {
        let data = connect().fetch(topic, partition, position, 1 << 20);
        assert_ne!(data.error_code, ErrorCode::OFFSET_OUT_OF_RANGE, "at offset {position}");
        let bytes = data.records.as_slice();
        records.extend(records_of(bytes).into_iter().filter(|record| record.offset >= position));
        position = headers_of(bytes).last().map_or(position, |header| header.next_offset().0);
        position >= end_offset
    });
    records
}

fn without(all: Range<i64>, lost: Range<i64>) -> Vec<i64> {
    all.filter(|offset| !lost.contains(offset)).collect()
}

#[track_caller]
fn await_status(node: &Broker, code: i32, phrase: &str) {
    eventually(&format!("the status is {code}, and says {phrase:?}"), || {
        let status = node.run("cluster status");
        status.code == Some(code) && status.text.contains(phrase)
    });
}
